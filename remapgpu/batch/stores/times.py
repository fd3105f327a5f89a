"""The time axis of an input, and the arithmetic of units such as "days since 1850-01-01"."""

import posixpath
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import cftime
import numpy as np

from remapgpu.batch.stores import recoding
from remapgpu.formats.netcdf.model import Group, Stored

_ALIASES = {"gregorian": "standard", "365_day": "noleap", "366_day": "all_leap"}
_LAST_JULIAN_YEAR = 1582


@dataclass(frozen=True, eq=False)
class Times:
    dim: str
    values: np.ndarray
    units: str
    calendar: str
    bounds: str | None
    """The path of the variable that holds their bounds, which needn't repeat the units."""

    def axis_of(self, variable: Stored) -> int | None:
        axes = list(zip(variable.dims, variable.shape, strict=True))
        return axes.index((self.dim, self.values.size)) if (self.dim, self.values.size) in axes else None

    def in_units(self, units: str) -> np.ndarray:
        return converted(self.values, self.units, units, self.calendar)


def find_times(groups: Iterable[Group]) -> Times | None:
    """The coordinate that is called time or, failing that, one that is marked as time or counts from a date."""
    for group in groups:
        axes = {
            name: each
            for name, each in group.variables.items()
            if each.dims == (name,) and each.dtype.kind in "iuf" and each.read is not None
        }
        named = [name for name in axes if name.lower() == "time"]
        marked = [
            name
            for name, each in axes.items()
            if str(each.attrs.get("axis")) == "T" or is_date(str(each.attrs.get("units")))
        ]
        for name in named or sorted(marked, key=lambda name: name not in group.unlimited):
            stored = axes[name]
            assert stored.read is not None
            values = recoding.decoded(stored.read((slice(0, stored.shape[0]),)), stored.attrs)
            bounds = stored.attrs.get("bounds", stored.attrs.get("climatology"))
            bounds_path = None if bounds is None else posixpath.join(group.path, str(bounds)).strip("/")
            return Times(name, values, str(stored.attrs.get("units", "")), calendar_of(stored.attrs), bounds_path)
    return None


def is_date(units: str) -> bool:
    return " since " in units


def calendar_of(attrs: dict[str, Any]) -> str:
    """One name for calendars that give the same dates."""
    name = str(attrs.get("calendar", "standard")).strip().lower()
    year = str(attrs.get("units")).partition(" since ")[2].strip().partition("-")[0]
    if name == "proleptic_gregorian" and year.isdecimal() and int(year) > _LAST_JULIAN_YEAR:
        return "standard"
    return _ALIASES.get(name, name)


def common_units(units: Sequence[str]) -> str:
    """Where they differ, seconds since the first epoch. An hour is no exact number of days."""
    return units[0] if len(set(units)) == 1 else f"seconds since {units[0].partition(' since ')[2]}"


def converted(values: np.ndarray, units: str, seconds_since: str, calendar: str) -> np.ndarray:
    """Times in the units that `common_units` chose. Raises ValueError for units that don't count from a date."""
    if units == seconds_since:
        return values
    (epoch, one_later), new_epoch = (
        cftime.num2date([0, 1], units, calendar),
        cftime.num2date(0, seconds_since, calendar),
    )
    seconds = values.astype(float) * (one_later - epoch).total_seconds()
    return np.round(seconds, 6) + (epoch - new_epoch).total_seconds()
