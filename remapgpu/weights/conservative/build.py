"""What the conservative methods share: from overlaps to weights, and which elements are worth measuring."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from remapgpu.errors import RemapError
from remapgpu.grids.grid import Grid
from remapgpu.grids.protocols import Target, cell_areas
from remapgpu.grids.targets import Rectilinear
from remapgpu.runtime import threads
from remapgpu.weights.conservative.graticule import Graticule
from remapgpu.weights.model import ABSENT, Operation, Weights

Part = TypeVar("Part")

# Less of a cell than this outside the mesh is rounding.
_UNCOVERED = 1e-9


def from_areas(matrix: Any, target: Target, dtype: np.dtype, covers_globe: bool = False) -> Weights:
    """The means over a target's cells, from a CSR matrix of the area that each shares with each source column."""
    matrix.sum_duplicates()
    covered = matrix.sum(axis=1)
    # Where a regional source leaves part of a cell bare, that part counts as missing data does.
    whole = covered if covers_globe else cell_areas(target)
    whole = np.where(covered < (1 - _UNCOVERED) * whole, whole, covered)
    matrix.data /= np.repeat(whole, np.diff(matrix.indptr))
    matrix.data = matrix.data.astype(dtype, copy=False)
    uncovered = (whole - covered) / np.maximum(whole, np.finfo(float).tiny)
    return Weights.from_matrix(matrix, target.shape, Operation.MEAN, uncovered)


def spans_in_reach(grid: Grid, graticule: Graticule, step: int, measure: Callable[[np.ndarray], Part]) -> list[Part]:
    """Call `measure`, in threads, on the elements that hold data and may touch the target, up to `step` at a time."""
    table, is_global = grid.table(), graticule.is_all_wanted
    parts: dict[int, Part] = {}

    def measure_span(span: slice) -> None:
        kept = (table[span] != ABSENT).any(axis=1)
        if kept.any() and not is_global:
            kept &= graticule.may_touch(grid.mesh.positions(np.array([-1.0, 1.0]), span).reshape(-1, 4, 3))
        if kept.any():
            parts[span.start] = measure(span.start + np.flatnonzero(kept))

    threads.for_spans(measure_span, len(table), step)
    return [parts[start] for start in sorted(parts)]


def require_cells(target: Target) -> Rectilinear:
    if isinstance(target, Rectilinear) and target.has_cells:
        return target
    raise RemapError(
        "The conservative method gives means over cells, and this target has no cells: "
        "it is points or a plane, or has an axis of one value or in no order. Use method='bilinear' or 'bounded', "
        "or pass a target Dataset with lat_bnds and lon_bnds."
    )
