"""The grid of another Dataset or file as a target. The result takes its names, so that the two can be subtracted."""

from collections.abc import Hashable
from dataclasses import replace

import numpy as np
import xarray as xr

from remapgpu.discover.horizontal import coordinates, polygons, rectilinear, sources
from remapgpu.discover.horizontal.axes import Horizontal
from remapgpu.discover.horizontal.rectilinear import Line
from remapgpu.discover.models.table import Role
from remapgpu.discover.variables import Variables, host_values
from remapgpu.errors import GridError, RemapError
from remapgpu.grids import targets
from remapgpu.grids.cellbounds import FEW_VALUES
from remapgpu.grids.grid import Grid
from remapgpu.grids.kinds.latlon import LatLon, are_plainly_stale
from remapgpu.grids.kinds.native import NativeTarget
from remapgpu.grids.kinds.pixels import Healpix
from remapgpu.grids.kinds.polygons import Polygons
from remapgpu.plan.targets import keywords, labels
from remapgpu.plan.targets.labeled import LabeledTarget, described

# The axes of grid files, which no model's output has.
_AXES_OF_GRID_FILES = ("grid_size", "elementCount")


def like(variables: Variables) -> LabeledTarget:
    return variables.remembered("as a target", lambda: _like(variables))


def _like(variables: Variables) -> LabeledTarget:
    if pixels := _healpix(variables):
        return pixels
    if lines := rectilinear.main_lines(variables) or _with_single_value(variables):
        lat, lon = lines
        target = keywords.on_axes(lat.values, lon.values, *_current_bounds(lat, lon))
        return labels.on_lat_and_lon(target, (lat.name, lon.name), (lat.dim, lon.dim))
    if not sources.are_described(variables):
        absent = "longitude" if coordinates.named(variables, Role.LATITUDE) else "latitude"
        raise RemapError(f"The target Dataset has no {absent}. Pass one with lat and lon, or lat= and lon=.")
    try:
        found = sources.find(variables)[0]
    except GridError:
        if not coordinates.on_sphere(variables) or polygons.described(variables) or polygons.from_bounds(variables):
            raise
        return _without_cells(variables)
    return _on(variables, found)


def _current_bounds(lat: Line, lon: Line) -> tuple[np.ndarray | None, np.ndarray | None]:
    """The bounds to use for each axis of a lat-lon target.

    Where thinning or coarsening has left them stale, they are the edges that the grid would have as a source.
    """
    stale_lat, stale_lon = are_plainly_stale(lat.values, lat.bounds), are_plainly_stale(lon.values, lon.bounds)
    if stale_lat != stale_lon and len((lat if stale_lat else lon).values) <= FEW_VALUES:
        # A few narrow bands across an ordinary axis were chosen on purpose.
        return lat.bounds, lon.bounds
    edges: tuple[np.ndarray | None, np.ndarray | None] = None, None
    if (stale_lat or stale_lon) and min(len(lat.values), len(lon.values)) > 1:
        edges = LatLon.from_axes(lat.values, lon.values, lat.bounds, lon.bounds).bounds
    return edges[0] if stale_lat else lat.bounds, edges[1] if stale_lon else lon.bounds


def _with_single_value(variables: Variables) -> tuple[Line, Line] | None:
    """The two axes of a target in which one latitude or one longitude was selected, and so became a scalar."""
    names = [coordinates.named(variables, role)[:1] for role in (Role.LATITUDE, Role.LONGITUDE)]
    if not all(names) or sum(len(variables[name].dims) for (name,) in names) > 1:
        return None
    return rectilinear.line(variables, names[0][0]), rectilinear.line(variables, names[1][0])


def _healpix(variables: Variables) -> LabeledTarget | None:
    mapping = next((name for name, each in variables.items() if each.text("grid_mapping_name") == "healpix"), None)
    if mapping is None:
        return None
    stated = variables[mapping]
    level, nside = stated.text("refinement_level"), stated.text("healpix_nside")
    scheme = stated.text("indexing_scheme") or stated.text("healpix_order")
    if (level or nside).isdecimal() and scheme in ("nested", "nest", "ring"):
        target = Healpix(int(level) if level else int(nside).bit_length() - 1, nested=scheme != "ring")
        for dim in (dim for dim, size in variables.sizes.items() if (size,) == target.shape):
            if dim not in variables or (np.diff(variables.read_numbers(dim)) == 1).all():
                return labels.on_healpix(target, dim, mapping)
    raise RemapError(
        "The target Dataset is on HEALPix, but doesn't hold every pixel of one level in nested or ring order. "
        "Pass a name such as 'healpix:8', and select from the result."
    )


def _without_cells(variables: Variables) -> LabeledTarget:
    """The target for a curvilinear grid that has no bounds, which takes the values at its points."""
    names = coordinates.main_on_sphere(variables)
    located = coordinates.without_repeats([variables.read(name) for name in names])
    if located[0].ndim != 2:
        raise RemapError(
            "The target's columns have no bounds, and aren't a whole grid that we know. For the values at those "
            "points, use to_points(lat=target.lat, lon=target.lon). If they are a region of a model's grid, pass "
            "remapgpu.Remapper(target, source=the_whole_grid).source as the target."
        ) from None
    target = targets.points(*map(rectilinear.in_degrees, located))
    return _with_own_labels(variables, labels.on_columns(target, located[0].dims, (names[0], names[1])))


def _on(variables: Variables, found: Horizontal) -> LabeledTarget:
    grid = found.source
    if isinstance(grid, LatLon):
        return labels.on_lat_and_lon(grid.cells)
    assert isinstance(grid, Grid | Polygons)
    target = NativeTarget(grid, found.shape, found.poles)
    if found.dims[0] in _AXES_OF_GRID_FILES or not set(found.dims) <= variables.sizes.keys():
        return labels.on_columns(target)
    on_grid = (names for names in coordinates.on_sphere(variables) if found.holds(variables[names[0]].dims))
    names = next(on_grid, ("lat", "lon"))
    return _with_own_labels(variables, labels.on_columns(target, found.dims, (names[0], names[1])))


def _without_gaps(area: xr.Variable, solid_angles: np.ndarray | None) -> xr.Variable:
    """Fill the gaps in a target's `area` from the areas of its cells.

    A land model gives no area to the ocean's cells, though a result may have values there.
    """
    is_known = area.values > 0
    if solid_angles is None or is_known.all():
        return area
    solid_angles = solid_angles.reshape(area.shape)
    if not is_known.any():
        return described("area", area.dims, solid_angles)
    per_steradian = area.values[is_known].sum(dtype=np.float64) / solid_angles[is_known].sum()
    return area.copy(data=np.where(is_known, area.values, solid_angles * per_steradian).astype(area.dtype))


def _with_own_labels(variables: Variables, labeled: LabeledTarget) -> LabeledTarget:
    """Give a target the very coordinates of the Dataset that it came from.

    xarray drops a coordinate from a difference unless both sides have the very same values.
    """
    dims = labeled.dims

    def own(name: Hashable) -> xr.Variable:
        variable = variables.read(name)
        # open_mfdataset repeats them along time.
        variable = variable.isel({dim: 0 for dim in variable.dims if dim not in dims})
        variable = variable.transpose(*dims, missing_dims="ignore")
        attrs = {key: value for key, value in variable.attrs.items() if key not in ("bounds", "coordinates")}
        return xr.Variable(variable.dims, np.array(host_values(variable)), attrs, {"_FillValue": None})

    def is_on_target(name: Hashable) -> bool:
        return name in variables and set(dims) <= set(variables[name].dims)

    kept = [name for name in labeled.labels if is_on_target(name)]
    kept += [dim for dim in dims if dim in variables and variables[dim].dims == (dim,)]
    cells: dict[Hashable, xr.Variable] = (
        {"area": _without_gaps(own("area"), labeled.areas())}
        if is_on_target("area") and labeled.target.has_cells
        else {}
    )
    own_labels = {name: own(name) for name in kept}
    for name in own_labels.keys() & labeled.labels.keys():
        # Bounds are in degrees, and must have their coordinate's units.
        is_radians = variables[name].text("units").lower().startswith("rad")
        if is_radians and f"{name}_bnds" in labeled.own_cells:
            bounds = labeled.own_cells[f"{name}_bnds"]
            cells[f"{name}_bnds"] = bounds.copy(data=np.radians(bounds.values))
        own_labels[name].attrs = own_labels[name].attrs or labeled.labels[name].attrs
    return replace(labeled, labels=labeled.labels | own_labels, own_cells={**labeled.own_cells, **cells})
