"""Read what a user states about the source: a grid's name, a grid, a mesh, a Dataset or a grid file."""

import os

import xarray as xr

from remapgpu.discover.horizontal import refusals, sources
from remapgpu.discover.horizontal.axes import Horizontal
from remapgpu.discover.horizontal.find import Stated
from remapgpu.discover.variables import Variables
from remapgpu.errors import GridError
from remapgpu.formats import gridfiles, uxgrids
from remapgpu.grids import names
from remapgpu.grids.grid import Grid
from remapgpu.grids.kinds.latlon import LatLon
from remapgpu.grids.kinds.polygons import Polygons
from remapgpu.grids.meshes.mesh import Mesh
from remapgpu.grids.protocols import Source

SourceArgument = str | os.PathLike[str] | Grid | Mesh | LatLon | Polygons | xr.Dataset | xr.DataArray


def read(source: SourceArgument | None, hints: tuple[Stated, ...] = ()) -> tuple[Stated, ...]:
    """What `source=` says. Any `hints` help to recognise the coordinates in a file."""
    if source is None:
        return ()
    if isinstance(source, Grid | Mesh) or (isinstance(source, str) and names.is_name(source)):
        return (source,)
    if isinstance(source, str) and source.lower().startswith("healpix:"):
        raise refusals.healpix()
    if isinstance(source, LatLon | Polygons):
        return (sources.of_cells(source),)
    if uxgrids.is_grid(source):
        source = xr.Dataset(uxgrids.as_ugrid(source))
    if not isinstance(source, xr.Dataset | xr.DataArray | str | os.PathLike):
        raise GridError(
            f"source= must be a grid's name, a grid, a Dataset or a grid file's path, not {type(source).__name__}."
        )
    with gridfiles.opened(source) as contents:
        if mesh := gridfiles.exodus_mesh(contents):
            return (mesh,)
        variables = Variables(contents)
        if not sources.are_described(variables):
            raise GridError(
                "source= holds neither a mesh nor the latitude and longitude of columns. Pass an Exodus, "
                "SCRIP, ESMF, UGRID or MPAS mesh file, a HOMME template, or a model file with lat and lon."
            )
        try:
            return sources.find(variables, hints)
        except GridError as error:
            raise GridError(f"In source=: {error}") from None


def token(stated: tuple[Stated, ...]) -> tuple[str, ...]:
    return tuple(each if isinstance(each, str) else each.token for each in stated)


def without_data(grid: SourceArgument, source: SourceArgument | None = None) -> tuple[Horizontal, ...]:
    """The sources of a Remapper that is built from a grid, its name or its file. Any `source` must agree with it."""
    if not isinstance(grid, Grid | Mesh | LatLon | Polygons | str | os.PathLike) and not uxgrids.is_grid(grid):
        raise GridError(f"A Remapper needs a Dataset, a DataArray or a grid, not {type(grid).__name__}.")
    hints, found = read(source), []
    for each in read(grid, hints):
        if isinstance(each, Mesh):
            raise GridError("A mesh alone doesn't say what nodes it has. Pass the data, and it as source=.")
        if not isinstance(each, Horizontal):
            own = Grid.from_name(each) if isinstance(each, str) else each
            each = sources.find(as_variables(own), hints)[0] if hints else Horizontal(("ncol",), (own.size,), own)
        found.append(each)
    return tuple(found)


def as_variables(grid: Source, shape: tuple[int, ...] = ()) -> Variables:
    """The coordinates that data on this grid would have, on one axis or on two of this `shape`."""
    dims, shape = (("row", "column"), shape) if len(shape) == 2 else (("ncol",), (grid.size,))
    north, east = (xr.Variable(dims, values.reshape(shape)) for values in grid.coordinates())
    return Variables({"lat": north, "lon": east} if grid.on_sphere else {"x": east, "y": north})
