"""A netCDF file as plain data, the same for every format and for input and output."""

import math
import posixpath
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from remapgpu.runtime.slabs import slabs

Slab = tuple[slice, ...]
"""A start and a stop on every axis."""
Write = Callable[[Slab, np.ndarray], None]
Sinks = dict[tuple[str, str], Write]
"""Where to write each remapped variable, by its group's path and its name."""

_COPY_BYTES = 16 << 20


class String(str):
    """An attribute that is one netCDF-4 string, and not an array of characters."""


@dataclass(frozen=True, eq=False)
class Stored:
    """A variable with its raw values: not masked, unpacked or decoded."""

    dims: tuple[str, ...]
    shape: tuple[int, ...]
    dtype: np.dtype
    attrs: dict[str, Any]
    read: Callable[[Slab], np.ndarray] | None = None
    """Safe in any thread. None for a result that is yet to be computed."""
    filters: dict[str, Any] = field(default_factory=dict)
    """Keywords of netCDF4's `createVariable`."""
    chunks: tuple[int, ...] | None = None
    user_type: Any = None
    """netCDF4's description of an enumeration, a compound or a ragged type."""

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def copy_to(self, write: Write) -> None:
        if self.read is not None and self.nbytes:
            for slab in slabs(self.shape, _COPY_BYTES // self.dtype.itemsize):
                write(slab, self.read(slab))


@dataclass(eq=False)
class Group:
    path: str
    dims: dict[str, int]
    unlimited: set[str]
    attrs: dict[str, Any]
    variables: dict[str, Stored]
    parent: "Group | None" = None

    def spellings(self, name: str) -> set[str]:
        """The ways in which a user may name one of its variables."""
        full = posixpath.join(self.path, name)
        return {name, full, full[1:]}

    def lineage(self) -> Iterator["Group"]:
        """This group and then its ancestors, which is the order that netCDF looks for a name in."""
        yield self
        if self.parent is not None:
            yield from self.parent.lineage()


def shape_of(slab: Slab) -> tuple[int, ...]:
    return tuple(each.stop - each.start for each in slab)
