"""The directions of east and north at the source's columns and at the targets.

They turn from place to place, by a full circle round a pole. So a vector's east and north components aren't smooth
there, but its three Cartesian ones are.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from remapgpu.grids import sphere
from remapgpu.grids.protocols import Source, Target
from remapgpu.runtime import cache

POLE_LATITUDE = 90 - 1e-4
_SAMPLED_COLUMNS = 32

PoleMeridians = tuple[tuple[int, float], ...]
"""The columns that lie on a pole, each with the longitude by which it measures east."""


class Rotations(NamedTuple):
    to_cartesian: np.ndarray
    """(3, 3, column): from (east, north, nothing) to (x, y, z)."""
    to_local: np.ndarray
    """(2, 3, target): from (x, y, z) to (east, north)."""
    polar_sample: np.ndarray
    """(4, n): for each quarter of the longitudes, its columns nearest the poles and some others."""


def pole_meridians(lat: np.ndarray, lon: np.ndarray) -> PoleMeridians:
    """From the coordinates that the data gives its columns."""
    return tuple((int(column), float(lon.flat[column])) for column in np.flatnonzero(np.abs(lat) >= POLE_LATITUDE))


@dataclass(frozen=True, eq=False)
class Frames:
    source: Source
    target: Target
    poles: PoleMeridians = ()
    """For a column on a pole that isn't listed, the longitude is 0, as in the models."""

    @cached_property
    def token(self) -> str:
        return cache.token("frames", self.source.token, self.target.token, self.poles)

    def build(self, dtype: np.dtype) -> Rotations:
        lat, lon = sphere.to_degrees(self.source.positions())
        lon = np.where(np.abs(lat) >= POLE_LATITUDE, 0, lon)
        polar_sample = _polar_sample(lat, lon)
        for column, meridian in self.poles:
            lon[column] = meridian
        forward = np.pad(_east_and_north(lat, lon).transpose(1, 0, 2), ((0, 0), (0, 1), (0, 0)))
        backward = _east_and_north(*self.target.coordinates())
        return Rotations(np.ascontiguousarray(forward, dtype), np.ascontiguousarray(backward, dtype), polar_sample)


def _polar_sample(lat: np.ndarray, lon: np.ndarray) -> np.ndarray:
    """It is empty if a quarter of the longitudes has no column."""
    quarters = [np.flatnonzero(lon // 90 == n) for n in range(4)]
    if not all(map(len, quarters)):
        return np.empty((4, 0), np.int64)
    polar = [np.resize(each[np.argsort(-np.abs(lat[each]))[:_SAMPLED_COLUMNS]], _SAMPLED_COLUMNS) for each in quarters]
    # Steps of the golden ratio fall in with no grid's rows.
    spread = np.arange(_SAMPLED_COLUMNS) * (np.sqrt(5) - 1) / 2 % 1
    return np.hstack([polar, [each[(spread * len(each)).astype(int)] for each in quarters]])


def _east_and_north(lat: np.ndarray, lon: np.ndarray) -> np.ndarray:
    phi, lam = np.radians(lat), np.radians(lon)
    east = -np.sin(lam), np.cos(lam), 0
    north = -np.sin(phi) * np.cos(lam), -np.sin(phi) * np.sin(lam), np.cos(phi)
    return np.array(np.broadcast_arrays(*east, *north)).reshape(2, 3, -1)
