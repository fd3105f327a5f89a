"""Temperature and geopotential height under the lowest level, by ECMWF's formulas.

They are equations 15 and 16 of Trenberth, Berry and Buja (1993), NCAR/TN-396. Both carry the lowest level's
temperature to the ground at 6.5 K/km, then go on down at a lapse rate that is eased under high or hot ground.
"""

from typing import Any, NamedTuple

import numpy as np

from remapgpu.engines.arrays import module_of, to_host

GRAVITY = 9.80616
_GAS_CONSTANT = 287.04
_LAPSE_RATE = 0.0065
_EXPONENT = _LAPSE_RATE * _GAS_CONSTANT / GRAVITY
# Every fill value is above this, even after a change of units.
_MISSING = 1e18


class Ground(NamedTuple):
    """In K, Pa and m."""

    lowest_temperature: Any
    lowest_pressure: Any
    pressure: Any
    height: Any

    @classmethod
    def under(
        cls, axis: int, temperature: Any, pressure: Any, height: Any, field: Any, scale: Any, offset: Any, unit: Any
    ) -> "Ground":
        """From the temperature on the first and last levels, the surface, and the terms of those levels' pressure."""
        xp = module_of(temperature)
        temperature, pressure, height, field = (
            xp.where(abs(each) < _MISSING, each, np.nan).astype("f8") for each in (temperature, pressure, height, field)
        )
        first, last = ((slice(None),) * axis + (end,) for end in (slice(0, 1), slice(-1, None)))
        levels = field * scale + offset * unit
        lowest = xp.where(levels[first] > levels[last], temperature[first], temperature[last])
        return cls(lowest, xp.maximum(levels[first], levels[last]), pressure, height)

    @property
    def temperature(self) -> Any:
        return self.lowest_temperature * (1 + _EXPONENT * (self.pressure / self.lowest_pressure - 1))


class Quantity(NamedTuple):
    name: str
    """Either "temperature" or "height"."""
    pressures: tuple[float, ...]
    unit: float = 1.0
    """The field's unit, in K or m."""
    reaches_ground: bool = False
    """Whether the field has a level on the ground, as one on interfaces does."""

    def fill(self, result: Any, ground: Ground, axis: int) -> None:
        """Overwrite what lies below the lowest level of `result`, which has the target pressures along `axis`."""
        xp, formula = module_of(result), _temperature if self.name == "temperature" else _height
        lowest = ground.pressure if self.reaches_ground else ground.lowest_pressure
        # Most targets are above the ground everywhere.
        highest_ground = to_host(xp.where(lowest == lowest, lowest, np.inf).min()) if lowest.size else np.inf
        for n, pressure in enumerate(self.pressures):
            if pressure > highest_ground:
                level = result[(slice(None),) * axis + (slice(n, n + 1),)]
                level[...] = xp.where(pressure > lowest, formula(ground, pressure) / self.unit, level)


def _temperature(ground: Ground, pressure: float) -> Any:
    xp, surface, height = module_of(ground.pressure), ground.temperature, ground.height
    sea_level = surface + _LAPSE_RATE * height
    # From 2000 to 2500 m, a cap of 298 K on the sea-level temperature takes hold.
    sea_level = sea_level - xp.clip((height - 2000) / 500, 0, 1) * xp.maximum(sea_level - 298, 0)
    exponent = xp.where(height < 2000, _EXPONENT, _exponent(xp.maximum(sea_level - surface, 0), height))
    power = exponent * xp.log(pressure / ground.pressure)
    return surface * (1 + power * (1 + power * (1 / 2 + power / 6)))


def _height(ground: Ground, pressure: float) -> Any:
    xp, surface = module_of(ground.pressure), ground.temperature
    too_warm = surface + _LAPSE_RATE * ground.height > 290.5
    exponent = xp.where(too_warm, _exponent(xp.maximum(290.5 - surface, 0), ground.height), _EXPONENT)
    surface = xp.where(too_warm & (surface > 290.5), (surface + 290.5) / 2, surface)
    surface = xp.where(surface < 255, (surface + 255) / 2, surface)
    depth = xp.log(pressure / ground.pressure)
    power = exponent * depth
    return ground.height - _GAS_CONSTANT / GRAVITY * surface * depth * (1 + power * (1 / 2 + power / 6))


def _exponent(warming: Any, height: Any) -> Any:
    """For the lapse rate that gains `warming` from `height` to sea level."""
    return _GAS_CONSTANT / GRAVITY * warming / module_of(height).where(height == 0, 1, height)
