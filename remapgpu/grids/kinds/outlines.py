"""The corners of a target's cells, as files list them."""

import numpy as np

from remapgpu.grids import sphere
from remapgpu.grids.kinds import pixels
from remapgpu.grids.kinds.native import NativeTarget
from remapgpu.grids.kinds.pixels import Healpix
from remapgpu.grids.kinds.polygons import Polygons
from remapgpu.grids.protocols import Target
from remapgpu.grids.targets import Rectilinear


def corners(target: Target) -> tuple[np.ndarray, np.ndarray] | None:
    """Latitudes and longitudes in degrees, counter-clockwise, shaped (cell, corner). None for points and nodes."""
    if isinstance(target, Rectilinear) and target.lat_bounds is not None and target.lon_bounds is not None:
        south_north = np.sort(target.lat_bounds)[:, [0, 0, 1, 1]]
        west_east = np.sort(target.lon_bounds)[:, [0, 1, 1, 0]]
        return np.repeat(south_north, len(target.lon), axis=0), np.tile(west_east, (len(target.lat), 1))
    if isinstance(target, Healpix):
        return sphere.to_degrees(pixels.corners(target.level, target.nested_numbers(np.arange(target.shape[0]))).T)
    if not isinstance(target, NativeTarget) or not target.grid.holds_means:
        return None
    grid = target.grid
    if isinstance(grid, Polygons):
        return _of_polygons(grid)
    lattice = grid.mesh.positions(grid.quadrature.cell_edges)
    rings = np.stack([lattice[:, :-1, :-1], lattice[:, :-1, 1:], lattice[:, 1:, 1:], lattice[:, 1:, :-1]], axis=3)
    # The extra row takes the absent cells.
    stored = np.empty((grid.size + 1, 4, 3))
    stored[grid.table().ravel()] = rings.reshape(-1, 4, 3)
    return sphere.to_degrees(stored[:-1])


def _of_polygons(mesh: Polygons) -> tuple[np.ndarray, np.ndarray]:
    """A cell with fewer corners than others repeats its last. A masked cell has them all at its centre."""
    numbers = np.take_along_axis(mesh.corners, np.argsort(mesh.corners < 0, axis=1, kind="stable"), axis=1)
    last = np.maximum((numbers >= 0).sum(axis=1, keepdims=True) - 1, 0)
    places = np.minimum(np.arange(numbers.shape[1]), last)
    ring = mesh.vertices[np.take_along_axis(numbers, places, axis=1)]
    sides = ring - ring[:, :1]
    is_clockwise = np.einsum("cd,ckd->c", ring[:, 0], np.cross(sides[:, :-1], sides[:, 1:])) < 0
    numbers = np.take_along_axis(numbers, np.where(is_clockwise[:, None], last - places, places), axis=1)
    lat, lon = (each[numbers] for each in sphere.to_degrees(mesh.vertices))
    return np.where(numbers < 0, mesh.lat[:, None], lat), np.where(numbers < 0, mesh.lon[:, None], lon)
