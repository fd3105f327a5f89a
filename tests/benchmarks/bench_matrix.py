"""Every grid kind x method x levels x vectors x missing data, through each interface, at sizes not tuned to.

A case's figure is its time for each byte of input and output, over that of its main case through the same interface.
There are two of those, both np4 and bounded: one stays on its levels and one goes to new ones.
The command runs in this process, since its start-up would hide every difference.
"""

import statistics
import tempfile
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xarray as xr

import remapgpu
from remapgpu import cli
from remapgpu.grids import Grid, Plane, Quadrature
from remapgpu.grids.quadrature import NP4
from remapgpu.runtime import cache
from tests.benchmarks.harness import random_values, row, seconds
from tests.grids.meshes import refined, subdivided
from tests.support import cube

LIMIT = 3
PLEV = np.geomspace(99000, 3000, 17).round()
ON_NODES = "bounded", "spectral", "bilinear", "nearest", "conservative"


class Size(NamedTuple):
    scale: float
    """Of a grid's width."""
    times: int
    levels: int
    target: tuple[int, int]


SIZES = {"small": Size(0.2, 1, 23, (43, 87)), "large": Size(1, 2, 43, (211, 431))}
# A GPU would finish the large size before Python had labelled it.
TIMES_ON_DEVICE = {"small": 1, "large": 32}


class Kind(NamedTuple):
    """Each has about 75,000 columns at a scale of 1."""

    width: int
    grid: object
    methods: tuple = ON_NODES
    level_last: bool = False
    is_half: bool = False


KINDS = {
    "np4": Kind(37, cube),
    "pg2, level-last": Kind(55, lambda ne: Grid.from_name(f"ne{ne}pg2"), ON_NODES[2:], level_last=True),
    "pg3": Kind(37, lambda ne: Grid.from_name(f"ne{ne}pg3"), ON_NODES[2:]),
    "refined": Kind(9, lambda parts: Grid(subdivided(refined(4), parts), NP4)),
    "regional": Kind(52, cube, is_half=True),
    "by element, level-last": Kind(28, lambda ne: replace(cube(ne), per_element=True), level_last=True),
    "Nq 6, by element": Kind(19, lambda ne: replace(cube(ne, 6), per_element=True)),
    "plane": Kind(68, lambda n: Grid(Plane(*[np.arange(n + 1.0)] * 2), Quadrature("gll", 4)), ON_NODES[:4]),
}


def source(kind, size, vectors, missing):
    """Four fields on hybrid levels over rough ground, and the keywords for the target."""
    grid = kind.grid(round(kind.width * size.scale))
    north, east = grid.coordinates()
    names, keywords = ("lat", "lon") if grid.mesh.on_sphere else ("y", "x"), {"grid": size.target}
    if kind.is_half:
        north, east = north[north > 0], east[north > 0]
        axes = np.linspace(0.3, 89.7, size.target[0]), np.linspace(0, 360, size.target[1], endpoint=False)
        keywords = {"source": grid.name, "lat": axes[0].round(6), "lon": axes[1].round(6)}
    relief = np.sin(north / north.max() * 7) * np.cos(east / east.max() * 12.57)
    values = random_values(4, size.times, size.levels, len(north)) - 0.5
    values[..., relief > 0.25] = 1e20 if missing else 0.1
    dims, sigma = ("time", "lev", "ncol"), np.linspace(0.01, 0.99, size.levels)
    fields = dict(zip(("U1", "V1", "U2", "V2") if vectors else "ABCD", values, strict=True))
    data = xr.Dataset({name: (dims, each) for name, each in fields.items()})
    if kind.level_last:
        data = data.transpose("time", "ncol", "lev").map(lambda each: each.copy(data=each.values.copy()))
    pressure = np.tile(101000 - 3e4 * relief.clip(0) ** 4, (size.times, 1)).astype("f4")
    data = data.assign(PS=(("time", "ncol"), pressure), hyam=("lev", sigma * (1 - sigma)), hybm=("lev", sigma**2))
    return data.assign_coords({names[0]: ("ncol", north), names[1]: ("ncol", east)}), keywords


def as_flags(keywords):
    def text(name, value):
        return value if isinstance(value, str) else ("x" if name == "grid" else ",").join(map(str, value))

    return [f"--{name}={text(name, value)}" for name, value in keywords.items()]


def timed(data, path, keywords, repeats):
    """Seconds a byte through each interface. On the GPU, the accessor and the Remapper are given device arrays."""
    timely = [name for name in data if "time" in data[name].dims]
    given, lazy, finish = data, data.assign(data[timely].reset_coords(drop=True).chunk(time=1)), lambda result: result
    if keywords["backend"] == "cuda":
        import cupy

        tiled = {name: (data[name].dims, cupy.asarray(data[name].values).repeat(repeats, 0)) for name in timely}
        given, finish = data.assign(tiled), lambda result: cupy.cuda.get_current_stream().synchronize()
    remapper, output = remapgpu.Remapper(data, **keywords), path.with_name("out.nc")
    bare = given.reset_coords(drop=True)

    def command():
        try:
            cli.run(["convert", str(path), "-o", str(output), "--quiet", *as_flags(keywords)])
        except SystemExit as status:
            assert not status.code
        output.unlink()

    calls = {
        "accessor": lambda: finish(given.remap.to_grid(**keywords)),
        "Remapper": lambda: finish(remapper(bare)),
        "Dask": lambda: lazy.remap.to_grid(**keywords).compute(scheduler="threads"),
        "command": command,
    }
    moved = data[timely].nbytes + remapper(data)[timely].nbytes
    sizes = [moved * given.sizes["time"] // data.sizes["time"]] * 2 + [moved] * 2
    return {name: seconds(call, repeats=3) / size for (name, call), size in zip(calls.items(), sizes, strict=True)}


def cases(backend, size, kinds):
    """The name of each case with its times, the main cases first."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "in.nc"
        for name, vectors, missing in product(kinds, (False, True), (False, True)):
            if vectors and name == "plane":
                continue
            data, target = source(KINDS[name], SIZES[size], vectors, missing)
            data.to_netcdf(path, format="NETCDF3_64BIT", engine="netcdf4")
            for method, levels in product(KINDS[name].methods, (False, True)):
                keywords = target | {"method": method, "backend": backend} | ({"plev": PLEV} if levels else {})
                words = name, method, *["levels"] * levels, *["winds"] * vectors, *["missing"] * missing
                yield ", ".join(words), timed(data, path, keywords, TIMES_ON_DEVICE[size])
    cache.shared.clear()


def report(backend, size, kinds=tuple(KINDS)):
    times = dict(cases(backend, size, kinds))
    plain, to_levels = list(times.values())[:2]
    for interface in plain:
        ratios = {
            name: each[interface] / (to_levels if "levels" in name else plain)[interface]
            for name, each in times.items()
        }
        worst, over = max(ratios, key=ratios.get), sum(ratio > LIMIT for ratio in ratios.values())
        spread = f"median {statistics.median(ratios.values()):.2f}x, {over} over; worst: {worst}"
        mains = f"{1e-9 / plain[interface]:.3g} GB/s; to levels {1e-9 / to_levels[interface]:.3g} GB/s"
        row(
            f"{backend}, {size}, {interface}, {len(ratios)} cases",
            spread,
            mains,
            f"{ratios[worst]:.2f}x",
            f"{LIMIT}x",
            not over,
        )
    return times


def run():
    for size in SIZES:
        report("cpu", size)
