"""The column nearest to each target. On a skewed mesh it can belong to a neighbouring element."""

from dataclasses import replace

import numpy as np

from remapgpu.grids.detection.match import nearest_nodes
from remapgpu.grids.grid import Grid
from remapgpu.grids.kinds.polygons import Polygons
from remapgpu.grids.protocols import Target
from remapgpu.runtime import threads
from remapgpu.weights.model import ABSENT, Operation, Weights
from remapgpu.weights.overlaps import clipping, tree


def nearest(grid: Grid, target: Target, dtype: np.dtype) -> Weights:
    points = target.positions()
    columns = _on_sphere(grid, points) if grid.mesh.on_sphere else _within_element(grid, points)
    return Weights.fixed_width(
        grid.size, target.shape, Operation.PICK, columns[:, None], np.ones((len(columns), 1), dtype)
    )


def among_polygons(mesh: Polygons, target: Target, dtype: np.dtype) -> Weights:
    """A target that no cell holds, such as land in an ocean's mesh, has no value."""
    points, cells = target.positions(), np.flatnonzero(mesh.areas() > 0)
    inside: slice | np.ndarray = slice(None)
    if not mesh.covers_globe:
        inside = clipping.holds(tree.grow(mesh.vertices[mesh.quads().corners].reshape(-1, 2, 2, 3)), points)
    columns = np.full((len(points), 1), ABSENT, np.int32)
    columns[inside, 0] = cells[_nearest_of(mesh.positions()[cells], points[inside])]
    return Weights.fixed_width(mesh.size, target.shape, Operation.PICK, columns, np.ones(columns.shape, dtype))


def _nearest_of(centres: np.ndarray, points: np.ndarray) -> np.ndarray:
    from scipy.spatial import KDTree

    return KDTree(centres, balanced_tree=False, compact_nodes=False).query(points, workers=threads.count())[1]


def _on_sphere(grid: Grid, points: np.ndarray) -> np.ndarray:
    # Searching in native order makes ties fall the same way whatever the order of the columns.
    native = replace(grid, columns=None, stored_size=None, per_element=False).positions()
    node = _nearest_of(native, points)
    if grid.quadrature.kind == "gll" and grid.per_element:
        # The copies of a node on an edge may differ, so take the one on the target's side.
        columns = _within_element(grid, native[node], side=points)
    else:
        columns = node if grid.columns is None else grid.columns[node]
    return columns if grid.mesh.is_closed else np.where(grid.mesh.locate(points).element < 0, ABSENT, columns)


def _within_element(grid: Grid, points: np.ndarray, side: np.ndarray | None = None) -> np.ndarray:
    element, node, _ = nearest_nodes(grid, points, side)
    return np.where(element < 0, ABSENT, grid.table()[element, node])
