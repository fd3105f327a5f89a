"""The levels that were asked for."""

import re
import warnings
from dataclasses import dataclass

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from remapgpu.discover.vertical.coordinates import KINDS, PRESSURE, LevelKind
from remapgpu.discover.vertical.units import required_factor
from remapgpu.errors import RemapError

_WITH_UNITS = re.compile(r"(.*[\d.])\s*([A-Za-z]*)")
_ATTRIBUTES = {
    "plev": {"long_name": "pressure", "standard_name": "air_pressure", "units": "Pa", "positive": "down"},
    "z": {"long_name": "altitude", "standard_name": "altitude", "units": "m", "positive": "up"},
    "z_reference": {"long_name": "terrain-following reference height", "units": "m", "positive": "up"},
}
_MOST_HECTOPASCALS = 1100
# The standard levels between 1 and 11 hPa, in Pa. Nobody asks for 850 or 925 Pa.
_STRATOSPHERIC = (1000, 700, 500, 300, 200, 150)


@dataclass(frozen=True, eq=False)
class Levels:
    name: str
    """The keyword, which is also the name of the new axis."""
    values: np.ndarray
    """In Pa or m, in the order given."""
    may_be_hectopascals: bool

    @classmethod
    def of(cls, name: str, given: ArrayLike) -> "Levels":
        values, has_units = _in_si_units(name, given)
        if values.ndim != 1 or not values.size or not np.isfinite(values).all():
            raise RemapError(f"{name}= takes a flat list of one or more finite numbers, not {given!r}.")
        if name == "plev" and values.min() <= 0:
            raise RemapError(f"plev= takes pressures above zero, not {values.min():g}.")
        levels = cls(name, values, name == "plev" and not has_units and values.max() <= _MOST_HECTOPASCALS)
        if levels.may_be_hectopascals:
            if not np.isin(values[values > 100], _STRATOSPHERIC).all():
                raise RemapError(levels.about_hectopascals("can only be in hPa"))
            warnings.warn(levels.about_hectopascals("may be meant as hPa"), stacklevel=2)
        return levels

    @property
    def kind(self) -> LevelKind:
        return KINDS[self.name]

    @property
    def are_pressures(self) -> bool:
        return self.kind is PRESSURE

    def coordinate(self) -> xr.Variable:
        return xr.Variable(self.name, self.values.copy(), _ATTRIBUTES[self.name] | {"axis": "Z"}, {"_FillValue": None})

    def about_hectopascals(self, verdict: str) -> str:
        first = self.values[0]
        return (
            f"plev is in Pa, but the levels {', '.join(f'{each:g}' for each in self.values)} {verdict}. "
            f"Multiply them by 100, or give their units, as in '{first:g}hPa' or '{first:g}Pa'."
        )


def _in_si_units(name: str, given: ArrayLike) -> tuple[np.ndarray, bool]:
    """From numbers, text such as "850hPa", or an array with units; and whether any units were stated."""
    common = getattr(given, "units", None)
    items = np.atleast_1d(np.ma.filled(given, np.nan) if np.ma.is_masked(given) else np.asarray(given, object))
    values, has_units = np.empty(items.shape), bool(common)
    for index, item in np.ndenumerate(items):
        match = _WITH_UNITS.fullmatch(item.strip()) if isinstance(item, str) else None
        number, units = match.groups() if match else (item, "")
        try:
            values[index] = np.nan if isinstance(number, bool) else float(number)
        except (TypeError, ValueError):
            raise RemapError(f"{name}= takes a flat list of numbers, but it holds {item!r}.") from None
        values[index] *= required_factor(units or common, KINDS[name].quantity, f"{name}=")
        has_units |= bool(units)
    return values, has_units
