"""Find lat-lon grids: a latitude and a longitude that each run along an axis of their own."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
import xarray as xr

from remapgpu.discover.horizontal import axes, coordinates
from remapgpu.discover.horizontal.axes import Horizontal
from remapgpu.discover.horizontal.coordinates import CoordinateNames
from remapgpu.discover.models.table import Role
from remapgpu.discover.variables import Variables, host_values
from remapgpu.errors import GridError
from remapgpu.grids.frames import POLE_LATITUDE
from remapgpu.grids.kinds.latlon import SAME_EDGE, LatLon

# In degrees. Two copies of one position may have been rounded to two decimals.
_SAME_PLACE = 0.011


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
    """The likeliest latitude and longitude as the two axes of a lat-lon grid, or None if they aren't that.

    Each may be repeated along the other's axis, as `meshgrid` leaves them.
    """
    lats, lons = coordinates.named(variables, Role.LATITUDE), coordinates.named(variables, Role.LONGITUDE)
    if not (lats and lons):
        return None
    if true_names := overruling(variables):
        return _of_meshgrid(variables, true_names)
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
    alike = (names for names in coordinates.on_sphere(variables) if set(variables[names[0]].dims) == set(lat.dims))
    return _of_meshgrid(variables, next(alike, (lats[0], lons[0])))


def overruling(variables: Variables) -> CoordinateNames:
    """The names of the cells' true latitude and longitude, where the grid's axes are only nominal, as MOM6's are."""
    nominal = [name for role in (Role.LATITUDE, Role.LONGITUDE) for name in coordinates.named(variables, role)[:1]]
    if [len(variables[name].dims) for name in nominal] != [1, 1]:
        return ()
    dims = {variables[name].dims[0] for name in nominal}
    for names in coordinates.on_sphere(variables):
        if len(dims) == 2 and all(coordinates.places_cells(variables, name) for name in names):
            own_axes = [_axis_along(variables, role, names[0]) for role in (Role.LATITUDE, Role.LONGITUDE)]
            is_spread = None not in own_axes and variables[own_axes[0]].dims != variables[own_axes[1]].dims
            if is_spread and are_apart(variables, names, tuple(own_axes)):
                return names
    return ()


def _axis_along(variables: Variables, role: Role, spread: Hashable) -> Hashable:
    """The latitude or the longitude that runs along one axis of the variable `spread`, or None."""
    lines = (name for name in coordinates.named(variables, role) if len(variables[name].dims) == 1)
    return next((name for name in lines if variables[name].dims[0] in variables[spread].dims), None)


def are_apart(variables: Variables, first: CoordinateNames, second: CoordinateNames) -> bool:
    """True if two sets of coordinates put any point in different places. Ocean models leave out those of land."""
    for pair in zip(first, second, strict=True):
        ours, theirs = (xr.Variable(each.dims, in_degrees(each)) for each in map(variables.read, pair))
        apart = abs((ours.where(abs(ours) <= 900) - theirs.where(abs(theirs) <= 900) + 180) % 360 - 180)
        if (apart > _SAME_PLACE).any():
            return True
    return False


def _of_meshgrid(variables: Variables, names: CoordinateNames) -> tuple[Line, Line] | None:
    spread = coordinates.without_repeats([variables.read(name) for name in names])
    if spread[0].ndim != 2:
        return None
    for dims in spread[0].dims, spread[0].dims[::-1]:
        north, east = (in_degrees(each.transpose(*dims)) for each in spread)
        if np.ptp(north, axis=1).max() < SAME_EDGE and np.ptp(east, axis=0).max() < SAME_EDGE:
            return Line(names[0], dims[0], north[:, 0]), Line(names[1], dims[1], east[0])
    return None


def line(variables: Variables, name: Hashable) -> Line:
    """A variable of one axis, or a single value, with any bounds that it has."""
    axis = variables.read(name)
    dim, values = axis.dims[0] if axis.dims else name, np.atleast_1d(in_degrees(axis))
    if (bounds_name := coordinates.bounds_of(variables, name)) is None:
        return Line(name, dim, values)
    edges = variables.read(bounds_name)
    if dim in edges.dims:
        # open_mfdataset repeats bounds along time.
        edges = edges.transpose(..., dim, *[each for each in edges.dims[-2:] if each != dim][-1:])
        edges = edges[(0,) * (edges.ndim - 2)]
    return Line(name, dim, values, bounds_name, in_degrees(edges, axis))


def in_degrees(angle: xr.Variable, parent: xr.Variable | None = None) -> np.ndarray:
    """The values of an angle in degrees. For bounds, pass their coordinate as `parent`, whose units they have."""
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
