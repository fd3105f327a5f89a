"""Lanes: a stream with two pinned buffers and some device memory, kept from call to call.

Pinning memory costs as much as copying it several times, so a lane pins a little once and moves any amount
through it: while the device reads or fills one buffer, the host fills or reads the other.
"""

import queue
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import cupy
import cupyx
import numpy as np
from cupy.cuda import nvtx, runtime

from remapgpu.runtime.slabs import slabs

MAX_LANES = 16
BUFFER_BYTES = 4 << 20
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


def _loads(arrays: Sequence[np.ndarray]) -> Iterator[list[np.ndarray]]:
    """The values of `arrays` in C order, in lists of views that each fit a pinned buffer."""
    load: list[np.ndarray] = []
    size = 0
    for array in arrays:
        whole = array.nbytes <= BUFFER_BYTES
        for part in [array] if whole else (array[slab] for slab in slabs(array.shape, BUFFER_BYTES // array.itemsize)):
            if size + part.nbytes > BUFFER_BYTES:
                yield load
                load, size = [], 0
            load.append(part)
            size += part.nbytes
    yield load


def _beside(load: list[np.ndarray], buffer: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each view, with its place in the buffer."""
    offset = 0
    for part in load:
        yield part, np.ndarray(part.shape, part.dtype, buffer.data, offset)
        offset += part.nbytes


class Lane:
    def __init__(self) -> None:
        self.stream = cupy.cuda.Stream(non_blocking=True)
        self._buffers = [cupyx.empty_pinned(BUFFER_BYTES, np.uint8) for _ in range(2)]
        self._addresses = [buffer.__array_interface__["data"][0] for buffer in self._buffers]
        self._moved = [cupy.cuda.Event(disable_timing=True) for _ in range(2)]
        self._turn = 0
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
        """Queue a copy of `arrays`, end to end, to a device address. They may change once this returns."""
        with stage("upload"):
            for load in _loads(arrays):
                self._turn = turn = 1 - self._turn
                self._moved[turn].synchronize()
                for part, place in _beside(load, self._buffers[turn]):
                    np.copyto(place, part)
                size = sum(part.nbytes for part in load)
                runtime.memcpyAsync(address, self._addresses[turn], size, runtime.memcpyHostToDevice, self.stream.ptr)
                self._moved[turn].record(self.stream)
                address += size

    def download(self, address: int, arrays: Sequence[np.ndarray]) -> None:
        """Fill `arrays` from a device address, after the work that is queued on the lane."""
        with stage("download"):
            arrived: list[np.ndarray] = []
            for load in _loads(arrays):
                self._turn = turn = 1 - self._turn
                size = sum(part.nbytes for part in load)
                runtime.memcpyAsync(self._addresses[turn], address, size, runtime.memcpyDeviceToHost, self.stream.ptr)
                self._moved[turn].record(self.stream)
                address += size
                self._unpack(arrived, 1 - turn)
                arrived = load
            self._unpack(arrived, self._turn)

    def _unpack(self, load: list[np.ndarray], turn: int) -> None:
        if load:
            self._moved[turn].synchronize()
            for part, place in _beside(load, self._buffers[turn]):
                np.copyto(part, place)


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
