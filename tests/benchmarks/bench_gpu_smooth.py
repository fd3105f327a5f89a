"""`conservative_smooth` on device arrays, against our first-order method and cuSPARSE applying a second-order map."""

import cupy
from cupyx.scipy.sparse import csr_matrix

from tests.benchmarks.bench_smooth import CASES
from tests.benchmarks.harness import device_seconds, faster, within


def time_case(name, case):
    values, matrix = cupy.asarray(case.values()), csr_matrix(case.second_order_matrix())
    ours, first_order = map(device_seconds, case.calls("cuda", values))
    peer = device_seconds(lambda: case.product(matrix, values))
    within(f"GPU, {name}, conservative_smooth", ours, "first order", first_order, 2)
    faster(f"GPU, {name}, conservative_smooth", ours, "cuSPARSE, second-order map, users' layout", peer, 1)


def run():
    for name, case in CASES.items():
        time_case(name, case)
