"""Other layouts, types, stencils and sizes, on device arrays."""

import cupy
from cupyx.scipy.sparse import csr_matrix

from tests.benchmarks.cases import VARIATIONS, Case, report_variation
from tests.benchmarks.harness import device_seconds


def measure(case):
    remapper, host, matrix = case.prepare("cuda")
    values, on_device = cupy.asarray(host), csr_matrix(matrix)
    result = remapper.apply(values, case.axis)
    case.check(result.get(), matrix, host)
    ours = device_seconds(lambda: remapper.apply(values, case.axis))
    moved = values.nbytes + result.nbytes + matrix.data.nbytes
    return ours, moved, device_seconds(lambda: case.product(on_device, values), repeats=3)


def run():
    main, main_bytes, _ = measure(Case())
    for name, case in VARIATIONS.items():
        ours, moved, peer = measure(case)
        report_variation(f"GPU, {name}", ours, moved, main / main_bytes, "cuSPARSE", peer)
