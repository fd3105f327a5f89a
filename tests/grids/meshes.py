"""Meshes, points and files that the tests of grids share."""

import numpy as np
import xarray as xr

from remapgpu.grids import CubedSphere, QuadMesh, sphere
from remapgpu.grids.meshes.mesh import RING

ENDS = np.array([-1.0, 1.0])


def refined(ne=3):
    """A cube with some elements cut into five, so that 3, 4, 5 and 6 elements meet at its vertices."""
    cube, cut = CubedSphere(ne), [ne + 1, ne + 2, 4 * ne**2]
    outer = cube.positions(ENDS).reshape(-1, 4, 3)
    inner = cube.positions(0.45 * ENDS).reshape(-1, 4, 3)[cut]
    rims = [
        np.stack([outer[cut, a], outer[cut, b], inner[:, a], inner[:, b]], axis=1)
        for a, b in zip(RING, np.roll(RING, -1), strict=True)
    ]
    return QuadMesh.from_corners(np.concatenate([np.delete(outer, cut, axis=0), inner, *rims]))


def subdivided(mesh, parts):
    lattice = mesh.positions(np.linspace(-1, 1, parts + 1))
    corners = [lattice[:, j : j + parts, i : i + parts] for j in (0, 1) for i in (0, 1)]
    return QuadMesh.from_corners(np.stack(corners, axis=-2).reshape(-1, 4, 3))


def exodus(mesh):
    return xr.Dataset(
        {
            "coord": (("num_dim", "num_nodes"), mesh.vertices.T),
            "connect1": (("num_el_in_blk1", "num_nod_per_el1"), mesh.elements[:, RING] + 1),
        }
    )


def scattered(count=2000, seed=0):
    """Random unit vectors, then both poles and a cube's corner."""
    vectors = np.random.default_rng(seed).standard_normal((count, 3))
    return sphere.normalised(np.vstack([vectors, [[0, 0, 1], [0, 0, -1], [1, 1, 1]]]))


def shuffled(count, seed=0):
    return np.random.default_rng(seed).permutation(count)
