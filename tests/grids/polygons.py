"""Meshes of polygons and lat-lon sources for the tests."""

from itertools import permutations

import numpy as np
import xarray as xr
from scipy.spatial import SphericalVoronoi

from remapgpu.grids import Grid, sphere
from remapgpu.grids.kinds import outlines
from remapgpu.grids.kinds.latlon import LatLon
from remapgpu.grids.kinds.native import NativeTarget
from remapgpu.grids.kinds.polygons import Polygons


def spiral(count, jitter=0.2):
    """Unit vectors that are spread about evenly over the sphere."""
    n = np.arange(count) + 0.5
    points = sphere.to_vectors(np.degrees(np.arcsin(2 * n / count - 1)), n * 180 * (3 - 5**0.5))
    shake = np.random.default_rng(0).uniform(-1, 1, points.shape) * jitter * (4 * np.pi / count) ** 0.5
    return sphere.normalised(points + shake)


def voronoi(count, keep=None):
    """An MPAS-like mesh of cells with five to eight sides. `keep` chooses some by their latitude and longitude."""
    points = spiral(count)
    diagram = SphericalVoronoi(points, threshold=1e-9)
    diagram.sort_vertices_of_regions()
    corners = np.full((count, max(map(len, diagram.regions))), -1)
    for row, region in zip(corners, diagram.regions, strict=True):
        row[: len(region)] = region
    lat, lon = sphere.to_degrees(points)
    kept = slice(None) if keep is None else keep(lat, lon)
    return Polygons.from_vertices(*sphere.to_degrees(diagram.vertices), corners[kept], (lat[kept], lon[kept]))


def cells_of(grid):
    """A physics grid's cells as loose polygons."""
    return Polygons.from_bounds(*grid.coordinates(), *outlines.corners(NativeTarget.of(grid)))


def curvilinear(rows=9, columns=12, centre=(70, 350), step=0.06):
    """The centres and corners, in degrees, of a regional model's grid on the plane that touches at `centre`."""
    middle = sphere.to_vectors(*np.array(centre, float)[:, None])[0]
    east = sphere.normalised(np.cross([0.1, 0, 1], middle))
    j, i = np.mgrid[-rows : rows + 1, -columns : columns + 1] * step / 2
    points = sphere.normalised(middle + i[..., None] * east + j[..., None] * np.cross(middle, east))
    edges = points[::2, ::2]
    corners = np.stack([edges[:-1, :-1], edges[:-1, 1:], edges[1:, 1:], edges[1:, :-1]], axis=2)
    return *sphere.to_degrees(points[1::2, 1::2]), *sphere.to_degrees(corners)


def like_era5(step):
    """From north to south, with rows on the poles."""
    return LatLon.from_axes(np.linspace(90, -90, round(180 / step) + 1), np.arange(0, 360, step))


def scrip(target):
    """A target's cells as a SCRIP file holds them."""
    lat, lon = (np.broadcast_to(each, target.shape).ravel() for each in target.coordinates())
    lat_corners, lon_corners = outlines.corners(target)
    degrees, both = {"units": "degrees"}, ("grid_size", "grid_corners")
    return xr.Dataset(
        {
            "grid_dims": ("grid_rank", np.array(target.shape[::-1], "int32")),
            "grid_center_lat": ("grid_size", lat, degrees),
            "grid_center_lon": ("grid_size", lon, degrees),
            "grid_corner_lat": (both, lat_corners, degrees),
            "grid_corner_lon": (both, lon_corners, degrees),
            "grid_imask": ("grid_size", np.ones(len(lat), "int32")),
        }
    )


def esmf(mesh):
    lat, lon = sphere.to_degrees(mesh.vertices)
    return xr.Dataset(
        {
            "nodeCoords": (("nodeCount", "coordDim"), np.c_[lon, lat], {"units": "degrees"}),
            "elementConn": (("elementCount", "maxNodePElement"), np.where(mesh.corners < 0, -1, mesh.corners + 1)),
            "numElementConn": ("elementCount", (mesh.corners >= 0).sum(axis=1)),
            "centerCoords": (("elementCount", "coordDim"), np.c_[mesh.lon, mesh.lat], {"units": "degrees"}),
        }
    )


def ugrid(mesh):
    lat, lon = sphere.to_degrees(mesh.vertices)
    topology = {
        "cf_role": "mesh_topology",
        "node_coordinates": "node_x node_y",
        "face_coordinates": "face_x face_y",
        "face_node_connectivity": "faces",
        "face_dimension": "n_face",
    }
    return xr.Dataset(
        {
            "mesh": ((), 0, topology),
            "faces": (("n_face", "corner"), mesh.corners, {"_FillValue": -1}),
            "node_x": ("n_node", lon, {"units": "degrees_east"}),
            "node_y": ("n_node", lat, {"units": "degrees_north"}),
            "face_x": ("n_face", mesh.lon, {"standard_name": "longitude"}),
            "face_y": ("n_face", mesh.lat, {"standard_name": "latitude"}),
        }
    )


def mpas(mesh):
    """Whatever follows a cell's last corner means nothing."""
    lat, lon = np.radians(sphere.to_degrees(mesh.vertices))
    return xr.Dataset(
        {
            "verticesOnCell": (("nCells", "maxEdges"), np.where(mesh.corners < 0, 7, mesh.corners + 1)),
            "nEdgesOnCell": ("nCells", (mesh.corners >= 0).sum(axis=1)),
            "latVertex": ("nVertices", lat),
            "lonVertex": ("nVertices", lon),
            "latCell": ("nCells", np.radians(mesh.lat)),
            "lonCell": ("nCells", np.radians(mesh.lon)),
        }
    )


def reference_grids():
    """The grids between which other programs' answers are kept."""
    return {
        "pg2": Grid.from_name("ne4pg2"),
        "pg3": Grid.from_name("ne3pg3"),
        "voronoi": voronoi(150),
        "poles": like_era5(15),
        "shifted": LatLon.from_axes(np.arange(-81, 90, 18), np.arange(-170, 180, 20)),
    }


# TempestRemap joins a lat-lon cell's corners by great circles, so only CDO can answer for those.
REFERENCE_PAIRS = [
    *(("tempest", a, b) for a, b in permutations(["pg2", "pg3", "voronoi"], 2)),
    *(("cdo", a, b) for a, b in permutations(["pg2", "voronoi", "poles", "shifted"], 2)),
]
# In this direction CDO's search misses the row on the south pole, and its map doesn't conserve.
REFERENCE_PAIRS.remove(("cdo", "poles", "voronoi"))
