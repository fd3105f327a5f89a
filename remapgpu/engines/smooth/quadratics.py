"""Fit a cell's quadratic, limit it, and take its mean over each overlap.

The limiter scales the whole quadratic down, towards the cell's mean, until its mean over every overlap is within the
cell's bounds. The bounds are the range of the nine cells that touch, widened by some slack where the field is smooth,
and never beyond the range of the row. Without the slack every crest and trough would be flattened.

Beside a step there is no slack, so nothing rings. Each of its two measures is zero there:

- The curvature, less a part of the third and fourth differences. Where a line of cells runs from a step onto level
  ground, those are together at least twice the curvature. Over a smooth crest they are of a higher order.
- The least change from a near cell to the far cell beyond it. In some direction both are on level ground. This measure
  admits crests that are too narrow for the first, and the first admits those that run along a line of cells.

Cells that come from nodes take their element's slack instead. Their means have already spread a step over two or three
cells, which these measures would take for a smooth slope.

Every step is continuous in the values, so two engines, or two precisions, differ only by rounding.
"""

from typing import Any, NamedTuple

import numpy as np

from remapgpu.engines import ops
from remapgpu.engines.smooth import slots
from remapgpu.runtime.jit import helper
from remapgpu.weights.model import N_TERMS, STENCIL_SIZE
from remapgpu.weights.smooth.fit import OWN, Line, differences

# With 0.6, a disc rang by 0.4% of its height.
_ROUGHNESS = 0.75
# Short of 1 by more than single precision's rounding can make up, so that the results need no clip.
_SAFETY = 1 - 4e-6
# A smaller factor might be a denormal number, which has too few digits to be safe.
_LEAST_FACTOR = 1e-30


FIRST_SLOT, END_OF_OVERLAPS, END_OF_PROBES, FIRST_RESPONSE, ELEMENT_SLACK = range(STENCIL_SIZE, STENCIL_SIZE + 5)
"""The places that follow a stencil's. The overlaps in this tile have slots, and other probes follow in name only."""
N_PLACES = 20
"""Rounded up to whole fours."""


class Quadratics(NamedTuple):
    """Those of one tile or of all. Neighbours store their entries in turn, four at a time, for a warp's sake."""

    places: Any
    """N_PLACES each, all counted from the start of their tile."""
    responses: Any
    """Those of each one's probes, with zeros up to a multiple of four probes."""


class QuadraticStarts(NamedTuple):
    """Where each tile begins in `Quadratics`."""

    numbers: Any
    """Multiples of the interleave."""
    counts: Any
    """How many quadratics each tile really has."""
    responses: Any


class RowRange(NamedTuple):
    """The least and the greatest finite value in each whole row."""

    low: Any
    high: Any


@helper
def first_entry(number: Any, size: int, interleave: int) -> Any:
    """Where a quadratic's `size` entries begin."""
    lane = np.int64(number) & interleave - 1
    return (np.int64(number) - lane) * size + 4 * lane


@helper
def nth_entry(first: Any, k: Any, interleave: int) -> Any:
    return first + (k & -4) * interleave + (k & 3)


@helper
def _twenty(memory: Any, array: Any, first: Any, interleave: int) -> Any:
    step = 4 * interleave
    twelve = (
        slots.four(memory, array, first)
        + slots.four(memory, array, first + step)
        + slots.four(memory, array, first + 2 * step)
    )
    return twelve + slots.four(memory, array, first + 3 * step) + slots.four(memory, array, first + 4 * step)


@helper
def _weighted(weights: Any, five: Any) -> Any:
    return (
        weights[0] * five[0] + weights[1] * five[1] + weights[2] * five[2] + weights[3] * five[3] + weights[4] * five[4]
    )


@helper
def _read_four(memory: Any, four: Any) -> Any:
    return (
        slots.read(memory, four[0]),
        slots.read(memory, four[1]),
        slots.read(memory, four[2]),
        slots.read(memory, four[3]),
    )


@helper
def smooth_slack(curvature: Any, roughness: Any) -> Any:
    return max(curvature - _ROUGHNESS * roughness, 0.0)


@helper
def widened_bounds(low: Any, high: Any, slack: Any, row_range: RowRange) -> tuple[Any, Any]:
    return max(low - slack, row_range.low), min(high + slack, row_range.high)


@helper
def _slack(eastward: Line, northward: Line) -> Any:
    roughness = max(abs(eastward.third) + abs(eastward.fourth), abs(northward.third) + abs(northward.fourth))
    slack = smooth_slack(max(abs(eastward.curvature), abs(northward.curvature)), roughness)
    return max(slack, min(eastward.outer_rise, northward.outer_rise))


@helper
def _four_changes(memory: Any, quadratics: Quadratics, at: Any, interleave: int, measured: Any) -> Any:
    """By how much the quadratic's means over four probes differ from the cell's."""
    weights = _twenty(memory, quadratics.responses, at, interleave)
    return (
        _weighted(weights[:5], measured),
        _weighted(weights[5:10], measured),
        _weighted(weights[10:15], measured),
        _weighted(weights[15:], measured),
    )


@helper
def _with_four(fall: Any, rise: Any, four: Any) -> tuple[Any, Any]:
    fall = min(fall, min(min(four[0], four[1]), min(four[2], four[3])))
    return fall, max(rise, max(max(four[0], four[1]), max(four[2], four[3])))


@helper
def _write_four(memory: Any, first: Any, end: Any, four: Any) -> None:
    """Those of them whose slots come before the `end`."""
    if first < end:
        slots.write(memory, first, four[0])
    if slots.advanced(first, 1) < end:
        slots.write(memory, slots.advanced(first, 1), four[1])
    if slots.advanced(first, 2) < end:
        slots.write(memory, slots.advanced(first, 2), four[2])
    if slots.advanced(first, 3) < end:
        slots.write(memory, slots.advanced(first, 3), four[3])


@helper
def _limited(own: Any, factor: Any, change: Any) -> Any:
    return ops.where(factor > _LEAST_FACTOR, own + factor * change, own)


@helper
def _four_limited(own: Any, factor: Any, four: Any) -> Any:
    return (
        _limited(own, factor, four[0]),
        _limited(own, factor, four[1]),
        _limited(own, factor, four[2]),
        _limited(own, factor, four[3]),
    )


@helper
def fill_overlaps(
    memory: Any,
    quadratics: Quadratics,
    number: Any,
    interleave: int,
    has_elements: bool,
    row_range: RowRange,
    tiny: Any,
) -> None:
    """Write the means over the overlaps of a tile's `number`th quadratic into their slots.

    `tiny` is the least normal number.
    """
    places = _twenty(memory, quadratics.places, first_entry(number, N_PLACES, interleave), interleave)
    twelve = _read_four(memory, places[:4]) + _read_four(memory, places[4:8]) + _read_four(memory, places[8:12])
    means, own = twelve + (slots.read(memory, places[12]),), twelve[OWN]  # noqa: RUF005
    eastward, northward, twist = differences(means)
    low = high = own
    for touching in means[1:9]:
        low, high = ops.widened(low, high, touching)
    slack = slots.read(memory, places[ELEMENT_SLACK]) if has_elements else _slack(eastward, northward)
    low, high = widened_bounds(low, high, slack, row_range)

    measured = eastward.slope, northward.slope, twist, eastward.curvature, northward.curvature
    first_slot, end_of_overlaps, end_of_probes = places[FIRST_SLOT], places[END_OF_OVERLAPS], places[END_OF_PROBES]
    at, step = places[FIRST_RESPONSE], 4 * N_TERMS * interleave

    # Overlaps in other tiles are tried too, so that every tile finds the same factor. The first eight changes wait for
    # it in registers, and any others in their slots.
    first_four = second_four = _four_changes(memory, quadratics, at, interleave, measured)
    # This is NaN if the stencil holds a missing value or an infinity, since every change depends on all of it.
    nothing = 0.0 * first_four[0]
    fall, rise = _with_four(nothing - tiny, nothing + tiny, first_four)
    fifth_slot, ninth_slot = slots.advanced(first_slot, 4), slots.advanced(first_slot, 8)
    if fifth_slot < end_of_probes:
        at = slots.advanced(at, step)
        second_four = _four_changes(memory, quadratics, at, interleave, measured)
        fall, rise = _with_four(fall, rise, second_four)
    slot = ninth_slot
    while slot < end_of_probes:
        at = slots.advanced(at, step)
        four = _four_changes(memory, quadratics, at, interleave, measured)
        fall, rise = _with_four(fall, rise, four)
        _write_four(memory, slot, end_of_overlaps, four)
        slot = slots.advanced(slot, 4)

    factor = min(_SAFETY * min((high - own) / rise, (low - own) / fall), 1.0) + nothing
    _write_four(memory, first_slot, end_of_overlaps, _four_limited(own, factor, first_four))
    if fifth_slot < end_of_overlaps:
        _write_four(memory, fifth_slot, end_of_overlaps, _four_limited(own, factor, second_four))
    slot = ninth_slot
    while slot < end_of_overlaps:
        slots.write(memory, slot, _limited(own, factor, slots.read(memory, slot)))
        slot = slots.advanced(slot, 1)
