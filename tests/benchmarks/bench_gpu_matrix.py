"""The matrix of features on the CUDA backend."""

from tests.benchmarks.bench_matrix import SIZES, report


def run():
    for size in SIZES:
        report("cuda", size)
