"""Lanes: a stream with two pinned buffers and some device memory, kept from call to call.

Pinning memory costs as much as copying it several times, so a lane pins a little once and moves any amount
through it.
"""

import queue
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import cupy
import cupyx
import numpy as np
from cupy.cuda import nvtx, runtime

from remapgpu.engines.cuda import transfer

MAX_LANES = 16
BUFFER_BYTES = 1 << 20
_KEPT_DEVICE_BYTES = 64 << 20
_GROWTH = 1.5


@contextmanager
def stage(name: str) -> Iterator[None]:
    """Name a stretch of time for Nsight Systems."""
    nvtx.RangePush(f"remapgpu {name}")
    try:
        yield
    finally:
        nvtx.RangePop()


class Lane:
    def __init__(self) -> None:
        self.stream = cupy.cuda.Stream(non_blocking=True)
        self._pinned = cupyx.empty_pinned(2 * BUFFER_BYTES, np.uint8)
        self._events = [cupy.cuda.Event(disable_timing=True) for _ in range(2)]
        first = self._pinned.__array_interface__["data"][0]
        events = self._events[0].ptr, self._events[1].ptr
        self._channel = transfer.Channel(self.stream.ptr, BUFFER_BYTES, (first, first + BUFFER_BYTES), events)
        self._memory: Any = None

    def reserve(self, size: int) -> Any:
        """`size` bytes of device memory, good until the lane is given back."""
        held = 0 if self._memory is None else len(self._memory)
        if held < size:
            self._memory = None
            with cupy.cuda.using_allocator(None):
                self._memory = cupy.empty(max(size, min(int(held * _GROWTH), _KEPT_DEVICE_BYTES)), np.uint8)
        return self._memory

    def trim(self, most: int) -> None:
        if self._memory is not None and len(self._memory) > most:
            self._memory = None

    def upload(self, arrays: Sequence[np.ndarray], address: int) -> None:
        with stage("upload"):
            transfer.upload(self._channel, arrays, address)

    def download(self, address: int, arrays: Sequence[np.ndarray]) -> None:
        with stage("download"):
            transfer.download(self._channel, address, arrays)


class Arena:
    """The lanes of one device. However many threads call, there are never more than MAX_LANES."""

    def __init__(self, device: int) -> None:
        self.device = device
        # Last in, first out: a lane is only made when all the others are busy.
        self._idle: queue.LifoQueue[Lane | None] = queue.LifoQueue()
        for _ in range(MAX_LANES):
            self._idle.put(None)

    @contextmanager
    def lane(self) -> Iterator[Lane]:
        """A lane for this thread alone, with its device and its stream made current."""
        lane = self._idle.get()
        try:
            with cupy.cuda.Device(self.device):
                # The driver's own functions need the context, which a new thread only gets from this call.
                runtime.setDevice(self.device)
                lane = lane or Lane()
                with lane.stream:
                    yield lane
                lane.trim(_KEPT_DEVICE_BYTES)
        finally:
            self._idle.put(lane)

    def release(self) -> None:
        """Give back the device memory of the idle lanes, and what CuPy's pool holds unused."""
        with self._idle.mutex:
            for lane in filter(None, self._idle.queue):
                lane.trim(0)
        cupy.get_default_memory_pool().free_all_blocks()


@cache
def _arena_of(device: int) -> Arena:
    return Arena(device)


def current() -> Arena:
    return _arena_of(runtime.getDevice())


def kept_on_device(tables: Iterable[np.ndarray]) -> tuple[Any, ...]:
    """Copies on the current device, which any stream may read."""
    # Pooled memory could be handed out again while another stream's kernel still reads it. This waits when freed.
    with cupy.cuda.using_allocator(None):
        copies = tuple(cupy.asarray(np.ascontiguousarray(each)) for each in tables)
    cupy.cuda.get_current_stream().synchronize()
    return copies
