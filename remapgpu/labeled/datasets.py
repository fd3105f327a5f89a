"""Take a Dataset or a DataArray apart into fields, and put the results together again."""

from collections.abc import Callable, Collection, Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any, cast

import xarray as xr
from xarray.indexes import PandasIndex

from remapgpu.errors import RemapError
from remapgpu.formats import packing
from remapgpu.formats.netcdf import truncation
from remapgpu.grids.column import SingleColumn
from remapgpu.labeled import methods, planning, values
from remapgpu.labeled.columns import Columns
from remapgpu.labeled.fields import Field
from remapgpu.labeled.horizontal import Horizontal
from remapgpu.labeled.options import Options
from remapgpu.labeled.targets import LabeledTarget
from remapgpu.weights.recipe import Recipe

RecipeFor = Callable[[Horizontal, str, bool], Recipe]
"""From the axes, the method that was asked for, and whether the values are continuous."""

_VALUES = "<the DataArray's values>"


@dataclass(frozen=True, eq=False)
class Parts:
    """A Dataset or a DataArray, as plain variables."""

    whole: xr.Dataset | xr.DataArray
    variables: Mapping[Hashable, xr.Variable]

    @classmethod
    def of(cls, data: xr.Dataset | xr.DataArray) -> "Parts":
        if isinstance(data, xr.Dataset):
            variables = dict(data.variables)
        elif isinstance(data, xr.DataArray):
            variables = {**data.coords.variables, _VALUES: data.variable}
        else:
            raise TypeError(
                f"Expected an xarray Dataset or DataArray, not {type(data).__name__}. "
                "For a plain array, use Remapper(...).apply(array)."
            )
        truncation.check_sources([data.encoding, *(variable.encoding for variable in variables.values())])
        return cls(data, variables)

    @property
    def lone(self) -> bool:
        return isinstance(self.whole, xr.DataArray)

    def name_of(self, key: Hashable) -> Hashable:
        return self.whole.name if key == _VALUES else key


def plan_fields(parts: Parts, horizontals: list[Horizontal], recipe_for: RecipeFor, options: Options) -> list[Field]:
    """A field for each variable that lies on a source grid and doesn't merely describe it."""
    return _plan(parts, horizontals, recipe_for, options)[0]


def remap(
    parts: Parts, horizontals: list[Horizontal], target: LabeledTarget, recipe_for: RecipeFor, options: Options
) -> Any:
    planned, dropped = _plan(parts, horizontals, recipe_for, options)
    coordinates = target.coordinates()
    cells = target.cell_variables("nbnd" if parts.whole.sizes.get("nbnd", 2) == 2 else "cell_nbnd")
    taken = parts.variables.keys() - dropped
    cells = {name: cells[name] for name in cells if name not in taken and (name == "gw" or not parts.lone)}
    for name, coordinate in coordinates.items():
        if f"{name}_bnds" in cells:
            coordinate.attrs["bounds"] = f"{name}_bnds"
    return _run(parts, planned, dropped, target.dims, coordinates, cells, options)


def require_levels(parts: Parts, options: Options) -> None:
    """Only for one call: a Remapper may be given the surface fields of a file by themselves."""
    if options.levels is None:
        return
    columns = Columns(parts.variables, options)
    if all(columns.axes.isdisjoint(parts.variables[key].dims) for key in parts.variables.keys() - columns.describing):
        raise RemapError(
            f"{options.levels.name}= needs fields on levels, but the data has none: its axes are "
            f"{dict(parts.whole.sizes)}. Leave it out, or rename the level axis to 'lev'."
        )


def is_single_column(parts: Parts, options: Options) -> bool:
    return options.levels is not None and Columns(parts.variables, options).is_single


def remap_column(parts: Parts, options: Options) -> Any:
    """Put data that has no horizontal axis on new levels."""
    require_levels(parts, options)
    column = SingleColumn()
    nowhere, staying = Horizontal((), (), column), methods.recipe(column, column, "auto", True)
    planned, dropped = _plan(parts, [nowhere], lambda *_: staying, options)
    return _run(parts, planned, dropped, (), {}, {}, options)


def _plan(
    parts: Parts, horizontals: list[Horizontal], recipe_for: RecipeFor, options: Options
) -> tuple[list[Field], set[Hashable]]:
    """The fields, and the names that have no place in the result."""
    columns = Columns(parts.variables, options) if options.levels else None
    dropped = {name for horizontal in horizontals for name in horizontal.own_variables}
    if columns:
        dropped |= columns.describing | {source.terms[0].name for source in columns.fields} & set(parts.whole.coords)
    planned = []
    for key, variable in parts.variables.items():
        on = [horizontal for horizontal in horizontals if all(dim in variable.dims for dim in horizontal.dims)]
        if not on or key in dropped or not (on[0].dims or (columns and columns.axes.intersection(variable.dims))):
            continue
        if len(on) > 1 or len(set(variable.dims)) < variable.ndim:
            raise RemapError(f"{key!r} has a repeated or a second horizontal axis: {variable.dims}. Drop it first.")
        continuous = methods.is_continuous(variable)
        method = methods.requested(options.method, parts.name_of(key), continuous, alone=key == _VALUES)
        recipe = recipe_for(on[0], method, continuous)
        field = Field(key, packing.decoded(variable, recipe), on[0], recipe)
        planned.append(planning.with_levels(field, columns, parts.name_of) if columns else field)
    if columns:
        # A profile with no horizontal axis comes through, and keeps its levels' labels.
        through = parts.variables.keys() - dropped - {field.name for field in planned}
        dropped -= columns.axes & {dim for key in through for dim in parts.variables[key].dims}
    return planning.with_vectors(planned, parts.variables, options, parts.name_of), dropped


def _run(
    parts: Parts,
    fields: list[Field],
    dropped: set[Hashable],
    target_dims: tuple[Hashable, ...],
    coordinates: dict[Hashable, xr.Variable],
    cells: dict[Hashable, xr.Variable],
    options: Options,
) -> Any:
    planned = {field.name: field for field in fields}
    kept = {
        key: each if key in planned else _detached(each) for key, each in parts.variables.items() if key not in dropped
    }
    if options.levels and any(field.column for field in fields):
        if options.levels.name in {*coordinates, *target_dims}:
            raise RemapError(f"The points have a coordinate {options.levels.name!r}, as the levels will. Drop theirs.")
        coordinates = coordinates | {options.levels.name: options.levels.coordinate()}
    _check_names(kept, planned, coordinates.keys() | set(target_dims))
    results = values.remap(fields, options)
    for key, field in planned.items():
        # New levels and turning may leave the range.
        keeps_range = field.is_plain and packing.is_within_packing(parts.variables[key])
        attrs, encoding = packing.result_metadata(field.variable, field.recipe, dropped, "area" in cells, keeps_range)
        dims = field.around(list(field.new_sizes), target_dims)
        kept[key] = xr.Variable(dims, results[key], attrs, encoding)
        if not field.is_plain:
            kept[key] = _described(kept[key], field, parts, target_dims)
    return _assemble(parts, kept, coordinates, cells, planned)


def _detached(variable: xr.Variable) -> xr.Variable:
    """A copy, so that a change to the result doesn't reach the input."""
    return variable.copy(deep=values.in_memory(variable) and not isinstance(variable, xr.IndexVariable))


def _described(result: xr.Variable, field: Field, parts: Parts, target_dims: tuple[Hashable, ...]) -> xr.Variable:
    """Record the other steps, and give a north component back its own order of axes."""
    if field.column:
        result.attrs["remap_vertical_method"] = "nearest" if field.picks_level else field.column.search.method
    if field.vector:
        result.attrs["remap_vector"] = " ".join(str(parts.name_of(name)) for name in field.vector.names)
    own = parts.variables[field.name]
    if own.ndim != field.variable.ndim or own.dims == field.variable.dims:
        return result
    as_given = replace(field, variable=own)
    return result.transpose(*as_given.around(list(as_given.new_sizes), target_dims))


def _check_names(kept: Mapping[Hashable, xr.Variable], planned: Mapping[Hashable, Field], taken: set[Hashable]) -> None:
    for key, variable in kept.items():
        dims = set(planned[key].other_dims) - planned[key].whole_dims if key in planned else variable.dims
        if clashes := taken & {key, *dims}:
            name = clashes.pop()
            raise RemapError(
                f"The target needs the name {name!r}, but the data's {key!r} already uses it. "
                f"Rename one of them first, as in ds.rename({{{name!r}: 'source_{name}'}})."
            )


def _assemble(
    parts: Parts,
    kept: dict[Hashable, xr.Variable],
    coordinates: dict[Hashable, xr.Variable],
    cells: dict[Hashable, xr.Variable],
    remapped: Collection[Hashable],
) -> xr.Dataset | xr.DataArray:
    whole = parts.whole
    # Handing over the indexes keeps a MultiIndex whole. Making the new ones here saves xarray's alignment,
    # which took longer than remapping a field.
    indexes = {name: index for name, index in whole.xindexes.items() if name in kept and name not in remapped}
    labels = {name: kept.pop(name) for name in whole.coords if name in kept} | coordinates
    for name, coordinate in coordinates.items():
        if coordinate.dims == (name,) and coordinate.dtype == object and coordinate.to_index().nlevels > 1:
            stacked = xr.Coordinates.from_pandas_multiindex(cast(Any, coordinate.to_index()), name)
            labels, indexes = labels | dict(stacked.variables), indexes | dict(stacked.xindexes)
        elif coordinate.dims == (name,):
            indexes[name] = PandasIndex.from_variables({name: coordinate}, options={})
            labels |= indexes[name].create_variables({name: coordinate})
    if isinstance(whole, xr.DataArray):
        result = kept[_VALUES]
        array = xr.DataArray(result, xr.Coordinates(labels | cells, indexes), name=whole.name, attrs=result.attrs)
        array.encoding = result.encoding
        return array
    dataset = assembled(kept | cells | labels, set(labels), indexes, whole.attrs)
    if "unlimited_dims" in whole.encoding:
        dataset.encoding["unlimited_dims"] = set(whole.encoding["unlimited_dims"]) & set(dataset.dims)
    return dataset


def assembled(
    variables: dict[Any, xr.Variable], coordinates: set[Any], indexes: dict[Any, Any], attrs: Any
) -> xr.Dataset:
    """Dataset's constructor copies each variable three times, which takes longer than a GPU does to remap it."""
    return xr.Dataset._construct_direct(variables, coordinates, attrs=dict(attrs), indexes=indexes)
