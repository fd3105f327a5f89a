"""Catch columns that no atmosphere has, on whatever planet: wrong units, differences, sums and shuffled levels."""

import math

import numpy as np

from remapgpu.engines import ops
from remapgpu.errors import RemapError

_MOST_TIMES_P0 = 5
_SAMPLES = 256
_LEAST_COLUMNS = 24


def check_order(axis: int, field: np.ndarray) -> None:
    """An inversion is local. Where every column turns back at the same level, the levels were shuffled."""
    columns = np.moveaxis(field, axis, -1)
    count = math.prod(columns.shape[:-1])
    if columns.shape[-1] < 3 or count < _LEAST_COLUMNS:
        return
    some = columns[np.unravel_index(np.arange(0, count, count // _LEAST_COLUMNS), columns.shape[:-1])]
    some = some[(np.abs(some) < ops.LEAST_FILL).all(axis=1)]
    rises, falls = (some[:, 1:] > some[:, :-1]).all(axis=0), (some[:, 1:] < some[:, :-1]).all(axis=0)
    if len(some) >= _LEAST_COLUMNS // 2 and rises.any() and falls.any():
        raise RemapError(
            "The source's levels aren't in order: its pressure or height turns back at the same level in every "
            "column, and the level axis has no coordinate that says so. Select the levels in order."
        )


def check_pressures(axis: int, field: np.ndarray, b: np.ndarray, a: np.ndarray, p0: np.ndarray) -> None:
    """For pressure as `a * p0 + b * field`, in Pa. `p0` is 1 where `a` is a pressure itself."""
    if not field.size:
        return
    some = field.flat[:: field.size // _SAMPLES + 1]
    # One negative value may be an undeclared fill. Differences of whole files have coefficients of zero.
    if len(set(some[some < 0])) > 1 or not (b.any() or a.any()):
        raise RemapError(
            "The source's pressures are negative or zero, as in a difference or an anomaly. Go to new levels first, "
            "and then subtract."
        )
    if field.shape[axis] == 1 and b.any() and a.any():
        check_surface(field, a, p0)


def check_surface(surface: np.ndarray, a: np.ndarray, p0: np.ndarray) -> None:
    # The longest axis is the horizontal one, so a time that was joined in other units shows too.
    peaks = np.where(surface < ops.LEAST_FILL, surface, np.float32(0)).max(int(np.argmax(surface.shape)))
    least_peak, highest = float(np.min(peaks, initial=np.inf, where=peaks > 0)), float(peaks.max())
    fixed_part = float(np.max(a * p0, initial=0, where=a * p0 < ops.LEAST_FILL))
    if least_peak < fixed_part:
        raise RemapError(
            f"The surface pressure is at most {least_peak:,.0f} Pa, but the hybrid levels need over "
            f"{fixed_part:,.0f} Pa. Check the units attributes of PS and P0. For a spread, go to new levels first."
        )
    if p0.max() > 1 and highest > _MOST_TIMES_P0 * p0.max():
        raise RemapError(
            f"The surface pressure reaches {highest:,.0f} Pa, but P0 is {p0.max():,.0f} Pa. "
            "Check the units attributes of PS and P0. For a sum, go to new levels first."
        )
