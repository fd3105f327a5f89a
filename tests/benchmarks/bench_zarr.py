"""Files of workload E into one Zarr store, as whole processes, against `open_mfdataset`, xESMF and `to_zarr`.

ESMF_PYTHON names a Python with xESMF, Dask, netCDF4 and zarr. The peer has its first-order conservative weights ready,
and writes the same chunks with the same codec. We build our weights in each run. The inputs and outputs take about
7 GB in a temporary folder; set REMAPGPU_BENCH_FOLDER to keep the inputs for the next run.
"""

import os
import shutil
import statistics
import sys
import time

import numpy as np
import xarray as xr

import remapgpu
from tests.benchmarks.bench_files import opened_bench, write
from tests.benchmarks.bench_year import SOURCE, month
from tests.benchmarks.harness import faster, skipped, within

PEER = """
import sys
import numcodecs, numpy as np, xarray as xr, xesmf
inputs, weights, output, levels = sys.argv[1:]
run = xr.open_mfdataset(f"{inputs}/*.nc", data_vars="minimal", coords="minimal", compat="override")
target = xr.Dataset(coords={"lat": np.arange(-89.5, 90), "lon": np.arange(0.5, 360)})
# xESMF takes a list of columns only for nearest neighbours, but it applies whatever weights it is given.
regridder = xesmf.Regridder(run[["lat", "lon"]], target, "nearest_s2d", locstream_in=True, weights=weights)
result = regridder(run.drop_vars(["lat", "lon"]).chunk(lev=int(levels)), keep_attrs=True)
codec = {"compressors": [numcodecs.Blosc("lz4", 5, numcodecs.Blosc.SHUFFLE)]}
result.to_zarr(output, zarr_format=2, encoding=dict.fromkeys(result.data_vars, codec))
"""


def write_months(folder, files):
    folder.mkdir(exist_ok=True)
    history = month()
    for n in range(files):
        history["time"] = history["time"].copy(data=[30.0 * n])
        if not (folder / f"{n}.nc").exists():
            write(history, folder / f"{n}.nc", deflate=False)


def timed(bench, store, command, repeats):
    taken = []
    for _ in range(repeats):
        shutil.rmtree(store, ignore_errors=True)
        os.sync()
        start = time.perf_counter()
        bench.call(*command)
        taken.append(time.perf_counter() - start)
    return statistics.median(taken)


def compare(bench, files=3, repeats=3):
    inputs = bench.folder / f"months-{files}"
    ours, theirs, weights = (bench.folder / name for name in ("ours.zarr", "theirs.zarr", "first-order.nc"))
    write_months(inputs, files)
    convert = (sys.executable, "-m", "remapgpu", "convert", inputs, "-o", ours, "--grid", "180x360", "--quiet")
    case = f"{files} files of E to Zarr"
    smooth = timed(bench, ours, convert, repeats)
    spanning = timed(bench, ours, (*convert, "--method", "conservative", "--chunks", "time=-1"), 1)
    first_order = timed(bench, ours, (*convert, "--method", "conservative"), repeats)
    within(f"{case}, with chunks that span the files", spanning, "the default chunks", first_order)
    if not (python := os.environ.get("ESMF_PYTHON")):
        skipped(f"{case} ({first_order:.2f} s) against xESMF", "ESMF_PYTHON is not set")
        return
    remapgpu.Remapper(SOURCE, (180, 360), method="conservative").to_netcdf(weights)
    result = xr.open_zarr(ours, chunks=None)
    peer = timed(bench, theirs, (python, "-c", PEER, inputs, weights, theirs, result["F0"].encoding["chunks"][1]), 1)
    expected = xr.open_zarr(theirs, chunks=None)
    for name in ("F0", "S0"):
        np.testing.assert_allclose(result[name].values, expected[name].values, rtol=1e-5)
        assert all(result[name].encoding[key] == expected[name].encoding[key] for key in ("chunks", "compressors"))
    faster(f"{case}, first order", first_order, "xESMF and to_zarr", peer, 3)
    faster(f"{case}, by default", smooth, "xESMF's first order and to_zarr", peer)
    for store in (ours, theirs):
        shutil.rmtree(store)


def run():
    with opened_bench() as bench:
        compare(bench)
