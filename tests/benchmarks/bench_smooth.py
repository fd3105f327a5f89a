"""`conservative_smooth` against our first-order method, and against SciPy applying a second-order map.

The peer's matrix has the very entries of TempestRemap's map with `--in_np 2`: each overlapping cell, and the four cells
across its sides. Its values are our own, since they don't change the time.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

import remapgpu
from remapgpu.grids import Grid, targets
from remapgpu.runtime import threads
from remapgpu.weights.methods import CONSERVATIVE
from remapgpu.weights.smooth.build import cells_of
from tests.benchmarks.harness import faster, in_new_process, random_values, seconds, under, within

WEIGHTS = """
import time, numpy as np, remapgpu
for name, resolution in ("ne4pg2", 1), ({name!r}, {resolution}):
    start = time.perf_counter()
    remapper = remapgpu.Remapper(name, resolution, method={method!r}, backend="cpu")
    remapper.apply(np.ones(remapper.source.size, "f4"))
print(time.perf_counter() - start, int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) * 1024 / 1e9)
"""


class Case(NamedTuple):
    source: str
    target: tuple[int, int]
    before: tuple[int, ...]
    after: tuple[int, ...] = ()

    def values(self):
        """Noise, on which the limiter acts in nearly every cell."""
        return random_values(*self.before, Grid.from_name(self.source).size, *self.after)

    def calls(self, backend, values):
        """The smooth remap and the first-order one. Each is checked to keep the integral of the last row."""
        grid, target = Grid.from_name(self.source), targets.global_grid(self.target)
        last, calls = (-1,) * len(self.before) + (Ellipsis,) + (-1,) * len(self.after), []
        for method in "conservative_smooth", "conservative":
            remapper = remapgpu.Remapper(grid, self.target, method=method, backend=backend)
            calls.append(lambda remapper=remapper: remapper.apply(values, axis=len(self.before)))
            result, given = (np.array(each[last].tolist()) for each in (calls[-1](), values))
            assert abs((result * target.areas()).sum() / (given @ grid.areas()) - 1) < 1e-6
        return calls

    def second_order_matrix(self):
        grid = Grid.from_name(self.source)
        near = np.column_stack([np.arange(grid.size), cells_of(grid).neighbours]).ravel()
        spread = csr_array((np.full(len(near), 0.2, "f4"), near, np.arange(grid.size + 1) * 5))
        matrix = CONSERVATIVE.build(grid, targets.global_grid(self.target), np.dtype("f4")).to_matrix() @ spread
        matrix.sort_indices()
        matrix.indices, matrix.indptr = matrix.indices.astype("int32"), matrix.indptr.astype("int32")
        return matrix

    def product(self, matrix, values):
        """A peer's sparse product, with no transposes beyond those that it makes itself."""
        return matrix @ values[0] if self.after else matrix @ values.T


CASES = {
    "E": Case("ne30pg2", (180, 360), (60 * 80 + 450,)),
    "F to 1536 x 3072": Case("ne256pg2", (1536, 3072), (1,), (128,)),
    "F to 180 x 360": Case("ne256pg2", (180, 360), (1,), (128,)),
}


def time_case(name, case):
    values, matrix = case.values(), case.second_order_matrix()
    with threads.limit(2):
        ours, first_order, peer = seconds(*case.calls("cpu", values), lambda: case.product(matrix, values), repeats=3)
    within(f"CPU, 2 cores, {name}, conservative_smooth", ours, "first order", first_order, 3)
    faster(f"CPU, 2 cores, {name}, conservative_smooth", ours, "SciPy, second-order map", peer, 1)


def time_weights(name="ne120pg2", resolution=0.25):
    def median(method):
        code = WEIGHTS.format(name=name, resolution=resolution, method=method)
        return sorted(in_new_process(code, NUMBA_NUM_THREADS="2") for _ in range(3))[1]

    (ours, memory), (first_order, _) = median("conservative_smooth"), median("conservative")
    label = f"conservative_smooth's weights and one field, 2 cores, {name} to {resolution} degrees"
    within(label, ours, "first order", first_order, 4)
    under(f"{label}: the whole process's peak memory", memory, "GB", 1.5)


def run():
    for name, case in CASES.items():
        time_case(name, case)
    time_weights()
