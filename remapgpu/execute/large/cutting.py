"""Turn tasks into smaller ones that each need only some runs of the source's columns.

Most steps treat each column by itself, so a task can be run for one patch of its target at a time. Two things need
whole rows: the range that limits a smooth reconstruction, and zonal and global means. For those the columns are first
summarised, a strip at a time. Nothing here reads a value, so it serves files and Dask alike.
"""

import itertools
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from remapgpu.engines.arrays import Array, working_dtype
from remapgpu.engines.choice import Engine
from remapgpu.execute.large.summaries import PartialMeans, Ranges, WholeMeans, WithRanges
from remapgpu.formats.netcdf.model import Slab, shape_of
from remapgpu.plan.model import Task
from remapgpu.plan.operands import COLUMNS, AnyArray, Auxiliary, Derived
from remapgpu.runtime import cache, memory, threads
from remapgpu.runtime.runs import Runs
from remapgpu.runtime.slabs import slab_shape
from remapgpu.steps.fractions import TimesFraction
from remapgpu.steps.levels import LocateLevels
from remapgpu.steps.markers import MaskMarkers
from remapgpu.steps.members import CellMeans
from remapgpu.steps.model import Step
from remapgpu.steps.statistics import near_poles
from remapgpu.weights.patches import Patch, Strip, shared_positions
from remapgpu.weights.recipe import Recipe

# Input and output together. With less, cutting the weights and reading in runs would cost more than they save.
_MOST_WHOLE_BYTES = 1 << 30
# Smaller patches would read more columns twice, since those on a rim are needed on both sides of it.
_PATCHES_IN_THAT = 4
# So many new levels are a slip of the keyboard. Uncut they are refused at once, where patches would fill the disk.
_MOST_GROWTH = 100


class Cut(NamedTuple):
    """How one slab of a task is cut further."""

    patch_shape: tuple[int, ...]
    """On the target's axes."""
    strip_length: int
    """The columns that fit in memory at once."""


def part_bytes() -> int:
    """What a patch or a strip should take."""
    return min(_MOST_WHOLE_BYTES, memory.total_bytes() // 8) // _PATCHES_IN_THAT


def cut(task: Task, slab_lengths: Mapping[Hashable, int]) -> Cut | None:
    """None if a slab with these lengths on some of its free axes can be held whole, or must be."""
    share = math.prod(length / max(task.sizes[dim], 1) for dim, length in slab_lengths.items())
    source_bytes = share * max(task.input_bytes, task.bytes_between_steps)
    nbytes = max(source_bytes, share * (task.input_bytes + task.result_bytes))
    # Steps make copies of the source's columns, so those count for more than the result does.
    if max(nbytes, 2 * source_bytes) <= _PATCHES_IN_THAT * part_bytes() or not _can_be_cut(task):
        return None
    # A wind is cut as a scalar is, so that it can share the scalars' search of the columns.
    room, recipe = part_bytes() * (len(task.fields) if task.shares_work else 1), task.recipe
    shape = recipe.target.shape
    lengths = shape if recipe.method.reduces else slab_shape(shape, int(recipe.n_target * room / nbytes))
    # A power of two is a compact part of a nested grid, and divides into chunks of any size.
    rounded = [
        whole if n == whole else min(1 << round(math.log2(n)), whole) for n, whole in zip(lengths, shape, strict=True)
    ]
    return Cut(tuple(rounded), max(int(recipe.n_source * room / source_bytes), 1))


def cut_chunks(task: Task, chunk_lengths: Mapping[Hashable, int]) -> Cut | None:
    """The same for Dask's chunks. If only their results are large, they are joined and split along other axes."""
    found = cut(task, chunk_lengths)
    return found if found and found.strip_length < task.recipe.n_source else None


def _can_be_cut(task: Task) -> bool:
    if task.bytes_between_steps > _MOST_GROWTH * task.input_bytes:
        return False
    are_numbers = all(dtype.kind in "fiub" for dtype in task.dtypes)
    return are_numbers and len(task.horizontal.dims) == 1 and not any(map(_needs_all_columns, task.steps.before))


def _needs_all_columns(step: Step) -> bool:
    return isinstance(step, MaskMarkers | CellMeans) or (isinstance(step, TimesFraction) and bool(step.land_fraction))


class _Given:
    """In place of a derivation, for an array that the executor puts together itself."""

    token = "given"

    def compute(self, inputs: Sequence[Array], engine: Engine, recipe: Recipe | None) -> Array:
        raise AssertionError("The summaries of the strips must be handed over before they are used.")


class Part(NamedTuple):
    """Ordinary tasks, whose operands are to hold only these columns."""

    runs: Runs
    tasks: list[Task]


@dataclass(frozen=True, eq=False)
class Splitter:
    """Cuts tasks that have one recipe."""

    tasks: Sequence[Task]
    cut: Cut
    min_valid: float

    @property
    def recipe(self) -> Recipe:
        return self.tasks[0].recipe

    @cached_property
    def strips(self) -> list[Strip]:
        """Those that must be summarised first. Most methods need none."""
        method = self.recipe.method
        spans = threads.spans(self.recipe.n_source, self.cut.strip_length)
        strips = [Strip.of(self.recipe, span) for span in spans if method.reduces or method.fits_quadratics]
        return [strip for strip in strips if not method.reduces or strip.shares().any()] or strips[:1]

    def summary(self, task: Task, strip: Strip) -> Derived:
        reduces = self.recipe.method.reduces
        speaks_for_all = reduces and strip is self.strips[len(self.strips) // 2]
        before = self._auxiliaries(task, speaks_for_all)[: len(task.steps.before)]
        kind = PartialMeans if reduces else Ranges
        n_arrays = len(task.fields) + bool(task.steps.after)
        return Derived(
            derivation=kind(task.steps, len(task.fields), tuple(map(len, before)), self.min_valid),
            inputs=(*task.fields, *itertools.chain(*before)),
            dims=task.dims,
            new_sizes=_new_sizes(task) | {COLUMNS: 2 * n_arrays * (self.recipe.n_target if reduces else 1)},
            recipe=strip if reduces else None,
        )

    @cached_property
    def summaries(self) -> dict[Task, Derived]:
        """For each task, what stands for the summaries of all the strips, joined along the columns."""
        return {task: Derived(_Given(), (), task.dims) for task in self.tasks if self.strips}

    def means(self, task: Task) -> Derived:
        """The result of a task that reduces, with the target's axes as one."""
        after = task.auxiliaries[len(task.steps.before) :]
        return Derived(
            derivation=WholeMeans(task.steps, len(task.fields), tuple(map(len, after)), self.min_valid),
            inputs=(self.summaries[task], *itertools.chain(*after)),
            dims=task.dims,
            new_sizes=_new_sizes(task) | {COLUMNS: self.recipe.n_target},
            recipe=self.recipe,
        )

    def slab_spans(self) -> list[list[slice]]:
        """Where the slabs lie along each of the target's axes."""
        return list(map(threads.spans, self.recipe.target.shape, self.cut.patch_shape))

    def slabs(self) -> list[Slab]:
        return list(itertools.product(*self.slab_spans()))

    def patch(self, slab: Slab) -> Patch:
        return Patch.of(self.recipe, slab, self._precision, self._polar_columns, n_added=2 * len(self.strips))

    def results(
        self,
        slab: Slab,
        run: Callable[[Part], list[list[AnyArray]]],
        join: Callable[[list[AnyArray], int], AnyArray],
    ) -> list[list[AnyArray]]:
        """The arrays of each task on a slab of the target. Over a mesh's refined part, it is halved until it fits."""
        patch = self.patch(slab)
        if patch.source.runs.size <= 2 * self.cut.strip_length + len(self._polar_columns) or patch.n_target == 1:
            on_patch: dict[Auxiliary, Auxiliary] = {}
            return run(Part(patch.source.runs, [self._on_patch(task, patch, on_patch) for task in self.tasks]))
        axis = next(n for n, length in enumerate(shape_of(slab)) if length > 1)
        middle = (slab[axis].start + slab[axis].stop) // 2
        halves = slice(slab[axis].start, middle), slice(middle, slab[axis].stop)
        firsts, seconds = (self.results((*slab[:axis], half, *slab[axis + 1 :]), run, join) for half in halves)
        return [
            [join(list(pair), task.steps.axis + axis) for pair in zip(first, second, strict=True)]
            for task, first, second in zip(self.tasks, firsts, seconds, strict=True)
        ]

    @cached_property
    def _precision(self) -> np.dtype:
        return working_dtype(np.result_type(*self.tasks[0].dtypes))

    @cached_property
    def _polar_columns(self) -> np.ndarray:
        """Every patch of a wind holds them, so that all agree on whether it is a flow or a statistic of one."""
        if not any(task.steps.turning and task.steps.turning.may_be_statistics for task in self.tasks):
            return np.empty(0, np.int64)
        source = self.recipe.source
        return cache.shared.get(("near poles", source.token), lambda: near_poles(source, shared_positions(source)))

    def _auxiliaries(self, task: Task, speaks_for_all: bool) -> list[tuple[Auxiliary, ...]]:
        """Antarctica has no 850 hPa, so only the part in the middle warns that no column has the new levels."""
        quiet = {} if speaks_for_all else self._quiet_searches
        return [tuple(quiet.get(each, each) for each in step) for step in task.auxiliaries]

    @cached_property
    def _quiet_searches(self) -> dict[Auxiliary, Auxiliary]:
        return {
            each: replace(each, derivation=replace(each.derivation, warns=False))
            for task in self.tasks
            for each in itertools.chain(*task.auxiliaries)
            if isinstance(each, Derived) and isinstance(each.derivation, LocateLevels)
        }

    def _on_patch(self, task: Task, patch: Patch, on_patch: dict[Auxiliary, Auxiliary]) -> Task:
        """`on_patch` keeps the auxiliary arrays that have been changed, so that tasks still share them."""

        def changed(auxiliary: Auxiliary) -> Auxiliary:
            if not isinstance(auxiliary, Derived) or auxiliary.recipe is None:
                return auxiliary
            return on_patch.setdefault(auxiliary, replace(auxiliary, recipe=patch, new_sizes={COLUMNS: patch.n_target}))

        speaks_for_all = patch.target.span.start <= self.recipe.n_target // 2 < patch.target.span.stop
        steps, auxiliaries = task.steps, [tuple(map(changed, each)) for each in self._auxiliaries(task, speaks_for_all)]
        if self.strips:
            auxiliaries.insert(len(steps.before), (self.summaries[task],))
            steps = replace(steps, before=(*steps.before, WithRanges(steps.axis)))
        if steps.turning and steps.turning.poles:
            columns = patch.source.runs.indices()
            poles = [(np.flatnonzero(columns == column), meridian) for column, meridian in steps.turning.poles]
            held = tuple((int(places[0]), meridian) for places, meridian in poles if len(places))
            steps = replace(steps, turning=replace(steps.turning, poles=held))
        sizes = {**task.sizes, COLUMNS: patch.source.runs.size}
        return replace(task, recipe=patch, steps=steps, auxiliaries=tuple(auxiliaries), sizes=sizes)


def _new_sizes(task: Task) -> dict[Hashable, int]:
    return {task.dims[axis]: length for axis, length in task.steps.new_lengths}
