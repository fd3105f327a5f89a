"""Many Dask threads on one GPU, and an array too long for 32-bit indices."""

import cupy
import numpy as np

import remapgpu
from tests.benchmarks.bench_dask import against_eager
from tests.benchmarks.harness import WORKLOADS, dataset, random_values, row, skipped
from tests.support import cube


def threaded():
    ds = dataset(WORKLOADS["A"])
    lazy = ds.assign(ds.drop_vars(["lat", "lon"]).chunk())
    result = lazy.remap.to_grid(backend="cuda").compute(scheduler="threads", num_workers=16)
    np.testing.assert_allclose(result["F19"], ds.remap.to_grid(backend="cpu")["F19"], atol=1e-5)
    against_eager("GPU, A through 16 Dask threads", ds, lazy, "cuda", num_workers=16)


def past_32_bits():
    grid, case = cube(120), "GPU, more than 2^32 values in and out: the last rows' error"
    rows = 2**32 // grid.size + 3
    cupy.get_default_memory_pool().free_all_blocks()
    if cupy.cuda.runtime.memGetInfo()[0] < 45e9:
        return skipped(case, "less than 45 GB free on the GPU")
    last = random_values(3, grid.size)
    values = cupy.zeros((rows, grid.size), "float32")
    values[-3:] = cupy.asarray(last)
    result = remapgpu.Remapper(grid, backend="cuda").apply(values)
    error = np.abs(result[-3:].get() - remapgpu.Remapper(grid, backend="cpu").apply(last)).max()
    # An index that wrapped would have written among the zeros.
    untouched = not any(result[start : min(start + 500, rows - 3)].any() for start in range(0, rows - 3, 500))
    del values, result
    cupy.get_default_memory_pool().free_all_blocks()
    return row(case, f"{error:.1e}", "the CPU", "", "1e-5", error < 1e-5 and untouched)


def run():
    threaded()
    past_32_bits()
