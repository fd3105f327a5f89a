"""Every grid but a rectilinear one, as square lattices of convex quadrilaterals that hold its values.

Lines of constant reference coordinate are great circles, so an element is a lattice of its own cells, or of sub-cells
that each hold a blend of its nodes. A HEALPix pixel is a lattice of two by two, and a polygon is some lattices of one.

The blend works both ways. As a source, a sub-cell holds the sum of share times value over its nodes. As a target,
a node takes the mean of the field with its share as the weight. A node's share integrates to the model's own area
for it, and the shares in a sub-cell sum to 1, so either way the integral and the range are kept.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from remapgpu.grids import areas
from remapgpu.grids.grid import Grid
from remapgpu.grids.kinds import pixels
from remapgpu.grids.kinds.native import NativeTarget
from remapgpu.grids.kinds.pixels import Healpix
from remapgpu.grids.kinds.polygons import Polygons
from remapgpu.grids.protocols import Source, Target
from remapgpu.grids.quadrature import Quadrature
from remapgpu.grids.targets import Rectilinear
from remapgpu.runtime import threads
from remapgpu.weights.conservative import blend
from remapgpu.weights.model import ABSENT

QUADS_A_SPAN = 1 << 15
_MOST_SUB_CELLS = 36
# Coarse pixels are made of their descendants, whose edges follow the true curves more closely.
_MOST_GENERATIONS = 3
_FINE_LEVEL = 6

Wanted = Callable[[np.ndarray], np.ndarray]
"""From the (lattice, 4, 3) corners of some lattices, False for those that are sure to miss the other grid."""


class Lattices(NamedTuple):
    """Some of a tiling's lattices."""

    vertices: np.ndarray
    """Unit vectors, shaped (lattice, j, i, 3)."""
    columns: np.ndarray
    """(lattice, value): where each of its values is stored, or ABSENT."""
    shares: Any = None
    """A CSR matrix of (quad, value) for nodes. None if each quad, or each whole lattice, holds one value."""

    @property
    def side(self) -> int:
        return self.vertices.shape[1] - 1

    @property
    def has_one_value(self) -> bool:
        return self.columns.shape[1] == 1

    def rings(self) -> np.ndarray:
        """Counter-clockwise outlines, as (outline, corner, 3): of the lattices if each has one value, else of quads."""
        numbers = np.arange((self.side + 1) ** 2).reshape(self.side + 1, -1)
        if self.has_one_value:
            rings = np.concatenate([numbers[0, :-1], numbers[:-1, -1], numbers[-1, :0:-1], numbers[:0:-1, 0]])[None]
        else:
            rings = numbers[:-1, :-1].reshape(-1, 1) + np.array([0, 1, self.side + 2, self.side + 1])
        return self.vertices.reshape(len(self.vertices), -1, 3).take(rings, axis=1).reshape(-1, rings.shape[1], 3)

    def by_value(self, by_part: Any) -> Any:
        """From a CSR matrix with a row for each quad, or for each outline, one with a row for each value."""
        from scipy.sparse import csr_array

        if self.shares is not None:
            return self.shares.T.tocsr() @ by_part
        starts = by_part.indptr[:: by_part.shape[0] // self.columns.size]
        return csr_array((by_part.data, by_part.indices, starts), (self.columns.size, by_part.shape[1]))


@dataclass(frozen=True)
class Tiling:
    size: int
    """The number of stored columns."""
    count: int
    """The number of lattices."""
    side: int
    """How many quads a lattice is wide."""
    lattices: Callable[[slice, Wanted | None], Lattices | None]
    """Those of a span that hold a column and may be wanted, or None if there are none."""

    def in_parts(
        self, work: Callable[[Lattices], Any], wanted: Wanted | None, most_quads: int = QUADS_A_SPAN
    ) -> list[Any]:
        """The results of `work` on one span of lattices after another. The spans are shared among the threads."""
        step = min(most_quads // self.side**2, -(-self.count // (2 * threads.count())))
        spans, results = threads.spans(self.count, max(step, 1)), {}

        def on_span(span: slice) -> None:
            if (lattices := self.lattices(span, wanted)) is not None:
                results[span.start] = work(lattices)

        threads.for_each(on_span, spans)
        return [results[start] for start in sorted(results)]


def of_source(source: Source, target: Target) -> Tiling:
    if isinstance(source, Polygons):
        return of_polygons(source)
    assert isinstance(source, Grid)
    rule, side = source.quadrature, quads_across(source, target)
    flat = None if rule.kind == "cells" or rule.count == 1 else blend.flat_blend(rule, side)
    return of_elements(source, np.linspace(-1, 1, side + 1), flat)


def quads_across(grid: Grid, target: Target) -> int:
    """How many quads a source's element is wide. Sub-cells are smaller than the target's cells, so no steps show."""
    rule = grid.quadrature
    if rule.kind == "cells" or rule.count == 1:
        return rule.count
    refinement = grid.spacing / max(min(target.cell_size) if isinstance(target, Rectilinear) else target.spacing, 1e-9)
    per_interval = 1 if refinement < 0.35 else max(2, round(2 * refinement))
    return rule.intervals * min(per_interval, _MOST_SUB_CELLS // rule.intervals)


def of_target(target: Target) -> Tiling:
    if isinstance(target, Healpix):
        return _of_pixels(target)
    assert isinstance(target, NativeTarget)
    if isinstance(target.grid, Polygons):
        return of_polygons(target.grid)
    rule = target.grid.quadrature
    if rule.kind == "cells" or rule.count == 1:
        return of_elements(target.grid, rule.cell_edges)
    return of_elements(target.grid, *_boxes_round_nodes(rule))


def of_polygons(mesh: Polygons) -> Tiling:
    quads = mesh.quads()

    def lattices(span: slice, wanted: Wanted | None) -> Lattices | None:
        corners, cells = mesh.vertices.take(quads.corners[span], axis=0), quads.cells[span]
        if wanted is not None:
            kept = wanted(corners)
            corners, cells = corners[kept], cells[kept]
        return Lattices(corners.reshape(-1, 2, 2, 3), cells[:, None]) if len(cells) else None

    return Tiling(mesh.size, len(quads.cells), 1, lattices)


def of_elements(grid: Grid, edges: np.ndarray, flat: Any = None, table: np.ndarray | None = None) -> Tiling:
    """Cut at these reference coordinates. `flat` is the CSR matrix of (sub-cell, node) for an element that is flat.

    A `table` of (element, value) numbers the values in place of the grid's own.
    """
    numbers = grid.table() if table is None else table

    def lattices(span: slice, wanted: Wanted | None) -> Lattices | None:
        kept = (numbers[span] != ABSENT).any(axis=1)
        if kept.any() and wanted is not None:
            kept &= wanted(grid.mesh.positions(np.array([-1.0, 1.0]), span).reshape(-1, 4, 3))
        if not kept.any():
            return None
        elements = span.start + np.flatnonzero(kept)
        vertices = grid.mesh.positions(edges, elements)
        if flat is None:
            return Lattices(vertices, numbers[elements])
        shares = blend.fitted(flat, areas.quad_areas(vertices), areas.node_areas(grid, elements))
        return Lattices(vertices, numbers[elements], shares)

    return Tiling(grid.size, len(numbers), len(edges) - 1, lattices)


def _boxes_round_nodes(rule: Quadrature) -> tuple[np.ndarray, Any]:
    """The edges and the shares by which each node stands for a box as wide as its quadrature weight.

    Neighbours share a strip along their border, in which their areas are fitted. The ramps of a source would do too,
    but they smear the field more: at ne8, the error on a smooth one measured two fifths greater.
    """
    from scipy.sparse import csr_array

    borders, reach = np.cumsum(rule.weights)[:-1] - 1, np.minimum(rule.weights[:-1], rule.weights[1:]) / 8
    reach[[0, -1]] *= 3 if rule.count > 2 else 1
    edges = np.sort(np.concatenate([[-1, 1], borders - reach, borders + reach]))
    part = np.arange(len(edges) - 1)
    shares = np.zeros((len(part), rule.count))
    shares[part, part // 2] += 0.5
    shares[part, (part + 1) // 2] += 0.5
    # A node at a nearly straight corner has next to no area, so it must be able to give up the whole of its box.
    shares[0, :2], shares[-1, -2:] = (0.95, 0.05), (0.05, 0.95)
    return edges, csr_array(np.kron(shares, shares))


def _of_pixels(target: Healpix) -> Tiling:
    generations = min(max(_FINE_LEVEL - target.level, 0), _MOST_GENERATIONS)
    level, size = target.level + generations, math.prod(target.shape)

    def lattices(span: slice, wanted: Wanted | None) -> Lattices | None:
        columns, descendant = np.divmod(np.arange(span.start, span.stop), 4**generations)
        numbers = target.nested_numbers(columns) * 4**generations + descendant
        if wanted is not None:
            kept = wanted(pixels.corners(level, numbers).T)
            columns, numbers = columns[kept], numbers[kept]
        return Lattices(pixels.lattices(level, numbers), columns.astype(np.int32)[:, None]) if len(numbers) else None

    return Tiling(size, size * 4**generations, 2, lattices)
