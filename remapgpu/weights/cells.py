"""Bilinear weights between the centres of cells, continuous over the whole sphere.

Joining the centres of the cells that meet at each vertex tiles the sphere with polygons. Nearly all are convex
quadrilaterals, where the weights invert the bilinear map. The rest (triangles at a cube's corners, pentagons
and hexagons in a refined mesh) take Floater's mean value coordinates on the plane that touches the sphere at the
target. Either way the weighted centres point at the target, which makes the error second order, and on a side
only its two ends count, so neighbouring polygons agree there.
"""

import math

import numpy as np

from remapgpu.grids import sphere
from remapgpu.grids.grid import Grid
from remapgpu.grids.protocols import Target
from remapgpu.grids.sphere import dot, minus, row, triple
from remapgpu.runtime import threads
from remapgpu.runtime.jit import helper, kernel
from remapgpu.weights.model import ABSENT, Weights

_MAX_MOVES = 8


def bilinear(grid: Grid, target: Target, dtype: np.dtype) -> Weights:
    count, points = grid.quadrature.count, target.positions()
    element, xi, eta = grid.mesh.locate(points)
    # Each quarter of a cell lies in the polygon round its corner, or on a skewed mesh in one nearby.
    (i, right), (j, up) = (
        np.divmod(np.clip((reference + 1) * count, 0, 2 * count - 1).astype(np.int64), 2) for reference in (xi, eta)
    )
    home = np.where(element < 0, ABSENT, (element * count + j) * count + i)
    corner = np.where(up, 3 - right, right)
    twins, centres = grid.mesh.twins(), Grid(grid.mesh, grid.quadrature).positions()
    width = max(int(np.bincount(grid.mesh.corner_ids().ravel()).max()), 4)
    cells, values = np.empty((len(points), width), np.int32), np.zeros((len(points), width))
    threads.for_spans(
        lambda span: _weigh(points[span], home[span], corner[span], centres, twins, count, cells[span], values[span]),
        len(points),
    )
    columns = cells if grid.columns is None else np.where(cells == ABSENT, ABSENT, grid.columns[cells])
    return Weights.means(grid.size, target.shape, columns, values.astype(dtype, copy=False))


@helper
def _across(twins: np.ndarray, count: int, cell: int, side: int) -> tuple[int, int]:
    """The cell beyond a side of another, or -1, and which of its sides that is."""
    element, place = divmod(cell, count * count)
    j, i = divmod(place, count)
    last = count - 1
    if (j, last - i, last - j, i)[side] > 0:
        return cell + (-count, 1, count, -1)[side], (side + 2) & 3
    twin = twins[element, side]
    if twin < 0:
        return -1, 0
    along, side = last - (i, j, last - i, last - j)[side], twin & 3
    i, j = (along, last, last - along, 0)[side], (0, along, last, last - along)[side]
    return ((twin >> 2) * count + j) * count + i, side


@helper
def _leftness(q: sphere.Vector, start: sphere.Vector, end: sphere.Vector) -> float:
    """Positive where `q` is to the left of the great circle from `start` to `end`."""
    return triple(q, minus(start, q), minus(end, start))


@helper
def _walk_round(twins: np.ndarray, count: int, home: int, corner: int, cells: np.ndarray) -> int:
    """List the cells at a corner, counter-clockwise, and return how many there are: 1 at a mesh's boundary."""
    cell = home
    for n in range(len(cells)):
        cells[n] = cell
        cell, corner = _across(twins, count, cell, (corner - 1) & 3)
        if cell == home:
            return n + 1
        if cell < 0:
            break
    return 1


@helper
def _way_out(q: sphere.Vector, centres: np.ndarray, cells: np.ndarray, n: int) -> int:
    """The side of the polygon to cross towards `q`, or -1 if it holds `q`."""
    side, furthest = -1, 0.0
    for k in range(n):
        leftness = _leftness(q, row(centres, cells[k]), row(centres, cells[(k + 1) % n]))
        if leftness < furthest:
            side, furthest = k, leftness
    # A polygon that isn't convex can hold a point that is to the right of a side. Then it winds round it.
    winding = 0.0
    for k in range(n if side >= 0 else 0):
        a, b = _projected(q, row(centres, cells[k]))[0], _projected(q, row(centres, cells[(k + 1) % n]))[0]
        winding += math.atan2(triple(q, a, b), dot(a, b))
    return -1 if winding > math.pi else side


@helper
def _find_polygon(
    q: sphere.Vector, cell: int, corner: int, centres: np.ndarray, twins: np.ndarray, count: int, cells: np.ndarray
) -> int:
    """List the cells of the polygon that holds `q`, starting from a nearby one, and return their number."""
    for _ in range(_MAX_MOVES):
        n = _walk_round(twins, count, cell, corner, cells)
        side = _way_out(q, centres, cells, n)
        if side < 0:
            break
        for _ in range(side):
            cell, corner = _across(twins, count, cell, (corner - 1) & 3)
        corner = (corner - 1) & 3
    return n


@helper
def _fill_bilinear(q: sphere.Vector, centres: np.ndarray, cells: np.ndarray, out: np.ndarray) -> bool:
    """False, with nothing filled, if the quadrilateral isn't convex."""
    a, b, c, d = row(centres, cells[0]), row(centres, cells[1]), row(centres, cells[2]), row(centres, cells[3])
    if min(_leftness(c, a, b), _leftness(d, b, c), _leftness(a, c, d), _leftness(b, d, a)) <= 0:
        return False
    xi, eta = sphere.invert_bilinear(q, a, b, d, c)
    out[0], out[1] = (1 - xi) * (1 - eta), (1 + xi) * (1 - eta)
    out[3], out[2] = (1 - xi) * (1 + eta), (1 + xi) * (1 + eta)
    return True


@helper
def _projected(q: sphere.Vector, centre: sphere.Vector) -> tuple[sphere.Vector, float]:
    """A centre's offset from `q` on the plane that touches there, and the length of that offset."""
    scale = 1 / dot(q, centre)
    offset = minus((centre[0] * scale, centre[1] * scale, centre[2] * scale), q)
    return offset, math.sqrt(dot(offset, offset))


@helper
def _fill_mean_value(q: sphere.Vector, centres: np.ndarray, cells: np.ndarray, n: int, out: np.ndarray) -> None:
    for k in range(n):
        first, second = row(centres, cells[k]), row(centres, cells[(k + 1) % n])
        (a, a_length), (b, b_length) = _projected(q, first), _projected(q, second)
        if min(a_length, b_length) < 1e-14:
            out[k if a_length < b_length else (k + 1) % n] = 1e200
            return
        # Of the two forms of tan(angle / 2), the one that doesn't cancel. On a side it is all but infinite.
        sine, cosine, both = triple(q, a, b), dot(a, b), a_length * b_length
        on_side = abs(sine) < 1e-15 * math.sqrt(both)
        tangent = sine / (both + cosine) if cosine > 0 else (both - cosine) / (1e-100 if on_side else sine)
        out[k] += tangent / (a_length * dot(q, first))
        out[(k + 1) % n] += tangent / (b_length * dot(q, second))


@kernel
def _weigh(
    points: np.ndarray,
    home: np.ndarray,
    corner: np.ndarray,
    centres: np.ndarray,
    twins: np.ndarray,
    count: int,
    stencils: np.ndarray,
    values: np.ndarray,
) -> None:
    for target in range(len(points)):
        q, cell, cells, out = row(points, target), home[target], stencils[target], values[target]
        n = _find_polygon(q, cell, corner[target], centres, twins, count, cells) if cell >= 0 else 1
        if n == 1:
            cells[0], out[0] = cell, 1.0
        elif n != 4 or not _fill_bilinear(q, centres, cells, out):
            _fill_mean_value(q, centres, cells, n, out)
        total = 0.0
        for k in range(len(cells)):
            cells[k], out[k] = cells[k if k < n else 0], max(out[k], 0.0)
            total += out[k]
        for k in range(len(cells)):
            out[k] /= total
