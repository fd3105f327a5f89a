"""The Dask graph: a task for each chunk of each field, and of each search that fields share.

Weights and frames are each one small key. As an argument, they would be copied into every task.
"""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.utils import parse_bytes

from remapgpu.engines import dispatch
from remapgpu.engines.arrays import as_array, is_on_device, module_of, to_host
from remapgpu.formats.netcdf import truncation
from remapgpu.grids import targets
from remapgpu.grids.frames import Frames
from remapgpu.labeled import blocks
from remapgpu.labeled.columns import Term
from remapgpu.labeled.coordinates import is_chunked
from remapgpu.labeled.fields import Field, inputs
from remapgpu.labeled.options import Options
from remapgpu.runtime import cache, threads
from remapgpu.runtime.slabs import slab_shape
from remapgpu.steps.vertical.columns import Search
from remapgpu.weights.recipe import Recipe

Chunks = dict[Hashable, tuple[int, ...]]


def remap_lazily(groups: Sequence[tuple[Field, ...]], options: Options) -> dict[Hashable, Any]:
    truncation.check_graphs(each.data for group in groups for each in inputs(group) if is_chunked(each))
    graph = _Graph(options)
    return {field.name: array for group in groups for field, array in zip(group, graph.remap(group), strict=True)}


@dataclass(frozen=True)
class _Locate:
    search: Search
    axis: int
    backend: str

    def __call__(self, *terms: Any) -> Any:
        with threads.limit(1):
            places = blocks.locate(self.search, self.axis, self.backend, *terms)
        # Dask may pickle any result, and send it to a worker that has no GPU.
        return places if any(map(is_on_device, terms)) else to_host(places)


@dataclass(frozen=True)
class _Remap:
    steps: blocks.Steps
    n_values: int
    dtype: np.dtype
    backend: str
    min_valid: float

    def __call__(self, recipe: Recipe, frames: Frames | None, *arrays: Any) -> Any:
        """From the values, then any places and ground: one result, or a vector's two along a new first axis."""
        # The client checked against its own memory. Weights too large for a worker would kill one after another.
        targets.check_size(recipe.target.shape)
        values, ground = tuple(map(as_array, arrays[: self.n_values])), arrays[self.n_values + 1 :]
        level_axis = self.steps.level_axis
        places: Any = None if level_axis is None else arrays[self.n_values]
        stacked: Any = [None]
        if frames is not None or places is not None:
            shape = list(values[0].shape)
            if level_axis is not None:
                shape[level_axis] = places.shape[level_axis]
            result_shape = dispatch.result_shape(recipe, tuple(shape), self.steps.axis)
            stacked = blocks.allocate((self.n_values, *result_shape), self.dtype, values[0])
        with threads.limit(1):
            block = blocks.Block(self.steps, values, tuple(stacked), frames, places, ground)
            (results,) = blocks.remap(recipe, [block], self.backend, self.min_valid)
        return results[0] if self.n_values == 1 else stacked


class _Graph:
    def __init__(self, options: Options) -> None:
        self.options, self.chunk_bytes = options, parse_bytes(dask.config.get("array.chunk-size"))
        self.keys: dict[str, Any] = {}
        self.searches: dict[Hashable, tuple[Any, Field]] = {}

    def remap(self, group: tuple[Field, ...]) -> list[Any]:
        field, chunks = group[0], self._chunks(group[0])
        arrays = [field.flattened(_chunked(each.variable, chunks)) for each in group]
        if field.column:
            arrays += [self._places(field, chunks), *self._terms(field, field.ground_terms, chunks)]
        dtype = np.result_type(*(each.result_dtype for each in group))
        task = _Remap(field.steps, len(group), dtype, self.options.backend, self.options.min_valid)
        axis, shape, indices = field.axis, field.recipe.target.shape, list(range(arrays[0].ndim))
        across = {len(indices) + n: length for n, length in enumerate(shape[1:])}
        stack = {-1: 2} if len(group) == 2 else {}
        result_indices = [*stack, *indices[: axis + bool(shape)], *across, *indices[axis + 1 :]]
        lengths: dict[int | None, int] = {axis: shape[0]} if shape else {}
        if field.column:
            lengths[task.steps.level_axis] = len(field.column.levels.values)
        names = [each.name for each in arrays]
        result = da.blockwise(
            *(
                task,
                result_indices,
                self._key(field.recipe),
                (),
                *((self._key(field.frames), ()) if field.frames else (None, None)),
            ),
            *(part for array in arrays for part in (array, indices)),
            name=f"remap-{cache.token(names, field.recipe.token, field.frames and field.frames.token, task)}",
            new_axes=across | stack,
            adjust_chunks=lengths,
            align_arrays=False,
            concatenate=None if shape else True,
            meta=module_of(arrays[0]._meta).empty((0,) * len(result_indices), dtype),
        )
        return [result[n].astype(each.result_dtype) for n, each in enumerate(group)] if stack else [result]

    def _key(self, shared: Recipe | Frames) -> Any:
        """As an array of no axes. A Delayed would double the time to build each field's layer."""
        name = f"remap-recipe-{shared.token}"
        if name not in self.keys:
            self.keys[name] = da.Array({(name,): shared}, name, (), meta=np.empty((), object))
        return self.keys[name]

    def _terms(self, field: Field, terms: Sequence[Term], chunks: Chunks) -> list[Any]:
        cut = {dim: sizes for dim, sizes in chunks.items() if dim not in field.whole_dims}
        return [field.aligned(term, _chunked(term.variable, cut)) for term in terms]

    def _places(self, field: Field, chunks: Chunks) -> Any:
        column, axis = field.column, field.steps.level_axis
        assert column is not None and axis is not None
        key = column, *((dim, chunks[dim]) for dim in field.search_dims)
        if key not in self.searches:
            terms, backend = self._terms(field, column.terms, chunks), self.options.backend
            indices = list(range(terms[0].ndim))
            broadcast = {n: max((term.chunks[n] for term in terms), key=lambda sizes: sizes != (1,)) for n in indices}
            places = da.blockwise(
                *(_Locate(column.search, axis, backend), indices),
                *(part for term in terms for part in (term, indices)),
                name=f"locate-{cache.token([term.name for term in terms], column.search.token, axis, backend)}",
                adjust_chunks=broadcast | {axis: len(column.levels.values)},
                align_arrays=False,
                meta=np.empty((0,) * len(indices)),
            )
            self.searches[key] = places, field
        return field.adopted(*self.searches[key])

    def _chunks(self, field: Field) -> Chunks:
        """Whole columns and horizontal axes, and the other chunks as they were, but split where they would grow."""
        variable, whole = field.variable, field.whole_dims
        chunks = variable.data.chunks if is_chunked(variable) else None
        old = dict(zip(variable.dims, chunks or [(size,) for size in variable.shape], strict=True))
        row_bytes = max(math.prod(field.recipe.target.shape), field.recipe.n_source) * field.result_dtype.itemsize
        if field.column:
            row_bytes *= max(variable.sizes[field.column.dim], len(field.column.levels.values))
        largest = {dim: max(old[dim]) for dim in field.other_dims if dim not in whole}
        # A chunk that the user made this large already is theirs to keep.
        theirs = math.prod(map(max, old.values())) * variable.dtype.itemsize if chunks else 0
        steps = slab_shape(list(largest.values()), max(self.chunk_bytes, theirs) // row_bytes)
        cut = {dim: _split(old[dim], step) for dim, step in zip(largest, steps, strict=True)}
        return {dim: cut.get(dim, (sum(sizes),)) for dim, sizes in old.items()}


def _chunked(variable: Any, chunks: Chunks) -> Any:
    """Axes that `chunks` doesn't name are whole."""
    wanted = tuple(chunks.get(dim, (size,)) for dim, size in zip(variable.dims, variable.shape, strict=True))
    if not is_chunked(variable):
        # xarray leaves a file's scalars unchunked, and their token would differ from process to process.
        variable = (
            (variable if variable.ndim else variable.compute())
            .to_base_variable()
            .chunk(dict(zip(variable.dims, wanted, strict=True)))
        )
    return variable.data if variable.data.chunks == wanted else variable.data.rechunk(wanted)


def _split(sizes: tuple[int, ...], step: int) -> tuple[int, ...]:
    if max(sizes) <= step:
        return sizes
    if len(sizes) > 1 and set(sizes[:-1]) == {max(sizes)}:
        # Even chunks stay even, or Zarr would refuse them.
        step = next(divisor for divisor in range(step, 0, -1) if sizes[0] % divisor == 0)
    return tuple(min(step, size - start) for size in sizes for start in range(0, size, step))
