"""Fit a cell's quadratic, limit it, and take its mean over each overlap.

The limiter scales the whole quadratic down, towards the cell's mean, until its mean over every overlap is within the
cell's bounds. The bounds are the range of the nine cells that touch, widened by some slack where the field is smooth,
and never beyond the range of the row. Without the slack every crest and trough would be flattened.

Beside a step there is no slack, so nothing rings. Each of its two measures is zero there:

- The curvature, less a part of the third and fourth differences. Where a line of cells runs from a step onto level
  ground, those are together at least twice the curvature. Over a smooth crest they are of a higher order.
- The least change from a near cell to the far cell beyond it. In some direction both are on level ground. This measure
  admits crests that are too narrow for the first, and the first admits those that run along a line of cells.

Every step is continuous in the values, so two engines, or two precisions, differ only by rounding.
"""

from typing import Any, NamedTuple

import numpy as np

from remapgpu.engines import ops
from remapgpu.engines.smooth import slots
from remapgpu.runtime.jit import helper
from remapgpu.weights.model import N_TERMS, STENCIL_SIZE
from remapgpu.weights.smooth.fit import OWN, differences

# With 0.6, a disc rang by 0.4% of its height.
_ROUGHNESS = 0.75
# Short of 1 by more than single precision's rounding can make up, so that the results need no clip.
_SAFETY = 1 - 4e-6
# A smaller factor might be a denormal number, which has too few digits to be safe.
_LEAST_FACTOR = 1e-30


class Quadratics(NamedTuple):
    """Those of all the tiles. Neighbours store their entries in turn, as the groups of `Tiles` do."""

    starts: Any
    ends: Any
    """Each tile's quadratics, which begin at a multiple of the interleave."""
    stencils: Any
    """STENCIL_SIZE slots each."""
    operators: Any
    """N_TERMS x N_TERMS numbers each."""
    counts: Any
    """Three each: the slot of the first overlap, the overlaps in this tile, and those with the other probes."""
    firsts: Any
    """Where each one's moments begin."""
    moments: Any


class RowRange(NamedTuple):
    """The least and the greatest finite value in each whole row."""

    low: Any
    high: Any


@helper
def place(number: Any, size: int, interleave: int) -> Any:
    """Where the first is of a quadratic's `size` entries. The rest follow, `interleave` apart."""
    lane = np.int64(number) & interleave - 1
    return (np.int64(number) - lane) * size + lane


@helper
def _at(array: Any, first: Any, k: int, interleave: int) -> Any:
    # An unsigned index is spared Numba's test for a negative one.
    return array[np.uint64(first + k * interleave)]


@helper
def _weighted(array: Any, first: Any, interleave: int, five: Any) -> Any:
    """The sum of five values, each times the next entry of `array`."""
    total = _at(array, first, 0, interleave) * five[0] + _at(array, first, 1, interleave) * five[1]
    total = total + _at(array, first, 2, interleave) * five[2] + _at(array, first, 3, interleave) * five[3]
    return total + _at(array, first, 4, interleave) * five[4]


@helper
def _four_means(memory: Any, stencils: Any, first: Any, k: int, interleave: int) -> Any:
    return (
        slots.read(memory, _at(stencils, first, k, interleave)),
        slots.read(memory, _at(stencils, first, k + 1, interleave)),
        slots.read(memory, _at(stencils, first, k + 2, interleave)),
        slots.read(memory, _at(stencils, first, k + 3, interleave)),
    )


@helper
def smooth_slack(curvature: Any, roughness: Any) -> Any:
    return max(curvature - _ROUGHNESS * roughness, 0.0)


@helper
def widened_bounds(low: Any, high: Any, slack: Any, row_range: RowRange) -> tuple[Any, Any]:
    return max(low - slack, row_range.low), min(high + slack, row_range.high)


@helper
def _bounds(means: Any, eastward: Any, northward: Any, row_range: RowRange) -> tuple[Any, Any]:
    low = high = means[OWN]
    for touching in means[1:9]:
        low, high = ops.widened(low, high, touching)
    roughness = max(abs(eastward.third) + abs(eastward.fourth), abs(northward.third) + abs(northward.fourth))
    slack = smooth_slack(max(abs(eastward.curvature), abs(northward.curvature)), roughness)
    return widened_bounds(low, high, max(slack, min(eastward.outer_rise, northward.outer_rise)), row_range)


@helper
def fill_overlaps(
    memory: Any, quadratics: Quadratics, number: Any, interleave: int, row_range: RowRange, tiny: Any
) -> None:
    """Write the means of one cell's overlaps into their slots. `tiny` is the least normal number."""
    at, stencils = place(number, STENCIL_SIZE, interleave), quadratics.stencils
    own = slots.read(memory, _at(stencils, at, OWN, interleave))
    sides, diagonals = (
        _four_means(memory, stencils, at, 1, interleave),
        _four_means(memory, stencils, at, 5, interleave),
    )
    means = (own,) + sides + diagonals + _four_means(memory, stencils, at, 9, interleave)  # noqa: RUF005
    eastward, northward, twist = differences(means)
    low, high = _bounds(means, eastward, northward, row_range)

    measured = eastward.slope, northward.slope, twist, eastward.curvature, northward.curvature
    at, step, operators = place(number, N_TERMS * N_TERMS, interleave), N_TERMS * interleave, quadratics.operators
    coefficients = (
        _weighted(operators, at, interleave, measured),
        _weighted(operators, at + step, interleave, measured),
        _weighted(operators, at + 2 * step, interleave, measured),
        _weighted(operators, at + 3 * step, interleave, measured),
        _weighted(operators, at + 4 * step, interleave, measured),
    )

    # Overlaps in other tiles are tried too, so that every tile finds the same factor.
    at, counts = place(number, 3, interleave), quadratics.counts
    first_slot, n_overlaps, n_probes = (
        _at(counts, at, 0, interleave),
        _at(counts, at, 1, interleave),
        _at(counts, at, 2, interleave),
    )
    # This is NaN if the stencil holds a missing value or an infinity, since every coefficient depends on all of it.
    nothing = 0.0 * coefficients[0]
    fall, rise, at = nothing - tiny, nothing + tiny, quadratics.firsts[np.uint64(number)]
    slot, end_of_overlaps, end = (
        first_slot,
        slots.advanced(first_slot, n_overlaps),
        slots.advanced(first_slot, n_probes),
    )
    while slot < end:
        change = _weighted(quadratics.moments, at, interleave, coefficients)
        fall, rise = ops.widened(fall, rise, change)
        if slot < end_of_overlaps:
            slots.write(memory, slot, change)
        slot, at = slots.advanced(slot, 1), at + step

    factor = min(_SAFETY * min((high - own) / rise, (low - own) / fall), 1.0)
    is_fitted, slot = (factor + nothing) > _LEAST_FACTOR, first_slot
    while slot < end_of_overlaps:
        slots.write(memory, slot, ops.where(is_fitted, own + factor * slots.read(memory, slot), own))
        slot = slots.advanced(slot, 1)
