"""A rectilinear grid as a source, such as a reanalysis or an observed climatology."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from remapgpu.errors import GridError, RemapError
from remapgpu.grids import targets
from remapgpu.grids.kinds import gaussian
from remapgpu.grids.targets import Rectilinear
from remapgpu.runtime import cache

SAME_EDGE = 1e-4
"""In degrees. Single precision, or four decimals, can put two copies of one edge this far apart."""


@dataclass(frozen=True, eq=False, repr=False)
class LatLon:
    """Its columns are the cells in C order: longitude runs fastest."""

    cells: Rectilinear
    holds_means = False
    on_sphere = True

    @classmethod
    def from_axes(
        cls,
        lat: np.ndarray,
        lon: np.ndarray,
        lat_bounds: np.ndarray | None = None,
        lon_bounds: np.ndarray | None = None,
    ) -> "LatLon":
        """Axes may be in any order and convention. Edges that aren't given are midpoints, or a Gaussian grid's."""
        lat_bounds, lon_bounds = _unless_stale(lat, lat_bounds), _unless_stale(lon, lon_bounds)
        try:
            cells = targets.rectilinear(lat, lon, lat_bounds, lon_bounds)
        except RemapError as error:
            raise GridError(str(error).replace("The target's", "The source's")) from None
        if lon_bounds is None and cells.lon_bounds is None:
            cells = replace(cells, lon_bounds=_bounds_once_sorted(cells.lon % 360, "longitude"))
        if lat_bounds is None:
            cells = replace(cells, lat_bounds=_bounds_once_sorted(cells.lat, "latitude"))
        assert cells.lat_bounds is not None and cells.lon_bounds is not None
        lat_edges = _joined(cells.lat_bounds, ends=(-90, 90))
        lon_edges = _joined(_with_whole_copies(cells.lon, cells.lon_bounds), period=360)
        if lat_bounds is None and _covered(lon_edges, 0, 360):
            lat_edges = _reaching_poles(cells.lat, lat_edges)
        return cls(replace(cells, lat_bounds=lat_edges, lon_bounds=lon_edges))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.cells.shape

    @property
    def name(self) -> str:
        return f"a lat-lon grid of {self.shape[0]} x {self.shape[1]}"

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def token(self) -> str:
        return cache.token("source", self.cells.token)

    @property
    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """The (n, 2) bounds of the latitudes and of the longitudes."""
        assert self.cells.lat_bounds is not None and self.cells.lon_bounds is not None
        return self.cells.lat_bounds, self.cells.lon_bounds

    @cached_property
    def circles_globe(self) -> bool:
        return _covered(self.bounds[1], 0, 360)

    @cached_property
    def covers_globe(self) -> bool:
        return self.circles_globe and _covered(self.bounds[0], -90, 90)

    @property
    def may_leave_gaps(self) -> bool:
        return not self.covers_globe

    @property
    def spacing(self) -> float:
        return self.cells.spacing

    def coordinates(self) -> tuple[np.ndarray, np.ndarray]:
        return np.repeat(self.cells.lat, self.shape[1]), np.tile(self.cells.lon, self.shape[0])

    def positions(self) -> np.ndarray:
        return self.cells.positions()

    @cached_property
    def first_copies(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows from south to north and the columns east from 0E. Of any that is repeated, only the first counts."""
        meridians = _meridians(self.cells.lon)
        return np.unique(self.cells.lat, return_index=True)[1], np.unique(meridians, return_index=True)[1]

    def areas(self) -> np.ndarray:
        rows, columns = self.first_copies
        heights, widths = np.zeros(self.shape[0]), np.zeros(self.shape[1])
        heights[rows], widths[columns] = self.cells.latitude_weights()[rows], np.ptp(self.bounds[1], axis=1)[columns]
        return np.outer(heights, np.radians(widths)).ravel()

    def __repr__(self) -> str:
        return f"<Lat-lon grid of {self.shape[0]} x {self.shape[1]}, {'global' if self.covers_globe else 'regional'}>"


def _meridians(lon: np.ndarray) -> np.ndarray:
    """Numbers that are equal for two copies of one longitude."""
    return np.round(lon / SAME_EDGE) % round(360 / SAME_EDGE)


def _with_whole_copies(lon: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """Bounds may stop at 0E and 360E, and give each copy of that meridian half its cell. Only the first is read."""
    meridians, bounds = _meridians(lon), np.sort(bounds)
    if len(lon) > 1 and meridians[0] == meridians[-1]:
        ends = lon[[0, -1], None]
        reach = bounds[[0, -1]] - ends
        bounds[[0, -1]] = ends + np.array([reach.min(), reach.max()])
    return bounds


def _unless_stale(centres: np.ndarray, bounds: np.ndarray | None) -> np.ndarray | None:
    """Thinning, coarsening or interpolating an axis leaves bounds that no longer fit it, and would leave holes."""
    if bounds is None or len(centres) < 2 or np.shape(bounds) != (len(centres), 2):
        return bounds
    steps, widths = (np.abs((each + 180) % 360 - 180) for each in (np.diff(np.sort(centres)), np.diff(bounds)))
    return bounds if len(centres) == 2 or 0.75 < np.median(widths) / max(np.median(steps), 1e-12) < 1.34 else None


def are_plainly_stale(centres: np.ndarray, bounds: np.ndarray | None) -> bool:
    """True if stale bounds miss their axis by one factor all along it, which gaps left on purpose seldom do."""
    if bounds is None or _unless_stale(centres, bounds) is not None:
        return False
    steps = np.abs(np.gradient(np.unwrap(centres, period=360)))
    shares = np.abs((np.diff(bounds)[:, 0] + 180) % 360 - 180) / np.maximum(steps, 1e-12)
    # Interpolation leaves the outermost bounds missing, and a row on a pole is half as wide as the others.
    shares = shares[np.isfinite(shares)]
    return len(shares) > 0 and bool(np.isclose(shares, np.median(shares), rtol=0.15).mean() >= 0.7)


def _bounds_once_sorted(centres: np.ndarray, name: str) -> np.ndarray:
    """The bounds that the axis would have in ascending order. A value that is repeated is the same cell twice."""
    distinct, place = np.unique(centres, return_inverse=True)
    if len(distinct) < 2:
        raise GridError(
            f"The source has a single {name} and no bounds for it, so the area that it stands for isn't known. "
            f"Keep at least two {name}s, or their bounds."
        )
    if name == "longitude":
        bounds = targets.rectilinear([0.0], distinct).lon_bounds
    elif (bounds := gaussian.bounds_if_gaussian(distinct)) is None:
        bounds = targets.rectilinear(distinct, [0.0]).lat_bounds
    assert bounds is not None
    return bounds[place]


def _joined(bounds: np.ndarray, period: float | None = None, ends: tuple[float, ...] = ()) -> np.ndarray:
    """Ascending bounds in which the edges that differ only by rounding agree, so that no slivers lie between cells."""
    bounds = np.sort(bounds)
    tolerance = min(SAME_EDGE, 0.01 * float(np.median(np.diff(bounds))))
    for end in ends:
        bounds[np.abs(bounds - end) <= tolerance] = end
    edges = bounds.ravel()
    turns = np.zeros_like(edges) if period is None else period * np.floor((edges - edges.min() + tolerance) / period)
    order = np.argsort(edges - turns)
    ascending = (edges - turns)[order]
    is_new = np.diff(ascending, prepend=-np.inf) > tolerance
    edges[order] = ascending[is_new][np.cumsum(is_new) - 1] + turns[order]
    return bounds


def _covered(bounds: np.ndarray, start: float, end: float) -> bool:
    """True if cells with these ascending bounds leave no gap over a range of that length."""
    lower = start + (bounds[:, 0] - start) % 360
    order = np.argsort(lower)
    lower, reach = lower[order], np.maximum.accumulate((lower + np.diff(bounds)[:, 0])[order])
    return bool((lower[1:] <= reach[:-1] + 1e-10).all() and reach[-1] - lower[0] >= end - start - 1e-10)


def _reaching_poles(lat: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """A row that circles the globe within a step of a pole stands for the cap beyond it too."""
    bounds, distinct = bounds.copy(), np.unique(lat)
    if distinct[0] + 90 <= distinct[1] - distinct[0] + SAME_EDGE:
        bounds[lat == distinct[0], 0] = -90
    if 90 - distinct[-1] <= distinct[-1] - distinct[-2] + SAME_EDGE:
        bounds[lat == distinct[-1], 1] = 90
    return bounds
