"""Read an offline map, and refuse one that can't be right."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from remapgpu.errors import RemapError
from remapgpu.formats import opening
from remapgpu.grids import targets
from remapgpu.grids.targets import Points, Rectilinear
from remapgpu.runtime import cache, memory
from remapgpu.weights.offline import MapFile, MapSource

_MAKE_AGAIN = "Make the map again, or leave out weights=."
_BYTES_PER_WEIGHT = 48
# In degrees. Admits centres that were stored in single precision.
_SAME_LINE = 5e-5


def read_map(path: Path) -> MapFile:
    status = path.stat()
    return cache.shared.get(("map file", path.absolute(), status.st_size, status.st_mtime_ns), lambda: _read(path))


def _read(path: Path) -> MapFile:
    try:
        opened = opening.dataset(path, decode_cf=False, cache=False)
    except OSError as error:
        raise RemapError(f"The map {path} can't be read as netCDF: {error}. Pass a whole map file.") from None
    with opened as file:
        try:
            return _parse(file, path.name)
        except RemapError as error:
            raise type(error)(f"The map {path} can't be used. {error}") from None


def _parse(file: xr.Dataset, name: str) -> MapFile:
    if absent := [name for name in ("S", "row", "col", "xc_b", "yc_b") if name not in file.variables]:
        raise RemapError(
            f"It has no {', '.join(absent)}. Pass a map as TempestRemap, ncremap or ESMF_RegridWeightGen "
            "(without --weight_only) writes it."
        )
    n_source, n_target = _source_size(file), file["xc_b"].size
    matrix = _matrix(file, n_source, n_target)
    source = MapSource(name, n_source, _source_centres(file, n_source), _areas(file, "area_a", n_source), matrix)
    return MapFile(source, _target(file), _areas(file, "area_b", n_target))


def _source_size(file: xr.Dataset) -> int:
    if "n_a" in file.sizes:
        return file.sizes["n_a"]
    if "src_grid_dims" in file.variables:
        return math.prod(file["src_grid_dims"].values.ravel().tolist())
    raise RemapError(f"It has neither n_a nor src_grid_dims to give the size of its source. {_MAKE_AGAIN}")


def _matrix(file: xr.Dataset, n_source: int, n_target: int) -> Any:
    from scipy.sparse import csr_array

    if not file["S"].size == file["row"].size == file["col"].size:
        raise RemapError(f"Its S, row and col differ in length. {_MAKE_AGAIN}")
    memory.require(file["S"].size * _BYTES_PER_WEIGHT, "Its matrix", "Use a coarser map.")
    values = file["S"].values.ravel().astype(np.float64, copy=False)
    if not values.any():
        raise RemapError(f"Its matrix is empty: the program that made it found no overlap, or failed. {_MAKE_AGAIN}")
    if bad := np.count_nonzero(~(np.abs(values) < 1e20)):
        raise RemapError(f"{bad:,} of its weights are NaN, infinite or fill values. {_MAKE_AGAIN}")
    matrix = csr_array(
        (values, (_indices(file, "row", n_target), _indices(file, "col", n_source))), (n_target, n_source)
    )
    matrix.eliminate_zeros()
    return matrix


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
    return np.degrees(values) if str(variable.attrs.get("units", "")).lower().startswith("rad") else values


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
        return targets.rectilinear(lat, lon)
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
