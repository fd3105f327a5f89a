"""Recognising the grids that are hardest to recognise: a refined mesh, and the largest that the models write."""

import tempfile
from pathlib import Path

import numpy as np

from remapgpu.grids import Grid, sphere
from remapgpu.grids.quadrature import NP4
from remapgpu.runtime import cache, threads
from tests.benchmarks.harness import WORKLOADS, in_new_process, seconds, under, within
from tests.grids.meshes import refined, subdivided
from tests.support import cube, on_grid

DETECT = """
import numpy as np
from remapgpu.grids.detect import detect
assert detect(*np.load({path!r})).name == "ne1024pg2:bilinear"
print(int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) * 1024 / 1e9)
"""


def set_up(grid):
    data = on_grid(grid, F=("ncol", np.ones(grid.size, "float32")))

    def call():
        cache.shared.clear()
        return data.remap.to_grid(0.25, method="bounded", backend="cpu")

    return call


def refined_mesh():
    mesh = subdivided(refined(4), 13)
    ours, uniform = seconds(set_up(Grid(mesh, NP4)), set_up(cube(WORKLOADS["B"].ne)))
    within(f"Set-up of a refined mesh of {mesh.n_elements:,} elements, from lat and lon", ours, "B", uniform, 2)


def largest_grid():
    grid = Grid.from_name("ne1024pg2")
    coordinates = np.empty((2, grid.mesh.n_elements, 4), "float32")
    for span in threads.spans(grid.mesh.n_elements, 1 << 14):
        coordinates[:, span] = sphere.to_degrees(grid.node_positions(span))
    with tempfile.TemporaryDirectory() as folder:
        path = str(Path(folder) / "coordinates.npy")
        np.save(path, coordinates.reshape(2, -1))
        under(
            "Detecting ne1024pg2: the whole process's peak memory", *in_new_process(DETECT.format(path=path)), "GB", 3
        )


def run():
    refined_mesh()
    largest_grid()
