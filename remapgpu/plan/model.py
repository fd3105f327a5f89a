"""The Plan: everything that is to be done to some data, decided once and then carried out by any of the executors.

It holds none of the data's values, so it serves every slab of a file, and the next file if that is alike.
"""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from xarray.indexes import PandasIndex

from remapgpu.discover.horizontal.axes import Dims, Horizontal
from remapgpu.errors import GridError
from remapgpu.plan.operands import COLUMNS, Auxiliary, Derived, Operand, in_place_of_columns, operands_of
from remapgpu.plan.targets import LabeledTarget
from remapgpu.plan.tracks.itineraries import Itinerary
from remapgpu.steps.model import Steps
from remapgpu.weights.recipe import Recipe

NOT_WANTED = "it wasn't asked for"
"""Why a variable is dropped, if `vars=` or an exclusion left it out."""

# About what the description of one variable takes in memory.
_BYTES_A_VARIABLE = 4096


class Edit(NamedTuple):
    """How a result's attributes, or its encoding, differ from its input's."""

    removed: frozenset[Hashable]
    changed: Mapping[Hashable, Any]

    def applied_to(self, given: Mapping[Any, Any]) -> dict[Any, Any]:
        edited = {**given, **self.changed}
        for key in self.removed.intersection(edited):
            del edited[key]
        return edited


class Metadata(NamedTuple):
    attrs: Edit
    encoding: Edit


@dataclass(frozen=True, eq=False)
class Output:
    name: Hashable
    """Its key among the data's variables, which is also that of its input."""
    dims: Dims
    shape: tuple[int, ...]
    dtype: np.dtype
    metadata: Metadata
    metadata_unpacked: Metadata | None = None
    """For a packed field, what holds instead if its values turn out not to fit their packing."""
    may_gain_gaps: bool = False
    """True if it can be missing where its input is complete."""


@dataclass(frozen=True, eq=False)
class Task:
    """A field with all its steps, or a vector's two components, which go through theirs together."""

    outputs: tuple[Output, ...]
    fields: tuple[Operand, ...]
    sizes: Mapping[Hashable, int]
    """The axes on which the steps see the fields, with their lengths before the first step."""
    recipe: Recipe
    steps: Steps
    auxiliaries: tuple[tuple[Auxiliary, ...], ...]
    """What else each step takes: first for those before the weights, and then for those after."""
    result_dims: Dims
    """The axes of the results as the steps leave them. A north component may want them in another order."""
    input_bytes: int
    holds_flags: bool = False
    """True if a mean of two of its values would mean nothing."""

    @cached_property
    def dims(self) -> Dims:
        return tuple(self.sizes)

    @cached_property
    def free_sizes(self) -> dict[Hashable, int]:
        """The axes along which the work may be cut."""
        whole = {self.steps.axis, *self.steps.whole_axes}
        return {dim: size for axis, (dim, size) in enumerate(self.sizes.items()) if axis not in whole}

    @cached_property
    def result_bytes(self) -> int:
        return sum(math.prod(output.shape) * output.dtype.itemsize for output in self.outputs)

    @cached_property
    def bytes_between_steps(self) -> int:
        """What a field takes on its new levels and its old columns, with the places of those levels in each column.

        With many levels and few targets, this is far more than its input and its result.
        """
        lengths = dict(enumerate(self.sizes.values())) | dict(self.steps.new_lengths)
        return 8 * math.prod(lengths.values()) if self.steps.new_lengths else 0

    @cached_property
    def dtypes(self) -> tuple[np.dtype, ...]:
        return tuple(output.dtype for output in self.outputs)

    @cached_property
    def input_names(self) -> frozenset[Hashable]:
        """Every variable that is read."""
        auxiliaries = (operand for step in self.auxiliaries for each in step for operand in operands_of(each))
        return frozenset(operand.name for operand in (*self.fields, *auxiliaries) if operand.name is not None)

    @cached_property
    def is_plain(self) -> bool:
        """True if it is one variable's own array, which needs the horizontal weights and nothing else."""
        field = self.fields[0]
        return self.steps.are_horizontal_only and field.is_as_stored and field.dims == self.dims

    @cached_property
    def shares_work(self) -> bool:
        """True if it takes something that is computed once for several fields."""
        return any(isinstance(each, Derived) for step in self.auxiliaries for each in step)

    def result_slab(self, cuts: Mapping[Hashable, slice], patch: tuple[slice, ...] = ()) -> tuple[slice, ...]:
        """Where the results of a slab lie among the whole results. `patch` cuts the target's axes too."""
        slab = [cuts.get(dim, slice(None)) for dim in self.dims]
        return in_place_of_columns(self.dims, slab, patch or [slice(None)] * len(self.recipe.target.shape))

    @property
    def horizontal(self) -> Horizontal:
        return self.fields[0].horizontal

    def __post_init__(self) -> None:
        assert self.dims[self.steps.axis] == COLUMNS


@dataclass(frozen=True, eq=False)
class Plan:
    horizontals: tuple[Horizontal, ...]
    target: LabeledTarget
    tasks: tuple[Task, ...]
    outputs: Mapping[Hashable, Output]
    """Those of the tasks' outputs that are wanted. A wind's other component may be computed and left out."""
    copied: Mapping[Hashable, str]
    dropped: Mapping[Hashable, str]
    """Each with its reason."""
    edited: Mapping[Hashable, Metadata]
    """The changes to those of the copied variables that have any."""
    new_coordinates: Mapping[Hashable, xr.Variable]
    """Those of the target, and any new levels."""
    cell_variables: Mapping[Hashable, xr.Variable]
    """The bounds, weights and areas of the target's cells."""
    sizes: Mapping[Hashable, int]
    """Of every axis of the result."""
    has_new_levels: bool
    backend: str
    min_valid: float
    warnings: tuple[str, ...] = ()
    """What the user is told each time that the plan is carried out."""
    itinerary: Itinerary | None = None
    """For a track. The tasks are then those for its positions alone, and `outputs` has the axes of the results."""
    leftovers: str = ""
    """The one among the warnings that names the fields which stay on an unknown horizontal axis, if any do."""

    @cached_property
    def new_indexes(self) -> dict[Hashable, PandasIndex]:
        """Those of the new coordinates that label an axis of their own name, unless with a MultiIndex."""
        return {
            name: PandasIndex.from_variables({name: coordinate}, options={})
            for name, coordinate in self.new_coordinates.items()
            if coordinate.dims == (name,) and coordinate.to_index().nlevels == 1
        }

    @property
    def lost_every_field(self) -> GridError | None:
        """The error for data that has fields, if none of them is remapped."""
        return (
            GridError(f"No field lies on the data's grid. {self.leftovers}")
            if self.leftovers and not self.outputs
            else None
        )

    @property
    def nbytes(self) -> int:
        """For the cache."""
        added = (*self.new_coordinates.values(), *self.cell_variables.values())
        return sum(each.nbytes for each in added) + _BYTES_A_VARIABLE * (len(self.outputs) + len(self.copied))
