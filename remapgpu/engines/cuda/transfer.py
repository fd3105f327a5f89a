"""Move pageable memory to and from the device through two pinned buffers, without the GIL.

While the device reads or fills one buffer, the host fills or reads the other. Written in Python, each step gave
up the GIL and queued for it again, and sixteen lanes ran no faster than four. So the loops are compiled, and call
the CUDA driver through plain function pointers.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from remapgpu.errors import BackendError
from remapgpu.runtime.jit import helper, kernel
from remapgpu.runtime.upstream.compiler import cgutils


class Driver(NamedTuple):
    """The addresses of the driver's functions of these names."""

    cuMemcpyAsync: int
    cuEventRecord: int
    cuEventSynchronize: int


class Channel(NamedTuple):
    stream: int
    buffer_bytes: int
    buffers: tuple[int, int]
    events: tuple[int, int]
    """Each marks the end of the last transfer through its buffer."""


@cache
def driver() -> Driver:
    from cuda.bindings.driver import cuGetProcAddress

    return Driver(*(int(cuGetProcAddress(name.encode(), 12000, 0)[1]) for name in Driver._fields))


def upload(channel: Channel, arrays: Sequence[np.ndarray], address: int) -> None:
    """Queue a copy of `arrays`, end to end, to a device address. They may change once this returns."""
    contiguous = [np.ascontiguousarray(array) for array in arrays]
    _check(_upload(driver(), channel, _extents(contiguous), address))


def download(channel: Channel, address: int, arrays: Sequence[np.ndarray]) -> None:
    """Fill `arrays` from a device address, after the work that is queued on the channel's stream."""
    contiguous = [array if array.flags.c_contiguous else np.empty(array.shape, array.dtype) for array in arrays]
    _check(_download(driver(), channel, _extents(contiguous), address))
    for array, filled in zip(arrays, contiguous, strict=True):
        if filled is not array:
            array[...] = filled


def _extents(arrays: Sequence[np.ndarray]) -> np.ndarray:
    """(address, bytes) of each array. The loops use them up as they go."""
    return np.array([(array.__array_interface__["data"][0], array.nbytes) for array in arrays], np.int64)


def _check(status: int) -> None:
    if status:
        raise BackendError(f"A transfer failed with CUDA error {status}. Restart Python, or pass backend='cpu'.")


@intrinsic
def _call(typing: Any, function: types.Integer, arguments: types.UniTuple) -> Any:
    """Call a C function whose arguments are all the size of a pointer, and give its status."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = cgutils.unpack_tuple(builder, args[1])
        kind = ir.FunctionType(ir.IntType(32), [value.type for value in values])
        return builder.call(builder.inttoptr(args[0], kind.as_pointer()), values)

    return types.int32(types.int64, types.UniTuple(types.int64, len(arguments))), generate


@intrinsic
def _copy(typing: Any, to: types.Integer, source: types.Integer, size: types.Integer) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        cgutils.raw_memcpy(builder, *(builder.inttoptr(each, cgutils.voidptr_t) for each in args[:2]), args[2], 1)

    return types.void(types.int64, types.int64, types.int64), generate


@helper
def _exchange(extents: np.ndarray, n: int, buffer: int, size: int, into_buffer: bool) -> int:
    """Copy the next `size` bytes of the arrays, from the `n`th on, to or from a buffer. Gives the new `n`."""
    while size:
        address, length = extents[n, 0], min(extents[n, 1], size)
        _copy(buffer if into_buffer else address, address if into_buffer else buffer, length)
        extents[n, 0], extents[n, 1] = address + length, extents[n, 1] - length
        buffer, size, n = buffer + length, size - length, n + (extents[n, 1] == 0)
    return n


@helper
def _total(extents: np.ndarray) -> int:
    total = 0
    for n in range(len(extents)):
        total += extents[n, 1]
    return total


@helper
def _queue(driver: Driver, channel: Channel, turn: int, to: int, source: int, size: int) -> int:
    status = _call(driver.cuMemcpyAsync, (to, source, size, channel.stream))
    return max(status, _call(driver.cuEventRecord, (channel.events[turn], channel.stream)))


@kernel
def _upload(driver: Driver, channel: Channel, extents: np.ndarray, address: int) -> int:
    total, n, turn, status = _total(extents), 0, 0, 0
    for offset in range(0, total, channel.buffer_bytes):
        size = min(channel.buffer_bytes, total - offset)
        status = max(status, _call(driver.cuEventSynchronize, (channel.events[turn],)))
        n = _exchange(extents, n, channel.buffers[turn], size, True)
        status = max(status, _queue(driver, channel, turn, address + offset, channel.buffers[turn], size))
        turn = 1 - turn
    return status


@kernel
def _download(driver: Driver, channel: Channel, extents: np.ndarray, address: int) -> int:
    total, n, turn, status, arriving = _total(extents), 0, 0, 0, 0
    # One turn more than there are transfers: each turn starts one and empties the one before.
    for offset in range(0, total + channel.buffer_bytes, channel.buffer_bytes):
        size = min(channel.buffer_bytes, total - offset)
        if size > 0:
            status = max(status, _queue(driver, channel, turn, channel.buffers[turn], address + offset, size))
        turn = 1 - turn
        if arriving:
            status = max(status, _call(driver.cuEventSynchronize, (channel.events[turn],)))
            n = _exchange(extents, n, channel.buffers[turn], arriving, False)
        arriving = size
    return status
