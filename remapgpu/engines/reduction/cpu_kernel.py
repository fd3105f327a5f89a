"""The CPU kernel for zonal and global means: stage a tile for a vector of rows, and add it to its windows of bands."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from remapgpu.engines import ops
from remapgpu.engines.cpu import lanes, moves
from remapgpu.engines.cpu.lanes import LINE_BYTES, QUAD_BYTES
from remapgpu.engines.cpu.pointers import pointers
from remapgpu.engines.reduction import sums
from remapgpu.engines.reduction.windows import TILE
from remapgpu.runtime.jit import helper, kernel


class Rows(NamedTuple):
    sources: np.ndarray
    results: np.ndarray
    """Both hold the address of each row, as (vector, lane)."""
    group_starts: np.ndarray
    """Where each group of vectors begins, and where the last one ends."""
    source_step: int
    result_step: int
    """The bytes from one column to the next."""
    n_source: int


class Sums(NamedTuple):
    """Those of one group of vectors, for each span of tiles."""

    running: np.ndarray
    """(span, vector, part of a running sum, band, lane)."""
    complete: np.ndarray
    """(span, vector, band): the weight of the pieces that had no gap. It is the same in every lane."""
    tiles_a_span: int


class Upcoming(NamedTuple):
    """The next tile of some rows. Memory would idle through the sums, so they fetch it."""

    lines: int
    """The address of a table with the address of each cache line of their first tile."""
    shift: int


@helper
def _fetch(upcoming: Upcoming, line: int) -> None:
    lanes.prefetch(lanes.load(upcoming.lines + 8 * (line & TILE - 1), line) + upcoming.shift)


@helper
def _load_sum(at: int, step: int, zero: Any) -> Any:
    return (
        lanes.load(at, zero),
        lanes.load(at + step, zero),
        lanes.load(at + 2 * step, zero),
        lanes.load(at + 3 * step, zero),
        lanes.load(at + 4 * step, zero),
    )


@helper
def _store_sum(at: int, step: int, so_far: Any) -> None:
    for part in range(sums.PARTS):
        lanes.store(at + part * step, so_far[part])


@cache
def specialised(dtype: np.dtype, n_bands: int) -> Callable[..., None]:
    """For windows of `n_bands`."""
    real, size = dtype.type, dtype.itemsize
    width, quad, fills, nan = LINE_BYTES // size, QUAD_BYTES // size, ops.fill_values(dtype), dtype.type(np.nan)
    slot, window_lanes, lines_a_row = 8 * width, n_bands * width, TILE // width
    # A mean of singles that is summed as doubles can't round to a single beyond their range.
    clips = size == 8

    @helper
    def list_lines(lines: int, rows: int, n_vectors: int, step: int) -> None:
        """Put the address of each cache line of a group's first tile in a table at `lines`, in the order of memory."""
        for line in range(n_vectors * TILE):
            if step == size:
                address = lanes.load(rows + 8 * (line // lines_a_row), rows) + line % lines_a_row * LINE_BYTES
            else:
                column, vector = divmod(np.uint32(line), np.uint32(n_vectors))
                address = lanes.load(rows + 8 * (width * np.int64(vector) + width - 1), rows) + np.int64(column) * step
            lanes.store(lines + 8 * line, address)

    @helper
    def stage_tile(stage: int, rows: int, first: int, count: int, step: int) -> bool:
        """Stage `count` columns from the `first` on, of the rows in the table at `rows`. True if all is ordinary."""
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
        if lanes.every(ops.is_ordinary(magnitude, fills)):
            return True
        moves.screen(stage, count, like, fills, nan)
        return False

    @helper
    def add_beside_gaps(cut: Any, piece: int, stage: int, at: int, apart: int) -> None:
        """Add a piece to the running sums from `at` on, a band at a time, by the missing-value rule."""
        like, zero = lanes.splat(real(0), width), lanes.splat(0.0, width)
        for band in range(n_bands):
            so_far = sums.no_pieces(zero)
            for term in range(cut.term_starts[piece], cut.term_starts[piece + 1]):
                weight, place = cut.weights[np.uint64(term), band], cut.places[np.uint64(term)]
                # No weight times an infinity would be NaN.
                if weight > 0:
                    value = lanes.converted(lanes.load(stage + np.int64(place) * LINE_BYTES, like), zero)
                    so_far = ops.tally(so_far, value, weight, zero)
            _store_sum(at + band * slot, apart, sums.joined(_load_sum(at + band * slot, apart, zero), so_far))

    @helper
    def add_tile(
        cut: Any, tile: int, stage: int, is_ordinary: bool, running: int, apart: int, complete: int, upcoming: Upcoming
    ) -> None:
        """Add a staged tile to the sums at `running`, whose parts are `apart`, and to the weights at `complete`."""
        like, zero, window = lanes.splat(real(0), width), lanes.splat(0.0, width), lanes.splat(0.0, window_lanes)
        places, term_starts, first_bands = pointers((cut.places, cut.term_starts, cut.first_bands))
        weights, piece_weights = np.int64(cut.weights.ctypes.data), np.int64(cut.piece_weights.ctypes.data)
        line, one_a_band = 0, lanes.splat(0.0, n_bands)
        for piece in range(cut.piece_starts[tile], cut.piece_starts[tile + 1]):
            total, low, high = window, zero + np.inf, zero - np.inf
            for pair in range(term_starts[piece] >> 1, term_starts[piece + 1] >> 1):
                for n in range(2):
                    _fetch(upcoming, line + n)
                    term = 2 * pair + n
                    value = lanes.converted(lanes.load(stage + np.int64(places[term]) * LINE_BYTES, like), zero)
                    total = total + lanes.spread(weights + 8 * n_bands * term, window, zero) * value
                    if clips:
                        low, high = ops.widened(low, high, value)
                line += 2
            at = running + first_bands[piece] * slot
            if not (is_ordinary or lanes.every(total == total)):
                add_beside_gaps(cut, piece, stage, at, apart)
                continue
            lanes.store(at, lanes.load(at, window) + total)
            if clips:
                lanes.store(at + 3 * apart, min(lanes.load(at + 3 * apart, window), low))
                lanes.store(at + 4 * apart, max(lanes.load(at + 4 * apart, window), high))
            at = complete + 8 * first_bands[piece]
            lanes.store(at, lanes.load(at, one_a_band) + lanes.load(piece_weights + 8 * n_bands * piece, one_a_band))

    @helper
    def finish(targets: Any, own: Sums, vector: int, results: int, step: int, least_share: float, buffer: int) -> None:
        """Join the spans' sums for one vector, and write the means to the rows in the table at `results`."""
        zero, like, running = lanes.splat(0.0, width), lanes.splat(real(0), width), own.running
        for band in range(len(targets.numbers)):
            so_far, weight = sums.no_pieces(zero), 0.0
            at: Any = np.int64(running.ctypes.data) + vector * running.strides[1] + band * slot
            for span in range(len(running)):
                so_far = sums.joined(so_far, _load_sum(at + span * running.strides[0], running.strides[2], zero))
                weight += own.complete[span, vector, band]
            total, valid, lost, low, high = so_far
            if not clips:
                low, high = zero - np.inf, zero + np.inf
            so_far = total, valid + weight, lost, low, high
            absent_weight, zero_weight = targets.absent_weights[band], targets.zero_weights[band]
            mean = sums.target_mean(so_far, absent_weight, zero_weight, True, least_share, zero)
            lanes.store(buffer, lanes.converted(mean, like))
            for row in range(width):
                lanes.store(lanes.load(results + 8 * row, results) + band * step, lanes.load(buffer + row * size, nan))

    def average(
        cut: Any,
        targets: Any,
        rows: Rows,
        own: Sums,
        first_group: int,
        end_group: int,
        first_span: int,
        end_span: int,
        finishes: bool,
        least_share: float,
    ) -> None:
        """For each group in turn, make the sums of some spans. With `finishes`, go on to the means over all spans."""
        running, complete, step, zero = own.running, own.complete, rows.source_step, lanes.splat(0.0, width)
        room, apart = np.empty(LINE_BYTES * (TILE + 1) + 8 * TILE * running.shape[1], np.uint8), running.strides[2]
        stage: Any = (np.int64(room.ctypes.data) + LINE_BYTES - 1) // LINE_BYTES * LINE_BYTES
        lines = stage + LINE_BYTES * TILE
        for group in range(first_group, end_group):
            first, n_vectors = rows.group_starts[group], rows.group_starts[group + 1] - rows.group_starts[group]
            sources: Any = np.int64(rows.sources.ctypes.data) + first * 8 * width
            list_lines(lines, sources, n_vectors, step)
            for span in range(first_span, end_span):
                span_sums: Any = np.int64(running.ctypes.data) + span * running.strides[0]
                span_weights: Any = np.int64(complete.ctypes.data) + span * complete.strides[0]
                for vector in range(n_vectors):
                    for band in range(complete.shape[2]):
                        _store_sum(span_sums + vector * running.strides[1] + band * slot, apart, sums.no_pieces(zero))
                        complete[span, vector, band] = 0
                for tile in range(
                    span * own.tiles_a_span, min((span + 1) * own.tiles_a_span, len(cut.piece_starts) - 1)
                ):
                    column, count = tile * TILE, min(TILE, rows.n_source - tile * TILE)
                    for vector in range(n_vectors if cut.piece_starts[tile] < cut.piece_starts[tile + 1] else 0):
                        upcoming = Upcoming(lines + vector * 8 * TILE, (column + TILE) * step)
                        is_ordinary = stage_tile(stage, sources + vector * 8 * width, column, count, step)
                        at = span_sums + vector * running.strides[1]
                        weights_at = span_weights + vector * complete.strides[1]
                        add_tile(cut, tile, stage, is_ordinary, at, apart, weights_at, upcoming)
            for vector in range(n_vectors if finishes else 0):
                results = np.int64(rows.results.ctypes.data) + (first + vector) * 8 * width
                finish(targets, own, vector, results, rows.result_step, least_share, stage)
        # Numba frees an array after its last mention.
        room[0] = 0

    return kernel(average, dtype, n_bands)
