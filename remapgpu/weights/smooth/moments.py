"""The mean of each of a cell's five terms over each of its overlaps with the target.

An overlap's moment is its share of the term's integral on the cell's plane, divided by its share of the cell's true
area. Weighted by area, the moments of a cell's overlaps then sum to zero, however the target cuts the cell. That is why
the method conserves, whatever the limiter does to the coefficients.
"""

import numpy as np

from remapgpu.runtime.jit import kernel
from remapgpu.weights.model import N_TERMS
from remapgpu.weights.smooth.shapes import Shapes

# Less of a cell than this outside its overlaps is rounding.
_UNCOVERED = 1e-9
# A cell with more overlaps than this is tried on the 16 rows of `enclosing`, which are slightly stricter.
MOST_PROBES = 24
# Leaves room for the slight error in the moments of an overlap with a curved side.
_MARGIN = 1.002


def of_overlaps(
    shapes: Shapes, cell_areas: np.ndarray, starts: np.ndarray, areas: np.ndarray, integrals: np.ndarray
) -> np.ndarray:
    """The moments, as (overlap, N_TERMS).

    The overlaps are listed cell by cell from `starts`, and those of one cell must not overlap each other. `areas` are
    their true areas, and `integrals` their `shapes.Integrals`, which `shapes.with_side` adds up.
    """
    moments = np.empty((len(areas), N_TERMS))
    _normalise(shapes.integrals, shapes.stretches, cell_areas, starts.astype(np.int64), areas, integrals, moments)
    return moments


def enclosing(shapes: Shapes) -> np.ndarray:
    """(cell, 16, N_TERMS): moments between which those of any part of each cell lie.

    From -1 to 1, the parabola (x, x^2) stays inside the trapezium that its tangents at -1, 0 and 1 make with its chord.
    """
    along = np.array([-1, -0.5, 0.5, 1])
    x, y = np.repeat(along, 4), np.tile(along, 4)
    corners = np.stack([x, y, x * y, 2 * np.abs(x) - 1, 2 * np.abs(y) - 1], axis=-1)
    means = shapes.integrals[:, None, 1:] / shapes.integrals[:, None, :1]
    return (corners - means) * (_MARGIN * shapes.stretches[:, None, None])


@kernel
def _normalise(
    wholes: np.ndarray,
    stretches: np.ndarray,
    cell_areas: np.ndarray,
    starts: np.ndarray,
    areas: np.ndarray,
    integrals: np.ndarray,
    moments: np.ndarray,
) -> None:
    for cell in range(len(cell_areas)):
        overlaps, scale = range(starts[cell], starts[cell + 1]), cell_areas[cell] / wholes[cell, 0]
        for term in range(N_TERMS):
            mean, covered, left = wholes[cell, term + 1] / wholes[cell, 0], 0.0, 0.0
            for n in overlaps:
                moment = (integrals[n, term + 1] - mean * integrals[n, 0]) * scale / areas[n]
                # Only a sliver's moment can be this large, where it is one rounding error divided by another.
                moments[n, term] = moment if abs(moment) < 1.5 * stretches[cell] else 0.0
                covered, left = covered + areas[n], left + areas[n] * moments[n, term]
            if covered >= (1 - _UNCOVERED) * cell_areas[cell]:
                # Whatever rounding has left of the sum is taken from all the overlaps alike.
                for n in overlaps:
                    moments[n, term] = moments[n, term] - left / covered if len(overlaps) > 1 else 0.0
