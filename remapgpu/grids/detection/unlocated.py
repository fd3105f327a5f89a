"""Recognise a grid when some of its columns have no coordinates, as a land model's have none over the ocean.

Every column that has coordinates must stand where the grid's own order puts it. The others then take the places that
this order leaves for them.
"""

from dataclasses import replace

import numpy as np

from remapgpu.errors import GridError
from remapgpu.grids.detection import detect
from remapgpu.grids.detection.detect import GridHint
from remapgpu.grids.detection.match import SourcePoints
from remapgpu.grids.grid import Grid
from remapgpu.runtime import cache, threads

# The smallest of the usual fill values is -999, and no angle is near it.
_SMALLEST_FILL = 999
# Each element that meets at 0N 0E may keep its own copy of that node.
_MOST_COPIES = 8


def without_fills(lat: np.ndarray, lon: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The coordinates with NaN in both wherever either is missing, whether or not its fill value was declared."""
    is_located = (np.abs(lat) < _SMALLEST_FILL) & (np.abs(lon) < _SMALLEST_FILL)
    is_zero = (lat == 0) & (lon == 0)
    if _MOST_COPIES < np.count_nonzero(is_zero) < is_zero.size:
        is_located &= ~is_zero
    if is_located.all():
        return lat, lon
    return np.where(is_located, lat, np.nan), np.where(is_located, lon, np.nan)


def detect_with_gaps(lat: np.ndarray, lon: np.ndarray, source: GridHint | None, gaps_are_empty: bool) -> Grid:
    """The grid of coordinates that may be NaN.

    `gaps_are_empty` says that a column with no coordinates holds no values, and so needs no place.
    """
    is_located = ~np.isnan(lat).ravel()
    if is_located.all() or not is_located.any():
        return detect.detect(lat, lon, source)
    key = "detect with gaps", cache.token(lat, lon, getattr(source, "token", source), gaps_are_empty)
    return cache.shared.get(key, lambda: _detect(lat.ravel(), lon.ravel(), is_located, source, gaps_are_empty))


def _detect(
    lat: np.ndarray, lon: np.ndarray, is_located: np.ndarray, source: GridHint | None, gaps_are_empty: bool
) -> Grid:
    size, located = lat.size, np.flatnonzero(is_located)
    lat, lon = lat[located], lon[located]
    grids = detect.candidates(size) if source is None else detect.with_room(detect.offered_by(source), size)
    whole = [grid for grid in grids if grid.size == size]
    in_own_order = [source] if isinstance(source, Grid) and source.size == size else []
    fits = []
    for columns in detect.readings_of(lat, lon, lat.shape):
        fits += detect.best_fits(whole, columns)
        for grid in *in_own_order, *fits:
            if _stand_in_order(grid, columns, located):
                return grid
    missing = f"The latitude or longitude is missing in {size - len(located):,} of {size:,} columns"
    if not gaps_are_empty:
        raise GridError(
            f"{missing}, and the others don't stand in the order of {_described(source)}, so these can't be placed. "
            f"{detect.AS_COORDINATES} If the mesh is refined, pass source= its mesh file or an atmosphere file of the "
            "same run. If columns were reordered or cut, drop those without coordinates, and pass source= the "
            "whole grid."
        )
    try:
        grid = detect.detect(lat, lon, fits[0] if source is None and len(fits) == 1 else source)
    except GridError as error:
        if source is not None:
            raise GridError(f"{missing}, and the others don't fit source=. Without the missing ones: {error}") from None
        raise GridError(
            f"{missing}, as over a land model's ocean, and the others aren't those of a whole cubed sphere. Pass "
            "source= the whole grid: its name, its mesh file, or an atmosphere file of the same run."
        ) from error
    places = np.arange(len(located)) if grid.columns is None else grid.columns
    return replace(grid, columns=np.where(places < 0, -1, located[places]).astype(np.int32), stored_size=size)


def _described(source: GridHint | None) -> str:
    return "any cubed sphere of that size" if source is None else "source="


def _stand_in_order(grid: Grid, columns: SourcePoints, located: np.ndarray) -> bool:
    """True if each of the columns stands where the grid has the column of its number, which `located` gives."""
    expected = grid.positions()
    return all(
        np.linalg.norm(expected[located[span]] - columns.positions(span), axis=1).max() <= grid.mesh.tolerance
        for span in threads.spans(len(located), 1 << 16)
    )
