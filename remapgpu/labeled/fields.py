"""A variable with everything that its result depends on, and how each piece of that is read."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from remapgpu.engines import dispatch
from remapgpu.grids.frames import Frames
from remapgpu.labeled.blocks import Steps
from remapgpu.labeled.columns import Column, Term
from remapgpu.labeled.horizontal import Horizontal
from remapgpu.labeled.underground import Underground
from remapgpu.labeled.vectors import Vector
from remapgpu.weights.recipe import Recipe

Slab = Mapping[Hashable, slice]


@dataclass(frozen=True, eq=False)
class Field:
    """Its arrays have the variable's axes, but with the horizontal ones as one. A single column gains that one."""

    name: Hashable
    variable: xr.Variable
    horizontal: Horizontal
    recipe: Recipe
    column: Column | None = None
    picks_level: bool = False
    underground: Underground | None = None
    vector: Vector | None = None
    frames: Frames | None = None

    @property
    def is_plain(self) -> bool:
        """Whether it only goes across."""
        return self.column is None and self.vector is None

    @cached_property
    def axis(self) -> int:
        """Where the first horizontal axis stands, and so where the target's axes will."""
        return min(map(self.variable.dims.index, self.horizontal.dims), default=0)

    @cached_property
    def other_dims(self) -> list[Hashable]:
        return [dim for dim in self.variable.dims if dim not in self.horizontal.dims]

    @property
    def whole_dims(self) -> set[Hashable]:
        """The other axes that can't be cut."""
        return {each.dim for each in (self.column, self.vector) if each} - {None}

    @cached_property
    def new_sizes(self) -> dict[Hashable, int]:
        """The other axes of the result."""
        sizes = dict(zip(self.variable.dims, self.variable.shape, strict=True))
        if self.column is None:
            return {dim: sizes[dim] for dim in self.other_dims}
        new = self.column.levels.name, len(self.column.levels.values)
        return dict(new if dim == self.column.dim else (dim, sizes[dim]) for dim in self.other_dims)

    @property
    def result_shape(self) -> tuple[int, ...]:
        return self.around(list(self.new_sizes.values()), self.recipe.target.shape)

    @cached_property
    def result_dtype(self) -> np.dtype:
        dtype = self.variable.dtype
        return dispatch.result_dtype(self.recipe, dtype if self.is_plain or dtype.kind == "f" else np.dtype("f8"))

    @cached_property
    def steps(self) -> Steps:
        if self.is_plain:
            return Steps(self.axis)
        dims = self.around(self.other_dims, [self.horizontal])
        level, component = (
            dims.index(each.dim) if each and each.dim is not None else None for each in (self.column, self.vector)
        )
        quantity, is_found = (
            self.underground and self.underground.quantity,
            bool(self.vector and not self.vector.is_given),
        )
        return Steps(self.axis, level, self.picks_level, quantity, component, is_found)

    @cached_property
    def search_dims(self) -> tuple[Hashable, ...]:
        """The axes of its column's places. Fields with the same ones share them."""
        assert self.column is not None
        wanted = {self.column.dim, *self.horizontal.dims}.union(*(term.variable.dims for term in self.column.terms))
        return tuple(dim for dim in self.variable.dims if dim in wanted)

    @property
    def ground_terms(self) -> tuple[Term, ...]:
        return self.underground.terms if self.underground else ()

    def around(self, others: Sequence[Any], horizontal: Sequence[Any]) -> tuple[Any, ...]:
        """Something for each other axis, with `horizontal` in the place of the horizontal axes."""
        axis = self.axis
        return (*others[:axis], *horizontal, *others[axis:])

    def flattened(self, data: Any) -> Any:
        """The variable's data, or a slab of it, with its horizontal axes as one."""
        if len(self.horizontal.dims) == 1:
            return data
        dims, axis = self.variable.dims, self.axis
        data = data.transpose([dims.index(dim) for dim in self.around(self.other_dims, self.horizontal.dims)])
        end = axis + len(self.horizontal.dims)
        return data.reshape((*data.shape[:axis], math.prod(data.shape[axis:end]), *data.shape[end:]))

    def aligned(self, term: Term, data: Any) -> Any:
        """A term's data, ready to broadcast against the field's. Its own level axis stands at the field's."""
        assert self.column is not None
        own = [dim if dim in self.variable.dims else self.column.dim for dim in term.variable.dims]
        data = data.transpose([own.index(dim) for dim in self.variable.dims if dim in own])
        data = data[tuple(slice(None) if dim in own else None for dim in self.variable.dims)]
        if not set(own).isdisjoint(self.horizontal.dims) and not set(own).issuperset(self.horizontal.dims):
            whole = dict(zip(self.horizontal.dims, self.horizontal.shape, strict=True))
            data = np.broadcast_to(data, tuple(map(whole.get, self.variable.dims, data.shape)))
        # In single precision a fill value could overflow.
        return self.flattened(data if term.factor == 1 else data * np.float64(term.factor))

    def adopted(self, places: Any, other: "Field") -> Any:
        """The places that were found for `other`, with this field's axes."""
        if other.variable.dims == self.variable.dims:
            return places
        shared = {*self.search_dims, self.horizontal}
        theirs, mine = (each.around(each.other_dims, [self.horizontal]) for each in (other, self))
        places = places[tuple(slice(None) if dim in shared else 0 for dim in theirs)]
        return places[tuple(slice(None) if dim in shared else None for dim in mine)]


def together(fields: Sequence[Field]) -> list[tuple[Field, ...]]:
    """Each field alone, but a vector's east with its north."""
    by_name = {field.name: field for field in fields}
    return [
        tuple(by_name[name] for name in field.vector.names) if field.vector else (field,)
        for field in fields
        if field.vector is None or field.name == field.vector.names[0]
    ]


def inputs(group: tuple[Field, ...]) -> list[xr.Variable]:
    terms = (*group[0].column.terms, *group[0].ground_terms) if group[0].column else ()
    return [field.variable for field in group] + [term.variable for term in terms]
