"""The area that each value stands for, in steradians, by the rules of the models' own `area` variable.

A cell's is that of its great-circle quadrilateral. A node's is its quadrature weight times the Jacobian, with
the element's shortfall from its true area shared among the interior nodes in proportion.
"""

import math

import numpy as np

from remapgpu.grids.grid import Grid
from remapgpu.grids.meshes.mesh import Elements
from remapgpu.runtime import threads
from remapgpu.runtime.jit import helper, kernel


def column_areas(grid: Grid) -> np.ndarray:
    """The area of each stored column. A shared node has a part in each of its elements."""
    table = grid.table()
    parts = np.empty(table.shape)

    def measure(span: slice) -> None:
        parts[span] = node_areas(grid, span)

    threads.for_spans(measure, len(table), 1 << 12)
    stored = table >= 0
    return np.bincount(table[stored], parts[stored], grid.size)


def node_areas(grid: Grid, elements: Elements) -> np.ndarray:
    """How each element's area is divided among its nodes or cells, as (element, node)."""
    mesh, rule = grid.mesh, grid.quadrature
    if rule.kind == "cells":
        return quad_areas(mesh.positions(rule.cell_edges, elements))
    areas = mesh.jacobians(rule.points, elements) * np.outer(rule.weights, rule.weights)
    whole = quad_areas(mesh.positions(np.array([-1.0, 1.0]), elements))[:, 0]
    interior = areas[:, 1:-1, 1:-1] if rule.kind == "gll" and rule.count > 2 else areas
    interior *= 1 + ((whole - areas.sum(axis=(1, 2))) / interior.sum(axis=(1, 2)))[:, None, None]
    return areas.reshape(len(areas), -1)


def quad_areas(vertices: np.ndarray) -> np.ndarray:
    """The areas of the great-circle quadrilaterals between (element, j, i, 3) vertices, as (element, quad)."""
    side = vertices.shape[1] - 1
    areas = np.empty((len(vertices), side, side))
    _measure_quads(np.ascontiguousarray(vertices), areas)
    return areas.reshape(len(vertices), -1)


@helper
def _triangle(v: np.ndarray, element: int, j: int, i: int, turn_j: int, turn_i: int) -> tuple[float, float]:
    """The sine and cosine, to a common factor, of half the area of one half of the quad at (j, i)."""
    x, y, z = v[element, j, i, 0], v[element, j, i, 1], v[element, j, i, 2]
    # Sides, not corners, keep the digits of a small triangle.
    j1, i1 = j + 1, i + 1
    ax, ay, az = v[element, j1, i1, 0] - x, v[element, j1, i1, 1] - y, v[element, j1, i1, 2] - z
    j1, i1 = j + turn_j, i + turn_i
    bx, by, bz = v[element, j1, i1, 0] - x, v[element, j1, i1, 1] - y, v[element, j1, i1, 2] - z
    volume = x * (ay * bz - az * by) + y * (az * bx - ax * bz) + z * (ax * by - ay * bx)
    return volume, 4 - (ax * (ax - bx) + ay * (ay - by) + az * (az - bz) + bx * bx + by * by + bz * bz)


@kernel
def _measure_quads(vertices: np.ndarray, areas: np.ndarray) -> None:
    for element in range(areas.shape[0]):
        for j in range(areas.shape[1]):
            for i in range(areas.shape[2]):
                sin_a, cos_a = _triangle(vertices, element, j, i, 1, 0)
                sin_b, cos_b = _triangle(vertices, element, j, i, 0, 1)
                half = math.atan2(sin_a * cos_b - cos_a * sin_b, cos_a * cos_b + sin_a * sin_b)
                areas[element, j, i] = 2 * abs(half)
