"""Conservative weights against TempestRemap, and applying them and imported maps against SciPy.

TempestRemap is not on PyPI. Put its programs, such as conda-forge's, on the PATH.
"""

import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

import remapgpu
from remapgpu.formats.maps.read import read_map
from remapgpu.grids import Grid, targets
from remapgpu.grids.quadrature import NP4
from remapgpu.runtime import cache, threads
from remapgpu.weights.methods import MAP_FILE, METHODS
from remapgpu.weights.recipe import Recipe
from tests.benchmarks.cases import main_case
from tests.benchmarks.harness import WORKLOADS, csr_matrix, faster, in_new_process, seconds, skipped, under, within
from tests.grids.meshes import refined, subdivided
from tests.support import cube

OURS = """
import time, numpy as np, remapgpu
for name, resolution in ("ne4np4:bilinear", 1), ({name!r}, {resolution}):
    start = time.perf_counter()
    remapper = remapgpu.Remapper(name, resolution, method="conservative", backend="cpu")
    remapper.apply(np.ones(remapper.source.size, "f4"))
print(time.perf_counter() - start, int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) * 1024 / 1e9)
"""

_MESHES = ["GenerateCSMesh --alt --res 120 --file ne.g", "GenerateRLLMesh --lat 720 --lon 1440 --file rll.g"]
_MAP = "GenerateOfflineMap --out_mesh rll.g --ov_mesh ov.g --out_type fv --out_double --correct_areas --out_map map.nc"
TEMPEST = {
    "ne120pg2": [
        *_MESHES,
        "GenerateVolumetricMesh --in ne.g --out pg2.g --np 2 --uniform",
        "GenerateOverlapMesh --a pg2.g --b rll.g --out ov.g",
        f"{_MAP} --in_mesh pg2.g --in_type fv --in_np 1",
    ],
    "ne120np4:bilinear": [
        *_MESHES,
        "GenerateOverlapMesh --a ne.g --b rll.g --out ov.g",
        f"{_MAP} --in_mesh ne.g --in_type cgll --in_np 4 --mono",
    ],
}


def with_map(case, path, backend):
    """Like `Case.prepare`, for the map at `path`."""
    values = case.prepare(backend)[1]
    offline = read_map(path)
    matrix = csr_matrix(Recipe(offline.source, offline.target, MAP_FILE))
    return remapgpu.Remapper(cube(case.ne), weights=path, backend=backend), values, matrix


def applications(backend):
    """(label, whether a speed-up is asked for, case, Remapper, input, the same matrix for a peer).

    The imported map is our spectral one. Like TempestRemap's it is signed, with a wide stencil for each target.
    """
    for name, workload in WORKLOADS.items():
        case = main_case(workload, "conservative")
        yield f"{name}, conservative", name in "AB", case, *case.prepare(backend)
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "map.nc"
            remapgpu.Remapper(cube(workload.ne), workload.target, method="spectral").to_netcdf(path)
            yield f"{name}, imported map", name in "AB", case, *with_map(case, path, backend)


def against_scipy(label, is_main, case, remapper, values, matrix):
    case.check(remapper.apply(values), matrix, values)
    with threads.limit(2):
        ours, peer = seconds(lambda: remapper.apply(values), lambda: case.product(matrix, values))
    width = matrix.nnz / matrix.shape[0]
    faster(f"CPU, 2 cores, {label}, {width:.1f} weights a cell", ours, "SciPy", peer, 4 if is_main else 1)


def against_tempest(name):
    label = f"Conservative weights and one field, {name} to 0.25 degrees"
    ours, memory = sorted(in_new_process(OURS.format(name=name, resolution=0.25)) for _ in range(3))[1]
    under(f"{label}: the whole process's peak memory", memory, "GB", 1)
    if not shutil.which("GenerateOfflineMap"):
        skipped(f"{label} ({ours:.2f} s) against TempestRemap", "its programs aren't on the PATH")
        return
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        for command in TEMPEST[name]:
            subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
        faster(label, ours, "TempestRemap", time.perf_counter() - start, 20)
        if "np4" in name:
            case = main_case(WORKLOADS["B"], "conservative")
            against_scipy("B, TempestRemap's mono map", True, case, *with_map(case, Path(folder) / "map.nc", "cpu"))


def refined_mesh():
    def weights(grid):
        cache.shared.clear()
        return Recipe(grid, targets.global_grid(0.25), METHODS["conservative"]).build(np.dtype("f4"))

    mesh = subdivided(refined(4), 13)
    ours, uniform = seconds(lambda: weights(Grid(mesh, NP4)), lambda: weights(cube(WORKLOADS["B"].ne)), repeats=3)
    within(f"Conservative weights for a refined mesh of {mesh.n_elements:,} elements", ours, "B", uniform, 2)


def run():
    for application in applications("cpu"):
        against_scipy(*application)
    refined_mesh()
    for name in TEMPEST:
        against_tempest(name)
