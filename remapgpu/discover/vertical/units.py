"""The units that pressures and heights come in."""

import re
from enum import Enum

from remapgpu.errors import RemapError
from remapgpu.steps.vertical.ecmwf import GRAVITY


class Quantity(Enum):
    PRESSURE = "pressure"
    HEIGHT = "height"
    MASS_FRACTION = "mass fraction"


_FACTORS = {
    Quantity.PRESSURE: {
        "pa|pascals?|n/m2|nm-2": 1.0,
        "hpa|hectopascals?|mb|mbar|millibars?": 100.0,
        "kpa": 1e3,
        "bar": 1e5,
    },
    Quantity.HEIGHT: {"m|gpm|met(er|re)s?": 1.0, "km|kilomet(er|re)s?": 1e3, "m2/s2|m2s-2|j/kg|jkg-1": 1 / GRAVITY},
    Quantity.MASS_FRACTION: {"1|kg/kg|kgkg-1|g/g": 1.0, "g/kg|gkg-1": 1e-3},
}


def stated(units: object) -> str:
    """The units as text, or "" where a model has written a word that says it doesn't know them."""
    text = str(units or "")
    return "" if re.fullmatch("unitless|missing|unknown|unset|none|n/a", text.strip().lower()) else text


def factor(units: object, quantity: Quantity) -> float | None:
    """What turns `units` into Pa or m, or None if nothing does. No units at all are taken to be those."""
    spelt = re.sub(r"[\s^*]", "", stated(units)).lower()
    if not spelt:
        return 1.0
    return next((each for pattern, each in _FACTORS[quantity].items() if re.fullmatch(pattern, spelt)), None)


def required_factor(units: object, quantity: Quantity, owner: str) -> float:
    if found := factor(units, quantity):
        return found
    usual = "Pa or hPa" if quantity is Quantity.PRESSURE else "m or km"
    raise RemapError(f"{owner} has the units {units!r}, which aren't those of a {quantity.value}. Give it in {usual}.")
