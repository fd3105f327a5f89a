"""Zonal and global means on the CPU. A SIMD vector holds one column of 16 rows, or of 8 in double precision."""

from collections.abc import Callable, Sequence
from functools import cache as remembered
from typing import Any

import numpy as np

from remapgpu.engines import ops
from remapgpu.engines.cpu import lanes, moves
from remapgpu.engines.cpu.engine import rows_by_steps
from remapgpu.engines.cpu.lanes import LINE_BYTES, QUAD_BYTES
from remapgpu.engines.cpu.pointers import pointers
from remapgpu.engines.reduction import pieces, sums
from remapgpu.engines.reduction.pieces import TILE, Cutting, Pieces, Targets
from remapgpu.engines.smooth.cpu import HostSlots
from remapgpu.runtime import cache, threads
from remapgpu.runtime.jit import helper, kernel
from remapgpu.weights.recipe import Recipe

_CUTTING = Cutting(run=TILE, terms_a_piece=64)
# With fewer tiles in a task, threads would queue for the GIL.
_TILES_A_TASK = 512
_MOST_SPANS = 16
_VECTORS_A_GROUP = 8


def apply(recipe: Recipe, work: Sequence[tuple[np.ndarray, np.ndarray, int]], min_valid: float) -> None:
    """Each item is a source, its result and the horizontal axis of both. They are of one type, with any strides."""
    cut, targets = cache.shared.get(("wide", recipe.token), lambda: pieces.of_bands(recipe, _CUTTING))
    for steps, addresses in rows_by_steps(work).items():
        _run(recipe, cut, targets, addresses, steps, work[0][0].dtype, min_valid)


def _run(
    recipe: Recipe,
    cut: Pieces,
    targets: Targets,
    addresses: np.ndarray,
    steps: tuple[int, int],
    dtype: np.dtype,
    min_valid: float,
) -> None:
    """`addresses` says where each row begins, in the sources and in the results, and `steps` are their strides."""
    add, finish, width = *_kernels(dtype), LINE_BYTES // dtype.itemsize
    groups, n_tiles = _groups(addresses[0], dtype.itemsize, width), len(cut.runs)
    spans = threads.spans(n_tiles, max(-(-n_tiles // _MOST_SPANS), _TILES_A_TASK))
    # A few groups are taken in turn, with their spans shared among the threads.
    is_few = len(groups) < min(2 * threads.count(), len(spans))

    def run_group(rows: np.ndarray) -> None:
        sources, results = np.ascontiguousarray(addresses[:, rows])
        running = np.empty((len(spans), len(rows), len(targets.numbers), sums.PARTS, width))

        def add_spans(some: slice) -> None:
            for span, own in zip(spans[some], running[some], strict=True):
                add(cut, span.start, span.stop, sources, steps[0], recipe.n_source, own)

        threads.for_spans(add_spans, len(spans), 1 if is_few else len(spans))
        finish(targets, running, results, steps[1], ops.least_valid_share(min_valid))

    def run_groups(some: slice) -> None:
        for rows in groups[some]:
            run_group(rows)

    groups_a_task = len(groups) if is_few else max(_TILES_A_TASK // n_tiles // len(groups[0]), 1)
    threads.for_spans(run_groups, len(groups), groups_a_task)


def _groups(addresses: np.ndarray, size: int, width: int) -> list[np.ndarray]:
    """The numbers of the rows that go through the tiles together, as (vector, lane).

    Levels that are neighbours in memory share cache lines, so they stay together. Their last vector overlaps the one
    before it. Other rows go a vector at a time, and the last is filled up with copies of the last row.
    """
    ends = np.append(np.flatnonzero(np.diff(addresses) != size) + 1, len(addresses))
    starts = np.append(0, ends[:-1])
    if (ends - starts).min() < width:
        rows = np.minimum(np.arange(-(-len(addresses) // width) * width), len(addresses) - 1)
        return list(rows.reshape(-1, 1, width))
    groups = []
    for start, end in zip(starts, ends, strict=True):
        vectors = np.minimum(np.arange(start, end, width), end - width)[:, None] + np.arange(width)
        groups += [vectors[span] for span in threads.spans(len(vectors), _VECTORS_A_GROUP)]
    return groups


@helper
def _load_sum(at: int, zero: Any) -> Any:
    size = lanes.size_of(zero)
    return (
        lanes.load(at, zero),
        lanes.load(at + size, zero),
        lanes.load(at + 2 * size, zero),
        lanes.load(at + 3 * size, zero),
        lanes.load(at + 4 * size, zero),
    )


@helper
def _store_sum(at: int, so_far: Any) -> None:
    for part in range(sums.PARTS):
        lanes.store(at + part * lanes.size_of(so_far[0]), so_far[part])


@remembered
def _kernels(dtype: np.dtype) -> tuple[Callable[..., None], Callable[..., None]]:
    real, size = dtype.type, dtype.itemsize
    width, quad, fills, nan = LINE_BYTES // size, QUAD_BYTES // size, ops.fill_values(dtype), dtype.type(np.nan)
    slot, lines_a_row, is_wider = 8 * width, np.uint64(TILE // width), size < 8

    @helper
    def fetch_ahead(rows: int, first: int, step: int, line: int) -> None:
        """Ask for one of the cache lines of the tile after the one that starts at the column `first`."""
        if step == size:
            row, within = np.int64(np.uint64(line) // lines_a_row), np.int64(np.uint64(line) % lines_a_row)
            lanes.prefetch(lanes.load(rows + 8 * row, first) + (first + TILE) * size + within * LINE_BYTES)
        else:
            lanes.prefetch(lanes.load(rows + 8 * (width - 1), first) + (first + TILE + line) * step)

    @helper
    def stage_tile(stage: int, rows: int, first: int, count: int, step: int) -> None:
        """Stage `count` columns from the `first` on, of the rows in the table at `rows`."""
        magnitude = like = lanes.splat(real(0), width)
        start, are_neighbours, done = lanes.load(rows, first), step != size, 0
        for row in range(width):
            are_neighbours &= lanes.load(rows + 8 * row, first) == start + row * size
        if step == size or are_neighbours:
            done = count - count % quad
        for column in range(0, done, quad):
            of_quad, at = like, stage + column * LINE_BYTES
            if are_neighbours:
                for n in range(quad):
                    vector = lanes.load(start + (first + column + n) * step, like)
                    lanes.store(at + n * LINE_BYTES, vector)
                    of_quad = of_quad + abs(vector)
            else:
                for vector in lanes.transposed(rows, (first + column) * size, like):
                    lanes.store(at, vector)
                    of_quad, at = of_quad + abs(vector), at + LINE_BYTES
            magnitude = magnitude + of_quad
        for column in range(done, count):
            for row in range(width):
                value = lanes.load(lanes.load(rows + 8 * row, first) + (first + column) * step, real(0))
                lanes.store(stage + column * LINE_BYTES + row * size, value)
            magnitude = magnitude + abs(lanes.load(stage + column * LINE_BYTES, like))
        if not lanes.every(ops.is_ordinary(magnitude, fills)):
            moves.screen(stage, count, like, fills, nan)

    def add(cut: Any, first: int, end: int, rows: np.ndarray, step: int, n_source: int, running: np.ndarray) -> None:
        """Make `running` the sums of the tiles from `first` to `end`, shaped (vector, target, part, lane)."""
        room, zero = np.empty((TILE + 1) * width, real), lanes.splat(0.0, width)
        stage = (np.int64(room.ctypes.data) + LINE_BYTES - 1) // LINE_BYTES * LINE_BYTES
        memory = HostSlots(stage, lanes.splat(real(0), width))
        terms = sums.Terms(pointers(cut.places), pointers(cut.weights))
        term_starts, owners, piece_weights = pointers((cut.term_starts, cut.owners, cut.piece_weights))
        for n in range(len(running) * running.shape[1]):
            _store_sum(np.int64(running.ctypes.data) + n * sums.PARTS * slot, sums.no_pieces(zero))
        for tile in range(first, end):
            column, first_piece, end_of_pieces = (
                np.int64(cut.runs[tile, 0]),
                cut.piece_starts[tile],
                cut.piece_starts[tile + 1],
            )
            lines_a_piece = TILE // max(end_of_pieces - first_piece, 1) + 1
            for vector in range(len(rows)):
                table = np.int64(rows.ctypes.data) + vector * rows.strides[0]
                own_sums = np.int64(running.ctypes.data) + vector * running.strides[0]
                stage_tile(stage, table, column, min(TILE, n_source - column), step)
                line = 0
                for piece in range(first_piece, end_of_pieces):
                    # Memory would idle through the sums, so they fetch the next tile.
                    for _ in range(min(lines_a_piece, TILE - line)):
                        fetch_ahead(table, column, step, line)
                        line += 1
                    at = own_sums + owners[piece] * sums.PARTS * slot
                    first_term, end_of_terms = term_starts[piece], term_starts[piece + 1]
                    mean = sums.plain_mean(memory, terms, first_term, end_of_terms, zero, is_wider)
                    if lanes.every(mean == mean):
                        _store_sum(at, sums.with_piece(_load_sum(at, zero), mean, piece_weights[piece]))
                    else:
                        mean, share = sums.mean_beside_gaps(memory, terms, first_term, end_of_terms, mean, zero)
                        _store_sum(at, sums.with_partial_piece(_load_sum(at, zero), mean, piece_weights[piece], share))
        # Numba frees an array after its last mention.
        room[0] = 0

    def finish(targets: Any, running: np.ndarray, rows: np.ndarray, step: int, least_share: float) -> None:
        """`running` has the sums of each span of tiles."""
        zero, by_row = lanes.splat(0.0, width), np.empty(width)
        for vector in range(len(rows)):
            for target in range(len(targets.numbers)):
                so_far = sums.no_pieces(zero)
                at = np.int64(running.ctypes.data) + vector * running.strides[1] + target * sums.PARTS * slot
                for span in range(len(running)):
                    so_far = sums.joined(so_far, _load_sum(at + span * running.strides[0], zero))
                absent_weight, zero_weight = targets.absent_weights[target], targets.zero_weights[target]
                mean = sums.target_mean(so_far, absent_weight, zero_weight, True, least_share, zero)
                lanes.store(np.int64(by_row.ctypes.data), mean)
                for row in range(width):
                    lanes.store(rows[vector, row] + target * step, real(by_row[row]))

    return kernel(add, dtype), kernel(finish, dtype)
