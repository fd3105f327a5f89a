"""Cut tasks into pieces that fit in memory, put small ones together, and run a piece.

The eager executor does this for data that is still in a file, and the file executor for everything.
"""

import itertools
import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import xarray as xr

from remapgpu.engines.arrays import Array, as_array, device_of
from remapgpu.engines.choice import Engine
from remapgpu.execute import blocks
from remapgpu.execute.blocks import Block
from remapgpu.execute.large import cutting
from remapgpu.formats.netcdf.model import Slab, Stored
from remapgpu.plan.model import Output, Task
from remapgpu.plan.operands import Auxiliary, Derived, Operand, aligned
from remapgpu.runtime import memory
from remapgpu.runtime.slabs import slab_shape
from remapgpu.runtime.threads import spans

Cuts = Mapping[Hashable, slice]
"""A start and a stop on each axis that is cut."""

Reader = Callable[[Operand, Cuts], Array]
"""Gives one slab of an operand's prepared variable. This is all that the executors differ in."""

# Input and output together. Below glibc's 32 MB, freed memory is reused and costs no page faults.
_USUAL_BYTES = 32 << 20
_MOST_BYTES = 256 << 20
_ROWS_A_VECTOR = 16
# The large fields of one piece may all have to be decoded into a temporary file.
_MOST_LARGE_TASKS = 6


class CutAxis(NamedTuple):
    dim: Hashable
    size: int
    slab_length: int


class CutTask(NamedTuple):
    task: Task
    lengths: dict[Hashable, int]
    """The length of a slab on each axis that may be cut."""
    nbytes: int
    """Of one slab's input and output."""
    large: cutting.Cut | None = None
    """For a slab that is too large to hold, how it is cut further."""

    def cut_axes(self) -> tuple[CutAxis, ...]:
        axes = (CutAxis(dim, self.task.sizes[dim], length) for dim, length in self.lengths.items())
        return tuple(axis for axis in axes if axis.slab_length < axis.size)


@dataclass(frozen=True)
class Piece:
    """One slab of several tasks. Its batches run one after another, and share what is derived from the slab."""

    cuts: Cuts
    batches: Sequence[Sequence[Task]]
    nbytes: int
    large: cutting.Cut | None = None
    """With this there is one batch, which `large/reading.py` runs in parts, on threads of its own."""
    on_part: Callable[[float], None] = lambda share: None
    """Called with each such part's share of the piece, when the part is done. It may raise to stop the rest."""


def _most_bytes() -> int:
    """The size of a slab that can be cut no finer without a loss of speed, or less in a job with little memory."""
    return min(_MOST_BYTES, memory.total_bytes() // 8)


def require_room(slab_bytes: int) -> None:
    memory.require(slab_bytes, "The smallest piece of this job", "Choose a coarser target, or fewer levels.")


def cut(task: Task, dims: Sequence[Hashable], chunk_lengths: Mapping[Hashable, int] | None = None) -> CutTask:
    """Cut along `dims`, the first before the others. `chunk_lengths` are those of a compressed input's chunks."""
    single = dict.fromkeys(itertools.takewhile(task.free_sizes.__contains__, task.dims), 1)
    if large := cutting.cut(task, single):
        n_slabs = math.prod(task.sizes[dim] for dim in single)
        return CutTask(task, single, (task.input_bytes + task.result_bytes) // n_slabs, large)
    shape, most_bytes = [task.sizes[dim] for dim in dims], _most_bytes()
    total_bytes = max(task.input_bytes + task.result_bytes, task.bytes_between_steps)
    row_bytes = max(total_bytes // max(math.prod(shape), 1), 1)
    if task.shares_work:
        # A wind is cut as a scalar is, so that it can share the scalars' search of the columns.
        spread, counted_bytes = 1, max(row_bytes // len(task.fields), 1)
    else:
        # A wind is remapped as three Cartesian components, which take memory and vector lanes of their own.
        spread, counted_bytes = 3 if len(task.fields) == 2 else 1, row_bytes
    rows = max(_USUAL_BYTES // counted_bytes, min(_ROWS_A_VECTOR // spread, most_bytes // 2 // counted_bytes))
    lengths = slab_shape(shape, rows)
    if chunk_lengths:
        # A chunk that two slabs share is decoded twice.
        steps = [chunk_lengths.get(dim, 1) for dim in dims]
        whole_chunks = [
            min(max(n // step, 1) * step, size) for n, step, size in zip(lengths, steps, shape, strict=True)
        ]
        lengths = slab_shape(whole_chunks, most_bytes // spread // counted_bytes)
    slab_bytes = row_bytes * math.prod(lengths)
    require_room(slab_bytes)
    return CutTask(task, dict(zip(dims, lengths, strict=True)), slab_bytes)


def pieces(cut_tasks: Sequence[CutTask]) -> Iterator[Piece]:
    alike: dict[tuple[CutAxis, ...], list[CutTask]] = {}
    for each in cut_tasks:
        alike.setdefault(each.cut_axes(), []).append(each)
    for axes, members in alike.items():
        packs = list(_packs([each for each in members if not each.large]))
        large_packs = list(_large_packs([each for each in members if each.large]))
        for slab in itertools.product(*(spans(axis.size, axis.slab_length) for axis in axes)):
            cuts = {axis.dim: span for axis, span in zip(axes, slab, strict=True)}
            for pack in large_packs:
                yield Piece(cuts, [[each.task for each in pack]], sum(each.nbytes for each in pack), pack[0].large)
            for pack in packs:
                batches = [[each.task for each in batch] for batch in _up_to(_USUAL_BYTES, pack)]
                yield Piece(cuts, batches, sum(each.nbytes for each in pack))


def _packs(members: list[CutTask]) -> Iterator[list[CutTask]]:
    """Tasks that share work stay in one piece. But a piece runs on one thread, so even that has a limit."""
    yield from _up_to(2 * _most_bytes(), [each for each in members if each.task.shares_work])
    yield from _up_to(_USUAL_BYTES, [each for each in members if not each.task.shares_work])


def _large_packs(members: list[CutTask]) -> Iterator[list[CutTask]]:
    """Tasks that share work stay together if they have the same patches, so that their pressure is read once."""
    alike: dict[Hashable, list[CutTask]] = {}
    for each in members:
        task = each.task
        key = (task.recipe.token, each.large, task.dtypes[0]) if task.shares_work else task
        alike.setdefault(key, []).append(each)
    for group in alike.values():
        yield from (group[span] for span in spans(len(group), _MOST_LARGE_TASKS))


def _up_to(most_bytes: int, members: list[CutTask]) -> Iterator[list[CutTask]]:
    group: list[CutTask] = []
    held = 0
    for each in members:
        if group and held + each.nbytes > most_bytes:
            yield group
            group, held = [], 0
        group.append(each)
        held += each.nbytes
    if group:
        yield group


def by_recipe(tasks: Iterable[Task]) -> Iterable[list[Task]]:
    """The tasks in groups that share their weights, and so can go to an engine together."""
    groups: dict[str, list[Task]] = {}
    for task in tasks:
        groups.setdefault(task.recipe.token, []).append(task)
    return groups.values()


def slab_of(variable: Stored | Output, cuts: Cuts) -> Slab:
    return tuple(cuts.get(dim, slice(0, length)) for dim, length in zip(variable.dims, variable.shape, strict=True))


def read_stored(inputs: Mapping[Hashable, Stored], operand: Operand, cuts: Cuts) -> Array:
    """A `Reader`, once it has its first argument."""
    if operand.name is None:
        return as_array(operand.prepared({}).data)
    stored = inputs[operand.name]
    assert stored.read is not None
    return prepared(operand, stored, stored.read(slab_of(stored, cuts)))


def prepared(operand: Operand, stored: Stored, raw: np.ndarray) -> Array:
    """Some of a variable's raw values, decoded and with their levels selected."""
    if not (operand.decodes or operand.selections):
        return raw
    return operand.prepared({operand.name: xr.Variable(stored.dims, raw, stored.attrs)}).values


class SlabRunner:
    """Runs tasks on one slab. An auxiliary array is read or derived once, however many of them take it."""

    def __init__(
        self, read: Reader, cuts: Cuts, engine: Engine, min_valid: float, ready: Mapping[Auxiliary, Array] | None = None
    ) -> None:
        self._read, self._cuts, self._engine, self._min_valid = read, cuts, engine, min_valid
        self._auxiliaries: dict[Auxiliary, Array] = dict(ready or {})

    def run(
        self, tasks: Sequence[Task], outs: Mapping[Task, tuple[Array, ...]] | None = None
    ) -> Iterator[tuple[Task, tuple[Array, ...]]]:
        """Each task with its results, which go into `outs` if that is given."""
        for alike in by_recipe(tasks):
            read = [self._block(task, outs[task] if outs else ()) for task in alike]
            yield from zip(alike, blocks.run(alike[0].recipe, read, self._engine, self._min_valid), strict=True)

    def _block(self, task: Task, outs: tuple[Array, ...]) -> Block:
        dims = task.dims
        values = tuple([aligned(self._array(field), field.dims, dims) for field in task.fields])
        if not task.auxiliaries:
            return Block(task.steps, values, (), task.dtypes, outs)
        with device_of(values[0]):
            others = tuple(
                tuple(aligned(self._shared(each), each.dims, dims) for each in step) for step in task.auxiliaries
            )
        return Block(task.steps, values, others, task.dtypes, outs)

    def array(self, derived: Derived) -> Array:
        """Like the fields that it may rest on, it isn't kept."""
        return self._array(derived)

    def _shared(self, auxiliary: Auxiliary) -> Array:
        if auxiliary not in self._auxiliaries:
            self._auxiliaries[auxiliary] = self._array(auxiliary)
        return self._auxiliaries[auxiliary]

    def _array(self, wanted: Auxiliary) -> Array:
        if isinstance(wanted, Operand):
            array = self._read(wanted, self._cuts)
            return array if wanted.is_as_stored else wanted.arranged(array)
        arrays = (self._shared(each) if isinstance(each, Derived) else self._array(each) for each in wanted.inputs)
        inputs = [aligned(array, each.dims, wanted.dims) for array, each in zip(arrays, wanted.inputs, strict=True)]
        return wanted.derivation.compute(inputs, self._engine, wanted.recipe)
