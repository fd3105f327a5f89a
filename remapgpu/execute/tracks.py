"""Carry out a Plan along a track, one time step at a time. The eager, Dask and file executors all come here."""

import itertools
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import xarray as xr

from remapgpu.discover.horizontal.axes import Dims
from remapgpu.engines import choice
from remapgpu.engines.arrays import Array, as_array, device_of, is_on_device, module_of, moved_to, to_host
from remapgpu.engines.choice import Engine
from remapgpu.execute import pieces
from remapgpu.execute.pieces import Cuts, Reader, SlabRunner
from remapgpu.grids.protocols import Target
from remapgpu.plan.model import Plan, Task
from remapgpu.plan.operands import COLUMNS, Auxiliary, Derived, Operand, aligned
from remapgpu.plan.tracks.itineraries import Itinerary, Leg, Visits
from remapgpu.plan.tracks.tables import POINTS
from remapgpu.runtime import upstream
from remapgpu.runtime.threads import spans
from remapgpu.steps.levels import LocateLevels, NewLevels
from remapgpu.steps.model import Workspace
from remapgpu.steps.tracks import sampling
from remapgpu.steps.vertical.columns import Coordinate


def run(plan: Plan, tasks: Sequence[Task], read: Reader, engine: Engine) -> dict[Task, list[Array]]:
    """The results of each task, on the axes of its outputs."""
    itinerary = plan.itinerary
    assert itinerary is not None
    timed = [task for task in tasks if itinerary.time_dim in task.dims]
    parts: dict[Task, list[Array]] = {task: [] for task in timed}
    for step, legs in zip(itinerary.in_time.steps.tolist(), itinerary.in_time.legs, strict=True):
        runner = StepRunner(read, {itinerary.time_dim: slice(step, step + 1)}, engine, plan.min_valid)
        for task, values in runner.sample(timed, legs, itinerary.time_dim):
            parts[task].append(values)
    results = {}
    for task in tasks:
        if task in parts:
            values = module_of(parts[task][0]).concatenate(parts.pop(task), axis=-1)
        else:
            values = _in_slabs(task, plan, itinerary, read, engine)
        results[task] = arranged(blended(values, visits_of(task, itinerary), picks(task)), task, plan)
    return results


def visits_of(task: Task, itinerary: Itinerary) -> Visits:
    return itinerary.in_time if itinerary.time_dim in task.dims else itinerary.at_once


def picks(task: Task) -> bool:
    """True for flags, which take the nearer time. `method="nearest"` is about space alone."""
    return task.holds_flags


def other_dims(task: Task, time_dim: Hashable, has_levels: bool) -> Dims:
    """The axes of a task's values besides the first, for its fields, and the last, for the points."""
    level_axes = dict(task.steps.new_lengths) if has_levels else {}
    return tuple(
        dim for axis, dim in enumerate(task.result_dims) if dim not in (POINTS, time_dim) and axis not in level_axes
    )


def blended(values: Array, visits: Visits, is_nearest: bool) -> Array:
    """From the values at the time steps, those at the points' own times."""
    xp = module_of(values)
    earlier, later = (values[..., xp.asarray(each)] for each in (visits.earlier, visits.later))
    weights = xp.asarray(np.rint(visits.weights) if is_nearest else visits.weights)
    between = xp.where(weights == 1, later, earlier + weights * (later - earlier))
    return xp.where(weights == 0, earlier, between).astype(values.dtype)


def arranged(values: Array, task: Task, plan: Plan) -> list[Array]:
    """Each field's values, with the axes of its output. `values` may be a Dask array."""
    itinerary, results = plan.itinerary, []
    assert itinerary is not None
    dims = (*other_dims(task, itinerary.time_dim, itinerary.has_levels), POINTS)
    for n, inner in enumerate(task.outputs):
        array = aligned(values[n], dims, tuple(dim for dim in inner.dims if dim in dims))
        if output := plan.outputs.get(inner.name):
            array = array.reshape(output.shape).astype(output.dtype)
        results.append(array)
    return results


def _in_slabs(task: Task, plan: Plan, itinerary: Itinerary, read: Reader, engine: Engine) -> Array:
    """The values of a task that keeps any time axis that it has."""
    dims, axes = other_dims(task, None, itinerary.has_levels), pieces.cut(task, list(task.free_sizes)).cut_axes()
    whole = None
    for slab in itertools.product(*(spans(axis.size, axis.slab_length) for axis in axes)):
        cuts = {axis.dim: span for axis, span in zip(axes, slab, strict=True)}
        ((_, values),) = StepRunner(read, cuts, engine, plan.min_valid).sample([task], itinerary.at_once.legs[0], None)
        if whole is None:
            shape = [task.sizes[dim] if dim in cuts else n for dim, n in zip(dims, values.shape[1:], strict=False)]
            whole = module_of(values).empty((len(values), *shape, values.shape[-1]), values.dtype)
        whole[(slice(None), *(cuts.get(dim, slice(None)) for dim in dims))] = values
    assert whole is not None
    return whole


def onto(task: Task, target: Target, made: dict[Auxiliary, Auxiliary]) -> Task:
    """The same task for other points. `made` lets several tasks go on sharing what they derive."""

    def retargeted(auxiliary: Auxiliary) -> Auxiliary:
        if isinstance(auxiliary, Derived) and auxiliary.recipe and auxiliary not in made:
            recipe = replace(auxiliary.recipe, target=target)
            made[auxiliary] = replace(auxiliary, recipe=recipe, new_sizes={COLUMNS: recipe.n_target})
        return made.get(auxiliary, auxiliary)

    auxiliaries = tuple(tuple(map(retargeted, step)) for step in task.auxiliaries)
    return replace(task, recipe=replace(task.recipe, target=target), auxiliaries=auxiliaries)


def reader(variables: Mapping[Hashable, xr.Variable]) -> Reader:
    def read(operand: Operand, cuts: Cuts) -> Array:
        return as_array(operand.prepared(variables).isel(cuts, missing_dims="ignore").data)

    return read


class StepRunner(SlabRunner):
    """Samples tasks at one time step, or in one slab. What is read serves all the legs there."""

    def __init__(self, read: Reader, cuts: Cuts, engine: Engine, min_valid: float) -> None:
        super().__init__(self._read_once, cuts, engine, min_valid)
        self._read_anew, self._held = read, dict[Operand, Array]()
        self._places: dict[tuple[Hashable, ...], Array] = {}

    def sample(self, tasks: Sequence[Task], legs: Sequence[Leg], time_dim: Hashable) -> Iterator[tuple[Task, Array]]:
        """Each task's values, as (field, the other axes, the points of all the legs)."""
        made: list[dict[Auxiliary, Auxiliary]] = [{} for _ in legs]
        for task in tasks:
            parts = [
                self._on_leg(onto(task, leg.target, own), leg, time_dim) for leg, own in zip(legs, made, strict=True)
            ]
            self._held.clear()
            yield task, module_of(parts[0]).concatenate(parts, axis=-1)

    def _read_once(self, operand: Operand, cuts: Cuts) -> Array:
        if operand not in self._held:
            self._held[operand] = self._read_anew(operand, cuts)
        return self._held[operand]

    def _on_leg(self, task: Task, leg: Leg, time_dim: Hashable) -> Array:
        if leg.levels is not None and task.steps.new_lengths:
            arrays = self._at_own_levels(task, leg.levels)
        else:
            ((_, arrays),) = self.run([task])
        dims = (*other_dims(task, time_dim, leg.levels is not None), POINTS)
        first = tuple(slice(None) if dim in dims else 0 for dim in task.result_dims)
        kept = tuple(dim for dim in task.result_dims if dim in dims)
        values = module_of(arrays[0]).stack([aligned(each[first], kept, dims) for each in arrays])
        return values.astype(np.result_type(*task.dtypes), copy=False)

    def _at_own_levels(self, task: Task, levels: np.ndarray) -> tuple[Array, ...]:
        """The results with a level axis of length 1, as the task's own steps would leave them."""
        (located,), (*earlier, step) = task.auxiliaries[-1], task.steps.before
        assert isinstance(located, Derived) and isinstance(located.derivation, LocateLevels)
        assert isinstance(step, NewLevels)
        block = self._block(replace(task, auxiliaries=(*task.auxiliaries[:-1], located.inputs)), ())
        with device_of(block.values[0]):
            arrays, terms = [moved_to(self._engine, each) for each in block.values], block.auxiliaries[-1]
            xp, search = module_of(arrays[0]), located.derivation.search
            for each, own in zip(earlier, block.auxiliaries, strict=False):
                arrays = each.apply(arrays, own, Workspace(self._engine, self._min_valid, xp.empty))
            replace(located.derivation, axis=step.axis).check(terms)
            turning, axes = task.steps.turning, (step.axis, task.steps.axis)
            stacked_axis = turning.component_axis if turning else None
            shape = block.shape_for_weights()
            shape[task.steps.axis] = task.recipe.n_target
            results = [xp.empty(shape, "f8") for _ in arrays]
            for index in np.ndindex(*(1 if n in (*axes, stacked_axis) else length for n, length in enumerate(shape))):
                key = located, task.recipe.token, *(_within(each.shape, index) for each in terms)
                if key not in self._places:
                    field, scale, offset, unit, *limits = (
                        moved_to(self._engine, _plane(each, index, axes)) for each in terms
                    )
                    coordinate = Coordinate(field, offset * unit, scale, *limits)
                    self._places[key] = sampling.locate(task.recipe, search, coordinate, levels)
                places = self._places[key]
                if step.picks:
                    places = xp.rint(places).clip(0, arrays[0].shape[step.axis] - 1)
                sides = [index] if stacked_axis is None else [_moved(index, stacked_axis, n) for n in (0, 1)]
                fields = [_plane(each, side, axes) for each in arrays for side in sides]
                outs = [_plane(each, side, axes) for each in results for side in sides]
                for out, values in zip(
                    outs, sampling.sample(task.recipe, fields, places, turning, self._min_valid), strict=True
                ):
                    out[0] = values
        return tuple(each if is_on_device(block.values[0]) else to_host(each) for each in results)


def _within(shape: Sequence[int], index: Sequence[int]) -> tuple[int, ...]:
    """The index for an array that may be broadcast."""
    return tuple(min(n, length - 1) for n, length in zip(index, shape, strict=True))


def _moved(index: Sequence[int], axis: int, position: int) -> tuple[int, ...]:
    return (*index[:axis], position, *index[axis + 1 :])


def _plane(array: Array, index: Sequence[int], axes: tuple[int, int]) -> Array:
    """A view of the two `axes`, in that order, at `index` along the others."""
    view = array[tuple(slice(None) if axis in axes else n for axis, n in enumerate(_within(array.shape, index)))]
    return view if axes[0] < axes[1] else view.T


def engine_for(plan_backend: str, variables: Mapping[Hashable, xr.Variable]) -> Engine:
    """Sampling reads few of the values, so it never pays to send them to a GPU."""
    return choice.choose(plan_backend, any(is_on_device(upstream.held_array(each)) for each in variables.values()))
