"""The area that each column of a target shares with each column of a source.

Lat-lon cells are bounded by true latitude circles, so a rectilinear grid on either side takes the graticule's
overlap, and two of them overlap axis by axis. Any other pair is clipped.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from remapgpu.grids import areas, sphere
from remapgpu.grids.kinds.latlon import LatLon
from remapgpu.grids.protocols import Source, Target, cell_areas
from remapgpu.grids.targets import Rectilinear
from remapgpu.runtime import memory
from remapgpu.weights.conservative import overlap
from remapgpu.weights.conservative.graticule import Graticule
from remapgpu.weights.model import ABSENT
from remapgpu.weights.overlaps import clipping, separable, tilings, tree
from remapgpu.weights.overlaps.tilings import QUADS_A_SPAN, Lattices, Tiling, Wanted

# Its vertices, its place in the tree, and its share of the overlaps.
_BYTES_A_QUAD = 200


class Rows(NamedTuple):
    """Part of a matrix."""

    matrix: Any
    columns: np.ndarray
    """The stored column that each row adds to, or ABSENT."""


def shared_areas(source: Source, target: Target) -> Any:
    """A CSR matrix of (target column, source column), in steradians."""
    if isinstance(source, LatLon):
        if isinstance(target, Rectilinear):
            return separable.shared_areas(source.cells, target)
        graticule = _graticule(source.cells)
        in_boxes = _gathered(_areas_in_boxes(tilings.of_target(target), graticule), math.prod(target.shape))
        return in_boxes @ separable.boxes_from_cells(graticule)
    if isinstance(target, Rectilinear):
        graticule = _graticule(target)
        in_boxes, columns = _areas_in_boxes(tilings.of_source(source, target), graticule)
        in_boxes = in_boxes.T.tocsr()
        # The product also adds up the parts of each shared node.
        return graticule.boxes_to_cells() @ _relabelled(in_boxes, columns, source.size)
    return between(tilings.of_source(source, target), tilings.of_target(target), near(target))


def between(source: Tiling, target: Tiling, near_target: Wanted | None = None) -> Any:
    """A CSR matrix of (target column, source column). The tree has been freed by the time that its parts are joined."""
    return _gathered(_stacked(_clipped(source, target, near_target), source.size), target.size)


def _clipped(source: Tiling, target: Tiling, near_target: Wanted | None) -> list[Rows]:
    """The source's quads are put in a tree, and the target's pass by it a span at a time."""
    if near_target is None:
        quads = source.count * source.side**2
        memory.require(quads * _BYTES_A_QUAD, f"An overlap of {quads:,} cells", "Choose a coarser or regional target.")
    whole = joined(source.in_parts(lambda lattices: lattices, near_target))
    if whole is None:
        return []
    boxes, n_quads = tree.grow(whole.vertices), len(whole.vertices) * source.side**2
    columns, shares = whole.columns.ravel(), whole.shares
    if shares is not None:
        shares = _relabelled(shares, columns, source.size)

    def measure(lattices: Lattices) -> Rows:
        by_quad = lattices.by_value(clipping.overlaps(lattices.rings(), boxes, n_quads))
        by_column = _relabelled(by_quad, columns, source.size) if shares is None else by_quad @ shares
        by_column.sum_duplicates()
        return Rows(by_column, lattices.columns.ravel())

    # Each of SciPy's products clears a row as long as the source, so a large source calls for large spans.
    return target.in_parts(measure, None, max(QUADS_A_SPAN, 0 if shares is None else source.size // 16))


def joined(parts: list[Lattices]) -> Lattices | None:
    from scipy.sparse import csr_array

    if not parts:
        return None
    vertices = np.concatenate([part.vertices for part in parts])
    columns = np.concatenate([part.columns for part in parts])
    if parts[0].shares is None:
        return Lattices(vertices, columns)
    firsts = np.cumsum([0, *(part.columns.size for part in parts[:-1])], dtype=np.int32)
    values = np.concatenate([part.shares.indices + first for part, first in zip(parts, firsts, strict=True)])
    starts = np.cumsum(np.concatenate([[0], *(np.diff(part.shares.indptr) for part in parts)]))
    shares = np.concatenate([part.shares.data for part in parts])
    return Lattices(vertices, columns, csr_array((shares, values, starts), (len(starts) - 1, columns.size)))


def _graticule(cells: Rectilinear) -> Graticule:
    graticule = Graticule.of(cells)
    graticule.check_size()
    return graticule


def _areas_in_boxes(tiling: Tiling, graticule: Graticule) -> Rows:
    """A CSR matrix of (value, box). An entry may come in parts."""
    lines = overlap.Lines.of(graticule)

    def measure(lattices: Lattices) -> Rows:
        by_quad = overlap.overlaps(lattices.vertices, areas.quad_areas(lattices.vertices), lines)
        return Rows(lattices.by_value(by_quad), lattices.columns.ravel())

    parts = tiling.in_parts(measure, None if graticule.is_all_wanted else graticule.may_touch)
    return _stacked(parts, math.prod(graticule.shape))


def _relabelled(matrix: Any, columns: np.ndarray, size: int) -> Any:
    """The CSR matrix with each entry moved to `columns[its column]`, or dropped if that is ABSENT. It is used up."""
    from scipy.sparse import csr_array

    moved = columns[matrix.indices]
    absent = moved == ABSENT
    matrix.data[absent] = moved[absent] = 0
    result = csr_array((matrix.data, moved, matrix.indptr), (matrix.shape[0], size))
    if absent.any():
        result.eliminate_zeros()
    return result


def _stacked(parts: list[Rows], width: int) -> Rows:
    """The list is emptied, to save memory."""
    from scipy.sparse import csr_array, vstack

    if not parts:
        return Rows(csr_array((0, width)), np.empty(0, np.int32))
    columns = np.concatenate([part.columns for part in parts])
    stacked = vstack([part.matrix for part in parts], format="csr")
    parts.clear()
    return Rows(stacked, columns)


def _gathered(rows: Rows, size: int) -> Any:
    """A CSR matrix with a row for each stored column."""
    from scipy.sparse import csr_array

    stacked, columns = rows
    if (np.diff(columns, prepend=0) < 0).any():
        order = np.argsort(columns, kind="stable")[np.count_nonzero(columns == ABSENT) :]
        stacked, columns = stacked[order], columns[order]
    first_rows = np.concatenate([[0], np.cumsum(np.bincount(columns, minlength=size))])
    return csr_array((stacked.data, stacked.indices, stacked.indptr[first_rows]), (size, stacked.shape[1]))


def near(target: Target) -> Wanted | None:
    """A test against the cap that holds a regional target, which spares cutting up the rest of the source."""
    if cell_areas(target).sum() > math.pi:
        return None
    parts = tilings.of_target(target).in_parts(lambda lattices: lattices.vertices.reshape(-1, 3), None)
    centre = np.sum([part.sum(axis=0) for part in parts], axis=0)
    centre /= max(np.linalg.norm(centre), 1e-9)
    radius = math.acos(min(min((part @ centre).min() for part in parts), 1))
    if radius > 1.5:
        return None

    def is_near(corners: np.ndarray) -> np.ndarray:
        middle = sphere.normalised(corners.sum(axis=1))
        reach = np.arccos(np.einsum("qck,qk->qc", corners, middle).min(axis=1).clip(max=1))
        return np.arccos((middle @ centre).clip(-1, 1)) <= radius + reach + sphere.TOLERANCE

    return is_near
