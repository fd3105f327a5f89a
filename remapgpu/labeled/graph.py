"""The Dask graph: one task for each chunk of each field, and one small shared key for each set of weights."""

import math
from collections.abc import Hashable, Sequence
from typing import Any

import dask
import dask.array as da
from dask.utils import parse_bytes

from remapgpu.engines import dispatch
from remapgpu.engines.arrays import as_array, module_of
from remapgpu.labeled.fields import Field, slab_shape
from remapgpu.labeled.options import Options
from remapgpu.runtime import cache, threads
from remapgpu.weights.recipe import Recipe


def remap_lazily(fields: Sequence[Field], options: Options) -> dict[Hashable, Any]:
    recipes = {field.recipe.token: field.recipe for field in fields}
    # As a key, a recipe is sent once. As an argument it would be copied into every task.
    keys = {
        token: dask.delayed(recipe, name=f"remap-recipe-{token}", traverse=False) for token, recipe in recipes.items()
    }
    chunk_bytes = parse_bytes(dask.config.get("array.chunk-size"))
    return {field.name: _remap_field(field, keys[field.recipe.token], chunk_bytes, options) for field in fields}


def _remap_chunk(chunk: Any, recipe: Recipe, axis: int, backend: str, min_valid: float) -> Any:
    with threads.limit(1):
        return dispatch.remap(recipe, [dispatch.Job(as_array(chunk), axis)], backend, min_valid)[0]


def _remap_field(field: Field, recipe: Any, chunk_bytes: int, options: Options) -> Any:
    data, axis, shape = field.flattened(_rechunked(field, chunk_bytes)), field.axis, field.recipe.target.shape
    settings = axis, options.backend, options.min_valid
    indices = list(range(data.ndim))
    added = {data.ndim + n: length for n, length in enumerate(shape[1:])}
    result_indices = [*indices[: axis + 1], *added, *indices[axis + 1 :]]
    return da.blockwise(
        *(_remap_chunk, result_indices, data, indices, recipe, None),
        *(part for setting in settings for part in (setting, None)),
        name=f"remap-{cache.token(data.name, field.recipe.token, settings)}",
        new_axes=added,
        adjust_chunks={axis: shape[0]},
        align_arrays=False,
        meta=module_of(data._meta).empty((0,) * len(result_indices), field.result_dtype),
    )


def _rechunked(field: Field, chunk_bytes: int) -> Any:
    """Whole horizontal axes, and the other chunks as they were, but split where they would grow too large."""
    data = field.variable.data
    old = dict(zip(field.variable.dims, data.chunks, strict=True))
    row_bytes = max(math.prod(field.recipe.target.shape), field.recipe.n_source) * field.result_dtype.itemsize
    largest = [max(old[dim]) for dim in field.other_dims]
    # A chunk that the user made this large already is theirs to keep.
    allowed = max(chunk_bytes, math.prod(data.chunksize) * data.dtype.itemsize)
    steps = dict(zip(field.other_dims, slab_shape(largest, allowed // row_bytes), strict=True))
    chunks = tuple(_split(sizes, steps[dim]) if dim in steps else (sum(sizes),) for dim, sizes in old.items())
    return data if chunks == data.chunks else data.rechunk(chunks)


def _split(sizes: tuple[int, ...], step: int) -> tuple[int, ...]:
    if max(sizes) <= step:
        return sizes
    return tuple(min(step, size - start) for size in sizes for start in range(0, size, step))
