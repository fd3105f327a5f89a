"""What happens at one point. The CPU loops and the CUDA kernels both call these functions.

An entry is one column of one point's stencil. Arrays are flat, with a step between columns and one between levels.
"""

import math
from typing import Any

import numpy as np

from remapgpu.engines import ops
from remapgpu.runtime.jit import helper
from remapgpu.steps.vertical import arithmetic
from remapgpu.steps.vertical.arithmetic import CELLS, STAGGERED
from remapgpu.weights.model import ABSENT, FALLBACK_WIDTH

CLIPS, HAS_FALLBACK, IS_PAIR = 1, 2, 4


@helper
def _operand(array: Any, steps: Any, n: int) -> Any:
    """As `arithmetic.locate_column` takes one, for an index of (entry, 0, 0, column)."""
    return array, (0, 0, 0, steps[2 * n], steps[2 * n + 1])


@helper
def _bisected(terms: Any, n_levels: int, target: float, fills: Any) -> int:
    """The level that begins the layer which holds the target, if the column is whole and in order."""
    first, last = 0, n_levels - 1
    falls = arithmetic.coordinate(terms, first, fills) > arithmetic.coordinate(terms, last, fills)
    while last - first > 1:
        middle = (first + last) // 2
        if (arithmetic.coordinate(terms, middle, fills) >= target) == falls:
            first = middle
        else:
            last = middle
    return first


@helper
def locate_point(
    point: int,
    stencils: Any,
    arrays: Any,
    steps: Any,
    target: float,
    n_levels: int,
    flags: int,
    places: Any,
    fills: Any,
) -> None:
    """Write the place of the point's level in each column of its stencil. `arrays` are those of a `Coordinate`."""
    entry_starts, column_starts, columns = stencils
    field, offset, scale, limits = arrays
    is_plain, level = n_levels > 1 and flags & (STAGGERED | CELLS) == 0, 0
    for entry in range(entry_starts[point], entry_starts[point + 1]):
        column = np.int64(columns[column_starts[point] + entry - entry_starts[point]])
        places[entry] = math.nan
        if column == ABSENT:
            continue
        terms = (
            (field, column * steps[0], steps[1]),
            (offset, column * steps[2], steps[3]),
            (scale, column * steps[4], steps[5]),
        )
        is_found = False
        # The level is nearly always in the same layer as in the last column.
        for attempt in range(2 if is_plain else 0):
            if attempt:
                level = _bisected(terms, n_levels, target, fills)
            near, far = arithmetic.coordinate(terms, level, fills), arithmetic.coordinate(terms, level + 1, fills)
            if near > far and near >= target >= far:
                places[entry], is_found = level + arithmetic.share_of_layer(target, near, far, flags), True
            elif far > near and far >= target >= near:
                places[entry], is_found = level + 1 - arithmetic.share_of_layer(target, far, near, flags), True
            if is_found:
                break
        if not is_found:
            # The walk up the whole column has the rules for its ends.
            operands = (
                _operand(field, steps, 0),
                _operand(offset, steps, 1),
                _operand(scale, steps, 2),
                _operand(limits, steps, 3),
                (places, (1, 0, 0, 0, 0)),
            )
            arithmetic.locate_column((entry, 0, 0, column), operands, n_levels, 1, (target, 0.0), (0,), flags, fills)


@helper
def _sampled(values: Any, start: int, level_step: int, place: float, last_level: int, rule: Any) -> float:
    least_share, fills = rule
    near, far, weight = arithmetic.split(place, last_level)
    first, second = values[np.uint64(start + near * level_step)], values[np.uint64(start + far * level_step)]
    if ops.is_ordinary(abs(first) + abs(second), fills):
        return arithmetic.blend(np.float64(first), np.float64(second), weight)
    return arithmetic.blend_beside_missing(np.float64(first), np.float64(second), weight, least_share, fills, math.nan)


@helper
def _value(fields: Any, steps: Any, column: Any, place: float, last_level: int, flags: int, rule: Any) -> float:
    """A scalar's value, or one Cartesian component of a vector's."""
    if column == ABSENT:
        return math.nan
    east, north, east_shares, north_shares = fields
    value = _sampled(east, column * steps[0], steps[1], place, last_level, rule)
    if flags & IS_PAIR:
        other = _sampled(north, column * steps[2], steps[3], place, last_level, rule)
        return east_shares[column] * value + north_shares[column] * other
    return value


@helper
def weigh_point(
    point: int,
    stencils: Any,
    weights: Any,
    fields: Any,
    steps: Any,
    places: Any,
    last_level: int,
    flags: int,
    rule: Any,
) -> float:
    """The point's value. `rule` is the least valid share, and the fill values."""
    entry_starts, column_starts, columns = stencils
    usual, fallback_places, fallback = weights
    first, shift = entry_starts[point], column_starts[point] - entry_starts[point]
    so_far, is_signed, has_gap = (0.0, 0.0, 0.0, math.inf, -math.inf), False, False
    for entry in range(first, entry_starts[point + 1]):
        value = _value(fields, steps, np.int64(columns[shift + entry]), places[entry], last_level, flags, rule)
        so_far = ops.tally(so_far, value, usual[entry], 0.0)
        is_signed, has_gap = is_signed or usual[entry] < -ops.NEGLIGIBLE, has_gap or math.isnan(value)
    if has_gap and flags & HAS_FALLBACK:
        so_far, is_signed = (0.0, 0.0, 0.0, math.inf, -math.inf), False
        for n in range(point * FALLBACK_WIDTH, (point + 1) * FALLBACK_WIDTH):
            entry = first + np.int64(fallback_places[n])
            value = _value(fields, steps, np.int64(columns[shift + entry]), places[entry], last_level, flags, rule)
            so_far = ops.tally(so_far, value, fallback[n], 0.0)
    return ops.renormalised(so_far, is_signed, flags & CLIPS != 0, rule[0], ops.NEGLIGIBLE, math.nan)
