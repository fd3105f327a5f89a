"""Host arrays through the GPU. The kernel is a few percent of such a call; moving the data is the rest.

Arrays are cut or packed into batches. Each thread takes a batch through a lane of its own, so
one lane's upload overlaps another's kernel and a third's download, and all cores share the copying.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import cupy
import numpy as np

from remapgpu.engines.cuda import arena
from remapgpu.engines.cuda.plan import plan
from remapgpu.runtime import threads
from remapgpu.runtime.slabs import slabs
from remapgpu.weights.recipe import Recipe

Work = tuple[Any, Any, int]
"""A source, its result, and the horizontal axis of both."""

BATCH_BYTES = 48 << 20
_SMALLEST_BATCH_BYTES = 4 << 20
DEVICE_BYTES = 4 << 30
"""The most device memory that one call works in, over all its lanes."""
_ALIGNMENT = 256


class _Batch(NamedTuple):
    """Pieces with the same number of levels after the horizontal axis, which end to end make one array."""

    sources: list[np.ndarray]
    results: list[np.ndarray]
    levels: int


def stream_through(recipe: Recipe, work: Sequence[Work], min_valid: float, device_bytes: int) -> None:
    lanes, dtype = arena.current(), work[0][0].dtype
    batches = list(_batches(work, device_bytes))
    plans = {batch.levels: plan(recipe, dtype, batch.levels) for batch in batches}
    largest = max(sum(part.nbytes for part in (*batch.sources, *batch.results)) for batch in batches)

    def run(batch: _Batch) -> None:
        source_bytes = sum(part.nbytes for part in batch.sources)
        with lanes.lane() as lane:
            source = lane.reserve(largest + _ALIGNMENT)
            result = source[source_bytes + -source_bytes % _ALIGNMENT :]
            lane.upload(batch.sources, source.data.ptr)
            with arena.stage("kernel"):
                n_rows = source_bytes // (recipe.n_source * dtype.itemsize)
                plans[batch.levels].launch(source, result, n_rows, batch.levels, min_valid)
            lane.download(result.data.ptr, batch.results)

    with threads.limit(min(arena.MAX_LANES, max(device_bytes // largest, 1))):
        threads.for_each(run, batches)


def _batch_bytes(total: int) -> int:
    """An equal share for each lane, in as few batches as fit. With many, lanes queue for the GIL to launch them."""
    n_lanes = min(threads.count(), arena.MAX_LANES)
    return max(
        math.ceil(total / n_lanes / math.ceil(total / n_lanes / BATCH_BYTES)), min(_SMALLEST_BATCH_BYTES, BATCH_BYTES)
    )


def _batches(work: Sequence[Work], device_bytes: int) -> Iterator[_Batch]:
    batch_bytes = min(_batch_bytes(sum(source.nbytes + result.nbytes for source, result, _ in work)), device_bytes)
    filling: dict[int, tuple[_Batch, int]] = {}
    for whole_source, whole_result, axis in work:
        for source, result in _pieces(whole_source, whole_result, axis, device_bytes):
            levels = math.prod(source.shape[axis + 1 :])
            # A piece may be cut again, on its outermost axis, to top up a batch.
            outer = next((n for n in range(axis) if source.shape[n] > 1), None)
            length = 1 if outer is None else source.shape[outer]
            step_bytes, start = (source.nbytes + result.nbytes) // length, 0
            while start < length:
                batch, held = filling.pop(levels, (_Batch([], [], levels), 0))
                if held and held + step_bytes > device_bytes:
                    yield batch
                    continue
                stop = min(start + math.ceil((batch_bytes - held) / step_bytes), length)
                index = () if outer is None else (slice(None),) * outer + (slice(start, stop),)
                batch.sources.append(source[index])
                batch.results.append(result[index])
                held, start = held + (stop - start) * step_bytes, stop
                if held < batch_bytes:
                    filling[levels] = batch, held
                else:
                    yield batch
    yield from (batch for batch, _ in filling.values())


def _pieces(source: np.ndarray, result: np.ndarray, axis: int, device_bytes: int) -> Iterator[tuple[Any, Any]]:
    if source.nbytes + result.nbytes <= min(BATCH_BYTES, device_bytes):
        yield source, result
        return
    row_bytes = (source.shape[axis] + result.shape[axis]) * source.itemsize
    # Cutting between the levels of a column makes the host's copies strided, so only lack of room does it.
    rows = min(max(BATCH_BYTES // row_bytes, math.prod(source.shape[axis + 1 :])), device_bytes // row_bytes)
    for slab in slabs(source.shape[:axis] + source.shape[axis + 1 :], rows):
        index = (*slab[:axis], slice(None), *slab[axis:])
        yield source[index], result[index]


def upload(array: np.ndarray) -> Any:
    """A C-ordered copy of a host array on the device, made by all the lanes at once."""
    copy = cupy.empty(array.shape, array.dtype)
    _in_lanes(array, copy, to_device=True)
    return copy


def download(array: Any, out: np.ndarray) -> None:
    """Copy a device array into a host array of its shape and dtype, by all the lanes at once."""
    _in_lanes(out, cupy.ascontiguousarray(array), to_device=False)


def _in_lanes(host: np.ndarray, device: Any, to_device: bool) -> None:
    lanes, host = arena.current(), np.atleast_1d(host)
    parts = [host[slab] for slab in slabs(host.shape, _batch_bytes(host.nbytes) // host.itemsize)] if host.size else []
    offsets = np.cumsum([0, *(part.nbytes for part in parts)]).tolist()
    # The lanes' streams don't wait for the caller's, which may still be writing or reading this memory.
    cupy.cuda.get_current_stream().synchronize()

    def move(n: int) -> None:
        with lanes.lane() as lane:
            if to_device:
                lane.upload([parts[n]], device.data.ptr + offsets[n])
                lane.stream.synchronize()
            else:
                lane.download(device.data.ptr + offsets[n], [parts[n]])

    threads.for_each(move, range(len(parts)))
