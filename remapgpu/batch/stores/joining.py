"""Put inputs in the order of their times, check that they fit together, and lay out the store that holds them."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from remapgpu.batch.stores import chunking, recoding, times
from remapgpu.batch.stores.contents import Contents, Outline
from remapgpu.errors import RemapError
from remapgpu.formats.netcdf.model import Stored
from remapgpu.formats.zarr.layout import ArrayLayout
from remapgpu.runtime.cache import token

_APART = "Convert them to separate stores."
_NAMES_SHOWN = 8


@dataclass(frozen=True, eq=False)
class Join:
    starts: dict[Contents, int]
    """The inputs in order, each with the index of its first time."""
    arrays: dict[str, ArrayLayout]
    time_axes: dict[str, int]
    """For each array that has one."""
    date_units: dict[str, str]
    """The units of the arrays of dates whose inputs count in different ways."""

    @property
    def token(self) -> str:
        """Equal for stores whose chunks mean the same, however many times they have."""
        described = []
        for path, array in sorted(self.arrays.items()):
            sizes = [size for axis, size in enumerate(array.shape) if axis != self.time_axes.get(path)]
            described.append((path, array.dims, sizes, array.chunks, array.deflate, recoding.coding(array)))
        return token(described, sorted(self.date_units.items()))


def join(inputs: Sequence[Contents], outline: Outline, chunks: Mapping[str, int], deflate: int | None) -> Join:
    """`outline` tells which variables are fields, and which axes are the map's."""
    chunking.check_axes(chunks, outline)
    for other in inputs[1:]:
        _check_alike(inputs[0], other)
    ordered = _in_order(inputs) if len(inputs) > 1 else list(inputs)
    *starts, total = itertools.accumulate((each.count for each in ordered), initial=0)
    first = ordered[0]
    unlike = list({(each.outline, each.times and each.times.units): each for each in ordered}.values())
    arrays, time_axes, date_units = {}, {}, {}
    for path, variable in first.outline.variables.items():
        if (axis := first.time_axis(path)) is None:
            variable = recoding.joined([variable])
        else:
            time_axes[path] = axis
            units = [units_of(each, path) for each in unlike]
            variable = recoding.joined([each.outline.variables[path] for each in unlike], len(set(units)) > 1)
            if len(set(units)) > 1:
                date_units[path] = _common_units(path, unlike)
                variable = replace(variable, attrs=variable.attrs | {"units": date_units[path]})
            variable = replace(variable, shape=(*variable.shape[:axis], total, *variable.shape[axis + 1 :]))
        lengths = chunking.chunk_shape(variable, axis, outline, chunks if path in outline.fields else {}, deflate != 0)
        arrays[path] = ArrayLayout(variable.dims, variable.shape, variable.dtype, variable.attrs, lengths, deflate)
    return Join(dict(zip(ordered, starts, strict=True)), arrays, time_axes, date_units)


def units_of(contents: Contents, path: str) -> str:
    inherited = contents.times.units if contents.times and path == contents.times.bounds else ""
    return str(contents.outline.variables[path].attrs.get("units", inherited))


def calendar_of(contents: Contents, path: str) -> str:
    if contents.times and path == contents.times.bounds:
        return contents.times.calendar
    return times.calendar_of(contents.outline.variables[path].attrs)


def _check_alike(first: Contents, other: Contents) -> None:
    both = f"{first.path} and {other.path}"
    for each in (first, other):
        if each.times is None:
            raise RemapError(
                f"{each.path} has no time axis with a coordinate, so it can't be joined to the other inputs. "
                "Convert each to a store of its own, or all to a folder."
            )
    assert first.times is not None and other.times is not None
    if first.grids != other.grids:
        raise RemapError(f"{both} are on different grids: {first.grids} and {other.grids}. {_APART}")
    if first.times.calendar != other.times.calendar:
        raise RemapError(
            f"{both} have different calendars: {first.times.calendar} and {other.times.calendar}. {_APART}"
        )
    ours, theirs = first.outline.variables, other.outline.variables
    for holder, lacking, names in ((first, other, ours.keys() - theirs), (other, first, theirs.keys() - ours)):
        if names:
            raise RemapError(
                f"{holder.path} has {_listed(sorted(names))}, which {lacking.path} lacks. "
                "Leave out what they don't share with --exclude, or convert them to separate stores."
            )
    for path in ours if first.outline is not other.outline else ():
        axes, other_axes = _axes(first, path), _axes(other, path)
        if axes != other_axes:
            raise RemapError(f"{path!r} has different axes in {both}: ({axes}) and ({other_axes}). {_APART}")
        if _kind(ours[path]) != _kind(theirs[path]):
            raise RemapError(f"{path!r} has different types in {both}. Leave it out with --exclude.")
        methods, other_methods = (_cell_methods(each[path]) for each in (ours, theirs))
        if methods != other_methods:
            raise RemapError(
                f"{path!r} has different cell_methods in {both}: {methods!r} and {other_methods!r}. "
                f"They may be from different history streams. {_APART}"
            )
        units, other_units = units_of(first, path), units_of(other, path)
        if times.is_date(units) and times.is_date(other_units) and first.time_axis(path) is not None:
            if calendar_of(first, path) != calendar_of(other, path):
                raise RemapError(f"{path!r} has different calendars in {both}. {_APART}")
        elif units != other_units:
            raise RemapError(f"{path!r} has different units in {both}: {units!r} and {other_units!r}. {_APART}")
    if names := {path for path, digest in first.constants.items() if other.constants.get(path) != digest}:
        raise RemapError(
            f"{both} differ in {_listed(sorted(names))}, and a store has only one copy of what has no time axis. "
            "Use --exclude, or convert them to separate stores."
        )


def _axes(contents: Contents, path: str) -> str:
    variable, time_axis = contents.outline.variables[path], contents.time_axis(path)
    dims = list(variable.dims)
    if variable.dtype.kind == "S" and dims and time_axis != len(dims) - 1:
        # A store that xarray wrote has lost the name of this axis.
        dims[-1] = "characters"
    axes = enumerate(zip(dims, variable.shape, strict=True))
    return ", ".join(dim if axis == time_axis else f"{dim}: {size}" for axis, (dim, size) in axes)


def _cell_methods(variable: Stored) -> str:
    """Some models state that a snapshot is one, and others leave it unsaid."""
    return " ".join(str(variable.attrs.get("cell_methods", "")).split()) or "time: point"


def _kind(variable: Stored) -> str:
    return "number" if variable.dtype.kind in "iuf" else variable.dtype.kind


def _listed(names: list[str]) -> str:
    more = len(names) - _NAMES_SHOWN
    return ", ".join(names[:_NAMES_SHOWN]) + (f" and {more} more" if more > 0 else "")


def _common_units(path: str, inputs: Sequence[Contents]) -> str:
    common = times.common_units([units_of(each, path) for each in inputs])
    for each in inputs:
        try:
            times.converted(np.zeros(1), units_of(each, path), common, calendar_of(each, path))
        except ValueError as error:
            raise RemapError(
                f"The inputs count {path!r} in different units, and {units_of(each, path)!r} of {each.path} can't be "
                f"converted ({error}). Give them all the same units."
            ) from None
    return common


def on_one_clock(inputs: Sequence[Contents]) -> dict[Contents, np.ndarray]:
    """The times of each input in the same units."""
    axes = {each: each.times for each in inputs if each.times is not None}
    common = times.common_units([each.units for each in axes.values()])
    found = {}
    for each, axis in axes.items():
        try:
            found[each] = axis.in_units(common)
        except ValueError as error:
            raise RemapError(
                f"The inputs count time in different units, and {axis.units!r} of {each.path} can't be converted "
                f"({error}). Give them all the same units."
            ) from None
    return found


def _in_order(inputs: Sequence[Contents]) -> list[Contents]:
    values = on_one_clock(inputs)
    for each, own in values.items():
        if not (np.isfinite(own).all() and (own[1:] > own[:-1]).all()):
            raise RemapError(f"The times of {each.path} repeat, go back or are missing. Mend them, or leave it out.")
    ordered = sorted((each for each in inputs if each.count), key=lambda each: values[each][0])
    for earlier, later in itertools.pairwise(ordered):
        if values[later][0] <= values[earlier][-1]:
            assert later.times is not None
            if not np.isin(values[later], values[earlier]).any():
                raise RemapError(
                    f"The first time of {later.path} falls between two times of {earlier.path}, "
                    "and times are joined only end to end."
                )
            raise RemapError(
                f"The times of {earlier.path} and {later.path} overlap, from {later.times.values[0]} "
                f"{later.times.units}. A store holds each time once, so leave out one file or the repeated times."
            )
    return ordered + [each for each in inputs if not each.count]
