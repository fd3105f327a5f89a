"""Take the source's pressure or height from outside its data: from a DataArray, another Dataset or another file."""

import os
from collections.abc import Hashable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from remapgpu.discover import times
from remapgpu.discover.horizontal import coordinates
from remapgpu.discover.models.table import Role
from remapgpu.discover.variables import Variables, host_values
from remapgpu.discover.vertical.coordinates import PRESSURE, Vertical
from remapgpu.errors import RemapError
from remapgpu.formats import packing
from remapgpu.formats.netcdf import truncation
from remapgpu.plan.tracks.clocks import scalar_time

_ROLES = {
    "pressure": (
        Role.PRESSURE,
        Role.SURFACE_PRESSURE,
        Role.HYBRID_COEFFICIENT,
        Role.REFERENCE_PRESSURE,
        Role.SURFACE_HEIGHT,
    ),
    "height": (Role.ALTITUDE, Role.HEIGHT_ABOVE_SURFACE, Role.REFERENCE_HEIGHT, Role.SURFACE_HEIGHT),
}
_CHANGING = (Role.PRESSURE, Role.SURFACE_PRESSURE, Role.ALTITUDE, Role.HEIGHT_ABOVE_SURFACE)
# Times in days, in single precision, are no closer than this over a year.
_SAME_SECONDS = 2.0


class Borrowed(NamedTuple):
    keywords: dict[str, Any]
    """With a name, or nothing, in place of what was borrowed from."""
    variables: dict[Hashable, xr.Variable]


def borrow(variables: Variables, keywords: Mapping[str, Any]) -> Borrowed:
    for keyword, roles in _ROLES.items():
        given = keywords.get(keyword)
        if isinstance(given, os.PathLike) or (isinstance(given, str) and _is_file(given) and given not in variables):
            given = _opened(keyword, Path(given).expanduser())
        if isinstance(given, xr.DataArray):
            return _one_array(variables, keywords, keyword, given)
        if isinstance(given, xr.Dataset):
            found = [name for name in Variables.of(given).with_role(*roles) if name not in variables]
            if not found:
                raise RemapError(f"What {keyword}= was given holds no {keyword} that the data doesn't hold itself.")
            _check_none_is_ignored(variables, given, found, keyword)
            changes = any(Variables.of(given).has_role(name, *_CHANGING) for name in found)
            matched = _matched(variables, given if changes else given.reset_coords(), found, keyword)
            return Borrowed({**keywords, keyword: None}, {name: matched.variables[name] for name in found})
    return Borrowed(dict(keywords), {})


def only_read(borrowed: Mapping[Hashable, xr.Variable], keywords: Mapping[str, Any]) -> frozenset[Hashable]:
    """The borrowed variables that are read, but that the result isn't to hold.

    A result on hybrid levels keeps the surface pressure, since its fields can't be placed without it.
    """
    kept = Variables(borrowed).with_role(Role.SURFACE_PRESSURE) if keywords.get("levels") is not None else []
    return frozenset(borrowed).difference(kept)


def _check_none_is_ignored(variables: Variables, other: xr.Dataset, found: list[Hashable], keyword: str) -> None:
    """Refuse a pressure or a height that differs from the data's own, which would otherwise silently win."""
    lender = Variables.of(other)
    offered = [name for name in lender.with_role(*_CHANGING) if lender.has_role(name, *_ROLES[keyword])]
    offered = [name for name in offered if name not in other.dims]
    if any(name in found and not lender.has_role(name, Role.SURFACE_PRESSURE) for name in offered):
        return
    for name in offered:
        rivals = [name] if name in variables else variables.with_role(Role.SURFACE_PRESSURE)
        for own in rivals[:1]:
            theirs = packing.decoded(_matched(variables, other, [name], keyword).variables[name])
            if not variables.read(own).broadcast_equals(theirs):
                raise RemapError(
                    f"What {keyword}= was given holds {name!r}, but the data has its own {own!r}, with other values. "
                    "Drop the one that isn't to be used."
                )


def _is_file(text: str) -> bool:
    return os.path.isfile(os.path.expanduser(text))  # noqa: PTH111, PTH113 (Path raises on a name that is too long)


def _opened(keyword: str, path: Path) -> xr.Dataset:
    try:
        truncation.check_file(path)
        return xr.open_dataset(path, engine="netcdf4", decode_times=False, decode_timedelta=False, cache=False)
    except OSError as error:
        raise RemapError(f"The file {path} in {keyword}= can't be read as netCDF ({error.strerror}).") from None


def _one_array(variables: Variables, keywords: Mapping[str, Any], keyword: str, given: xr.DataArray) -> Borrowed:
    """Borrow a pressure or a height that was given as a DataArray. A pressure without levels is the surface's."""
    name = f"<the {keyword}>"
    array = _matched(variables, given.to_dataset(name=name), [name], keyword).variables[name]
    if array.attrs.get("units") == "1":
        # xarray's arithmetic hands a hybrid coefficient's units on to the pressure that is made from it.
        array = array.copy(deep=False)
        del array.attrs["units"]
    level_axes = Vertical(variables, PRESSURE).axes
    if keyword == "height" or not level_axes or not level_axes.isdisjoint(array.dims):
        return Borrowed({**keywords, keyword: name}, {name: array})
    if held := variables.with_role(Role.SURFACE_PRESSURE):
        raise RemapError(f"pressure= is a surface pressure, but the data has its own. Drop {held[0]!r}, or pressure=.")
    return Borrowed({**keywords, keyword: None}, {"PS": array})


def _matched(variables: Variables, other: xr.Dataset, names: list[Hashable], keyword: str) -> xr.Dataset:
    """`other` at the data's own times and labels. It may have more of them, or have them in another order."""
    other = _on_own_time_axis(variables, other, names, keyword)
    used = {dim for name in names for dim in other.variables[name].dims}
    for dim in used.intersection(variables):
        if dim in other.variables and len(variables[dim].dims) <= 1 and other.variables[dim].dims == (dim,):
            own, theirs = variables.read(dim), packing.decoded(other.variables[dim])
            places = _places(own, theirs, _is_time(variables, dim), f"What {keyword}= was given lacks the data's {dim}")
            if not (own.ndim and np.array_equal(places, np.arange(theirs.size))):
                other = other.isel({dim: places if own.ndim else places[0]})
    for dim in used.intersection(variables.sizes):
        if other.sizes[dim] != variables.sizes[dim]:
            raise RemapError(
                f"What {keyword}= was given has {other.sizes[dim]:,} values along {dim!r}, but the data has "
                f"{variables.sizes[dim]:,}. Pass one on the same grid, levels and times."
            )
    for name in (name for pair in coordinates.on_sphere(variables) for name in pair if name in other.variables):
        own, theirs = variables.read(name), packing.decoded(other.variables[name])
        if own.dims == theirs.dims and (abs((host_values(own) - host_values(theirs) + 180) % 360 - 180) > 1e-3).any():
            raise RemapError(f"What {keyword}= was given has another {name!r} than the data. Use the same columns.")
    return other


def _on_own_time_axis(variables: Variables, other: xr.Dataset, names: list[Hashable], keyword: str) -> xr.Dataset:
    """`other` with its time axis named as the data's is. If it is for one time, that must be the data's."""
    lender = Variables.of(other)
    own = [dim for dim in variables.sizes if _is_time(variables, dim)] or [scalar_time(variables)]
    theirs = {dim for name in names for dim in lender[name].dims if _is_time(lender, dim)}
    if own == [None] or not theirs.isdisjoint(own):
        return other
    if len(theirs) == 1 and len(own) == 1:
        return other.drop_vars(own, errors="ignore").rename({theirs.pop(): own[0]})
    if theirs:
        raise RemapError(f"What {keyword}= was given has other time axes than the data's, {own}. Rename them to match.")
    if (scalar := scalar_time(lender)) is not None and own[0] in variables:
        lacking = f"What {keyword}= was given is for one time, and lacks the data's {own[0]}"
        try:
            _places(variables.read(own[0]), lender.read(scalar), True, lacking)
        except RemapError as error:
            raise RemapError(f"{error} To use it at every time, drop its {scalar!r}.") from None
    return other


def _is_time(variables: Variables, dim: Hashable) -> bool:
    return variables.is_time(dim) or (dim in variables and times.has_epoch(variables.live[dim]))


def _places(own: xr.Variable, theirs: xr.Variable, is_time: bool, lacking: str) -> np.ndarray:
    if is_time:
        wanted, held, tolerance = times.seconds(own, own), times.seconds(theirs, own), _SAME_SECONDS
        tolerance *= own.dtype.kind not in "fiu" or times.has_epoch(own)
    elif own.dtype.kind in "fiu" and theirs.dtype.kind in "fiu":
        wanted, held = own.values.astype("f8").ravel(), theirs.values.astype("f8")
        tolerance = 2e-7 * np.abs(wanted).max(initial=0) * (own.dtype.kind == "f")
    else:
        return np.arange(theirs.size)
    if np.array_equal(wanted, held, equal_nan=True):
        return np.arange(len(held))
    order = np.argsort(held)
    places = np.append(order, -1)[np.searchsorted(held[order], wanted - tolerance)]
    is_found = abs(np.append(held, np.nan)[places] - wanted) <= tolerance
    if not is_found.all():
        raise RemapError(f"{lacking} {own.values.flat[np.argmin(is_found)]}. Pass one that has them all.")
    return places
