"""Weights that give each target cell the mean of the source cells' limited quadratics."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from remapgpu.grids import areas
from remapgpu.grids.grid import Grid
from remapgpu.grids.meshes.mesh import RING
from remapgpu.grids.protocols import Target
from remapgpu.weights.conservative import overlap
from remapgpu.weights.conservative.build import from_areas, require_cells, spans_in_reach
from remapgpu.weights.conservative.graticule import Graticule
from remapgpu.weights.model import ABSENT, N_TERMS, Reconstruction, Weights
from remapgpu.weights.smooth import boxes, elements, fit, moments
from remapgpu.weights.smooth.shapes import Shapes

_CELLS_A_SPAN = 1 << 14


class Overlaps(NamedTuple):
    """The pieces into which a target cuts the source's cells."""

    areas: Any
    """A CSR matrix of (target, overlap). An overlap may lie in several targets, or in none."""
    cells: np.ndarray
    """The source cell of each overlap, in rising order."""
    moments: np.ndarray
    """(overlap, N_TERMS), from `moments.of_overlaps`."""


class Cells(NamedTuple):
    """A source's cells, as polygons with neighbours."""

    neighbours: np.ndarray
    """(cell, side): the cell across each side, or ABSENT. Sides run counter-clockwise, and side n from corner n."""
    counts: np.ndarray
    """How many sides each cell has."""
    shapes: Callable[[np.ndarray], Shapes]
    """Measures the cells with the given numbers, so that a small target costs little on a large source."""

    def reconstruction(self, overlaps: Overlaps, dtype: np.dtype) -> Reconstruction:
        """The quadratics of the cells that have overlaps. Its stencils hold the numbers of cells."""
        firsts = np.flatnonzero(np.diff(overlaps.cells, prepend=ABSENT))
        counts = np.diff(firsts, append=len(overlaps.cells))
        stencils = fit.stencils(self.neighbours, self.counts, overlaps.cells[firsts])
        needed, renumbered = _in_use(stencils, len(self.counts))
        shapes = self.shapes(needed)

        probes = np.stack([firsts, firsts + counts], axis=-1)
        probes[(counts == 1) & ~overlaps.moments[firsts].any(axis=1)] = 0
        is_crowded = counts > moments.MOST_PROBES
        enclosing = moments.enclosing(shapes.take(renumbered[is_crowded, fit.OWN]))
        probe_starts = len(overlaps.cells) + np.arange(len(enclosing) + 1) * enclosing.shape[1]
        probes[is_crowded] = np.stack([probe_starts[:-1], probe_starts[1:]], axis=-1)

        responses = np.concatenate([overlaps.moments, enclosing.reshape(-1, N_TERMS)], dtype=dtype)
        fit.to_responses(shapes, renumbered, np.append(firsts, len(overlaps.cells)), responses)
        fit.to_responses(shapes, renumbered[is_crowded], probe_starts, responses)
        return Reconstruction(
            stencils=stencils,
            quadratics=np.repeat(np.arange(len(firsts), dtype=np.int32), counts),
            responses=responses,
            probes=probes,
        )


def conservative_smooth(grid: Grid, target: Target, dtype: np.dtype) -> Weights:
    return from_grid(grid, in_boxes(grid, Graticule.of(require_cells(target)), dtype), target, dtype)


def from_overlaps(n_source: int, overlaps: Overlaps, reconstruction: Reconstruction, target: Target) -> Weights:
    """For any source and target. The stencils of `reconstruction` must hold the source's columns by now."""
    weights = from_areas(overlaps.areas, target, reconstruction.responses.dtype)
    return replace(weights, n_source=n_source, reconstruction=reconstruction)


def from_grid(grid: Grid, overlaps: Overlaps, target: Target, dtype: np.dtype) -> Weights:
    """For any target. The overlaps are those of `cells_of(grid)`."""
    if not len(overlaps.cells):
        from scipy.sparse import csr_array

        return from_areas(csr_array((overlaps.areas.shape[0], grid.size)), target, dtype)
    reconstruction = cells_of(grid).reconstruction(overlaps, dtype)
    stencils, size = reconstruction.stencils, grid.quadrature.count**2
    is_absent = stencils == ABSENT
    if grid.quadrature.kind == "cells":
        stencils = grid.table().ravel()[stencils]
    else:
        needed, element = _in_use(stencils // size, grid.mesh.n_elements)
        stencils = element * size + stencils % size
        reconstruction = reconstruction._replace(elements=elements.of(grid, needed, dtype))
    stencils[is_absent] = ABSENT
    return from_overlaps(grid.size, overlaps, reconstruction._replace(stencils=stencils), target)


def cells_of(grid: Grid) -> Cells:
    """A grid's own cells, or as many equal sub-cells as it has nodes, numbered element by element with xi fastest."""
    side = grid.quadrature.count
    numbers = np.arange(grid.mesh.n_elements * side**2, dtype=np.int32).reshape(-1, side, side)
    # The cells along each side of an element, counter-clockwise. Seen from across the side, they run the other way.
    rims = np.stack([numbers[:, 0], numbers[:, :, -1], numbers[:, -1, ::-1], numbers[:, ::-1, 0]], axis=1)
    twins = grid.mesh.twins()
    beyond = np.where(twins[..., None] < 0, ABSENT, rims.reshape(-1, side)[twins, ::-1])
    neighbours = numbers[..., None] + np.array([-side, 1, side, -1], np.int32)
    for n in range(4):
        neighbours.reshape(-1, 4)[rims[:, n], n] = beyond[:, n]

    def shapes(cells: np.ndarray) -> Shapes:
        needed, element = _in_use(cells // side**2, grid.mesh.n_elements)
        corners = _corners(grid.mesh.positions(grid.quadrature.cell_edges, needed))
        return Shapes.of(corners[element * side**2 + cells % side**2], np.full(len(cells), 4))

    return Cells(neighbours.reshape(-1, 4), np.full(numbers.size, 4, np.int32), shapes)


def _in_use(numbers: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The distinct numbers below `count` in an array, and the array as places among those. ABSENT stays."""
    is_used = np.zeros(count + 1, bool)
    is_used[numbers] = True
    places = np.cumsum(is_used, dtype=np.int32) - 1
    places[ABSENT] = ABSENT
    return np.flatnonzero(is_used[:-1]), places[numbers]


def _corners(vertices: np.ndarray) -> np.ndarray:
    """The quads between (element, j, i, 3) vertices, as (quad, 4, 3)."""
    side = vertices.shape[1] - 1
    corners = [vertices[:, j : j + side, i : i + side] for j in (0, 1) for i in (0, 1)]
    return np.stack([corners[n] for n in RING], axis=-2).reshape(-1, 4, 3)


def in_boxes(grid: Grid, graticule: Graticule, dtype: np.dtype) -> Overlaps:
    """The overlaps of a grid's cells with those of a latitude-longitude target."""
    from scipy.sparse import csr_array

    graticule.check_size()
    lines, size = overlap.Lines.of(graticule), grid.quadrature.count**2

    def measure(some: np.ndarray) -> tuple[np.ndarray, ...]:
        vertices = grid.mesh.positions(grid.quadrature.cell_edges, some)
        corners, quad_areas = _corners(vertices), areas.quad_areas(vertices)
        shared, shapes = overlap.overlaps(vertices, quad_areas, lines), Shapes.of(corners, np.full(len(corners), 4))
        integrals = boxes.integrals(shapes, corners, shared, lines)
        found = moments.of_overlaps(shapes, quad_areas.ravel(), shared.indptr, shared.data, integrals)
        cells = np.repeat((some[:, None] * size + np.arange(size)).ravel().astype(np.int32), np.diff(shared.indptr))
        return shared.data, shared.indices, cells, found.astype(dtype, copy=False)

    # The empty part is for a target that misses the mesh.
    nothing = np.empty(0), np.empty(0, np.int32), np.empty(0, np.int32), np.empty((0, N_TERMS), dtype)
    parts = spans_in_reach(grid, graticule, max(_CELLS_A_SPAN // size, 1), measure)
    shared, box, cells, found = (np.concatenate(each) for each in zip(nothing, *parts, strict=True))
    del parts
    to_cells = graticule.boxes_to_cells()
    by_overlap = csr_array((shared, box, np.arange(len(box) + 1, dtype=np.int32)), (len(box), to_cells.shape[1]))
    return Overlaps(to_cells @ by_overlap.T.tocsr(), cells, found)
