"""The CUDA kernel: a 1-D launch over horizontal target points, with the field loop outermost.

A block takes one tile and a slab of rows, which run over fields and, within a field, over levels. A thread keeps
the weights of its group of points in registers for the whole slab. Each pass stages a few rows of the tile's
columns in shared memory, 16 bytes a column, so that one wide load feeds every row of every point in the group.

Results go back through shared memory too. A group's points aren't neighbours in the output, and storing them
directly tripled the writes that the second-level cache sees.

A pair's rows are fetched once and take three passes, one for each part that they are mixed into.
"""

from functools import cache
from typing import Any

import numpy as np
from numpy import int32, int64, uint32

from remapgpu.engines.cuda import moves, sums
from remapgpu.engines.cuda.compiler import Kernel, cuda
from remapgpu.engines.cuda.moves import Arrays, Rows
from remapgpu.engines.cuda.sums import Block, Group
from remapgpu.engines.cuda.variant import QUAD_BYTES, WARP, Variant
from remapgpu.engines.tiles import VOID_SLOT, Tiles
from remapgpu.weights.model import Operation


@cache
def specialised(variant: Variant) -> Kernel:
    members, groups, team = variant.members, variant.groups, variant.team
    held_width, loads = variant.held_width, variant.loads
    quad, threads, first_result, target_run = variant.quad, variant.threads, variant.first_result, variant.target_run
    is_pair, widths_differ = variant.is_pair, variant.is_ragged or variant.has_tail
    always_repairs = variant.has_fallback or variant.operation == Operation.MEAN
    real = np.dtype(variant.dtype).type
    nan = real(np.nan)
    n_loads, n_held, n_scratch = max(loads, 1), max(held_width, 1), sums.TOTAL + members
    # Numba takes twice as long over these steps if they are closures of the kernel's own.
    cell, _, fetch, fetch_forward, stage, write = moves.specialised(variant)
    hold, combine = sums.specialised(variant)

    def remap(
        source: Any,
        result: Any,
        second_source: Any,
        second_result: Any,
        forward: Any,
        backward: Any,
        unmixed: Any,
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
        fallback_slots: Any,
        fallback_weights: Any,
        n_tiles: int,
        n_source: int,
        n_target: int,
        n_rows: int,
        levels: int,
        rows_a_block: int,
        least_share: Any,
    ) -> None:
        shared = cuda.shared.array(0, real, alignment=QUAD_BYTES)
        slab, tile = divmod(uint32(cuda.blockIdx.x), uint32(n_tiles))
        thread = uint32(cuda.threadIdx.x)
        team_number, in_team = int32(thread // team), int32(thread % team)
        row = int32(int64(slab) * rows_a_block)
        end_row = int32(min(row + rows_a_block, n_rows))
        arrays = Arrays(source, second_source, forward, backward, unmixed, n_source, n_target, levels)
        tiles = Tiles(
            source_starts, sources, target_starts, targets, group_starts, places, widths, firsts,
            repairable, slots, weights, fallback_slots, fallback_weights,
        )  # fmt: skip
        block = Block(shared, arrays, tiles, source_starts[tile], least_share)
        own = min(group_starts[tile] + team_number, group_starts[tile + 1] - 1)
        has_group = own == group_starts[tile] + team_number

        # Loops over these have constant lengths, so they unroll and the arrays are registers.
        columns = cuda.local.array(n_loads, uint32)
        there, back = cuda.local.array((n_loads, 2), real), cuda.local.array((2, members, 3), real)
        fetched, flags = cuda.local.array((2, n_loads, quad), real), cuda.local.array(quad, uint32)
        points, outgoing = cuda.local.array(members, uint32), cuda.local.array(members, uint32)
        scratch, parts = cuda.local.array((n_scratch, quad), real), cuda.local.array((3, members, quad), real)
        group = Group(
            own,
            firsts[own >> 5],
            own & WARP - 1,
            int32(widths[own] if widths_differ else held_width),
            always_repairs or repairable[own] != 0,
            cuda.local.array(n_held, uint32),
            cuda.local.array((n_held, members), real),
            cuda.local.array(members, uint32),
        )

        for m in range(loads):
            n = min(block.first_source + m * groups + team_number, source_starts[tile + 1] - 1)
            columns[m] = sources[n] if n >= 0 else 0
        for member in range(members):
            n = min(member * groups + team_number, (target_starts[tile + 1] - target_starts[tile]) * target_run - 1)
            points[member] = targets[target_starts[tile] + n // target_run] + n % target_run
            outgoing[member] = cell(first_result + n, in_team)
            group.places[member] = cell(first_result + places[own * members + member], in_team)
        hold(block, group, in_team)
        if team_number == 0:
            for u in range(quad):
                shared[cell(VOID_SLOT, in_team) + uint32(u)] = nan

        part, unmixed_rows = int32(0), uint32(0)
        fetch(arrays, Rows(row, end_row, in_team, part), columns, fetched, flags)
        fetch_forward(arrays, part, columns, there)
        while row < end_row:
            rows, ahead = Rows(row, end_row, in_team, part), Rows(int32(row + quad * team), end_row, in_team, int32(0))
            is_last_part = not is_pair or part == 2
            if is_pair and part == 0:
                unmixed_rows = uint32(0)
                for u in range(quad):
                    unmixed_rows = uint32(unmixed_rows | flags[u] << u)
            stage(shared, cell(1 + team_number, in_team), fetched, part, there, unmixed_rows)

            # These loads are in flight while this pass is summed and written.
            part = int32(0 if is_last_part else part + 1)
            fetch_forward(arrays, part, columns, there)
            if is_last_part:
                fetch(arrays, ahead, columns, fetched, flags)
            cuda.syncthreads()

            if has_group:
                combine(block, group, rows, scratch)
            cuda.syncthreads()

            for member in range(members):
                for u in range(quad):
                    parts[2, member, u] = shared[outgoing[member] + uint32(u)]
            if is_last_part:
                write(arrays, (result, second_result), rows, points, parts, back, unmixed_rows)
                row = ahead.first
            else:
                for member in range(members):
                    for u in range(quad):
                        parts[0, member, u], parts[1, member, u] = parts[1, member, u], parts[2, member, u]

    values = f"*{variant.dtype}"
    tile_arrays = ["*int64", "*int32", "*int64", "*int32", "*int64", "*uint32", "*int32", "*int64", "*uint8"]
    parameters = [*[values] * 6, "*uint8", *tile_arrays, *["*uint32", values] * 2, *["int32"] * 6, variant.dtype]
    return Kernel(remap, parameters, threads, variant, variant.resident)
