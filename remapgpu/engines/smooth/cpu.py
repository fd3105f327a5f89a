"""The CPU's side of a reconstruction: its slots, and the range of each row."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from remapgpu.engines import ops
from remapgpu.engines.cpu.lanes import LINE_BYTES, every, load, prefetch, size_of, splat, store
from remapgpu.engines.smooth import slots
from remapgpu.engines.smooth.quadratics import N_PLACES, Quadratics, QuadraticStarts
from remapgpu.runtime import threads
from remapgpu.runtime.jit import cpu_overload, helper, kernel

_VALUES_A_TASK = 1 << 18
# All the levels of this many columns are read before the next, so that a level-last array is read nearly in order.
_COLUMNS_A_BLOCK = 16
_BYTES_AHEAD = 16384


class HostSlots(NamedTuple):
    address: int
    vector: Any
    """Any value of the slots' type."""


def _is_host(memory: Any) -> bool:
    return getattr(memory, "instance_class", None) is HostSlots


@cpu_overload(slots.read)
def _read(memory: Any, slot: Any) -> Any:
    def read(memory: Any, slot: Any) -> Any:
        return load(memory.address + np.int64(slot) * size_of(memory.vector), memory.vector)

    return read if _is_host(memory) else None


@cpu_overload(slots.write)
def _write(memory: Any, slot: Any, value: Any) -> Any:
    def write(memory: Any, slot: Any, value: Any) -> None:
        store(memory.address + np.int64(slot) * size_of(memory.vector), value)

    return write if _is_host(memory) else None


@cpu_overload(slots.four)
def _four(memory: Any, array: Any, index: Any) -> Any:
    def four(memory: Any, array: Any, index: Any) -> Any:
        # An unsigned index is spared Numba's test for a negative one.
        return (
            array[np.uint64(index)],
            array[np.uint64(index + 1)],
            array[np.uint64(index + 2)],
            array[np.uint64(index + 3)],
        )

    return four if _is_host(memory) else None


@helper
def of_tile(quadratics: Quadratics, starts: QuadraticStarts, tile: int) -> Quadratics:
    places, responses = quadratics
    return Quadratics(places[starts.numbers[tile] * N_PLACES :], responses[starts.responses[tile] :])


def row_ranges(rows: np.ndarray, step: int, n_source: int, dtype: np.dtype) -> np.ndarray:
    """The least and the greatest value that is finite and not missing, shaped (vector, 2, lane).

    `rows` holds the address of each (vector, lane), and `step` is the bytes from one column to the next.
    """
    size, (n_vectors, n_lanes) = dtype.itemsize, rows.shape
    if n_lanes > 1 and (np.diff(rows) == size).all():
        return _scan(rows[:, 0], step, (n_source - 1) * step, _COLUMNS_A_BLOCK, n_lanes, dtype)
    # A contiguous row is read a line at a time, and the last line steps back to stay inside.
    along = LINE_BYTES // size if step == size and n_source * size >= LINE_BYTES else 1
    found = _scan(rows.ravel(), step * along, (n_source - along) * step, n_source, along, dtype)
    found = found.reshape(n_vectors, n_lanes, 2, along)
    return np.stack([found[:, :, 0].min(axis=-1), found[:, :, 1].max(axis=-1)], axis=1)


def _scan(starts: np.ndarray, step: int, last: int, block: int, n_lanes: int, dtype: np.dtype) -> np.ndarray:
    """The range of each lane, over the vectors that lie `step` bytes apart from each start to `last` bytes after it."""
    starts, scan, count = np.ascontiguousarray(starts), _scan_kernel(dtype, n_lanes), -(-last // (step or 1)) + 1
    n_tasks = min(4 * threads.count(), len(starts) * count * n_lanes // _VALUES_A_TASK + 1)
    n_cuts = n_tasks if block < count else -(-n_tasks // len(starts))
    cuts = threads.spans(count, -(-count // n_cuts))
    found = np.empty((len(cuts), len(starts), 2, n_lanes), dtype)
    found[:, :, 0], found[:, :, 1] = np.inf, -np.inf

    def scan_part(task: tuple[int, slice]) -> None:
        cut, some = task
        scan(starts[some], step, last, count, cuts[cut].start, cuts[cut].stop, block, found[cut, some].ctypes.data)

    groups = threads.spans(len(starts), -(-len(starts) * n_cuts // n_tasks))
    threads.for_each(scan_part, [(cut, some) for cut in range(len(cuts)) for some in groups])
    return np.stack([found[:, :, 0].min(axis=0), found[:, :, 1].max(axis=0)], axis=1)


@cache
def _scan_kernel(dtype: np.dtype, n_lanes: int) -> Callable[..., None]:
    (zero, nan, infinity), fills = np.array([0, np.nan, np.inf], dtype), ops.fill_values(dtype)

    def scan(
        starts: np.ndarray, step: int, last: int, count: int, first: int, end: int, block: int, found: int
    ) -> None:
        vector = splat(zero, n_lanes)
        for first_in_block in range(first, end, block):
            at = found
            for start in starts:
                low, high = load(at, vector), load(at + size_of(vector), vector)
                for n in range(first_in_block, min(first_in_block + block, end)):
                    prefetch(start + n * step + _BYTES_AHEAD)
                    value = load(start + (n * step if n < count - 1 else last), vector)
                    if not every(ops.is_ordinary(value, fills)):
                        value = ops.where(abs(value) < infinity, ops.without_fills(value, fills, nan), nan)
                    low, high = ops.widened(low, high, value)
                store(at, low)
                store(at + size_of(vector), high)
                at += 2 * size_of(vector)

    return kernel(scan, dtype, n_lanes)
