"""Catch pressures that no atmosphere has, on whatever planet: wrong units, differences and sums."""

import numpy as np

from remapgpu.engines import ops
from remapgpu.errors import RemapError

_MOST_TIMES_P0 = 5
_SAMPLES = 256


def check(axis: int, field: np.ndarray, b: np.ndarray, a: np.ndarray, p0: np.ndarray) -> None:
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
        _check_surface(field, a, p0)


def _check_surface(surface: np.ndarray, a: np.ndarray, p0: np.ndarray) -> None:
    highest = float(surface.max(initial=0, where=surface < ops.LEAST_FILL))
    fixed_part = float(np.max(a * p0, initial=0, where=a * p0 < ops.LEAST_FILL))
    if 0 < highest < fixed_part:
        raise RemapError(
            f"The surface pressure is at most {highest:,.0f} Pa, but the hybrid levels need over {fixed_part:,.0f} Pa. "
            "Check the units attributes of PS and P0. For a spread, go to new levels first."
        )
    if p0.max() > 1 and highest > _MOST_TIMES_P0 * p0.max():
        raise RemapError(
            f"The surface pressure reaches {highest:,.0f} Pa, but P0 is {p0.max():,.0f} Pa. "
            "Check the units attributes of PS and P0. For a sum, go to new levels first."
        )
