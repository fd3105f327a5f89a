"""Present arrays of any rank and axis order to a kernel as flat memory and four strides, without a transpose."""

import itertools
import operator
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from remapgpu.engines.arrays import memory_order, module_of

RANK = 4


class Operand(NamedTuple):
    flat: Any
    steps: tuple[int, ...]
    """In elements: along each axis, then between levels. They are 0 where the array is broadcast."""


def operand(array: Any, level_axis: int, follows_levels: bool = False) -> Operand:
    """`follows_levels` is for an array with a value for each target, in a loop that runs over the targets too."""
    order, steps, size = memory_order(array), [0] * array.ndim, array.itemsize
    dense = array if array.flags.c_contiguous else module_of(array).ascontiguousarray(array.transpose(order))
    for axis, length, stride in zip(order, dense.shape, dense.strides, strict=True):
        steps[axis] = stride // size if length > 1 else 0
    between_levels = steps[level_axis]
    steps[level_axis] *= follows_levels
    return Operand(dense.ravel(), (*steps, between_levels))


def folded(
    shape: Sequence[int], axes: Sequence[int], operands: Sequence[Operand]
) -> Iterator[tuple[tuple[int, ...], tuple[tuple[Any, tuple[int, ...]], ...]]]:
    """Four-dimensional loops that cover `axes`, the last one fastest. There is one unless five axes can't be merged."""
    lengths, steps = [1] * RANK, [[0] * len(operands)] * RANK
    for axis in axes:
        along = [each.steps[axis] for each in operands]
        if steps[-1] == [step * shape[axis] for step in along]:
            lengths[-1], steps[-1] = lengths[-1] * shape[axis], along
        else:
            lengths, steps = [*lengths, shape[axis]], [*steps, along]
    steps_by_operand = list(zip(*steps, strict=True))
    for index in itertools.product(*map(range, lengths[:-RANK])):
        parts = []
        for each, own in zip(operands, steps_by_operand, strict=True):
            start = sum(map(operator.mul, index, own))
            parts.append((each.flat[start:] if start else each.flat, (*own[-RANK:], each.steps[-1])))
        yield tuple(lengths[-RANK:]), tuple(parts)
