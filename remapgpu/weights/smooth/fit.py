"""Each cell's stencil of thirteen cells, and how its quadratic follows from their means.

                 far north
     north-west    north    north-east
    far west west   own   east far east
     south-west    south    south-east
                 far south

The engines take five fixed differences of these means: a slope and a curvature along each line of five cells, and a
twist from the diagonal cells. On an even grid those are the quadratic's coefficients, to fourth order for the slopes
and curvatures. On any other grid they are five independent measures of it. So the same differences are taken here of
the stencil's means of each term, and the inverse of that 5 x 5 matrix makes the fit exact for every quadratic: across
panel edges, at a cube's corners, and where the resolution changes.

The engines never need the coefficients, only the quadratic's mean over each overlap. So the inverse is multiplied into
the overlaps' moments here. Each mean then takes five weights, where a least-squares fit would take twelve.
"""

from typing import Any, NamedTuple

import numpy as np

from remapgpu.grids.sphere import dot, row
from remapgpu.runtime import threads
from remapgpu.runtime.jit import helper, kernel
from remapgpu.weights.model import ABSENT, N_TERMS, STENCIL_SIZE
from remapgpu.weights.smooth.shapes import CENTRE, X_AXIS, X_STEP, Y_AXIS, Y_STEP, Shapes, compass_side

# Where each cell stands in a stencil. The nine that touch come first.
OWN, SOUTH, EAST, NORTH, WEST, SOUTH_EAST, NORTH_EAST, NORTH_WEST, SOUTH_WEST = range(9)
FAR_SOUTH, FAR_EAST, FAR_NORTH, FAR_WEST = range(9, STENCIL_SIZE)

# These parts of the higher differences turn the plain slope and curvature into those of the closest quadratic.
_THIRD_IN_SLOPE, _FOURTH_IN_CURVATURE = 11 / 60, 3 / 28
# On an even grid the pivots are 4 and more. A stencil with one this small can't tell the terms apart.
_LEAST_PIVOT = 0.02


class Line(NamedTuple):
    """Differences of the means of five cells in a line."""

    slope: Any
    curvature: Any
    third: Any
    fourth: Any
    outer_rise: Any
    """The smaller in size of the changes from a near cell to the far cell beyond it."""


@helper
def along(far_back: Any, back: Any, own: Any, ahead: Any, far_ahead: Any) -> Line:
    """Every difference is exactly zero where the five values are equal."""
    first_rise, rise_before, rise, last_rise = back - far_back, own - back, ahead - own, far_ahead - ahead
    bend_before, bend, bend_after = rise_before - first_rise, rise - rise_before, last_rise - rise
    third, fourth = bend_after - bend_before, (bend_after + bend_before) - 2 * bend
    slope, curvature = (rise + rise_before) - _THIRD_IN_SLOPE * third, bend - _FOURTH_IN_CURVATURE * fourth
    return Line(slope, curvature, third, fourth, min(abs(first_rise), abs(last_rise)))


@helper
def differences(means: Any) -> tuple[Line, Line, Any]:
    """The lines from west to east and from south to north, and the twist, from the means of a stencil's cells."""
    eastward = along(means[FAR_WEST], means[WEST], means[OWN], means[EAST], means[FAR_EAST])
    northward = along(means[FAR_SOUTH], means[SOUTH], means[OWN], means[NORTH], means[FAR_NORTH])
    return eastward, northward, (means[NORTH_EAST] - means[NORTH_WEST]) - (means[SOUTH_EAST] - means[SOUTH_WEST])


def stencils(neighbours: np.ndarray, counts: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """The stencils of `cells`, as (cell, STENCIL_SIZE).

    `neighbours` is (cell, side) for the whole mesh, and holds the cell across each of the first `counts` sides,
    counter-clockwise, or ABSENT. A line of cells leaves each one by the side opposite that by which it came in.
    """
    found = np.empty((len(cells), STENCIL_SIZE), np.int32)

    def follow(span: slice) -> None:
        some, own = cells[span], found[span]
        own[:, OWN] = some
        for direction in range(4):
            near = neighbours[some, compass_side(direction, counts[some])]
            way_in, count = (neighbours.take(near, axis=0) == some[:, None]).argmax(axis=1), counts[near]
            to_the_left, straight_on = (way_in - (count + 2) // 4) % count, (way_in + count // 2) % count
            own[:, SOUTH + direction] = near
            own[:, SOUTH_EAST + direction] = np.where(near == ABSENT, ABSENT, neighbours[near, to_the_left])
            own[:, FAR_SOUTH + direction] = np.where(near == ABSENT, ABSENT, neighbours[near, straight_on])

    threads.for_spans(follow, len(cells))
    return found


def to_responses(shapes: Shapes, cell_stencils: np.ndarray, starts: np.ndarray, moments: np.ndarray) -> None:
    """Turn rows of moments into the responses to the five differences, in place.

    Each stencil of cells in `shapes` has the rows from its start to the next. They become zero, which leaves the cell
    constant, where the stencil is incomplete or its cells fall into a line.
    """

    def fit_span(span: slice) -> None:
        own_starts = starts[span.start : span.stop + 1].astype(np.int64)
        rows = moments[own_starts[0] : own_starts[-1]]
        exact, scratch = np.zeros(rows.shape), (np.empty((N_TERMS, STENCIL_SIZE)), np.empty((N_TERMS, 2 * N_TERMS)))
        given = cell_stencils[span], own_starts - own_starts[0], rows.astype(np.float64, copy=False)
        _fit(shapes.frames, shapes.integrals, *given, *scratch, exact)
        rows[...] = exact

    threads.for_spans(fit_span, len(cell_stencils))


@helper
def _term_means(own: np.ndarray, other: np.ndarray, integrals: np.ndarray, means: np.ndarray) -> None:
    """The means over another cell of x, y, xy, x^2 and y^2, in the coordinates of the frame `own`.

    Dot products stand in for the projection. They differ from it only at third order, and are defined everywhere.
    """
    x_axis, y_axis = row(own, X_AXIS), row(own, Y_AXIS)
    x, y = dot(x_axis, row(other, CENTRE)), dot(y_axis, row(other, CENTRE))
    a, b = dot(x_axis, row(other, X_STEP)), dot(x_axis, row(other, Y_STEP))
    c, d = dot(y_axis, row(other, X_STEP)), dot(y_axis, row(other, Y_STEP))
    scale = 1 / integrals[0]
    xy, xx, yy = integrals[3] * scale, integrals[4] * scale, integrals[5] * scale
    means[0], means[1] = x, y
    means[2] = x * y + a * c * xx + (a * d + b * c) * xy + b * d * yy
    means[3] = x * x + a * a * xx + 2 * a * b * xy + b * b * yy
    means[4] = y * y + c * c * xx + 2 * c * d * xy + d * d * yy


@helper
def _invert(system: np.ndarray) -> bool:
    """Gauss-Jordan elimination of a matrix beside the identity. False if the matrix is too nearly singular."""
    for pivot in range(N_TERMS):
        best = pivot
        for other in range(pivot + 1, N_TERMS):
            if abs(system[other, pivot]) > abs(system[best, pivot]):
                best = other
        if not abs(system[best, pivot]) > _LEAST_PIVOT:
            return False
        scale = 1 / system[best, pivot]
        for column in range(2 * N_TERMS):
            scaled = system[best, column] * scale
            system[best, column] = system[pivot, column]
            system[pivot, column] = scaled
        for other in range(N_TERMS):
            factor = system[other, pivot] if other != pivot else 0.0
            for column in range(2 * N_TERMS):
                system[other, column] -= factor * system[pivot, column]
    return True


@kernel
def _fit(
    frames: np.ndarray,
    integrals: np.ndarray,
    cell_stencils: np.ndarray,
    starts: np.ndarray,
    moments: np.ndarray,
    means: np.ndarray,
    system: np.ndarray,
    responses: np.ndarray,
) -> None:
    for n in range(len(cell_stencils)):
        own, is_complete = cell_stencils[n, OWN], True
        for place in range(STENCIL_SIZE):
            other = cell_stencils[n, place]
            is_complete &= other != ABSENT
            _term_means(frames[own], frames[other], integrals[other], means[:, place])
        for term in range(N_TERMS):
            eastward, northward, twist = differences(means[term])
            measured = eastward.slope, northward.slope, twist, eastward.curvature, northward.curvature
            for k in range(N_TERMS):
                system[k, term], system[k, N_TERMS + term] = measured[k], k == term
        if is_complete and _invert(system):
            for overlap in range(np.uint64(starts[n]), np.uint64(starts[n + 1])):
                for k in range(N_TERMS):
                    response = 0.0
                    for term in range(N_TERMS):
                        response += moments[overlap, term] * system[term, N_TERMS + k]
                    responses[overlap, k] = response
