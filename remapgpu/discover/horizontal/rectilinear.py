"""Find lat-lon grids: a latitude and a longitude that each run along an axis of their own."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
import xarray as xr

from remapgpu.discover.horizontal import axes, coordinates
from remapgpu.discover.horizontal.axes import Horizontal
from remapgpu.discover.models.table import Role
from remapgpu.discover.variables import Variables, host_values
from remapgpu.errors import GridError
from remapgpu.grids.frames import POLE_LATITUDE
from remapgpu.grids.kinds.latlon import SAME_EDGE, LatLon


class Line(NamedTuple):
    """One axis of a lat-lon grid, in degrees."""

    name: Hashable
    dim: Hashable
    values: np.ndarray
    bounds_name: Hashable = None
    bounds: np.ndarray | None = None


def find(variables: Variables) -> list[Horizontal]:
    """The main grid, and then any staggered ones that hold a variable, as CAM's US does on (slat, lon)."""
    if not (main := main_lines(variables)):
        return []
    others = [
        [line(variables, name) for name in coordinates.named(variables, role) if variables[name].dims == (name,)]
        for role in (Role.LATITUDE, Role.LONGITUDE)
    ]
    pairs = {frozenset(each.dim for each in main): main}
    for lat in others[0]:
        for lon in others[1]:
            dims = frozenset((lat.dim, lon.dim))
            if len(dims) == 2 and any(dims.issubset(each.dims) for each in variables.values()):
                pairs.setdefault(dims, (lat, lon))
    unused = [each for each in (*others[0], *others[1]) if not any(each.dim in dims for dims in pairs)]
    in_use = [frozenset(dims) for dims in pairs]
    return [_horizontal(variables, *lines, unused, in_use) for lines in pairs.values()]


def main_lines(variables: Variables) -> tuple[Line, Line] | None:
    """The likeliest latitude and longitude, if they are such axes. They may be spread over both, as by `meshgrid`."""
    lats, lons = coordinates.named(variables, Role.LATITUDE), coordinates.named(variables, Role.LONGITUDE)
    if not (lats and lons):
        return None
    lat, lon = variables[lats[0]], variables[lons[0]]
    if lat.text("standard_name") == "grid_latitude":
        raise GridError(
            f"{lats[0]!r} and {lons[0]!r} are measured from a rotated pole. Add the true latitude and longitude of "
            "the cells, with their bounds."
        )
    if len(lat.dims) == len(lon.dims) == 1:
        return None if lat.dims == lon.dims else (line(variables, lats[0]), line(variables, lons[0]))
    if len(lat.dims) < 2 or set(lat.dims) != set(lon.dims):
        return None
    spread = coordinates.without_repeats([variables.read(lats[0]), variables.read(lons[0])])
    if spread[0].ndim != 2:
        return None
    for dims in spread[0].dims, spread[0].dims[::-1]:
        north, east = (in_degrees(each.transpose(*dims)) for each in spread)
        if np.ptp(north, axis=1).max() < SAME_EDGE and np.ptp(east, axis=0).max() < SAME_EDGE:
            return Line(lats[0], dims[0], north[:, 0]), Line(lons[0], dims[1], east[0])
    return None


def line(variables: Variables, name: Hashable) -> Line:
    """A variable of one axis, or a single value, with any bounds that it has."""
    axis = variables.read(name)
    dim, values = axis.dims[0] if axis.dims else name, np.atleast_1d(in_degrees(axis))
    if (bounds_name := bounds_of(variables, name)) is None:
        return Line(name, dim, values)
    edges = variables.read(bounds_name)
    if dim in edges.dims:
        # open_mfdataset repeats bounds along time.
        edges = edges.transpose(..., dim, *[each for each in edges.dims[-2:] if each != dim][-1:])
        edges = edges[(0,) * (edges.ndim - 2)]
    return Line(name, dim, values, bounds_name, in_degrees(edges, axis))


def bounds_of(variables: Variables, name: Hashable) -> Hashable:
    """The name of a coordinate's bounds, or None. Selecting and merging often lose the attribute that gives it."""
    usual = [f"{name}_{suffix}" for suffix in ("bnds", "bounds", "b", "vertices")]
    return next((each for each in (variables[name].text("bounds"), *usual) if each in variables), None)


def in_degrees(angle: xr.Variable, parent: xr.Variable | None = None) -> np.ndarray:
    """Bounds have the units of their `parent`."""
    units = str((angle if parent is None else parent).attrs.get("units")).lower()
    return np.degrees(host_values(angle)) if units.startswith("rad") else host_values(angle)


def _horizontal(
    variables: Variables, lat: Line, lon: Line, unused: list[Line], in_use: list[frozenset[Hashable]]
) -> Horizontal:
    source, dims = LatLon.from_axes(lat.values, lon.values, lat.bounds, lon.bounds), (lat.dim, lon.dim)
    lines = lat, lon, *unused
    own = set(axes.describing(variables, (lat.name, lon.name), dims))
    own |= {name for each in lines for name in (each.name, each.bounds_name) if name is not None}
    for name in variables.with_role(Role.ROW_WEIGHT, Role.CELL_AREA):
        # open_mfdataset repeats them along time.
        along = {dim for dim in variables[name].dims if not variables.is_time(dim)}
        if along and along <= {each.dim for each in lines}:
            own.add(name)
    own |= grid_mappings(variables, dims)
    # A zonal mean has nothing to remap, and keeps its axis.
    others = (each.dims for name, each in variables.items() if name not in own)
    own -= {dim for dims in others if not any(pair.issubset(dims) for pair in in_use) for dim in dims}
    rows = np.flatnonzero(np.abs(source.cells.lat) >= POLE_LATITUDE).tolist()
    meridians = source.cells.lon.tolist()
    poles = tuple((row * len(meridians) + n, meridian) for row in rows for n, meridian in enumerate(meridians))
    return Horizontal(dims, source.shape, source, frozenset(own), poles=poles)


def grid_mappings(variables: Variables, dims: tuple[Hashable, ...]) -> set[Hashable]:
    """The variables that describe the projection of the fields on these axes."""
    named = {each.text("grid_mapping") for each in variables.values() if set(dims) <= set(each.dims)}
    return {name for name in named if name in variables}
