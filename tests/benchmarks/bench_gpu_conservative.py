"""Conservative weights and imported maps on device arrays, against cuSPARSE in the users' layout."""

import cupy
from cupyx.scipy.sparse import csr_matrix

from tests.benchmarks.bench_conservative import applications
from tests.benchmarks.harness import device_seconds, faster


def against_cusparse(label, is_main, case, remapper, host, matrix):
    values, on_device = cupy.asarray(host), csr_matrix(matrix)
    case.check(remapper.apply(values)[-1:].get(), matrix, host)
    ours, peer = device_seconds(lambda: remapper.apply(values)), device_seconds(lambda: case.product(on_device, values))
    faster(f"GPU, {label}", ours, "cuSPARSE, users' layout", peer, 2 if is_main else 1)


def run():
    for application in applications("cuda"):
        against_cusparse(*application)
