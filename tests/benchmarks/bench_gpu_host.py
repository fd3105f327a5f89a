"""NumPy in and NumPy out through the GPU, by the accessor, and whether "auto" takes the faster backend."""

import cupy
import numpy as np
from cupyx.scipy.sparse import csr_matrix

from remapgpu.runtime import threads
from tests.benchmarks.cases import main_case
from tests.benchmarks.harness import WORKLOADS, dataset, faster, random_values, seconds, under, within
from tests.support import cube, on_grid


def against_cupy(name):
    ds, case = dataset(WORKLOADS[name]), main_case(WORKLOADS[name], "bounded")
    _, values, matrix = case.prepare("cuda")
    on_device = csr_matrix(matrix)
    case.check(ds.remap.to_grid(backend="cuda")[f"F{len(values) - 1}"].values, matrix, values)
    ours, peer = seconds(
        lambda: ds.remap.to_grid(backend="cuda"), lambda: case.product(on_device, cupy.asarray(values)).T.get(order="A")
    )
    faster(f"GPU, NumPy in and out, {name}", ours, "CuPy + cuSPARSE", peer, 6)
    for cores in sorted({1, 2, threads.count()}):
        with threads.limit(cores):
            calls = [lambda backend=backend: ds.remap.to_grid(backend=backend) for backend in ("auto", "cpu", "cuda")]
            auto, cpu, cuda = seconds(*calls, repeats=3)
        better = f"(the other {max(cpu, cuda) * 1e3:.0f} ms) {'cpu' if cpu < cuda else 'cuda'}"
        within(f"auto, CUDA started, {cores} cores, {name}", auto, better, min(cpu, cuda), 1.2)


def many_variables():
    grid = cube(30)
    values = random_values(500, grid.size)
    apart = on_grid(grid, **{f"F{n}": ("ncol", field) for n, field in enumerate(values)})
    together = on_grid(grid, F=(("field", "ncol"), values))
    for backend in ("cuda", "cpu"):
        calls = [lambda ds=ds, backend=backend: ds.remap.to_grid(backend=backend) for ds in (apart, together)]
        np.testing.assert_array_equal(calls[0]()["F499"], calls[1]()["F"][-1])
        many, one = seconds(*calls)
        under(f"500 2-D variables, {backend}: each one's cost over a single array", (many - one) * 2, "ms", 0.2)


def run():
    against_cupy("A")
    against_cupy("B")
    many_variables()
