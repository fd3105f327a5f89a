"""Take blocks of bare values through every step: to new levels, to Cartesian components, across, and back.

A block is a variable, a slab of one from a file, or a Dask chunk, with its horizontal axes as one.
"""

import math
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np

from remapgpu.engines import choice, dispatch, ops
from remapgpu.engines.arrays import as_array, copy_into, is_on_device, module_of, to_host, working_dtype
from remapgpu.engines.cpu.engine import empty
from remapgpu.engines.pairs import Pair
from remapgpu.grids.frames import Frames
from remapgpu.runtime import cache
from remapgpu.runtime.slabs import slabs
from remapgpu.steps.vertical import checks, columns, ecmwf
from remapgpu.steps.vertical.columns import Coordinate, Search
from remapgpu.weights.recipe import Recipe

# What lies between two steps should still be in the last-level cache, yet fill the CPU engine's vectors.
_BETWEEN_BYTES = 24 << 20
_LEAST_ROWS = 16
_BETWEEN_DEVICE_BYTES = 1 << 30
_KEPT_BYTES = 64 << 20
_SMALL_BYTES = 1 << 20
# A mean of squares less a squared mean can be a little below zero.
_ROUNDING_OF_VARIANCES = 0.01

_ALL_OUTSIDE = (
    "None of the new levels lies within any column of the data, or of one chunk of it, so fields are all NaN there. "
    "Check the levels, and that the source's pressures or heights are absolute values with the right units attribute."
)

_HOST = nullcontext()
_local = threading.local()


class Steps(NamedTuple):
    axis: int
    level_axis: int | None = None
    picks_level: bool = False
    """For flags, which take the nearest level."""
    underground: ecmwf.Quantity | None = None
    component_axis: int | None = None
    """Where one array holds both east and north."""
    may_be_magnitudes: bool = False
    """For a pair that was found by its names alone, which a variance or a square inherits."""


class Block(NamedTuple):
    steps: Steps
    values: tuple[Any, ...]
    """One array, or a vector's east and north."""
    outs: tuple[Any, ...]
    """Where each result goes. An array that only goes across may have None."""
    frames: Frames | None = None
    places: Any = None
    ground: tuple[Any, ...] = ()
    """The arguments of `ecmwf.Ground.under`."""


def locate(search: Search, axis: int, backend: str, *terms: Any) -> Any:
    """The places for a coordinate of field * scale + offset * unit, from those four and any limits."""
    terms = tuple(map(as_array, terms))
    if not any(map(is_on_device, terms)):
        if not search.rises:
            checks.check_pressures(axis, *terms)
        checks.check_order(axis, terms[0])
    engine = choice.choose(backend, terms)
    is_one_column = all(each.size == each.shape[axis] and not is_on_device(each) for each in terms)
    with _device_of(terms[0]):
        field, scale, offset, unit, *limits = (_moved(each, "cpu" if is_one_column else engine) for each in terms)
        places = columns.locate(search, Coordinate(field, offset * unit, scale, *limits), axis)
        # Looking at device memory would make the call wait for it.
        if not is_on_device(places) and places.size and np.isnan(places.flat[-1]) and np.isnan(places).all():
            warnings.warn(_ALL_OUTSIDE, stacklevel=2)
        return _moved(places, engine)


def allocate(shape: tuple[int, ...], dtype: np.dtype, like: Any) -> Any:
    with _device_of(like):
        return (module_of(like).empty if is_on_device(like) else empty)(shape, dtype)


def remap(recipe: Recipe, blocks: Sequence[Block], backend: str, min_valid: float) -> list[tuple[Any, ...]]:
    """The results of each block. Blocks that come together share the engines' vectors and transfers."""
    is_plain = [block.places is None and block.frames is None for block in blocks]
    jobs = [
        dispatch.Job(block.values[0], block.steps.axis, block.outs[0])
        for block, plain in zip(blocks, is_plain, strict=True)
        if plain
    ]
    results = iter(dispatch.remap(recipe, jobs, backend, min_valid))
    if not all(is_plain):
        _remap_in_steps(recipe, [block for n, block in enumerate(blocks) if not is_plain[n]], backend, min_valid)
    return [(next(results),) if plain else block.outs for block, plain in zip(blocks, is_plain, strict=True)]


class _Scratch:
    """Host memory for what lies between steps. Fresh pages would cost more than the arithmetic does."""

    def __init__(self) -> None:
        self.buffers: dict[int, np.ndarray] = {}
        self.taken = 0

    def empty(self, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        size, self.taken = math.prod(shape) * dtype.itemsize, self.taken + 1
        if len(self.buffers.get(self.taken, ())) <= size:
            self.buffers[self.taken] = empty((size + 1,), np.dtype(np.uint8))
        return self.buffers[self.taken][:size].view(dtype).reshape(shape)


def _remap_in_steps(recipe: Recipe, blocks: Sequence[Block], backend: str, min_valid: float) -> None:
    scratch = vars(_local).pop("scratch", None) or _Scratch()
    engine = choice.choose(backend, [block.values[0] for block in blocks])
    for batch in _batches(recipe, blocks, engine):
        scratch.taken, scalars = 0, []
        with _device_of(batch[0].values[0]):
            for block in batch:
                arrays = _on_new_levels(block, engine, min_valid, scratch)
                if block.frames:
                    dispatch.remap_pair(recipe, _pair(block, block.frames, arrays), min_valid)
                else:
                    scalars.append(dispatch.Job(arrays[0], block.steps.axis, block.outs[0]))
            _remap_scalars(recipe, scalars, engine, min_valid)
    if sum(map(len, scratch.buffers.values())) <= _KEPT_BYTES:
        _local.scratch = scratch


def _remap_scalars(recipe: Recipe, jobs: Sequence[dispatch.Job], engine: str, min_valid: float) -> None:
    if recipe.target.shape:
        direct = [job if job.out.dtype == job.array.dtype else job._replace(out=None) for job in jobs]
        results = dispatch.remap(recipe, direct, engine, min_valid)
    else:
        results = [job.array.squeeze(job.axis) for job in jobs]
    for job, result in zip(jobs, results, strict=True):
        copy_into(job.out, result)


def _batches(recipe: Recipe, blocks: Sequence[Block], engine: str) -> Iterator[list[Block]]:
    """Blocks cut up or put together, so that what lies between two steps has the size that suits the engine."""
    batch: list[Block] = []
    held = 0
    for block in blocks:
        steps, shape, size = block.steps, list(block.values[0].shape), block.outs[0].dtype.itemsize
        if steps.level_axis is None and (engine == "cpu" or is_on_device(block.values[0])):
            yield [block]
            continue
        row_bytes = recipe.n_source * size * len(block.values)
        if steps.level_axis is not None:
            shape[steps.level_axis] = block.places.shape[steps.level_axis]
        shape[steps.axis] = 1
        cut = min(axis for axis in (steps.axis, steps.level_axis, steps.component_axis) if axis is not None)
        rows = max(math.prod(shape[cut:]), 1)
        most = max((_BETWEEN_DEVICE_BYTES if engine == "cuda" else _BETWEEN_BYTES) // row_bytes, _LEAST_ROWS)
        pieces = list(slabs(shape[:cut], most // rows))
        for slab in pieces:
            size = rows * row_bytes * math.prod(each.stop - each.start for each in slab)
            is_elsewhere = batch and _device_of(block.values[0]) != _device_of(batch[0].values[0])
            if batch and (held + size > most * row_bytes or is_elsewhere):
                yield batch
                batch, held = [], 0
            batch.append(_part(block, slab) if len(pieces) > 1 else block)
            held += size
    if batch:
        yield batch


def _part(block: Block, slab: tuple[slice, ...]) -> Block:
    def cut(array: Any) -> Any:
        return array[
            tuple(each if length != 1 else slice(None) for each, length in zip(slab, array.shape, strict=False))
        ]

    values, outs, ground = (tuple(map(cut, arrays)) for arrays in (block.values, block.outs, block.ground))
    return block._replace(
        values=values, outs=outs, ground=ground, places=None if block.places is None else cut(block.places)
    )


def _on_new_levels(block: Block, engine: str, min_valid: float, scratch: _Scratch) -> list[Any]:
    arrays, axis = [_moved(each, engine) for each in block.values], block.steps.level_axis
    make = module_of(arrays[0]).empty if engine == "cuda" else scratch.empty
    return arrays if axis is None else [_on_levels(each, block, axis, engine, min_valid, make) for each in arrays]


def _pair(block: Block, frames: Frames, arrays: Sequence[Any]) -> Pair:
    axis, component_axis = block.steps.axis, block.steps.component_axis
    dtype, arrays = working_dtype(np.result_type(*(each.dtype for each in arrays))), _components(arrays, component_axis)
    if component_axis is not None and component_axis > axis:
        component_axis += len(frames.target.shape) - 1
    xp, device = module_of(arrays[0]), getattr(_device_of(arrays[0]), "id", None)
    forward, backward, witnesses = cache.shared.get(
        (frames.token, dtype, device), lambda: [xp.asarray(each) for each in frames.build(dtype)]
    )
    unmixed = _are_magnitudes(arrays, axis, witnesses if block.steps.may_be_magnitudes else witnesses[:, :0])
    return Pair(arrays, axis, _components(block.outs, component_axis), forward, backward, unmixed)


def _are_magnitudes(pair: Sequence[Any], axis: int, witnesses: Any) -> Any:
    """For each row, whether both are positive all round the poles, as variances are. A flow across one never is."""
    xp, shape = module_of(pair[0]), pair[0].shape
    if not witnesses.size:
        return xp.zeros(shape[:axis] + shape[axis + 1 :], bool)
    seen = xp.stack([each[(slice(None),) * axis + (witnesses,)] for each in pair])
    # Missing values, NaN or fill, count as zero.
    seen = xp.where(seen < ops.LEAST_FILL, seen, 0)
    least_peak, lowest = seen.max(axis + 2).min((0, axis + 1)), seen.min((0, axis + 1, axis + 2))
    return xp.ascontiguousarray(least_peak * _ROUNDING_OF_VARIANCES > xp.maximum(-lowest, 0))


def _on_levels(values: Any, block: Block, axis: int, engine: str, min_valid: float, make: Any) -> Any:
    places = _moved(block.places, engine)
    if block.steps.picks_level:
        places = module_of(places).rint(places).clip(0, values.shape[axis] - 1)
    result = columns.sample(values, places, axis, min_valid, make)
    if block.steps.underground:
        ground = ecmwf.Ground.under(axis, *(_moved(as_array(each), engine) for each in block.ground))
        block.steps.underground.fill(result, ground, axis)
    return result


def _components(arrays: Sequence[Any], axis: int | None) -> list[Any]:
    return list(arrays) if axis is None else [arrays[0][(slice(None),) * axis + (slice(n, n + 1),)] for n in (0, 1)]


def _device_of(array: Any) -> Any:
    return array.device if is_on_device(array) else _HOST


def _moved(array: Any, engine: str) -> Any:
    if engine == "cpu":
        return to_host(array)
    if is_on_device(array):
        return array
    import cupy

    from remapgpu.engines.cuda import pipeline

    array = array.astype(working_dtype(array.dtype), copy=False)
    return cupy.asarray(array) if array.nbytes < _SMALL_BYTES else pipeline.upload(array)
