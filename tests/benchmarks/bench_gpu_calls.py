"""What a whole call costs on the GPU: the accessor on device arrays, and starting CUDA with a warm cache."""

import cupy

import remapgpu
from tests.benchmarks.harness import LEVELS, device_seconds, in_new_process, under, within

START = """
import time, numpy as np, remapgpu
values = np.ones((72, 21600), "f4")
for backend in "cpu", "cuda":
    start = time.perf_counter()
    remapgpu.Remapper("ne30pg2", method="conservative", backend=backend).apply(values)
print(time.perf_counter() - start)
"""


def run():
    sample = remapgpu.sample_dataset(ne=30, levels=LEVELS, times=4)
    fields = [name for name, each in sample.data_vars.items() if "ncol" in each.dims and name not in ("lat", "lon")]
    data = sample.assign({name: sample[name].copy(data=cupy.asarray(sample[name].values)) for name in fields})
    case = f"GPU, the accessor on the {LEVELS}-level sample as device arrays"
    plain = device_seconds(data.remap.to_grid, repeats=25)
    under(case, 1e3 * plain, "ms", 1)
    to_levels = device_seconds(lambda: data.remap.to_grid(plev="plev19"), repeats=25)
    within(case, plain, "xarray's `ds * 2` on those fields", device_seconds(lambda: data[fields] * 2, repeats=25))
    under("The same to 19 pressure levels", 1e3 * to_levels, "ms", 1.5)
    many = data[["lat", "lon"]].assign({f"F{n}": data["TS"].isel(time=[0]) + n for n in range(450)})
    ours, peer = device_seconds(many.remap.to_grid), device_seconds(lambda: many * 2)
    within("GPU, the accessor on 450 2-D fields as device arrays", ours, "xarray's `ds * 2`", peer)
    under("Starting CUDA, up to a first result", sorted(in_new_process(START)[0] for _ in range(3))[1], "s", 1.5)
