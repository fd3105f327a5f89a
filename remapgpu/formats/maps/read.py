"""Read an offline map, and refuse one that can't be right."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from remapgpu.errors import RemapError
from remapgpu.formats import opening
from remapgpu.formats.maps.bare import BareWeights
from remapgpu.grids import targets
from remapgpu.grids.kinds import gaussian
from remapgpu.grids.targets import Points, Rectilinear
from remapgpu.runtime import cache, memory
from remapgpu.weights.offline import MapFile, MapSource

_MAKE_AGAIN = "Make the map again, or leave out weights=."
_BYTES_PER_WEIGHT = 48
# In degrees. Admits centres that were stored in single precision.
_SAME_LINE = 5e-5
# A target that lacks less than this share is wholly covered, but for the errors of the program that made the map.
_WHOLE = 1e-5
_SCRIP_PARTS = {
    "center_lat": "yc",
    "center_lon": "xc",
    "corner_lat": "yv",
    "corner_lon": "xv",
    "area": "area",
    "frac": "frac",
}


def read_map(path: Path) -> MapFile | BareWeights:
    status = path.stat()
    return cache.shared.get(("map file", path.absolute(), status.st_size, status.st_mtime_ns), lambda: _read(path))


def _read(path: Path) -> MapFile | BareWeights:
    try:
        opened = opening.dataset(path, decode_cf=False, cache=False)
    except OSError as error:
        raise RemapError(f"The map {path} can't be read as netCDF: {error}. Pass a whole map file.") from None
    with opened as file:
        try:
            return _parse(file, path.name)
        except RemapError as error:
            raise type(error)(f"The map {path} can't be used. {error}") from None


def _parse(file: xr.Dataset, name: str) -> MapFile | BareWeights:
    is_scrip = "remap_matrix" in file.variables
    if is_scrip:
        file = _with_usual_names(file)
    needed = ["S", "row", "col", *(["xc_b", "yc_b"] if {"xc_b", "yc_b"} & file.variables.keys() else [])]
    if absent := [name for name in needed if name not in file.variables]:
        raise RemapError(f"It has no {', '.join(absent)}. Pass a map from TempestRemap, ncremap, ESMF, xESMF or CDO.")
    if "xc_b" not in file.variables:
        matrix = _matrix(file, None)
        return BareWeights(name, matrix, cache.token(name, matrix.data, matrix.indices, matrix.indptr))
    shape, n_target, target = _source_shape(file), file["xc_b"].size, _target(file)
    n_source, areas = math.prod(shape), _areas(file, "area_b", n_target)
    matrix, cover = _matrix(file, (n_target, n_source)), _partial_cover(file, n_target)
    if is_scrip and areas is not None:
        if file.attrs.get("normalization") == "none" and "onserv" in str(file.attrs.get("map_method")):
            # Its weights are the areas of the overlaps.
            _scale_rows(matrix, 1 / np.where(areas > 0, areas, 1))
        # CDO leaves out the areas of targets that the source doesn't reach.
        areas = areas if areas.all() or not target.has_cells else None
    is_partial = cover is not None and _restore_cover(matrix, cover)
    centres, source_areas = _source_centres(file, n_source), _areas(file, "area_a", n_source)
    return MapFile(MapSource(name, shape, centres, source_areas, matrix, is_partial), target, areas, cover)


def _with_usual_names(file: xr.Dataset) -> xr.Dataset:
    """A map in SCRIP's layout, which CDO writes, under the names of NCAR's."""
    method = str(file.attrs.get("map_method", ""))
    if file["remap_matrix"].shape[1:] not in ((), (1,)) or method.lower().startswith("largest"):
        raise RemapError(
            f"Its method, {method!r:.60}, needs more than a weighted sum of the values. "
            "Make the map with cdo gencon, genbil, gennn or gendis, or leave out weights=."
        )
    names = {"remap_matrix": "S", "dst_address": "row", "src_address": "col", "src_grid_size": "n_a"}
    for prefix, side in ("src", "a"), ("dst", "b"):
        names |= {f"{prefix}_grid_{theirs}": f"{ours}_{side}" for theirs, ours in _SCRIP_PARTS.items()}
    return file.rename({old: new for old, new in names.items() if old in file.variables or old in file.sizes})


def _source_shape(file: xr.Dataset) -> tuple[int, ...]:
    # The fastest axis comes first.
    shape = tuple(file["src_grid_dims"].values.ravel().tolist()[::-1]) if "src_grid_dims" in file else ()
    if shape and min(shape) > 0 and math.prod(shape) == file.sizes.get("n_a", math.prod(shape)):
        return shape if len(shape) == 2 and min(shape) > 1 else (math.prod(shape),)
    if "n_a" in file.sizes:
        return (file.sizes["n_a"],)
    raise RemapError(f"It has neither n_a nor src_grid_dims to give the size of its source. {_MAKE_AGAIN}")


def _matrix(file: xr.Dataset, shape: tuple[int, int] | None) -> Any:
    """Without a `shape` of (target, source), it is as large as its indices need."""
    from scipy.sparse import csr_array

    if not file["S"].size == file["row"].size == file["col"].size:
        raise RemapError(f"Its S, row and col differ in length. {_MAKE_AGAIN}")
    memory.require(file["S"].size * _BYTES_PER_WEIGHT, "Its matrix", "Use a coarser map.")
    values = file["S"].values.ravel().astype(np.float64, copy=False)
    if not values.any():
        raise RemapError(f"Its matrix is empty: the program that made it found no overlap, or failed. {_MAKE_AGAIN}")
    n_target, n_source = shape or (targets.MAX_POINTS, targets.MAX_POINTS)
    rows, columns = _indices(file, "row", n_target), _indices(file, "col", n_source)
    if shape is None:
        targets.check_size((int(rows.max()) + 1,))
        # xESMF marks a target that it can't reach by a lone weight of NaN.
        values = np.where(np.isnan(values) & (np.bincount(rows)[rows] == 1), 0, values)
    if bad := np.count_nonzero(~(np.abs(values) < 1e20)):
        raise RemapError(f"{bad:,} of its weights are NaN, infinite or fill values. {_MAKE_AGAIN}")
    matrix = csr_array((values, (rows, columns)), shape)
    matrix.eliminate_zeros()
    if not matrix.nnz:
        raise RemapError(f"Its matrix is empty: its source reaches none of its targets. {_MAKE_AGAIN}")
    return matrix


def _partial_cover(file: xr.Dataset, size: int) -> np.ndarray | None:
    """The map's frac_b, unless it says only which targets are reached."""
    cover = _areas(file, "frac_b", size)
    if cover is None or not ((cover > 0) & (cover < 1 - _WHOLE)).any():
        return None
    return np.clip(np.nan_to_num(cover.astype(np.float64)), 0, 1)


def _restore_cover(matrix: Any, cover: np.ndarray) -> bool:
    """Scale the rows of a "fracarea" map, which sum to 1 however little is covered. True if there were any."""
    is_scaled_up = (cover > 0) & (cover < 1 - _WHOLE) & (np.abs(matrix.sum(axis=1) - 1) < _WHOLE / 10)
    _scale_rows(matrix, np.where(is_scaled_up, cover, 1))
    return bool(is_scaled_up.any())


def _scale_rows(matrix: Any, factors: np.ndarray) -> None:
    matrix.data *= np.repeat(factors, np.diff(matrix.indptr))


def _indices(file: xr.Dataset, name: str, count: int) -> np.ndarray:
    indices = file[name].values.ravel()
    if not 1 <= indices.min() <= indices.max() <= min(count, targets.MAX_POINTS):
        raise RemapError(
            f"Its {name} indices are out of range: they run from {indices.min()} to {indices.max()}, "
            f"and must be from 1 to {count:,}. {_MAKE_AGAIN}"
        )
    return indices.astype(np.int32, copy=False) - 1


def _degrees(variable: xr.DataArray) -> np.ndarray:
    values = variable.values.astype(np.float64, copy=False)
    if not str(variable.attrs.get("units", "")).lower().startswith("rad"):
        return values
    # Rounding undoes the trip through radians, so that a result lines up with other data on the target's grid.
    return np.degrees(values).round(12)


def _source_centres(file: xr.Dataset, size: int) -> Points | None:
    if not all(name in file.variables and file[name].size == size for name in ("yc_a", "xc_a")):
        return None
    lat, lon = _degrees(file["yc_a"]).ravel(), _degrees(file["xc_a"]).ravel()
    return Points(lat, lon) if lat.any() or lon.any() else None


def _areas(file: xr.Dataset, name: str, size: int) -> np.ndarray | None:
    """None where the map has only zeros, as ESMF's interpolating maps do."""
    if name not in file.variables or file[name].size != size:
        return None
    areas = file[name].values.ravel()
    return areas if areas.any() else None


def _target(file: xr.Dataset) -> Points | Rectilinear:
    lat, lon = _degrees(file["yc_b"]).ravel(), _degrees(file["xc_b"]).ravel()
    # The fastest axis comes first.
    shape = tuple(file["dst_grid_dims"].values.ravel().tolist()[::-1]) if "dst_grid_dims" in file else lat.shape
    if not math.prod(shape) == lat.size == lon.size or min(shape) < 1:
        raise RemapError(f"Its dst_grid_dims are {shape[::-1]}, but it has {lon.size:,} targets. {_MAKE_AGAIN}")
    if len(shape) == 2:
        # Some maps list the two lengths the other way round.
        for rows in shape:
            if _is_rectilinear(lat.reshape(rows, -1), lon.reshape(rows, -1)):
                return _rectilinear(file, lat.reshape(rows, -1), lon.reshape(rows, -1))
        return targets.points(lat.reshape(shape), lon.reshape(shape))
    return targets.points(lat, lon)


def _is_rectilinear(lat: np.ndarray, lon: np.ndarray) -> bool:
    east = (lon - lon[len(lon) // 2] + 180) % 360 - 180
    return bool((np.hypot(lat - lat[:, :1], east * np.cos(np.radians(lat))) < _SAME_LINE).all())


def _rectilinear(file: xr.Dataset, lat: np.ndarray, lon: np.ndarray) -> Rectilinear:
    (n_rows, n_columns), middle = lat.shape, len(lat) // 2
    lat, lon = lat[:, 0], lon[middle]
    if not all(name in file and file[name].ndim == 2 and file[name].shape[1] >= 4 for name in ("yv_b", "xv_b")):
        return targets.rectilinear(lat, lon, gaussian.bounds_if_gaussian(lat))
    # A corner at a pole may have any longitude, so they are taken from the row in the middle.
    row = slice(middle * n_columns, (middle + 1) * n_columns)
    lat_corners, lon_corners = _degrees(file["yv_b"][: n_rows * n_columns : n_columns]), _degrees(file["xv_b"][row])
    lon_corners = lon_corners - 360 * np.round((lon_corners - lon[:, None]) / 360)
    return targets.rectilinear(lat, lon, _bounds(lat, lat_corners), _bounds(lon, lon_corners))


def _bounds(centres: np.ndarray, corners: np.ndarray) -> np.ndarray | None:
    """In the direction of the axis. None where the corners enclose nothing."""
    bounds = np.stack([corners.min(axis=1), corners.max(axis=1)], axis=-1)
    if (bounds[:, 0] == bounds[:, 1]).all():
        return None
    return bounds[:, ::-1] if len(centres) > 1 and (np.diff(np.unwrap(centres, period=360)) < 0).all() else bounds
