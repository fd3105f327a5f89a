"""Carry out tasks at once, with the results in host or device memory."""

from collections.abc import Hashable, Mapping, Sequence

import numpy as np
import xarray as xr

from remapgpu.engines import choice, dispatch
from remapgpu.engines.arrays import Array, as_array, is_bare, is_on_device
from remapgpu.engines.choice import Engine
from remapgpu.execute import pieces, tracks
from remapgpu.execute.large import reading
from remapgpu.execute.pieces import Cuts, SlabRunner
from remapgpu.plan.model import Plan, Task
from remapgpu.plan.operands import Operand
from remapgpu.runtime import upstream

Results = dict[Task, Sequence[Array]]


def run(plan: Plan, tasks: Sequence[Task], variables: Mapping[Hashable, xr.Variable]) -> tuple[Results, Engine]:
    """The results of each task, and the engine that computed them."""

    def read(operand: Operand, cuts: Cuts) -> Array:
        variable = variables[operand.name] if operand.is_as_stored else operand.prepared(variables)
        if not cuts and is_bare(array := upstream.held_array(variable)):
            return array
        # Asking the variable itself for its values would leave a file's contents in the user's Dataset.
        is_whole = not cuts and upstream.is_loaded(variable)
        return as_array((variable if is_whole else variable.isel(cuts, missing_dims="ignore")).data)

    if plan.itinerary:
        engine = tracks.engine_for(plan.backend, variables)
        return dict(tracks.run(plan, tasks, tracks.reader(variables), engine)), engine
    arrays = {task: upstream.held_array(variables[task.fields[0].name]) for task in tasks}
    on_host = [task for task, array in arrays.items() if type(array) is np.ndarray or not is_on_device(array)]
    # Counting what is on the device too would refuse only jobs past both memories.
    result_bytes = sum([task.result_bytes for task in on_host])
    dispatch.require_memory(result_bytes)
    nbytes = result_bytes + sum([task.input_bytes for task in on_host])
    engine = choice.choose(plan.backend, len(on_host) < len(tasks), nbytes)

    plain = {task: array for task, array in arrays.items() if task.is_plain and is_bare(array)}
    results = _remap_plain(plain, engine, plan.min_valid)
    on_host = [task for task in on_host if task not in plain]
    in_slabs = {task: None for task in on_host if not _is_at_hand(task, variables)}
    whole = [task for task in tasks if task not in plain and task not in in_slabs]
    pieces.require_room(max((task.bytes_between_steps for task in on_host if task not in in_slabs), default=0))
    results.update(SlabRunner(read, {}, engine, plan.min_valid).run(whole))
    for task in in_slabs:
        results[task] = [dispatch.allocate(task.outputs[0].shape, dtype, np.empty(0)) for dtype in task.dtypes]
    for piece in pieces.pieces([pieces.cut(task, list(task.free_sizes)) for task in in_slabs]):
        if piece.large:
            reading.run_into(results, piece, variables, engine, plan.min_valid)
            continue
        runner = SlabRunner(read, piece.cuts, engine, plan.min_valid)
        for batch in piece.batches:
            outs = {task: tuple(each[task.result_slab(piece.cuts) or ...] for each in results[task]) for task in batch}
            list(runner.run(batch, outs))
    return results, engine


def _remap_plain(arrays: Mapping[Task, Array], engine: Engine, min_valid: float) -> Results:
    """A file may have hundreds of small fields with no steps. Making a block of each takes longer than remapping it."""
    results: Results = {}
    for alike in pieces.by_recipe(arrays):
        jobs = [dispatch.Job(arrays[task], task.steps.axis) for task in alike]
        results.update(zip(alike, zip(dispatch.remap(alike[0].recipe, jobs, engine, min_valid)), strict=True))
    return results


def _is_at_hand(task: Task, variables: Mapping[Hashable, xr.Variable]) -> bool:
    """False if the fields must be read or unpacked. That is done in slabs, so that it takes little memory."""
    for field in task.fields:
        variable = variables[field.name]
        if field.decodes or not (type(upstream.held_array(variable)) is np.ndarray or upstream.is_loaded(variable)):
            return False
    return True
