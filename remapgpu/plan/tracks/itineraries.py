"""Sort a track's points into legs, each of which lies between two of the data's time steps."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from remapgpu.grids import targets
from remapgpu.grids.protocols import Target


class Leg(NamedTuple):
    target: Target
    levels: np.ndarray | None
    """Each point's own, in Pa or m."""


class Visits(NamedTuple):
    """The values that are needed. They are numbered by time step, then by leg, and then by point."""

    steps: np.ndarray
    """The time steps that are read, in rising order. With no time axis, there is one."""
    legs: list[list[Leg]]
    """Those that are sampled at each of them."""
    earlier: np.ndarray
    later: np.ndarray
    """The numbers of each point's two values."""
    weights: np.ndarray
    """That of each point's later value. It is NaN for a point that has none."""

    @property
    def counts(self) -> list[int]:
        """The number of values at each step."""
        return [sum(leg.target.shape[0] for leg in legs) for legs in self.legs]


@dataclass(frozen=True, eq=False)
class Itinerary:
    shape: tuple[int, ...]
    time_dim: Hashable
    """The data's time axis, or None unless the points have their own times along it."""
    in_time: Visits
    at_once: Visits
    """For fields that don't lie along that axis."""
    has_levels: bool
    token: str


def visits(
    whole: Leg, is_known: np.ndarray, point_times: np.ndarray | None = None, step_times: np.ndarray | None = None
) -> Visits:
    """Work out which points must be sampled at each time step.

    The points that aren't known are left out. The others' times must lie within those of the steps.
    """
    points = np.flatnonzero(is_known)
    earlier, later, weights = (
        np.zeros(len(is_known), np.int64),
        np.zeros(len(is_known), np.int64),
        np.full(len(is_known), np.nan),
    )
    if point_times is None or step_times is None or not len(points):
        earlier[points], weights[points] = np.arange(len(points)), 0
        # With no point at all, one is sampled for nothing, which gives the result its shape.
        return Visits(
            np.zeros(1, np.int64),
            [[_part(whole, points if len(points) else np.zeros(1, int))]],
            earlier,
            earlier,
            weights,
        )
    times, steps = np.unique(step_times, return_index=True)
    before = np.searchsorted(times, point_times[points], side="right") - 1
    after = before + (times[before] < point_times[points])
    weights[points] = (point_times[points] - times[before]) / np.where(after > before, times[after] - times[before], 1)
    # A point that lies on a step is in a leg of its own, so that it needs no other.
    order = np.argsort(before + after, kind="stable")
    at_step: dict[int, list[tuple[Leg, np.ndarray, list[np.ndarray]]]] = {}
    for members in np.split(order, np.flatnonzero(np.diff((before + after)[order])) + 1):
        leg, first, second = _part(whole, points[members]), steps[before[members[0]]], steps[after[members[0]]]
        at_step.setdefault(first, []).append((leg, points[members], [earlier] if first != second else [earlier, later]))
        if first != second:
            at_step.setdefault(second, []).append((leg, points[members], [later]))
    count = 0
    for step in sorted(at_step):
        for _, members, numberings in at_step[step]:
            for numbers in numberings:
                numbers[members] = count + np.arange(len(members))
            count += len(members)
    legs = [[leg for leg, _, _ in at_step[step]] for step in sorted(at_step)]
    return Visits(np.array(sorted(at_step)), legs, earlier, later, weights)


def _part(whole: Leg, points: np.ndarray) -> Leg:
    north, east = (np.broadcast_to(each, whole.target.shape)[points] for each in whole.target.coordinates())
    target = targets.Points(north, east) if whole.target.on_sphere else targets.PlanePoints(east, north)
    return Leg(target, None if whole.levels is None else whole.levels[points])
