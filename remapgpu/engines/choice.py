"""Which engine runs a job. Each executor asks once for the work that it has in hand, and passes the answer down.

For data in host memory the GPU saves only the arithmetic: the cores still copy every byte through pinned buffers.
That is worth about a quarter of the time on a few cores, and nothing on many, where both wait for memory.
"""

from typing import Literal

from remapgpu.engines.cuda import device
from remapgpu.runtime import threads

Engine = Literal["cpu", "cuda"]

BACKENDS = ("auto", "cpu", "cuda")

# Measured with an H100 and a Sapphire Rapids host.
_MOST_THREADS_FOR_CUDA = 8
_CORE_SECONDS_SAVED_A_BYTE = 8e-11
_CALL_SECONDS = 1e-3
_START_SECONDS = 1.0


def choose(backend: str, is_on_device: bool = False, nbytes: int = 0) -> Engine:
    """`is_on_device` says that some of the data is there already. `nbytes` counts the inputs and the results."""
    if backend == "cuda":
        device.require()
        return "cuda"
    if backend == "cpu":
        return "cpu"
    pays = is_on_device or _pays_for_host_data(nbytes)
    return "cuda" if pays and device.problem() is None else "cpu"


def _pays_for_host_data(nbytes: int) -> bool:
    if threads.count() > _MOST_THREADS_FOR_CUDA:
        return False
    saved = nbytes * _CORE_SECONDS_SAVED_A_BYTE / threads.count()
    return saved > (_CALL_SECONDS if device.was_asked() else _START_SECONDS)
