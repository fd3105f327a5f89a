"""A checkpoint's groups and datasets, which describe themselves and name each other in attributes."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import h5py
import numpy as np

from remapgpu.errors import RemapError


def plain(value: Any) -> Any:
    """An attribute's value, with bytes as text."""
    return value.decode(errors="replace") if isinstance(value, bytes) else value


@dataclass(frozen=True)
class Record:
    """An HDF5 object whose missing or malformed parts raise errors that name it."""

    node: Any

    def error(self, fault: str) -> RemapError:
        return RemapError(f"{self.node.name!r:.200} {fault}")

    def __contains__(self, key: str) -> bool:
        return key in self.node.attrs

    def _attribute(self, key: str) -> Any:
        if key not in self:
            raise self.error(f"has no attribute {key!r}: the file is incomplete. Write it again.")
        return plain(self.node.attrs[key])

    def text(self, key: str) -> str:
        return str(self._attribute(key))

    def choice(self, key: str, known: Collection[str]) -> str:
        if (value := self.text(key)) not in known:
            raise self.error(f"has the {key} {value!r:.80}, which isn't supported. Supported: {', '.join(known)}.")
        return value

    def numbers(self, key: str, shape: tuple[int, ...]) -> np.ndarray:
        value = np.asarray(self._attribute(key))
        if value.shape != shape or value.dtype.kind not in "fiub" or not np.isfinite(value).all():
            expected = f"{shape[0]} finite numbers" if shape else "a finite number"
            raise self.error(f"must have {expected} as its {key}, not {value.tolist()!r:.80}.")
        return value

    def number(self, key: str) -> float:
        return float(self.numbers(key, ()))

    def positive(self, key: str) -> float:
        if (value := self.number(key)) <= 0:
            raise self.error(f"must have a positive {key}, not {value:g}.")
        return value

    def integer(self, key: str, least: int, most: int) -> int:
        value = self.number(key)
        if not (value.is_integer() and least <= value <= most):
            raise self.error(f"must have a whole number from {least} to {most:,} as its {key}, not {value:g}.")
        return int(value)

    def link(self, key: str, folder: str, *types: str) -> "Record":
        """The object in `folder` that the attribute `key` names, which must be of one of `types`, if any."""
        path = f"{folder}/{self.text(key)}"
        if not isinstance(self.node.file.get(path, getlink=True), h5py.HardLink):
            raise self.error(f"refers to {path!r:.200}, which is missing: the file is incomplete. Write it again.")
        linked = Record(self.node.file[path])
        if types:
            linked.choice("type", types)
        return linked
