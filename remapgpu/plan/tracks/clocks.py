"""The times at which the data's fields hold, and where a track's times lie among them."""

import re
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
import xarray as xr

from remapgpu.discover import times
from remapgpu.discover.models.table import Role
from remapgpu.discover.variables import Variables, host_values
from remapgpu.errors import RemapError

_ROUNDING_OF_A_STEP = 1e-6
_OVER_AN_INTERVAL = re.compile(r"time\w*:\s*(\w+:\s*)*(mean|sum|m(ax|in)imum|median|variance|standard_deviation)")


class Timing(NamedTuple):
    points: np.ndarray
    """In seconds. It is NaN for a point that is outside the data's times."""
    steps: np.ndarray
    warnings: list[str]


def scalar_time(variables: Variables) -> Hashable | None:
    """The coordinate that is left once one time has been selected."""
    scalars = [name for name in variables if name in variables.coordinate_names and not variables[name].dims]
    stated = (name for name in scalars if variables[name].text("standard_name") == "time")
    return next(stated, next((name for name in ("valid_time", "time") if name in scalars), None))


def timing(own_times: xr.Variable, name: Hashable, fields: list[Hashable], variables: Variables) -> Timing:
    """Put the points' times and the data's time steps on one clock.

    `name` is the data's time, which is an axis or a scalar, and `fields` are those that depend on it.
    """
    stated = variables.read(name)
    clock = xr.Variable(stated.dims, host_values(stated), stated.attrs)
    if times.has_epoch(clock) and own_times.dtype.kind in "fiu" and not times.has_epoch(own_times):
        raise RemapError(
            "The points' times are numbers with no units, so they can't be compared with the data's dates. "
            "Write them as 2000-01-31T12:00:00, or give them units such as 'seconds since 2000-01-31'."
        )
    points, steps, warnings = times.seconds(own_times, clock), times.seconds(clock, clock), []
    edges, bounds = steps, variables[name].text("bounds")
    means = [key for key in fields if _OVER_AN_INTERVAL.search(variables[key].text("cell_methods"))]
    if means and bounds in variables and variables[bounds].shape == (*clock.shape, 2):
        # Bounds that haven't been decoded are in the units of their coordinate.
        ends = variables.read(bounds)
        ends = xr.Variable(ends.dims, host_values(ends), clock.attrs | ends.attrs)
        intervals = times.seconds(ends, clock).reshape(-1, 2)
        middles = intervals.mean(axis=1)
        # Bounds that don't hold their times were left behind when those were changed.
        if (abs(steps - middles) <= np.ptp(intervals, axis=1) / 2 + 1).all():
            if (abs(steps - middles) > 1).any():
                _check_all_are_means(fields, means, variables)
            steps, edges = middles, intervals
    elif means and bounds:
        warnings.append(
            f"The data holds means over time but lacks their {bounds!r}, so each is taken to hold at its {name!r}, "
            "which may be the end of its interval. Call this on the whole Dataset, with vars=."
        )
    if not np.isfinite(steps).all() or len(np.unique(steps)) < len(steps):
        raise RemapError(f"The data's {name!r} has missing or repeated times. Drop those steps first.")
    # Times in days are rounded, which must not put a point that is on the last step outside the data.
    tolerance = _ROUNDING_OF_A_STEP * (np.diff(np.sort(steps)).min() if len(steps) > 1 else 1)
    is_inside = (points >= edges.min() - tolerance) & (points <= edges.max() + tolerance)
    if not is_inside.any():
        first, last = clock.values.flat[steps.argmin()], clock.values.flat[steps.argmax()]
        span = f"{first} to {last} {clock.attrs.get('units', '')}".strip()
        warnings.append(
            f"None of the points lies within the data's times, {span}, so all their values are missing. "
            "To sample the data whatever its time, drop the points' times."
        )
    return Timing(np.where(is_inside, np.clip(points, steps.min(), steps.max()), np.nan), steps, warnings)


def _check_all_are_means(fields: list[Hashable], means: list[Hashable], variables: Variables) -> None:
    """Refuse to sample time means and instantaneous fields together.

    The surface pressure is let through, because it comes along with any field on hybrid levels.
    """
    for key in fields:
        if key not in means and not variables.has_role(key, Role.SURFACE_PRESSURE):
            raise RemapError(
                f"By their cell_methods, {means[0]!r} holds for an interval and {key!r} for the instant at its end "
                "or start. Sample the two kinds apart, with vars=, or give both the same cell_methods."
            )
