"""Find meshes of polygons: in a mesh file, in the data's own mesh variables, or from its coordinates' bounds."""

from collections.abc import Hashable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from remapgpu.discover.conventions import is_axis
from remapgpu.discover.horizontal import axes, coordinates, rectilinear, refusals
from remapgpu.discover.horizontal.axes import Dims, Horizontal
from remapgpu.discover.horizontal.rectilinear import in_degrees
from remapgpu.discover.models.table import Axis
from remapgpu.discover.variables import Variables
from remapgpu.errors import GridError
from remapgpu.formats import meshfiles
from remapgpu.grids import sphere
from remapgpu.grids.frames import pole_meridians
from remapgpu.grids.kinds.latlon import LatLon
from remapgpu.grids.kinds.polygons import Polygons

# In widths of the cell. The conventions for a cell's centre differ by less.
_SAME_CELL = 0.25


def described(variables: Variables, grid_files: bool = True) -> Horizontal | None:
    """The mesh that the variables describe as UGRID or MPAS does or, with `grid_files`, SCRIP or ESMF."""
    needed = meshfiles.needed({name: each.attrs for name, each in variables.items()}, grid_files)
    if (mesh := meshfiles.read_mesh({name: variables.read(name) for name in needed})) is None:
        return None
    dims = mesh.dims
    own = frozenset(name for name in mesh.describing if name in variables) | axes.describing(variables, (), dims)
    poles = pole_meridians(*mesh.grid.coordinates())
    return Horizontal(dims, mesh.grid.shape, mesh.grid, own, axes.label_order(variables, dims), poles)


def from_bounds(variables: Variables) -> Horizontal | None:
    """The cells whose corners the main set of coordinates has as its bounds."""
    names = coordinates.main_on_sphere(variables)
    bounds = [coordinates.bounds_of(variables, name) for name in names]
    if not names or None in bounds:
        return None
    centres = coordinates.without_repeats([variables.read(name) for name in names])
    dims, corners = centres[0].dims, []
    for name, centre in zip(bounds, centres, strict=True):
        outline = variables.read(name)
        others = [dim for dim in outline.dims if dim not in dims]
        around = [dim for dim in others if dim not in variables[names[0]].dims and not variables.is_time(dim)]
        if len(others) + len(dims) != outline.ndim or len(around) != 1 or outline.sizes[around[0]] < 3:
            return None
        # open_mfdataset repeats bounds along time.
        outline = outline.isel({dim: 0 for dim in others if dim not in around})
        corners.append(in_degrees(outline.transpose(*dims, *around), centre).astype(np.float64))
    lat, lon = (in_degrees(each).astype(np.float64) for each in centres)
    source = meshfiles.from_corners(lat, lon, corners[0], corners[1])
    own = axes.describing(variables, names, dims) | {*bounds, *rectilinear.grid_mappings(variables, dims)}
    return Horizontal(dims, lat.shape, source, own, axes.label_order(variables, dims), pole_meridians(lat, lon))


def staggered_fields(variables: Variables) -> dict[Hashable, str]:
    """The fields that share a grid's axes but lie at other points, as CICE's velocities do, each with where it lies."""
    in_use = {frozenset(variables[names[0]].dims): names for names in coordinates.on_sphere(variables)}
    stated, reasons = coordinates.stated_by_fields(variables), {}
    for names in set(stated.values()):
        used = in_use.get(frozenset(variables[names[0]].dims), names)
        if used != names and rectilinear.are_apart(variables, names, used):
            reasons[names] = f"it lies at {names[0]!r} and {names[1]!r}, and the grid at {used[0]!r} and {used[1]!r}"
    return {key: reasons[names] for key, names in stated.items() if names in reasons}


def placed(variables: Variables, known: Horizontal) -> Horizontal:
    """Find where a known mesh lies in some data. If the data has coordinates, they decide the order of the cells."""
    mesh = known.source
    assert isinstance(mesh, Polygons | LatLon)
    own = None
    # Output often keeps a part of its mesh.
    with suppress(GridError):
        own = described(variables, grid_files=False)
    located = [names for names in coordinates.on_sphere(variables) if own is None or names[0] not in own.own_variables]
    sized = [names for names in located if np.prod(variables[names[0]].shape) % mesh.size == 0]
    if own is not None:
        dims, shape, describing, (lat, lon) = own.dims, own.shape, own.own_variables, own.source.coordinates()
    elif sized or (located and not _axes_that_fit(variables, known)):
        names = (sized or located)[0]
        centres = coordinates.without_repeats([variables.read(name) for name in names])
        dims, shape = centres[0].dims, centres[0].shape
        describing, (lat, lon) = axes.describing(variables, names, dims), (in_degrees(each).ravel() for each in centres)
    else:
        return _by_size(variables, known)
    source = _matched(mesh, lat, lon, shape)
    describing |= {*known.own_variables.intersection(variables), *rectilinear.grid_mappings(variables, dims)}
    return Horizontal(dims, shape, source, describing, axes.label_order(variables, dims), pole_meridians(lat, lon))


def _axes_that_fit(variables: Variables, known: Horizontal) -> list[Dims]:
    if tuple(map(variables.sizes.get, known.dims)) == known.shape:
        return [known.dims]
    runs = {
        each.dims[n : n + length] for each in variables.values() for n in range(len(each.dims)) for length in (1, 2)
    }
    fits = [
        dims
        for dims in sorted(runs, key=str)
        if tuple(variables.sizes[dim] for dim in dims) in (known.shape, (known.source.size,))
        and all(map(refusals.may_be_horizontal, dims))
    ]
    return fits if len(fits) < 2 else [dims for dims in fits if is_axis(dims[0], Axis.COLUMN, Axis.MODEL_COLUMN)]


def _by_size(variables: Variables, known: Horizontal) -> Horizontal:
    if len(fits := _axes_that_fit(variables, known)) != 1:
        raise GridError(
            f"The source is {known.source.name}, but the data has no one horizontal axis of that size: its axes are "
            f"{variables.sizes}. Pass this data's own mesh as source=. A selection of cells needs its own lat and lon."
        )
    found = axes.without_coordinates(variables, fits[0], known.source, known.label_order)
    own = found.own_variables | known.own_variables.intersection(variables)
    return replace(found, own_variables=own, poles=known.poles)


def _matched(mesh: Polygons | LatLon, lat: np.ndarray, lon: np.ndarray, shape: tuple[int, ...]) -> Polygons | LatLon:
    """The mesh, or those of its cells that the data holds, in the data's order."""
    from scipy.spatial import KDTree

    own, reach = mesh.positions(), _SAME_CELL * np.sqrt(mesh.areas())
    # Units attributes are often absent, so only the size of the numbers tells radians.
    if np.nanmax(np.abs([lat, lon]), initial=0) < 6.3 < np.abs(mesh.coordinates()).max():
        lat, lon = np.degrees(lat), np.degrees(lon)
    is_known = np.abs(lat) <= 90 + 1e-4
    points = sphere.to_vectors(np.where(is_known, lat, 0), np.where(is_known, np.nan_to_num(lon), 0))
    # Ocean models leave out the coordinates of land, and a masked cell may be anywhere.
    if len(points) == mesh.size and (~is_known | (reach == 0) | (np.linalg.norm(points - own, axis=1) <= reach)).all():
        return mesh
    if isinstance(mesh, Polygons) and len(points):
        apart, cells = KDTree(own, balanced_tree=False, compact_nodes=False).query(points)
        if (is_known & (apart <= np.maximum(reach[cells], sphere.TOLERANCE))).all() and np.bincount(cells).max() == 1:
            return Polygons(mesh.lat[cells], mesh.lon[cells], mesh.vertices, mesh.corners[cells], shape)
    raise GridError(
        f"The data's {len(points):,} coordinates aren't the centres of the cells of the source, {mesh.name}. "
        "Pass this data's own mesh as source=."
    )
