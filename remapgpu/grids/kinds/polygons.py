"""Any mesh of polygons with great circles for sides: MPAS, ICON, FV3, or a curvilinear ocean or regional grid."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from remapgpu.errors import GridError
from remapgpu.grids import sphere
from remapgpu.grids.areas import quad_areas
from remapgpu.grids.grid import Grid
from remapgpu.grids.kinds import splitting
from remapgpu.grids.meshes.mesh import RING
from remapgpu.grids.meshes.quadmesh import QuadMesh, is_convex
from remapgpu.grids.quadrature import Quadrature
from remapgpu.runtime import cache, threads


class Quads(NamedTuple):
    """A mesh's cells, cut into convex quadrilaterals."""

    corners: np.ndarray
    """(quad, 4) vertex numbers, in the order of a mesh's elements."""
    cells: np.ndarray
    """The cell that each is part of, in ascending order."""
    cell_areas: np.ndarray


@dataclass(frozen=True, eq=False, repr=False)
class Polygons:
    """Its columns are its cells, which need not cover the sphere."""

    lat: np.ndarray
    lon: np.ndarray
    """The cells' centres in degrees."""
    vertices: np.ndarray
    """Unit vectors, shaped (vertex, 3)."""
    corners: np.ndarray
    """(cell, corner) int32 vertex numbers in order round each cell, padded with -1. A masked cell has only padding."""
    shape: tuple[int, ...]
    """The axes that hold the cells: two for a curvilinear grid."""
    holds_means = on_sphere = True

    @classmethod
    def from_vertices(
        cls,
        vertex_lat: np.ndarray,
        vertex_lon: np.ndarray,
        corners: np.ndarray,
        centres: tuple[np.ndarray, np.ndarray] | None = None,
    ) -> "Polygons":
        """From degrees. `corners` is shaped (..., corner). A vertex that is NaN or a fill value is padding.

        `centres` is the cells' latitude and longitude. Any that is absent is the middle of the cell's corners.
        """
        shape, corners = corners.shape[:-1], corners.reshape(-1, corners.shape[-1])
        if not corners.size or corners.max() >= vertex_lat.size:
            raise GridError(f"The mesh's cells must name some of its {vertex_lat.size:,} vertices, and no others.")
        is_real = _is_on_globe(vertex_lat, vertex_lon).ravel()
        vertices = sphere.to_vectors(np.where(is_real, vertex_lat.ravel(), 0), np.where(is_real, vertex_lon.ravel(), 0))
        corners = np.where((corners >= 0) & is_real[np.maximum(corners, 0)], corners, -1).astype(np.int32)

        lat, lon = np.full((2, len(corners)), np.nan) if centres is None else np.array(centres, float).reshape(2, -1)
        unknown = ~_is_on_globe(lat, lon)
        lat[unknown], lon[unknown] = sphere.to_degrees(_middles(vertices, corners[unknown]))
        return cls(lat, lon, vertices, corners, shape)

    @classmethod
    def from_bounds(
        cls,
        lat: np.ndarray,
        lon: np.ndarray,
        lat_bounds: np.ndarray,
        lon_bounds: np.ndarray,
        mask: np.ndarray | None = None,
    ) -> "Polygons":
        """From centres of any shape, and corners with one more axis, in degrees. `mask` is False for absent cells."""
        if not (lat.shape == lon.shape == lat_bounds.shape[:-1] and lat_bounds.shape == lon_bounds.shape):
            raise GridError(
                f"The cells' latitudes and longitudes have shapes {lat.shape} and {lon.shape}, and their bounds "
                f"{lat_bounds.shape} and {lon_bounds.shape}. Bounds must have the same axes, and then the corners."
            )
        corners = np.arange(lat_bounds.size, dtype=np.int32).reshape(lat_bounds.shape)
        if mask is not None:
            corners[~mask] = -1
        return cls.from_vertices(lat_bounds, lon_bounds, corners, (lat, lon))

    @property
    def size(self) -> int:
        return self.lat.size

    @property
    def name(self) -> str:
        return f"a mesh of {self.size:,} polygons"

    @cached_property
    def token(self) -> str:
        return cache.token("polygons", self.lat, self.lon, self.vertices, self.corners)

    @cached_property
    def covers_globe(self) -> bool:
        areas = self.quads().cell_areas
        return bool(abs(areas.sum() - 4 * math.pi) < 0.1 * areas[areas > 0].min())

    @property
    def may_leave_gaps(self) -> bool:
        return not self.covers_globe

    @cached_property
    def spacing(self) -> float:
        areas = self.quads().cell_areas
        return math.degrees(math.sqrt(np.median(areas[areas > 0])))

    def coordinates(self) -> tuple[np.ndarray, np.ndarray]:
        return self.lat, self.lon

    def positions(self) -> np.ndarray:
        return sphere.to_vectors(self.lat, self.lon)

    def areas(self) -> np.ndarray:
        return self.quads().cell_areas

    def quads(self) -> Quads:
        return cache.shared.get(("quads", self.token), self._cut)

    def as_elements(self) -> Grid | None:
        """The same cells as elements of one mean each, which allow more methods, if they close up as elements do."""
        if self.corners.shape[1] != 4 or self.corners.min() < 0:
            return None
        # A file may list its corners clockwise.
        for order in RING, [0, 3, 1, 2]:
            elements = np.ascontiguousarray(self.corners[:, order])
            if is_convex(self.vertices[elements]).all() and (mesh := QuadMesh(self.vertices, elements)).is_closed:
                grid = Grid(mesh, Quadrature("cells", 1))
                return grid if np.abs(grid.positions() - self.positions()).max() < sphere.TOLERANCE else None
        return None

    def describe_cell(self, cell: int) -> str:
        return f"cell {cell} (lat {self.lat[cell]:g}, lon {self.lon[cell]:g})"

    def _cut(self) -> Quads:
        corners = self.corners
        rings, cells, found = splitting.split(self.vertices, corners)
        if (crossed := found == splitting.CROSSED).any():
            # Some files list corners row by row. Round their middle there is only one order.
            corners = corners.copy()
            corners[crossed] = _in_order_round_middle(self.vertices, corners[crossed])
            rings, cells, found = splitting.split(self.vertices, corners)
        faults = {splitting.CROSSED: "have sides that cross", splitting.TOO_WIDE: "span about a hemisphere or more"}
        for state, fault in faults.items():
            if len(bad := np.flatnonzero(found == state)):
                raise GridError(
                    f"{len(bad):,} of the mesh's {self.size:,} cells {fault}, the first being "
                    f"{self.describe_cell(bad[0])}. Check their corners, and the units of those."
                )
        if not len(rings):
            raise GridError(f"None of the mesh's {self.size:,} cells has any area. Check their corners, and any mask.")
        rings, areas = np.ascontiguousarray(rings[:, RING]), np.empty(len(rings))

        def measure(span: slice) -> None:
            areas[span] = quad_areas(self.vertices.take(rings[span], axis=0).reshape(-1, 2, 2, 3))[:, 0]

        threads.for_spans(measure, len(rings))
        return Quads(rings, cells, np.bincount(cells, areas, self.size))

    def __repr__(self) -> str:
        return f"<Mesh of {self.size:,} polygons, {'global' if self.covers_globe else 'regional'}>"


def _is_on_globe(lat: np.ndarray, lon: np.ndarray) -> np.ndarray:
    """False for NaN and for fill values such as -999 and 1e36."""
    return (np.abs(lat) <= 90 + 1e-4) & (np.abs(lon) <= 900)


def _middles(vertices: np.ndarray, corners: np.ndarray) -> np.ndarray:
    """The sum of each cell's corners, without those that pad it."""
    counts = (corners >= 0) & (corners != np.roll(corners, 1, axis=1))
    return np.einsum("ck,ckd->cd", counts, vertices[corners])


def _in_order_round_middle(vertices: np.ndarray, corners: np.ndarray) -> np.ndarray:
    points, middle = vertices[corners], sphere.normalised(_middles(vertices, corners))
    first = np.cross(middle, vertices[corners.max(axis=1)])
    angles = np.arctan2(*(np.einsum("ckd,cd->ck", points, axis) for axis in (np.cross(middle, first), first)))
    return np.take_along_axis(corners, np.argsort(angles, axis=1), axis=1)
