"""A source, together with the axes of the data that it lies along."""

import re
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from remapgpu.discover import conventions
from remapgpu.discover.horizontal.coordinates import bounds_of, named, places_cells
from remapgpu.discover.models.table import Axis, Role
from remapgpu.discover.variables import Variables
from remapgpu.errors import GridError
from remapgpu.grids.frames import PoleMeridians
from remapgpu.grids.protocols import Source
from remapgpu.runtime import cache

Dims = tuple[Hashable, ...]


@dataclass(frozen=True, eq=False)
class Horizontal:
    dims: Dims
    """Flattened in this order, they give the source's columns. A single column has none."""
    shape: tuple[int, ...]
    source: Source
    own_variables: frozenset[Hashable] = frozenset()
    """What describes the source, and so has no place in the result."""
    label_order: tuple[str, ...] = ()
    """See the function of that name."""
    poles: PoleMeridians = ()

    @cached_property
    def token(self) -> str:
        own = sorted(map(repr, self.own_variables))
        return cache.token(self.dims, self.shape, self.source.token, own, self.label_order, self.poles)

    def holds(self, dims: Dims) -> bool:
        """True if a variable with these axes lies on this source."""
        return all(dim in dims for dim in self.dims)


def without_coordinates(variables: Variables, dims: Dims, source: Source, order: tuple[str, ...] = ()) -> Horizontal:
    """Put a source on axes that have no lat and lon, trusting the columns to be in the source's order.

    If the axes' own numbers show that the columns were reordered, that is an error.
    """
    if any(dim in variables for dim in dims) and label_order(variables, dims) != order:
        raise GridError(
            f"The numbers along {', '.join(map(repr, dims))} suggest that the columns aren't in the source's "
            "order, and there is no lat and lon to place them by. Keep lat and lon as coordinates."
        )
    return on_axes(variables, dims, source, order=order)


def on_axes(
    variables: Variables,
    dims: Dims,
    source: Source,
    coordinates: tuple[Hashable, ...] = (),
    order: tuple[str, ...] = (),
    poles: PoleMeridians = (),
) -> Horizontal:
    """The source along `dims`, and along an axis such as nj if that has length 1 and always goes with them."""
    own = describing(variables, coordinates, dims)
    sides = [dim for dim, size in variables.sizes.items() if size == 1 and conventions.is_axis(dim, Axis.GRID_SIDE)]
    if sides and len(dims) == 1:
        fields = [each.dims for name, each in variables.items() if dims[0] in each.dims and name != dims[0]]
        dims = (*(side for side in sides if all(side in each for each in fields)), *dims)
        own |= describing(variables, (), dims)
    return Horizontal(dims, tuple(variables.sizes[dim] for dim in dims), source, own, order, poles)


def label_order(variables: Variables, dims: Dims) -> tuple[str, ...]:
    """A token for each of `dims` whose own numbers, such as those of `ncol`, don't ascend."""
    labelled = [dim for dim in dims if dim in variables and variables[dim].dims == (dim,) and variables[dim].is_numeric]
    labels = {dim: variables.read_numbers(dim) for dim in labelled}
    return tuple(
        cache.token(dims.index(dim), np.argsort(numbers, kind="stable"))
        for dim, numbers in labels.items()
        if (numbers[1:] < numbers[:-1]).any()
    )


def describing(variables: Variables, coordinates: tuple[Hashable, ...], dims: Dims) -> frozenset[Hashable]:
    """The names of the variables that describe the grid on `dims`: its coordinates, bounds and areas."""
    bounds = [variables[name].text("bounds") for name in coordinates]
    # area_d goes with lat_d or ncol_d, but area_burned is a field.
    matching_areas = {re.sub("^[^_]*", "area", str(name).lower()) for name in (*coordinates, *dims)}
    areas = variables.with_role(Role.CELL_AREA) + [name for name in variables if str(name).lower() in matching_areas]
    outlines = [
        name
        for name in variables.with_role(Role.OUTLINE)
        if not conventions.roles_by_name(name).isdisjoint((Role.LATITUDE, Role.LONGITUDE))
    ]
    if len(dims) == 2:
        # The positions of staggered points, or a copy of the axes that is spread over both.
        angles = (*named(variables, Role.LATITUDE), *named(variables, Role.LONGITUDE))
        placing = [name for name in angles if places_cells(variables, name)]
        outlines += [each for name in placing for each in (name, bounds_of(variables, name)) if each is not None]
    on_grid = [name for name in (*areas, *outlines) if set(variables[name].dims) >= set(dims)]
    return frozenset(name for name in (*coordinates, *bounds, *dims, *on_grid) if name in variables)
