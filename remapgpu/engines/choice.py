"""Which engine runs a job.

For data in host memory the GPU saves only the arithmetic: the cores still copy every byte through pinned buffers.
That is worth about a quarter of the time on a few cores, and nothing on many, where both wait for memory.
"""

import math
from collections.abc import Sequence
from typing import Any, Literal

from remapgpu.engines.arrays import is_on_device
from remapgpu.engines.cuda import device
from remapgpu.runtime import threads

BACKENDS = ("auto", "cpu", "cuda")

# Measured with an H100 and a Sapphire Rapids host.
_MOST_THREADS_FOR_CUDA = 8
_CORE_SECONDS_SAVED_A_BYTE = 8e-11
_CALL_SECONDS = 1e-3
_START_SECONDS = 3.0


def choose(backend: str, arrays: Sequence[Any], growth: float = 1) -> Literal["cpu", "cuda"]:
    """`growth` is the size of the results over that of `arrays`."""
    if backend == "cuda":
        device.require()
        return "cuda"
    if backend == "cpu":
        return "cpu"
    pays = any(map(is_on_device, arrays)) or _pays_for_host_data(arrays, growth)
    return "cuda" if pays and device.problem() is None else "cpu"


def _pays_for_host_data(arrays: Sequence[Any], growth: float) -> bool:
    if threads.count() > _MOST_THREADS_FOR_CUDA:
        return False
    moved = sum(math.prod(array.shape) * array.dtype.itemsize for array in arrays) * (1 + growth)
    saved = moved * _CORE_SECONDS_SAVED_A_BYTE / threads.count()
    return saved > (_CALL_SECONDS if device.was_asked() else _START_SECONDS)
