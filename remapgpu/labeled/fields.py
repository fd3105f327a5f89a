"""Remap the values of variables: at once, in slabs from a file, or as a Dask graph."""

import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from remapgpu.engines import dispatch
from remapgpu.engines.arrays import as_array, is_on_device
from remapgpu.engines.cpu.engine import empty
from remapgpu.labeled.horizontal import Horizontal
from remapgpu.labeled.options import Options
from remapgpu.weights.recipe import Recipe

SLAB_BYTES = 64 << 20
"""The most that is read from a file at a time."""


@dataclass(frozen=True, eq=False)
class Field:
    name: Hashable
    variable: xr.Variable
    horizontal: Horizontal
    recipe: Recipe

    @property
    def axis(self) -> int:
        """Where the first horizontal axis stands, and so where the target's axes will."""
        return min(map(self.variable.dims.index, self.horizontal.dims))

    @property
    def other_dims(self) -> list[Hashable]:
        return [dim for dim in self.variable.dims if dim not in self.horizontal.dims]

    def around(self, others: Sequence[Any], horizontal: Sequence[Any]) -> tuple[Any, ...]:
        """Something for each other axis, with `horizontal` in the place of the horizontal axes."""
        return (*others[: self.axis], *horizontal, *others[self.axis :])

    @property
    def result_shape(self) -> tuple[int, ...]:
        return self.around([self.variable.sizes[dim] for dim in self.other_dims], self.recipe.target.shape)

    @property
    def result_dtype(self) -> np.dtype:
        return dispatch.result_dtype(self.recipe, self.variable.dtype)

    def flattened(self, data: Any) -> Any:
        """The variable's data, or a slab of it, with its horizontal axes as one."""
        if len(self.horizontal.dims) == 1:
            return data
        dims = self.variable.dims
        data = data.transpose([dims.index(dim) for dim in self.around(self.other_dims, self.horizontal.dims)])
        after = data.shape[self.axis + len(self.horizontal.dims) :]
        return data.reshape(*data.shape[: self.axis], math.prod(self.horizontal.shape), *after)


def remap(fields: Sequence[Field], options: Options) -> dict[Hashable, Any]:
    """The result of each field, as the same kind of array."""
    lazy = [field for field in fields if field.variable.chunks is not None]
    eager = [field for field in fields if field.variable.chunks is None]
    # Counting what is on the device too would refuse only jobs past both memories.
    dispatch.require_memory(
        sum(math.prod(field.result_shape) * field.result_dtype.itemsize for field in eager if not _on_device(field))
    )
    results = {}
    if lazy:
        from remapgpu.labeled.graph import remap_lazily

        results = remap_lazily(lazy, options)
    for batch in _batches(eager):
        jobs = []
        for field, slab in batch:
            data, out = field.variable.data if slab is None else None, None
            if slab is not None:
                if field.name not in results:
                    results[field.name] = empty(field.result_shape, field.result_dtype)
                data = field.variable.isel(dict(zip(field.other_dims, slab, strict=True))).data
                out = results[field.name][field.around(slab, [slice(None)] * len(field.recipe.target.shape))]
            jobs.append(dispatch.Job(field.flattened(as_array(data)), field.axis, out))
        remapped = dispatch.remap(batch[0][0].recipe, jobs, options.backend, options.min_valid)
        for (field, _), result in zip(batch, remapped, strict=True):
            results.setdefault(field.name, result)
    return results


def _in_memory(field: Field) -> bool:
    # xarray has no public way to ask. Reading `.data` would load the whole variable and leave it in the input.
    return bool(field.variable._in_memory) or is_on_device(field.variable._data)


def _on_device(field: Field) -> bool:
    return _in_memory(field) and is_on_device(field.variable.data)


def _batches(fields: Sequence[Field]) -> Iterator[list[tuple[Field, tuple[slice, ...] | None]]]:
    """Fields, or slabs of those still in a file, that share weights and can go to an engine together."""
    by_recipe: dict[str, list[Field]] = {}
    for field in fields:
        by_recipe.setdefault(field.recipe.token, []).append(field)
    for alike in by_recipe.values():
        batch: list[tuple[Field, tuple[slice, ...] | None]] = [(field, None) for field in alike if _in_memory(field)]
        to_read = 0
        for field in (field for field in alike if not _in_memory(field)):
            shape = [field.variable.sizes[dim] for dim in field.other_dims]
            row_bytes = field.recipe.n_source * field.variable.dtype.itemsize
            for slab in slabs(shape, SLAB_BYTES // row_bytes):
                size = row_bytes * math.prod(each.stop - each.start for each in slab)
                if batch and to_read + size > SLAB_BYTES:
                    yield batch
                    batch, to_read = [], 0
                batch.append((field, slab))
                to_read += size
        if batch:
            yield batch


def slab_shape(shape: Sequence[int], most: int) -> list[int]:
    """The block of at most `most` elements, and at least one, that cuts the outermost axes first and evenly."""
    block = []
    for n, length in enumerate(shape):
        fitting = max(most // max(math.prod(shape[n + 1 :]), 1), 1)
        block.append(max(math.ceil(length / max(math.ceil(length / fitting), 1)), 1))
    return block


def slabs(shape: Sequence[int], most: int) -> Iterator[tuple[slice, ...]]:
    block = slab_shape(shape, most)
    for index in np.ndindex(*(max(math.ceil(length / step), 1) for length, step in zip(shape, block, strict=True))):
        yield tuple(
            slice(n * step, min((n + 1) * step, length)) for n, step, length in zip(index, block, shape, strict=True)
        )
