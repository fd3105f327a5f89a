"""From the Plan for a track's positions to that for the track, whose results have no axis of times or of levels."""

from collections.abc import Hashable
from dataclasses import replace

import numpy as np
import xarray as xr

from remapgpu.discover.variables import Variables
from remapgpu.errors import RemapError
from remapgpu.plan.model import Output, Plan, Task
from remapgpu.plan.tracks import clocks
from remapgpu.plan.tracks.itineraries import Itinerary, Leg, visits
from remapgpu.plan.tracks.tables import POINTS, Track
from remapgpu.runtime import cache
from remapgpu.steps.levels import NewLevels


def along(track: Track, plan: Plan, variables: Variables) -> Plan:
    itinerary, warnings = _itinerary(track, plan, variables)
    own = {name for name in plan.new_coordinates if name in track.labels and track.levels is not None}
    gone = own | {itinerary.time_dim} - {None}
    outputs: dict[Hashable, Output] = {}
    for task in plan.tasks:
        _check(task, itinerary, variables)
        outputs |= {each.name: _output(each, track, gone) for each in task.outputs}
    outdated = [
        key
        for key in plan.copied
        if itinerary.time_dim in variables[key].dims or (key == "time" and track.times is not None)
    ]
    copied = {key: reason for key, reason in plan.copied.items() if key not in outdated}
    coordinates = {
        name: each for name, each in plan.new_coordinates.items() if name not in own and POINTS not in each.dims
    }
    for name, label in track.labels.items():
        usual = plan.new_coordinates.get(name)
        attrs = label.attrs if usual is None or "units" in label.attrs else usual.attrs | label.attrs
        coordinates[name] = xr.Variable(
            label.dims, label.data, {k: v for k, v in attrs.items() if k != "axis"}, label.encoding
        )
    kept = {**{key: variables[key].dims for key in copied}, **{key: plan.outputs[key].dims for key in plan.outputs}}
    for name in {*track.labels, *track.dims}.intersection(
        {*kept, *(dim for dims in kept.values() for dim in dims)} - gone
    ):
        raise RemapError(f"The points and the data both use the name {name!r}. Rename one of them first.")
    sizes = {dim: size for dim, size in plan.sizes.items() if dim not in (POINTS, *gone)}
    used = {dim for dims in kept.values() for dim in dims}.union(*(each.dims for each in coordinates.values()))
    return replace(
        plan,
        outputs={key: outputs[key] for key in plan.outputs},
        copied=copied,
        edited={key: each for key, each in plan.edited.items() if key in copied},
        dropped={**plan.dropped, **dict.fromkeys(outdated, "it lies along the data's times, not the points'")},
        new_coordinates=coordinates,
        sizes={dim: size for dim, size in sizes.items() if dim in used}
        | dict(zip(track.dims, track.shape, strict=True)),
        itinerary=itinerary,
        warnings=(*plan.warnings, *warnings),
    )


def _itinerary(track: Track, plan: Plan, variables: Variables) -> tuple[Itinerary, list[str]]:
    whole, is_known = Leg(plan.target.target, track.levels), track.is_placed
    dims = {dim for task in plan.tasks for dim in task.dims if variables.is_time(dim) and track.times is not None}
    if len(dims) > 1:
        raise RemapError(f"The fields have several time axes, {sorted(map(str, dims))}. Choose fields on one of them.")
    dim, point_times, step_times, warnings = next(iter(dims), None), None, None, list[str]()
    if dim is not None and (dim not in variables or variables[dim].dims != (dim,) or not variables.sizes[dim]):
        raise RemapError(f"The points have times, but the data has none along its axis {dim!r}. Add them.")
    clock = clocks.scalar_time(variables) if dim is None else dim
    if clock is not None and track.times is not None:
        fields = [key for key in plan.outputs if dim is None or dim in variables[key].dims]
        point_times, step_times, warnings = clocks.timing(track.times, clock, fields, variables)
        is_known = is_known & np.isfinite(point_times)
    at_once = visits(whole, is_known)
    itinerary = Itinerary(
        shape=track.shape,
        time_dim=dim,
        in_time=at_once if dim is None else visits(whole, is_known, point_times, step_times),
        at_once=at_once,
        has_levels=track.levels is not None,
        token=cache.token(whole.target.token, track.token, point_times, step_times),
    )
    return itinerary, warnings


def _check(task: Task, itinerary: Itinerary, variables: Variables) -> None:
    name, before = variables.name_of(task.outputs[0].name), task.steps.before
    if task.dtypes[0].kind not in "fiub":
        raise RemapError(f"{name!r} holds {task.dtypes[0]}, which can't be missing along a track. Leave it out.")
    for step in before if itinerary.has_levels else ():
        if isinstance(step, NewLevels) and step.underground:
            raise RemapError("extrapolate='ecmwf' can't follow the points' own levels. Use 'nearest' or 'linear'.")
        if isinstance(step, NewLevels) and (step is not before[-1] or task.steps.after):
            raise RemapError(
                f"{name!r} can't be weighted by a fraction at the points' own levels. Leave it out of fraction=."
            )


def _output(output: Output, track: Track, gone: set[Hashable]) -> Output:
    axes: list[tuple[Hashable, int]] = []
    for dim, size in zip(output.dims, output.shape, strict=True):
        if dim not in gone:
            axes += zip(track.dims, track.shape, strict=True) if dim == POINTS else [(dim, size)]
    return replace(
        output,
        dims=tuple(dim for dim, _ in axes),
        shape=tuple(size for _, size in axes),
        may_gain_gaps=True,
    )
