"""New levels against ClimaCore's rate and geocat-comp, the cost of vectors, and the cost of each variable."""

import os
from dataclasses import replace
from functools import partial

import numpy as np
import xarray as xr

import remapgpu
from remapgpu.runtime import threads
from tests.benchmarks.harness import (
    LEVELS,
    WORKLOADS,
    faster,
    in_new_process,
    random_values,
    seconds,
    skipped,
    under,
    within,
)
from tests.support import cube, on_grid

# ClimaCore 0.15.3 on one core with AVX-512, vertical step included. It is not measured again here.
CLIMACORE_VALUES_A_SECOND = 43e6
HEIGHTS = {"z_reference": np.linspace(0, 3e4, 63), "vertical_method": "cell", "method": "spectral"}
PLEV = 100.0 * np.array([1000, 925, 850, 700, 600, 500, 400, 300, 250, 200, 150, 100, 70, 50, 30, 20, 10, 5, 1])

GEOCAT = f"""
import time, warnings, numpy as np, xarray as xr
from geocat.comp import interp_hybrid_to_pressure
warnings.simplefilter("ignore")
random, sigma = np.random.default_rng(0), xr.DataArray(np.linspace(0.001, 0.999, {LEVELS}), dims="lev")
field = xr.DataArray(random.random((1, {LEVELS}, 48602), "float32"), dims=("time", "lev", "ncol"))
ps = xr.DataArray(1e5 - 3e4 * random.random((1, 48602), "float32"), dims=("time", "ncol"))
def once():
    interp_hybrid_to_pressure(
        field, ps, sigma * (1 - sigma), sigma**2, new_levels=np.array({PLEV.tolist()}), lev_dim="lev", method="log"
    ).compute()
once()
start = time.perf_counter()
for _ in range({WORKLOADS["A"].fields}):
    once()
print(time.perf_counter() - start)
"""


def climacore_layout(times):
    """A field on (time, elem, j, i, level) with stretched levels: with its lat and lon, and without."""
    lat, lon = (each.reshape(-1, 4, 4) for each in replace(cube(30), per_element=True).coordinates())
    nodes, faces = ("elem", "j", "i"), 3e4 * np.linspace(0, 1, 64) ** 1.5
    data = xr.Dataset(
        {"f": (("time", *nodes, "level_c"), random_values(times, *lat.shape, 63))},
        {"zref_f": ("level_f", faces), "zref_c": ("level_c", (faces[1:] + faces[:-1]) / 2)},
    )
    return data.assign_coords(lat=(nodes, lat), lon=(nodes, lon)), data


def hybrid_workload():
    sample = remapgpu.sample_dataset(30, levels=LEVELS, times=1)
    fields = {f"F{n}": sample["T"] + n for n in range(WORKLOADS["A"].fields)}
    return sample[["lat", "lon", "PS", "hyam", "hybm", "P0"]].assign(fields), sample[["lat", "lon", "U", "V"]]


def heights():
    for times, at_least in (1, None), (12, 10):
        placed, data = climacore_layout(times)
        remapper = remapgpu.Remapper(placed, (180, 360), backend="cpu", **HEIGHTS)
        theirs = remapper(data)["f"].size / CLIMACORE_VALUES_A_SECOND
        with threads.limit(1):
            ours = seconds(partial(remapper, data), repeats=9)
        label = f"CPU, 1 core, ClimaCore's layout to 63 heights, {times} time{'s' * (times > 1)}"
        faster(label, ours, "ClimaCore, as recorded,", theirs, at_least)


def pressures_and_winds():
    data, winds = hybrid_workload()
    label = "CPU, 2 cores, A to 19 pressure levels and 1 degree"
    with threads.limit(2):
        ours = seconds(lambda: data.remap.to_grid(plev=PLEV, backend="cpu"))
        turned, scalars = seconds(winds.remap.to_grid, lambda: winds.remap.to_grid(vectors=False))
    if python := os.environ.get("GEOCAT_PYTHON"):
        faster(label, ours, "geocat-comp's vertical step", in_new_process(GEOCAT, python)[0], 20)
    else:
        skipped(label, f"it took {ours * 1e3:.0f} ms, but GEOCAT_PYTHON names no interpreter with geocat-comp")
    within("CPU, 2 cores, U and V of A as a vector", turned, "two scalars", scalars)


def many_variables():
    grid = cube(2)
    data = on_grid(grid, **{f"F{n}": ("ncol", each) for n, each in enumerate(random_values(500, grid.size))})
    under("500 tiny 2-D variables, each", seconds(data.remap.to_grid) / 500 * 1e3, "ms", 0.15)
    lazy = data.set_coords(["lat", "lon"]).chunk().assign_coords(lat=data["lat"], lon=data["lon"])
    ours, doubling = seconds(lazy.remap.to_grid, lambda: lazy * 2)
    within("The Dask graph of 500 variables", ours, "ds * 2", doubling, 2)


def run():
    heights()
    pressures_and_winds()
    many_variables()
