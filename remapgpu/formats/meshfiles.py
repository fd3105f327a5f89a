"""Meshes of polygons as SCRIP, ESMF, UGRID and MPAS files describe them."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass

import numpy as np
import xarray as xr

from remapgpu.errors import GridError
from remapgpu.formats import packing
from remapgpu.formats.gridfiles import Variables
from remapgpu.grids.kinds.latlon import SAME_EDGE, LatLon
from remapgpu.grids.kinds.polygons import Polygons


@dataclass(frozen=True, eq=False)
class MeshFile:
    grid: Polygons | LatLon
    dims: tuple[Hashable, ...]
    """What data on this mesh calls its axes, or would do well to."""
    describing: frozenset[Hashable]
    """The variables that the mesh was read from."""


_IN_SCRIP = "grid_center_lat", "grid_center_lon", "grid_corner_lat", "grid_corner_lon", "grid_imask", "grid_dims"
_IN_ESMF = "nodeCoords", "elementConn", "numElementConn", "centerCoords", "elementMask", "origGridDims"
_IN_MPAS = "verticesOnCell", "nEdgesOnCell", "latVertex", "lonVertex", "latCell", "lonCell"


def needed(attributes: Mapping[Hashable, Mapping[Hashable, object]], grid_files: bool = True) -> list[Hashable]:
    """The variables that `read_mesh` would read, from each variable's attributes.

    Without `grid_files`, only those of the meshes that come in one file with their data: UGRID's and MPAS's.
    """
    names: list[Hashable] = [*_IN_SCRIP, *_IN_ESMF] if grid_files else []
    names += _IN_MPAS if _IN_MPAS[0] in attributes else ()
    for name, stated in attributes.items():
        if _is_topology(stated):
            parts = (stated.get(key) for key in ("face_node_connectivity", "node_coordinates", "face_coordinates"))
            names += [name, *" ".join(map(str, parts)).split()]
    return [name for name in names if name in attributes]


def _is_topology(attributes: Mapping[Hashable, object]) -> bool:
    return str(attributes.get("cf_role")) == "mesh_topology" and "face_node_connectivity" in attributes


def read_mesh(variables: Variables) -> MeshFile | None:
    """None if the variables describe no mesh in any of the four ways."""
    for reader in (_scrip, _esmf, _ugrid, _mpas):
        if mesh := reader(variables):
            return mesh
    return None


def from_corners(
    lat: np.ndarray, lon: np.ndarray, lat_corners: np.ndarray, lon_corners: np.ndarray, mask: np.ndarray | None = None
) -> Polygons | LatLon:
    """Cells that lie between latitude circles and meridians keep those for their sides, and not great circles."""
    if mask is not None and (mask.all() or not mask.any()):
        # Some programs write a mask that is all zeros, or all fill values, to mean none.
        mask = None
    if mask is None and lat.ndim == 2 and lat_corners.shape == lon_corners.shape == (*lat.shape, 4):
        middle = len(lat) // 2
        around = lon[middle, :, None] + _eastward(lon_corners[middle] - lon[middle, :, None])
        lat_bounds, lon_bounds = np.sort(lat_corners[:, 0])[:, [0, -1]], np.sort(around)[:, [0, -1]]
        across = np.cos(np.radians(lat_corners))
        misfits = (
            lat - lat[:, :1],
            _eastward(lon - lon[middle]) * np.cos(np.radians(lat)),
            np.sort(lat_corners) - lat_bounds[:, None, [0, 0, 1, 1]],
            np.minimum(*(np.abs(_eastward(lon_corners - each[:, None])) for each in lon_bounds.T)) * across,
        )
        if all((np.abs(each) < SAME_EDGE).all() for each in misfits):
            return LatLon.from_axes(lat[:, 0], lon[middle], lat_bounds, lon_bounds)
    return Polygons.from_bounds(lat, lon, lat_corners, lon_corners, mask)


def degrees(variable: xr.Variable, units: object = "degrees") -> np.ndarray:
    """An angle's values, with NaN for its fill value. `units` applies where it states none."""
    values = np.asarray(packing.decoded(variable).values, np.float64)
    return np.degrees(values) if str(variable.attrs.get("units", units)).lower().startswith("rad") else values


def _eastward(angle: np.ndarray) -> np.ndarray:
    return (angle + 180) % 360 - 180


def _need(variables: Variables, kind: str, *names: str) -> list[xr.Variable]:
    if absent := [name for name in names if name not in variables]:
        raise GridError(f"The {kind} mesh has no {', '.join(map(repr, absent))}. Pass the whole mesh file.")
    return [variables[name] for name in names]


def _mask(variable: xr.Variable | None) -> np.ndarray | None:
    return None if variable is None else np.nan_to_num(variable.values) != 0


def _vertex_numbers(variable: xr.Variable, first: int, counts: xr.Variable | None = None) -> np.ndarray:
    """Counted from 0, and -1 for padding, which may be a fill value, NaN or whatever follows a cell's count."""
    numbers = np.nan_to_num(np.asarray(packing.decoded(variable).values, np.float64), nan=-1) - first
    if counts is not None and numbers.ndim == 1 and counts.values.sum() == numbers.size:
        listed = numbers
        numbers = np.full((counts.size, int(counts.values.max())), -1.0)
        numbers[np.arange(numbers.shape[1]) < counts.values[:, None]] = listed
    if numbers.ndim != 2 or (counts is not None and counts.shape != numbers.shape[:1]):
        raise GridError(
            f"The mesh's corners have the axes {dict(variable.sizes)}, not one of cells and one of corners."
        )
    if counts is not None:
        numbers[np.arange(numbers.shape[1]) >= counts.values[:, None]] = -1
    return numbers.clip(-1, 2**31 - 1).astype(np.int32)


def _scrip(variables: Variables) -> MeshFile | None:
    if "grid_corner_lat" not in variables:
        return None
    angles = _need(variables, "SCRIP", *_IN_SCRIP[:4])
    lat, lon, lat_corners, lon_corners = (degrees(each, angles[0].attrs.get("units")) for each in angles)
    mask = _mask(variables.get("grid_imask"))
    # The fastest axis comes first.
    shape = tuple(variables["grid_dims"].values.ravel().tolist()[::-1]) if "grid_dims" in variables else ()
    is_gridded = len(shape) == 2 and min(shape) > 1 and math.prod(shape) == lat.size == lon.size == len(lat_corners)
    if is_gridded and lat_corners.shape == lon_corners.shape:
        shape = tuple(map(int, shape))
        lat, lon, mask = lat.reshape(shape), lon.reshape(shape), None if mask is None else mask.reshape(shape)
        lat_corners, lon_corners = lat_corners.reshape(*shape, -1), lon_corners.reshape(*shape, -1)
    grid = from_corners(lat, lon, lat_corners, lon_corners, mask)
    dims = ("lat", "lon") if isinstance(grid, LatLon) else ("y", "x") if lat.ndim == 2 else ("ncol",)
    return MeshFile(grid, dims, frozenset([*_IN_SCRIP, "grid_area"]))


def _esmf(variables: Variables) -> MeshFile | None:
    if "elementConn" not in variables:
        return None
    nodes, connections = _need(variables, "ESMF", "nodeCoords", "elementConn")
    if nodes.shape[1:] != (2,) or not str(nodes.attrs.get("units", "degrees")).lower().startswith(("deg", "rad")):
        raise GridError("The ESMF mesh's nodeCoords aren't longitudes and latitudes. Pass a mesh on the sphere.")
    if "polygon_break_value" in connections.attrs:
        raise GridError("The ESMF mesh has elements made of several polygons. Remap such data with weights=.")
    first = int(connections.attrs.get("start_index", 1))
    corners = _vertex_numbers(connections, first, variables.get("numElementConn"))
    if (mask := _mask(variables.get("elementMask"))) is not None and mask.any():
        corners[~mask] = -1
    centres = degrees(variables["centerCoords"]).T if "centerCoords" in variables else None
    shape = variables["origGridDims"].values.ravel().tolist()[::-1] if "origGridDims" in variables else ()
    if len(shape) == 2 and min(shape) > 1 and math.prod(shape) == len(corners):
        corners = corners.reshape(*shape, -1)
    lon, lat = degrees(nodes).T
    grid: Polygons | LatLon
    grid = Polygons.from_vertices(lat, lon, corners, None if centres is None else (centres[1], centres[0]))
    if corners.shape[2:] == (4,) and corners.min() >= 0:
        grid = from_corners(grid.lat.reshape(shape), grid.lon.reshape(shape), lat[corners], lon[corners])
    dims = ("lat", "lon") if isinstance(grid, LatLon) else ("y", "x") if corners.ndim == 3 else ("ncol",)
    return MeshFile(grid, dims, frozenset([*_IN_ESMF, "elementArea"]))


def _ugrid(variables: Variables) -> MeshFile | None:
    topologies = [name for name, each in variables.items() if _is_topology(each.attrs)]
    if not topologies:
        return None
    if len(topologies) > 1:
        raise GridError(f"There are several UGRID meshes, {topologies}. Drop all but the one that the data is on.")
    stated = variables[topologies[0]].attrs
    (connections,) = _need(variables, "UGRID", str(stated["face_node_connectivity"]))
    if stated.get("face_dimension") in connections.dims[1:]:
        connections = connections.T
    nodes = _ugrid_angles(variables, stated.get("node_coordinates"))
    if nodes is None:
        raise GridError(
            "The UGRID mesh's node_coordinates aren't a longitude and a latitude. Pass a mesh on the sphere."
        )
    corners = _vertex_numbers(connections, int(connections.attrs.get("start_index", 0)))
    grid = Polygons.from_vertices(*nodes, corners, _ugrid_angles(variables, stated.get("face_coordinates")))
    parts = (str(value).split() for key, value in stated.items() if key.endswith(("_coordinates", "_connectivity")))
    return MeshFile(grid, connections.dims[:1], frozenset(topologies).union(*parts))


def _ugrid_angles(variables: Variables, names: object) -> tuple[np.ndarray, np.ndarray] | None:
    """The latitude and longitude among the variables that an attribute lists."""
    found = {}
    for name in variables.keys() & str(names).split():
        attrs = variables[name].attrs
        said = f"{attrs.get('standard_name')} {attrs.get('units')} {name}".lower()
        if not any(word in said for word in ("projection", "grid_latitude", "grid_longitude")):
            for quantity, words in {"lat": ("lat", "north"), "lon": ("lon", "east")}.items():
                if any(word in said for word in words):
                    found[quantity] = name
    if len(set(found.values())) < 2:
        return None
    return degrees(variables[found["lat"]]), degrees(variables[found["lon"]])


def _mpas(variables: Variables) -> MeshFile | None:
    if "verticesOnCell" not in variables:
        return None
    connections, counts, *angles = _need(variables, "MPAS", *_IN_MPAS)
    vertex_lat, vertex_lon, lat, lon = (degrees(each, "radians") for each in angles)
    if not vertex_lat.any():
        raise GridError("The MPAS mesh is on a plane: its latVertex is 0 everywhere. Pass a mesh on the sphere.")
    grid = Polygons.from_vertices(vertex_lat, vertex_lon, _vertex_numbers(connections, 1, counts), (lat, lon))
    return MeshFile(grid, connections.dims[:1], _MPAS_MESH)


# The variables of the MPAS mesh specification, and those that its mesh tools add.
_MPAS_MESH = frozenset(
    [
        *(
            f"{quantity}{part}"
            for quantity in ("lat", "lon", "x", "y", "z", "f")
            for part in ("Cell", "Edge", "Vertex")
        ),
        *(f"indexTo{part}ID" for part in ("Cell", "Edge", "Vertex")),
        *(f"{many}On{one}" for many in ("cells", "edges", "vertices", "nEdges") for one in ("Cell", "Edge", "Vertex")),
        *"""areaCell areaTriangle kiteAreasOnVertex angleEdge dcEdge dvEdge weightsOnEdge meshDensity boundaryVertex
        cellQuality gridSpacing triangleQuality triangleAngleQuality obtuseTriangle""".split(),  # noqa: SIM905
    ]
)
