"""Remap on the GPU, wherever the source and the result are kept."""

import math
from collections.abc import Sequence
from typing import Any

import cupy

from remapgpu.engines.arrays import Array, copy_into, is_on_device
from remapgpu.engines.cuda import arena, pipeline
from remapgpu.engines.cuda.pipeline import Work
from remapgpu.engines.cuda.plan import plan
from remapgpu.engines.jobs import Job
from remapgpu.engines.pairs import Pair
from remapgpu.errors import TooLargeError
from remapgpu.weights.recipe import Recipe


def apply(recipe: Recipe, work: Sequence[Work], min_valid: float) -> None:
    """Results on the device are queued on the caller's stream. Results on the host are complete on return."""
    on_host = []
    for source, result, axis in work:
        if is_on_device(source) or is_on_device(result):
            with (source if is_on_device(source) else result).device:
                _on_device(recipe, source, result, axis, min_valid)
        else:
            on_host.append((source, result, axis))
    if on_host:
        _through_device(recipe, on_host, min_valid)


def launch(recipe: Recipe, job: Job, min_valid: float) -> Array:
    """Queue a job whose arrays are on the device, in C order and of a kernel's type. Gives its result."""
    source, axis, result = job
    before, after = source.shape[:axis], source.shape[axis + 1 :]
    with source.device:  # type: ignore[attr-defined]
        if result is None:
            result = cupy.empty((*before, *recipe.target.shape, *after), source.dtype)
        levels = math.prod(after)
        plan(recipe, source.dtype, levels).launch(source, result, math.prod(before) * levels, levels, min_valid)
    return result


def apply_to_pair(recipe: Recipe, pair: Pair, min_valid: float) -> None:
    """The pair is on the current device, and its outs have their target's axes as one."""
    sources = [cupy.ascontiguousarray(each) for each in pair.arrays]
    written = [out if out.flags.c_contiguous else cupy.empty(out.shape, out.dtype) for out in pair.outs]
    n_rows, levels = sources[0].size // recipe.n_source, math.prod(sources[0].shape[pair.axis + 1 :])
    chosen = plan(recipe, pair.forward.dtype, levels, is_pair=True)
    chosen.launch_pair(pair._replace(arrays=sources, outs=written), n_rows, levels, min_valid)
    for out, each in zip(pair.outs, written, strict=True):
        copy_into(out, each)


def _on_device(recipe: Recipe, source: Any, result: Any, axis: int, min_valid: float) -> None:
    source = cupy.ascontiguousarray(source) if is_on_device(source) else pipeline.upload(source)
    in_place = is_on_device(result) and result.flags.c_contiguous
    written = result if in_place else cupy.empty(result.shape, result.dtype)
    launch(recipe, Job(source, axis, written), min_valid)
    if not is_on_device(result):
        pipeline.download(written, result)
    elif not in_place:
        result[...] = written


def _through_device(recipe: Recipe, work: Sequence[Work], min_valid: float) -> None:
    """Other programs share the device, so when it runs out of memory, work in less."""
    source, result, axis = work[0]
    row_bytes = (source.shape[axis] + result.shape[axis]) * source.itemsize
    device_bytes = max(pipeline.DEVICE_BYTES, row_bytes)
    while True:
        try:
            return pipeline.stream_through(recipe, work, min_valid, device_bytes)
        except (MemoryError, cupy.cuda.runtime.CUDARuntimeError) as error:
            if not isinstance(error, MemoryError) and "cudaErrorMemoryAllocation" not in str(error):
                raise
            arena.current().release()
            if device_bytes == row_bytes:
                raise TooLargeError(
                    f"The GPU is out of memory: {cupy.cuda.runtime.memGetInfo()[0] / 1e6:,.0f} MB are free, too "
                    "little for the weights and one row. Free some, or pass backend='cpu'."
                ) from error
            device_bytes = max(device_bytes // 4, row_bytes)
