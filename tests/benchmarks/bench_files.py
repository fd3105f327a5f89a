"""File to file, as whole processes, against ncremap and CDO with their weights ready.

The peers (nco, tempest-remap and cdo from conda-forge) must be on PATH. About 8 GB of inputs and maps are made in a
temporary folder; set REMAPGPU_BENCH_FOLDER to keep them for the next run. Outputs are deleted between runs, untimed.
"""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import xarray as xr

import remapgpu
from tests.benchmarks.harness import LEVELS, WORKLOADS, faster, skipped, under, within
from tests.support import ROOT, has_gpu

PEERS = ("ncremap", "cdo", "GenerateOfflineMap")
PLEV = [100 * each for each in (1000, 925, 850, 700, 600, 500, 400, 300, 250, 200, 150, 100, 70, 50, 30, 20, 10, 5, 1)]
# The kernel's own figure for a child counts the parent's memory too.
WITH_PEAK = """
import atexit, sys
sys.argv[0] = "remapgpu"
from remapgpu.cli import main
atexit.register(lambda: print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]))
main()
"""


def history(ne, deep, flat, times=1, levels=LEVELS):
    """Smooth fields with a little noise, which compress about as real ones do. Two of the deep ones are winds."""
    sample, random = remapgpu.sample_dataset(ne, levels=levels, times=times), np.random.default_rng(0)
    dataset = sample.drop_vars(["T", "Z3", "TS", "PHIS", "PRECT", "LANDFRAC", "SST", *["U", "V"] * (deep < 2)])
    for model, count in ((sample["T"], deep - 2), (sample["TS"], flat - 1)):
        for n in range(count):
            dataset[f"{model.name}{n}"] = model.copy(data=model.values + 0.1 * random.random(model.shape, "float32"))
    return dataset.set_coords(["lat", "lon"])


def write(dataset, path, deflate):
    """The netCDF library would move all of a netCDF-3 file's data again for each of its variables.

    SciPy doesn't, but it lays out a file wrongly if that has both a single number and records.
    """
    is_for_scipy = not deflate and all(each.ndim for each in dataset.variables.values())
    dataset.to_netcdf(
        path, format="NETCDF4" if deflate else "NETCDF3_64BIT", engine="scipy" if is_for_scipy else "netcdf4"
    )


class Bench:
    def __init__(self, folder):
        self.folder, self.out = folder, folder / "out"

    def inputs(self, name, make, copies=1, deflate=False):
        folder = self.folder / f"{name}-{copies}{'-deflated' * deflate}"
        if not (folder / f"{copies - 1}.nc").exists():
            folder.mkdir(exist_ok=True)
            dataset = make()
            for variable in dataset.data_vars.values():
                if deflate and "ncol" in variable.dims:
                    variable.encoding |= {"zlib": True, "complevel": 1}
            write(dataset, folder / "0.nc", deflate)
            for n in range(1, copies):
                shutil.copy(folder / "0.nc", folder / f"{n}.nc")
        return folder

    def workload(self, name, copies=1, deflate=False):
        ne, _, fields = WORKLOADS[name]
        return self.inputs(name, lambda: history(ne, fields, 50 if name == "A" else 1), copies, deflate)

    def call(self, *command):
        # An installed package has its bytecode ready.
        paths = os.pathsep.join([str(ROOT), os.environ.get("PYTHONPATH", "")])
        environment = os.environ | {"PYTHONPATH": paths, "PYTHONDONTWRITEBYTECODE": ""}
        done = subprocess.run(
            [str(each) for each in command],
            cwd=self.folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
        )
        assert done.returncode == 0, (done.stdout + done.stderr).decode()
        return done.stdout

    def timed(self, inputs, job, repeats):
        times = []
        for _ in range(repeats):
            shutil.rmtree(self.out, ignore_errors=True)
            self.out.mkdir()
            os.sync()
            start = time.perf_counter()
            job()
            times.append(time.perf_counter() - start)
            assert len(list(self.out.glob("*.nc"))) == len(list(inputs.iterdir()))
        return statistics.median(times)

    def ours(self, inputs, *flags):
        """Seconds, and the peak memory in GB. The median leaves out a first run that compiles."""
        peaks, command = [], (sys.executable, "-c", WITH_PEAK, "convert", inputs, "-o", self.out, "--quiet", *flags)
        return self.timed(inputs, lambda: peaks.append(int(self.call(*command)) * 1024 / 1e9), repeats=3), peaks[-1]

    def ncremap(self, name, inputs, *flags):
        command = ("ncremap", "--no_stdin", "-m", self.highorder_map(name), *flags)
        where = ("-p", "bck", "-j", 2, "-I", inputs, "-O", self.out)
        if len(list(inputs.iterdir())) == 1:
            where = ("-i", inputs / "0.nc", "-o", self.out / "0.nc")
        return self.timed(inputs, lambda: self.call(*command, *where), repeats=1)

    def highorder_map(self, name):
        ne, (nlat, nlon), _ = WORKLOADS[name]
        path = self.folder / f"map-{name}.nc"
        if not path.exists():
            self.call("GenerateCSMesh", "--alt", "--res", ne, "--file", "cube.g")
            self.call("GenerateRLLMesh", "--lat", nlat, "--lon", nlon, "--file", "rll.g")
            self.call("GenerateOverlapMesh", "--a", "cube.g", "--b", "rll.g", "--out", "overlap.g")
            meshes = "--in_mesh cube.g --out_mesh rll.g --ov_mesh overlap.g"
            kinds = "--in_type cgll --in_np 4 --out_type fv --out_double --correct_areas"
            self.call("GenerateOfflineMap", *f"{meshes} {kinds}".split(), "--out_map", path)
        return path

    def cdo(self, inputs, *flags):
        """Four-point distance weights, two files at a time."""
        self.call("cdo", "-s", "gendis,r360x180", inputs / "0.nc", "distance.nc")

        def one(path):
            self.call("cdo", "-s", *flags, "remap,r360x180,distance.nc", path, self.out / path.name)

        with ThreadPoolExecutor(2) as pool:
            return self.timed(inputs, lambda: list(pool.map(one, inputs.iterdir())), repeats=1)


@contextmanager
def opened_bench():
    with tempfile.TemporaryDirectory() as temporary:
        bench = Bench(Path(os.environ.get("REMAPGPU_BENCH_FOLDER", temporary)).absolute())
        bench.folder.mkdir(exist_ok=True)
        yield bench
        shutil.rmtree(bench.out, ignore_errors=True)


def workload_a(bench):
    for label, deflate in (("plain", False), ("deflate 1", True)):
        inputs = bench.workload("A", 8, deflate)
        ours, _ = bench.ours(inputs)
        faster(f"8 files of A, {label}", ours, "ncremap", bench.ncremap("A", inputs, *["-7", "-L", 1] * deflate), 6)
        faster(f"8 files of A, {label}", ours, "CDO, two at once", bench.cdo(inputs, *["-z", "zip_1"] * deflate), 1)
    inputs = bench.workload("A")
    faster("One file of A, start-up included", bench.ours(inputs)[0], "ncremap", bench.ncremap("A", inputs), 3)


def pressure_levels(bench):
    inputs = bench.workload("A", 8)
    xr.Dataset(coords={"plev": ("plev", np.array(PLEV, float), {"units": "Pa"})}).to_netcdf(bench.folder / "plev.nc")
    ours, _ = bench.ours(inputs, "--plev", ",".join(map(str, PLEV)))
    faster("8 files of A to 19 pressure levels", ours, "ncremap", bench.ncremap("A", inputs, "--vrt_out=plev.nc"), 4)


def workload_b(bench):
    for label, deflate in (("plain", False), ("deflate 1", True)):
        inputs = bench.workload("B", 1, deflate)
        ours, peak = bench.ours(inputs)
        faster(f"One file of B, {label}", ours, "ncremap", bench.ncremap("B", inputs, *["-7", "-L", 1] * deflate), 6)
        under(f"One file of B, {label}: peak memory", peak, "GB", 1)


def scaling(bench):
    """Ten times the work may take ten times as long, and a quarter more memory."""
    cases = {
        "20 time steps": lambda n: bench.inputs(f"steps{n}", lambda: history(30, 4, 10, times=2 * n)),
        "500 small variables": lambda n: bench.inputs(f"variables{n}", lambda: history(30, 0, 50 * n, times=4)),
        "200 small files": lambda n: bench.inputs("small", lambda: history(8, 4, 10, levels=26), copies=20 * n),
    }
    for case, inputs in cases.items():
        (small, small_peak), (large, large_peak) = (bench.ours(inputs(n)) for n in (1, 10))
        within(case, large, "a tenth of them", small, 10)
        under(f"{case}: peak memory", large_peak, "GB", 1.25 * small_peak)


def backends(bench):
    for name, copies, deflate in (("A", 8, False), ("A", 8, True), ("B", 1, False)):
        inputs = bench.workload(name, copies, deflate)
        times = {backend: bench.ours(inputs, "--backend", backend)[0] for backend in ("cpu", "cuda", "auto")}
        case = f"{copies} x {name}{', deflate 1' * deflate}"
        within(f"{case}, cuda", times["cuda"], "cpu", times["cpu"])
        within(f"{case}, auto", times["auto"], "the faster", min(times["cpu"], times["cuda"]), 1.15)


def run():
    with opened_bench() as bench:
        if missing := [peer for peer in PEERS if not shutil.which(peer)]:
            skipped("Files against ncremap and CDO", f"no {', '.join(missing)} on PATH")
        else:
            workload_a(bench)
            pressure_levels(bench)
            workload_b(bench)
        scaling(bench)
        if has_gpu():
            backends(bench)
