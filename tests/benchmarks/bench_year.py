"""Workload E from file to file, as whole processes, against CDO and ncremap with their weights ready.

The peers (nco, tempest-remap and cdo from conda-forge) must be on PATH, and each converts two files at a time. Inputs
and outputs take 22 GB in a temporary folder; set REMAPGPU_BENCH_FOLDER to keep the inputs and maps for the next run.
"""

import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import xarray as xr

import remapgpu
from remapgpu.grids import Grid
from remapgpu.grids.kinds.native import NativeTarget
from tests.benchmarks.bench_files import PEERS, opened_bench
from tests.benchmarks.harness import faster, skipped, within
from tests.grids.polygons import scrip

SOURCE, TARGET = "ne30pg2", "r360x180"
_SECOND_ORDER = [
    "GenerateCSMesh --alt --res 30 --file ne30.g",
    "GenerateVolumetricMesh --in ne30.g --out pg2.g --np 2 --uniform",
    "GenerateRLLMesh --lat 180 --lon 360 --file one-degree.g",
    "GenerateOverlapMesh --a pg2.g --b one-degree.g --out overlap.g",
    "GenerateOfflineMap --in_mesh pg2.g --out_mesh one-degree.g --ov_mesh overlap.g --in_type fv --in_np 2"
    " --out_type fv --out_double --correct_areas --out_map second-order.nc",
]


def month(deep=60, flat=450, levels=80):
    """Smooth fields with a little noise, which compress about as real ones do."""
    lat, lon = Grid.from_name(SOURCE).coordinates()
    wave = (280 + 20 * np.cos(np.radians(lat)) * np.sin(np.radians(3 * lon))).astype("f4")
    random, attrs = np.random.default_rng(0), {"units": "K", "cell_methods": "time: mean"}
    history = xr.Dataset(
        {"lat": ("ncol", lat, {"units": "degrees_north"}), "lon": ("ncol", lon, {"units": "degrees_east"})},
        {
            "lev": ("lev", np.linspace(1, 1000, levels), {"units": "hPa"}),
            "time": ("time", [31.0], {"units": "days since 1850-01-01", "calendar": "noleap"}),
        },
    )
    fields = {f"S{n}": (("time", "ncol"), wave + random.random((1, wave.size), "f4"), attrs) for n in range(flat)}
    for n in range(deep):
        fields[f"F{n}"] = ("time", "lev", "ncol"), wave + random.random((1, levels, wave.size), "f4"), attrs
    history = history.assign(fields)
    for name, variable in history.variables.items():
        variable.encoding = {"_FillValue": None} | ({"missing_value": np.float32(1e20)} if name in fields else {})
    history.encoding["unlimited_dims"] = {"time"}
    return history


def two_at_a_time(bench, inputs, convert):
    with ThreadPoolExecutor(2) as pool:
        return bench.timed(inputs, lambda: list(pool.map(convert, inputs.iterdir())), repeats=1)


def cdo(bench, inputs, *flags):
    if not (bench.folder / "cdo.nc").exists():
        scrip(NativeTarget.of(Grid.from_name(SOURCE))).to_netcdf(bench.folder / "pg2.nc")
        bench.call("cdo", "-s", "-P", 2, f"gencon,{TARGET}", "-const,1,pg2.nc", "cdo.nc")
    command = "cdo", "-s", *flags, f"remap,{TARGET},cdo.nc", "-setgrid,pg2.nc"
    return two_at_a_time(bench, inputs, lambda path: bench.call(*command, path, bench.out / path.name))


def ncremap(bench, inputs, weights):
    command = "ncremap", "--no_stdin", "-m", weights, "-p", "bck", "-j", 2, "-I", inputs, "-O", bench.out
    return bench.timed(inputs, lambda: bench.call(*command), repeats=1)


def moving_bytes(bench, inputs, growth=3):
    """The floor: read each input, and write as many bytes as its output has, with no arithmetic and no start-up."""

    def copy(path):
        buffer = bytearray(1 << 20)
        with path.open("rb", buffering=0) as given, (bench.out / path.name).open("wb", buffering=0) as written:
            while given.readinto(buffer):
                for _ in range(growth):
                    written.write(buffer)

    return two_at_a_time(bench, inputs, copy)


def run(files=12):
    if missing := [peer for peer in PEERS if not shutil.which(peer)]:
        return skipped("Workload E against ncremap and CDO", f"no {', '.join(missing)} on PATH")
    with opened_bench() as bench:
        inputs, case = bench.inputs("E", month, files), f"{files} files of E"
        remapgpu.Remapper(SOURCE, method="conservative").to_netcdf(bench.folder / "first-order.nc")
        for command in [] if (bench.folder / "second-order.nc").exists() else _SECOND_ORDER:
            bench.call(*command.split())
        first_order, smooth = bench.ours(inputs, "--method", "conservative")[0], bench.ours(inputs)[0]
        by_cdo = cdo(bench, inputs)
        within(f"{case}, first order", first_order, "moving the bytes", moving_bytes(bench, inputs))
        faster(f"{case}, first order", first_order, "CDO", by_cdo, 3)
        faster(f"{case}, first order", first_order, "ncremap", ncremap(bench, inputs, "first-order.nc"))
        faster(f"{case}, by default", smooth, "CDO, first order", by_cdo, 2)
        faster(f"{case}, by default", smooth, "ncremap, second order", ncremap(bench, inputs, "second-order.nc"), 4)
        inputs, case = bench.inputs("E", month, 2, deflate=True), "2 files of E, deflate 1, by default"
        faster(case, bench.ours(inputs)[0], "CDO, first order", cdo(bench, inputs, "-z", "zip_1"), 2)
    return None
