"""Point values from the nodes of the element that holds each target.

Inside an element a field is the polynomial f(xi, eta) = sum over i and j of l_i(xi) l_j(eta) f_ij, where l_i
is the Lagrange polynomial that is 1 at node i and 0 at the others. The weights are those products. Bilinear
weights are the same with the two nodes on either side of the target in each coordinate, as in ClimaCore.
"""

from collections.abc import Callable
from functools import cache

import numpy as np

from remapgpu.grids.grid import Grid
from remapgpu.grids.meshes.mesh import Location
from remapgpu.grids.meshes.plane import Plane
from remapgpu.grids.protocols import Target
from remapgpu.runtime import threads
from remapgpu.runtime.jit import helper, kernel
from remapgpu.weights import cells, planecells
from remapgpu.weights.model import ABSENT, FALLBACK_WIDTH, Fallback, Operation, Weights


def spectral(grid: Grid, target: Target, dtype: np.dtype) -> Weights:
    found = grid.mesh.locate(target.positions())
    values = _polynomial(grid, found, dtype)
    return Weights.fixed_width(grid.size, target.shape, Operation.SUM, grid.table(), values, found.element)


def bounded(grid: Grid, target: Target, dtype: np.dtype) -> Weights:
    found, stencils = grid.mesh.locate(target.positions()), grid.table()
    values = _polynomial(grid, found, dtype)
    fallback = _surrounding(grid, found, dtype, reach=grid.quadrature.points[-1])
    if grid.quadrature.kind == "gauss" and grid.quadrature.count > 1:
        # Gauss nodes stop short of the edges, where their range alone would flatten every slope.
        stencils = _with_neighbours(grid, stencils)
        values = np.pad(values, ((0, 0), (0, stencils.shape[1] - values.shape[1])))
    return Weights.fixed_width(
        grid.size, target.shape, Operation.CLIPPED_SUM, stencils, values, found.element, fallback
    )


def bilinear(grid: Grid, target: Target, dtype: np.dtype) -> Weights:
    rule = grid.quadrature
    if rule.kind == "cells" and isinstance(grid.mesh, Plane):
        return planecells.bilinear(grid, grid.mesh, target, dtype)
    if rule.kind == "cells" or (rule.count == 1 and grid.mesh.on_sphere):
        return cells.bilinear(grid, target, dtype)
    found = grid.mesh.locate(target.positions())
    places, values = _surrounding(grid, found, dtype, reach=1.0)
    stencils = grid.table()[found.element[:, None], places]
    stencils[found.element < 0] = ABSENT
    if rule.kind == "gll":
        return Weights.means(grid.size, target.shape, stencils, values)
    # Outside Gauss nodes the weights extrapolate, as ClimaCore's do.
    return Weights.fixed_width(grid.size, target.shape, Operation.SUM, stencils, values)


def _with_neighbours(grid: Grid, table: np.ndarray) -> np.ndarray:
    """Each element's columns, then those across its four sides. Its own stand in for any that don't exist."""
    twins = grid.mesh.twins()
    beyond = np.where(twins[..., None] < 0, ABSENT, table[twins >> 2])
    beyond = np.where(beyond == ABSENT, table[:, None], beyond)
    return np.hstack([table, beyond.reshape(len(table), -1)])


def _polynomial(grid: Grid, found: Location, dtype: np.dtype) -> np.ndarray:
    nodes = grid.quadrature.points
    scale = 1 / (nodes[:, None] - nodes + np.eye(len(nodes))).prod(axis=1)
    values = np.empty((len(found.xi), len(nodes) ** 2), dtype)
    fill = _lagrange_kernel(len(nodes), dtype)
    threads.for_spans(lambda span: fill(nodes, scale, found.xi[span], found.eta[span], values[span]), len(values))
    return values


def _surrounding(grid: Grid, found: Location, dtype: np.dtype, reach: float) -> Fallback:
    """Bilinear weights, which stay as they are beyond the reference coordinate `reach`."""
    nodes, shape = grid.quadrature.points, (len(found.xi), FALLBACK_WIDTH)
    places, values = np.empty(shape, np.uint8), np.empty(shape, dtype)
    if len(nodes) == 1:
        return Fallback(np.zeros_like(places), np.full_like(values, 1 / FALLBACK_WIDTH))
    fill = _bilinear_kernel(dtype)
    threads.for_spans(
        lambda span: fill(nodes, reach, found.xi[span], found.eta[span], places[span], values[span]), shape[0]
    )
    return Fallback(places, values)


@cache
def _lagrange_kernel(count: int, dtype: np.dtype) -> Callable[..., None]:
    def lagrange(nodes: np.ndarray, scale: np.ndarray, xi: np.ndarray, eta: np.ndarray, out: np.ndarray) -> None:
        basis = np.empty((2, count))
        for target in range(len(xi)):
            for i in range(count):
                along_xi = along_eta = scale[i]
                for other in range(count):
                    if other != i:
                        along_xi *= xi[target] - nodes[other]
                        along_eta *= eta[target] - nodes[other]
                basis[0, i], basis[1, i] = along_xi, along_eta
            for j in range(count):
                for i in range(count):
                    out[target, j * count + i] = basis[0, i] * basis[1, j]

    return kernel(lagrange, count, dtype)


@helper
def _bracket(nodes: np.ndarray, reach: float, x: float) -> tuple[int, float]:
    """The node below `x`, and the share of the one above. Beyond the outer nodes it extrapolates."""
    below = 0
    for node in range(1, len(nodes) - 1):
        below += x > nodes[node]
    x = min(max(x, -reach), reach)
    return below, (x - nodes[below]) / (nodes[below + 1] - nodes[below])


@cache
def _bilinear_kernel(dtype: np.dtype) -> Callable[..., None]:
    def surround(
        nodes: np.ndarray, reach: float, xi: np.ndarray, eta: np.ndarray, places: np.ndarray, out: np.ndarray
    ) -> None:
        for target in range(len(xi)):
            i, s = _bracket(nodes, reach, xi[target])
            j, t = _bracket(nodes, reach, eta[target])
            for corner in range(4):
                right, up = corner & 1, corner >> 1
                places[target, corner] = (j + up) * len(nodes) + i + right
                out[target, corner] = (s if right else 1 - s) * (t if up else 1 - t)

    return kernel(surround, dtype)
