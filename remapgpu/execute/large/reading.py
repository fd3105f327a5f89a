"""Run a piece of large tasks on variables that are in a file, with a thread for each patch or strip."""

import math
import os
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import ExitStack
from typing import TypeVar, cast

import numpy as np
import xarray as xr

from remapgpu.engines.arrays import Array, as_array, to_host
from remapgpu.engines.choice import Engine
from remapgpu.execute import pieces
from remapgpu.execute.large.cutting import Part, Splitter, part_bytes
from remapgpu.execute.pieces import Cuts, Piece, SlabRunner
from remapgpu.formats.netcdf.model import Slab, Stored, shape_of
from remapgpu.plan.model import Task
from remapgpu.plan.operands import COLUMNS, Auxiliary, Operand, operands_of
from remapgpu.runtime import memory, threads, upstream
from remapgpu.runtime.runs import Runs
from remapgpu.weights.patches import Strip

Item = TypeVar("Item")

Deliver = Callable[[Task, Slab, Sequence[Array]], None]
"""Takes a task's results on a slab of the target's axes. Several threads may call it at once."""

# A part's field, its pressure, and the copies that its steps make.
_COPIES_OF_A_PART = 3
_PIECE_BYTES, _LEAST_COLUMNS = 1 << 20, 8192


def run(piece: Piece, inputs: Mapping[Hashable, Stored], engine: Engine, min_valid: float, deliver: Deliver) -> None:
    assert piece.large is not None
    splitter = Splitter(piece.batches[0], piece.large, min_valid)
    operands = {each.name: each for task in splitter.tasks for each in _operands(task)}
    readable: dict[Hashable, Stored] = {name: inputs[name] for name in operands}
    # Windows lacks the calls by which threads share a file, so there chunks are decoded for each patch.
    slabs_to_decode = {
        name: pieces.slab_of(stored, piece.cuts)
        for name, stored in readable.items()
        if stored.chunks and COLUMNS in operands[name].dims and hasattr(os, "preadv")
    }
    nbytes = sum(math.prod(shape_of(slab)) * inputs[name].dtype.itemsize for name, slab in slabs_to_decode.items())
    with ExitStack() as stack:
        for name, slab in slabs_to_decode.items():
            from remapgpu.formats.scratch import decoded_once

            axis = _column_axis(operands[name])
            readable[name] = stack.enter_context(decoded_once(inputs[name], slab, axis, part_bytes(), nbytes))
        _Runner(splitter, piece, readable, engine).run(deliver)


def run_into(
    results: Mapping[Task, Sequence[Array]],
    piece: Piece,
    variables: Mapping[Hashable, xr.Variable],
    engine: Engine,
    min_valid: float,
) -> None:
    """The same for a Dataset that was opened lazily, with the whole results in memory."""

    def deliver(task: Task, patch: Slab, arrays: Sequence[Array]) -> None:
        for result, array in zip(results[task], arrays, strict=True):
            result[task.result_slab(piece.cuts, patch) or ...] = array

    inputs = {name: _as_stored(variables[name]) for task in piece.batches[0] for name in task.input_names}
    run(piece, inputs, engine, min_valid, deliver)


def _as_stored(variable: xr.Variable) -> Stored:
    def read(slab: Slab) -> np.ndarray:
        return to_host(as_array(variable[slab].data))

    lengths = {} if upstream.is_loaded(variable) else variable.encoding.get("preferred_chunks", {})
    chunks = tuple(int(np.max(lengths.get(dim, 1))) for dim in variable.dims) if lengths else None
    dims = cast(tuple[str, ...], variable.dims)
    return Stored(dims, variable.shape, variable.dtype.newbyteorder("="), variable.attrs, read, chunks=chunks)


class _Runner:
    def __init__(self, splitter: Splitter, piece: Piece, inputs: Mapping[Hashable, Stored], engine: Engine) -> None:
        self._splitter, self._piece, self._inputs, self._engine = splitter, piece, inputs, engine
        self._summaries: dict[Auxiliary, Array] = {}
        self._slabs = splitter.slabs()
        self._n_parts = len(splitter.strips) + (0 if splitter.recipe.method.reduces else len(self._slabs))

    def run(self, deliver: Deliver) -> None:
        splitter, slabs = self._splitter, self._slabs
        if not splitter.recipe.method.reduces:
            # This builds the whole weights, with every thread and before any field takes up memory.
            splitter.patch(slabs[0])
        if splitter.strips:
            self._summarise()

        def run_slab(slab: Slab) -> None:
            results = splitter.results(slab, self._run_part, np.concatenate)
            for task, arrays in zip(splitter.tasks, results, strict=True):
                deliver(task, slab, arrays)

        if not splitter.recipe.method.reduces:
            self._for_each(run_slab, slabs)
            return
        runner = self._on_columns(Runs.of_span(slice(0, splitter.recipe.n_source)))
        for task in splitter.tasks:
            means, axis = to_host(runner.array(splitter.means(task))), task.steps.axis
            shape = *means.shape[:axis], *task.recipe.target.shape, *means.shape[axis + 1 :]
            deliver(task, slabs[0], [means.reshape(shape).astype(task.dtypes[0])])

    def _summarise(self) -> None:
        splitter, found = self._splitter, {}

        def summarise(strip: Strip) -> None:
            runner = self._on_columns(strip.source.runs)
            for task in splitter.tasks:
                found[task, strip] = to_host(runner.array(splitter.summary(task, strip)))

        self._for_each(summarise, splitter.strips)
        for task, joined in splitter.summaries.items():
            self._summaries[joined] = np.concatenate([found[task, each] for each in splitter.strips], task.steps.axis)

    def _for_each(self, work: Callable[[Item], None], items: Sequence[Item]) -> None:
        def work_and_report(item: Item) -> None:
            work(item)
            self._piece.on_part(1 / self._n_parts)

        with threads.limit(max(memory.total_bytes() // 4 // (_COPIES_OF_A_PART * part_bytes()), 1)):
            threads.for_each(work_and_report, items)

    def _run_part(self, part: Part) -> list[list[Array]]:
        """One task at a time, so that only one field's columns are held."""
        runner = self._on_columns(part.runs)
        return [
            [array.astype(dtype, copy=False) for array, dtype in zip(arrays, task.dtypes, strict=True)]
            for task in part.tasks
            for _, arrays in runner.run([task])
        ]

    def _on_columns(self, runs: Runs) -> SlabRunner:
        def read(operand: Operand, cuts: Cuts) -> Array:
            if COLUMNS not in operand.dims:
                return pieces.read_stored(self._inputs, operand, cuts)
            stored = self._inputs[operand.name]
            raw = _gathered(stored, pieces.slab_of(stored, cuts), _column_axis(operand), runs)
            return pieces.prepared(operand, stored, raw)

        return SlabRunner(read, self._piece.cuts, self._engine, self._splitter.min_valid, self._summaries)


def _operands(task: Task) -> list[Operand]:
    others = (operand for step in task.auxiliaries for each in step for operand in operands_of(each))
    return [each for each in (*task.fields, *others) if each.name is not None]


def _column_axis(operand: Operand) -> int:
    return operand.dims.index(COLUMNS)


def _gathered(stored: Stored, slab: Slab, axis: int, runs: Runs) -> np.ndarray:
    assert stored.read is not None
    shape = list(shape_of(slab))
    # A long run is read in pieces that stay in the cache until they are copied.
    step = max(_PIECE_BYTES * shape[axis] // max(math.prod(shape) * stored.dtype.itemsize, 1), _LEAST_COLUMNS)
    shape[axis] = runs.size
    values, done = np.empty(shape, stored.dtype), 0
    for span in runs.spans():
        for first in range(span.start, span.stop, step):
            count = min(step, span.stop - first)
            own = stored.read((*slab[:axis], slice(first, first + count), *slab[axis + 1 :]))
            values[(*[slice(None)] * axis, slice(done, done + count))] = own
            done += count
    return values
