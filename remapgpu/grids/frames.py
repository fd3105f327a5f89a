"""The directions of east and north at the source's columns and at the targets.

They turn from place to place, by a full circle round a pole. So a vector's east and north components aren't smooth
there, but its three Cartesian ones are.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from remapgpu.grids import sphere
from remapgpu.grids.protocols import Source, Target
from remapgpu.runtime import cache

POLE_LATITUDE = 90 - 1e-4
_WITNESSES = 32


@dataclass(frozen=True, eq=False)
class Frames:
    source: Source
    target: Target
    poles: tuple[tuple[int, float], ...] = ()
    """Columns on a pole, and the meridian by which each measures east. For any other it is 0, as in the models."""

    @cached_property
    def token(self) -> str:
        return cache.token("frames", self.source.token, self.target.token, self.poles)

    def build(self, dtype: np.dtype) -> tuple[np.ndarray, ...]:
        """Matrices from (east, north, nothing) to (x, y, z), as (3, 3, column); back, as (2, 3, target); witnesses."""
        lat, lon = sphere.to_degrees(self.source.positions())
        lon = np.where(np.abs(lat) >= POLE_LATITUDE, 0, lon)
        witnesses = _witnesses(lat, lon)
        for column, meridian in self.poles:
            lon[column] = meridian
        forward = np.pad(_east_and_north(lat, lon).transpose(1, 0, 2), ((0, 0), (0, 1), (0, 0)))
        backward = _east_and_north(*self.target.coordinates())
        return np.ascontiguousarray(forward, dtype), np.ascontiguousarray(backward, dtype), witnesses


def _witnesses(lat: np.ndarray, lon: np.ndarray) -> np.ndarray:
    """For each quarter of the longitudes, its columns nearest the poles and some others. Empty if one is bare."""
    quarters = [np.flatnonzero(lon // 90 == n) for n in range(4)]
    if not all(map(len, quarters)):
        return np.empty((4, 0), np.int64)
    polar = [np.resize(each[np.argsort(-np.abs(lat[each]))[:_WITNESSES]], _WITNESSES) for each in quarters]
    # Steps of the golden ratio fall in with no grid's rows.
    spread = np.arange(_WITNESSES) * (np.sqrt(5) - 1) / 2 % 1
    return np.hstack([polar, [each[(spread * len(each)).astype(int)] for each in quarters]])


def _east_and_north(lat: np.ndarray, lon: np.ndarray) -> np.ndarray:
    phi, lam = np.radians(lat), np.radians(lon)
    east = -np.sin(lam), np.cos(lam), 0
    north = -np.sin(phi) * np.cos(lam), -np.sin(phi) * np.sin(lam), np.cos(phi)
    return np.array(np.broadcast_arrays(*east, *north)).reshape(2, 3, -1)
