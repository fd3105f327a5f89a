"""Remap the values of fields: at once, in slabs from a file, or as a Dask graph."""

import math
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import xarray as xr

from remapgpu.engines import choice, dispatch
from remapgpu.engines.arrays import as_array, is_on_device
from remapgpu.labeled import blocks
from remapgpu.labeled.columns import Term
from remapgpu.labeled.coordinates import is_chunked
from remapgpu.labeled.fields import Field, Slab, inputs, together
from remapgpu.labeled.options import Options
from remapgpu.runtime.slabs import slabs

SLAB_BYTES = 64 << 20
"""The most that is read from a file at a time."""

Group = tuple[Field, ...]


def remap(fields: Sequence[Field], options: Options) -> dict[Hashable, Any]:
    """The result of each field, as the same kind of array."""
    lazy: list[Group] = []
    eager: list[Group] = []
    for group in together(fields):
        (lazy if any(is_chunked(each) for each in inputs(group)) else eager).append(group)
    # Counting what is on the device too would refuse only jobs past both memories.
    on_host = (field for group in eager for field in group if not is_on_device(field.variable._data))
    dispatch.require_memory(sum(math.prod(field.result_shape) * field.result_dtype.itemsize for field in on_host))
    results = {}
    if lazy:
        from remapgpu.labeled.graph import remap_lazily

        results = remap_lazily(lazy, options)
    reader = _Reader(options.backend, results)
    for batch in _batches(eager):
        read = [reader.block(group, slab) for group, slab in batch]
        remapped = blocks.remap(batch[0][0][0].recipe, read, options.backend, options.min_valid)
        for (group, _), arrays in zip(batch, remapped, strict=True):
            results.setdefault(group[0].name, arrays[0])
    return results


class _Reader:
    def __init__(self, backend: str, results: dict[Hashable, Any]) -> None:
        self.backend, self.results = backend, results
        self.searched: tuple[Any, Field, Any] | None = None

    def block(self, group: Group, slab: Slab) -> blocks.Block:
        field = group[0]
        values = tuple(field.flattened(_read(each.variable, slab)) for each in group)
        if field.is_plain and not slab:
            return blocks.Block(field.steps, values, (None,))
        index = field.around(
            [slab.get(dim, slice(None)) for dim in field.other_dims], [slice(None)] * len(field.recipe.target.shape)
        )
        for each in group:
            if each.name not in self.results:
                self.results[each.name] = blocks.allocate(each.result_shape, each.result_dtype, values[0])
        outs = tuple(self.results[each.name][index] for each in group)
        places = self._places(field, slab, values[0]) if field.column else None
        return blocks.Block(field.steps, values, outs, field.frames, places, _terms(field, field.ground_terms, slab))

    def _places(self, field: Field, slab: Slab, values: Any) -> Any:
        """Fields that share a search come in a row, so only the last one is kept."""
        column, axis, key = field.column, field.steps.level_axis, _search_key(field, slab)
        assert column is not None and axis is not None
        if self.searched is None or self.searched[0] != key:
            engine = choice.choose(self.backend, [values])
            self.searched = key, field, blocks.locate(column.search, axis, engine, *_terms(field, column.terms, slab))
        return field.adopted(self.searched[2], self.searched[1])


def _read(variable: xr.Variable, slab: Slab) -> Any:
    # Reading `.data` itself would leave a variable from a file in the input.
    return as_array(
        variable.data if not slab and in_memory(variable) else variable.isel(slab, missing_dims="ignore").data
    )


def _terms(field: Field, terms: Sequence[Term], slab: Slab) -> tuple[Any, ...]:
    return tuple(field.aligned(term, _read(term.variable, slab)) for term in terms)


def in_memory(variable: xr.Variable) -> bool:
    # xarray has no public way to ask.
    return bool(variable._in_memory) or is_on_device(variable._data)


def _search_key(field: Field, slab: Slab) -> tuple[Any, ...]:
    if field.column is None:
        return ()
    cuts = [(slab[dim].start, slab[dim].stop) for dim in field.search_dims if dim in slab]
    return id(field.column), str(field.search_dims), cuts


def _pieces(group: Group) -> Iterator[tuple[Group, Slab, int]]:
    """The group whole, or its slabs if it is still in a file, each with the bytes to read."""
    field = group[0]
    if all(in_memory(each.variable) for each in group):
        yield group, {}, 0
        return
    sizes = {dim: field.variable.sizes[dim] for dim in field.other_dims if dim not in field.whole_dims}
    # Components aren't counted, so that a wind is cut as the fields that share its search are.
    row_bytes = field.recipe.n_source * field.variable.dtype.itemsize
    row_bytes *= field.variable.sizes[field.column.dim] if field.column else 1
    for slab in slabs(list(sizes.values()), SLAB_BYTES // row_bytes):
        size = len(group) * row_bytes * math.prod(each.stop - each.start for each in slab)
        yield group, dict(zip(sizes, slab, strict=True)), size


def _batches(groups: Sequence[Group]) -> Iterator[list[tuple[Group, Slab]]]:
    """Pieces that share weights and can go to an engine together."""
    by_recipe: dict[str, list[tuple[Group, Slab, int]]] = {}
    for group in groups:
        by_recipe.setdefault(group[0].recipe.token, []).extend(_pieces(group))
    for pieces in by_recipe.values():
        batch: list[tuple[Group, Slab]] = []
        to_read = 0
        for group, slab, size in sorted(pieces, key=lambda piece: _search_key(piece[0][0], piece[1])):
            if size and to_read and to_read + size > SLAB_BYTES:
                yield batch
                batch, to_read = [], 0
            batch.append((group, slab))
            to_read += size
        yield batch
