"""Weights between any two grids against CDO, applying them against SciPy, and lat-lon to lat-lon against its peers.

Put `cdo` on the PATH. ESMF_PYTHON names a Python that has xESMF, and REGRID_PYTHON one that has xarray-regrid.
Each side goes from the description of two grids to a map: CDO's is in a file, and ours has remapped one field.
"""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import xarray as xr

import remapgpu
from remapgpu.grids import Grid
from remapgpu.grids.kinds.native import NativeTarget
from remapgpu.runtime import threads
from tests.benchmarks.harness import (
    LEVELS,
    csr_matrix,
    faster,
    in_new_process,
    random_values,
    row,
    seconds,
    skipped,
    under,
    within,
)
from tests.grids.polygons import scrip, voronoi

# The first pair loads the kernels, and the second is timed.
OURS = """
import time, numpy as np, remapgpu
for source, target in {pairs!r}:
    start = time.perf_counter()
    remapper = remapgpu.Remapper(source, target, method={method!r}, backend="cpu")
    remapper.apply(np.ones(remapper.source.size, "f4"))
print(time.perf_counter() - start, int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) * 1024 / 1e9)
"""

# A name, a step in degrees for a lat-lon grid, or a number of Voronoi cells. Each pair has a small one like it.
AGAINST_CDO = [
    ((0.25, "ne30pg2"), (2.0, "ne4pg2")),
    ((0.25, "ne120pg2"), (2.0, "ne16pg2")),
    (("ne120pg2", "ne30pg2"), ("ne16pg2", "ne4pg2")),
    ((200_000, 0.5), (3000, 4.0)),
]
# (Source, target, fields of 72 levels)
APPLIED = [
    (0.25, "ne30pg2", 2),
    (0.25, "ne120pg2", 2),
    ("ne120pg2", "ne30pg2", 4),
    ("ne120pg2", "healpix:8", 4),
    (200_000, 0.5, 4),
    (0.25, 1.0, 2),
]
# Of those, the ones whose default is `conservative_smooth`.
SMOOTH_BY_DEFAULT = [APPLIED[1], APPLIED[3]]

PEER = """
import statistics, time, numpy as np, xarray as xr
def axes(step):
    return dict(lat=np.arange(step / 2 - 90, 90, step), lon=np.arange(step / 2, 360, step))
source, target = xr.Dataset(coords=axes({steps[0]})), xr.Dataset(coords=axes({steps[1]}))
shape = {rows}, source.sizes["lat"], source.sizes["lon"]
source["F"] = ("lev", "lat", "lon"), np.random.default_rng(0).random(shape, "f4")
method = {method!r}
{setup}
times = []
for _ in range(4):
    start = time.perf_counter()
    np.asarray(apply(source)["F"])
    times.append(time.perf_counter() - start)
print(statistics.median(times[1:]))
"""
SETUPS = {
    "remapgpu": "import remapgpu; apply = remapgpu.Remapper(source, target, method=method, backend='cpu')",
    "xESMF": "import xesmf; apply = xesmf.Regridder(source, target, method, periodic=method == 'bilinear')",
    "xarray-regrid": (
        "import xarray_regrid\n"
        "apply = lambda ds: getattr(ds.regrid, 'linear' if method == 'bilinear' else method)(target)"
    ),
}
PYTHONS = {"xESMF": "ESMF_PYTHON", "xarray-regrid": "REGRID_PYTHON"}


def label(grid):
    return (
        grid if isinstance(grid, str) else f"{grid:,} Voronoi cells" if isinstance(grid, int) else f"{grid:g} degrees"
    )


def grid_file(grid, folder):
    path = Path(folder) / f"{grid}.nc"
    if path.exists():
        return str(path)
    if isinstance(grid, float):
        lat, lon = np.arange(grid / 2 - 90, 90, grid), np.arange(grid / 2, 360, grid)
        axes = {"lat": ("lat", lat, {"units": "degrees_north"}), "lon": ("lon", lon, {"units": "degrees_east"})}
        xr.Dataset({"F": (("lat", "lon"), np.ones((len(lat), len(lon)), "f4"))}, axes).to_netcdf(path)
    else:
        scrip(NativeTarget.of(Grid.from_name(grid) if isinstance(grid, str) else voronoi(grid))).to_netcdf(path)
    return str(path)


def argument(grid, folder):
    return grid if isinstance(grid, str) else grid_file(grid, folder)


def against_cdo(pair, small, folder):
    pairs = [tuple(argument(grid, folder) for grid in each) for each in (small, pair)]
    ours = sorted(in_new_process(OURS.format(pairs=pairs, method="conservative"))[0] for _ in range(3))[1]
    case = f"Conservative weights and one field, {label(pair[0])} to {label(pair[1])}"
    if not shutil.which("cdo"):
        skipped(f"{case} ({ours:.2f} s) against CDO", "it isn't on the PATH")
        return
    source, target = (grid_file(grid, folder) for grid in pair)
    command = ["cdo", "-P", "2", f"gencon,{target}", f"-const,1,{source}", "map.nc"]
    peer = seconds(lambda: subprocess.run(command, cwd=folder, check=True, capture_output=True), repeats=3)
    faster(case, ours, "cdo -P 2 gencon", peer, 4)
    if pair in [each[:2] for each in SMOOTH_BY_DEFAULT]:
        ours = sorted(in_new_process(OURS.format(pairs=pairs, method="auto"))[0] for _ in range(3))[1]
        faster(f"{case}, by default", ours, "cdo -P 2 gencon, first order", peer)


def largest(source="ne1024pg2", target="healpix:10"):
    for method in "conservative", "auto":
        taken, memory = in_new_process(OURS.format(pairs=[("ne8pg2", "healpix:3"), (source, target)], method=method))
        under(f"{source} to {target}, {method}, in {taken:.0f} s: the whole process's peak memory", memory, "GB", 12)


def applications(backend, folder, cases=APPLIED):
    """(label, Remapper, input, the same matrix for a peer)."""
    for source, target, fields in cases:
        remapper = remapgpu.Remapper(
            argument(source, folder), argument(target, folder), method="conservative", backend=backend
        )
        values = random_values(fields * LEVELS, remapper.source.size)
        yield f"{label(source)} to {label(target)}", remapper, values, csr_matrix(remapper._recipe(is_continuous=True))


def against_scipy(case, remapper, values, matrix):
    result = remapper.apply(values)
    np.testing.assert_allclose(result[-1].ravel(), matrix @ values[-1], atol=1e-5)
    half = np.ones((values.nbytes + result.nbytes) // 8, "f4")
    copy = np.empty_like(half)

    def copying():
        threads.for_spans(lambda span: np.copyto(copy[span], half[span]), len(half), 1 << 22)

    with threads.limit(2):
        ours, peer, floor = seconds(lambda: remapper.apply(values), lambda: matrix @ values.T, copying)
    ratio = f"{peer / ours:.1f}x faster, {ours / floor:.1f}x a copy"
    met = peer / ours >= 3 or ours / floor < 2
    row(f"CPU, 2 cores, {case}", f"{ours * 1e3:.3g} ms", f"SciPy {peer * 1e3:.3g} ms", ratio, "3x, or 2x a copy", met)


def defaults(backend, folder):
    """(label, the default Remapper, the first-order one, input, the first-order matrix for a peer)."""
    for (source, target, _), (case, *others) in zip(
        SMOOTH_BY_DEFAULT, applications(backend, folder, SMOOTH_BY_DEFAULT), strict=True
    ):
        yield f"{case}, by default", remapgpu.Remapper(argument(source, folder), target, backend=backend), *others


def default_against_first_order(case, default, first_order, values, matrix):
    with threads.limit(2):
        ours, plain, peer = seconds(
            lambda: default.apply(values), lambda: first_order.apply(values), lambda: matrix @ values.T
        )
    within(f"CPU, 2 cores, {case}", ours, "first order", plain)
    faster(f"CPU, 2 cores, {case}", ours, "SciPy, first order", peer)


def against_lat_lon_peers(steps, method, rows=LEVELS):
    def timed(name, **python):
        return in_new_process(PEER.format(steps=steps, rows=rows, method=method, setup=SETUPS[name]), **python)[0]

    case, ours = f"{label(steps[0])} to {label(steps[1])}, {method}, {rows} levels", timed("remapgpu")
    for peer, variable in PYTHONS.items():
        if python := os.environ.get(variable):
            faster(case, ours, peer, timed(peer, python=python), 2)
        else:
            skipped(f"{case} ({ours:.3f} s) against {peer}", f"{variable} isn't set")


def run():
    with tempfile.TemporaryDirectory() as folder:
        for pair, small in AGAINST_CDO:
            against_cdo(pair, small, folder)
        for application in applications("cpu", folder):
            against_scipy(*application)
        for application in defaults("cpu", folder):
            default_against_first_order(*application)
    for steps in (0.25, 1.0), (1.0, 0.4):
        for method in "bilinear", "conservative":
            against_lat_lon_peers(steps, method)
    largest()
