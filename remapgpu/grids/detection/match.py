"""Pair a file's columns with a grid's nodes, one to one, by position."""

import math
from dataclasses import dataclass, replace

import numpy as np

from remapgpu.errors import GridError
from remapgpu.grids import sphere
from remapgpu.grids.grid import Grid
from remapgpu.grids.meshes.cube import CubedSphere
from remapgpu.runtime import threads

# The share of the way to a point inside an element by which a node on its edge is moved to fall within it.
_NUDGE = 0.02


@dataclass(frozen=True, eq=False)
class SourcePoints:
    """Flat coordinates as a file holds them: latitude and longitude in degrees, or y and x."""

    north: np.ndarray
    east: np.ndarray
    shape: tuple[int, ...] = ()
    """Of the coordinates, before they were flattened."""
    on_sphere: bool = True

    @property
    def size(self) -> int:
        return len(self.east)

    def positions(self, which: slice | np.ndarray = slice(None)) -> np.ndarray:
        north, east = self.north[which], self.east[which]
        if self.on_sphere:
            return sphere.to_vectors(north.ravel(), east.ravel()).reshape(*east.shape, 3)
        return np.stack([east, north, np.zeros(east.shape)], axis=-1)

    def by_element(self, count: int, dimensions: int = 2) -> np.ndarray:
        """The columns of each element, for `count` nodes a side with the element's axis anywhere among theirs."""
        nodes, order = count**dimensions, np.arange(self.size, dtype=np.int32)
        elements, between_axes = self.size // nodes, {1, *np.cumprod(self.shape).tolist()}
        outers = [count**before for before in range(dimensions + 1)]
        outers = [outer for outer in outers if {outer, outer * elements} <= between_axes] or outers
        scale = 1.0 if self.on_sphere else np.array([np.ptp(self.east) or 1, np.ptp(self.north) or 1, 1])

        def grouped(outer: int) -> np.ndarray:
            return order.reshape(outer, elements, -1).swapaxes(0, 1)

        def spread(outer: int) -> float:
            variance = (self.positions(grouped(outer)[:64].reshape(-1, nodes)) / scale).var(axis=1)
            if not self.on_sphere and variance[:, :dimensions].min() < 1e-20:
                return math.inf
            # With very few elements every grouping is about as wide, and then the usual one must win.
            return float(variance.sum()) * (1 if outer == 1 else 1.5)

        return grouped(min(outers, key=spread)).reshape(-1, nodes)


def nearest_nodes(grid: Grid, points: np.ndarray, side: np.ndarray | None = None) -> tuple[np.ndarray, ...]:
    """Each point's element, its nearest node there, and its offset from that node in reference coordinates.

    A point on an edge takes the element that lies towards `side`.
    """
    element, xi, eta = grid.mesh.locate(points if side is None else points + _NUDGE * (side - points))
    rule = grid.quadrature
    i, j = rule.nearest(xi), rule.nearest(eta)
    return element, j * rule.count + i, np.maximum(np.abs(xi - rule.points[i]), np.abs(eta - rule.points[j]))


def snap(grid: Grid, points: np.ndarray, side: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Each point's nearest node, as a flat index into the grid's table, and how far it is."""
    element, node, offset = nearest_nodes(grid, points, side)
    if isinstance(grid.mesh, CubedSphere) and grid.mesh.ne > 4 and grid.quadrature.kind != "cells" and side is None:
        # Its elements are all about square and of one size, which saves computing where the nodes are.
        distance = offset * (np.pi / 4 / grid.mesh.ne)
    else:
        used, place = np.unique(np.maximum(element, 0), return_inverse=True)
        apart = grid.node_positions(used)[place, node] - points
        distance = np.where(element < 0, np.inf, np.sqrt(np.einsum("nk,nk->n", apart, apart)))
    return element.astype(np.int64) * grid.quadrature.count**2 + node, distance


def match(grid: Grid, columns: SourcePoints) -> Grid:
    """`grid` in the order of these columns, which may be only some of its own."""
    whole_elements = columns.size % grid.quadrature.count**grid.mesh.dimensions == 0
    has_copies = grid.quadrature.kind == "gll" and not grid.shares_nodes
    node = _nodes(grid, columns, by_element=has_copies and whole_elements)
    order = np.arange(columns.size, dtype=np.int32)
    if columns.size == grid.native_size and np.array_equal(node, order):
        return replace(grid, columns=None)
    stored = np.full(grid.native_size, -1, np.int32)
    stored[node] = order
    repeats = np.flatnonzero(stored[node] != order)
    if len(repeats) == 0:
        return replace(grid, columns=stored)
    if grid.shares_nodes and whole_elements:
        return match(replace(grid, per_element=True), columns)
    raise GridError(
        f"The columns lie on {grid.name}, but {len(repeats):,} of them are repeated: columns {repeats[0]} and "
        f"{stored[node[repeats[0]]]} are one node. Pass each column once, and keep an element's nodes together."
    )


def _nodes(grid: Grid, columns: SourcePoints, by_element: bool) -> np.ndarray:
    """The place of each column in the grid's native order."""
    native_table = grid.native_table().ravel()
    node, distance = np.empty(columns.size, np.int32), np.empty(columns.size, np.float32)

    def snap_columns(span: slice) -> None:
        index, distance[span] = snap(grid, columns.positions(span))
        node[span] = native_table[index]

    def snap_elements(span: slice) -> None:
        points, which = columns.positions(groups[span]), groups[span].ravel()
        centres = np.repeat(points.mean(axis=1), points.shape[1], axis=0)
        index, distance[which] = snap(grid, points.reshape(-1, 3), centres)
        node[which] = native_table[index]

    if by_element:
        groups = columns.by_element(grid.quadrature.count, grid.mesh.dimensions)
        threads.for_spans(snap_elements, len(groups), 1 << 11)
    else:
        threads.for_spans(snap_columns, columns.size)
    if distance.max() > grid.mesh.tolerance:
        raise GridError(_misfit(grid, columns, distance))
    return node


def _misfit(grid: Grid, columns: SourcePoints, distance: np.ndarray) -> str:
    worst = int(distance.argmax())
    north, east, by = columns.north[worst], columns.east[worst], distance[worst]
    place = f"lat {north:g}, lon {east:g}" if columns.on_sphere else f"x {east:g}, y {north:g}"
    amount = f"{math.degrees(by):.2g} degrees" if columns.on_sphere else f"{by:.2g}"
    return (
        f"The coordinates don't fit {grid.name}: {np.count_nonzero(distance > grid.mesh.tolerance):,} of "
        f"{columns.size:,} columns are off its nodes, and column {worst} ({place}) is "
        f"{f'{amount} away' if np.isfinite(by) else 'outside the mesh'}. "
        "Check any source=. If the coordinates were rounded or packed, drop or exclude them, and pass source=."
    )
