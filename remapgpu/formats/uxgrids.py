"""The grids that uxarray's objects carry beside their variables. They are known by their attributes alone."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import xarray as xr

NAMES = ("uxgrid", "uxgrid_faces", "uxgrid_lon", "uxgrid_lat")
"""Of the variables that stand for such a grid."""


def is_grid(candidate: object) -> bool:
    """Asking the class leaves out a Dataset that has variables of these names."""
    return all(hasattr(type(candidate), name) for name in ("face_node_connectivity", "node_lon", "node_lat"))


def carried_by(data: object) -> dict[Hashable, xr.Variable]:
    """The grid of a UxDataset or a UxDataArray, as the variables of a UGRID mesh. Other data carries none."""
    grid = getattr(data, "uxgrid", None) if hasattr(type(data), "uxgrid") else None
    return as_ugrid(grid) if is_grid(grid) else {}


def as_ugrid(grid: Any) -> dict[Hashable, xr.Variable]:
    topology, faces, lon, lat = NAMES
    parts = {"cf_role": "mesh_topology", "face_node_connectivity": faces, "node_coordinates": f"{lon} {lat}"}
    return {
        topology: xr.Variable((), 0, parts),
        faces: xr.Variable(("n_face", "uxgrid_corner"), np.asarray(grid.face_node_connectivity)),
        lon: xr.Variable("uxgrid_node", np.asarray(grid.node_lon), {"units": "degrees_east"}),
        lat: xr.Variable("uxgrid_node", np.asarray(grid.node_lat), {"units": "degrees_north"}),
    }
