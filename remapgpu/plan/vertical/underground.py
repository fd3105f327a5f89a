"""Which fields `extrapolate="ecmwf"` treats specially, and what it needs for them."""

import re
from collections.abc import Hashable
from typing import NamedTuple

from remapgpu.discover.models.table import Role
from remapgpu.discover.variables import Variables
from remapgpu.discover.vertical import units
from remapgpu.discover.vertical.coordinates import Term, Vertical
from remapgpu.errors import RemapError
from remapgpu.plan.vertical.levels import Levels
from remapgpu.steps.vertical import ecmwf


class Needs(NamedTuple):
    is_temperature: bool
    """True for the temperature itself, and False for a height."""
    unit: float
    """The field's unit, in K or m."""
    temperature: Hashable
    surface_pressure: Term
    surface_height: Term

    def quantity(self, levels: Levels, reaches_ground: bool) -> ecmwf.Quantity:
        name = "temperature" if self.is_temperature else "height"
        return ecmwf.Quantity(name, tuple(levels.values.tolist()), self.unit, reaches_ground)


def find(variables: Variables, vertical: Vertical, key: Hashable) -> Needs | None:
    """What ECMWF's formulas need for a temperature or a height.

    Any other field gives None, since it just holds its lowest value.
    """
    is_temperature, dims = variables.has_role(key, Role.TEMPERATURE), variables[key].dims
    if not (is_temperature or variables.has_role(key, Role.ALTITUDE, Role.GEOPOTENTIAL_ON_LEVELS)):
        return None
    temperatures = [
        name
        for name in ([key] if is_temperature else variables.with_role(Role.TEMPERATURE))
        if not vertical.axes.isdisjoint(own := variables[name].dims) and set(own) - vertical.axes <= set(dims)
    ]
    pressure, height = vertical.surface(Role.SURFACE_PRESSURE, dims), vertical.surface(Role.SURFACE_HEIGHT, dims)
    if not (temperatures and pressure and height):
        lacking = "the temperature (T)" if not temperatures else "PHIS" if pressure else "the surface pressure (PS)"
        raise RemapError(
            f"extrapolate='ecmwf' needs {lacking} for {variables.name_of(key)!r}, and the data has none on that grid. "
            "Add it to the Dataset, or pass extrapolate='nearest'."
        )
    stated = units.stated(variables[temperatures[0]].text("units")) or "K"
    if not re.fullmatch(r"k|kelvins?|deg(rees?)?[ _]?k", stated.lower()):
        raise RemapError(f"extrapolate='ecmwf' needs the temperature in K, not {stated!r}. Convert it first.")
    unit = 1.0 if is_temperature else vertical.term(key, units.Quantity.HEIGHT).factor
    return Needs(is_temperature, unit, temperatures[0], pressure, height)
