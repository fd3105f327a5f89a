"""Recognise a grid from the latitude and longitude of its columns.

The column count only proposes candidates. A sample of the columns ranks them, and the winner must then
account for every column and every node, one to one.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from remapgpu.errors import GridError
from remapgpu.grids import sphere
from remapgpu.grids.cube import ELEMENT_MAPS, CubedSphere
from remapgpu.grids.grid import Grid
from remapgpu.grids.quadrature import MAX_NODES, Quadrature
from remapgpu.runtime import cache, threads

# In radians. Admits float32 (2.4e-7) and degrees to four decimals (9e-7); ne1024's nodes are 4e-4 apart.
TOLERANCE = 2e-6
_SAMPLE = 1024


def detect(lat: np.ndarray, lon: np.ndarray, source: Grid | None = None) -> Grid:
    """The grid whose nodes these are. With `source`, that grid in the order of these columns."""
    key = "detect", cache.token(lat, lon, source and source.token)
    return cache.shared.get(key, lambda: _detect(lat.ravel(), lon.ravel(), source))


def candidates(size: int) -> Iterator[Grid]:
    """Every known grid with this many columns."""
    intervals = math.isqrt(max(size - 2, 0) // 6)
    if intervals and 6 * intervals**2 + 2 == size:
        for count in range(2, MAX_NODES + 1):
            if intervals % (count - 1) == 0:
                for element_map in ELEMENT_MAPS:
                    yield Grid(CubedSphere(intervals // (count - 1), element_map), Quadrature("gll", count))


def _detect(lat: np.ndarray, lon: np.ndarray, source: Grid | None) -> Grid:
    grids = list(candidates(lat.size)) if source is None else [source]
    if not grids:
        raise GridError(
            f"The {lat.size:,} columns fit no known grid: a cubed sphere with unique GLL nodes has "
            "6 (ne (Nq - 1))^2 + 2. Pass the whole grid, not a selection of its columns."
        )
    lat, lon = _in_degrees(lat, lon)
    matches = [_match(grid, lat, lon) for grid in _best_fits(grids, lat, lon)]
    native = [grid for grid in matches if grid.columns is None]
    if len(matches) > 1 and len(native) != 1:
        names = " and ".join(grid.name for grid in matches)
        raise GridError(
            f"{names} have the same nodes, and the column order doesn't tell which this is. "
            f"Pass one of them, as in source={matches[0].name!r}."
        )
    return (native or matches)[0]


def _in_degrees(lat: np.ndarray, lon: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Units attributes are often absent or wrong, but a whole sphere in degrees has longitudes past 2 pi."""
    bad = np.count_nonzero(~(np.isfinite(lat) & np.isfinite(lon)))
    if bad:
        raise GridError(
            f"The source's latitude or longitude is NaN or infinite in {bad:,} of {lat.size:,} columns. "
            "Take the coordinates from an undamaged file of the same grid."
        )
    if max(np.abs(lat).max(), np.abs(lon).max()) < 2 * np.pi + 1e-5:
        lat, lon = np.degrees(lat, dtype=np.float64), np.degrees(lon, dtype=np.float64)
    if np.abs(lat).max() > 90 + math.degrees(TOLERANCE):
        raise GridError(
            f"The source's latitude reaches {lat[np.abs(lat).argmax()]:g}, past 90 degrees. "
            "Check that latitude and longitude aren't swapped and hold no fill values."
        )
    return lat, lon


def _snap(grid: Grid, lat: np.ndarray, lon: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each point's nearest node, as a flat index into the grid's table, and about how far it is in radians."""
    element, xi, eta = grid.mesh.locate(sphere.to_vectors(lat, lon))
    rule = grid.quadrature
    i, j = rule.nearest(xi), rule.nearest(eta)
    distance = np.maximum(np.abs(xi - rule.points[i]), np.abs(eta - rule.points[j]))
    half_element = np.pi / 2 / grid.mesh.elements_per_meridian
    return (element.astype(np.int64) * rule.count + j) * rule.count + i, distance * half_element


def _best_fits(grids: Sequence[Grid], lat: np.ndarray, lon: np.ndarray) -> list[Grid]:
    """Of the grids that fit a sample of the columns, the best for each node count."""
    sample = np.random.default_rng(0).integers(lat.size, size=_SAMPLE)
    misfit = {grid: _snap(grid, lat[sample], lon[sample])[1] for grid in grids}
    # Rounding makes exact ties, such as both maps with two nodes a side, keep the order of the candidates.
    ranked = sorted(grids, key=lambda grid: round(float(misfit[grid].mean()), 12))
    best: dict[Quadrature, Grid] = {}
    for grid in ranked:
        if misfit[grid].max() < TOLERANCE:
            best.setdefault(grid.quadrature, grid)
    return list(best.values()) or ranked[:1]


def _match(grid: Grid, lat: np.ndarray, lon: np.ndarray) -> Grid:
    native_table = grid.native_table().ravel()
    node, distance = np.empty(lat.size, np.int32), np.empty(lat.size, np.float32)

    def snap(span: slice) -> None:
        index, distance[span] = _snap(grid, lat[span], lon[span])
        node[span] = native_table[index]

    threads.for_spans(snap, lat.size)
    worst = int(distance.argmax())
    if distance[worst] > TOLERANCE:
        raise GridError(
            f"The coordinates fit no known grid. The closest is {grid.name}, but "
            f"{np.count_nonzero(distance > TOLERANCE):,} of {lat.size:,} columns are off its nodes: "
            f"column {worst} (lat {lat[worst]:g}, lon {lon[worst]:g}) by "
            f"{math.degrees(distance[worst]):.2g} degrees. Pass the model's own, unrounded lat and lon."
        )
    order = np.arange(lat.size, dtype=np.int32)
    if np.array_equal(node, order):
        return replace(grid, columns=None)
    columns = np.full(grid.size, -1, np.int32)
    columns[node] = order
    if absent := np.count_nonzero(columns < 0):
        raise GridError(
            f"The columns lie on {grid.name}, but some are repeated and {absent:,} of its nodes are absent. "
            "Pass every column of the grid once."
        )
    return replace(grid, columns=columns)
