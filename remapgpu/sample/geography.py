"""The samples' ground: the Earth's coasts, with mountains and deserts in about the right places."""

from functools import cache, reduce
from operator import mul
from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy import ndimage

from remapgpu import earth

_STEP = 0.25


class Patch(NamedTuple):
    """A bell-shaped hill. Its centre and half-widths are in degrees."""

    lat: float
    lon: float
    half_height: float
    half_width: float
    peak: float = 1.0

    def at(self, lat: xr.DataArray, lon: xr.DataArray) -> xr.DataArray:
        east = (lon - self.lon + 180) % 360 - 180
        distance_squared = ((lat - self.lat) / self.half_height) ** 2 + (east / self.half_width) ** 2
        return self.peak * distance_squared.copy(data=np.exp(-distance_squared.values))


_MOUNTAINS = {
    "Tibet": Patch(33, 88, 6, 15, 5000),
    "Mongolia": Patch(47, 99, 6, 16, 1600),
    "Iran": Patch(34, 52, 6, 14, 1500),
    "Alps": Patch(46, 10, 2.5, 6, 1200),
    "Rockies": Patch(42, -111, 11, 9, 2100),
    "Mexico": Patch(23, -103, 6, 5, 1600),
    "northern Andes": Patch(-4, -76, 9, 4, 2400),
    "central Andes": Patch(-22, -68, 11, 4, 4000),
    "Greenland": Patch(73, -41, 8, 17, 2900),
    "East Africa": Patch(2, 36, 13, 7, 1400),
    "southern Africa": Patch(-23, 24, 9, 10, 1200),
}
_DESERTS = {
    "Sahara": Patch(24, 8, 9, 30),
    "Arabia": Patch(26, 52, 10, 16),
    "Gobi": Patch(41, 90, 7, 28),
    "Australia": Patch(-25, 130, 8, 15),
    "Kalahari": Patch(-25, 18, 7, 8, 0.8),
    "Atacama": Patch(-24, -70, 10, 5, 0.9),
    "Sonora": Patch(33, -112, 9, 9, 0.8),
}


def land_fraction(lat: xr.DataArray, lon: xr.DataArray) -> xr.DataArray:
    """It goes from exactly 0 to exactly 1 within about a degree of a coast."""
    return (0.5 + 1.25 * (_share_of_land(lat, lon, within=0.5) - 0.5)).clip(0, 1)


def inland(lat: xr.DataArray, lon: xr.DataArray) -> xr.DataArray:
    """0 over the open sea, rising smoothly to 1 some degrees from the coast."""
    return _share_of_land(lat, lon, within=1.5) ** 2


def altitude(lat: xr.DataArray, lon: xr.DataArray) -> xr.DataArray:
    antarctica = 1450 * (1 - np.tanh((lat + 70) / 5))
    return inland(lat, lon) * (150 + antarctica + sum(patch.at(lat, lon) for patch in _MOUNTAINS.values()))


def moisture(lat: xr.DataArray, lon: xr.DataArray) -> xr.DataArray:
    """1 far from any desert, and 0 in the heart of one."""
    return reduce(mul, (1 - patch.at(lat, lon) for patch in _DESERTS.values()))


def _share_of_land(lat: xr.DataArray, lon: xr.DataArray, within: float) -> xr.DataArray:
    rows, columns = xr.broadcast((lat + 90) / _STEP - 0.5, (lon + 180) % 360 / _STEP + 0.5)
    shares = ndimage.map_coordinates(_blurred_mask(within), [rows, columns], order=1, mode="nearest")
    return rows.copy(data=shares)


@cache
def _blurred_mask(degrees: float) -> np.ndarray:
    """With one more column on each side, so that interpolation crosses the date line."""
    mask = earth.land_mask(np.arange(-90, 90, _STEP) + _STEP / 2, np.arange(-180, 180, _STEP) + _STEP / 2)
    blurred = ndimage.gaussian_filter(mask.astype(float), degrees / _STEP, mode=("nearest", "wrap"))
    return np.pad(blurred, ((0, 0), (1, 1)), mode="wrap")
