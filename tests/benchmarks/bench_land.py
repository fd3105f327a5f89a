"""A land model's monthly file, as whole processes, against `ncremap -P elm` with its map ready. It must be on PATH."""

import shutil
import tempfile
from pathlib import Path

import numpy as np

import remapgpu
from tests.benchmarks.bench_files import Bench
from tests.benchmarks.harness import faster, skipped
from tests.models.land import history

VARIABLES, ON_SOIL_LEVELS, SOIL_LEVELS = 500, 50, 15


def monthly_file():
    ds, random = history("ne30pg2", "f4")[["lat", "lon", "area", "landfrac"]], np.random.default_rng(0)
    for n in range(VARIABLES):
        dims = ("time", "levgrnd", "lndgrid") if n < ON_SOIL_LEVELS else ("time", "lndgrid")
        values = random.random((1, SOIL_LEVELS, ds.sizes["lndgrid"])[-len(dims) :], "f4")
        ds[f"F{n}"] = dims, values[: None if n < ON_SOIL_LEVELS else 1] + 0 * ds["landfrac"].values
        ds[f"F{n}"].encoding["_FillValue"] = np.float32(1e36)
    ds.encoding["unlimited_dims"] = {"time"}
    return ds


def run():
    if not shutil.which("ncremap"):
        return skipped("A land file", "no ncremap on PATH")
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder))
        remapgpu.Remapper("ne30pg2", method="conservative").to_netcdf(bench.folder / "map.nc")
        for copies in (1, 12):
            inputs = bench.inputs("land", monthly_file, copies)
            command = (
                "ncremap",
                "--no_stdin",
                "-P",
                "elm",
                "-m",
                "map.nc",
                "-p",
                "bck",
                "-j",
                2,
                "-I",
                inputs,
                "-O",
                bench.out,
            )
            theirs = bench.timed(inputs, lambda command=command: bench.call(*command), repeats=1)
            faster(f"{copies} x {VARIABLES} land variables", bench.ours(inputs)[0], "ncremap -P elm", theirs, 4)
    return None
