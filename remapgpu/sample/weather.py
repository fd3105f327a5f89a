"""The samples' weather, as formulas of position, time and pressure.

Waves travel east along a jet in each hemisphere, and rain falls ahead of their troughs and in a tropical band. The
temperature falls with height at a constant rate until it reaches that of the stratosphere, so temperature, height and
pressure are in hydrostatic balance in closed form.
"""

import numpy as np
import xarray as xr

from remapgpu.sample import geography
from remapgpu.sample.history import EXPONENT, GAS_CONSTANT, GRAVITY, LAPSE_RATE

YEAR = 2010
_STRATOSPHERE = 205.0
_SCALE_HEIGHT = GAS_CONSTANT * _STRATOSPHERE / GRAVITY
_MM_PER_DAY = 1 / 8.64e7


class Weather:
    """The weather at positions in degrees and at days since the start of `YEAR`, which broadcast together.

    `warming` adds that many kelvin to the tropical sea, and more to the land and the Arctic. `storms` scales the waves.
    """

    def __init__(
        self, lat: xr.DataArray, lon: xr.DataArray, day: xr.DataArray, warming: float = 0.0, storms: float = 1.0
    ) -> None:
        self.lat, self.lon, self.day, self.storms = lat, lon, day, storms
        self._cos, self._sin, self._east = np.cos(np.radians(lat)), np.sin(np.radians(lat)), np.radians(lon)
        self.altitude = geography.altitude(lat, lon)
        self.land_fraction = geography.land_fraction(lat, lon)
        self._season = -np.cos(2 * np.pi * (day - 15) / 365)  # 1 in the northern summer

        self._phase = 6 * self._east - 0.9 * day - 7 * self._sin**2 + 0.8 * np.sin(self._east + 2 * self._sin)
        self._storm_track = storms * 28 * self._cos**6 * self._sin**4
        inland = geography.inland(lat, lon)
        climate = 301 - 22 * self._sin**2 - 20 * self._sin**6 + (4 + 13 * inland) * self._season * self._sin
        change = warming * (1 + 0.5 * inland + 1.5 * self._sin.clip(0) ** 6)
        self.sea_level_temperature = climate + change + 5 * self._storm_track * np.cos(self._phase)
        self.sea_level_pressure = 101_200 + 1200 * self._storm_track * np.sin(self._phase)
        self.surface_temperature = self.sea_level_temperature - LAPSE_RATE * self.altitude
        self.surface_pressure = self.pressure(self.altitude)

    def pressure(self, height: xr.DataArray) -> xr.DataArray:
        temperature = (self.sea_level_temperature - LAPSE_RATE * height).clip(_STRATOSPHERE)
        above_tropopause = height - (self.sea_level_temperature - temperature) / LAPSE_RATE
        return self._pressure_where(temperature) * np.exp(-above_tropopause / _SCALE_HEIGHT)

    def height(self, pressure: xr.DataArray) -> xr.DataArray:
        above_tropopause = _SCALE_HEIGHT * np.log(self._pressure_where(_STRATOSPHERE) / pressure).clip(0)
        return (self.sea_level_temperature - self.temperature(pressure)) / LAPSE_RATE + above_tropopause

    def temperature(self, pressure: xr.DataArray) -> xr.DataArray:
        return (self.sea_level_temperature * (pressure / self.sea_level_pressure) ** EXPONENT).clip(_STRATOSPHERE)

    def humidity(self, pressure: xr.DataArray) -> xr.DataArray:
        return 3e-6 + 0.018 * np.exp((self.sea_level_temperature - 301) / 15) * (pressure / 1e5) ** 3.5

    def wind(self, pressure: xr.DataArray) -> tuple[xr.DataArray, xr.DataArray]:
        """East and north: the jets and their waves, the trade winds, and a breeze across the poles."""
        aloft = np.exp(-(np.log(pressure / 22_000) ** 2) / 1.3)
        jets = 190 * self._cos**4 * self._sin**2 * (1 - 0.4 * self._season * self._sin)
        waves = self._storm_track * (4 + 16 * aloft)
        trades = 7 * self._cos**16 * pressure / 1e5
        east = aloft * jets - trades + 0.4 * waves * np.sin(self._phase) + 4 * self._sin * np.cos(self._east)
        north = waves * self._sin * np.cos(self._phase) - 4 * np.sin(self._east)
        return east, north

    def rain(self) -> xr.DataArray:
        """In m/s. It is exactly 0 between the storms."""
        band = 3 + 6 * self._season + 4 * np.sin(2 * self._east + 1)
        showers = 1 + 0.45 * self.storms * np.sin(13 * self._east + self.day) * np.cos(5 * self._east + self.lat / 5)
        tropical = 17 * np.exp(-(((self.lat - band) / 5.5) ** 2)) * showers
        fronts = 15 * self._storm_track * ((1 + np.cos(self._phase + 0.8)) / 2) ** 4
        drizzle = 110 * (1 - self.storms) * self._cos**6 * self._sin**4
        return _MM_PER_DAY * ((tropical + fronts + drizzle) * geography.moisture(self.lat, self.lon) - 0.3).clip(0)

    def photosynthesis(self) -> xr.DataArray:
        """Gross primary production in gC/m²/s, for each square metre of land."""
        warmth = ((self.surface_temperature - 272) / 26).clip(0, 1)
        return 6.3e-5 * warmth * geography.moisture(self.lat, self.lon) ** 2 * (0.7 + 0.6 * self._cos**24)

    def _pressure_where(self, temperature: xr.DataArray | float) -> xr.DataArray:
        return self.sea_level_pressure * (temperature / self.sea_level_temperature) ** (1 / EXPONENT)
