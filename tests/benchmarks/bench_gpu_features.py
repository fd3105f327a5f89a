"""The same calls as in `bench_features`, with host data through the GPU."""

from tests.benchmarks import bench_features


def run():
    bench_features.run("cuda")
