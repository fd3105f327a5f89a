"""What a new user waits for: the first calls of a fresh process, with an empty cache of kernels and with a full one.

A call's time runs from just after `import remapgpu`, so it includes importing Numba and reading the file. The files are
real ones from ../shared/data/models if that is present. Otherwise made ones on the same grids stand in for them.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

from remapgpu import sample_dataset
from remapgpu.grids import CubedSphere, Grid, Quadrature
from tests.benchmarks.harness import in_new_process, row, under
from tests.support import ROOT, SHARED_DATA, on_grid, y22

MODELS = SHARED_DATA / "models"
REPEATS = 3
# An installed package comes with its bytecode, so Python must be free to keep ours.
KEEP_BYTECODE = {"PYTHONDONTWRITEBYTECODE": ""}

IMPORT = "import time, xarray; start = time.perf_counter(); import remapgpu; print(time.perf_counter() - start)"

CALLS = """
import time, warnings, xarray as xr, remapgpu
warnings.simplefilter("ignore")
calls = [
    lambda: xr.open_dataset({files.pg2!r}).remap.to_grid(),
    lambda: xr.open_dataset({files.pg2!r}).remap.to_points(lat=[10.0, 20.0], lon=[30.0, 40.0]),
    lambda: xr.open_dataset({files.winds!r}).remap.to_grid(),
    lambda: xr.open_dataset({files.hybrid!r}).remap.to_grid(plev=[85000.0, 50000.0]),
    lambda: xr.open_dataset({files.fine!r}).remap.to_grid(5),
]
start, ends = time.perf_counter(), []
from numba.core import event
with event.install_recorder("numba:compile") as compiled:
    for call in calls[:{n_calls}]:
        call()
        ends.append(time.perf_counter() - start)
print(ends[0], ends[-1], len(compiled.buffer) // 2)
"""

# What any program that uses xarray, SciPy's sparse matrices and Numba pays before its first result.
FLOOR = """
import time, xarray as xr
start = time.perf_counter()
import numba, scipy.sparse
numba.njit(lambda values: values[0])(xr.open_dataset({files.pg2!r})["lat"].values)
print(time.perf_counter() - start)
"""


class Files(NamedTuple):
    pg2: str
    winds: str
    """On ne8np4, with U and V."""
    hybrid: str
    fine: str
    """On ne30np4, so that a target of 5 degrees is coarse."""


class Run(NamedTuple):
    first: float
    total: float
    compilations: float


def input_files(folder):
    hybrid = folder / "hybrid.nc"
    sample_dataset(ne=8).to_netcdf(hybrid)
    if MODELS.is_dir():
        pg2, winds, fine = MODELS / "TestSEdata.nc", MODELS / "homme26x3458.t.3.nc", MODELS / "ihesp14.TS.12mon.nc"
    else:
        pg2, winds, fine = folder / "pg2.nc", folder / "winds.nc", folder / "fine.nc"
        grid = Grid(CubedSphere(30, "bilinear"), Quadrature("cells", 2))
        wave = y22(*grid.coordinates())
        on_grid(grid, PS=("ncol", wave), LANDFRAC=("ncol", np.clip(wave - 2, 0, 1))).to_netcdf(pg2)
        sample_dataset(ne=8, levels=26, times=1)[["lat", "lon", "T", "U", "V"]].to_netcdf(winds)
        sample_dataset(ne=30, levels=2, times=12)[["lat", "lon", "TS"]].to_netcdf(fine)
    return Files(str(pg2), str(winds), str(hybrid), str(fine))


def calls(files, cache_folder, n_calls=5):
    code = CALLS.format(files=files, n_calls=n_calls)
    return Run(*in_new_process(code, NUMBA_CACHE_DIR=str(cache_folder), **KEEP_BYTECODE))


def median(runs):
    return Run(*(statistics.median(figures) for figures in zip(*runs, strict=True)))


def command_seconds(source, output, cache_folder):
    command = [sys.executable, "-m", "remapgpu", "convert", source, "-o", output, "--overwrite", "--quiet"]
    environment = os.environ | KEEP_BYTECODE | {"NUMBA_CACHE_DIR": str(cache_folder)}
    start = time.perf_counter()
    subprocess.run(command, env=environment, cwd=ROOT, check=True)
    return time.perf_counter() - start


def figure(case, seconds):
    row(case, f"{seconds:.2f} s", "", "", "", True)


def run():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        files, kind = input_files(folder), "real" if MODELS.is_dir() else "made"
        in_new_process("import remapgpu.remapper, remapgpu.batch.run; print(0)", **KEEP_BYTECODE)
        import_seconds = min(in_new_process(IMPORT, **KEEP_BYTECODE)[0] for _ in range(REPEATS))
        under("import remapgpu, after xarray", import_seconds, "s", 0.1)
        floor = statistics.median(in_new_process(FLOOR.format(files=files))[0] for _ in range(REPEATS))
        figure("The floor: importing Numba and SciPy, opening the file, and one trivial kernel", floor)

        cold = median([calls(files, folder / f"cache{n}") for n in range(REPEATS)])
        under(f"The first call ever, on a {kind} pg2 file", cold.first, "s", 3)
        under(f"The five first calls ({cold.compilations:.0f} functions compiled)", cold.total, "s", 9)

        warm = median([calls(files, folder / "cache0") for _ in range(REPEATS)])
        figure("The first call of a later process", warm.first)
        figure("The five first calls of a later process", warm.total)
        under("Compilations in a later process", warm.compilations, "", 0)
        # The first run is left out, in case the command needs a kernel of its own.
        taken = [command_seconds(files.pg2, folder / "out.nc", folder / "cache0") for _ in range(REPEATS + 1)]
        figure("remapgpu convert on that file, as a whole later process", statistics.median(taken[1:]))

        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda _: calls(files, folder / "shared", n_calls=1), range(8)))
        afterwards = calls(files, folder / "shared", n_calls=1)
        under("Compilations after 8 processes shared a cold cache", afterwards.compilations, "", 0)
