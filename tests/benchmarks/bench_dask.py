"""What Dask costs: building the graph, threads against the eager call, and two workers against one."""

import time

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster

from tests.benchmarks.bench_year import month
from tests.benchmarks.harness import LEVELS, WORKLOADS, dataset, faster, seconds, within
from tests.support import cube, on_grid


def cluster(workers, **keywords):
    return LocalCluster(
        n_workers=workers, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0", **keywords
    )


def made_on_workers(fields, times):
    """Workload A's fields, a chunk for each time. A chunk holds its time's number, and costs little to make."""
    grid = cube(30)
    numbers = da.arange(times, chunks=1, dtype="float32")

    def field(n):
        values = da.zeros((times, LEVELS, grid.size), dtype="float32", chunks=(1, -1, -1), name=f"field-{n}")
        return ("time", "lev", "ncol"), values + numbers[:, None, None]

    return on_grid(grid, **{f"F{n}": field(n) for n in range(fields)})


def graph():
    ds = made_on_workers(500, 120)
    fields = ds.drop_vars(["lat", "lon"])
    ours, doubling = seconds(ds.remap.to_grid, lambda: fields * 2, repeats=3)
    within("Building the graph of 500 variables x 120 chunks", ours, "ds * 2", doubling, 2)


def threaded():
    ds = dataset(WORKLOADS["A"])
    lazy = ds.assign(ds.drop_vars(["lat", "lon"]).chunk())
    np.testing.assert_array_equal(lazy.remap.to_grid()["F19"], ds.remap.to_grid()["F19"])
    against_eager("A through the threaded scheduler", ds, lazy, "cpu")
    ds = month()
    against_eager(
        "A file of E through the threaded scheduler", ds, ds.assign(ds.drop_vars(["lat", "lon"]).chunk()), "cpu"
    )


def against_eager(case, ds, lazy, backend, **how):
    """Against the eager call, plus Dask's own time for a graph of as many tasks that do next to nothing.

    `compute` ends with Dask's own copy of every result, and `persist` doesn't.
    """
    names = [name for name, each in lazy.data_vars.items() if each.chunks]
    tiny = ds[names].isel(lev=[0], ncol=[0]).chunk()
    persisted, computed, eager, trivial = seconds(
        lambda: lazy.remap.to_grid(backend=backend).persist(scheduler="threads", **how),
        lambda: lazy.remap.to_grid(backend=backend).compute(scheduler="threads", **how),
        lambda: ds.remap.to_grid(backend=backend),
        lambda: (tiny + 1).persist(scheduler="threads", **how),
    )
    within(f"{case}, by persist()", persisted, "eager, and Dask's own time", eager + trivial, 1.25)
    within(f"{case}, by compute(), which copies the result", computed, "the same", eager + trivial)


def workers():
    result = made_on_workers(20, 6).remap.to_grid(backend="cpu")
    corners = [each.data.map_blocks(corner, chunks=(1, 1, 1, 1)) for each in result.values() if each.chunks]
    with cluster(2) as running, Client(running) as client:
        names = list(client.nthreads())
        np.testing.assert_array_equal(corners[0].compute().ravel(), np.arange(6))

        def on(workers):
            client.compute(corners, workers=workers, sync=True)
            # Results that the scheduler still held would be reused by the next call.
            while running.scheduler.tasks:
                time.sleep(0.001)

        two, one = seconds(lambda: on(names), lambda: on(names[:1]), repeats=3)
    faster("Six times A on two worker processes", two, "one", one)


def corner(block):
    return block[:, -1:, -1:, -1:].copy()


def run():
    graph()
    threaded()
    workers()
