"""Rebuild a mesh that no name describes from the positions of its nodes. `match` then verifies every node.

On the sphere, an element's four outermost nodes are nearly a fixed blend of its corners. Undoing that blend on
what a guess at the corners gets wrong gives a better guess, by a factor of about the element's width squared.
"""

import math

import numpy as np

from remapgpu.grids import sphere
from remapgpu.grids.detection.match import SourcePoints
from remapgpu.grids.meshes.plane import Plane
from remapgpu.grids.meshes.quadmesh import QuadMesh, is_convex
from remapgpu.grids.quadrature import NP4, Quadrature
from remapgpu.runtime.jit import helper, kernel

_MAX_STEPS = 40
# Extrapolating from np4's interior nodes to its corners multiplies their rounding by five.
_REACH = 5 * sphere.TOLERANCE
# Along no symmetry of a mesh, so that few nodes are level with each other.
_SLANT = (0.36, 0.48, 0.8)


def mesh_of_elements(columns: SourcePoints, rule: Quadrature) -> QuadMesh | None:
    """The closed mesh whose elements each hold these nodes or cells, if there is one."""
    groups = columns.by_element(rule.count)[:, _outermost(rule)]
    # A few elements first, since most of the rules that are tried are wrong.
    for some in (groups[:64], groups):
        corners = _corners(columns.positions(some), rule)
        mirrored = sphere.blend_jacobians(corners, np.zeros(1)).ravel() < 0
        corners[mirrored] = corners[mirrored][:, [0, 2, 1, 3]]
        if not is_convex(corners).all():
            return None
    return _if_closed(QuadMesh.from_corners(corners))


def mesh_of_np4(columns: SourcePoints) -> QuadMesh | None:
    """The closed mesh that has these unique np4 nodes in HOMME's order, if there is one."""
    points = columns.positions()
    level = points @ _SLANT
    order = np.argsort(level)
    blend = sphere.blend_weights(NP4.points[1:3])
    corners = np.empty(((columns.size - 2) // 9, 4), np.int64)
    found = _find_elements(
        points, points[order], level[order], blend, np.linalg.inv(blend), np.zeros((2, 4, 3)), corners
    )
    if found < len(corners) or not is_convex(points[order[corners]]).all():
        return None
    kept, elements = np.unique(order[corners], return_inverse=True)
    return _if_closed(QuadMesh(points[kept], elements.astype(np.int32).reshape(-1, 4)))


def plane_of_elements(columns: SourcePoints, rule: Quadrature, dimensions: int, periodic: str) -> Plane | None:
    groups = columns.by_element(rule.count, dimensions)
    edges = [_edges(axis[groups], rule) for axis in (columns.east, columns.north)[:dimensions]]
    if any(len(axis) < 2 or not (np.diff(axis) > 0).all() for axis in edges):
        return None
    return Plane(edges[0], edges[1] if dimensions == 2 else None, periodic)


def _edges(nodes: np.ndarray, rule: Quadrature) -> np.ndarray:
    """The edges along one axis, from the coordinates of each element's nodes."""
    low, high = nodes.min(axis=1), nodes.max(axis=1)
    if rule.count == 1:
        # One node says nothing of its element's width, so only even spacing can be recognised.
        gaps = np.diff(np.sort(low), prepend=low.min())
        half = np.full_like(low, np.ptp(low) / max(np.count_nonzero(gaps > gaps.max() / 2), 1) / 2)
        margin = half
    else:
        half = (high - low) / (2 * float(rule.points[-1]))
        margin = half * (1 - float(rule.points[-1]))
    starts = np.sort(low - margin)
    return np.append(starts[np.diff(starts, prepend=-np.inf) > half.min()], (high + margin).max())


def _outermost(rule: Quadrature) -> list[int]:
    return [0, rule.count - 1, rule.count * (rule.count - 1), rule.count**2 - 1]


def _corners(outer_nodes: np.ndarray, rule: Quadrature) -> np.ndarray:
    undo, corners = np.linalg.inv(sphere.blend_weights(rule.points[[0, -1]])), outer_nodes
    for _ in range(_MAX_STEPS):
        if rule.kind == "cells":
            nodes = sphere.cell_centres(sphere.blend_corners(corners, rule.cell_edges))
        else:
            nodes = sphere.blend_corners(corners, rule.points[[0, -1]])
        last = nodes.shape[1] - 1
        error = outer_nodes - nodes[:, ::last, ::last].reshape(-1, 4, 3)
        corners = np.ascontiguousarray(sphere.normalised(corners + sphere.blended(undo, error)))
        if np.abs(error).max() < 1e-15:
            break
    return corners


def _if_closed(mesh: QuadMesh) -> QuadMesh | None:
    return mesh if mesh.is_closed else None


@helper
def _blended(weights: np.ndarray, n: int, vectors: np.ndarray) -> sphere.Vector:
    x = y = z = 0.0
    for k in range(4):
        x += weights[n, k] * vectors[k, 0]
        y += weights[n, k] * vectors[k, 1]
        z += weights[n, k] * vectors[k, 2]
    return x, y, z


@helper
def _turns_left(points: np.ndarray, corner: int, first: int, second: int) -> bool:
    """Whether the angle at `corner` is clearly between 0 and 180 degrees. Nodes along one edge make neither."""
    at = sphere.row(points, corner)
    a, b = sphere.minus(sphere.row(points, first), at), sphere.minus(sphere.row(points, second), at)
    return sphere.triple(at, a, b) > 0.05 * math.sqrt(sphere.dot(a, a) * sphere.dot(b, b))


@helper
def _nearest_within_reach(points: np.ndarray, level: np.ndarray, wanted: sphere.Vector) -> int:
    lowest = sphere.dot(wanted, _SLANT) - _REACH
    first, end = 0, len(level)
    while first < end:
        middle = (first + end) // 2
        first, end = (middle + 1, end) if level[middle] < lowest else (first, middle)
    best, least = -1, _REACH**2
    while first < len(level) and level[first] < lowest + 2 * _REACH:
        apart = sphere.minus(sphere.row(points, first), wanted)
        if sphere.dot(apart, apart) < least:
            best, least = first, sphere.dot(apart, apart)
        first += 1
    return best


@kernel
def _find_elements(
    points: np.ndarray,
    by_level: np.ndarray,
    level: np.ndarray,
    blend: np.ndarray,
    undo: np.ndarray,
    scratch: np.ndarray,
    corners: np.ndarray,
) -> int:
    """Fill `corners` with places in `by_level`, and return how many elements were found.

    Nodes are numbered at their first use, so an element's interior ones are columns k, k + 1, k + m and
    k + m + 1, where m is 2 plus the number of its left and right edges that are new. They are such if the
    corners that they imply are nodes too.
    """
    guess, scaled = scratch[0], scratch[1]
    found = k = 0
    while k < len(points) and found < len(corners):
        for m in range(2, min(5, len(points) - k - 1)):
            if not (_turns_left(points, k, k + 1, k + m) and _turns_left(points, k + m + 1, k + m, k + 1)):
                continue
            for step in range(_MAX_STEPS):
                change = 0.0
                for n in range(4):
                    # Before it was normalised, the node was as long as the blend of the corners.
                    length = math.sqrt(sphere.dot(_blended(blend, n, guess), _blended(blend, n, guess)))
                    for axis in range(3):
                        value = points[k + (n & 1) + m * (n >> 1), axis] * (length if step else 1.0)
                        change, scaled[n, axis] = max(change, abs(value - scaled[n, axis])), value
                if step and change < 1e-8:
                    break
                for n in range(4):
                    x, y, z = _blended(undo, n, scaled)
                    scale = 1 / math.sqrt(x * x + y * y + z * z)
                    guess[n, 0], guess[n, 1], guess[n, 2] = x * scale, y * scale, z * scale
            for n in range(4):
                corners[found, n] = _nearest_within_reach(by_level, level, sphere.row(guess, n))
                if corners[found, n] < 0:
                    break
            else:
                found, k = found + 1, k + m + 1
                break
        k += 1
    return found
