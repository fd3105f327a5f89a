"""Tell which columns of a table hold the points' times and levels, which label them, and which values are fills."""

import re
from collections.abc import Collection, Hashable, Mapping
from typing import Any

import cftime
import numpy as np
import pandas as pd
import xarray as xr

from remapgpu.discover import conventions, times
from remapgpu.discover.models.table import Role
from remapgpu.discover.vertical import units
from remapgpu.discover.vertical.coordinates import KINDS
from remapgpu.errors import RemapError
from remapgpu.formats import packing

Columns = Mapping[Hashable, xr.Variable]

_TIME = re.compile(r"(utc[_ ]?)?(date[_ ]?time|time[_ ]?stamp|date|time)([_ ]?utc)?", re.IGNORECASE)
_DATE = re.compile(r"\s*\d{4}-\d\d-\d\d")
_UNITS = r"([_ (\[]+(?P<units>[hk]?pa|mb|mbar|k?m|ft|feet)[)\]]?)?"
_LEVELS = {
    "plev": (Role.PRESSURE, re.compile(r"(plev|(air_|static_)?pres(s|sure)?)" + _UNITS, re.IGNORECASE)),
    "z": (Role.ALTITUDE, re.compile(r"(z|(gps_?)?alt(itude)?)" + _UNITS, re.IGNORECASE)),
}
_IDENTIFIER = re.compile(
    r"(.*[_ ])?(id|name|code|number|no|index)|(station|stn|sta|site|flight|buoy|wmo|usaf|wban)(id)?", re.IGNORECASE
)
_NINES = (9999, 9999.9, 99999, 99999.9, 999999)
_MOST_PASCALS = 2e5


def own_time(columns: Columns) -> Hashable | None:
    """The column with the best claim to hold the points' times."""

    def evidence(name: Hashable) -> tuple[bool, ...]:
        column = columns[name]
        is_stated = column.attrs.get("standard_name") == "time"
        return str(name).lower() == "time", is_stated, _holds_dates(column), is_named_as_time(name)

    found = {name: each for name in columns if any(each := evidence(name))}
    return _only([name for name in found if found[name] == max(found.values())], "time")


def is_named_as_time(name: Hashable) -> bool:
    return bool(_TIME.fullmatch(str(name)))


def named_levels(columns: Columns) -> dict[str, Hashable]:
    """The columns that are called as the keywords are."""
    return {str(name).lower(): name for name in columns if str(name).lower() in KINDS}


def likely_level(columns: Columns, kinds: Collection[str]) -> dict[str, Hashable]:
    """The column that its standard name or its name shows to be of the first of these kinds that there is."""
    numeric = {name: each for name, each in columns.items() if each.dtype.kind in "fiu"}
    for kind in kinds:
        role, pattern = _LEVELS[kind]
        stated = [
            name
            for name, each in numeric.items()
            if role in conventions.roles_by_standard_name(each.attrs.get("standard_name"))
        ]
        if (name := _only(stated or [name for name in numeric if pattern.fullmatch(str(name))], kind)) is not None:
            return {kind: name}
    return {}


def is_named_as_level(name: Hashable) -> bool:
    return str(name).lower() in KINDS or any(pattern.fullmatch(str(name)) for _, pattern in _LEVELS.values())


def as_level(kind: str, name: Hashable, column: xr.Variable) -> xr.Variable:
    """A column of levels, with the units that its name gives, as in pressure_hPa."""
    column = packing.decoded(column).to_base_variable().copy(deep=False)
    if str(name).lower() == kind or units.stated(column.attrs.get("units")):
        return column
    if (match := _LEVELS[kind][1].fullmatch(str(name))) and match["units"]:
        column.attrs["units"] = match["units"]
    elif kind == "z":
        raise RemapError(
            f"The points' {name!r} has no units. Call it '{name}_m' or '{name}_km' to sample at that altitude, "
            "or drop it."
        )
    return column


def is_label(name: Hashable, column: xr.Variable) -> bool:
    """True for names and for numbers that serve as names. A measurement may be text too, with "--" in its gaps."""
    if column.dtype.kind not in "OSU":
        return column.dtype.kind in "fiu" and bool(_IDENTIFIER.fullmatch(str(name)))
    if _IDENTIFIER.fullmatch(str(name)):
        return True
    text = pd.Series(pd.unique(column.values.ravel()), dtype=object).dropna().astype(str).str.strip()
    words = text[text.str.contains(r"\w") & ~text.str.lower().isin(["nan", "na", "n/a", "null"])]
    are_numbers = pd.to_numeric(words, errors="coerce").notna()
    return bool(words.str.fullmatch(r"0\d+").any() or 2 * are_numbers.sum() < len(words))


def is_fill(name: str, given: Any) -> np.ndarray:
    """Where a position holds a number such as -9999, which stands for a missing one."""
    values = np.asarray(given)
    if name not in ("lat", "lon") or values.dtype.kind not in "fiu":
        return np.zeros(values.shape, bool)
    size = np.where(np.isfinite(values), np.abs(values), 0)
    # Other latitudes up to 360 are likelier to be longitudes in the wrong column, and are refused.
    return size >= 999 if name == "lon" else (size > 360) | ((size >= 99) & (size < 100))


def without_fills(kind: str, given: xr.DataArray) -> xr.DataArray:
    """The points' levels, with NaN for those that can't be real."""
    if given.dtype.kind not in "fiu":
        return given
    values = given.values.astype("f8")
    scaled = values * (units.factor(given.attrs.get("units"), KINDS[kind].quantity) or 1)
    are_nines = np.isclose(values[..., None], _NINES, rtol=1e-7).any(axis=-1)
    if kind == "plev":
        # 99999 is a real pressure in Pa, unless all the others look like hPa.
        others = values[~are_nines & (scaled > 0) & (scaled <= _MOST_PASCALS)]
        is_unreal = (scaled <= 0) | (scaled > _MOST_PASCALS) | (are_nines & (0 < others.max(initial=0) <= 1100))
    else:
        is_unreal = (values <= -999) | (are_nines & (scaled >= 99999))
    return given.copy(data=np.where(is_unreal, np.nan, values))


def _holds_dates(column: xr.Variable) -> bool:
    if column.dtype.kind not in "OU":
        return column.dtype.kind == "M" or times.has_epoch(column)
    first = next((each for each in column.values.flat if not pd.isna(each) and each != ""), None)
    return isinstance(first, cftime.datetime) or bool(_DATE.match(str(first)))


def _only(names: list[Hashable], kind: str) -> Hashable | None:
    if len(names) > 1:
        raise RemapError(
            f"The points' {kind} could be {' or '.join(map(repr, names))}. Rename the right one to {kind!r}, "
            "or drop them."
        )
    return next(iter(names), None)
