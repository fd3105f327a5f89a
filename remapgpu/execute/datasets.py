"""Carry out a Plan on a Dataset or a DataArray, and put the results together as the same kind of object."""

import warnings
from collections.abc import Hashable, Iterator, Mapping, Sequence
from copy import deepcopy
from types import NoneType
from typing import Generic, NamedTuple, TypeVar

import numpy as np
import xarray as xr
from xarray.indexes import Index

from remapgpu.discover.horizontal import coordinates
from remapgpu.discover.variables import LONE, Variables
from remapgpu.engines.arrays import Array
from remapgpu.errors import GridError
from remapgpu.execute import eager
from remapgpu.formats import packing, uxgrids
from remapgpu.formats.climacore.backend import VERSION_ATTRIBUTE
from remapgpu.formats.netcdf import truncation
from remapgpu.plan.model import Metadata, Plan, Task
from remapgpu.plan.operands import aligned
from remapgpu.runtime import upstream

Labeled = TypeVar("Labeled", xr.Dataset, xr.DataArray)

_UNCHANGEABLE = str, int, float, np.number, np.dtype, NoneType


class Executed(NamedTuple, Generic[Labeled]):
    result: Labeled
    backend: str
    """The engine that ran. If all is left to Dask, whose tasks each choose their own, it is the option as given."""


def variables_of(data: xr.Dataset | xr.DataArray) -> Variables:
    """The data's variables, once it is known that no file behind them was cut short."""
    variables = Variables.of(data)
    if not variables and VERSION_ATTRIBUTE in data.attrs:
        raise GridError(
            "This is a ClimaCore checkpoint, which xarray has opened as an empty netCDF file. "
            'Open it with xr.open_dataset(path, engine="climacore").'
        )
    encodings = data.encoding, *(variable.encoding for variable in variables.live.values())
    truncation.check_paths({encoding.get("source") for encoding in encodings})
    # The data's own lat and lon come first, since they may be those of a grid of elements.
    if (carried := uxgrids.carried_by(data)) and not coordinates.on_sphere(variables):
        return variables.with_more(carried)
    return variables


def run(plan: Plan, data: Labeled, variables: Variables) -> Executed[Labeled]:
    if error := plan.lost_every_field:
        raise error
    for message in plan.warnings:
        warnings.warn(message, stacklevel=2)
    chunked = {name for name, variable in variables.live.items() if upstream.is_chunked(variable)}
    now = [task for task in plan.tasks if chunked.isdisjoint(task.input_names)] if chunked else plan.tasks
    results: dict[Task, Sequence[Array]] = {}
    backend: str = plan.backend
    if now or not chunked:
        results, backend = eager.run(plan, now, variables.live)
    if later := [task for task in plan.tasks if task not in results]:
        from remapgpu.execute import graph

        results |= graph.run(plan, later, variables.live)
    fields = dict(_fields(plan, results, variables.live))
    kept = {
        key: fields[key] if key in plan.outputs else _copy(variable, plan.edited.get(key))
        for key, variable in variables.live.items()
        if key not in plan.dropped
    }
    return Executed(_assembled(plan, data, kept, variables.coordinate_names), backend)


def _fields(
    plan: Plan, results: Mapping[Task, Sequence[Array]], inputs: Mapping[Hashable, xr.Variable]
) -> Iterator[tuple[Hashable, xr.Variable]]:
    for task, arrays in results.items():
        for n, output in enumerate(task.outputs):
            if (wanted := plan.outputs.get(output.name)) is None:
                continue
            given, metadata = inputs[output.name], output.metadata
            if output.metadata_unpacked and not packing.is_within_packing(given):
                metadata = output.metadata_unpacked
            attrs, encoding = metadata.attrs.applied_to(given.attrs), metadata.encoding.applied_to(given.encoding)
            array = arrays[n] if plan.itinerary else aligned(arrays[n], task.result_dims, output.dims)
            yield output.name, upstream.new_variable(wanted.dims, array, attrs, encoding)


def _copy(variable: xr.Variable, changes: Metadata | None = None) -> xr.Variable:
    """Values in memory are copied too, so that a change to the result doesn't reach the input."""
    dims, array, attrs, encoding = upstream.stated_parts(variable)
    # xarray's own copy takes ten times as long, most of it over text and dates, which can't be changed.
    if type(variable) is xr.IndexVariable:
        copy = upstream.new_variable(dims, array, _own(attrs), _own(encoding), xr.IndexVariable)
    elif type(variable) is xr.Variable and type(array) is np.ndarray:
        copy = upstream.new_variable(dims, array.copy("K"), _own(attrs), _own(encoding))
    else:
        copy = variable.copy(deep=upstream.is_loaded(variable))
    if changes:
        copy.attrs, copy.encoding = changes.attrs.applied_to(copy.attrs), changes.encoding.applied_to(copy.encoding)
    return copy


def _added(variable: xr.Variable) -> xr.Variable:
    """A plan serves many results, which must share nothing with it."""
    return variable.copy() if isinstance(variable, xr.IndexVariable) else _copy(variable)


def _own(attributes: Mapping[Hashable, object] | None) -> dict[Hashable, object]:
    if not attributes:
        return {}
    own = dict(attributes)
    for key, value in own.items():
        if type(value) is not str and not isinstance(value, _UNCHANGEABLE):
            own[key] = deepcopy(value)
    return own


def _assembled(
    plan: Plan, data: Labeled, kept: dict[Hashable, xr.Variable], coordinate_names: frozenset[Hashable]
) -> Labeled:
    # Handing over the indexes keeps a MultiIndex whole. Making the new ones here saves xarray's alignment,
    # which took longer than remapping a field.
    indexes: dict[Hashable, Index] = {name: index for name, index in data.xindexes.items() if name in plan.copied}
    labels = {name: kept.pop(name) for name in list(kept) if name in coordinate_names}
    for name, coordinate in plan.new_coordinates.items():
        if (index := plan.new_indexes.get(name)) is not None:
            indexes[name], labels[name] = upstream.copy_of_axis(
                index, _own(coordinate.attrs), _own(coordinate.encoding)
            )
        elif coordinate.dims == (name,):
            stacked = xr.Coordinates.from_pandas_multiindex(coordinate.to_index(), name)
            labels, indexes = labels | dict(stacked.variables), indexes | dict(stacked.xindexes)
        elif name not in indexes:
            labels[name] = _added(coordinate)
    cells = {name: _added(variable) for name, variable in plan.cell_variables.items()}
    if isinstance(data, xr.DataArray):
        result = kept[LONE]
        array = xr.DataArray(result, xr.Coordinates(labels | cells, indexes), name=data.name, attrs=result.attrs)
        array.encoding = result.encoding
        return array
    dataset = upstream.new_dataset(kept | cells | labels, set(labels), indexes, data.attrs, dict(plan.sizes))
    if "unlimited_dims" in data.encoding:
        dataset.encoding["unlimited_dims"] = set(data.encoding["unlimited_dims"]) & set(dataset.dims)
    return dataset
