"""Write weights as an offline map that ncremap, TempestRemap and ESMF's users can apply."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from remapgpu.errors import RemapError
from remapgpu.formats import atomic, opening
from remapgpu.grids.kinds import outlines
from remapgpu.grids.kinds.latlon import LatLon
from remapgpu.grids.kinds.native import NativeTarget
from remapgpu.grids.kinds.polygons import Polygons
from remapgpu.grids.protocols import Source, Target
from remapgpu.grids.targets import Points
from remapgpu.runtime.upstream.locks import LIBRARY_LOCK
from remapgpu.version import VERSION
from remapgpu.weights.methods import Method


def write_map(
    path: Path,
    matrix: Any,
    method: Method,
    source: Source,
    target: Target,
    target_areas: np.ndarray | None,
) -> None:
    matrix = matrix.tocoo()
    if not matrix.nnz:
        raise RemapError("The source covers none of the target, so the map would be empty. Choose a target within it.")
    source_areas = np.zeros(source.size) if (known := source.areas()) is None else known
    target_areas = np.zeros(matrix.shape[0]) if target_areas is None else target_areas
    covered = np.bincount(matrix.row, minlength=matrix.shape[0]) > 0
    used = np.bincount(matrix.col, minlength=source.size) > 0
    if method.conserves:
        used = target_areas @ matrix / np.where(source_areas > 0, source_areas, 1)
    variables = {
        **_side("a", "src", _as_target(source), source_areas, used, np.ones(source.size)),
        **_side("b", "dst", target, target_areas, covered, covered),
        "row": ("n_s", matrix.row.astype(np.int32) + 1),
        "col": ("n_s", matrix.col.astype(np.int32) + 1),
        "S": ("n_s", matrix.data),
    }
    contents = xr.Dataset(variables, attrs=_attributes(method, source.name, target.shape))
    with (
        atomic.whole_or_nothing(path, overwrite=True) as partial,
        opening.creating(partial, "NETCDF4_CLASSIC") as file,
        LIBRARY_LOCK,
    ):
        file.setncatts(contents.attrs)
        for dim, size in contents.sizes.items():
            file.createDimension(str(dim), size)
        for name, variable in contents.variables.items():
            stored = file.createVariable(str(name), variable.dtype, tuple(map(str, variable.dims)))
            stored.setncatts(variable.attrs)
            stored[...] = variable.values


def _as_target(source: Source) -> Target:
    """Its shape tells other programs which axes of their data to read."""
    if isinstance(source, LatLon):
        return source.cells
    return NativeTarget.of(source) if isinstance(source, Polygons) else Points(*source.coordinates())


def _side(
    letter: str, prefix: str, grid: Target, areas: np.ndarray, fraction: np.ndarray, mask: np.ndarray
) -> dict[str, Any]:
    n, nv, degrees = f"n_{letter}", f"nv_{letter}", {"units": "degrees"}
    lat, lon, lat_corners, lon_corners = _outline(grid)
    shape = grid.shape if len(grid.shape) == 2 else (math.prod(grid.shape),)
    return {
        f"{prefix}_grid_dims": (f"{prefix}_grid_rank", np.array(shape[::-1], np.int32)),
        f"yc_{letter}": (n, lat, degrees),
        f"xc_{letter}": (n, lon, degrees),
        f"yv_{letter}": ((n, nv), lat_corners, degrees),
        f"xv_{letter}": ((n, nv), lon_corners, degrees),
        f"area_{letter}": (n, areas, {"units": "steradian"}),
        f"frac_{letter}": (n, fraction.astype(np.float64), {"units": "1"}),
        f"mask_{letter}": (n, mask.astype(np.int32), {"units": "1"}),
    }


def _outline(grid: Target) -> tuple[np.ndarray, ...]:
    """Flat centres, and corners. A point's corners are the point itself."""
    lat, lon = (np.broadcast_to(each, grid.shape).ravel() for each in grid.coordinates())
    if known := outlines.corners(grid):
        return lat, lon, *known
    # ncremap takes four corners for granted on a grid with two axes.
    corners = 4 if len(grid.shape) == 2 else 1
    return lat, lon, np.repeat(lat[:, None], corners, axis=1), np.repeat(lon[:, None], corners, axis=1)


def _attributes(method: Method, source: str, shape: tuple[int, ...]) -> dict[str, str]:
    return {
        "title": "remapgpu Offline Regridding Weight Generator",
        "Conventions": "NCAR-CSM",
        # The only two values that every reader knows.
        "map_method": "Conservative remapping" if method.conserves else "Bilinear remapping",
        "normalization": "destarea",
        "remap_method": method.name,
        "weight_generator": "remapgpu",
        "weight_generator_version": VERSION,
        "domain_a": source,
        "domain_b": "x".join(map(str, shape)),
    }
