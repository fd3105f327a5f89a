"""Carry out a track's tasks as a Dask graph.

Each chunk of the time steps that are needed gives the values at the points beside those steps. A last task blends them
in time, so no step is read twice and nothing larger than the points leaves a worker.
"""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass

import dask.array as da
import numpy as np
import xarray as xr

from remapgpu.discover.horizontal.axes import Dims
from remapgpu.engines.arrays import Array, module_of
from remapgpu.execute import tracks
from remapgpu.grids.targets import Points
from remapgpu.plan.model import Plan, Task
from remapgpu.plan.operands import Derived
from remapgpu.runtime import cache, threads, upstream

_FIELDS, _STEPS = "<fields>", "<steps>"


@dataclass(frozen=True)
class _Input:
    name: Hashable
    dims: Dims
    attrs: dict
    encoding: dict


@dataclass(frozen=True)
class _Sample:
    task: Task
    inputs: tuple[_Input, ...]
    time_dim: Hashable
    backend: str
    min_valid: float

    def __call__(self, legs: np.ndarray, *chunks: Array) -> Array:
        """`legs` has a list for each time step in the chunks."""
        variables = {
            each.name: xr.Variable(each.dims, chunk, each.attrs, each.encoding)
            for each, chunk in zip(self.inputs, chunks, strict=True)
        }
        parts = []
        with threads.limit(1):
            engine, read = tracks.engine_for(self.backend, variables), tracks.reader(variables)
            for step, own in enumerate(legs):
                cuts = {} if self.time_dim is None else {self.time_dim: slice(step, step + 1)}
                runner = tracks.StepRunner(read, cuts, engine, self.min_valid)
                parts += [values for _, values in runner.sample([self.task], own, self.time_dim)]
        return module_of(parts[0]).concatenate(parts, axis=-1)


def run(plan: Plan, task: Task, variables: Mapping[Hashable, xr.Variable]) -> list[Array]:
    itinerary = plan.itinerary
    assert itinerary is not None
    visits, time_dim = (
        tracks.visits_of(task, itinerary),
        itinerary.time_dim if itinerary.time_dim in task.dims else None,
    )
    inputs = {name: variables[name].to_base_variable() for name in sorted(task.input_names, key=str)}
    if time_dim is not None:
        inputs = {name: _at_steps(each, time_dim, visits.steps) for name, each in inputs.items()}
    chunks: dict[Hashable, tuple[int, ...]] = {
        dim: (len(visits.steps) if dim == time_dim else size,) for dim, size in task.free_sizes.items()
    }
    for name in (*inputs, task.fields[0].name):
        chunks |= {dim: lengths for dim, lengths in inputs[name].chunksizes.items() if dim in chunks}
    arrays = [each.chunk({dim: chunks.get(dim, -1) for dim in each.dims}).data for each in inputs.values()]

    step_chunks = chunks.get(time_dim, (1,))
    legs = np.fromiter(visits.legs, object, len(visits.legs))
    counts = np.add.reduceat(visits.counts, np.cumsum((0, *step_chunks[:-1])))
    dims = tracks.other_dims(task, time_dim, itinerary.has_levels)
    sizes = dict(zip(task.result_dims, task.outputs[0].shape, strict=True))
    function = _Sample(
        # Without the whole track, which would be copied into every one of Dask's tasks.
        task=tracks.onto(task, Points(np.zeros(1), np.zeros(1)), {}),
        inputs=tuple(_Input(name, each.dims, each.attrs, each.encoding) for name, each in inputs.items()),
        time_dim=time_dim,
        backend=plan.backend,
        min_valid=plan.min_valid,
    )
    described = [(each.name, each.attrs) for each in function.inputs]
    token = cache.token(
        [each.name for each in arrays],
        described,
        itinerary.token,
        task.recipe.token,
        plan.backend,
        plan.min_valid,
        task.steps,
        task.outputs[0].name,
        *_derivations(task),
    )
    arguments: list[object] = [
        da.from_array(legs, (step_chunks,), f"legs-{cache.token(itinerary.token, time_dim, step_chunks)}"),
        [_STEPS],
    ]
    for array, each in zip(arrays, inputs.values(), strict=True):
        arguments += (
            array,
            [_STEPS if dim == time_dim else repr(dim) if dim in chunks else f"all of {dim!r}" for dim in each.dims],
        )
    dtype, xp = np.result_type(*task.dtypes), module_of(upstream.empty_chunk(arrays[0]))
    meta = xp.empty((0,) * (len(dims) + 2), dtype)
    values = da.blockwise(
        function,
        [_FIELDS, *map(repr, dims), _STEPS],
        *arguments,
        name=f"sample-{token}",
        new_axes={_FIELDS: len(task.fields)} | {repr(dim): sizes[dim] for dim in dims if dim not in chunks},
        adjust_chunks={_STEPS: tuple(counts.tolist())},
        align_arrays=False,
        concatenate=True,
        meta=meta,
    ).rechunk({-1: -1})
    blending = visits._replace(legs=[])
    result = values.map_blocks(
        tracks.blended,
        blending,
        tracks.picks(task),
        name=f"blend-{token}",
        chunks=(*values.chunks[:-1], (len(visits.weights),)),
        meta=meta,
    )
    return tracks.arranged(result, task, plan)


def _derivations(task: Task) -> list[object]:
    """What tells a task's auxiliary arrays from others that rest on the same variables."""
    pending, found = [each for step in task.auxiliaries for each in step], list[object]()
    while pending:
        each = pending.pop()
        if isinstance(each, Derived):
            found.append(each.derivation.token)
            pending += each.inputs
        else:
            found.append((each.name, each.factor))
    return found


def _at_steps(variable: xr.Variable, dim: Hashable, steps: np.ndarray) -> xr.Variable:
    """Dask's own indexing would join chunks, and then hold more of the steps in memory at once."""
    if dim not in variable.dims:
        return variable
    if not upstream.is_chunked(variable):
        return variable.isel({dim: steps})
    ends = np.cumsum(variable.chunksizes[dim])
    groups = np.split(steps, np.flatnonzero(np.diff(np.searchsorted(ends, steps, side="right"))) + 1)
    parts = [variable.isel({dim: slice(group[0], group[-1] + 1)}) for group in groups]
    parts = [
        part if len(group) == part.sizes[dim] else part.isel({dim: group - group[0]})
        for part, group in zip(parts, groups, strict=True)
    ]
    return xr.Variable(
        variable.dims,
        da.concatenate([part.data for part in parts], variable.get_axis_num(dim)),
        variable.attrs,
        variable.encoding,
    )
