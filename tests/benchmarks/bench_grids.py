"""Setting up a refined mesh from its coordinates alone."""

import numpy as np

from remapgpu.grids import Grid
from remapgpu.grids.quadrature import NP4
from remapgpu.runtime import cache
from tests.benchmarks.harness import WORKLOADS, seconds, within
from tests.grids.meshes import refined, subdivided
from tests.support import cube, on_grid


def set_up(grid):
    data = on_grid(grid, F=("ncol", np.ones(grid.size, "float32")))

    def call():
        cache.shared.clear()
        return data.remap.to_grid(0.25, method="bounded", backend="cpu")

    return call


def run():
    mesh = subdivided(refined(4), 13)
    ours, uniform = seconds(set_up(Grid(mesh, NP4)), set_up(cube(WORKLOADS["B"].ne)))
    within(f"Set-up of a refined mesh of {mesh.n_elements:,} elements, from lat and lon", ours, "B", uniform, 2)
