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

POLE_LATITUDE = 90 - 1e-4

PoleMeridians = tuple[tuple[int, float], ...]
"""The columns that lie on a pole, each with the longitude by which it measures east."""


class Rotations(NamedTuple):
    to_cartesian: np.ndarray
    """(3, 3, column): from (east, north, nothing) to (x, y, z)."""
    to_local: np.ndarray
    """(2, 3, target): from (x, y, z) to (east, north)."""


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
    def source_coordinates(self) -> tuple[np.ndarray, np.ndarray]:
        """Each column's latitude, and the meridian by which it measures east."""
        lat, lon = sphere.to_degrees(self.source.positions())
        lon = np.where(np.abs(lat) >= POLE_LATITUDE, 0, lon)
        for column, meridian in self.poles:
            lon[column] = meridian
        return lat, lon

    def build(self, dtype: np.dtype) -> Rotations:
        lat, lon = self.source_coordinates
        forward = np.pad(east_and_north(lat, lon).transpose(1, 0, 2), ((0, 0), (0, 1), (0, 0)))
        backward = east_and_north(*self.target.coordinates())
        return Rotations(np.ascontiguousarray(forward, dtype), np.ascontiguousarray(backward, dtype))


def east_and_north(lat: np.ndarray, lon: np.ndarray) -> np.ndarray:
    """The two unit vectors at each place, shaped (2, 3, place)."""
    phi, lam = np.radians(lat), np.radians(lon)
    east = -np.sin(lam), np.cos(lam), 0
    north = -np.sin(phi) * np.cos(lam), -np.sin(phi) * np.sin(lam), np.cos(phi)
    return np.array(np.broadcast_arrays(*east, *north)).reshape(2, 3, -1)
