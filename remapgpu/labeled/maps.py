"""Offline maps as a Remapper meets them: `weights=` on the way in, and `to_netcdf` on the way out."""

import os
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import numpy as np
import xarray as xr

from remapgpu.engines import linear
from remapgpu.engines.arrays import to_host
from remapgpu.errors import GridError, RemapError
from remapgpu.formats.maps.read import read_map
from remapgpu.formats.maps.write import write_map
from remapgpu.formats.netcdf import truncation
from remapgpu.grids.grid import Grid
from remapgpu.grids.targets import PlanePoints, Rectilinear
from remapgpu.labeled import coordinates, horizontal
from remapgpu.labeled.coordinates import Variables
from remapgpu.labeled.horizontal import Horizontal
from remapgpu.labeled.options import Options
from remapgpu.labeled.targets import LabeledTarget, described
from remapgpu.weights.offline import MapFile, MapSource
from remapgpu.weights.recipe import Recipe


@dataclass(frozen=True, eq=False)
class MapTarget(LabeledTarget):
    """A map's target, with the areas that the map conserves."""

    areas: np.ndarray | None

    @classmethod
    def of(cls, offline: MapFile) -> "MapTarget":
        target = offline.target
        labels: dict[Hashable, xr.Variable]
        if isinstance(target, Rectilinear):
            dims: tuple[str, ...] = ("lat", "lon")
            labels = {
                name: described(name, name, getattr(target, name), axis=axis)
                for name, axis in zip(dims, "YX", strict=True)
            }
        else:
            dims = ("y", "x") if len(target.shape) == 2 else ("ncol",)
            labels = {name: described(name, dims, getattr(target, name)) for name in ("lat", "lon")}
        return cls(target, dims, labels, offline.target_areas)

    def cell_variables(self, bounds_dim: Hashable) -> dict[Hashable, xr.Variable]:
        cells = super().cell_variables(bounds_dim)
        if self.areas is not None:
            cells["area"] = described("area", self.dims, self.areas.reshape(self.target.shape))
        return cells


def load(options: Options, where: Mapping[str, Any]) -> MapFile | None:
    """The map that `weights=` names, if it does. `where` holds the keywords that give a target."""
    if options.weights is None:
        return None
    if not isinstance(options.weights, str | os.PathLike):
        raise RemapError(f"weights= is the path of a map file, not {type(options.weights).__name__}.")
    if given := [name for name, value in {**where, "source": options.source}.items() if value is not None]:
        raise RemapError(f"A map file has its own source and target. Leave out either weights= or {given[0]}=.")
    asked = set(options.method.values()) if isinstance(options.method, Mapping) else {options.method}
    if others := asked - {"auto", "nearest"}:
        raise RemapError(f"A map file has its own method. Leave out either weights= or method={others.pop()!r}.")
    path = Path(options.weights).expanduser()
    if not path.is_file():
        raise RemapError(f"There is no map file {path}. Check the path in weights=.")
    truncation.check_file(path)
    return read_map(path)


def find(source: MapSource, variables: Variables) -> list[Horizontal]:
    """The axes that the map reads. The data needs no coordinates, but any that it has there must be the map's."""
    for pair in coordinates.on_sphere(variables):
        lat, lon = coordinates.without_repeats([variables[name] for name in pair])
        if lat.size == source.size:
            source.check(*(to_host(each.compute().data).ravel() for each in (lat, lon)))
            return [_on(source, lat.dims, lat.shape, coordinates.describing(variables, pair, lat.dims))]
    sizes = coordinates.sizes(variables)
    dims = tuple(dim for dim, size in sizes.items() if size == source.size)
    if len(dims) != 1:
        raise GridError(
            f"The map {source.name} is for a source of {source.size:,} columns, but the data has no one axis of "
            f"that size: its axes are {sizes}. Use a map made for this grid, or leave out weights=."
        )
    coordinates.check_order(variables, dims)
    return [_on(source, dims, (source.size,), coordinates.describing(variables, (), dims))]


def of_source(source: MapSource, grid: Any) -> list[Horizontal]:
    """For a Remapper that is built from a grid alone."""
    lat, lon = horizontal.of_source(grid)[0].grid.coordinates()
    return find(source, {"lat": xr.Variable("ncol", lat), "lon": xr.Variable("ncol", lon)})


def _on(source: MapSource, dims: tuple[Hashable, ...], shape: tuple[int, ...], own: frozenset[Hashable]) -> Horizontal:
    # Once weights exist, a grid is asked only for its name, size, token and positions, which a MapSource has too.
    return Horizontal(dims, shape, cast(Grid, source), own)


def export(path: str | os.PathLike, grid: Grid, recipe: Recipe, imported: MapFile | None, min_valid: float) -> None:
    path, target = Path(path).expanduser(), recipe.target
    if isinstance(target, PlanePoints):
        raise RemapError("A map file holds latitudes and longitudes, which a plane hasn't. Keep the Remapper instead.")
    if path.is_dir() or not path.parent.is_dir():
        raise RemapError(f"The map can't be written to {path}. Pass a file's name, in a folder that exists.")
    matrix = linear.as_matrix(recipe, min_valid)
    areas = imported.target_areas if imported else target.areas()
    write_map(path, matrix, recipe.method, grid, target, None if areas is None else areas.ravel())
