"""New levels and vectors on the GPU, through a Remapper's call on a Dataset."""

import cupy
import numpy as np

import remapgpu
from tests.benchmarks.bench_levels import HEIGHTS, PLEV, climacore_layout, hybrid_workload
from tests.benchmarks.harness import device_copy_seconds, device_seconds, faster, seconds, within


def against_copy(label, placed, data, limit=None, **keywords):
    names = [name for name, each in data.data_vars.items() if each.ndim > 1]
    on_device = data.assign({name: data[name].copy(data=cupy.asarray(data[name].values)) for name in names})
    remapper = remapgpu.Remapper(placed, (180, 360), backend="cuda", **keywords)
    result = remapper(on_device)
    expected = remapgpu.Remapper(placed, (180, 360), backend="cpu", **keywords)(data.isel(time=[-1]))[names[-1]]
    np.testing.assert_allclose(result[names[-1]].data[-1:].get(), expected, rtol=1e-5, atol=1e-4)
    moved = sum(each[name].nbytes for each in (data, result) for name in names)
    within(f"GPU, {label}", device_seconds(lambda: remapper(on_device)), "copy", device_copy_seconds(moved), limit)


def run():
    # One time takes the device less long than xarray takes to label it.
    against_copy("ClimaCore's layout to 63 heights, 1 time", *climacore_layout(1), **HEIGHTS)
    against_copy("ClimaCore's layout to 63 heights, 96 times", *climacore_layout(96), 3, **HEIGHTS)
    data, winds = hybrid_workload()
    against_copy("A to 19 pressure levels", data, data.drop_vars(["lat", "lon"]), plev=PLEV)
    against_copy("U and V of A, 20 times", winds, winds[["U", "V"]].isel(time=[0] * 20))
    times = seconds(*(lambda each=each: data.remap.to_grid(plev=PLEV, backend=each) for each in ("cuda", "cpu")))
    faster("GPU, host arrays, A to 19 pressure levels", times[0], "the CPU engine", times[1])
