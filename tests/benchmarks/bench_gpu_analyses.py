"""Zonal and global means of device arrays against CuPy's sum, and a long track."""

import cupy
import numpy as np

import remapgpu
from tests.benchmarks.bench_analyses import MEANS, field, from_scratch, long_track
from tests.benchmarks.harness import device_seconds, seconds, under, within


def means(label, case):
    data = field(case[0], 1, case[2])
    # Enough times that the kernels, and not Python, set the pace.
    values = cupy.repeat(cupy.asarray(data["F"].values), 4 * case[1], axis=0)
    axis, floor = data["F"].get_axis_num("ncol"), device_seconds(values.sum)
    for analysis in "zonal_mean", "global_mean":
        remapper = remapgpu.Remapper(data, backend="cuda", **{analysis: True})
        expected = getattr(data.remap, analysis)(backend="cpu")["F"][0]
        np.testing.assert_allclose(remapper.apply(values, axis)[-1].get(), expected, rtol=2e-7)
        taken = device_seconds(lambda remapper=remapper: remapper.apply(values, axis))
        within(f"GPU, {analysis.replace('_', ' ')}, {label}", taken, "CuPy's sum", floor, 2)


def run():
    for label, case in MEANS.items():
        means(label, case)
    data, table = long_track(1_000_000)
    taken = seconds(lambda: from_scratch(data, table, backend="cuda"), repeats=2)
    under("GPU, host arrays, a million points in time and pressure", taken, "s", 2)
