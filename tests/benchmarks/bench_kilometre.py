"""One time of a kilometre-scale EAMxx field through `remapgpu convert`: its time, peak memory and bytes read.

    python -m tests.benchmarks.bench_kilometre --ne 1024 --backend cuda --folder /scratch/km

The environment can give these too, as KILOMETRE_NE, KILOMETRE_BACKEND and KILOMETRE_FOLDER. At ne1024 the input takes
26 GB and the largest output 7 GB. The input is kept in a folder that is given, and used again.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import netCDF4
import numpy as np

from remapgpu.formats.netcdf import classic
from remapgpu.formats.netcdf.model import Group, Stored
from remapgpu.grids import Grid, sphere
from remapgpu.runtime import threads
from tests.benchmarks.harness import row
from tests.support import y22

SIGMA = np.linspace(0.005, 0.998, 128)
PRESSURES = [85000, 70000, 60000, 50000, 40000, 30000, 25000, 20000, 15000, 10000, 7000, 5000, 3000, 2000, 1000]
MOST_GIGABYTES, MOST_READS = 6, 1.25

# The command itself, which then says what the kernel has counted for its process.
COMMAND = """
import atexit, json, pathlib, runpy
def counted(file, name):
    return int(pathlib.Path("/proc/self", file).read_text().split(name)[1].split()[0])
atexit.register(lambda: print(json.dumps([counted("status", "VmHWM:") * 1024, counted("io", "rchar:")])))
runpy.run_module("remapgpu", run_name="__main__")
"""


class Case(NamedTuple):
    name: str
    flags: list[str]
    fields_read: int


def surface_pressure(lat, lon):
    return 95000 + 4000 * np.cos(np.radians(lat)) * np.sin(np.radians(lon))


def temperature(lat, lon, sigma):
    """It is linear in the logarithm of pressure, so that new levels add no error of their own."""
    return (250 + 10 * y22(lat, lon)).astype("f4") + (12 * np.log(sigma)).astype("f4")


def write_input(path, ne):
    """CDF-5, as EAMxx writes it. The header is the package's own, so that every core can write its part."""
    grid = Grid.from_name(f"ne{ne}pg2")
    sizes = {"time": 1, "ncol": grid.size, "lev": len(SIGMA)}

    def declared(dims, units):
        return Stored(dims, tuple(sizes[dim] for dim in dims), np.dtype("f4"), {"units": units})

    variables = {
        "lat": declared(("ncol",), "degrees_north"),
        "lon": declared(("ncol",), "degrees_east"),
        "T_mid": declared(tuple(sizes), "K"),
        "p_mid": declared(tuple(sizes), "Pa"),
    }
    unfinished = path.with_suffix(".unfinished")
    unfinished.touch()
    with classic.create(unfinished, [Group("/", sizes, {"time"}, {}, variables)], "NETCDF3_64BIT_DATA") as sinks:

        def write_elements(span):
            lat, lon = sphere.to_degrees(grid.node_positions(span).reshape(-1, 1, 3))
            columns = slice(4 * span.start, 4 * span.stop)
            slab = slice(0, 1), columns, slice(0, len(SIGMA))
            sinks["/", "lat"]((columns,), lat.ravel())
            sinks["/", "lon"]((columns,), lon.ravel())
            sinks["/", "T_mid"](slab, temperature(lat, lon, SIGMA))
            sinks["/", "p_mid"](slab, surface_pressure(lat, lon).astype("f4") * SIGMA.astype("f4"))

        threads.for_spans(write_elements, grid.mesh.n_elements, 1 << 11)
    unfinished.rename(path)


def cases(ne):
    """At ne1024 the targets are 0.125 degrees and HEALPix level 10. Other resolutions keep that proportion."""
    rows, level = round(1440 * ne / 1024), round(math.log2(ne))
    grid, degrees = ["--grid", f"{rows}x{2 * rows}"], f"{180 / rows:.3g} degrees"
    return [
        Case(degrees, grid, 1),
        Case(f"{len(PRESSURES)} pressure levels at {degrees}", [*grid, "--plev", ",".join(map(str, PRESSURES))], 2),
        Case(f"HEALPix level {level}", ["--grid", f"healpix:{level}"], 1),
    ]


def largest_error(path):
    """Against the formula, in K, on some hundreds of rows or runs of pixels that are spread over the result."""
    with netCDF4.Dataset(path) as file:
        file.set_auto_mask(False)
        field, lat, lon, errors = file["T_mid"], file["lat"][:], file["lon"][:], []
        is_gridded = field.ndim == 4
        for first in np.linspace(0, len(lat) - 1, 500).astype(int):
            span = slice(first, first + (1 if is_gridded else 1024))
            north, east = (lat[span, None, None], lon[:, None]) if is_gridded else (lat[span, None], lon[span, None])
            sigma = file["plev"][:] / surface_pressure(north, east) if "plev" in file.variables else SIGMA
            errors.append(np.abs(field[0, span] - temperature(north, east, sigma)).max())
        return float(np.max(errors))


def measure(source, ne, case, backend):
    output = source.with_name("output.nc")
    flags = ["-o", output, "--vars", "T_mid", "--backend", backend, "--overwrite", "--quiet", *case.flags]
    start = time.perf_counter()
    printed = subprocess.check_output([sys.executable, "-c", COMMAND, "convert", source, *flags], text=True)
    taken = time.perf_counter() - start
    peak, read = json.loads(printed.splitlines()[-1])
    error = largest_error(output)
    with netCDF4.Dataset(output) as file:
        method = file.remap_method
    output.unlink()
    # The smooth method, which grids up to ne512pg2 get, first reads each level for its range.
    most_reads = MOST_READS + (method == "conservative_smooth")
    # A first-order mean is off by less than the field's change across half a source cell.
    assert error < 20 * math.radians(45 / ne) / 2, error
    reads = read / (case.fields_read * 24 * ne**2 * len(SIGMA) * 4)
    row(
        f"ne{ne}pg2 to {case.name}, {method}, on {backend}",
        f"{taken:.1f} s, {peak / 1e9:.2f} GB at the peak, {read / 1e9:.2f} GB read, error {error:.1e} K",
        "the fields that it needs",
        f"read {reads:.2f} times",
        f"{MOST_GIGABYTES} GB, {most_reads} times",
        peak / 1e9 < MOST_GIGABYTES and reads < most_reads,
    )


def run(arguments=()):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--ne", type=int, default=os.environ.get("KILOMETRE_NE", 1024))
    parser.add_argument("--backend", default=os.environ.get("KILOMETRE_BACKEND", "cpu"), help="or several, as cpu,cuda")
    parser.add_argument("--folder", type=Path, default=os.environ.get("KILOMETRE_FOLDER"))
    parser.add_argument("--cases", type=int, nargs="+", choices=range(3), default=range(3))
    chosen = parser.parse_args(arguments)
    with tempfile.TemporaryDirectory() as temporary:
        source = (chosen.folder or Path(temporary)) / f"ne{chosen.ne}pg2.nc"
        if not source.exists():
            source.parent.mkdir(parents=True, exist_ok=True)
            write_input(source, chosen.ne)
        for backend in chosen.backend.split(","):
            for number in chosen.cases:
                measure(source, chosen.ne, cases(chosen.ne)[number], backend)


if __name__ == "__main__":
    run(sys.argv[1:])
