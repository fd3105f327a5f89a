"""Carry out tasks as a Dask graph, with one of Dask's tasks for each chunk of each field and of each derived array.

A recipe is one small key of the graph. As an argument, it would be copied into every task.
"""

import copy
import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice

import dask
import dask.array as da
import numpy as np
import xarray as xr
from dask.utils import parse_bytes

from remapgpu.engines import choice, dispatch
from remapgpu.engines.arrays import Array, as_array, device_of, is_on_device, module_of, to_host
from remapgpu.execute import blocks, pieces, track_graph
from remapgpu.execute.large import cutting
from remapgpu.execute.large import graph as large_graph
from remapgpu.formats.netcdf import truncation
from remapgpu.grids import targets
from remapgpu.plan.model import Plan, Task
from remapgpu.plan.operands import COLUMNS, Auxiliary, Derived, Operand, aligned
from remapgpu.runtime import cache, threads, upstream
from remapgpu.runtime.slabs import slab_shape
from remapgpu.steps.model import Derivation, Steps
from remapgpu.weights.recipe import Recipe

Chunks = dict[Hashable, tuple[int, ...]]
"""The lengths of the chunks along each axis that may be cut. Any other axis is one chunk."""


def run(plan: Plan, tasks: Sequence[Task], variables: Mapping[Hashable, xr.Variable]) -> dict[Task, list[da.Array]]:
    inputs = (variables[name] for task in tasks for name in task.input_names)
    truncation.check_paths(upstream.files_behind(each.data for each in inputs if upstream.is_chunked(each)))
    if plan.itinerary:
        return {task: track_graph.run(plan, task, variables) for task in tasks}
    graph = _Graph(plan, variables)
    return {task: graph.results(task) for task in tasks}


@dataclass(frozen=True)
class _Derive:
    derivation: Derivation
    backend: str

    def __call__(self, recipe: Recipe | None, *chunks: Array) -> Array:
        inputs = [as_array(each) for each in chunks]
        is_given_on_device = any(map(is_on_device, inputs))
        with threads.limit(1), device_of(inputs[0]):
            engine = choice.choose(self.backend, is_given_on_device, sum(each.nbytes for each in inputs))
            result = self.derivation.compute(inputs, engine, recipe)
        # Dask may pickle any result, and send it to a worker that has no GPU.
        return result if is_given_on_device else to_host(result)


@dataclass(frozen=True)
class _Remap:
    steps: Steps
    n_fields: int
    n_auxiliaries: tuple[int, ...]
    dtype: np.dtype
    backend: str
    min_valid: float

    def __call__(self, recipe: Recipe, *chunks: Array) -> Array:
        """From the fields and then the auxiliary arrays: one result, or a vector's two along a new first axis."""
        # The client checked against its own memory. Weights too large for a worker would kill one after another.
        targets.check_size(recipe.target.shape)
        arrays = map(as_array, chunks)
        values = tuple(islice(arrays, self.n_fields))
        auxiliaries = tuple(tuple(islice(arrays, count)) for count in self.n_auxiliaries)
        block = blocks.Block(self.steps, values, auxiliaries, (self.dtype,) * self.n_fields)
        shape = self.n_fields, *block.result_shape(recipe)
        if self.n_fields > 1:
            stacked = dispatch.allocate(shape, self.dtype, values[0])
            block = block._replace(outs=tuple(stacked))
        nbytes = sum(each.nbytes for each in values) + math.prod(shape) * self.dtype.itemsize
        with threads.limit(1):
            engine = choice.choose(self.backend, any(map(is_on_device, values)), nbytes)
            (results,) = blocks.run(recipe, [block], engine, self.min_valid)
        return stacked if self.n_fields > 1 else results[0]


class _Graph:
    def __init__(self, plan: Plan, variables: Mapping[Hashable, xr.Variable]) -> None:
        self._plan, self._variables = plan, variables
        self._chunk_bytes = parse_bytes(dask.config.get("array.chunk-size"))
        self._recipes: dict[str, da.Array] = {}
        self._shared: dict[Hashable, da.Array] = {}
        self._sources: dict[Operand, da.Array] = {}
        self._gather: large_graph.Gather | None = None

    def results(self, task: Task) -> list[da.Array]:
        own = self._own_chunks(task)
        free = {dim: own.get(dim, (size,)) for dim, size in task.free_sizes.items()}
        # Columns that are in one chunk already are the user's to keep.
        is_in_chunks = any(len(own.get(dim, ())) > 1 for dim in task.horizontal.dims)
        if is_in_chunks and (cut := cutting.cut_chunks(task, {dim: max(each) for dim, each in free.items()})):
            splitter = cutting.Splitter([task], cut, self._plan.min_valid)
            return large_graph.results(splitter, partial(self._on_columns, free))
        return self._remapped(task, self._chunks(task, own, free))

    def _on_columns(
        self, chunks: Chunks, gather: large_graph.Gather, ready: Mapping[Auxiliary, da.Array]
    ) -> large_graph.Layers:
        graph = copy.copy(self)
        graph._gather = gather
        graph._shared = {_key(wanted, chunks): array for wanted, array in ready.items()}
        return large_graph.Layers(partial(graph._remapped, chunks=chunks), partial(graph._array, chunks=chunks))

    def _remapped(self, task: Task, chunks: Chunks) -> list[da.Array]:
        steps, target_shape = task.steps, task.recipe.target.shape
        inputs = [*task.fields, *(each for step in task.auxiliaries for each in step)]
        arrays = [aligned(self._array(each, chunks), each.dims, task.dims) for each in inputs]
        function = _Remap(
            steps=steps,
            n_fields=len(task.fields),
            n_auxiliaries=tuple(map(len, task.auxiliaries)),
            dtype=np.result_type(*task.dtypes),
            backend=self._plan.backend,
            min_valid=self._plan.min_valid,
        )
        # The target's first axis takes over the index of the columns. Its others are new, as is that of a pair.
        indices = list(range(len(task.dims)))
        target_axes = {len(indices) + n: length for n, length in enumerate(target_shape[1:])}
        pair_axis = {-1: 2} if len(task.fields) > 1 else {}
        before, after = indices[: steps.axis + bool(target_shape)], indices[steps.axis + 1 :]
        result_indices = [*pair_axis, *before, *target_axes, *after]
        lengths: dict[int, int | tuple[int, ...]] = {task.dims.index(dim): each for dim, each in chunks.items()}
        lengths |= {axis: task.sizes[task.dims[axis]] for axis in steps.whole_axes} | dict(steps.new_lengths)
        if target_shape:
            lengths[steps.axis] = target_shape[0]
        result = da.blockwise(
            function,
            result_indices,
            *_with_indices([self._recipe(task.recipe)], []),
            *_with_indices(arrays, indices),
            name=f"remap-{cache.token([each.name for each in arrays], task.recipe.token, function)}",
            new_axes=target_axes | pair_axis,
            adjust_chunks=lengths,
            align_arrays=False,
            concatenate=None if target_shape else True,
            meta=module_of(upstream.empty_chunk(arrays[0])).empty((0,) * len(result_indices), function.dtype),
        )
        return [result[n].astype(dtype) for n, dtype in enumerate(task.dtypes)] if pair_axis else [result]

    def _recipe(self, recipe: Recipe | None) -> da.Array | None:
        """As an array of no axes. A Delayed would double the time to build each field's layer."""
        if recipe is None:
            return None
        name = f"remap-recipe-{recipe.token}"
        if name not in self._recipes:
            self._recipes[name] = da.Array({(name,): recipe}, name, (), meta=np.empty((), object))
        return self._recipes[name]

    def _array(self, wanted: Auxiliary, chunks: Chunks) -> da.Array:
        if (key := _key(wanted, chunks)) not in self._shared:
            own = {dim: chunks[dim] for dim in wanted.dims if dim in chunks}
            self._shared[key] = (
                self._operand(wanted, own) if isinstance(wanted, Operand) else self._derived(wanted, own)
            )
        return self._shared[key]

    def _operand(self, operand: Operand, chunks: Chunks) -> da.Array:
        if self._gather and COLUMNS in operand.dims:
            return self._some_columns(operand, chunks, self._gather)
        variable = operand.prepared(self._variables)
        wanted = tuple(chunks.get(dim, (size,)) for dim, size in zip(variable.dims, variable.shape, strict=True))
        if not upstream.is_chunked(variable):
            # xarray leaves a file's scalars unchunked, and their token would differ from process to process.
            variable = variable if variable.ndim else variable.compute()
            variable = variable.to_base_variable().chunk(dict(zip(variable.dims, wanted, strict=True)))
        return operand.arranged(variable.data if variable.data.chunks == wanted else variable.data.rechunk(wanted))

    def _some_columns(self, operand: Operand, chunks: Chunks, gather: large_graph.Gather) -> da.Array:
        """The chunks of the other axes are changed only once the columns are few."""
        if operand not in self._sources:
            variable = operand.prepared(self._variables).to_base_variable()
            if not upstream.is_chunked(variable):
                variable = variable.chunk(
                    {dim: "auto" if dim in operand.horizontal.dims else chunks.get(dim, -1) for dim in variable.dims}
                )
            self._sources[operand] = variable.data
        array = gather(self._sources[operand], operand.dims.index(COLUMNS))
        return operand.arranged(array.rechunk(tuple(chunks.get(dim, -1) for dim in operand.dims)))

    def _derived(self, derived: Derived, chunks: Chunks) -> da.Array:
        arrays = [aligned(self._array(each, chunks), each.dims, derived.dims) for each in derived.inputs]
        indices, backend = list(range(len(derived.dims))), self._plan.backend
        lengths = [
            derived.new_sizes.get(dim) or chunks.get(dim) or max(each.shape[n] for each in arrays)
            for n, dim in enumerate(derived.dims)
        ]
        recipe_token = derived.recipe and derived.recipe.token
        return da.blockwise(
            _Derive(derived.derivation, backend),
            indices,
            *_with_indices([self._recipe(derived.recipe)], []),
            *_with_indices(arrays, indices),
            name=f"{derived.derivation.token}-{cache.token([each.name for each in arrays], recipe_token, backend)}",
            adjust_chunks=dict(enumerate(lengths)),
            align_arrays=False,
            meta=np.empty((0,) * len(indices)),
        )

    def _own_chunks(self, task: Task) -> Chunks:
        variable = self._variables[task.fields[0].name]
        return dict(zip(variable.dims, variable.data.chunks, strict=True)) if upstream.is_chunked(variable) else {}

    def _chunks(self, task: Task, own: Chunks, old: Chunks) -> Chunks:
        """`old`, the field's own chunks on its free axes, but split where they would grow too large."""
        variable = self._variables[task.fields[0].name]
        rows = max(math.prod(task.free_sizes.values()), 1) * len(task.fields)
        row_bytes = max(task.input_bytes // rows, task.result_bytes // rows, task.bytes_between_steps // rows, 1)
        pieces.require_room(row_bytes)
        # A chunk that the user made this large already is theirs to keep.
        theirs = math.prod(map(max, own.values())) * variable.dtype.itemsize
        most = slab_shape([max(each) for each in old.values()], max(self._chunk_bytes, theirs) // row_bytes)
        return {dim: _split(old[dim], length) for dim, length in zip(old, most, strict=True)}


def _key(wanted: Auxiliary, chunks: Chunks) -> Hashable:
    return wanted, tuple((dim, chunks[dim]) for dim in wanted.dims if dim in chunks)


def _with_indices(arrays: Sequence[da.Array | None], indices: list[int]) -> list[object]:
    """The arguments as `blockwise` takes them: each array, followed by the indices of its axes."""
    return [part for array in arrays for part in (array, None if array is None else indices)]


def _split(sizes: tuple[int, ...], most: int) -> tuple[int, ...]:
    if max(sizes) <= most:
        return sizes
    if len(sizes) > 1 and set(sizes[:-1]) == {max(sizes)}:
        # Even chunks stay even, or Zarr would refuse them.
        most = next(divisor for divisor in range(most, 0, -1) if sizes[0] % divisor == 0)
    return tuple(min(most, size - start) for size in sizes for start in range(0, size, most))
