"""Detection, weights and tiles against ESMF.

ESMF is not on PyPI. Set ESMF_PYTHON to an interpreter that has esmpy, such as one from conda-forge.
"""

import os
import tempfile
from pathlib import Path

import numpy as np

from remapgpu.grids import targets
from tests.benchmarks.harness import WORKLOADS, faster, in_new_process, skipped, under
from tests.support import cube

OURS = """
import resource, time, numpy as np, xarray as xr, remapgpu
from tests.support import cube, on_grid
on_grid(cube(30), F=("ncol", np.ones(48602, "f4"))).remap.to_grid()
mesh = np.load({path!r})
ds = xr.Dataset({{"lat": ("ncol", mesh["lat"]), "lon": ("ncol", mesh["lon"])}})
ds["F"] = ds["lat"].astype("f4")
start = time.perf_counter()
ds.remap.to_grid()
taken = time.perf_counter() - start
print(taken, int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) * 1024 / 1e6)
"""

ESMF = """
import time, numpy as np, esmpy
given = dict(np.load({path!r}))
n, quads = len(given["lat"]), given["quads"]
start = time.perf_counter()
mesh = esmpy.Mesh(parametric_dim=2, spatial_dim=2, coord_sys=esmpy.CoordSys.SPH_DEG)
mesh.add_nodes(n, np.arange(1, n + 1), np.stack([given["lon"], given["lat"]], -1).ravel(), np.zeros(n))
mesh.add_elements(len(quads), np.arange(1, len(quads) + 1), np.full(len(quads), esmpy.MeshElemType.QUAD), quads.ravel())
grid = esmpy.Grid(np.array([len(given["x"]), len(given["y"])]), num_peri_dims=1, staggerloc=esmpy.StaggerLoc.CENTER)
grid.get_coords(0)[...], grid.get_coords(1)[...] = np.meshgrid(given["x"], given["y"], indexing="ij")
esmpy.Regrid(esmpy.Field(mesh), esmpy.Field(grid), regrid_method=esmpy.RegridMethod.BILINEAR)
print(time.perf_counter() - start)
"""


def run():
    grid, target = cube(WORKLOADS["B"].ne), targets.global_grid(WORKLOADS["B"].target)
    table = grid.table().reshape(-1, 4, 4)
    quads = np.stack([table[:, :-1, :-1], table[:, :-1, 1:], table[:, 1:, 1:], table[:, 1:, :-1]], -1).reshape(-1, 4)
    with tempfile.TemporaryDirectory() as folder:
        path, (lat, lon) = str(Path(folder) / "mesh.npz"), grid.coordinates()
        np.savez(path, lat=lat, lon=lon, quads=quads, y=target.lat, x=target.lon)
        ours, memory = sorted(in_new_process(OURS.format(path=path)) for _ in range(3))[1]
        under("Set-up of B and one field: the whole process's peak memory", memory, "MB", 600)
        if python := os.environ.get("ESMF_PYTHON"):
            faster(
                "Set-up of B and one field", ours, "ESMF bilinear", *in_new_process(ESMF.format(path=path), python), 25
            )
        else:
            skipped(f"Set-up of B ({ours:.2f} s) against ESMF", "ESMF_PYTHON is not set")
