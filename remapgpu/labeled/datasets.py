"""Take a Dataset or a DataArray apart into fields, and put the results together again."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import xarray as xr

from remapgpu.errors import RemapError
from remapgpu.labeled import conventions, fields, methods, truncation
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
    dropped = _dropped(horizontals)
    planned = []
    for key, variable in parts.variables.items():
        on = [horizontal for horizontal in horizontals if all(dim in variable.dims for dim in horizontal.dims)]
        if not on or key in dropped:
            continue
        if len(on) > 1 or len(set(variable.dims)) < variable.ndim:
            raise RemapError(f"{key!r} has a repeated or a second horizontal axis: {variable.dims}. Drop it first.")
        continuous = methods.is_continuous(variable)
        method = methods.requested(options.method, parts.name_of(key), continuous, alone=key == _VALUES)
        recipe = recipe_for(on[0], method, continuous)
        planned.append(Field(key, conventions.decoded(variable, recipe), on[0], recipe))
    return planned


def remap(
    parts: Parts, horizontals: list[Horizontal], target: LabeledTarget, recipe_for: RecipeFor, options: Options
) -> Any:
    planned = {field.name: field for field in plan_fields(parts, horizontals, recipe_for, options)}
    dropped = _dropped(horizontals)
    kept = {key: variable for key, variable in parts.variables.items() if key not in dropped}
    coordinates = target.coordinates()
    _check_names(kept, planned, coordinates.keys() | set(target.dims))
    cells = target.cell_variables("nbnd" if parts.whole.sizes.get("nbnd", 2) == 2 else "cell_nbnd")
    cells = {name: cells[name] for name in cells if name not in kept and (name == "gw" or not parts.lone)}
    for name, coordinate in coordinates.items():
        if f"{name}_bnds" in cells:
            coordinate.attrs["bounds"] = f"{name}_bnds"

    results = fields.remap(list(planned.values()), options)
    for key, field in planned.items():
        attrs, encoding = conventions.result_metadata(field.variable, field.recipe, dropped, "area" in cells)
        dims = field.around(field.other_dims, target.dims)
        kept[key] = xr.Variable(dims, results[key], attrs, encoding)
    return _assemble(parts, kept, coordinates, cells)


def _dropped(horizontals: list[Horizontal]) -> frozenset[Hashable]:
    return frozenset().union(*(horizontal.own_variables for horizontal in horizontals))


def _check_names(kept: Mapping[Hashable, xr.Variable], planned: Mapping[Hashable, Field], taken: set[Hashable]) -> None:
    for key, variable in kept.items():
        if clashes := taken & {key, *(planned[key].other_dims if key in planned else variable.dims)}:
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
) -> xr.Dataset | xr.DataArray:
    whole = parts.whole
    # Handing over the indexes keeps a MultiIndex whole, and saves building each one again.
    indexes = {name: index for name, index in whole.xindexes.items() if kept.get(name) is parts.variables[name]}
    old = xr.Coordinates({name: kept.pop(name) for name in whole.coords if name in kept}, indexes)
    if isinstance(whole, xr.DataArray):
        values = kept[_VALUES]
        array = xr.DataArray(values, old.assign(coordinates | cells), name=whole.name, attrs=values.attrs)
        array.encoding = values.encoding
        return array
    dataset = xr.Dataset(kept | cells, old.assign(coordinates), attrs=dict(whole.attrs))
    if "unlimited_dims" in whole.encoding:
        dataset.encoding["unlimited_dims"] = set(whole.encoding["unlimited_dims"]) & set(dataset.dims)
    return dataset
