"""Take blocks of bare values through their steps. All three executors end here.

A block is the arrays of one task: whole, or for one slab of a file, or for one Dask chunk.
"""

import itertools
import math
import threading
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from remapgpu.engines import dispatch
from remapgpu.engines.arrays import Array, copy_into, device_of, is_on_device, module_of, moved_to
from remapgpu.engines.choice import Engine
from remapgpu.engines.cpu.engine import empty
from remapgpu.runtime.slabs import slabs
from remapgpu.runtime.threads import spans
from remapgpu.steps.model import Step, Steps, Workspace
from remapgpu.weights.recipe import Recipe

# What lies between two steps should still be in the last-level cache, yet fill the CPU engine's vectors.
_BETWEEN_BYTES = 24 << 20
_LEAST_ROWS = 16
_BETWEEN_DEVICE_BYTES = 1 << 30
_KEPT_BYTES = 64 << 20
_SMALL_BYTES = 512 << 10

_local = threading.local()


class Block(NamedTuple):
    steps: Steps
    values: tuple[Array, ...]
    """One array, or a vector's east and north."""
    auxiliaries: tuple[tuple[Array, ...], ...]
    """What else each step takes."""
    dtypes: tuple[np.dtype, ...]
    """Those of the results."""
    outs: tuple[Array, ...] = ()
    """Where the results go. Without them, new arrays are made."""

    def shape(self) -> list[int]:
        """That of the values, once they are repeated along any axis that only an auxiliary array varies on."""
        shape = list(self.values[0].shape)
        if 1 not in shape:
            return shape
        fixed = self.steps.axis, *self.steps.whole_axes
        for array in (each for step in self.auxiliaries for each in step):
            for axis, length in enumerate(array.shape):
                if shape[axis] == 1 and axis not in fixed:
                    shape[axis] = length
        return shape

    def shape_for_weights(self) -> list[int]:
        """The same after the steps that come before the weights."""
        new_lengths = dict(self.steps.new_lengths)
        return [new_lengths.get(axis, length) for axis, length in enumerate(self.shape())]

    def result_shape(self, recipe: Recipe) -> tuple[int, ...]:
        return dispatch.result_shape(recipe, tuple(self.shape_for_weights()), self.steps.axis)


def run(recipe: Recipe, blocks: Sequence[Block], engine: Engine, min_valid: float) -> list[tuple[Array, ...]]:
    """The results of each block. Blocks that come together share the engines' vectors and transfers."""
    are_plain = [block.steps.are_horizontal_only for block in blocks]
    jobs = [
        dispatch.Job(block.values[0], block.steps.axis, *block.outs)
        for block, is_plain in zip(blocks, are_plain, strict=True)
        if is_plain
    ]
    plain_results = iter(dispatch.remap(recipe, jobs, engine, min_valid))
    others = [block for block, is_plain in zip(blocks, are_plain, strict=True) if not is_plain]
    other_results = iter(_run_stacked(recipe, others, engine, min_valid) if others else ())
    return [(next(plain_results),) if is_plain else next(other_results) for is_plain in are_plain]


def _run_stacked(recipe: Recipe, blocks: list[Block], engine: Engine, min_valid: float) -> list[tuple[Array, ...]]:
    """Small fields with the same steps go through them as one array.

    A land file has hundreds. One at a time, two threads spent longer on handing over the GIL than on the arithmetic.
    """
    if not any(block.steps.after for block in blocks):
        ready = [_ready(recipe, block) for block in blocks]
        _run_in_steps(recipe, ready, engine, min_valid)
        return [block.outs for block in ready]
    alike: dict[Hashable, list[int]] = {}
    for n, block in enumerate(blocks):
        alike.setdefault(_stacking_key(recipe, block) or n, []).append(n)
    stacks = [numbers[span] for numbers in alike.values() for span in spans(len(numbers), _LEAST_ROWS)]
    ready = [_ready(recipe, _stacked([blocks[n] for n in numbers])) for numbers in stacks]
    _run_in_steps(recipe, ready, engine, min_valid)
    results = {}
    for numbers, block in zip(stacks, ready, strict=True):
        for place, n in enumerate(numbers):
            results[n] = block.outs if len(numbers) == 1 else (block.outs[0][place : place + 1],)
    return [results[n] for n in range(len(blocks))]


def _stacking_key(recipe: Recipe, block: Block) -> Hashable:
    """The same for blocks that can be joined along their first axis, which has length 1. None for any other."""
    steps, first = block.steps, block.values[0]
    arrays = [first, *itertools.chain(*block.auxiliaries)]
    if block.outs or not steps.after or steps.turning or 0 in (steps.axis, *steps.whole_axes):
        return None
    if any(type(each) is not np.ndarray or len(each) != 1 for each in arrays):
        return None
    if first.nbytes * (1 + recipe.n_target / recipe.n_source) > _SMALL_BYTES:
        return None
    auxiliaries = tuple((each.__array_interface__["data"], each.shape, each.strides) for each in arrays[1:])
    return steps, first.shape, first.dtype, block.dtypes, auxiliaries


def _stacked(blocks: list[Block]) -> Block:
    if len(blocks) == 1:
        return blocks[0]
    return blocks[0]._replace(values=(np.concatenate([block.values[0] for block in blocks]),))


def _ready(recipe: Recipe, block: Block) -> Block:
    """The block with its values at their full shape, and with somewhere for its results to go."""
    shape, first = tuple(block.shape()), block.values[0]
    values = [each if each.shape == shape else module_of(each).broadcast_to(each, shape) for each in block.values]
    result_shape = block.result_shape(recipe)
    outs = block.outs or [dispatch.allocate(result_shape, dtype, first) for dtype in block.dtypes]
    return Block(block.steps, tuple(values), block.auxiliaries, block.dtypes, tuple(outs))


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


def _run_in_steps(recipe: Recipe, blocks: Sequence[Block], engine: Engine, min_valid: float) -> None:
    scratch = vars(_local).pop("scratch", None) or _Scratch()
    workspace = Workspace(engine, min_valid, scratch.empty if engine == "cpu" else _empty_on_device)
    for batch in _batches(recipe, blocks, engine):
        scratch.taken = 0
        with device_of(batch[0].values[0]):
            _run_batch(recipe, batch, workspace)
    if sum(map(len, scratch.buffers.values())) <= _KEPT_BYTES:
        _local.scratch = scratch


def _empty_on_device(shape: tuple[int, ...], dtype: np.dtype) -> Array:
    import cupy

    return cupy.empty(shape, dtype)


def _run_batch(recipe: Recipe, batch: list[Block], workspace: Workspace) -> None:
    scalars: list[dispatch.Job] = []
    remapped = []
    for block in batch:
        steps, n_turned = block.steps, len(block.values) if block.steps.turning else 0
        arrays = [moved_to(workspace.engine, each) for each in block.values]
        arrays = _apply(block, steps.before, block.auxiliaries, arrays, workspace)
        outs = _outs_for_weights(recipe, block, arrays, workspace)
        if steps.turning:
            steps.turning.remap(recipe, arrays[:n_turned], steps.axis, outs[:n_turned], workspace.min_valid)
        scalars += [dispatch.Job(arrays[n], steps.axis, outs[n]) for n in range(n_turned, len(arrays))]
        remapped.append(outs)
    if recipe.target.shape or recipe.method.reduces:
        dispatch.remap(recipe, scalars, workspace.engine, workspace.min_valid)
    else:
        for array, axis, out in scalars:
            assert out is not None
            copy_into(out, array.squeeze(axis))
    for block, arrays in zip(batch, remapped, strict=True):
        _finish(recipe, block, arrays, workspace)


def _outs_for_weights(recipe: Recipe, block: Block, arrays: list[Array], workspace: Workspace) -> list[Array]:
    """The block's own outs, unless a later step or a change of type needs the results somewhere else first."""
    fit = len(arrays) == len(block.outs) and (block.steps.turning or arrays[0].dtype == block.outs[0].dtype)
    if block.steps.after:
        # Later steps work in place, on a view in which the target's axes are one.
        fit = fit and workspace.engine == "cpu" and all(_suits_steps(out, arrays[0]) for out in block.outs)
    if fit:
        return list(block.outs)
    return [workspace.empty(dispatch.result_shape(recipe, each.shape, block.steps.axis), each.dtype) for each in arrays]


def _suits_steps(out: Array, like: Array) -> bool:
    return type(out) is np.ndarray and out.flags.c_contiguous and out.dtype == like.dtype


def _finish(recipe: Recipe, block: Block, arrays: list[Array], workspace: Workspace) -> None:
    """Run the steps after the weights, for which the target's axes are one, and deliver the results."""
    steps, results = block.steps, arrays
    if steps.after:
        axis, rank, n_target = steps.axis, len(recipe.target.shape), recipe.n_target
        views = [each.reshape(*each.shape[:axis], n_target, *each.shape[axis + rank :]) for each in arrays]
        results = _apply(block, steps.after, block.auxiliaries[len(steps.before) :], views, workspace)
        results = [
            array if result is view else result for result, view, array in zip(results, views, arrays, strict=False)
        ]
    for out, result in zip(block.outs, results, strict=True):
        copy_into(out, result if result.shape == out.shape else result.reshape(out.shape))


def _apply(
    block: Block,
    steps: Sequence[Step],
    auxiliaries: Sequence[tuple[Array, ...]],
    arrays: list[Array],
    workspace: Workspace,
) -> list[Array]:
    workspace = workspace._replace(n_fields=len(block.values))
    for step, own in zip(steps, auxiliaries, strict=False):
        arrays = step.apply(arrays, [moved_to(workspace.engine, each) for each in own], workspace)
    return arrays


def _batches(recipe: Recipe, blocks: Sequence[Block], engine: Engine) -> Iterator[list[Block]]:
    """Blocks cut up or put together, so that what lies between two steps has the size that suits the engine."""
    batch: list[Block] = []
    held = 0
    for block in blocks:
        steps, first = block.steps, block.values[0]
        if not (steps.before or steps.after) and (engine == "cpu" or is_on_device(first)):
            # The engine turns a vector as it goes, so nothing lies between steps.
            yield [block]
            continue
        shape = block.shape_for_weights()
        widest = max(shape[steps.axis], recipe.n_target if steps.after else 0)
        row_bytes, shape[steps.axis] = widest * block.dtypes[0].itemsize * len(block.values), 1
        n_cut = min((steps.axis, *steps.whole_axes))
        rows = max(math.prod(shape[n_cut:]), 1)
        most = max((_BETWEEN_DEVICE_BYTES if engine == "cuda" else _BETWEEN_BYTES) // row_bytes, _LEAST_ROWS)
        parts = list(slabs(shape[:n_cut], most // rows))
        for slab in parts:
            size = rows * row_bytes * math.prod(each.stop - each.start for each in slab)
            if batch and (held + size > most * row_bytes or device_of(first) != device_of(batch[0].values[0])):
                yield batch
                batch, held = [], 0
            batch.append(_part(block, slab) if len(parts) > 1 else block)
            held += size
    if batch:
        yield batch


def _part(block: Block, slab: tuple[slice, ...]) -> Block:
    def cut(arrays: tuple[Array, ...]) -> tuple[Array, ...]:
        return tuple(
            array[tuple(slice(None) if n == 1 else each for each, n in zip(slab, array.shape, strict=False))]
            for array in arrays
        )

    return block._replace(
        values=cut(block.values), auxiliaries=tuple(map(cut, block.auxiliaries)), outs=cut(block.outs)
    )
