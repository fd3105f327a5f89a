"""The directions of east and north at the source's columns and at the targets.

They turn from place to place, by a full circle round a pole. So a vector's east and north components aren't smooth
there, but its three Cartesian ones are.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from remapgpu.grids import sphere
from remapgpu.grids.grid import Grid
from remapgpu.grids.targets import Points, Rectilinear
from remapgpu.runtime import cache

POLE_LATITUDE = 90 - 1e-4


@dataclass(frozen=True, eq=False)
class Frames:
    grid: Grid
    target: Points | Rectilinear
    poles: tuple[tuple[int, float], ...] = ()
    """Columns on a pole, and the meridian by which each measures east. For any other it is 0, as in the models."""

    @cached_property
    def token(self) -> str:
        return cache.token("frames", self.grid.token, self.target.token, self.poles)

    def to_cartesian(self) -> np.ndarray:
        """For each source column, the matrix from (east, north, nothing) to (x, y, z), shaped (3, 3, column)."""
        lat, lon = sphere.to_degrees(self.grid.positions())
        lon = np.where(np.abs(lat) >= POLE_LATITUDE, 0, lon)
        for column, meridian in self.poles:
            lon[column] = meridian
        return np.pad(_east_and_north(lat, lon).transpose(1, 0, 2), ((0, 0), (0, 1), (0, 0)))

    def from_cartesian(self) -> np.ndarray:
        """For each target, the matrix from (x, y, z) to (east, north), shaped (2, 3, target)."""
        lat, lon = self.target.lat, self.target.lon
        return _east_and_north(lat[:, None] if isinstance(self.target, Rectilinear) else lat, lon)


def _east_and_north(lat: np.ndarray, lon: np.ndarray) -> np.ndarray:
    phi, lam = np.radians(lat), np.radians(lon)
    east = -np.sin(lam), np.cos(lam), 0
    north = -np.sin(phi) * np.cos(lam), -np.sin(phi) * np.sin(lam), np.cos(phi)
    return np.array(np.broadcast_arrays(*east, *north)).reshape(2, 3, -1)
