"""Zonal and global means against a plain sum, and a long track. UXARRAY_PYTHON names an interpreter with uxarray."""

import os
import tempfile
from pathlib import Path

import numba
import numpy as np
import pandas as pd
import xarray as xr

import remapgpu
from remapgpu.grids import Grid, sphere
from remapgpu.runtime import cache, threads
from tests.benchmarks.harness import LEVELS, faster, in_new_process, random_values, seconds, skipped, under, within
from tests.support import on_grid

MEANS = {
    "ne30np4": ("ne30np4:equiangular", 20, False),
    "ne30pg2, levels last": ("ne30pg2", 40, True),
    "ne120pg2": ("ne120pg2", 4, False),
}

_UXARRAY = """
import time, numpy as np, uxarray as ux
data = ux.open_dataset({grid!r}, {data!r})["F"].load()
for _ in range(2):
    start = time.perf_counter()
    data.zonal_mean(lat=np.arange(-90.0, 91, 2), conservative=True)
print(time.perf_counter() - start)
"""


def field(name, times, levels_last):
    grid = Grid.from_name(name)
    dims, shape = ("time", "lev", "ncol"), (times, LEVELS, grid.size)
    if levels_last:
        dims, shape = ("time", "ncol", "lev"), (times, grid.size, LEVELS)
    return on_grid(grid, F=(dims, random_values(*shape)))


@numba.njit(nogil=True, fastmath=True)
def _sum(values):
    total = np.float32(0)
    for n in range(len(values)):
        total += values[n]
    return total


def plain_sum(values):
    """Vectorised and on every thread, so that memory alone limits it. NumPy's is slower."""
    flat = values.reshape(-1)
    threads.for_spans(lambda span: _sum(flat[span]), len(flat), 1 << 21)


def long_track(count):
    """A day of hourly output on ne30, and points all over it."""
    data = remapgpu.sample_dataset(ne=30, levels=LEVELS, times=1)[["T", "PS", "hyam", "hybm", "P0", "lat", "lon"]]
    hours = np.datetime64("2000-01-01", "s") + 3600 * np.arange(25)
    data = data.isel(time=[0] * len(hours)).assign_coords(time=hours)
    random = np.random.default_rng(0)
    ends = {"lat": (-90, 90), "lon": (0, 360), "plev": (1e4, 9e4)}
    table = pd.DataFrame({name: random.uniform(*each, count) for name, each in ends.items()})
    return data, table.assign(time=hours[0] + random.integers(0, 86400, count))


def from_scratch(data, table, **keywords):
    """With the grid to find and the weights to build."""
    cache.shared.clear()
    return data.remap.to_points(table, vars="T", **keywords)


def against_uxarray():
    if not (python := os.environ.get("UXARRAY_PYTHON")):
        skipped("CPU, zonal mean against uxarray", "UXARRAY_PYTHON is not set")
        return
    data = field("ne30pg2", 1, False)
    with tempfile.TemporaryDirectory() as folder:
        paths = {"grid": str(Path(folder, "grid.nc")), "data": str(Path(folder, "data.nc"))}
        _as_scrip(Grid.from_name("ne30pg2")).to_netcdf(paths["grid"])
        data[["F"]].rename(ncol="n_face").to_netcdf(paths["data"])
        (theirs,) = in_new_process(_UXARRAY.format(**paths), python)
    faster("CPU, zonal mean of ne30pg2 x 72", seconds(lambda: data.remap.zonal_mean(2)), "uxarray", theirs, 10)


def _as_scrip(grid):
    vertices = grid.mesh.positions(np.linspace(-1, 1, 3))
    corners = np.stack([vertices[:, :2, :2], vertices[:, :2, 1:], vertices[:, 1:, 1:], vertices[:, 1:, :2]], axis=3)
    lat, lon = (each.reshape(-1, 4) for each in sphere.to_degrees(corners.reshape(-1, 3)))
    degrees, centres = {"units": "degrees"}, grid.coordinates()
    return xr.Dataset(
        {
            "grid_center_lat": ("grid_size", centres[0], degrees),
            "grid_center_lon": ("grid_size", centres[1], degrees),
            "grid_corner_lat": (("grid_size", "grid_corners"), lat, degrees),
            "grid_corner_lon": (("grid_size", "grid_corners"), lon, degrees),
            "grid_area": ("grid_size", grid.areas()),
            "grid_imask": ("grid_size", np.ones(grid.size, "i4")),
        }
    )


def run():
    for label, case in MEANS.items():
        data = field(*case)
        zonal, whole, floor = seconds(
            lambda data=data: data.remap.zonal_mean(backend="cpu"),
            lambda data=data: data.remap.global_mean(backend="cpu"),
            lambda data=data: plain_sum(data["F"].values),
        )
        within(f"CPU, zonal mean, {label}", zonal, "a plain sum", floor, 2)
        within(f"CPU, global mean, {label}", whole, "a plain sum", floor, 2)
    data, table = long_track(1_000_000)
    under("CPU, a million points in time and pressure", seconds(lambda: from_scratch(data, table), repeats=2), "s", 2)
    against_uxarray()
