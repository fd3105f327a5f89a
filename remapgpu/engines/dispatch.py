"""The way into the engines: bring arrays to a form that they take, choose one, and allocate the results."""

import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from remapgpu.engines import choice
from remapgpu.engines.arrays import is_on_device, module_of, to_host
from remapgpu.engines.cpu import engine as cpu
from remapgpu.errors import RemapError
from remapgpu.runtime import cache, memory
from remapgpu.weights.model import ABSENT
from remapgpu.weights.recipe import Recipe


class Job(NamedTuple):
    """An array, in host or device memory, with its source columns along `axis`."""

    array: Any
    axis: int
    out: Any = None
    """Where to put the result. It may be in host memory while `array` is on the device."""


def covers_target(recipe: Recipe) -> bool:
    """Whether complete data gives a complete result."""
    return cache.shared.get(
        ("covers", recipe.token), lambda: bool(recipe.build(np.dtype("f4")).columns.min() != ABSENT)
    )


def result_dtype(recipe: Recipe, dtype: np.dtype) -> np.dtype:
    """The input's type, except that whole numbers become doubles where they are averaged or may be NaN."""
    if dtype.kind in "iub" and (recipe.method != "nearest" or not covers_target(recipe)):
        return np.dtype(np.float64)
    if dtype.kind not in "iubf" and (recipe.method != "nearest" or not covers_target(recipe)):
        raise RemapError(
            f"Values of type {dtype} can only be remapped by method='nearest', onto targets that the source "
            "covers. Convert them to real numbers, or leave them out."
        )
    return dtype.newbyteorder("=")


def result_shape(recipe: Recipe, shape: tuple[int, ...], axis: int) -> tuple[int, ...]:
    return (*shape[:axis], *recipe.target.shape, *shape[axis + 1 :])


def remap(recipe: Recipe, jobs: Sequence[Job], backend: str, min_valid: float) -> list[Any]:
    """The result of each job. Jobs that come together share vectors on the CPU and transfers on the GPU."""
    for job in jobs:
        _check(recipe, job)
    results: list[Any] = [None] * len(jobs)
    by_dtype: dict[np.dtype, list[int]] = {}
    for n, job in enumerate(jobs):
        dtype = result_dtype(recipe, job.array.dtype)
        if dtype.kind == "f":
            by_dtype.setdefault(np.dtype("f4" if dtype.itemsize <= 4 else "f8"), []).append(n)
        else:
            results[n] = _deliver(_pick(recipe, job), job, dtype)
    for dtype, numbers in by_dtype.items():
        alike = [jobs[n] for n in numbers]
        engine = choice.choose(backend, [job.array for job in alike], math.prod(recipe.target.shape) / recipe.n_source)
        for n, result in zip(numbers, _remap_floats(recipe, alike, dtype, engine, min_valid), strict=True):
            results[n] = _deliver(result, jobs[n], result_dtype(recipe, jobs[n].array.dtype))
    return results


def _check(recipe: Recipe, job: Job) -> None:
    array, axis, out = job
    if array.shape[axis] != recipe.n_source:
        matching = [n for n, length in enumerate(array.shape) if length == recipe.n_source]
        raise RemapError(
            f"The source grid has {recipe.n_source:,} columns, but axis {axis} of an array of shape {array.shape} "
            f"has {array.shape[axis]:,}. " + (f"Pass axis={matching[0]}." if matching else "Pass data on that grid.")
        )
    shape, dtype = result_shape(recipe, array.shape, axis), result_dtype(recipe, array.dtype)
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


def _pick(recipe: Recipe, job: Job) -> Any:
    """Integers, dates and text hold no fill values that we know, so picking is only indexing."""
    columns = cache.shared.get(("picks", recipe.token), lambda: recipe.build(np.dtype("f4")).columns)
    xp = module_of(job.array)
    return xp.take(job.array, xp.asarray(columns.reshape(recipe.target.shape)), axis=job.axis)


def _deliver(result: Any, job: Job, dtype: np.dtype) -> Any:
    if job.out is None:
        result = module_of(job.array).asarray(result) if is_on_device(job.array) else result
        return result.astype(dtype, copy=False)
    if result is not job.out:
        job.out[...] = module_of(job.out).asarray(result) if is_on_device(job.out) else to_host(result)
    return job.out


def _remap_floats(
    recipe: Recipe, jobs: Sequence[Job], dtype: np.dtype, engine: Literal["cpu", "cuda"], min_valid: float
) -> list[Any]:
    results, work = [], []
    for array, axis, out in jobs:
        array = (to_host(array) if engine == "cpu" else array).astype(dtype, copy=False)
        if _takes_result(out, array, engine):
            result, order = out, list(range(array.ndim))
        else:
            result, order = _allocate(recipe, array, axis)
        results.append(result)
        if result.size:
            rank = len(recipe.target.shape)
            flat = result.reshape(*array.shape[:axis], -1, *result.shape[axis + rank :])
            work.append((array.transpose(order), flat.transpose(order), order.index(axis)))
    if work and engine == "cpu":
        cpu.apply(recipe, work, min_valid)
    elif work:
        from remapgpu.engines.cuda.engine import apply

        apply(recipe, work, min_valid)
    return results


def _takes_result(out: Any, array: Any, engine: str) -> bool:
    """Whether an engine can write straight into `out`."""
    if out is None or out.dtype != array.dtype or not out.flags.c_contiguous:
        return False
    if is_on_device(out) != is_on_device(array):
        return engine == "cuda"
    return not (is_on_device(out) and engine == "cpu") and not module_of(out).may_share_memory(out, array)


def _allocate(recipe: Recipe, array: Any, axis: int) -> tuple[Any, list[int]]:
    """A result whose axes lie in memory as the input's do, so that a transposed view costs nothing; and that order."""
    order = list(range(array.ndim))
    if not array.flags.c_contiguous and 0 not in array.strides:
        order.sort(key=lambda n: -abs(array.strides[n]))
    shape = [math.prod(recipe.target.shape) if n == axis else array.shape[n] for n in order]
    empty = module_of(array).empty if is_on_device(array) else cpu.empty
    flat = empty(tuple(shape), array.dtype).transpose([order.index(n) for n in range(array.ndim)])
    return flat.reshape(result_shape(recipe, array.shape, axis)), order
