"""What happens in one column. The CPU loops and the CUDA kernels both call these functions."""

import math
from typing import Any

import numpy as np

from remapgpu.engines import ops
from remapgpu.engines.ops import where
from remapgpu.runtime.jit import helper

LOG, STAGGERED, CELLS, HOLD, EXTEND, HAS_GROUND, HAS_LID, HYBRID = (1 << bit for bit in range(8))
"""The flags of a search. `Search` says what they mean."""

# A target this share of a layer beyond the end of a column is on its end: single precision can't tell.
_ROUNDING = 1e-5
# Ten terms are exact to the last digit this far, which is a layer whose pressures differ by 40%.
_SERIES_REACH = 0.17


@helper
def offset(index: Any, steps: Any) -> Any:
    return index[0] * steps[0] + index[1] * steps[1] + index[2] * steps[2] + index[3] * steps[3]


@helper
def _column(operand: Any, index: Any) -> Any:
    """The (flat array, start, step between levels) of one column of an operand."""
    array, steps = operand
    return array, offset(index, steps), steps[4]


@helper
def _at(column: Any, level: int) -> Any:
    return column[0][np.uint64(column[1] + level * column[2])]


@helper
def coordinate(terms: Any, level: int, fills: Any) -> float:
    value = _at(terms[0], level)
    if not ops.is_ordinary(value, fills):
        return math.nan
    return _at(terms[1], level) + _at(terms[2], level) * np.float64(value)


@helper
def _atanh(z: float) -> float:
    """Half of log((1 + z) / (1 - z)). The series needs no library call, and in pairs its terms overlap."""
    s = z * z
    s2 = s * s
    s4 = s2 * s2
    low = (1 + s * (1 / 3)) + s2 * (1 / 5 + s * (1 / 7))
    middle = (1 / 9 + s * (1 / 11)) + s2 * (1 / 13 + s * (1 / 15))
    return z * (low + s4 * (middle + s4 * (1 / 17 + s * (1 / 19))))


@helper
def share_of_layer(target: float, below: float, above: float, flags: int) -> float:
    """How far up a layer the target lies. A layer of no thickness has no slope to extend."""
    if below == above:
        return 0.0 if target == below else -math.inf if target > below else math.inf
    if flags & LOG and above > 0:
        part, whole = (target - below) / (target + below), (above - below) / (above + below)
        if max(abs(part), abs(whole)) < _SERIES_REACH:
            return _atanh(part) / _atanh(whole)
        # LLVM would call a plain log ahead of the test, needed or not.
        return math.log1p((target - below) / below) / math.log1p((above - below) / below)
    return (target - below) / (above - below)


@helper
def _is_enclosed(target: float, below: float, above: float, limits: Any, flags: int) -> bool:
    """Whether a target beyond an outer layer is still between the ground and the lid, and they are next to it.

    In a whole column they are less than the layer's depth away. Further off, some levels have been left out.
    """
    ground, lid = max(_at(limits, 0), _at(limits, 1)), min(_at(limits, 0), _at(limits, 1))
    reach = 1.5 * (below - above)
    if target > below:
        return flags & HAS_GROUND != 0 and target <= ground <= below + reach
    return flags & HAS_LID != 0 and target >= lid >= above - reach


@helper
def unravelled(number: Any, shape: Any) -> Any:
    rest, last = number // shape[3], number % shape[3]
    rest, third = rest // shape[2], rest % shape[2]
    return rest // shape[1], rest % shape[1], third, last


@helper
def locate_column(
    index: Any, operands: Any, n_levels: int, n_targets: int, targets: Any, slots: Any, flags: int, fills: Any
) -> None:
    """Walk up one column and up the targets together, writing the place of target n to level `slots[n]`.

    The coordinate is offset + scale * field. It falls with height, as the targets do: heights come negated.
    After the targets come their slopes, which for hybrid ones are multiplied by the surface pressure.
    """
    terms = _column(operands[0], index), _column(operands[1], index), _column(operands[2], index)
    limits = _column(operands[3], index)
    places, start, stride = _column(operands[4], index)

    first, last = 0, n_levels - 1
    while first < last and math.isnan(coordinate(terms, first, fills)):
        first += 1
    while first < last and math.isnan(coordinate(terms, last, fills)):
        last -= 1
    rising = coordinate(terms, first, fills) >= coordinate(terms, last, fills)
    bottom, up = (first, 1) if rising else (last, -1)
    staggered, inset = 1 if flags & STAGGERED else 0, 0.5 if flags & CELLS else 0.0
    origin, layers = bottom + (0 if rising else staggered), last - first + staggered
    extends = flags & EXTEND != 0 and last - first == n_levels - 1

    least = below = coordinate(terms, bottom, fills)
    surface = _at(limits, 0) if flags & HYBRID else 0.0
    n, target, has_gap = 0, targets[0] + targets[n_targets] * surface, not ops.is_ordinary(surface, fills)
    for layer in range(max(layers, 1)):
        value = coordinate(terms, bottom + up * min(layer + 1, last - first), fills)
        has_gap |= math.isnan(value)
        above = (least + min(least, value)) / 2 if staggered else min(least, value)
        least = min(least, value)
        reach = above if layer < layers - 1 else -math.inf
        while target >= reach:
            # Far outside the column, only an extension needs to know how far.
            is_far = not extends and abs(2 * target - below - above) > 2 * (below - above)
            fraction = share_of_layer(target, below, above, 0 if is_far else flags)
            height = layer + fraction
            if not extends or math.isinf(fraction):
                height = min(max(height, inset), layers - inset)
            is_outside = abs(fraction - 0.5) > 0.5 + _ROUNDING and flags & (HOLD | EXTEND) == 0
            if is_outside and not _is_enclosed(target, below, above, limits, flags):
                height = math.nan
            places[np.uint64(start + slots[np.uint64(n)] * stride)] = origin + up * height - inset
            n += 1
            target = targets[np.uint64(n)] + targets[np.uint64(n_targets + n)] * surface if n < n_targets else math.nan
        below = above
    if has_gap:
        for n in range(n_targets):
            places[start + n * stride] = math.nan


@helper
def split(place: Any, last_level: Any) -> tuple[Any, Any, float]:
    """Two levels and the second one's weight, which is 0 on a level and negative beyond the ends."""
    near = np.int32(where(place > 0, where(place < last_level, place, np.float64(last_level)), 0.0))
    if near < last_level:
        return near, np.int32(near + 1), place - near
    before: Any = max(near - 1, 0)
    return near, np.int32(before), near - place


@helper
def blend(near: Any, far: Any, weight: Any) -> Any:
    return near + weight * (far - near)


@helper
def blend_beside_missing(near: Any, far: Any, weight: Any, least_share: Any, fills: Any, nan: Any) -> Any:
    """The horizontal rule, on two values: one stands for both if it has enough of the weight."""
    near, far = ops.without_fills(near, fills, nan), ops.without_fills(far, fills, nan)
    near_alone = where((weight > 0) & (weight + least_share < 1), near, nan)
    far_alone = where((weight > 0) & (weight >= least_share), far, nan)
    mixed = where(far == far, where(near == near, blend(near, far, weight), far_alone), near_alone)
    return where(weight == 0, near, mixed)
