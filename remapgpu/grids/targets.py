"""Where results are wanted: the cells of a rectilinear grid, or loose points."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Integral, Real
from typing import Any

import numpy as np

from remapgpu.errors import RemapError, TooLargeError
from remapgpu.grids import cellbounds, sphere
from remapgpu.runtime import cache, memory

MAX_POINTS = 2**31 - 1
# Positions, weights and tiles of a 16-node stencil, while they are being built.
_BYTES_PER_POINT = 260


@dataclass(frozen=True, eq=False)
class Points:
    """Points in degrees, in arrays of one shape."""

    lat: np.ndarray
    lon: np.ndarray
    has_cells = False
    on_sphere = True
    spacing = 0.0

    @property
    def shape(self) -> tuple[int, ...]:
        return self.lat.shape

    def coordinates(self) -> tuple[np.ndarray, np.ndarray]:
        return self.lat, self.lon

    def areas(self) -> None:
        return None

    @cached_property
    def token(self) -> str:
        return cache.token("points", self.lat, self.lon)

    def positions(self) -> np.ndarray:
        return sphere.to_vectors(self.lat.ravel(), self.lon.ravel())


@dataclass(frozen=True, eq=False)
class Rectilinear:
    """Every pair of `lat` and `lon`, in degrees. Bounds are (n, 2); without them the pairs are points."""

    lat: np.ndarray
    lon: np.ndarray
    lat_bounds: np.ndarray | None
    lon_bounds: np.ndarray | None
    sections: cellbounds.Sections = field(default_factory=cellbounds.Sections)
    on_sphere = True

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.lat), len(self.lon)

    @cached_property
    def token(self) -> str:
        return cache.token("rectilinear", self.lat, self.lon, self.lat_bounds, self.lon_bounds)

    @property
    def has_cells(self) -> bool:
        return self.lat_bounds is not None and self.lon_bounds is not None

    @property
    def cell_size(self) -> tuple[float, float]:
        """The median height and width of the cells, in degrees of latitude and of longitude."""
        assert self.lat_bounds is not None and self.lon_bounds is not None
        height, width = (float(np.median(np.abs(np.diff(bounds)))) for bounds in (self.lat_bounds, self.lon_bounds))
        return height, width

    @property
    def spacing(self) -> float:
        """A typical cell's height, or its width in the row nearest the equator, whichever is more."""
        height, width = self.cell_size if self.has_cells else (0.0, 0.0)
        return max(height, width * float(np.cos(np.radians(self.lat)).max()))

    def coordinates(self) -> tuple[np.ndarray, np.ndarray]:
        return self.lat[:, None], self.lon

    def positions(self) -> np.ndarray:
        phi, lam = np.radians(self.lat)[:, None], np.radians(self.lon)
        positions = np.empty((*self.shape, 3))
        np.multiply(np.cos(phi), np.cos(lam), out=positions[..., 0])
        np.multiply(np.cos(phi), np.sin(lam), out=positions[..., 1])
        positions[..., 2] = np.sin(phi)
        return positions.reshape(-1, 3)

    def latitude_weights(self) -> np.ndarray:
        """The difference of sin(lat) across each row. Over the globe they sum to 2."""
        assert self.lat_bounds is not None
        first, second = np.radians(self.lat_bounds).T
        # As a product, because the sines themselves cancel near the poles.
        return np.abs(2 * np.cos((first + second) / 2) * np.sin((second - first) / 2))

    def areas(self) -> np.ndarray | None:
        """The true area of each cell, in steradians. A column that is repeated at 360 degrees shares its area."""
        if self.lat_bounds is None or self.lon_bounds is None:
            return None
        widths = np.ptp(self.lon_bounds, axis=1)
        if np.allclose(np.abs(self.lon_bounds[-1] - self.lon_bounds[0]), 360, rtol=0, atol=1e-3):
            widths[[0, -1]] /= 2
        return np.outer(self.latitude_weights(), np.radians(widths))


@dataclass(frozen=True, eq=False)
class PlanePoints:
    """Points on a plane. `x` and `y` broadcast together, so a row and a column of them make a grid."""

    x: np.ndarray
    y: np.ndarray
    has_cells = on_sphere = False
    spacing = 0.0

    def coordinates(self) -> tuple[np.ndarray, np.ndarray]:
        return self.y, self.x

    def areas(self) -> None:
        return None

    @property
    def shape(self) -> tuple[int, ...]:
        return np.broadcast_shapes(self.x.shape, self.y.shape)

    @cached_property
    def token(self) -> str:
        return cache.token("plane", self.x, self.y)

    def positions(self) -> np.ndarray:
        return np.stack(np.broadcast_arrays(self.x, self.y, 0.0), axis=-1).reshape(-1, 3)


def global_grid(resolution: Any) -> Rectilinear:
    """Centred cells, south to north and from 0E, from a width in degrees or from (nlat, nlon)."""
    nlat, nlon = global_shape(resolution)
    check_size((nlat, nlon))
    return global_axes(nlat, nlon)


def global_axes(nlat: int, nlon: int) -> Rectilinear:
    """The same of any size, for cutting a region from."""
    lat_edges, lon_edges = np.linspace(-90, 90, nlat + 1), np.linspace(0, 360, nlon + 1)
    lat, lon = (np.arange(nlat) + 0.5) * 180 / nlat - 90, (np.arange(nlon) + 0.5) * 360 / nlon
    return Rectilinear(lat, lon, cellbounds.pairs(lat_edges), cellbounds.pairs(lon_edges))


def around(globe: Rectilinear, lat: np.ndarray, lon: np.ndarray, margin: float) -> Rectilinear:
    """The box of a global grid's cells that holds some points. Across 0E, its longitudes start below zero."""
    assert globe.lat_bounds is not None and globe.lon_bounds is not None
    rows = (globe.lat_bounds[:, 1] > lat.min() - margin) & (globe.lat_bounds[:, 0] < lat.max() + margin)
    meridians = np.sort(lon % 360)
    gaps = np.diff(meridians, prepend=meridians[-1] - 360)
    # A degree of longitude shrinks towards a pole, where the margin takes in all of them.
    margin /= np.cos(np.radians(min(np.abs(lat).max() + margin, 90)))
    west, width = meridians[gaps.argmax()] - margin, 360 - gaps.max() + 2 * margin
    inside = (globe.lon - west) % 360 <= width
    shift = np.where(inside[0] & (np.cumsum(~inside) > 0), -360.0, 0.0)
    columns = np.flatnonzero(inside)[np.argsort((globe.lon + shift)[inside])]
    lon_bounds = globe.lon_bounds + shift[:, None]
    return Rectilinear(globe.lat[rows], (globe.lon + shift)[columns], globe.lat_bounds[rows], lon_bounds[columns])


def rectilinear(lat: Any, lon: Any, lat_bounds: Any = None, lon_bounds: Any = None) -> Rectilinear:
    """A grid on the given axes. Edges that aren't given are midpoints."""
    if np.ndim(lat) > 1 or np.ndim(lon) > 1:
        raise RemapError(
            f"A grid's lat and lon must be 1-D axes, but their shapes are {np.shape(lat)} and "
            f"{np.shape(lon)}. For a curvilinear grid, use to_points(lat=..., lon=...)."
        )
    check_size((np.size(lat), np.size(lon)))
    lat, lon = np.atleast_1d(_latitudes(lat), _angles(lon, "longitude"))
    are_bare = lat_bounds is None, lon_bounds is None
    if lat_bounds is None:
        bounds = cellbounds.midpoint_bounds(lat)
        lat_bounds = None if bounds is None else np.clip(bounds, -90, 90)
    else:
        lat_bounds = cellbounds.given_bounds(_latitudes(lat_bounds), len(lat), "latitude")
    if lon_bounds is None:
        lon_bounds = cellbounds.longitude_bounds(lon)
    else:
        lon_bounds = cellbounds.beside_centres(
            cellbounds.given_bounds(_angles(lon_bounds, "longitude"), len(lon), "longitude"), lon
        )
    cellbounds.check_inside(lat, lat_bounds, "latitude")
    cellbounds.check_inside(lon, lon_bounds, "longitude")
    return Rectilinear(lat, lon, lat_bounds, lon_bounds, cellbounds.are_sections(lat_bounds, lon_bounds, are_bare))


def points(lat: Any, lon: Any) -> Points:
    shape = _common_shape(lat=lat, lon=lon)
    check_size(shape)
    lat, lon = _latitudes(lat), _angles(lon, "longitude")
    return Points(np.broadcast_to(lat, shape).copy(), np.broadcast_to(lon, shape).copy())


def plane_points(x: Any, y: Any = 0.0) -> PlanePoints:
    """A slice has no `y`."""
    check_size(_common_shape(x=x, y=y))
    return PlanePoints(_numbers(x, "x"), _numbers(y, "y"))


def _common_shape(**pair: Any) -> tuple[int, ...]:
    (first, first_shape), (second, second_shape) = ((name, np.shape(pair[name])) for name in pair)
    try:
        return np.broadcast_shapes(first_shape, second_shape)
    except ValueError:
        raise RemapError(
            f"Points need one {second} for each {first}, but their shapes are {first_shape} and "
            f"{second_shape}. For every pair of two axes, use to_grid({first}=..., {second}=...)."
        ) from None


def global_shape(resolution: Any) -> tuple[int, int]:
    if isinstance(resolution, Real) and not isinstance(resolution, bool):
        if not 0 < float(resolution) <= 180:
            raise RemapError(f"The resolution must be above 0 and at most 180 degrees, not {resolution}.")
        rows = 180 / float(resolution)
        check_size((rows, 2 * rows))
        if not math.isclose(rows, round(rows), rel_tol=1e-4):
            raise RemapError(
                f"Cells of {resolution} degrees don't fill the 180 degrees from pole to pole. "
                f"Pass a shape, such as ({round(rows)}, {2 * round(rows)}), or lat= and lon=."
            )
        return round(rows), 2 * round(rows)
    if is_shape(resolution, 2):
        return int(resolution[0]), int(resolution[1])
    raise RemapError(
        "The target must be a resolution in degrees, two positive whole numbers (nlat, nlon), "
        f"or a Dataset with lat and lon, not {resolution!r:.80}."
    )


def is_shape(value: Any, length: int) -> bool:
    is_sequence = isinstance(value, tuple | list) and len(value) == length
    return is_sequence and all(isinstance(count, Integral) and int(count) > 0 for count in value)


def check_size(shape: tuple[float, ...]) -> None:
    size = math.prod(shape)
    what = f"A target of {' x '.join(f'{length:,.0f}' for length in shape)} points"
    cure = "Choose a coarser or a regional target."
    if size == 0:
        raise RemapError(f"{what} is empty. Pass at least one value on each axis.")
    if size > MAX_POINTS:
        raise TooLargeError(f"{what} is too large: the limit is {MAX_POINTS:,}. {cure}")
    memory.require(size * _BYTES_PER_POINT, what, cure)


def _numbers(values: Any, name: str, limit: float = 1e20) -> np.ndarray:
    try:
        numbers = np.array(np.ma.filled(np.ma.asarray(values, np.float64), np.nan))
    except (TypeError, ValueError):
        raise RemapError(f"The target's {name} must be numbers, not {values!r:.80}.") from None
    if not (np.abs(numbers) < limit).all():
        raise RemapError(f"The target's {name} holds NaN, infinity or a fill value. Drop those points.")
    return numbers


def _angles(values: Any, name: str) -> np.ndarray:
    # No convention goes round a thousand times, so this also stops fill values.
    return _numbers(values, name, limit=3.6e5)


def _latitudes(values: Any) -> np.ndarray:
    lat = _angles(values, "latitude")
    # np.arange(-90, 90.1, 0.1) ends a rounding error past the pole.
    if np.abs(lat).max() > 90 + 1e-9:
        raise RemapError(
            f"The target's latitude reaches {lat.flat[np.abs(lat).argmax()]:g}, past 90 degrees. "
            "Keep it from -90 to 90, and check that lat and lon aren't swapped."
        )
    return lat
