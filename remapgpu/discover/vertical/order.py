"""Tell from their labels how levels are ordered, since tools reverse and shuffle one axis without the other."""

from collections.abc import Hashable, Sequence

import numpy as np

from remapgpu.discover.variables import Variables
from remapgpu.engines.ops import is_missing


class LevelOrder:
    """The order along one axis, by its coordinate or reference heights, and by its hybrid coefficients."""

    def __init__(
        self, variables: Variables, dim: Hashable, labels: Sequence[Hashable], hybrid: Sequence[Hashable]
    ) -> None:
        def usable(name: Hashable) -> bool:
            return name in variables and variables[name].dims == (dim,) and variables[name].is_numeric

        def read(name: Hashable) -> np.ndarray:
            return variables.read_numbers(name).astype("f8")

        label = next(filter(usable, labels), None)
        has_hybrid = hybrid and all(usable(name) and not variables[name].is_chunked for name in hybrid)
        by_label = None if label is None else _if_telling(read(label))
        by_hybrid = _if_telling(_nominal(*map(read, hybrid)), by_label) if has_hybrid else None
        self._keys = [by_hybrid, by_label]
        key = next((key for key in self._keys if key is not None), np.empty(0))
        # Whole numbers may be alike by rounding alone.
        self.sorter = _sorter(key, repeats_are_alike=key is by_hybrid or label != dim or bool((key % 1).any()))
        """The indices that put shuffled levels in order, each once. None where they already run one way."""
        self.size = variables.sizes[dim] if self.sorter is None else len(self.sorter)
        """How many levels there are, once they are in order."""
        if self.sorter is not None:
            self._keys = [None if key is None else key[self.sorter] for key in self._keys]

    def opposes(self, other: "LevelOrder") -> bool:
        """True if one runs up and the other down."""
        mine, theirs = self._comparable(other)
        return bool(len(mine) and (mine[-1] - mine[0]) * (theirs[-1] - theirs[0]) < 0)

    def encloses(self, centres: "LevelOrder") -> bool:
        """True if these levels, of which there is one more, may be the faces round `centres`.

        They may not be, if the two axes were selected a level apart.
        """
        faces, inner = map(np.sort, self._comparable(centres))
        return not ((inner < faces[:-1]).any() or (inner > faces[1:]).any())

    def _comparable(self, other: "LevelOrder") -> tuple[np.ndarray, np.ndarray]:
        for mine, theirs in zip(self._keys, other._keys, strict=True):
            if mine is not None and theirs is not None:
                return mine, theirs
        return np.empty(0), np.empty(0)


def _nominal(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """A number for each hybrid level that grows with its pressure, to sort the levels by.

    If `a` is a pressure in hPa it gets too little weight here, which leaves the order as it is.
    """
    return b + (a if a.max(initial=0) <= 1 else a / 1e5)


def _if_telling(key: np.ndarray, rival: np.ndarray | None = None) -> np.ndarray | None:
    """`key` if it can put the levels in order, and otherwise None.

    It may not, because models leave labels unwritten, and differences of files make them zero.
    """
    least = 2 if rival is None else len(set(rival))
    return key if np.isfinite(key).all() and not is_missing(key).any() and len(set(key)) >= least else None


def _sorter(key: np.ndarray, repeats_are_alike: bool) -> np.ndarray | None:
    steps = np.diff(key)
    if repeats_are_alike:
        return None if (steps > 0).all() or (steps < 0).all() else np.unique(key, return_index=True)[1]
    return np.argsort(key, kind="stable") if (steps > 0).any() and (steps < 0).any() else None
