"""Kilometre grids, and results far larger than the workers' memory."""

import math
import os
import tempfile
import time
from pathlib import Path

import numpy as np
from distributed import Client

import remapgpu
from remapgpu.grids import Grid, sphere
from remapgpu.runtime import cache, threads
from tests.benchmarks.bench_dask import cluster, corner, made_on_workers
from tests.benchmarks.harness import LEVELS, in_new_process, random_values, row, seconds, under
from tests.support import cube, on_grid

ROWS = 32

LARGEST = """
import time
import numpy as np, xarray as xr, remapgpu
from tests.benchmarks.bench_scale import peak_gigabytes
from tests.support import y22
lat, lon = np.load({path!r})
ds = xr.Dataset(dict(lat=("ncol", lat), lon=("ncol", lon), F=("ncol", y22(lat, lon))))
start = time.perf_counter()
result = ds.remap.to_grid(0.125, backend="cpu")["F"]
taken = time.perf_counter() - start
assert result.attrs["remap_method"] == "conservative"
print(taken, peak_gigabytes(), float(abs(result - y22(result.lat, result.lon)).max()))
"""


def peak_gigabytes():
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e9


def set_up_seconds(ne):
    """From lat and lon to a first result, once a small grid has loaded the kernels."""
    for each in 16, ne:
        ds = on_grid(cube(each), F=("ncol", np.ones(cube(each).size, "float32")))
        cache.shared.clear()
        start = time.perf_counter()
        ds.remap.to_grid(backend="cpu")
    return time.perf_counter() - start


def nanoseconds_a_point(ne):
    """Set-up, in a new process as users meet it, and apply, for each of its rows."""
    grid, code = cube(ne), f"from tests.benchmarks.bench_scale import set_up_seconds; print(set_up_seconds({ne}))"
    points, times = math.prod(grid.default_shape), [in_new_process(code) for _ in range(3)]
    # Small grids get more rows, so that none is timed from the processor's cache.
    rows = max(ROWS, 10**8 // points)
    remapper, values = remapgpu.Remapper(grid, backend="cpu"), random_values(rows, grid.size)
    return np.median(times) / points * 1e9, seconds(lambda: remapper.apply(values), repeats=3) / points / rows * 1e9


def resolutions():
    grids = 30, 120, 256, 512
    for step, figures in zip(("Set-up", "Apply"), np.transpose([nanoseconds_a_point(ne) for ne in grids]), strict=True):
        each = ", ".join(f"ne{ne} {figure:.3g}" for ne, figure in zip(grids, figures, strict=True))
        spread = figures.max() / figures.min()
        row(f"{step}, ns a point", each, "each other", f"{spread:.2f}x", "", True)
    cache.shared.clear()


def largest_coordinates():
    grid = Grid.from_name("ne1024pg2")
    coordinates = np.empty((2, grid.mesh.n_elements, 4), "float32")
    for span in threads.spans(grid.mesh.n_elements, 1 << 14):
        coordinates[:, span] = sphere.to_degrees(grid.node_positions(span))
    return coordinates.reshape(2, -1)


def largest_grid():
    with tempfile.TemporaryDirectory() as folder:
        path = str(Path(folder) / "coordinates.npy")
        np.save(path, largest_coordinates())
        taken, peak, error = in_new_process(LARGEST.format(path=path))
    assert error < 1e-3
    under(f"ne1024pg2 to 0.125 degrees in {taken:.1f} s: the whole process's peak memory", peak, "GB", 12)


def small_workers():
    peaks = []
    with cluster(2, memory_limit="2GB") as running, Client(running) as client:
        processes = client.run(os.getpid)
        for gigabytes in (2, 20):
            times = math.ceil(gigabytes * 1e9 / (4 * LEVELS * 180 * 360 * 4))
            result = made_on_workers(4, times).remap.to_grid(backend="cpu")
            # Unfused, so that each whole chunk is a result that the workers must hold and release.
            corners = [each.data.map_blocks(corner, chunks=(1, 1, 1, 1)) for each in result.values() if each.chunks]
            for each in client.compute(corners, sync=True, optimize_graph=False):
                np.testing.assert_array_equal(each.ravel(), np.arange(times))
            peaks.append(max(client.run(peak_gigabytes).values()))
        assert client.run(os.getpid) == processes, "a worker was restarted"
    under("A 20 GB result through two workers of 2 GB: a worker's peak memory", peaks[1], "GB", 2)
    growth = peaks[1] / peaks[0]
    row("The same", f"{peaks[1]:.2f} GB", f"a 2 GB result {peaks[0]:.2f} GB", f"{growth:.2f}x", "1.2x", growth <= 1.2)


def run():
    resolutions()
    largest_grid()
    small_workers()
