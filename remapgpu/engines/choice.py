"""Which engine runs a job."""

from collections.abc import Sequence
from typing import Any, Literal

from remapgpu.engines.arrays import is_on_device
from remapgpu.engines.cuda import device

BACKENDS = ("auto", "cpu", "cuda")


def choose(backend: str, arrays: Sequence[Any]) -> Literal["cpu", "cuda"]:
    if backend == "cuda":
        device.require()
        return "cuda"
    if backend == "auto" and any(map(is_on_device, arrays)) and device.problem() is None:
        return "cuda"
    return "cpu"
