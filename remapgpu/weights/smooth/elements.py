"""A field on nodes as means over equal sub-cells, from the element's own polynomial.

An element with n x n nodes is cut into n x n sub-cells. The models integrate the polynomial through value times area
at the nodes, so a sub-cell's integral is its part of that polynomial's. Dividing by the same integral of the areas
alone keeps constants. That divisor differs from the sub-cell's true area in the higher orders, so one number is added
to all of an element's means, which makes their integral exactly that of its nodes.
"""

import numpy as np
from numpy.polynomial import legendre

from remapgpu.grids import areas
from remapgpu.grids.grid import Grid
from remapgpu.grids.quadrature import Quadrature
from remapgpu.runtime import threads
from remapgpu.weights.conservative.blend import line_blend
from remapgpu.weights.model import Elements

_VALUES_A_SPAN = 1 << 18


def of(grid: Grid, elements: np.ndarray, dtype: np.dtype) -> Elements:
    """How the nodes of some of a grid's elements give the means over their sub-cells."""
    rule, size = grid.quadrature, grid.quadrature.count**2
    parts = np.kron(_parts_of_weights(rule), _parts_of_weights(rule))
    matrices, shares = np.empty((len(elements), size, size), dtype), np.empty((len(elements), size), dtype)

    def weigh(span: slice) -> None:
        node_areas = areas.node_areas(grid, elements[span])
        cell_areas = areas.quad_areas(grid.mesh.positions(rule.cell_edges, elements[span]))
        node_areas, cell_areas = (each / each.sum(axis=1, keepdims=True) for each in (node_areas, cell_areas))
        means = parts * node_areas[:, None]
        means /= means.sum(axis=2, keepdims=True)
        lacking = node_areas - np.einsum("ec,ecn->en", cell_areas, means)
        matrices[span], shares[span] = means + lacking[:, None], cell_areas

    threads.for_spans(weigh, len(elements), max(_VALUES_A_SPAN // size**2, 1))
    blend = line_blend(rule, rule.count)
    return Elements(grid.table()[elements], matrices, shares, _windows(rule, blend), blend.astype(dtype))


def _parts_of_weights(rule: Quadrature) -> np.ndarray:
    """Along one coordinate, the part of each node's quadrature weight in each sub-cell, as (sub-cell, node)."""
    lagrange = np.linalg.inv(legendre.legvander(rule.points, rule.count - 1))
    return np.diff(legendre.legval(rule.cell_edges, legendre.legint(lagrange)).T, axis=0) / rule.weights


def _windows(rule: Quadrature, blend: np.ndarray) -> np.ndarray:
    """The first node round each sub-cell and the end of them: those that enclose it, and those of its blend."""
    edges, is_blended = rule.cell_edges, blend > 0
    first = np.minimum(np.searchsorted(rule.points, edges[:-1] + 1e-12) - 1, is_blended.argmax(axis=1))
    end = np.maximum(
        np.searchsorted(rule.points, edges[1:] - 1e-12) + 1, rule.count - is_blended[:, ::-1].argmax(axis=1)
    )
    return np.stack([first, end], axis=-1).clip(0, rule.count).astype(np.int32)
