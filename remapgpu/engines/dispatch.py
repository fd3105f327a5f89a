"""The way into the engines: bring arrays to a form that they take, and allocate the results."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from remapgpu.engines.arrays import (
    DOUBLE,
    SINGLE,
    Array,
    copy_into,
    device_of,
    empty_in_order,
    is_on_device,
    memory_order,
    module_of,
    to_host,
    working_dtype,
)
from remapgpu.engines.choice import Engine
from remapgpu.engines.cpu import engine as cpu
from remapgpu.engines.jobs import Job, stacked, stacks_of, unstacked
from remapgpu.engines.pairs import Pair
from remapgpu.engines.reduction import cpu as wide_on_cpu
from remapgpu.errors import RemapError
from remapgpu.runtime import cache, memory, threads
from remapgpu.weights.model import ABSENT
from remapgpu.weights.recipe import Recipe

_PICKS_A_TASK = 1 << 20


def covers_target(recipe: Recipe) -> bool:
    """True if complete data gives a complete result."""
    if recipe.source.covers_globe:
        return True
    return cache.shared.get(("covers", recipe.token), lambda: bool(_columns(recipe).min() != ABSENT))


def has_negative_weights(recipe: Recipe) -> bool:
    """Those of a monotone map that are a rounding error below zero don't count."""
    return cache.shared.get(("signed", recipe.token), lambda: bool(recipe.build(np.dtype("f4")).values.min() < -1e-7))


def _columns(recipe: Recipe) -> np.ndarray:
    return cache.shared.get(("columns", recipe.token), lambda: recipe.build(np.dtype("f4")).columns)


def result_dtype(recipe: Recipe, dtype: np.dtype) -> np.dtype:
    """The input's type, except that whole numbers become doubles where they are averaged or may be NaN."""
    if dtype.kind in "iub" and (not (recipe.method.picks and covers_target(recipe))):
        return np.dtype(np.float64)
    if dtype.kind not in "iubf" and not (recipe.method.picks and (dtype.kind in "mM" or covers_target(recipe))):
        raise RemapError(
            f"Values of type {dtype} can only be remapped by method='nearest', onto targets that the source "
            "covers. Convert them to real numbers, or leave them out."
        )
    return dtype if dtype.isnative else dtype.newbyteorder("=")


def result_shape(recipe: Recipe, shape: tuple[int, ...], axis: int) -> tuple[int, ...]:
    return (*shape[:axis], *recipe.target.shape, *shape[axis + 1 :])


def allocate(shape: tuple[int, ...], dtype: np.dtype, like: Array) -> Array:
    """An array for a result, in the memory that `like` is in."""
    if not is_on_device(like):
        return cpu.empty(shape, dtype)
    with device_of(like):
        return module_of(like).empty(shape, dtype)


def remap(recipe: Recipe, jobs: Sequence[Job], engine: Engine, min_valid: float) -> list[Array]:
    """The result of each job. Jobs that come together share vectors on the CPU and transfers on the GPU."""
    if not jobs:
        return []
    stacks = stacks_of(recipe, jobs)
    if len(stacks) == len(jobs):
        return _remap_each(recipe, jobs, engine, min_valid)
    merged = [jobs[numbers[0]] if len(numbers) == 1 else stacked([jobs[n] for n in numbers]) for numbers in stacks]
    results: dict[int, Array] = {}
    for numbers, result in zip(stacks, _remap_each(recipe, merged, engine, min_valid), strict=True):
        results.update(zip(numbers, unstacked(result, len(numbers)), strict=True))
    return [results[n] for n in range(len(jobs))]


def _needs_only_a_launch(recipe: Recipe, job: Job) -> bool:
    """A GPU remaps a field in less time than Python takes over the general case, so the usual one is told apart."""
    array, axis, out = job
    if type(array).__module__ != "cupy" or array.dtype not in (SINGLE, DOUBLE) or not array.flags.c_contiguous:
        return False
    if array.shape[axis] != recipe.n_source or not array.size:
        return False
    if out is None:
        return True
    return (
        is_on_device(out) and out.shape == result_shape(recipe, array.shape, axis) and _takes_result(out, array, "cuda")
    )


def _remap_each(recipe: Recipe, jobs: Sequence[Job], engine: Engine, min_valid: float) -> list[Array]:
    if engine == "cuda" and all(_needs_only_a_launch(recipe, job) for job in jobs):
        from remapgpu.engines.cuda import engine as cuda

        return [cuda.launch(recipe, job, min_valid) for job in jobs]
    dtypes = [result_dtype(recipe, job.array.dtype) for job in jobs]
    for job, dtype in zip(jobs, dtypes, strict=True):
        _check(recipe, job, dtype)
    results: dict[int, Array] = {}
    by_precision: dict[np.dtype, list[int]] = {}
    for n, dtype in enumerate(dtypes):
        if dtype.kind == "f":
            by_precision.setdefault(working_dtype(dtype), []).append(n)
        else:
            results[n] = _pick(recipe, jobs[n])
    for precision, numbers in by_precision.items():
        remapped = _remap_floats(recipe, [jobs[n] for n in numbers], precision, engine, min_valid)
        results.update(zip(numbers, remapped, strict=True))
    return [_deliver(results[n], job, dtypes[n]) for n, job in enumerate(jobs)]


def remap_pair(recipe: Recipe, pair: Pair, min_valid: float) -> None:
    """Fill the pair's outs, which may be anywhere and of any float type, by the engine of its arrays."""
    (first, _), axis, dtype = pair.arrays, pair.axis, pair.forward.dtype
    if not first.size:
        return
    xp, arrays = module_of(first), [each.astype(dtype, copy=False) for each in pair.arrays]
    if arrays[0].strides != arrays[1].strides:
        arrays = [xp.ascontiguousarray(each) for each in arrays]
    are_direct = all(out.dtype == dtype and is_on_device(out) == is_on_device(first) for out in pair.outs)
    results = pair.outs if are_direct else [xp.empty(out.shape, dtype) for out in pair.outs]
    flat = [each.reshape(*first.shape[:axis], -1, *first.shape[axis + 1 :]) for each in results]
    if is_on_device(first):
        from remapgpu.engines.cuda.engine import apply_to_pair

        apply_to_pair(recipe, pair._replace(arrays=arrays, outs=flat), min_valid)
    else:
        cpu.apply_to_pair(recipe, pair._replace(arrays=arrays, outs=flat), min_valid)
    for out, result in zip(pair.outs, results, strict=True):
        copy_into(out, result)


def _check(recipe: Recipe, job: Job, dtype: np.dtype) -> None:
    array, axis, out = job
    if array.shape[axis] != recipe.n_source:
        matching = [n for n, length in enumerate(array.shape) if length == recipe.n_source]
        raise RemapError(
            f"The source grid has {recipe.n_source:,} columns, but axis {axis} of an array of shape {array.shape} "
            f"has {array.shape[axis]:,}. " + (f"Pass axis={matching[0]}." if matching else "Pass data on that grid.")
        )
    shape = result_shape(recipe, array.shape, axis)
    if out is None:
        if not is_on_device(array):
            require_memory(math.prod(shape) * dtype.itemsize)
    elif out.shape != shape or out.dtype != dtype:
        raise RemapError(
            f"`out` has shape {out.shape} and dtype {out.dtype}, but the result has shape {shape} and dtype "
            f"{dtype}. Allocate it with those, or leave it out."
        )
    elif isinstance(out, np.ndarray) and not out.flags.writeable:
        raise RemapError("`out` is read-only. Pass a writable array, or leave it out.")


def require_memory(size: int) -> None:
    memory.require(size, "The result", "Choose a coarser target, fewer fields, or Dask chunks.")


def _pick(recipe: Recipe, job: Job) -> Array:
    """Integers, dates and text hold no fill values that we know, so picking is only indexing."""
    (array, axis, _), columns = job, _columns(recipe)
    if is_on_device(array):
        return array.take(module_of(array).asarray(columns.reshape(recipe.target.shape)), axis)
    rows = np.ascontiguousarray(array).reshape(
        math.prod(array.shape[:axis]), recipe.n_source, math.prod(array.shape[axis + 1 :])
    )
    result = np.empty((len(rows), len(columns), rows.shape[2]), array.dtype)
    # The default mode would check every index, and write through a buffer.
    threads.for_spans(
        lambda span: rows[span].take(columns, 1, result[span], mode="clip"),
        len(rows),
        max(_PICKS_A_TASK // max(result[:1].size, 1), 1),
    )
    if result.dtype.kind in "mM":
        result[:, columns == ABSENT] = "NaT"
    return result.reshape(result_shape(recipe, array.shape, axis))


def _deliver(result: Array, job: Job, dtype: np.dtype) -> Array:
    if job.out is None:
        if type(result) is type(job.array) and result.dtype == dtype:
            return result
        return module_of(job.array).asarray(result).astype(dtype, copy=False)
    copy_into(job.out, result)
    return job.out


def _remap_floats(
    recipe: Recipe, jobs: Sequence[Job], dtype: np.dtype, engine: Engine, min_valid: float
) -> list[Array]:
    results, work = [], []
    for array, axis, out in jobs:
        array = (to_host(array) if engine == "cpu" else array).astype(dtype, copy=False)
        if out is not None and _takes_result(out, array, engine):
            result, order = out, list(range(array.ndim))
        else:
            result, order = _allocate(recipe, array, axis)
        results.append(result)
        if result.size:
            rank = len(recipe.target.shape)
            flat = result.reshape(*array.shape[:axis], -1, *result.shape[axis + rank :])
            is_in_order = order == sorted(order)
            work.append(
                (array, flat, axis)
                if is_in_order
                else (array.transpose(order), flat.transpose(order), order.index(axis))
            )
    if work:
        _engine_for(recipe, engine)(recipe, work, min_valid)
    return results


def _engine_for(recipe: Recipe, engine: Engine) -> Callable[[Recipe, Sequence[tuple[Array, Array, int]], float], None]:
    if engine == "cpu":
        return wide_on_cpu.apply if recipe.method.reduces else cpu.apply
    from remapgpu.engines.cuda import engine as cuda

    return cuda.apply


def _takes_result(out: Array, array: Array, engine: Engine) -> bool:
    """True if an engine can write straight into `out`."""
    if out.dtype != array.dtype or not out.flags.c_contiguous:
        return False
    if is_on_device(out) != is_on_device(array):
        return engine == "cuda"
    return not (is_on_device(out) and engine == "cpu") and not module_of(out).may_share_memory(out, array)


def _allocate(recipe: Recipe, array: Array, axis: int) -> tuple[Array, list[int]]:
    """A result whose axes lie in memory as the input's do, and that order."""
    order, shape = memory_order(array), list(array.shape)
    empty = module_of(array).empty if is_on_device(array) else cpu.empty
    if order == sorted(order):
        return empty(result_shape(recipe, array.shape, axis), array.dtype), order
    shape[axis] = math.prod(recipe.target.shape)
    flat = empty_in_order(empty, shape, array.dtype, order)
    return flat.reshape(result_shape(recipe, array.shape, axis)), order
