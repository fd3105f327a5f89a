"""Conservative weights: (cell, box) @ (box, quad) @ (quad, node), with each row scaled to sum to 1.

Lines of constant reference coordinate are great circles, so an element splits into great-circle quads: its own
cells, or sub-cells that each hold a blend of its nodes. No factor is negative, so no new extreme appears.
"""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from remapgpu.errors import RemapError
from remapgpu.grids import areas
from remapgpu.grids.grid import Grid
from remapgpu.grids.protocols import Target
from remapgpu.grids.targets import Rectilinear
from remapgpu.runtime import threads
from remapgpu.weights.conservative import blend, overlap
from remapgpu.weights.conservative.graticule import Graticule
from remapgpu.weights.model import ABSENT, Operation, Weights

Part = TypeVar("Part")

QUADS_A_SPAN = 1 << 15
_MOST_SUB_CELLS = 36
# Less of a cell than this outside the mesh is rounding.
_UNCOVERED = 1e-9


def conservative(grid: Grid, target: Target, dtype: np.dtype) -> Weights:
    cells = require_cells(target)
    graticule = Graticule.of(cells)
    graticule.check_size()
    # The product also adds up the parts of each shared node.
    matrix = graticule.boxes_to_cells() @ _areas_in_boxes(grid, graticule, quads_across(grid, cells))
    return from_areas(matrix, cells, dtype)


def from_areas(matrix: Any, target: Target, dtype: np.dtype) -> Weights:
    """The means over a target's cells, from a CSR matrix of the area that each shares with each source column."""
    matrix.sort_indices()
    # Where a regional source leaves part of a cell bare, that part counts as missing data does.
    covered, whole = matrix.sum(axis=1), np.asarray(target.areas()).ravel()
    whole = np.where(covered < (1 - _UNCOVERED) * whole, whole, covered)
    matrix.data = (matrix.data / np.repeat(whole, np.diff(matrix.indptr))).astype(dtype, copy=False)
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


def cell_size(cells: Rectilinear) -> list[float]:
    """The median height and width of the cells, in degrees."""
    assert cells.lat_bounds is not None and cells.lon_bounds is not None
    return [float(np.median(np.abs(np.diff(bounds)))) for bounds in (cells.lat_bounds, cells.lon_bounds)]


def require_cells(target: Target) -> Rectilinear:
    if isinstance(target, Rectilinear) and target.has_cells:
        return target
    raise RemapError(
        "The conservative method gives means over latitude-longitude cells, and this target has no cells: "
        "it is points or a plane, or has an axis of one value or in no order. Use method='bilinear' or 'bounded', "
        "or pass a target Dataset with lat_bnds and lon_bnds."
    )


def quads_across(grid: Grid, cells: Rectilinear) -> int:
    """How many quads an element is wide. Sub-cells are smaller than the target's cells, so no steps show."""
    rule = grid.quadrature
    if rule.kind == "cells":
        return rule.count
    refinement = grid.spacing / max(min(cell_size(cells)), 1e-9)
    per_interval = 1 if refinement < 0.35 else max(2, round(2 * refinement))
    return rule.intervals * min(per_interval, _MOST_SUB_CELLS // rule.intervals)


def _areas_in_boxes(grid: Grid, graticule: Graticule, side: int) -> Any:
    """A CSR matrix of (box, column). A shared node's entry may come in parts."""
    from scipy.sparse import csr_array, vstack

    lines, table = overlap.Lines.of(graticule), grid.table()
    flat = None if grid.quadrature.kind == "cells" else blend.flat_blend(grid.quadrature, side)

    def measure(elements: np.ndarray) -> tuple[Any, np.ndarray]:
        vertices = grid.mesh.positions(np.linspace(-1, 1, side + 1), elements)
        quad_areas = areas.quad_areas(vertices)
        shared = overlap.overlaps(vertices, quad_areas, lines)
        if flat is not None:
            shared = blend.fitted(flat, quad_areas, areas.node_areas(grid, elements)).T.tocsr() @ shared
        return shared, table[elements].ravel()

    # The empty part is for a target that misses the mesh.
    parts = [(csr_array((0, math.prod(graticule.shape))), np.empty(0, np.int32))]
    parts += spans_in_reach(grid, graticule, max(QUADS_A_SPAN // side**2, 1), measure)
    columns = np.concatenate([part_columns for _, part_columns in parts])
    by_box = vstack([shared for shared, _ in parts], format="csr")
    del parts
    by_box = by_box.tocsc()
    columns = columns[by_box.indices]
    absent = columns == ABSENT
    by_box.data[absent] = columns[absent] = 0
    return csr_array((by_box.data, columns, by_box.indptr), (by_box.shape[1], grid.size))
