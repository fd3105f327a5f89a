"""Zonal and global means on the CPU. A SIMD vector holds one column of 16 rows, or of 8 in double precision."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from remapgpu.engines import ops
from remapgpu.engines.cpu.engine import empty, rows_by_steps
from remapgpu.engines.cpu.lanes import LINE_BYTES
from remapgpu.engines.reduction import sums, windows
from remapgpu.engines.reduction.cpu_kernel import Rows, Sums, specialised
from remapgpu.engines.reduction.pieces import Targets
from remapgpu.engines.reduction.windows import Windows
from remapgpu.runtime import cache, threads
from remapgpu.runtime.runs import Runs
from remapgpu.weights import bands
from remapgpu.weights.recipe import Recipe

# A span of tiles has sums of its own, so that threads can share a few long rows. It is never shorter than this.
_TILES_A_SPAN = 256
_MOST_SPANS = 16
_VECTORS_A_GROUP = 8
# With fewer tiles in a task, threads would queue for the GIL.
_TILES_A_TASK = 1024


def apply(recipe: Recipe, work: Sequence[tuple[np.ndarray, np.ndarray, int]], min_valid: float) -> None:
    """Each item is a source, its result and the horizontal axis of both. They are of one type, with any strides."""
    cut, targets = cache.shared.get(("wide", recipe.token), lambda: _cut(recipe))
    dtype = work[0][0].dtype
    for steps, addresses in rows_by_steps(work).items():
        numbers, group_starts = _groups(addresses[0], dtype.itemsize)
        sources, results = np.ascontiguousarray(addresses[:, numbers])
        _run(cut, targets, Rows(sources, results, group_starts, *steps, recipe.n_source), dtype, min_valid)


def _cut(recipe: Recipe) -> tuple[Windows, Targets]:
    weights = recipe.build(np.dtype("f8"))
    matrix = weights.to_matrix().maximum(0)
    uncovered = bands.uncovered_shares(weights, matrix.sum(axis=1))
    return windows.cut(matrix), Targets(np.arange(weights.n_target), *uncovered)


def _run(cut: Windows, targets: Targets, rows: Rows, dtype: np.dtype, min_valid: float) -> None:
    average, least_share = specialised(dtype, cut.n_bands), float(ops.least_valid_share(min_valid))
    n_tiles, n_groups = len(cut.piece_starts) - 1, len(rows.group_starts) - 1
    most_vectors = np.diff(rows.group_starts).max()
    tiles_a_span = max(-(-n_tiles // _MOST_SPANS), _TILES_A_SPAN)
    n_spans = -(-n_tiles // tiles_a_span)

    def new_sums() -> Sums:
        # The last window may reach beyond the last band.
        n_bands = len(targets.numbers) + cut.n_bands - 1
        running = empty((n_spans, most_vectors, sums.PARTS, n_bands, rows.sources.shape[1]), np.dtype("f8"))
        return Sums(running, np.empty((n_spans, most_vectors, n_bands)), tiles_a_span)

    def run(groups: slice, spans: slice, own: Sums, finishes: bool) -> None:
        average(cut, targets, rows, own, groups.start, groups.stop, spans.start, spans.stop, finishes, least_share)

    if n_groups >= min(2 * threads.count(), n_spans):
        step = max(_TILES_A_TASK // (n_tiles * most_vectors), n_groups // (8 * threads.count()), 1)
        threads.for_spans(lambda groups: run(groups, slice(0, n_spans), new_sums(), True), n_groups, step)
        return
    shared = new_sums()
    for group in threads.spans(n_groups, 1):
        threads.for_spans(partial(run, group, own=shared, finishes=False), n_spans, 1)
        run(group, slice(0, 0), shared, finishes=True)


def _groups(addresses: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows' numbers as (vector, lane), and where each group of vectors begins that goes through the tiles together.

    Levels that are neighbours in memory share cache lines, so they stay together. Their last vector overlaps the one
    before it. Other rows go a vector at a time, and the last is filled up with copies of the last row.
    """
    width = LINE_BYTES // size
    ends = np.append(np.flatnonzero(np.diff(addresses) != size) + 1, len(addresses))
    lengths = np.diff(ends, prepend=0)
    if lengths.min() < width:
        rows = np.minimum(np.arange(-(-len(addresses) // width) * width), len(addresses) - 1).reshape(-1, width)
        return rows, np.arange(len(rows) + 1)
    counts = -(-lengths // width)
    within = Runs(np.zeros_like(counts), counts).indices()
    firsts = np.minimum(np.repeat(ends - lengths, counts) + width * within, np.repeat(ends - width, counts))
    return firsts[:, None] + np.arange(width), np.append(np.flatnonzero(within % _VECTORS_A_GROUP == 0), len(within))
