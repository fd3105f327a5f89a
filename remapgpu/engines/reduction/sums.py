"""From a tile's columns to the means over its pieces, and from those to the targets' means.

A value is a vector of rows, so nothing branches on a single row. The running sums serve both engines, and the means of
pieces the GPU.
"""

from typing import Any, NamedTuple

import numpy as np

from remapgpu.engines import ops
from remapgpu.engines.cpu import lanes
from remapgpu.engines.reduction.pieces import BUNDLE
from remapgpu.engines.smooth import slots
from remapgpu.runtime.jit import helper

PARTS = 5
"""Those of a running sum."""


class Terms(NamedTuple):
    """The two arrays of `Pieces` that have these names, in the form that `slots.four` reads."""

    places: Any
    weights: Any


@helper
def _four_values(memory: Any, places: Any, zero: Any) -> Any:
    return (
        lanes.converted(slots.read(memory, places[0]), zero),
        lanes.converted(slots.read(memory, places[1]), zero),
        lanes.converted(slots.read(memory, places[2]), zero),
        lanes.converted(slots.read(memory, places[3]), zero),
    )


@helper
def plain_mean(memory: Any, terms: Terms, first: Any, end: Any, zero: Any, is_wider: bool) -> Any:
    """A piece's mean in the type of `zero`. It is NaN beside a gap, and may be beside an infinity.

    Unless that type `is_wider` than the slots', it is taken as `Operation.MEAN` defines it, so that it stays in range.
    """
    base = lanes.converted(slots.read(memory, slots.four(memory, terms.places, first)[0]), zero)
    total, at = zero, first
    while at < end:
        one, two, three, four = _four_values(memory, slots.four(memory, terms.places, at), zero)
        if not is_wider:
            one, two, three, four = one - base, two - base, three - base, four - base
        weights = slots.four(memory, terms.weights, at)
        # Each bundle is summed by itself, so that it need not wait for the last.
        total = total + (weights[0] * one + weights[1] * two + weights[2] * three + weights[3] * four)
        at = slots.advanced(at, BUNDLE)
    return total if is_wider else total + base


@helper
def mean_beside_gaps(memory: Any, terms: Terms, first: Any, end: Any, plain: Any, zero: Any) -> tuple[Any, Any]:
    """The mean of a piece's valid values, and their share of its weight. Rows with a plain mean keep that."""
    so_far, at = no_pieces(zero), first
    while at < end:
        places, weights = slots.four(memory, terms.places, at), slots.four(memory, terms.weights, at)
        for n in range(BUNDLE):
            # No weight times an infinity would be NaN.
            if weights[n] > 0:
                so_far = ops.tally(
                    so_far, lanes.converted(slots.read(memory, places[n]), zero), zero + weights[n], zero
                )
        at = slots.advanced(at, BUNDLE)
    total, valid, lost, low, high = so_far
    share = ops.where(lost > 0.0, ops.where(valid > ops.NEGLIGIBLE, valid, zero), zero + 1.0)
    mean = ops.clipped(total / ops.where(share > 0.0, share, zero + 1.0), low, high)
    return ops.where(plain == plain, plain, mean), share


@helper
def no_pieces(zero: Any) -> Any:
    """A running sum has the parts of an `ops.tally`."""
    return zero, zero, zero, zero + np.inf, zero - np.inf


@helper
def with_piece(so_far: Any, mean: Any, weight: Any) -> Any:
    total, valid, lost, low, high = so_far
    low, high = ops.widened(low, high, mean)
    return total + weight * mean, valid + weight, lost, low, high


@helper
def with_partial_piece(so_far: Any, mean: Any, weight: Any, share: Any) -> Any:
    """Like `with_piece`, for the results of `mean_beside_gaps`. A row with no share has no mean."""
    (total, valid, lost, low, high), counts = with_piece(so_far, mean, weight * share), share > 0.0
    low, high = ops.where(counts, low, so_far[3]), ops.where(counts, high, so_far[4])
    return ops.where(counts, total, so_far[0]), valid, lost + weight * (1.0 - share), low, high


@helper
def joined(one: Any, two: Any) -> Any:
    return one[0] + two[0], one[1] + two[1], one[2] + two[2], min(one[3], two[3]), max(one[4], two[4])


@helper
def target_mean(so_far: Any, absent_weight: Any, zero_weight: Any, clips: bool, least_share: Any, zero: Any) -> Any:
    """A target's result by the missing-value rule, once all its pieces are in `so_far`."""
    if zero_weight > ops.NEGLIGIBLE:
        so_far = with_piece(so_far, zero, zero_weight)
    total, valid, lost, low, high = so_far
    tally = total, valid, lost + absent_weight, low, high
    return ops.renormalised(tally, False, clips, least_share, zero + ops.NEGLIGIBLE, np.nan)
