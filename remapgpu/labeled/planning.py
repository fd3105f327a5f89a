"""Add to plain fields the steps before and after the horizontal one: new levels, and a vector's turning."""

from collections.abc import Callable, Hashable
from dataclasses import replace

from remapgpu.errors import RemapError
from remapgpu.formats import packing
from remapgpu.grids.frames import Frames
from remapgpu.labeled import methods, underground, vectors
from remapgpu.labeled.columns import Columns
from remapgpu.labeled.coordinates import Variables
from remapgpu.labeled.fields import Field
from remapgpu.labeled.options import Options

NameOf = Callable[[Hashable], Hashable]


def with_levels(field: Field, columns: Columns, name_of: NameOf) -> Field:
    name, variable = name_of(field.name), field.variable
    column = columns.of(name, variable.dims)
    if column is None:
        return field
    if variable.dtype.kind not in "fiub":
        raise RemapError(f"{name!r} holds {variable.dtype}, which can't be put on new levels. Drop it first.")
    continuous, variable = methods.is_continuous(variable), columns.in_order(packing.decoded(variable))
    below = underground.find(columns, field.name, name, column)
    # A field that is fixed in time still moves on pressure levels.
    terms = *column.terms, *(below.terms if below else ())
    sizes = {dim: size for term in terms for dim, size in term.variable.sizes.items() if dim not in columns.axes}
    if gained := {dim: size for dim, size in sizes.items() if dim not in variable.dims}:
        variable = variable.set_dims(gained | dict(variable.sizes))
    return replace(field, variable=variable, column=column, picks_level=not continuous, underground=below)


def with_vectors(fields: list[Field], variables: Variables, options: Options, name_of: NameOf) -> list[Field]:
    by_name = {field.name: field for field in fields}
    frames: dict[Hashable, Frames] = {}
    for vector in vectors.find(variables, options, name_of):
        members = [by_name[name] for name in vector.names if name in by_name]
        # The nearest value is promised bit for bit.
        if len(members) < len(vector.names) or any(each.recipe.method.picks for each in members):
            continue
        east, north = members[0], members[-1]
        on, target = east.horizontal, east.recipe.target
        # On a plane, east never turns.
        if not target.on_sphere:
            continue
        if east.recipe.token != north.recipe.token:
            raise RemapError(
                f"{east.name!r} and {north.name!r} are one vector, with the methods {east.recipe.method.name!r} and "
                f"{north.recipe.method.name!r}. Give both the same, or pass vectors=False."
            )
        if on not in frames:
            frames[on] = Frames(on.grid, target, vectors.pole_meridians(variables, on.dims))
        for each in members:
            variable = each.variable.transpose(*east.variable.dims)
            by_name[each.name] = replace(each, variable=variable, vector=vector, frames=frames[on])
    return list(by_name.values())
