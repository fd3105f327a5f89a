"""One array for an engine, and the joining of small ones. A file may have hundreds of fields on the surface alone."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from remapgpu.engines.arrays import Array, device_of, is_bare, is_on_device, module_of
from remapgpu.runtime import threads
from remapgpu.weights.recipe import Recipe

# Copying a field this small, with its result, takes less time than Python needs to hand it to an engine by itself.
_SMALL_BYTES = 128 << 10
# The results of a stack share their memory, so one that is kept holds this much.
_STACK_BYTES = 4 << 20
# CuPy copies fewer arrays than this one at a time, which takes as long as remapping them so.
_LEAST_ON_A_DEVICE = 10


class Job(NamedTuple):
    """An array, in host or device memory, with its source columns along `axis`."""

    array: Array
    axis: int
    out: Array | None = None
    """Where to put the result. It may be in host memory while `array` is on the device."""


def stacks_of(recipe: Recipe, jobs: Sequence[Job]) -> list[list[int]]:
    """The numbers of the jobs that go as one array: small arrays of one shape. Any other goes alone."""
    if len(jobs) < (_LEAST_ON_A_DEVICE if is_on_device(jobs[0].array) else 2):
        return [[n] for n in range(len(jobs))]
    growth = 1 + recipe.n_target / recipe.n_source
    stacks: list[list[int]] = []
    alike: dict[tuple[object, ...], list[int]] = {}
    for n, (array, axis, out) in enumerate(jobs):
        device = array.device.id if is_on_device(array) else None  # type: ignore[attr-defined]
        if out is None and is_bare(array) and 0 < array.nbytes * growth <= _SMALL_BYTES * _scale(array):
            alike.setdefault((array.shape, array.dtype, axis, device), []).append(n)
        else:
            stacks.append([n])
    for numbers in alike.values():
        first = jobs[numbers[0]].array
        most = int(_STACK_BYTES * _scale(first) / (first.nbytes * growth))
        stacks += [numbers[span] for span in threads.spans(len(numbers), most)]
    return stacks


def _scale(array: Array) -> int:
    """How many times the host's limits hold for this array. A GPU copies far more in the time of a Python call."""
    return 16 if is_on_device(array) else 1


def unstacked(result: Array, count: int) -> list[Array]:
    if count == 1:
        return [result]
    # Going through one axis alone would give numbers, not arrays.
    return list(result) if result.ndim > 1 else [result[n, ...] for n in range(count)]


def stacked(jobs: list[Job]) -> Job:
    arrays, first = [job.array for job in jobs], jobs[0].array
    with device_of(first):
        # A long list goes through NumPy's `array` much faster than through its `stack`.
        array = module_of(first).stack(arrays) if is_on_device(first) else np.array(arrays)
    return Job(array, jobs[0].axis + 1)
