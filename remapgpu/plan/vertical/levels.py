"""The levels that were asked for."""

import os
import re
import reprlib
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from remapgpu.discover.vertical.coordinates import KINDS, PRESSURE, LevelKind
from remapgpu.discover.vertical.units import required_factor, stated
from remapgpu.engines.ops import LEAST_FILL
from remapgpu.errors import RemapError
from remapgpu.plan.vertical import templates
from remapgpu.runtime import cache, memory

_WITH_UNITS = re.compile(r"(.*[\d.])\s*([A-Za-z]*)")
_NUMBER_FIRST = re.compile(r"\s*[-+]?[\d.]+(e[-+]?\d+)?\s*[a-z]*\s*$", re.IGNORECASE)
_ATTRIBUTES = {
    "plev": {"long_name": "pressure", "standard_name": "air_pressure", "units": "Pa", "positive": "down"},
    "z": {"long_name": "altitude", "standard_name": "altitude", "units": "m", "positive": "up"},
    "z_reference": {"long_name": "terrain-following reference height", "units": "m", "positive": "up"},
}
_BYTES_A_LISTED_LEVEL = 48
_MOST_HECTOPASCALS = 1100


@dataclass(frozen=True, eq=False)
class Levels:
    name: str
    """The keyword."""
    values: np.ndarray
    """In Pa or m, in the order given."""
    hybrid: templates.Hybrid | None = None
    """Another Dataset's levels. `values` is then only their fixed part, a P0."""

    @classmethod
    def of(cls, name: str, given: Any) -> "Levels":
        if name == "levels":
            hybrid = templates.hybrid_levels(given)
            return cls(name, hybrid.fixed_part, hybrid)
        if KINDS[name] is PRESSURE and isinstance(given, str) and given.lower() in templates.SETS:
            return cls(name, templates.named_set(given.lower()))
        is_word = isinstance(given, str) and not _NUMBER_FIRST.match(given)
        if is_word or isinstance(given, os.PathLike | xr.Dataset) or (isinstance(given, str) and os.path.isfile(given)):  # noqa: PTH113
            given = templates.fixed_levels(KINDS[name], given)
        values, are_bare = _in_si_units(name, given)
        if values.ndim != 1 or not values.size or not np.isfinite(values).all():
            raise RemapError(f"{name}= takes a flat list of one or more finite numbers, not {reprlib.repr(given)}.")
        _check_pressures(name, values, are_bare)
        return cls(name, values)

    @property
    def kind(self) -> LevelKind:
        return PRESSURE if self.hybrid else KINDS[self.name]

    @property
    def dim(self) -> Hashable:
        """The new axis."""
        return self.hybrid.dim if self.hybrid else self.name

    @property
    def token(self) -> str:
        return cache.token(self.name, self.values, self.hybrid and self.hybrid.token)

    @property
    def are_pressures(self) -> bool:
        return self.kind is PRESSURE

    def variables(self, surface_pressure: Hashable) -> dict[Hashable, xr.Variable]:
        """What describes the levels in a result. `surface_pressure` is the name that hybrid levels refer to."""
        if self.hybrid:
            return self.hybrid.variables(surface_pressure)
        attrs = _ATTRIBUTES[self.name] | {"axis": "Z"}
        return {self.name: xr.Variable(self.name, self.values.copy(), attrs, {"_FillValue": None})}


def own_levels(name: str, given: xr.DataArray) -> np.ndarray:
    """The level of each of a track's points in Pa or m, as a flat array. Some may be missing."""
    if given.dtype.kind not in "fiu":
        raise RemapError(f"The points' {name} must be numbers, not {given.dtype}.")
    values, are_bare = (each.ravel() for each in _in_si_units(name, given))
    values[~(np.abs(values) < LEAST_FILL)] = np.nan
    known = values == values
    if name == "plev" and _could_be_hectopascals(values[known & are_bare]):
        raise RemapError(
            f"The points' pressures have no units, and are at most {values[known & are_bare].max():g}, so they could "
            "be meant as hPa. Call their column pressure_hPa or pressure_Pa, or give it a units attribute."
        )
    _check_pressures(name, values[known], are_bare[known])
    return values


def _could_be_hectopascals(bare: np.ndarray) -> bool:
    return bool(bare.size and bare.max() <= _MOST_HECTOPASCALS)


def _check_pressures(name: str, values: np.ndarray, are_bare: np.ndarray) -> None:
    if name == "plev" and values.min(initial=1) <= 0:
        raise RemapError(f"plev= takes pressures above zero, not {values.min():g}.")
    if name == "plev" and _could_be_hectopascals(bare := values[are_bare]):
        raise RemapError(
            f"plev= is in Pa, but the levels {', '.join(f'{each:g}' for each in bare[:20])} could be meant as hPa. "
            f"Give their units, as in '{bare[0]:g}hPa' or '{bare[0]:g}Pa', or multiply hPa by 100."
        )


def _is_plain_numbers(given: ArrayLike) -> bool:
    if isinstance(given, list | tuple | range):
        return set(map(type, given)) <= {int, float, np.float64, np.int64}
    return isinstance(given, np.ndarray | xr.DataArray) and given.dtype.kind in "fiu" and not np.ma.is_masked(given)


def _in_si_units(name: str, given: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Levels in Pa or m, and for each whether it came without units.

    They may be given as numbers, as text such as "850hPa", or as an array that has units.
    """
    common = getattr(given, "units", None)
    if isinstance(given, range):
        memory.require(len(given) * _BYTES_A_LISTED_LEVEL, f"A list of {len(given):,} levels", "Choose fewer.")
    if _is_plain_numbers(given):
        # A slip in a range can give millions, which the loop below would take many seconds over.
        factor = required_factor(common, KINDS[name].quantity, f"{name}=")
        values = np.atleast_1d(np.asarray(given, float)) * factor
        return values, np.full(values.shape, not stated(common))
    items = np.atleast_1d(np.ma.filled(given, np.nan) if np.ma.is_masked(given) else np.asarray(given, object))
    values, are_bare = np.empty(items.shape), np.empty(items.shape, bool)
    for index, item in np.ndenumerate(items):
        match = _WITH_UNITS.fullmatch(item.strip()) if isinstance(item, str) else None
        number, units = match.groups() if match else (item, "")
        try:
            values[index] = np.nan if isinstance(number, bool) else float(number)
        except (TypeError, ValueError):
            raise RemapError(f"{name}= takes a flat list of numbers, but it holds {item!r}.") from None
        values[index] *= required_factor(units or common, KINDS[name].quantity, f"{name}=")
        are_bare[index] = not stated(units or common)
    return values, are_bare
