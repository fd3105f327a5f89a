"""The CUDA kernel: a 1-D launch over horizontal target points, with the field loop outermost.

A block takes one tile and a slab of rows, which run over fields and, within a field, over levels. A thread keeps
the weights of its group of points in registers for the whole slab. Each pass stages a few rows of the tile's
columns in shared memory, 16 bytes a column, so that one wide load feeds every row of every point in the group.

Results go back through shared memory too. A group's points aren't neighbours in the output, and storing them
directly tripled the writes that the second-level cache sees.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy import int32, int64, uint32

from remapgpu.engines import ops
from remapgpu.engines.cuda.compiler import Kernel, cuda
from remapgpu.engines.tiles import VOID_SLOT, entry, member_entry
from remapgpu.weights.model import SPARE_WIDTH, Operation

QUAD_BYTES = 16
WARP = 32


class Variant(NamedTuple):
    dtype: str
    operation: Operation
    held_width: int
    """How many of a stencil's weights stay in registers, which is all of them. With 0 they are read on each pass."""
    members: int
    has_spare: bool
    groups: int
    """The most in a tile."""
    team: int
    """Threads that share a group, on neighbouring rows. More than one makes level-last access coalesce."""
    point_last: bool
    loads: int
    """Columns that each thread stages. With 0 nothing is staged, for stencils that shared memory can't hold."""
    target_run: int
    resident: int
    """Blocks that should fit on a multiprocessor at once, which rations the registers."""
    is_ragged: bool = False
    """Whether some stencils are shorter than `held_width`."""
    huge: bool = False
    """Whether an array has 2^32 values or more. Shorter indices save registers and instructions."""


def shared_bytes(variant: Variant) -> int:
    return (1 + (variant.loads + variant.members) * variant.groups) * variant.team * QUAD_BYTES


@cache
def specialised(variant: Variant) -> Kernel:
    operation, held_width, members, has_spare, groups, team, point_last = variant[1:8]
    loads, target_run, resident, is_ragged, huge = variant[8:]
    dtype = np.dtype(variant.dtype)
    real, index = dtype.type, np.uint64 if huge else np.uint32
    zero, nan, infinity, negligible = np.array([0, np.nan, np.inf, ops.NEGLIGIBLE], dtype)
    fills, quad = ops.fill_values(dtype), QUAD_BYTES // dtype.itemsize
    clips, picks, averages = (operation == each for each in (Operation.CLIPPED_SUM, Operation.PICK, Operation.MEAN))
    keeps_range = clips or averages
    rows_a_pass, first_result = quad * team, 1 + loads * groups
    # LLVM won't unroll a longer loop than this, and the weights would then be in memory. So there are two.
    first_half = held_width if held_width <= 32 else held_width // 2
    # The whole block waits for a repair, so its loads go out together, or its weights come from the registers.
    repairs_from_held = averages and 0 < held_width * members <= 24
    is_repair_unrolled = has_spare or repairs_from_held
    n_loads, n_held = max(loads, 1), max(held_width, 1)

    def remap(
        source: Any,
        result: Any,
        source_starts: Any,
        sources: Any,
        target_starts: Any,
        targets: Any,
        group_starts: Any,
        places: Any,
        widths: Any,
        firsts: Any,
        repairable: Any,
        slots: Any,
        weights: Any,
        spare_slots: Any,
        spare_weights: Any,
        n_tiles: int,
        n_source: int,
        n_target: int,
        n_rows: int,
        levels: int,
        rows_a_block: int,
        least_share: Any,
    ) -> None:
        """`source` is (field, n_source, levels) and `result` (field, n_target, levels), both in C order."""
        shared = cuda.shared.array(0, real, alignment=QUAD_BYTES)
        slab, tile = divmod(uint32(cuda.blockIdx.x), uint32(n_tiles))
        seat, mate = int32(uint32(cuda.threadIdx.x) // team), int32(uint32(cuda.threadIdx.x) % team)
        first_row = int32(int64(slab) * rows_a_block)
        end_row = int32(min(first_row + rows_a_block, n_rows))
        step = index(1 if point_last else levels)

        # Loops over these have constant lengths, so they unroll and the arrays are registers.
        column = cuda.local.array(n_loads, index)
        fetched = cuda.local.array((n_loads, quad), real)
        held_slot, held_weight = cuda.local.array(n_held, uint32), cuda.local.array((n_held, members), real)
        total = cuda.local.array((members, quad), real)
        low, high, base = cuda.local.array(quad, real), cuda.local.array(quad, real), cuda.local.array(quad, real)
        place, outgoing = cuda.local.array(members, uint32), cuda.local.array(members, uint32)
        point = cuda.local.array(members, index)

        def cell(slot: Any) -> Any:
            """Where this thread's rows of a slot begin in shared memory."""
            return uint32((int64(slot) * team + mate) * quad)

        def row_start(row: Any, u: int, length: int) -> Any:
            clamped = uint32(min(int32(row + u * team + mate), int32(end_row - 1)))
            if point_last:
                return index(clamped * index(length))
            field = uint32(clamped // uint32(levels))
            return index(field * index(index(length - 1) * step) + clamped)

        def find_group() -> tuple[Any, Any, Any]:
            group = min(group_starts[tile] + seat, group_starts[tile + 1] - 1)
            return group, firsts[group >> 5], group & WARP - 1

        def value_of(slot: Any, row: Any, u: int) -> Any:
            if loads:
                return shared[cell(slot) + uint32(u)]
            if slot == VOID_SLOT:
                return nan
            at = row_start(row, u, n_source) + index(sources[source_starts[tile] + slot - 1]) * step
            return ops.without_fills(source[at], fills, nan)

        def fetch(row: Any) -> None:
            for u in range(quad):
                start = row_start(row, u, n_source)
                for m in range(loads):
                    fetched[m, u] = source[index(start + column[m])]

        def stage() -> None:
            magnitude = zero
            for m in range(loads):
                for u in range(quad):
                    magnitude += abs(fetched[m, u])
                    shared[cell(1 + seat) + uint32(m * groups * team * quad + u)] = fetched[m, u]
            if not ops.is_ordinary(magnitude, fills):
                for m in range(loads):
                    for u in range(quad):
                        screened = ops.without_fills(fetched[m, u], fills, nan)
                        shared[cell(1 + seat) + uint32(m * groups * team * quad + u)] = screened

        def repair(row: Any, width: Any) -> None:
            """Replace this thread's NaN results by the missing-value rule."""
            # Looked up again, or these would tie up registers all through the fast path.
            group, first, lane = find_group()
            valid, lost = cuda.local.array(quad, real), cuda.local.array(quad, real)
            for member in range(members if is_repair_unrolled else repairable[group] * members):
                signed = False
                for u in range(quad):
                    total[0, u], valid[u], lost[u], low[u], high[u] = zero, zero, zero, infinity, -infinity
                for k in range(SPARE_WIDTH if has_spare else held_width if repairs_from_held else widths[group]):
                    if repairs_from_held:
                        if is_ragged and k >= width:
                            break
                        slot, weight = VOID_SLOT, held_weight[k, member]
                    elif has_spare:
                        n = member_entry((group - lane) * SPARE_WIDTH, lane, k, member, WARP, members)
                        slot, weight = spare_slots[n], spare_weights[n]
                    else:
                        slot = slots[entry(first, lane, k, WARP)]
                        weight = weights[member_entry(first, lane, k, member, WARP, members)]
                    signed |= weight < -negligible and not averages
                    for u in range(quad):
                        value = shared[held_slot[k] + uint32(u)] if repairs_from_held else value_of(slot, row, u)
                        tally = ops.tally((total[0, u], valid[u], lost[u], low[u], high[u]), value, weight, zero)
                        total[0, u], valid[u], lost[u], low[u], high[u] = tally
                for u in range(quad):
                    tally = total[0, u], valid[u], lost[u], low[u], high[u]
                    total[0, u] = ops.renormalised(tally, signed, keeps_range, least_share, negligible, nan)
                at = place[member] if is_repair_unrolled else cell(first_result + places[group * members + member])
                for u in range(quad):
                    low[u] = shared[at + uint32(u)]
                for u in range(quad):
                    shared[at + uint32(u)] = ops.where(low[u] == low[u], low[u], total[0, u])

        def hold(start: int, end: int, first: Any, lane: Any, width: Any) -> None:
            for k in range(start, end):
                n = min(k, width - 1)
                held_slot[k] = cell(slots[entry(first, lane, n, WARP)])
                for member in range(members):
                    held_weight[k, member] = weights[member_entry(first, lane, n, member, WARP, members)]

        def nth_value(k: int, u: int, row: Any, first: Any, lane: Any) -> Any:
            if held_width:
                return shared[held_slot[k] + uint32(u)]
            return value_of(slots[entry(first, lane, k, WARP)], row, u)

        def has_partial_row(row: Any, first: Any, lane: Any, width: Any) -> Any:
            """Whether a row lacks some of the stencil's values, and not all of them, as it does inside a mask."""
            if not keeps_range:
                return True
            for k in range(0 if clips else held_width if held_width else width):
                if is_ragged and k >= width:
                    break
                for u in range(quad):
                    low[u], high[u] = ops.widened(low[u], high[u], nth_value(k, u, row, first, lane))
            found = False
            for u in range(quad):
                found |= (total[0, u] * zero != zero) & (low[u] <= high[u])
            return found

        def add_terms(start: int, end: Any, row: Any, first: Any, lane: Any, width: Any) -> None:
            for k in range(start, end):
                if is_ragged and k >= width:
                    break
                for u in range(quad):
                    value = nth_value(k, u, row, first, lane)
                    if averages:
                        value -= base[u]
                    if clips:
                        low[u], high[u] = ops.widened(low[u], high[u], value)
                    for member in range(members):
                        if held_width:
                            weight = held_weight[k, member]
                        else:
                            weight = weights[member_entry(first, lane, k, member, WARP, members)]
                        total[member, u] = value if picks else total[member, u] + weight * value

        def combine(row: Any, first: Any, lane: Any, width: Any) -> None:
            for u in range(quad):
                low[u], high[u] = infinity, -infinity
                base[u] = nth_value(0, u, row, first, lane) if averages else zero
                for member in range(members):
                    total[member, u] = zero
            add_terms(1 if averages else 0, first_half if held_width else width, row, first, lane, width)
            add_terms(first_half, held_width, row, first, lane, width)
            for member in range(members if averages else 0):
                for u in range(quad):
                    total[member, u] += base[u]
            # A NaN or an infinity in the stencil reaches every member's sum, even through a weight of zero.
            probe = zero
            for u in range(quad):
                probe += total[0, u] * zero
            for member in range(members):
                for u in range(quad):
                    plain = total[member, u]
                    shared[place[member] + uint32(u)] = ops.clipped(plain, low[u], high[u]) if clips else plain
            if probe != probe and not picks and has_partial_row(row, first, lane, width):
                repair(row, width)

        def write(row: Any) -> None:
            for member in range(members):
                for u in range(quad):
                    total[member, u] = shared[outgoing[member] + uint32(u)]
            for u in range(quad):
                start = row_start(row, u, n_target)
                for member in range(members):
                    result[index(start + point[member])] = total[member, u]

        # Columns, points and rows past the end repeat the last one. Moving a value twice is much cheaper than a
        # test round each load and store: with those the kernel took half as long again.
        for m in range(loads):
            n = min(source_starts[tile] + m * groups + seat, source_starts[tile + 1] - 1)
            column[m] = index(sources[n]) * step if n >= 0 else index(0)
        group, first, lane = find_group()
        has_group = group_starts[tile] + seat == group
        for member in range(members):
            n = min(member * groups + seat, (target_starts[tile + 1] - target_starts[tile]) * target_run - 1)
            point[member] = index(targets[target_starts[tile] + n // target_run] + n % target_run) * step
            outgoing[member] = cell(first_result + n)
            place[member] = cell(first_result + places[group * members + member])
        width = held_width if held_width and not is_ragged else widths[group]
        hold(0, first_half, first, lane, width)
        hold(first_half, held_width, first, lane, width)
        if seat == 0:
            for u in range(quad):
                shared[cell(VOID_SLOT) + uint32(u)] = nan

        row = first_row
        fetch(row)
        while row < end_row:
            stage()
            # These loads are in flight while this pass is summed and written.
            fetch(row + rows_a_pass)
            cuda.syncthreads()
            if has_group:
                combine(row, first, lane, width)
            cuda.syncthreads()
            write(row)
            row = int32(row + rows_a_pass)

    values = f"*{dtype.name}"
    tile_arrays = ["*int64", "*int32", "*int64", "*int32", "*int64", "*uint32", "*int32", "*int64", "*uint8"]
    parameters = [values, values, *tile_arrays, *["*uint32", values] * 2, *["int32"] * 6, dtype.name]
    return Kernel(remap, parameters, groups * team, variant, resident)
