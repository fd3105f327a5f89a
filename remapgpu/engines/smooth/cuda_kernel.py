"""The CUDA kernel for weights with a reconstruction: a 1-D launch over tiles, with the field loop outermost.

A team of threads shares a column, a cell or a target, and each takes a quad of its rows. In each pass the block stages
the tile's columns, fills its overlaps' slots, and combines those into results, with a barrier after each step.

A cell has too many weights to keep in registers, so a block first copies its tile's into shared memory. Read through
the cache in each pass, they queued behind the data, and a warp waited over a thousand cycles for each load.

Short first-order means take this kernel too, with nothing to fit, if each column's levels are whole cache lines. Its
tiles are much larger than the usual kernel's, which take longer to start than to go through the levels of one field.

A pair takes three passes for the same rows, one for each part that it is mixed into.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy import int32, int64, uint32

from remapgpu.engines import ops
from remapgpu.engines.cpu import lanes
from remapgpu.engines.cuda.compiler import Kernel, cuda
from remapgpu.engines.cuda.variant import QUAD_BYTES, SHARED_BYTES
from remapgpu.engines.smooth import cuda_moves, quads, slots
from remapgpu.engines.smooth.cuda_moves import Columns, Pass, Side, Variant
from remapgpu.engines.smooth.elements import TileElements, fill_cells
from remapgpu.engines.smooth.quadratics import N_PLACES, Quadratics, RowRange, fill_overlaps
from remapgpu.engines.smooth.quads import DeviceSlots, Window
from remapgpu.engines.smooth.slots import advanced
from remapgpu.engines.tiles import VOID_SLOT
from remapgpu.runtime.jit import helper


class Groups(NamedTuple):
    """The part of `Tiles` that leads from slots to results. A group is one target."""

    heads: Any
    """Four numbers each: its target, the first and the end of its terms in the tile, and one that isn't used."""
    slots: Any
    """A group fills up its last four terms with its first slot, at no weight."""
    weights: Any


class _LargeKernel(Kernel):
    """One whose blocks may have more shared memory than a device gives without being asked."""

    def launch(self, blocks: int, *arguments: Any, shared_bytes: int = 0) -> None:
        if shared_bytes > SHARED_BYTES:
            import cupy

            driver, most = cupy.cuda.driver, cupy.cuda.Device().attributes["MaxSharedMemoryPerBlockOptin"]
            driver.funcSetAttribute(self._load().ptr, driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, most)
        super().launch(blocks, *arguments, shared_bytes=shared_bytes)


@cache
def specialised(variant: Variant) -> Kernel:
    has_elements, clips, is_pair, spills = variant.has_elements, variant.clips, variant.is_pair, variant.spills
    quad, rows_a_pass, interleave, team = variant.quad, variant.rows_a_pass, variant.interleave, variant.team
    real, teams = np.dtype(variant.dtype).type, variant.threads // team
    zero, nan, tiny, huge = real(0), real(np.nan), np.finfo(real).tiny, np.finfo(real).max
    threads, size, copies_later = variant.threads, np.dtype(variant.dtype).itemsize, variant.copies_later
    fits = variant.fits
    rows_of, row_firsts, fetch_ahead, stage, deliver = cuda_moves.specialised(variant)

    @helper
    def near(array: Any, first: Any, end: Any, shared: Any, size: int, free: Any) -> Any:
        """A window on part of an array of items of `size` bytes, copied to shared memory at the byte `free`.

        Also gives the next free byte.
        """
        if spills:
            return Window(array, first), free
        window, step = Window(shared, int32(uint32(free) // uint32(size))), QUAD_BYTES // size
        n = int32(step * cuda.threadIdx.x)
        while n < end - first:
            quads.copy(array, first + n, shared, window.first + n, copies_later)
            n = advanced(n, step * threads)
        return window, advanced(free, (end - first) * size)

    @helper
    def with_term(memory: Any, so_far: Any, base: Any, slot: Any, weight: Any) -> Any:
        (total, low, high), value = so_far, slots.read(memory, slot)
        if clips:
            low, high = ops.widened(low, high, value)
        return total + weight * (value - base), low, high

    @helper
    def with_last_three(memory: Any, so_far: Any, base: Any, four: Any, weights: Any) -> Any:
        so_far = with_term(memory, so_far, base, four[1], weights[1])
        so_far = with_term(memory, so_far, base, four[2], weights[2])
        return with_term(memory, so_far, base, four[3], weights[3])

    @helper
    def combined(memory: Any, groups: Groups, first: Any, end: Any, least_share: Any) -> Any:
        """A target's mean, as `Operation.MEAN` defines it, and by the missing-value rule where that is NaN."""
        four, weights = slots.four(memory, groups.slots, first), slots.four(memory, groups.weights, first)
        base, nothing, at = slots.read(memory, four[0]), memory.quad, advanced(first, 4)
        summed = with_last_three(memory, (nothing, base, base), base, four, weights)
        while at < end:
            four, weights = slots.four(memory, groups.slots, at), slots.four(memory, groups.weights, at)
            summed = with_last_three(memory, with_term(memory, summed, base, four[0], weights[0]), base, four, weights)
            at = advanced(at, 4)
        total, low, high = summed
        plain = ops.clipped(total + base, low, high) if clips else total + base
        if lanes.every(plain == plain):
            return plain
        so_far = nothing, nothing, nothing, nothing + np.inf, nothing - np.inf
        for term in range(first, end):
            slot = groups.slots.array[groups.slots.first + term]
            so_far = ops.tally(
                so_far, slots.read(memory, slot), groups.weights.array[groups.weights.first + term], zero
            )
        repaired = ops.renormalised(so_far, False, True, least_share, nothing + ops.NEGLIGIBLE, nan)
        return ops.where(plain == plain, plain, repaired)

    @helper
    def range_of(ranges: Any, n_rows: Any, now: Pass) -> RowRange:
        """`ranges` is (array of a pair, 2, row), with each row's least value negated. A mixed row has no limits."""
        at, nothing = 2 * int64(n_rows) if now.part else int64(0), quads.splat(zero)
        low, high = (
            nothing - quads.gather(ranges, now.rows, at, nothing),
            quads.gather(ranges, now.rows, at + n_rows, nothing),
        )
        if is_pair:
            return RowRange(ops.where(now.is_unmixed > 0.0, low, -huge), ops.where(now.is_unmixed > 0.0, high, huge))
        return RowRange(low, high)

    def remap(
        source: Any, result: Any, second_source: Any, second_result: Any, forward: Any, backward: Any, unmixed: Any,
        ranges: Any, spilled: Any, source_starts: Any, sources: Any, group_starts: Any,
        term_starts: Any, heads: Any, group_slots: Any, weights: Any,
        places: Any, responses: Any, starts: Any, counts: Any, response_starts: Any,
        element_starts: Any, numbers: Any, first_cells: Any, nodes: Any, matrices: Any, shares: Any, windows: Any,
        blend: Any, tile_slots: Any, tile_numbers: Any, side: int, most_slots: int, n_tiles: int, n_source: int,
        n_target: int, n_rows: int, levels: int, rows_a_job: int, n_jobs: int, least_share: Any,
    ) -> None:  # fmt: skip
        """A job is a slab of rows, and one of the tiles in `tile_numbers`."""
        given = Side(source, second_source, forward, n_source, levels)
        wanted = Side(result, second_result, backward, n_target, levels)
        elements = TileElements(element_starts, numbers, first_cells, nodes, matrices, shares, windows, blend)
        team_number, in_team = int32(uint32(cuda.threadIdx.x) // uint32(team)), int32(cuda.threadIdx.x & team - 1)
        nothing, job = quads.splat(zero), int32(cuda.blockIdx.x)
        # These are two views of the same memory.
        reals = cuda.shared.array(0, real, alignment=QUAD_BYTES)
        integers = cuda.shared.array(0, int32, alignment=QUAD_BYTES)
        if spills:
            memory = DeviceSlots(spilled, int32((job * most_slots * team + in_team) * quad), rows_a_pass, nothing)
        else:
            memory = DeviceSlots(reals, int32(in_team * quad), rows_a_pass, nothing)
        if team_number == 0:
            slots.write(memory, VOID_SLOT, quads.splat(nan))

        while job < n_jobs:
            slab, nth = divmod(uint32(job), uint32(n_tiles))
            tile = uint32(tile_numbers[nth])
            row, end_row, part = int32(slab * rows_a_job), int32(min((slab + 1) * rows_a_job, n_rows)), int32(0)
            columns = Columns(
                sources, advanced(source_starts[tile], team_number), advanced(source_starts[tile + 1], -1)
            )
            fetched = fetch_ahead(given, rows_of(row, end_row, in_team), columns)

            first, end, free = starts[tile], starts[tile + 1], int32(tile_slots[tile] * team * QUAD_BYTES)
            first_group, end_group = group_starts[tile], group_starts[tile + 1]
            near_responses, free = near(responses, response_starts[tile], response_starts[tile + 1], reals, size, free)
            near_weights, free = near(weights, term_starts[tile], term_starts[tile + 1], reals, size, free)
            near_slots, free = near(group_slots, term_starts[tile], term_starts[tile + 1], integers, 4, free)
            near_places, free = near(places, first * N_PLACES, end * N_PLACES, integers, 4, free)
            near_heads, free = near(heads, 4 * first_group, 4 * end_group, integers, 4, free)
            quadratics = Quadratics(near_places, near_responses)
            groups = Groups(near_heads, near_slots, near_weights)
            if copies_later:
                quads.finish_copies()
            n_quadratics, n_groups = int32(counts[tile]), int32(end_group - first_group)

            while row < end_row:
                rows = rows_of(row, end_row, in_team)
                now = Pass(rows, part, quads.gather(unmixed, rows, 0, nothing) if is_pair else nothing)
                row_range = range_of(ranges, n_rows, now) if fits else RowRange(nothing, nothing)
                stage(memory, given, now, columns, team_number, fetched)
                if fits:
                    cuda.syncthreads()

                if has_elements:
                    n = advanced(element_starts[tile], team_number)
                    while n < element_starts[tile + 1]:
                        fill_cells(memory, elements, n, side, row_range, least_share, nothing)
                        n = advanced(n, teams)
                    cuda.syncthreads()
                # The quadratics come heaviest first, so warps take them to and fro to finish together.
                n, to_turn = team_number, int32(2 * (teams - (team_number & -interleave)) - interleave)
                while fits and n < n_quadratics:
                    fill_overlaps(memory, quadratics, n, interleave, has_elements, row_range, tiny)
                    n, to_turn = advanced(n, to_turn), advanced(2 * teams, -to_turn)
                result_firsts = row_firsts(wanted, rows_of(row, end_row, in_team))
                part = advanced(part, 1) if is_pair and part < 2 else int32(0)
                row = row if part else advanced(row, rows_a_pass)
                fetched = fetch_ahead(given, rows_of(row, end_row, in_team), columns)
                cuda.syncthreads()

                n = team_number
                while n < n_groups:
                    target, first_term, end_of_terms, _ = slots.four(memory, groups.heads, 4 * n)
                    mean = combined(memory, groups, first_term, end_of_terms, least_share)
                    deliver(memory, wanted, now, result_firsts, target, mean, tile_slots[tile] - 2 * n - 2)
                    n = advanced(n, teams)
                cuda.syncthreads()
            # Only blocks that spill take more than one job, since each needs memory of its own.
            job = advanced(job, cuda.gridDim.x) if spills else n_jobs

    values = f"*{variant.dtype}"
    parameters = [
        *[values] * 6, "*uint8", values, values, "*int64", "*int32", "*int64",
        "*int64", "*int32", "*int32", values,
        "*int32", values, "*int64", "*int64", "*int64",
        "*int64", "*int32", "*uint32", "*uint32", values, values, "*int32", values,
        "*int64", "*int32", *["int32"] * 9, variant.dtype,
    ]  # fmt: skip
    return _LargeKernel(remap, parameters, threads, variant, variant.resident)
