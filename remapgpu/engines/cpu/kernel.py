"""The CPU kernel: one template, in which a vector holds the same column of several rows."""

from collections.abc import Callable
from enum import IntEnum
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from remapgpu.engines import ops
from remapgpu.engines.cpu import lanes, moves
from remapgpu.engines.cpu.lanes import every, load, size_of, splat, store
from remapgpu.engines.smooth.cpu import HostSlots, of_tile
from remapgpu.engines.smooth.elements import TileElements, fill_cells
from remapgpu.engines.smooth.quadratics import Quadratics, QuadraticStarts, RowRange, fill_overlaps
from remapgpu.engines.tiles import VOID_SLOT, Tiles, entry, member_entry
from remapgpu.runtime.jit import kernel
from remapgpu.weights.model import FALLBACK_WIDTH, Operation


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
    has_fallback: bool
    rows: int
    """In a vector."""
    source_run: int
    target_run: int
    source_layout: Layout
    target_layout: Layout
    streams: bool
    """Whether results bypass the cache, which needs rows that start on cache lines."""
    smooths: bool = False
    """Whether the weights have a reconstruction."""
    has_elements: bool = False


class Smoothing(NamedTuple):
    quadratics: Quadratics
    starts: QuadraticStarts
    elements: TileElements
    side: int
    ranges: int
    """The address of the rows' least and greatest values, shaped (vector, part of a pair, 2, lane)."""


@cache
def specialised(variant: Variant) -> Callable[..., None]:
    # Only plain constants may be closed over, or Numba never finds the result in its disk cache.
    operation, fixed_width, members, in_step, has_fallback, rows, source_run, target_run = variant[1:9]
    reading, writing, streams, smooths, has_elements = variant[9:]
    dtype = np.dtype(variant.dtype)
    zero, nan, infinity, negligible = np.array([0, np.nan, np.inf, ops.NEGLIGIBLE], dtype)
    fills, size, tiny = ops.fill_values(dtype), dtype.itemsize, np.finfo(dtype).tiny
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
        stages: tuple[int, int],
        outputs: tuple[int, int],
        burst: int,
        has_void: bool,
        least_share: Any,
        mixing: tuple[int, ...],
        smoothing: Any,
    ) -> None:
        """`source_rows` and `target_rows` hold each row's address, in whole vectors. Steps are in bytes.

        A pair has a vector of each side in turn, and three parts in `stages` and `outputs`, which are an address and a
        step. `mixing` has the addresses of its forward, backward and unmixed, or zeros. `smoothing` is a `Smoothing`,
        or None.
        """
        forward, backward, unmixed, n_source, n_target = mixing
        n_sides, n_parts = (2, 3) if unmixed else (1, 1)
        places, widths, firsts, repairable = tiles.places, tiles.widths, tiles.firsts, tiles.repairable
        slots, weights = tiles.slots, tiles.weights
        repair_slots = tiles.fallback_slots if has_fallback else slots
        repair_weights = tiles.fallback_weights if has_fallback else weights
        vector, across, block = splat(zero, rows), splat(zero, step_lanes), splat(zero, block_lanes)
        no_low, no_high = splat(infinity, rows), splat(-infinity, rows)
        first_slots, stride = stages[0] + source_run * size_of(vector), n_sides * rows
        for part in range(n_parts):
            store(stages[0] + part * stages[1] + VOID_SLOT, splat(nan, rows))

        for tile in range(first_tile, end_tile):
            sources = tiles.sources[tiles.source_starts[tile] : tiles.source_starts[tile + 1]]
            targets = tiles.targets[tiles.target_starts[tile] : tiles.target_starts[tile + 1]]
            first_group, end_group = (
                np.uint64(tiles.group_starts[tile]),
                np.uint64(tiles.group_starts[tile + 1]),
            )
            for row in range(0, len(source_rows), stride):
                magnitude = flags = vector
                for side in range(n_sides):
                    table = np.int64(source_rows.ctypes.data) + 8 * (row + side * rows)
                    at, piece = first_slots + side * stages[1], splat(zero, read_piece)
                    if reads_blocks:
                        staged = moves.stage_blocks(at, sources, table, size, vector)
                    else:
                        staged = moves.stage_columns(at, sources, source_run, table, source_step, vector, piece)
                    magnitude = magnitude + staged
                may_be_missing = has_void or not every(ops.is_ordinary(magnitude, fills))
                n_staged = len(sources) * source_run
                for side in range(n_sides if may_be_missing else 0):
                    moves.screen(first_slots + side * stages[1], n_staged, vector, fills, nan)
                if unmixed:
                    flags, matrices = load(unmixed + row // 2 * size, vector), (forward, n_source, 3, size)
                    moves.mix((first_slots, stages[1]), sources, source_run, matrices, flags, nan)

                for part in range(n_parts):
                    stage, results = stages[0] + part * stages[1], outputs[0] + part * outputs[1]

                    # Memory would idle through the sums, so they fetch what is staged next, and written next.
                    next_row = (row + stride) % len(source_rows)
                    next_tile = min(tile + (next_row == 0), end_tile - 1)
                    upcoming = lines[line_starts[next_tile] : line_starts[next_tile + 1]]
                    to_read = np.int64(source_rows.ctypes.data) + 8 * (next_row + (part + 1) * rows - read_lines)
                    to_write = np.int64(target_rows.ctypes.data) + 8 * (row + (part + 1) * rows - write_lines)
                    n_steps = np.int64(end_group - first_group) // in_step
                    if smooths:
                        quadratics, elements = of_tile(smoothing.quadratics, smoothing.starts, tile), smoothing.elements
                        n_steps += smoothing.starts.counts[tile]
                    pace = (1 << 20) // n_steps * (part < n_sides)
                    read = written = progress = 0
                    if smooths:
                        memory = HostSlots(stage, vector)
                        at = smoothing.ranges + (row // stride * n_parts + part) * 2 * size_of(vector)
                        row_range = RowRange(load(at, vector), load(at + size_of(vector), vector))
                        if has_elements:
                            for n in range(elements.starts[tile], elements.starts[tile + 1]):
                                fill_cells(memory, elements, n, smoothing.side, row_range, least_share, vector)
                        for n in range(smoothing.starts.counts[tile]):
                            progress += pace
                            if read_lines:
                                read = moves.fetch_ahead(read, progress, upcoming, to_read, source_step, read_lines)
                            if write_lines:
                                written = moves.fetch_ahead(
                                    written, progress, targets, to_write, target_step, write_lines
                                )
                            fill_overlaps(memory, quadratics, n, 1, has_elements, row_range, tiny)
                    for step in range(first_group // np.uint64(in_step), end_group // np.uint64(in_step)):
                        progress += pace
                        if read_lines:
                            read = moves.fetch_ahead(read, progress, upcoming, to_read, source_step, read_lines)
                        if write_lines:
                            written = moves.fetch_ahead(written, progress, targets, to_write, target_step, write_lines)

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
                        # A row with no value in the whole tile needs no repair.
                        is_empty = moves.empty_rows(first_slots + part * stages[1], n_staged, vector, nan)
                        for group in range(first_group, end_group):
                            lane = np.int64(group) % in_step
                            first = (
                                (np.int64(group) - lane) * FALLBACK_WIDTH
                                if has_fallback
                                else firsts[np.int64(group) // in_step]
                            )
                            for member in range(members if repairable[group] else 0):
                                at = results + places[np.uint64(np.int64(group) * members + member)] * size_of(vector)
                                plain = load(at, vector)
                                if every((plain == plain) | is_empty):
                                    continue
                                tally, signed = (vector, vector, vector, no_low, no_high), False
                                for k in range(FALLBACK_WIDTH if has_fallback else widths[group]):
                                    n = np.uint64(member_entry(first, lane, k, member, in_step, members))
                                    slot = repair_slots[
                                        n if has_fallback else np.uint64(entry(first, lane, k, in_step))
                                    ]
                                    value = load(stage + slot * size_of(vector), vector)
                                    tally = ops.tally(tally, value, repair_weights[n], zero)
                                    signed |= repair_weights[n] < -negligible
                                repaired = ops.renormalised(tally, signed, keeps_range, least_share, negligible, nan)
                                store(at, ops.where(plain == plain, plain, repaired))

                if unmixed:
                    moves.mix(outputs, targets, target_run, (backward, n_target, 2, size), flags, nan)
                for side in range(n_sides):
                    table = np.int64(target_rows.ctypes.data) + 8 * (row + side * rows)
                    at, line, part_of_vector = (
                        outputs[0] + side * outputs[1],
                        splat(zero, target_run),
                        splat(zero, write_piece),
                    )
                    if streams:
                        moves.stream_blocks(at, targets, table, size, vector, line, burst)
                    elif writes_blocks:
                        moves.write_blocks(at, targets, table, size, vector, line)
                    else:
                        moves.write_columns(at, targets, target_run, table, target_step, vector, part_of_vector)
        if streams:
            lanes.fence()

    return kernel(remap, variant)
