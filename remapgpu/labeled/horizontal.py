"""Find the horizontal axes of a Dataset, and the grid on each."""

import re
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import xarray as xr

from remapgpu.engines.arrays import to_host
from remapgpu.errors import GridError
from remapgpu.grids.detect import detect
from remapgpu.grids.grid import Grid

Variables = Mapping[Hashable, xr.Variable]

_NAMES = {
    "latitude": re.compile(r"(.*_)?[cx]?lat(itude)?s?(2d)?(_.*)?", re.IGNORECASE),
    "longitude": re.compile(r"(.*_)?[cx]?long?(itude)?s?(2d)?(_.*)?", re.IGNORECASE),
}
_UNITS = {"latitude": re.compile(r"degrees?_?n(orth)?"), "longitude": re.compile(r"degrees?_?e(ast)?")}
_OUTLINES = re.compile(r"bnds|bounds|vertices|corner", re.IGNORECASE)
_COLUMN_AXES = re.compile(r"ncol.*|n_face|n_node|grid_size|num_dof", re.IGNORECASE)
_AREAS = re.compile(r"(grid_)?area(_.*)?", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class Horizontal:
    dims: tuple[Hashable, ...]
    """Flattened in this order, they give the grid's columns."""
    shape: tuple[int, ...]
    grid: Grid
    own_variables: frozenset[Hashable] = frozenset()
    """What describes the source grid, and so has no place in the result."""


def find(variables: Variables, source: Any = None, lone: bool = False) -> list[Horizontal]:
    """Every grid in `variables`, the main one first. `lone` says that they are a DataArray's."""
    pairs = _coordinate_pairs(variables)
    if not pairs:
        raise _no_coordinates(variables, lone)
    found = []
    for names in pairs:
        lat, lon = _without_repeats(*(variables[name] for name in names))
        try:
            grid = detect(to_host(lat.compute().data), to_host(lon.compute().data), source)
        except GridError:
            # A few stations or a track may lie beside the model's grid.
            if names == pairs[0]:
                raise
        else:
            found.append(Horizontal(lat.dims, lat.shape, grid, _describing(variables, names, lat.dims)))
    return found


def of_source(source: Any) -> list[Horizontal]:
    """For a Remapper that is built from a grid alone."""
    if not isinstance(source, Grid):
        raise GridError(f"A Remapper needs a Dataset, a DataArray or a grid, not {type(source).__name__}.")
    return [Horizontal(("ncol",), (source.size,), source)]


def find_again(variables: Variables, known: list[Horizontal], lone: bool = False) -> list[Horizontal]:
    """Where grids that are already known lie in other data. Coordinates, if it has any, must agree."""
    if _coordinate_pairs(variables):
        return find(variables, known[0].grid if len(known) == 1 else None, lone)
    sizes = {dim: size for variable in variables.values() for dim, size in variable.sizes.items()}
    found = []
    for horizontal in known:
        dims = horizontal.dims
        if tuple(sizes.get(dim) for dim in dims) != horizontal.shape:
            dims = tuple(dim for dim, size in sizes.items() if size == horizontal.grid.size)
            if len(dims) != 1:
                continue
        shape = tuple(sizes[dim] for dim in dims)
        found.append(replace(horizontal, dims=dims, shape=shape, own_variables=_describing(variables, (), dims)))
    if not found:
        raise GridError(
            f"This Remapper is for {known[0].grid.name}, with {known[0].grid.size:,} columns, but the data has no "
            f"one horizontal axis of that length: its axes are {sizes}. Build a Remapper for this data."
        )
    return found


def named(variables: Variables, quantity: str) -> list[Hashable]:
    """The variables that may hold "latitude" or "longitude", the likeliest first."""

    def marks(name: Hashable) -> tuple[bool, ...]:
        attrs = variables[name].attrs
        return (
            str(name).lower() in (quantity, quantity[:3], quantity[:4]),
            str(attrs.get("standard_name")) == quantity,
            bool(_UNITS[quantity].fullmatch(str(attrs.get("units")).lower())),
            bool(_NAMES[quantity].fullmatch(str(name))),
        )

    marked = {name: mark for name in variables if any(mark := marks(name))}
    usable = (name for name in marked if variables[name].dtype.kind in "fiu" and not _OUTLINES.search(str(name)))
    return sorted(usable, key=marked.__getitem__, reverse=True)


def _coordinate_pairs(variables: Variables) -> list[tuple[Hashable, Hashable]]:
    """The names of a latitude and a longitude for each set of axes that has both, the largest first."""
    pairs: dict[frozenset[Hashable], tuple[Hashable, Hashable]] = {}
    longitudes = named(variables, "longitude")
    for lat in named(variables, "latitude"):
        dims = frozenset(variables[lat].dims)
        for lon in longitudes:
            if dims and frozenset(variables[lon].dims) == dims and not any(dims >= other for other in pairs):
                pairs[dims] = lat, lon
    return sorted(pairs.values(), key=lambda names: -variables[names[0]].size)


def _without_repeats(lat: xr.Variable, lon: xr.Variable) -> tuple[xr.Variable, xr.Variable]:
    """Drop axes that the coordinates don't change along, such as the time that `open_mfdataset` gives them."""
    lon = lon.transpose(*lat.dims)
    for dim in sorted(lat.dims, key=lat.sizes.__getitem__):
        if lat.ndim > 1 and lat.sizes[dim] and all((each == each.isel({dim: 0})).all() for each in (lat, lon)):
            lat, lon = lat.isel({dim: 0}), lon.isel({dim: 0})
    return lat, lon


def _describing(variables: Variables, names: tuple[Hashable, ...], dims: tuple[Hashable, ...]) -> frozenset[Hashable]:
    bounds = [(variables[name].attrs | variables[name].encoding).get("bounds") for name in names]
    areas = [name for name, each in variables.items() if _AREAS.fullmatch(str(name)) and set(each.dims) >= set(dims)]
    return (
        frozenset(
            [
                *names,
                *bounds,
                *dims,
                *(name for name in areas if str(name).lower() in ("area", "grid_area") or variables[name].dims == dims),
            ]
        )
        & variables.keys()
    )


def _no_coordinates(variables: Variables, lone: bool) -> GridError:
    sizes = {dim: size for variable in variables.values() for dim, size in variable.sizes.items()}
    lats, lons = named(variables, "latitude"), named(variables, "longitude")
    if lats and lons and variables[lats[0]].ndim == variables[lons[0]].ndim == 1:
        return GridError(
            f"The data is already on a lat-lon grid: {lats[0]!r} and {lons[0]!r} are separate axes. "
            "To change its resolution, use xarray's interp or coarsen."
        )
    columns = [dim for dim, size in sizes.items() if _COLUMN_AXES.fullmatch(str(dim)) or size >= 200]
    if not columns:
        return GridError(
            f"The data has no horizontal axis: its axes are {sizes}. Pass data that has the model's column axis, "
            "such as ncol, with its lat and lon."
        )
    if lone:
        return GridError(
            f"This DataArray has no coordinates along {columns[0]!r}: lat and lon may have stayed behind as data "
            'variables of its Dataset. Use ds.set_coords(["lat", "lon"])[name].remap.to_grid().'
        )
    return GridError(
        f"The data has no coordinates along {columns[0]!r}: no latitude and longitude were found. Keep them when "
        'you select variables, as in ds[["T", "lat", "lon"]], or add them from another file of the same grid.'
    )
