"""The column nearest to each target. On a skewed mesh it can belong to a neighbouring element."""

import numpy as np

from remapgpu.grids.grid import Grid
from remapgpu.grids.targets import Target
from remapgpu.runtime import threads
from remapgpu.weights.model import Operation, Weights


def nearest(grid: Grid, target: Target, dtype: np.dtype) -> Weights:
    from scipy.spatial import KDTree

    # Searching in native order makes ties fall the same way whatever the order of the columns.
    native = Grid(grid.mesh, grid.quadrature).positions()
    tree = KDTree(native, balanced_tree=False, compact_nodes=False)
    node = tree.query(target.positions(), workers=threads.count())[1]
    columns = (node if grid.columns is None else grid.columns[node])[:, None]
    return Weights.fixed_width(grid.size, target.shape, Operation.PICK, columns, np.ones(columns.shape, dtype))
