"""The one form that every method ends in, so that one engine serves them all."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from remapgpu.runtime.jit import kernel
from remapgpu.runtime.runs import Runs

ABSENT = -1
"""In place of a column: a node that the data doesn't hold. It counts as a missing value."""

FALLBACK_WIDTH = 4
N_TERMS = 5
"""Those of a cell's quadratic, besides its mean: x, y, xy, x^2 and y^2."""
STENCIL_SIZE = 13
"""The cells that a quadratic is fitted to. `smooth/fit.py` shows where they stand."""
# Single precision's rounding, times this width, is well below its heaviest weight.
_WIDEST_MEAN = 2048


class Operation(IntEnum):
    SUM = 0
    CLIPPED_SUM = 1
    """The sum, held within the range of the stencil's values, zero-weight ones included."""
    PICK = 2
    """The value of the stencil's one column, with no arithmetic."""
    MEAN = 3
    """The stencil's first value, plus the weighted differences of the others from it.

    The weights are non-negative, sum to 1, and have the heaviest first. So the others' sum is short of 1 by more than
    rounding can make up, and the result stays in range without the clip, which takes twice the sum's instructions.
    """


class Fallback(NamedTuple):
    """Non-negative weights that take over beside missing data. Both arrays are (target, FALLBACK_WIDTH)."""

    places: np.ndarray
    """uint8 positions within the target's stencil."""
    values: np.ndarray


class Elements(NamedTuple):
    """How the n x n nodes of each element give the means over its n x n cells."""

    nodes: np.ndarray
    """(element, node) int32 source columns, or ABSENT."""
    matrices: np.ndarray
    """(element, cell, node). Each row sums to 1."""
    shares: np.ndarray
    """(element, cell): each cell's part of its element's area."""
    windows: np.ndarray
    """(n, 2) int32: along either coordinate, the first and the end of the nodes whose range bounds each cell."""
    blend: np.ndarray
    """(n, n): along either coordinate, the non-negative weights of (cell, node) that serve beside missing data."""


class Reconstruction(NamedTuple):
    """A quadratic in each source cell, which an engine fits, limits, and averages over each of the cell's overlaps."""

    stencils: np.ndarray
    """(quadratic, STENCIL_SIZE) int32 source columns, or ABSENT. With `elements` they number its cells instead."""
    quadratics: np.ndarray
    """int32: the quadratic of each overlap."""
    responses: np.ndarray
    """(overlap, N_TERMS): what each of a stencil's five differences adds to the quadratic's mean over each overlap.

    Any further rows are probes.
    """
    probes: np.ndarray
    """(quadratic, 2): the first and the end of the rows of `responses` on which the limiter tries each quadratic.

    They are its overlaps or, where those are many, a few rows of which every overlap's is a weighted mean. A cell that
    is one whole overlap has none, and needs no quadratic.
    """
    elements: Elements | None = None


class Pattern(NamedTuple):
    """What the engines choose a kernel by."""

    width: int
    """The length of every stencil, or 0 where they differ."""
    sharing: float
    """Targets for each stencil in use."""


@dataclass(frozen=True, eq=False)
class Weights:
    """Each target has a stencil, which is a list of source columns, and a weight for each of them.

    All the targets in one element share a stencil, which lets an engine load its values once for several.
    """

    n_source: int
    target_shape: tuple[int, ...]
    operation: Operation
    stencil: np.ndarray
    """int32: the stencil of each target."""
    starts: np.ndarray
    """int64: where each stencil begins in `columns`, and where the last one ends. None is empty."""
    columns: np.ndarray
    """int32 source columns, or ABSENT."""
    values: np.ndarray
    """The weights of the first target, then of the second, and so on."""
    fallback: Fallback | None = None
    reconstruction: Reconstruction | None = None
    """With one, `columns` numbers its overlaps, and the weights apply to its means over them."""
    whole_pattern: Pattern | None = None
    """For a patch, that of the weights which it was cut from. All their patches then compile one kernel."""

    @classmethod
    def fixed_width(
        cls,
        n_source: int,
        target_shape: tuple[int, ...],
        operation: Operation,
        stencils: np.ndarray,
        values: np.ndarray,
        stencil: np.ndarray | None = None,
        fallback: Fallback | None = None,
    ) -> "Weights":
        """From 2-D `stencils` and `values`. Without `stencil` each target has its own; -1 means uncovered."""
        if stencil is None:
            stencil = np.arange(len(values), dtype=np.int32)
        elif (stencil < 0).any():
            stencil = np.where(stencil < 0, len(stencils), stencil).astype(np.int32)
            stencils = np.pad(stencils, ((0, 1), (0, 0)), constant_values=ABSENT)
        starts = np.arange(len(stencils) + 1) * stencils.shape[1]
        columns = stencils.astype(np.int32, copy=False).ravel()
        return cls(n_source, target_shape, operation, stencil, starts, columns, values.ravel(), fallback)

    @classmethod
    def from_matrix(
        cls, matrix: Any, target_shape: tuple[int, ...], operation: Operation, uncovered: np.ndarray | float = 0.0
    ) -> "Weights":
        """From a SciPy CSR matrix of (target, source), and the weight of whatever each target has no source for.

        An empty row is wholly uncovered.
        """
        starts, columns, values = matrix.indptr.astype(np.int64), matrix.indices, matrix.data
        uncovered = np.where(np.diff(starts) == 0, 1, uncovered)
        lacking = uncovered > 0
        if lacking.any():
            columns = np.insert(columns, starts[:-1][lacking], ABSENT)
            values = np.insert(values, starts[:-1][lacking], uncovered[lacking])
            starts[1:] += np.cumsum(lacking)
        return cls._of_rows(matrix.shape[1], target_shape, operation, starts, columns, values)

    @classmethod
    def means(cls, n_source: int, target_shape: tuple[int, ...], columns: np.ndarray, values: np.ndarray) -> "Weights":
        """From the 2-D `columns` and `values` of each target, which are non-negative and sum to 1."""
        starts = np.arange(len(columns) + 1) * columns.shape[1]
        return cls._of_rows(n_source, target_shape, Operation.MEAN, starts, columns.ravel(), values.ravel())

    @classmethod
    def _of_rows(
        cls,
        n_source: int,
        target_shape: tuple[int, ...],
        operation: Operation,
        starts: np.ndarray,
        columns: np.ndarray,
        values: np.ndarray,
    ) -> "Weights":
        columns = columns.astype(np.int32, copy=False)
        if operation == Operation.MEAN and (values.min() < 0 or np.diff(starts).max() > _WIDEST_MEAN):
            operation = Operation.CLIPPED_SUM
        if operation == Operation.MEAN:
            columns, values = heaviest_first(starts, columns, values)
        stencil, starts, columns = _shared_stencils(starts, columns, n_source)
        return cls(n_source, target_shape, operation, stencil, starts, columns, values)

    @property
    def n_target(self) -> int:
        return len(self.stencil)

    def used_stencils(self) -> np.ndarray:
        """True for each stencil that any target has."""
        is_used = np.zeros(len(self.starts) - 1, bool)
        is_used[self.stencil] = True
        return is_used

    def pattern(self) -> Pattern:
        if self.whole_pattern is not None:
            return self.whole_pattern
        widths = np.diff(self.starts)
        width = int(widths[0]) if widths.min() == widths.max() else 0
        return Pattern(width, self.n_target / int(self.used_stencils().sum()))

    def value_starts(self) -> np.ndarray:
        """Where each target's weights begin in `values`, and where the last ones end."""
        return np.concatenate([[0], np.cumsum(np.diff(self.starts)[self.stencil])])

    def to_matrix(self) -> Any:
        """The linear part as a SciPy CSR matrix of (target, source), without absent columns."""
        from scipy.sparse import csr_array

        assert self.reconstruction is None, "No matrix can stand for a limited reconstruction."
        starts = self.value_starts()
        columns = self.columns[Runs(self.starts[self.stencil], np.diff(starts)).indices()]
        values = np.where(columns == ABSENT, 0, self.values)
        matrix = csr_array((values, np.maximum(columns, 0), starts), (self.n_target, self.n_source))
        matrix.eliminate_zeros()
        matrix.sum_duplicates()
        return matrix


def heaviest_entries(starts: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Where in `values` each row has its greatest weight, or the first of equals. No row may be empty."""
    heaviest = np.empty(len(starts) - 1, np.int64)
    _heaviest_kernel(values.dtype)(starts.astype(np.int64, copy=False), values, heaviest)
    return heaviest


@cache
def _heaviest_kernel(dtype: np.dtype) -> Callable[..., None]:
    def find_heaviest(starts: np.ndarray, values: np.ndarray, heaviest: np.ndarray) -> None:
        for row in range(len(heaviest)):
            heaviest[row] = starts[row] + values[starts[row] : starts[row + 1]].argmax()

    return kernel(find_heaviest, dtype)


def heaviest_first(starts: np.ndarray, columns: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Copies in which each row's greatest weight has changed places with its first."""
    columns, values = columns.copy(), values.copy()
    firsts, heaviest = starts[:-1], heaviest_entries(starts, values)
    for each in columns, values:
        each[firsts], each[heaviest] = each[heaviest], each[firsts]
    return columns, values


def _shared_stencils(starts: np.ndarray, columns: np.ndarray, n_source: int) -> tuple[np.ndarray, ...]:
    """One stencil for all the rows that have the same columns, as many do where the target is the finer grid."""
    own = np.arange(len(starts) - 1, dtype=np.int32)
    widths = np.diff(starts)
    # Rows that are alike have the same sum of random numbers. Those that merely seem so are weeded out below.
    sums = np.add.reduceat(
        np.random.default_rng(0).integers(1 << 32, size=n_source, dtype=np.uint32)[columns],
        starts[:-1],
        dtype=np.uint32,
    )
    keys = sums.astype(np.uint64) << 32 | (columns[starts[:-1]] + 1).astype(np.uint64)
    if 10 * np.count_nonzero(keys[1:] == keys[:-1]) < len(keys):
        return own, starts, columns
    _, first, alike = np.unique(keys, return_index=True, return_inverse=True)
    if 2 * len(first) > len(own):
        return own, starts, columns
    leader = np.where(widths[first[alike]] == widths, first[alike], own)
    leaders_columns = columns[Runs(starts[leader], widths).indices()]
    leader = np.where(np.logical_and.reduceat(leaders_columns == columns, starts[:-1]), leader, own)
    leads = leader == own
    stencil = (np.cumsum(leads, dtype=np.int32) - 1)[leader]
    return stencil, np.concatenate([[0], np.cumsum(widths[leads])]), columns[np.repeat(leads, widths)]
