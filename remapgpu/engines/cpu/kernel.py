"""The CPU kernel: one template, in which a vector holds the same column of several rows."""

from collections.abc import Callable
from enum import IntEnum
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from remapgpu.engines import ops
from remapgpu.engines.cpu import lanes
from remapgpu.engines.cpu.lanes import every, load, size_of, splat, store
from remapgpu.engines.tiles import VOID_SLOT, Tiles, entry, member_entry
from remapgpu.runtime.jit import helper, kernel
from remapgpu.weights.model import SPARE_WIDTH, Operation

_ROWS_A_TURN = 8
_BURST = 8
# One spare line for each row keeps the rows in different cache sets.
BURST_BYTES = (_BURST + 1) * lanes.LINE_BYTES
"""For each row of a vector."""


class Layout(IntEnum):
    """How the values of one vector of rows lie in an array."""

    POINT_LAST = 0
    """Each row is contiguous, so blocks are transposed."""
    LEVEL_LAST = 1
    """The rows are neighbours in memory, so a vector is one load."""
    STRIDED = 2
    """Anything else, a number at a time."""


class Variant(NamedTuple):
    dtype: str
    operation: Operation
    width: int
    """Of every stencil, or 0 where they differ."""
    members: int
    in_step: int
    """Groups that are summed at once. One with few members would leave the processor waiting for each load."""
    has_spare: bool
    rows: int
    """In a vector."""
    source_run: int
    target_run: int
    source_layout: Layout
    target_layout: Layout
    streams: bool
    """Whether results bypass the cache, which needs rows that start on cache lines."""


@helper
def _stage_blocks(at: int, sources: np.ndarray, rows: int, step: int, vector: Any) -> Any:
    """Stage each run, and return the sum of the magnitudes: one test on it screens the whole tile."""
    magnitude = vector
    for run in range(len(sources)):
        of_run = vector
        for value in lanes.transposed(rows, sources[run] * step, vector):
            store(at, value)
            of_run = of_run + abs(value)
            at += size_of(vector)
        magnitude = magnitude + of_run
    return magnitude


@helper
def _stage_columns(at: int, sources: np.ndarray, run_length: int, rows: int, step: int, vector: Any, piece: Any) -> Any:
    """Like `_stage_blocks`, moving a `piece` of the vector at a time: all of it, or one number."""
    magnitude = vector
    for run in range(len(sources)):
        for column in range(run_length):
            offset = (sources[run] + column) * step
            for n in range(size_of(vector) // size_of(piece)):
                store(at + n * size_of(piece), load(load(rows + 8 * n, at) + offset, piece))
            magnitude = magnitude + abs(load(at, vector))
            at += size_of(vector)
    return magnitude


@helper
def _write_blocks(at: int, targets: np.ndarray, rows: int, step: int, vector: Any, line: Any) -> None:
    """Whole cache lines at a time, since rows a power of two apart would evict each other's halves."""
    for run in range(len(targets)):
        row = rows
        for quad in range(0, size_of(vector), lanes.QUAD_BYTES):
            for value in lanes.transposed_evenly(at + quad, size_of(vector), line):
                store(load(row, at) + targets[run] * step, value)
                row += 8
        at += size_of(vector) * size_of(line) // step


@helper
def _stream_blocks(at: int, targets: np.ndarray, rows: int, step: int, vector: Any, line: Any, buffer: int) -> None:
    """Like `_write_blocks`, but past the cache, and through a buffer so that each row gets a burst of lines.

    A line to each row in turn took 40% longer on Zen 3, where rows were a multiple of 2 kB apart.
    """
    n_rows = size_of(vector) // step
    for first in range(0, len(targets), _BURST):
        count = min(_BURST, len(targets) - first)
        for run in range(count):
            to = buffer + run * lanes.LINE_BYTES
            for quad in range(0, size_of(vector), lanes.QUAD_BYTES):
                for value in lanes.transposed_evenly(at + quad, size_of(vector), line):
                    store(to, value)
                    to += BURST_BYTES
            at += n_rows * lanes.LINE_BYTES
        for row in range(n_rows):
            start = load(rows + 8 * row, at)
            for run in range(count):
                value = load(buffer + row * BURST_BYTES + run * lanes.LINE_BYTES, line)
                lanes.stream(start + targets[np.uint64(first + run)] * step, value)


@helper
def _write_columns(
    at: int, targets: np.ndarray, run_length: int, rows: int, step: int, vector: Any, piece: Any
) -> None:
    for run in range(len(targets)):
        for column in range(run_length):
            offset = (targets[run] + column) * step
            for n in range(size_of(vector) // size_of(piece)):
                store(load(rows + 8 * n, at) + offset, load(at + n * size_of(piece), piece))
            at += size_of(vector)


@helper
def _fetch_ahead(done: int, progress: int, lines: np.ndarray, rows: int, step: int, n_rows: int) -> int:
    """Prefetch `lines` of some rows, a few rows at a turn, up to `progress` / 2^20 of the turns. Gives those done."""
    turns_a_line = max(n_rows // _ROWS_A_TURN, 1)
    while done < progress * turns_a_line * len(lines) >> 20:
        offset = lines[np.uint64(done) // np.uint64(turns_a_line)] * step
        first = rows + 8 * _ROWS_A_TURN * (done & turns_a_line - 1)
        for row in range(min(_ROWS_A_TURN, n_rows)):
            lanes.prefetch(load(first + 8 * row, done) + offset)
        done += 1
    return done


@cache
def specialised(variant: Variant) -> Callable[..., None]:
    # Only plain constants may be closed over, or Numba never finds the result in its disk cache.
    operation, fixed_width, members, in_step, has_spare, rows, source_run, target_run = variant[1:9]
    reading, writing, streams = variant[9:]
    dtype = np.dtype(variant.dtype)
    zero, nan, infinity, negligible = np.array([0, np.nan, np.inf, ops.NEGLIGIBLE], dtype)
    fills, size = ops.fill_values(dtype), dtype.itemsize
    step_lanes, block_lanes = rows * in_step, rows * in_step * members
    clips, picks, averages = (operation == each for each in (Operation.CLIPPED_SUM, Operation.PICK, Operation.MEAN))
    keeps_range = clips or averages
    reads_blocks, writes_blocks = reading == Layout.POINT_LAST, writing == Layout.POINT_LAST
    # A level-last vector needs one new line: the one that its last lane is in.
    read_lines, write_lines = (
        {Layout.POINT_LAST: rows, Layout.LEVEL_LAST: int(rows > 1)}.get(layout, 0) for layout in (reading, writing)
    )
    write_lines *= not streams
    read_piece, write_piece = (rows if layout == Layout.LEVEL_LAST else 1 for layout in (reading, writing))

    def remap(
        tiles: Tiles,
        line_starts: np.ndarray,
        lines: np.ndarray,
        first_tile: int,
        end_tile: int,
        source_rows: np.ndarray,
        source_step: int,
        target_rows: np.ndarray,
        target_step: int,
        stage: int,
        results: int,
        burst: int,
        has_void: bool,
        least_share: Any,
    ) -> None:
        """`source_rows` and `target_rows` hold each row's address, in whole vectors. Steps are in bytes."""
        places, widths, firsts, repairable = tiles.places, tiles.widths, tiles.firsts, tiles.repairable
        slots, weights = tiles.slots, tiles.weights
        repair_slots = tiles.spare_slots if has_spare else slots
        repair_weights = tiles.spare_weights if has_spare else weights
        vector, across, block = splat(zero, rows), splat(zero, step_lanes), splat(zero, block_lanes)
        no_low, no_high = splat(infinity, rows), splat(-infinity, rows)
        first_slot = stage + source_run * size_of(vector)
        store(stage + VOID_SLOT, splat(nan, rows))

        for tile in range(first_tile, end_tile):
            sources = tiles.sources[tiles.source_starts[tile] : tiles.source_starts[tile + 1]]
            targets = tiles.targets[tiles.target_starts[tile] : tiles.target_starts[tile + 1]]
            first_group, end_group = (
                np.uint64(tiles.group_starts[tile]),
                np.uint64(tiles.group_starts[tile + 1]),
            )
            for row in range(0, len(source_rows), rows):
                table = np.int64(source_rows.ctypes.data) + 8 * row
                if reads_blocks:
                    magnitude = _stage_blocks(first_slot, sources, table, size, vector)
                else:
                    piece = splat(zero, read_piece)
                    magnitude = _stage_columns(first_slot, sources, source_run, table, source_step, vector, piece)
                may_be_missing = has_void or not every(ops.is_ordinary(magnitude, fills))
                # A row with no value in the whole tile, such as a level above the model's top, needs no repair.
                any_value = splat(nan, rows)
                for slot in range(len(sources) * source_run if may_be_missing else 0):
                    at = first_slot + slot * size_of(vector)
                    screened = ops.without_fills(load(at, vector), fills, nan)
                    any_value = ops.where(screened == screened, screened, any_value)
                    store(at, screened)
                is_empty = any_value != any_value

                # Memory would idle through the sums, so they fetch what is staged next, and written next.
                next_row = (row + rows) % len(source_rows)
                next_tile = min(tile + (next_row == 0), end_tile - 1)
                upcoming = lines[line_starts[next_tile] : line_starts[next_tile + 1]]
                to_read = np.int64(source_rows.ctypes.data) + 8 * (next_row + rows - read_lines)
                table = np.int64(target_rows.ctypes.data) + 8 * row
                to_write = table + 8 * (rows - write_lines)
                pace = (in_step << 20) // np.int64(end_group - first_group)
                read = written = progress = 0
                for step in range(first_group // np.uint64(in_step), end_group // np.uint64(in_step)):
                    progress += pace
                    if read_lines:
                        read = _fetch_ahead(read, progress, upcoming, to_read, source_step, read_lines)
                    if write_lines:
                        written = _fetch_ahead(written, progress, targets, to_write, target_step, write_lines)

                    first = firsts[step]
                    slots_at = np.int64(slots.ctypes.data) + first * 4
                    weights_at = np.int64(weights.ctypes.data) + first * members * size
                    width = fixed_width if fixed_width else (firsts[step + np.uint64(1)] - first) // in_step
                    total, low, high = block, splat(infinity, step_lanes), splat(-infinity, step_lanes)
                    if averages:
                        base = lanes.gather_parts(stage, slots_at, across, vector)
                    for k in range(1 if averages else 0, width):
                        value = lanes.gather_parts(stage, slots_at + k * in_step * 4, across, vector)
                        if averages:
                            value = value - base
                        if picks:
                            total = value
                        else:
                            at = weights_at + k * in_step * members * size
                            total = total + lanes.spread(at, block, vector) * value
                        if clips:
                            low, high = ops.widened(low, high, value)
                    if clips:
                        total = ops.clipped(total, low, high)
                    if averages:
                        total = total + base
                    at = np.int64(places.ctypes.data) + np.int64(step) * in_step * members * 4
                    lanes.scatter_parts(results, at, total, across, vector)

                if may_be_missing and not picks:
                    for group in range(first_group, end_group):
                        lane = np.int64(group) % in_step
                        first = (
                            (np.int64(group) - lane) * SPARE_WIDTH if has_spare else firsts[np.int64(group) // in_step]
                        )
                        for member in range(members if repairable[group] else 0):
                            at = results + places[np.uint64(np.int64(group) * members + member)] * size_of(vector)
                            plain = load(at, vector)
                            if every((plain == plain) | is_empty):
                                continue
                            tally, signed = (vector, vector, vector, no_low, no_high), False
                            for k in range(SPARE_WIDTH if has_spare else widths[group]):
                                n = np.uint64(member_entry(first, lane, k, member, in_step, members))
                                slot = repair_slots[n if has_spare else np.uint64(entry(first, lane, k, in_step))]
                                value = load(stage + slot * size_of(vector), vector)
                                tally = ops.tally(tally, value, repair_weights[n], zero)
                                signed |= repair_weights[n] < -negligible
                            repaired = ops.renormalised(tally, signed, keeps_range, least_share, negligible, nan)
                            store(at, ops.where(plain == plain, plain, repaired))

                if streams:
                    _stream_blocks(results, targets, table, size, vector, splat(zero, target_run), burst)
                elif writes_blocks:
                    _write_blocks(results, targets, table, size, vector, splat(zero, target_run))
                else:
                    _write_columns(results, targets, target_run, table, target_step, vector, splat(zero, write_piece))
        if streams:
            lanes.fence()

    return kernel(remap, variant)
