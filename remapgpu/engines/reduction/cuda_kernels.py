"""The two CUDA kernels of wide means.

In the first, a block takes one tile and a slab of rows. In each pass it stages 128 bytes of rows for each column, while
the next pass's loads are in flight. A team of eight threads takes a piece, with a quad of rows each, and stores its
mean. The second kernel adds up each target's pieces. Between them the means are laid out as (pass, part, piece, row).
A mean that is NaN there stands for two values in a second array: the mean of the valid values, and their share.

A pair has three parts, one for each array that it is mixed into.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy import int32, int64, uint8, uint32

from remapgpu.engines import ops
from remapgpu.engines.cpu import lanes
from remapgpu.engines.cuda.compiler import Kernel, cuda
from remapgpu.engines.cuda.variant import QUAD_BYTES
from remapgpu.engines.pairs import mixed
from remapgpu.engines.reduction import sums
from remapgpu.engines.reduction.pieces import RUN, TILE
from remapgpu.engines.smooth import quads, slots
from remapgpu.engines.smooth.quads import DeviceSlots, Window
from remapgpu.runtime.jit import helper

THREADS = TILE
TEAM = 8
TEAMS = THREADS // TEAM
MOST_TERMS, MOST_PIECES = 5 * THREADS, 2 * TEAMS
"""With these, a block's shared memory is no more than every device gives without being asked."""
_PIECES_IN_FLIGHT = 4


class Variant(NamedTuple):
    dtype: str
    summing_dtype: str
    """That of the pieces' weights and means."""
    point_last: bool
    is_pair: bool
    has_short_run: bool
    """Whether the source has fewer columns than a run."""

    @property
    def quad(self) -> int:
        return QUAD_BYTES // np.dtype(self.dtype).itemsize

    @property
    def rows_a_pass(self) -> int:
        return TEAM * self.quad

    @property
    def n_parts(self) -> int:
        return 3 if self.is_pair else 1


@helper
def _row_first(row: Any, length: Any, levels: Any) -> Any:
    """Where a row begins in an array of (field, `length`, `levels`)."""
    return int64(uint32(row) // uint32(levels)) * (length - 1) * levels + row


@cache
def averager(variant: Variant) -> Kernel:
    point_last, is_pair, n_parts = variant.point_last, variant.is_pair, variant.n_parts
    quad, rows_a_pass, real, wide = variant.quad, variant.rows_a_pass, *(np.dtype(each).type for each in variant[:2])
    has_short_run, is_wider = variant.has_short_run, variant.dtype != variant.summing_dtype
    zero, nan, fills = real(0), real(np.nan), ops.fill_values(np.dtype(real))
    # With a spare quad after each column, neither a team's reads nor a warp's writes share a bank.
    pitch = rows_a_pass + quad
    stage_size, n_heads = TILE * pitch, 3 * MOST_PIECES

    @helper
    def fetch(array: Any, row: Any, end_row: Any, column: Any, n_source: Any, levels: Any, fetched: Any) -> None:
        """A thread takes one column of all the rows or, where levels come last, one row of as many columns."""
        if point_last:
            first, step, last = int64(row) * n_source + column, n_source, int32(end_row - row - 1)
        else:
            own_row = min(row + uint32(cuda.threadIdx.x) % uint32(rows_a_pass), end_row - 1)
            first = _row_first(own_row, n_source, levels) + int64(column) * levels
            step, last = levels, int32(n_source - column - 1 if has_short_run else rows_a_pass)
        # With indices in place of a pointer that moves, the compiler keeps them all in registers.
        pointer = quads.moved(array, first)
        for n in range(rows_a_pass):
            fetched[n] = pointer[0]
            pointer = quads.moved(pointer, ops.where(int32(n) < last, step, int32(0)))

    @helper
    def screen(fetched: Any) -> None:
        largest = zero
        for n in range(rows_a_pass):
            largest = max(largest, abs(fetched[n]))
        if not ops.is_ordinary(largest, fills):
            for n in range(rows_a_pass):
                fetched[n] = ops.without_fills(fetched[n], fills, nan)

    @helper
    def put(stage: Any, values: Any) -> None:
        thread = int64(uint32(cuda.threadIdx.x))
        for n in range(0, rows_a_pass, quad if point_last else 1):
            if point_last:
                quads.store(stage, thread * pitch + n, quads.load(values, n, quads.splat(zero)))
            else:
                lane = thread & rows_a_pass - 1
                quads.moved(stage, (thread - lane) * pitch + lane)[n * pitch] = values[n]

    def average(
        source: Any, second_source: Any, forward: Any, unmixed: Any, means: Any, beside_gaps: Any,
        runs: Any, piece_starts: Any, term_starts: Any, all_places: Any, all_weights: Any, ranks: Any,
        n_tiles: int, n_pieces: int, n_source: int, levels: int, first_row: int, last_end: int, passes_a_block: int,
    ) -> None:  # fmt: skip
        stage = cuda.shared.array(stage_size, real, alignment=QUAD_BYTES)
        weights = cuda.shared.array(MOST_TERMS, wide, alignment=QUAD_BYTES)
        places = cuda.shared.array(MOST_TERMS, uint8, alignment=QUAD_BYTES)
        heads = cuda.shared.array(n_heads, int32)
        one, two = (
            cuda.local.array(rows_a_pass, real, alignment=QUAD_BYTES),
            cuda.local.array(rows_a_pass, real, alignment=QUAD_BYTES),
        )
        three = cuda.local.array(rows_a_pass, real, alignment=QUAD_BYTES)
        slab, tile = divmod(uint32(cuda.blockIdx.x), uint32(n_tiles))
        thread = uint32(cuda.threadIdx.x)
        row = int32(first_row + slab * passes_a_block * rows_a_pass)
        end_row = min(int32(row + passes_a_block * rows_a_pass), int32(last_end))
        place = thread if point_last else thread // uint32(rows_a_pass) * rows_a_pass
        first_in_run: Any = runs[int64(tile) * (TILE // RUN) + place // RUN]
        column: Any = min(int32(first_in_run + place % RUN), int32(n_source - 1))
        first_piece, count = piece_starts[tile], int32(piece_starts[tile + 1] - piece_starts[tile])
        first_term, end_of_terms = term_starts[first_piece], term_starts[first_piece + count]
        fetch(source, row, end_row, column, n_source, levels, one)
        for turn in range(MOST_TERMS // THREADS):
            term = min(first_term + turn * THREADS + thread, end_of_terms - 1)
            weights[turn * THREADS + thread], places[turn * THREADS + thread] = all_weights[term], all_places[term]
        if thread < count:
            heads[3 * thread] = term_starts[first_piece + thread] - first_term
            heads[3 * thread + 1] = term_starts[first_piece + thread + 1] - first_term
            heads[3 * thread + 2] = ranks[first_piece + thread]

        team_number, in_team = int32(thread // TEAM), int32(thread % TEAM)
        memory = DeviceSlots(stage, int32(in_team * quad), pitch, quads.splat(zero))
        terms, nothing = sums.Terms(Window(places, 0), Window(weights, 0)), quads.splat_like(wide(0), memory.quad)
        while row < end_row:
            screen(one)
            if is_pair:
                fetch(second_source, row, end_row, column, n_source, levels, two)
                screen(two)
            for part in range(n_parts):
                if is_pair:
                    for n in range(rows_a_pass):
                        at = 3 * part * int64(n_source) + (column if point_last else min(column + n, n_source - 1))
                        own_row = min(row + (n if point_last else thread % uint32(rows_a_pass)), end_row - 1)
                        entries, own = (forward[at], forward[at + n_source], zero), two[n] if part else one[n]
                        three[n] = mixed(entries, (one[n], two[n], zero), own, unmixed[own_row])
                    put(stage, three)
                else:
                    put(stage, one)
                # These loads are in flight while this pass is summed.
                if part == n_parts - 1 and row + rows_a_pass < end_row:
                    fetch(source, row + rows_a_pass, end_row, column, n_source, levels, one)
                cuda.syncthreads()

                layer, piece = (int64(uint32(row - first_row) // rows_a_pass) * n_parts + part) * n_pieces, team_number
                while piece < count:
                    first, end = heads[uint32(3 * piece)], heads[uint32(3 * piece + 1)]
                    at = (layer + heads[uint32(3 * piece + 2)]) * rows_a_pass + in_team * quad
                    mean = sums.plain_mean(memory, terms, first, end, nothing, is_wider)
                    quads.store(means, at, mean)
                    if not lanes.every(mean == mean):
                        # This sums the values themselves, and not their differences, so it needs more digits.
                        exact = quads.splat_like(0.0, mean)
                        repaired, share = sums.mean_beside_gaps(
                            memory, terms, first, end, lanes.converted(mean, exact), exact
                        )
                        quads.store(beside_gaps, 2 * at, lanes.converted(repaired, nothing))
                        quads.store(beside_gaps, 2 * at + quad, lanes.converted(share, nothing))
                    piece = slots.advanced(piece, TEAMS)
                cuda.syncthreads()
            row = slots.advanced(row, rows_a_pass)

    values, summed = f"*{variant.dtype}", f"*{variant.summing_dtype}"
    parameters = [
        values, values, values, "*uint8", summed, summed,
        "*int32", "*int64", "*int64", "*uint8", summed, "*int32",
        *["int32"] * 7,
    ]  # fmt: skip
    return Kernel(average, parameters, THREADS, variant, resident=2)


@cache
def finisher(variant: Variant) -> Kernel:
    is_pair, n_parts, quad, rows_a_pass = variant.is_pair, variant.n_parts, variant.quad, variant.rows_a_pass
    real, wide = (np.dtype(each).type for each in variant[:2])

    @helper
    def in_double(array: Any, at: Any, zero: Any) -> Any:
        return lanes.converted(quads.load(array, at, quads.splat_like(wide(0), zero)), zero)

    @helper
    def with_next(so_far: Any, means: Any, weights: Any, piece: Any, end: Any, zero: Any) -> Any:
        """A piece past the end counts as the last one, at no weight."""
        own = min(piece, end - 1)
        weight = ops.where(piece < end, weights[own], 0.0)
        return sums.with_piece(so_far, in_double(means, own * rows_a_pass, zero), weight)

    @helper
    def added_up(means: Any, beside_gaps: Any, weights: Any, first: Any, end: Any, step: Any, zero: Any) -> Any:
        """`means` and `beside_gaps` point to the thread's rows of piece 0."""
        so_far, piece = sums.no_pieces(zero), first
        while piece < end:
            # With no test between them, these loads are in flight together.
            for _ in range(_PIECES_IN_FLIGHT):
                so_far = with_next(so_far, means, weights, piece, end, zero)
                piece += step
        if lanes.every(so_far[0] == so_far[0]):
            return so_far
        so_far, piece = sums.no_pieces(zero), first
        while piece < end:
            mean, share, at = in_double(means, piece * rows_a_pass, zero), zero + 1.0, 2 * piece * rows_a_pass
            if not lanes.every(mean == mean):
                mean, share = in_double(beside_gaps, at, zero), in_double(beside_gaps, at + quad, zero)
            so_far = sums.with_partial_piece(so_far, mean, weights[piece], share)
            piece += step
        return so_far

    @helper
    def across_teams(shared: Any, so_far: Any, teams: Any, is_first: bool, zero: Any) -> Any:
        """Add up the sums of the `teams` that share a target, for the first of them."""
        at = int64(uint32(cuda.threadIdx.x)) * quad
        cuda.syncthreads()
        for k in range(sums.PARTS):
            quads.store(shared, at + k * THREADS * quad, so_far[k])
        cuda.syncthreads()
        for _ in range(teams - 1 if is_first else 0):
            at += TEAM * quad
            other = (
                quads.load(shared, at, zero),
                quads.load(shared, at + THREADS * quad, zero),
                quads.load(shared, at + 2 * THREADS * quad, zero),
                quads.load(shared, at + 3 * THREADS * quad, zero),
                quads.load(shared, at + 4 * THREADS * quad, zero),
            )
            so_far = sums.joined(so_far, other)
        return so_far

    def finish(
        result: Any, second_result: Any, backward: Any, unmixed: Any, means: Any, beside_gaps: Any,
        rank_starts: Any, piece_weights: Any, numbers: Any, absent_weights: Any, zero_weights: Any,
        count: int, teams: int, n_pieces: int, n_target: int, levels: int, first_row: int, end_row: int,
        clips: int, least_share: float,
    ) -> None:  # fmt: skip
        """`teams` teams share each of `count` targets, for the rows of one pass."""
        shared, thread = cuda.shared.array(0, np.float64, alignment=QUAD_BYTES), uint32(cuda.threadIdx.x)
        turn, block = divmod(uint32(cuda.blockIdx.x), uint32(uint32(count * teams + TEAMS - 1) // TEAMS))
        wanted, nth_team = divmod(uint32(block * TEAMS + thread // TEAM), uint32(teams))
        own: Any = min(int64(wanted), count - 1)
        in_team, like = int64(thread % TEAM), quads.splat(real(0))
        first, end, zero = rank_starts[own] + nth_team, rank_starts[own + 1], quads.splat_like(0.0, like)
        target, absent_weight, zero_weight = numbers[own], absent_weights[own], zero_weights[own]
        parts = like, like, like
        for part in range(n_parts):
            start = (int64(turn) * n_parts + part) * n_pieces * rows_a_pass + in_team * quad
            own_means, own_gaps = quads.moved(means, start), quads.moved(beside_gaps, 2 * start)
            so_far = added_up(own_means, own_gaps, piece_weights, first, end, int64(teams), zero)
            if teams > 1:
                so_far = across_teams(shared, so_far, teams, nth_team == 0, zero)
            mean = sums.target_mean(so_far, absent_weight, zero_weight, clips != 0, least_share, zero)
            parts = parts[1], parts[2], lanes.converted(mean, like)

        # Rows past the end were staged as copies of the last, and so they write its result again.
        row, last = first_row + int64(turn) * rows_a_pass + in_team * quad, int64(end_row - 1)
        if wanted < count and nth_team == 0 and row <= last:
            rows = row, min(row + 1, last), min(row + 2, last), min(row + 3, last)
            firsts = (
                _row_first(rows[0], n_target, levels),
                _row_first(rows[1], n_target, levels),
                _row_first(rows[2], n_target, levels),
                _row_first(rows[3], n_target, levels),
            )
            for k in range(2 if is_pair else 0):
                at = 3 * k * int64(n_target) + target
                entries = backward[at], backward[at + n_target], backward[at + 2 * int64(n_target)]
                turned = mixed(entries, parts, parts[k], quads.gather(unmixed, rows, 0, like))
                quads.scatter(second_result if k else result, firsts, int64(target) * levels, turned)
            if not is_pair:
                quads.scatter(result, firsts, int64(target) * levels, parts[2])

    values, summed = f"*{variant.dtype}", f"*{variant.summing_dtype}"
    parameters = [
        values, values, values, "*uint8", summed, summed,
        "*int64", "*float64", "*int32", "*float64", "*float64",
        *["int32"] * 8, "float64",
    ]  # fmt: skip
    return Kernel(
        finish,
        parameters,
        THREADS,
        (variant.dtype, variant.summing_dtype, is_pair),
        resident=2 if is_pair else 3,
    )
