"""What the first argument of `to_grid` means: a resolution, a name, a grid, a file or another Dataset."""

import math
import os
import re
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from remapgpu.discover.variables import LONE, Variables
from remapgpu.errors import GridError, RemapError
from remapgpu.formats import gridfiles, opening
from remapgpu.grids import names, targets
from remapgpu.grids.grid import Grid
from remapgpu.grids.kinds.gaussian import gaussian_grid
from remapgpu.grids.kinds.latlon import LatLon
from remapgpu.grids.kinds.pixels import Healpix
from remapgpu.grids.kinds.polygons import Polygons
from remapgpu.grids.meshes.mesh import Mesh
from remapgpu.grids.meshes.plane import Plane
from remapgpu.grids.protocols import Source
from remapgpu.plan.targets import keywords, labels, templates
from remapgpu.plan.targets.labeled import LabeledTarget
from remapgpu.runtime import cache

_SHAPE = re.compile(r"(\d{1,12})x(\d{1,12})", re.IGNORECASE | re.ASCII)
# In degrees. The coarsest grid that is known by its spacing is CESM's 10x15.
_WIDEST_NAMED_CELL = 15
# In lower case, f09 and f19 are CESM's finite-volume grids, which aren't Gaussian.
_GAUSSIAN = re.compile(r"F(0|[1-9]\d{0,11})", re.ASCII)
_HEALPIX = re.compile(r"healpix:(-?\d{1,12})(?::(nested|nest|ring))?", re.IGNORECASE | re.ASCII)
_SPELLINGS = (
    "Give degrees, such as 0.5; a shape, such as 180x360; a name, such as ne30pg2, F128, healpix:8 or "
    "healpix:8:ring; or a netCDF file on the grid."
)
# Steps in degrees that divide a right angle, for the default target of a mesh that has no customary one.
_ROUND_STEPS = (30, 15, 10, 5, 3, 2, 1.5, 1, 0.75, 0.5, 0.4, 0.25, 0.2, 0.125, 0.1)


def grid_target(source: Source, grid: Any = None, others: Sequence[Source] = (), **axes: Any) -> LabeledTarget:
    """The target of `to_grid`, from its first argument or from axes that were given as keywords.

    `others` are the data's further sources, which the default target must hold too.
    """
    axes, cure = keywords.given_axes(source, axes)
    if grid is not None and axes:
        raise RemapError(f"The target is given twice. Pass either a grid, or {cure}.")
    if isinstance(source, Grid) and isinstance(source.mesh, Plane):
        return _on_plane(source, source.mesh, grid, axes)
    if axes:
        return labels.on_lat_and_lon(keywords.on_axes(**axes))
    if grid is None:
        key = "default target", source.token, *(each.token for each in others)
        return cache.shared.get(key, lambda: labels.on_lat_and_lon(_default(source, others)))
    return read(grid)


def read(grid: Any) -> LabeledTarget:
    """The target that a resolution, a name, a grid, a file or a Dataset gives. None of these depends on the source."""
    if isinstance(grid, xr.Dataset | xr.DataArray):
        return _of_dataset(grid)
    if isinstance(grid, Grid | Polygons | LatLon):
        targets.check_size((grid.size,))
        return cache.shared.get(("target", grid.token), lambda: labels.of_grid(grid))
    if isinstance(grid, Mesh):
        raise RemapError("A mesh alone doesn't say what nodes it has. Pass Grid(mesh, nodes) as the target.")
    if not isinstance(grid, str | os.PathLike):
        shape = targets.global_shape(grid)
        targets.check_size(shape)
        return cache.shared.get(("target", shape), lambda: labels.on_lat_and_lon(targets.global_axes(*shape)))
    if isinstance(grid, str) and (named := _named(grid)):
        return named
    return _of_file(Path(grid).expanduser())


def _named(name: str) -> LabeledTarget | None:
    if names.is_name(name):
        return read(Grid.from_name(name))
    if parts := _SHAPE.fullmatch(name):
        return read(_counts(int(parts[1]), int(parts[2])))
    if parts := _GAUSSIAN.fullmatch(name):
        return labels.on_lat_and_lon(gaussian_grid(int(parts[1])))
    if parts := _HEALPIX.fullmatch(name):
        pixels = Healpix(int(parts[1]), nested=(parts[2] or "").lower() != "ring")
        return cache.shared.get(("target", pixels.token), lambda: labels.on_healpix(pixels))
    return None


def _counts(rows: int, columns: int) -> tuple[int, int]:
    """The shape in a name such as 180x360. But to most people 1x1 and 4x5 are degrees, as in CESM's names of grids."""
    fewer, more = sorted((rows, columns))
    if not 0 < more <= min(_WIDEST_NAMED_CELL, 1.5 * fewer):
        return rows, columns
    raise RemapError(
        f"The target {rows}x{columns} could be a cell's size in degrees, or the numbers of latitudes and longitudes. "
        f"For cells of about that size, pass {round(180 / rows)}x{round(360 / columns)}. "
        "For so few cells, give their centres with lat= and lon=."
    )


def _of_dataset(data: xr.Dataset | xr.DataArray) -> LabeledTarget:
    with gridfiles.opened(data) as contents:
        if gridfiles.exodus_mesh(contents):
            raise RemapError(
                "The target is an Exodus mesh, which doesn't say what nodes its elements have. "
                "Pass a SCRIP file of the grid, or a model file on it."
            )
        # A DataArray's own attributes say which of its coordinates it lies at.
        own: dict[Hashable, xr.Variable] = {LONE: data.variable} if isinstance(data, xr.DataArray) else {}
        return templates.like(Variables({**contents, **own}, data.coords.keys()))


def _of_file(path: Path) -> LabeledTarget:
    if not os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises on a name that is too long)
        raise RemapError(f"The target {str(path)!r:.200} is neither a grid's name nor a file. {_SPELLINGS}")

    def load() -> LabeledTarget:
        try:
            with opening.dataset(path, decode_times=False, decode_timedelta=False) as file:
                return _of_dataset(file)
        except OSError as error:
            raise RemapError(f"The target {str(path)!r} can't be read ({error.strerror}). {_SPELLINGS}") from None

    status = path.stat()
    return cache.shared.get(("target file", path.absolute(), status.st_size, status.st_mtime_ns), load)


def _default(source: Source, others: Sequence[Source]) -> targets.Rectilinear:
    """The default target: the source's own resolution, over the globe or over the box that holds every region."""
    if isinstance(source, LatLon):
        raise GridError(
            f"The data is already on a lat-lon grid, of {source.shape[0]} x {source.shape[1]}. To put it on another, "
            "give a target, such as 0.5, ne30pg2 or healpix:8."
        )
    if isinstance(source, Grid):
        globe, is_regional = targets.global_grid(source.default_shape), source.is_regional
    else:
        step = min(_ROUND_STEPS, key=lambda step: abs(math.log(step / source.spacing)))
        step = step if source.spacing > 0.09 else 1 / round(1 / source.spacing)
        # An ocean leaves out a third of the globe, and is still wanted on the whole of it.
        is_regional = (areas := source.areas()) is not None and areas.sum() < 2 * math.pi
        globe = targets.global_axes(round(180 / step), round(360 / step)) if is_regional else targets.global_grid(step)
    if not is_regional:
        return globe
    regions = [source, *(each for each in others if each.on_sphere)]
    lat, lon = np.concatenate([each.coordinates() for each in regions], axis=1)
    region = targets.around(globe, lat, lon, 2 * max(each.spacing for each in regions))
    targets.check_size(region.shape)
    return region


def _on_plane(source: Grid, plane: Plane, grid: Any, axes: dict[str, Any]) -> LabeledTarget:
    is_dataset = isinstance(grid, xr.Dataset | xr.DataArray)
    on_nodes = is_dataset and "x" in Variables.of(grid) and grid["x"].dims not in ((), ("x",))
    if isinstance(grid, Grid) or (on_nodes and (plane.dimensions == 1 or grid["x"].dims == grid.get("y", grid).dims)):
        return read(grid)
    return keywords.plane_grid(axes or keywords.plane_axes(source, plane, grid))
