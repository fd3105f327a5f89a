"""Bilinear weights between the centres of cells on a plane.

Past the last centre, a periodic axis goes on to the first, and any other keeps the last cell's value up to its edge.
"""

import numpy as np

from remapgpu.grids.grid import Grid
from remapgpu.grids.meshes.plane import Plane
from remapgpu.grids.protocols import Target
from remapgpu.weights.model import ABSENT, Weights


def bilinear(grid: Grid, plane: Plane, target: Target, dtype: np.dtype) -> Weights:
    points, count = target.positions(), grid.quadrature.count
    columns, east = _either_side(plane.x, count, points[:, 0], "x" in plane.periodic)
    rows, north = _either_side(plane.y, count, points[:, 1], "y" in plane.periodic)
    (row, j), (column, i) = np.divmod(rows[:, :, None], count), np.divmod(columns[:, None, :], count)
    stencils = grid.table()[row * (len(plane.x) - 1) + column, j * count + i].reshape(-1, 4)
    stencils[plane.locate(points).element < 0] = ABSENT
    values = (north[:, :, None] * east[:, None, :]).reshape(-1, 4)
    return Weights.means(grid.size, target.shape, stencils, values.astype(dtype, copy=False))


def _either_side(edges: np.ndarray, count: int, at: np.ndarray, wraps: bool) -> tuple[np.ndarray, np.ndarray]:
    """The cells before and after each point along one axis, and their weights. Both are (point, 2)."""
    centres = (edges[:-1, None] + np.diff(edges)[:, None] * (np.arange(count) + 0.5) / count).ravel()
    n_cells, period = len(centres), edges[-1] - edges[0]
    if wraps:
        at, centres = centres[0] + (at - centres[0]) % period, np.append(centres, centres[0] + period)
    before, share = np.divmod(np.interp(at, centres, np.arange(len(centres))), 1)
    cells = before.astype(np.int64)[:, None] + [0, 1]
    return cells % n_cells if wraps else np.minimum(cells, n_cells - 1), np.stack([1 - share, share], axis=-1)
