"""Present arrays of any rank and axis order to a kernel as flat memory and four strides, without a transpose."""

import itertools
import math
import operator
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from remapgpu.engines.arrays import memory_order, module_of

RANK = 4


class Operand(NamedTuple):
    flat: Any
    steps: tuple[int, ...]
    """In elements: along each axis, then between levels. They are 0 where the array is broadcast."""


def operand(array: Any, level_axis: int, follows_levels: bool = False) -> Operand:
    """`follows_levels` is for an array with a value for each target, in a loop that runs over the targets too."""
    order = memory_order(array)
    dense = array if array.flags.c_contiguous else module_of(array).ascontiguousarray(array.transpose(order))
    return Operand(dense.ravel(), _steps(dense.shape, tuple(order), level_axis, follows_levels))


@lru_cache
def _steps(shape: tuple[int, ...], order: tuple[int, ...], level_axis: int, follows_levels: bool) -> tuple[int, ...]:
    """`shape` is in the order of memory, and `order` says which of the array's axes each is."""
    steps = [0] * len(shape)
    for n, axis in enumerate(order):
        steps[axis] = math.prod(shape[n + 1 :]) if shape[n] > 1 else 0
    between_levels = steps[level_axis]
    steps[level_axis] *= follows_levels
    return *steps, between_levels


class _Loop(NamedTuple):
    lengths: tuple[int, ...]
    starts: tuple[int, ...]
    steps: tuple[tuple[int, ...], ...]
    """Those two are for each operand."""


def folded(
    shape: Sequence[int], axes: Sequence[int], operands: Sequence[Operand]
) -> Iterator[tuple[tuple[int, ...], tuple[tuple[Any, tuple[int, ...]], ...]]]:
    """Four-dimensional loops that cover `axes`, the last one fastest. There is one unless five axes can't be merged."""
    for loop in _loops(tuple(shape), tuple(axes), tuple([each.steps for each in operands])):
        flats = [each.flat[start:] if start else each.flat for each, start in zip(operands, loop.starts, strict=True)]
        yield loop.lengths, tuple(zip(flats, loop.steps, strict=True))


@lru_cache
def _loops(shape: tuple[int, ...], axes: tuple[int, ...], given: tuple[tuple[int, ...], ...]) -> list[_Loop]:
    """`given` has the steps of each operand. On a GPU, working these out takes longer than the kernel does."""
    lengths, steps = [1] * RANK, [[0] * len(given)] * RANK
    for axis in axes:
        along = [each[axis] for each in given]
        if steps[-1] == [step * shape[axis] for step in along]:
            lengths[-1], steps[-1] = lengths[-1] * shape[axis], along
        else:
            lengths, steps = [*lengths, shape[axis]], [*steps, along]
    by_operand = list(zip(*steps, strict=True))
    inner = tuple((*own[-RANK:], each[-1]) for own, each in zip(by_operand, given, strict=True))
    return [
        _Loop(tuple(lengths[-RANK:]), tuple(sum(map(operator.mul, index, own)) for own in by_operand), inner)
        for index in itertools.product(*map(range, lengths[:-RANK]))
    ]
