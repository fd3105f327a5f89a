"""Catch a surface pressure that its hybrid coefficients weren't made for, on whatever planet."""

import numpy as np

from remapgpu.engines import ops
from remapgpu.errors import RemapError

_MOST_TIMES_P0 = 5


def check(axis: int, surface: np.ndarray, b: np.ndarray, a: np.ndarray, p0: np.ndarray) -> None:
    """For pressure as `a * p0 + b * surface`, in Pa. `p0` is 1 where `a` is a pressure itself."""
    if surface.shape[axis] > 1 or not (surface.size and b.any() and a.any()):
        return
    highest = float(surface.max(initial=0, where=surface < ops.LEAST_FILL))
    fixed_part = float(np.max(a * p0, initial=0, where=a * p0 < ops.LEAST_FILL))
    if 0 < highest < fixed_part:
        raise RemapError(
            f"The surface pressure is at most {highest:,.0f} Pa, but the hybrid levels need over {fixed_part:,.0f} Pa. "
            "Check the units attributes of PS and P0. For a difference or an anomaly, go to new levels first."
        )
    if p0.max() > 1 and highest > _MOST_TIMES_P0 * p0.max():
        raise RemapError(
            f"The surface pressure reaches {highest:,.0f} Pa, but P0 is {p0.max():,.0f} Pa. "
            "Check the units attributes of PS and P0. For a sum, go to new levels first."
        )
