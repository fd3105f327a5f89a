"""First-order means of pg2 cells on device arrays, refining and coarsening, in both layouts, against a copy."""

import cupy
import numpy as np

import remapgpu
from tests.benchmarks.harness import device_copy_seconds, device_seconds, within

LEVELS = 128
# The source, the target and the fields.
CASES = {
    "ne30pg2 to 1 degree": ("ne30pg2", (180, 360), 16),
    "F to 1536 x 3072": ("ne256pg2", (1536, 3072), 1),
    "F to 1 degree": ("ne256pg2", (180, 360), 4),
}


def time_layout(label, remapper, shape, axis, mask=None):
    values = cupy.random.rand(*shape, dtype="float32")
    if mask is not None:
        values[..., cupy.asarray(mask)] = 1e20
    copy = device_copy_seconds(values.nbytes + remapper.apply(values, axis).nbytes)
    within(
        f"GPU, first order, {label}",
        device_seconds(lambda: remapper.apply(values, axis)),
        "copy",
        copy,
        1.6 if mask is None else None,
    )


def run():
    for name, (source, target, fields) in CASES.items():
        remapper = remapgpu.Remapper(source, target, method="conservative", backend="cuda")
        time_layout(f"{name}, columns last", remapper, (fields, LEVELS, remapper.source.size), 2)
        time_layout(f"{name}, levels last", remapper, (fields, remapper.source.size, LEVELS), 1)
        lat, lon = np.radians(remapper.source.coordinates())
        mask = np.sin(7 * lat) * np.cos(5 * lon) > 0.25
        time_layout(f"{name}, columns last, masked", remapper, (fields, LEVELS, remapper.source.size), 2, mask)
