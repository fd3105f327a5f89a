"""Find the fields that lie on a horizontal axis for which no source was found, so that they can be reported."""

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from remapgpu.discover.conventions import is_axis
from remapgpu.discover.horizontal import coordinates
from remapgpu.discover.horizontal.axes import Dims, Horizontal
from remapgpu.discover.horizontal.refusals import FEWEST_COLUMNS, may_be_horizontal
from remapgpu.discover.models.table import Axis, Role
from remapgpu.discover.variables import Variables

_MOST_NAMES = 20


def find(variables: Variables, horizontals: Sequence[Horizontal]) -> dict[Hashable, Dims]:
    """The fields for which no source was found, each with those of its axes that look horizontal.

    Stations, tracks and profiles aren't among them.
    """
    if not horizontals[0].dims:
        return {}
    known = {dim for each in horizontals for dim in each.dims}
    unknown = _horizontal_axes(variables, {each.source.size for each in horizontals}, known) - known
    return fields_along(variables, unknown, horizontals)


def fields_along(
    variables: Variables, axes: set[Hashable], horizontals: Sequence[Horizontal] = ()
) -> dict[Hashable, Dims]:
    """The fields that lie along any of `axes` and on none of the sources, each with those axes."""
    if not axes:
        return {}
    describing = {
        *variables.coordinate_names,
        *variables.sizes,
        *(name for each in horizontals for name in each.own_variables),
        *(name for names in coordinates.on_sphere(variables) for name in names),
        *(each.text("bounds") for each in variables.values()),
        *variables.with_role(Role.OUTLINE, Role.CELL_AREA),
    }
    return {
        name: tuple(dim for dim in each.dims if dim in axes)
        for name, each in variables.items()
        if each.is_numeric and name not in describing and not axes.isdisjoint(each.dims)
        if not any(horizontal.holds(each.dims) for horizontal in horizontals)
    }


def long_axes(variables: Variables) -> set[Hashable]:
    """The axes that are long enough to hold a grid's columns, and aren't known to be anything else."""
    sizes = variables.sizes
    return {dim for dim in sizes if sizes[dim] >= FEWEST_COLUMNS and _is_free(variables, dim)}


def report(variables: Variables, fields: Mapping[Any, Dims]) -> str:
    """The fields' names and axes, as the start of a message."""
    names = ", ".join(repr(variables.name_of(key)) for key in list(fields)[:_MOST_NAMES])
    names += f" and {len(fields) - _MOST_NAMES:,} more" if len(fields) > _MOST_NAMES else ""
    axes = ", ".join(dict.fromkeys(repr(dim) for dims in fields.values() for dim in dims))
    return f"{names} {'was' if len(fields) == 1 else 'were'} not remapped: no grid is known along {axes}."


def _is_free(variables: Variables, dim: Hashable) -> bool:
    return may_be_horizontal(dim) and not variables.is_time(dim)


def _horizontal_axes(variables: Variables, source_sizes: set[int], known: set[Hashable]) -> set[Hashable]:
    """The axes that look horizontal by their names, by having coordinates, or by being as long as a source."""
    sizes = variables.sizes
    kinds = Axis.COLUMN, Axis.MODEL_COLUMN, Axis.GRID_SIDE, Axis.OTHER_HORIZONTAL
    found = {dim for dim in sizes if sizes[dim] > 1 and is_axis(dim, *kinds)}
    found |= {dim for dim in long_axes(variables) if sizes[dim] in source_sizes}
    for lat, _ in coordinates.on_sphere(variables):
        dims = [dim for dim in variables[lat].dims if _is_free(variables, dim)]
        # A source's own coordinates gain axes such as 'month' from groupby.
        if known.isdisjoint(dims) and math.prod(sizes[dim] for dim in dims) >= FEWEST_COLUMNS:
            found.update(dims)
    rows, columns = (
        {variables[name].dims[0] for name in coordinates.named(variables, role) if len(variables[name].dims) == 1}
        for role in (Role.LATITUDE, Role.LONGITUDE)
    )
    for each in variables.values():
        # A zonal mean has a latitude and no longitude, and nothing to remap.
        if (own_rows := (rows - columns) & set(each.dims)) and (own_columns := (columns - rows) & set(each.dims)):
            found |= own_rows | own_columns
    labelled = {dim for each in variables.values() if each.text("cf_role").endswith("_id") for dim in each.dims}
    return {dim for dim in found - labelled if not is_axis(dim, Axis.STATION)}
