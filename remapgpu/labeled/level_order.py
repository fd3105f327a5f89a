"""Tell from their labels how levels are ordered, since tools reverse and shuffle one axis without the other."""

from collections.abc import Hashable, Sequence

import numpy as np

from remapgpu.engines.arrays import to_host
from remapgpu.labeled.coordinates import Variables, is_chunked

# Hybrid levels are in the order of b, and where that is zero, of a in whatever units.
_TIE_BREAK = 1e-12


class LevelOrder:
    """Of one axis, by its coordinate or reference heights, and by its hybrid coefficients."""

    def __init__(
        self, variables: Variables, dim: Hashable, labels: Sequence[Hashable], hybrid: Sequence[Hashable]
    ) -> None:
        def usable(name: Hashable) -> bool:
            return name in variables and variables[name].dims == (dim,) and variables[name].dtype.kind in "fiu"

        def read(name: Hashable) -> np.ndarray:
            return to_host(variables[name].compute().data).astype("f8")

        label = next(filter(usable, labels), None)
        has_hybrid = hybrid and all(usable(name) and not is_chunked(variables[name]) for name in hybrid)
        self.names = {label, *(hybrid if has_hybrid else ())} - {None}
        self._keys: tuple[np.ndarray | None, ...] = (
            read(hybrid[1]) + _TIE_BREAK * read(hybrid[0]) if has_hybrid else None,
            None if label is None else read(label),
        )
        self.sorter = self._sorter()
        """The indices that put shuffled levels in order. None where they already run one way."""
        if self.sorter is not None:
            self._keys = tuple(None if key is None else key[self.sorter] for key in self._keys)

    def opposes(self, other: "LevelOrder") -> bool:
        """Whether one runs up and the other down."""
        for mine, theirs in zip(self._keys, other._keys, strict=True):
            if mine is not None and theirs is not None:
                return bool((mine[-1] - mine[0]) * (theirs[-1] - theirs[0]) < 0)
        return False

    def _sorter(self) -> np.ndarray | None:
        key = next((key for key in self._keys if key is not None), np.empty(0))
        steps = np.diff(key[np.abs(key) < 1e20])
        return np.argsort(key, kind="stable") if (steps > 0).any() and (steps < 0).any() else None
