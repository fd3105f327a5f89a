"""The arrays that steps take, and how each is had from the data's variables.

An operand's array has the variable's axes, but with the horizontal ones made one. That axis is called `COLUMNS`.
"""

import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import xarray as xr

from remapgpu.discover.horizontal.axes import Dims, Horizontal
from remapgpu.discover.variables import Description, Variables
from remapgpu.engines.arrays import Array
from remapgpu.formats import packing
from remapgpu.runtime import upstream
from remapgpu.steps.model import Derivation
from remapgpu.weights.recipe import Recipe

Item = TypeVar("Item")
AnyArray = TypeVar("AnyArray", bound=Any)
"""An array of NumPy, CuPy or Dask."""

COLUMNS = "<columns>"


@dataclass(frozen=True, eq=False)
class Operand:
    """One variable as a step takes it. Without a name, it is the constant `factor`."""

    name: Hashable
    stored_dims: Dims
    horizontal: Horizontal
    decodes: bool = False
    """True if its values must first be masked or unpacked."""
    selections: Mapping[Hashable, slice | np.ndarray] = field(default_factory=dict)
    """The levels to take, where those aren't all of them in their stored order."""
    renamed: Mapping[Hashable, Hashable] = field(default_factory=dict)
    """A coordinate on the faces between a field's levels stands along the field's own level axis."""
    factor: float = 1.0

    @cached_property
    def dims(self) -> Dims:
        return tuple(self.renamed.get(dim, dim) for dim in with_columns(self.stored_dims, self.horizontal))

    @cached_property
    def is_as_stored(self) -> bool:
        """True if the variable's own array is the operand's."""
        is_flat = len(self.horizontal.dims) == 1
        return self.name is not None and is_flat and not (self.decodes or self.selections or self.factor != 1)

    def prepared(self, variables: Mapping[Hashable, xr.Variable]) -> xr.Variable:
        """The variable, decoded and with its levels selected. Values that are still in a file stay there."""
        if self.name is None:
            return xr.Variable((), 1.0)
        variable = packing.decoded(variables[self.name]) if self.decodes else variables[self.name]
        return variable.isel(self.selections) if self.selections else variable

    def arranged(self, array: Array) -> Array:
        """From the array of the prepared variable, or of a slab of it, the one with the axes `dims`."""
        if self.factor != 1:
            # In single precision a fill value could overflow.
            array = array * np.float64(self.factor)
        horizontal = self.horizontal
        if len(horizontal.dims) == 1 or COLUMNS not in self.dims:
            return array
        own = with_columns(self.stored_dims, horizontal)
        axis, dims = own.index(COLUMNS), in_place_of_columns(own, own, horizontal.dims)
        array = aligned(array, self.stored_dims, dims)
        before, after = array.shape[:axis], array.shape[axis + len(horizontal.dims) :]
        if not horizontal.holds(self.stored_dims):
            array = np.broadcast_to(array, (*before, *horizontal.shape, *after))
        return array.reshape((*before, math.prod(horizontal.shape), *after))


@dataclass(frozen=True, eq=False)
class Derived:
    """An array that is computed from others, once for all the fields that share it."""

    derivation: Derivation
    inputs: tuple["Operand | Derived", ...]
    dims: Dims
    whole_dims: frozenset[Hashable] = frozenset()
    """The axes, besides that of the columns, that the derivation needs all of."""
    new_sizes: Mapping[Hashable, int] = field(default_factory=dict)
    """The axes whose length is not that of the inputs."""
    recipe: Recipe | None = None
    """The weights, if the derivation applies any."""


Auxiliary = Operand | Derived


def operand_of(variables: Variables, name: Hashable, horizontal: Horizontal) -> Operand:
    """A variable as it is once decoded. Without a name, the constant 1."""
    if name is None:
        return Operand(None, (), horizontal)
    return Operand(name, variables[name].dims, horizontal, decodes=decoding(variables[name])[1])


def operands_of(auxiliary: Auxiliary) -> Iterator[Operand]:
    """The variables and constants that it rests on."""
    if isinstance(auxiliary, Operand):
        yield auxiliary
    else:
        for each in auxiliary.inputs:
            yield from operands_of(each)


def with_columns(dims: Dims, horizontal: Horizontal) -> Dims:
    """`dims` with `COLUMNS` where the first horizontal axis stood, and without the others."""
    return tuple(dict.fromkeys(COLUMNS if dim in horizontal.dims else dim for dim in dims))


def in_place_of_columns(dims: Dims, items: Sequence[Item], replacement: Sequence[Item]) -> tuple[Item, ...]:
    """`items` holds something for each of `dims`. The one for `COLUMNS` gives way to all of `replacement`."""
    axis = dims.index(COLUMNS)
    return (*items[:axis], *replacement, *items[axis + 1 :])


def aligned(array: AnyArray, own_dims: Dims, dims: Dims) -> AnyArray:
    """A view of `array` with the axes `dims`. Those that it lacks have length 1."""
    if own_dims == dims:
        return array
    array = array.transpose([own_dims.index(dim) for dim in dims if dim in own_dims])
    return array[tuple(slice(None) if dim in own_dims else None for dim in dims)]


def decoding(stored: Description) -> tuple[Description, bool]:
    """What a variable will state once it is decoded, and whether that changes its values."""
    if stored.dtype.kind not in "fiub":
        return stored, False
    values = np.zeros(1, stored.dtype)
    result = packing.decoded(upstream.new_variable(("one",), values, dict(stored.attrs), dict(stored.encoding)))
    described = Description(stored.dims, stored.shape, result.dtype, result.attrs, result.encoding, stored.is_chunked)
    return described, upstream.held_array(result) is not values
