"""The arithmetic that both engines share: the test for fill values, and the missing-value rule.

A value here is one number in a CUDA thread and a vector of rows on the CPU, so nothing branches on it.

Fill values become NaN as they are staged. The plain sum then carries the NaN to every target that it
touches, and only those take the slower way through `tally` and `renormalised`.
"""

from functools import cache
from typing import Any

import numpy as np
from numba import types
from numba.extending import overload

from remapgpu.runtime.jit import cpu_overload, helper

LEAST_FILL = 1e20
_OTHER_FILL = 1e30
# EAMxx's 3.4028236e33, CESM's 1e36 and netCDF's default fill lie in this range. So does what a time mean makes of
# them where only some of its samples were missing, such as 2.8e33. It counts with either sign, for MPAS's -1e34.
_RANGE_OF_FILLS = (1.001e30, 1e37)

NEGLIGIBLE = 1e-12
"""A weight this small is rounding: it makes no target signed, and a missing value under it does no harm."""


@cache
def fill_values(dtype: np.dtype) -> tuple[Any, ...]:
    """What is missing even when undeclared: four exact values, and then the ends of a range.

    The exact ones come in pairs, because doubles may have been through single precision.
    """
    exact = (LEAST_FILL, np.float32(LEAST_FILL), _OTHER_FILL, np.float32(_OTHER_FILL))
    return tuple(np.array([*exact, *_RANGE_OF_FILLS], dtype))


def is_missing(values: Any) -> Any:
    """True where a NumPy or CuPy array holds NaN or a fill value, just as the kernels decide it."""
    # No fill value fits in half precision, and whole numbers have none.
    if values.dtype.kind != "f" or values.dtype.itemsize < 4:
        return values != values
    (*exact, low, high), magnitudes = fill_values(values.dtype), abs(values)
    missing = (values != values) | ((magnitudes >= low) & (magnitudes < high))
    for fill in set(exact):
        missing |= values == fill
    return missing


def least_valid_share(min_valid: float) -> float:
    """A target that is exactly half valid must not turn on the rounding of its weights."""
    return min_valid * (1 - 1e-6)


def where(condition: Any, then: Any, otherwise: Any) -> Any:
    return then if condition else otherwise


@cpu_overload(where)
@overload(where, target="generic", jit_options={"forceinline": True})
def _where_on_numbers(condition: Any, then: Any, otherwise: Any) -> Any:
    return where if isinstance(condition, types.Boolean) else None


@helper
def is_ordinary(value: Any, fills: tuple[Any, ...]) -> Any:
    """False for NaN and for every fill value: one comparison that keeps the exact tests off the fast path."""
    return abs(value) < fills[0]


@helper
def without_fills(value: Any, fills: tuple[Any, ...], nan: Any) -> Any:
    first, second, third, fourth, low, high = fills
    for fill in (first, second, third, fourth):
        value = where(value == fill, nan, value)
    return where((abs(value) >= low) & (abs(value) < high), nan, value)


@helper
def clipped(value: Any, low: Any, high: Any) -> Any:
    """Keeps NaN, which the hardware's min and max would drop."""
    value = where(value < low, low, value)
    return where(value > high, high, value)


@helper
def widened(low: Any, high: Any, value: Any) -> tuple[Any, Any]:
    """The range with `value` in it. NaN leaves it as it is."""
    return min(low, value), max(high, value)


@helper
def tally(so_far: tuple[Any, ...], value: Any, weight: Any, zero: Any) -> tuple[Any, ...]:
    """Add a column to (sum of the valid values, valid weight, missing weight, least, greatest)."""
    total, valid, lost, low, high = so_far
    # A GPU skips an instruction for nothing, where choosing its operand would take another.
    present = value == value
    low, high = widened(low, high, value)
    return (
        where(present, total + weight * value, total),
        where(present, valid + weight, valid),
        where(present, lost, lost + abs(weight)),
        low,
        high,
    )


@helper
def renormalised(so_far: tuple[Any, ...], signed: bool, clips: bool, least_share: Any, tiny: Any, nan: Any) -> Any:
    """A target's value beside missing data. Signed weights can't be renormalised: they may sum to nothing."""
    total, valid, lost, low, high = so_far
    untouched = clipped(total, low, high) if clips else total
    if signed:
        return where(lost > tiny, nan, untouched)
    enough = (valid > tiny) & (valid >= least_share * (valid + lost))
    # A GPU takes a long way round for a division with a zero in it.
    mean = where(enough, total, tiny) / where(enough, valid, tiny)
    return where(lost > tiny, where(enough, clipped(mean, low, high), nan), untouched)
