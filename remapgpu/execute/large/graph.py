"""Put a large task in a Dask graph. Each chunk gives its runs of columns to the patches that need them."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import NamedTuple

import dask.array as da
import numpy as np
from dask.base import clone_key
from dask.graph_manipulation import clone
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.task_spec import GraphNode

from remapgpu.engines.arrays import Array, as_array, module_of
from remapgpu.execute.large.cutting import Part, Splitter
from remapgpu.plan.model import Task
from remapgpu.plan.operands import Auxiliary
from remapgpu.runtime import cache
from remapgpu.runtime.runs import Runs

Gather = Callable[[da.Array, int], da.Array]
"""From an operand's array and the axis of its columns, the array of those columns that are wanted, in one chunk."""


class Layers(NamedTuple):
    """Builds the layers of ordinary tasks, on the columns that a `Gather` gives."""

    remapped: Callable[[Task], list[da.Array]]
    array: Callable[[Auxiliary], da.Array]


def results(splitter: Splitter, layers_on: Callable[[Gather, dict[Auxiliary, da.Array]], Layers]) -> list[da.Array]:
    """Those of the splitter's one task. `layers_on` also takes the auxiliary arrays that are ready."""
    (task,), recipe = splitter.tasks, splitter.recipe
    axis = task.steps.axis
    ready: dict[Auxiliary, da.Array] = {}
    if splitter.strips:
        # If patches and strips took the same chunks, Dask would hold them all until the last strip was done.
        copies: dict[str, da.Array] = {}

        def from_copy(runs: Runs, array: da.Array, axis: int) -> da.Array:
            if not recipe.method.reduces and array.name not in copies:
                copies[array.name] = _made_again(array)
            return _gathered(runs, copies.get(array.name, array), axis)

        summaries = [
            layers_on(partial(from_copy, strip.source.runs), {}).array(splitter.summary(task, strip))
            for strip in splitter.strips
        ]
        ready[splitter.summaries[task]] = _joined(summaries, axis)
    if recipe.method.reduces:
        whole = Runs.of_span(slice(0, recipe.n_source))
        means = layers_on(partial(_gathered, whole), ready).array(splitter.means(task))
        return [(means if recipe.target.shape else means.squeeze(axis)).astype(task.dtypes[0])]

    def run(part: Part) -> list[list[da.Array]]:
        return [layers_on(partial(_gathered, part.runs), ready).remapped(part.tasks[0])]

    def along(slab: tuple[slice, ...]) -> list[da.Array]:
        """The results for the whole of the target's axes that `slab` doesn't give."""
        if len(slab) == len(recipe.target.shape):
            return splitter.results(slab, run, _joined)[0]
        parts = [along((*slab, span)) for span in splitter.slab_spans()[len(slab)]]
        return [da.concatenate(each, axis + len(slab)) for each in zip(*parts, strict=True)]

    return along(())


def _made_again(array: da.Array) -> da.Array:
    """The same values, from tasks of their own."""
    copy = clone(array, seed=0, assume_layers=False)
    new_keys = {key: clone_key(key, seed=0) for key in array.dask.get_all_external_keys()}

    def renamed(key: Hashable, node: object) -> object:
        # Slicing and rechunking make such objects, and `clone` leaves their own keys and their inputs as they were.
        if isinstance(node, GraphNode):
            return node.substitute(new_keys, key=key)
        return node

    layers = dict(copy.dask.layers)
    for name, layer in layers.items():
        if isinstance(layer, MaterializedLayer):
            layers[name] = MaterializedLayer({key: renamed(key, node) for key, node in layer.items()})
    return da.Array(HighLevelGraph(layers, copy.dask.dependencies), copy.name, copy.chunks, meta=copy)


def _joined(arrays: Sequence[da.Array], axis: int) -> da.Array:
    return da.concatenate(arrays, axis).rechunk({axis: -1})


def _gathered(runs: Runs, array: da.Array, axis: int) -> da.Array:
    """Indexing the array would put every column's number in the graph."""
    name, ends = f"columns-{cache.token(array.name, axis, runs.firsts, runs.lengths)}", np.cumsum(array.chunks[axis])
    own = (runs.within(slice(end - length, end)) for end, length in zip(ends, array.chunks[axis], strict=True))
    takers = {number: partial(_take, each, axis) for number, each in enumerate(own) if each.size}
    layer: dict[tuple[object, ...], object] = {}
    for index in np.ndindex(*array.numblocks[:axis], 1, *array.numblocks[axis + 1 :]):
        places = {number: (*index[:axis], number, *index[axis + 1 :]) for number in takers}
        layer |= {(f"some-{name}", *place): (takers[n], (array.name, *place)) for n, place in places.items()}
        layer[name, *index] = partial(_join, axis), [(f"some-{name}", *place) for place in places.values()]
    chunks = *array.chunks[:axis], (runs.size,), *array.chunks[axis + 1 :]
    return da.Array(HighLevelGraph.from_collections(name, layer, [array]), name, chunks, meta=array)


def _take(runs: Runs, axis: int, chunk: Array) -> Array:
    """A copy, so that the chunk can be released."""
    values = as_array(chunk)
    return values.take(module_of(values).asarray(runs.indices()), axis)


def _join(axis: int, parts: list[Array]) -> Array:
    return module_of(parts[0]).concatenate(parts, axis)
