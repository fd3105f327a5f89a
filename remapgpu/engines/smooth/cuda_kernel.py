"""The CUDA kernel for weights with a reconstruction: a 1-D launch over tiles, with the field loop outermost.

A team of threads shares a column, a cell or a target, and each takes a quad of its rows. In each pass the block stages
the tile's columns, fills its overlaps' slots, and combines those into results, with a barrier after each step. A cell
has too many weights to keep in registers. They come from the cache in each pass, and a team's rows share each load.

A pair takes three passes for the same rows, one for each part that it is mixed into.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy import int32, int64, uint32

from remapgpu.engines import ops
from remapgpu.engines.cpu import lanes
from remapgpu.engines.cuda.compiler import Kernel, cuda
from remapgpu.engines.cuda.variant import QUAD_BYTES, WARP
from remapgpu.engines.pairs import mixed
from remapgpu.engines.smooth import quads, slots
from remapgpu.engines.smooth.elements import TileElements, fill_cells
from remapgpu.engines.smooth.quadratics import Quadratics, RowRange, fill_overlaps
from remapgpu.engines.smooth.quads import DeviceSlots
from remapgpu.engines.smooth.slots import advanced
from remapgpu.engines.tiles import VOID_SLOT
from remapgpu.runtime.jit import helper

IN_FLIGHT = 4
"""This many of a thread's columns, and of a target's terms, are asked for before any is waited for."""


class Variant(NamedTuple):
    dtype: str
    threads: int
    team: int
    resident: int
    """Blocks that should fit on a multiprocessor at once, which rations the registers."""
    point_last: bool
    is_aligned: bool = False
    """Whether each quad of a level-last array is 16 aligned bytes, and so one load."""
    has_elements: bool = False
    clips: bool = False
    """Whether some targets have so many overlaps that rounding could take their means out of range."""
    is_pair: bool = False
    spills: bool = False
    """Whether the slots are in global memory, because a single target needs more than shared memory holds."""

    @property
    def quad(self) -> int:
        return QUAD_BYTES // np.dtype(self.dtype).itemsize

    @property
    def rows_a_pass(self) -> int:
        return self.quad * self.team

    @property
    def interleave(self) -> int:
        """The teams in a warp, whose entries are stored in turn."""
        return WARP // self.team


class Groups(NamedTuple):
    """The part of `Tiles` that leads from slots to results. A group is one target."""

    starts: Any
    targets: Any
    widths: Any
    firsts: Any
    slots: Any
    weights: Any


class _Side(NamedTuple):
    """The sources or the results: one array or a pair's two, shaped (field, column, levels)."""

    one: Any
    two: Any
    matrices: Any
    length: Any
    levels: Any
    firsts: Any
    """Where each of the thread's rows begins."""


@cache
def specialised(variant: Variant) -> Kernel:
    _, threads, team, _, point_last, is_aligned, has_elements, clips, is_pair, spills = variant
    quad, rows_a_pass, interleave, teams = variant.quad, variant.rows_a_pass, variant.interleave, threads // team
    real, fills = np.dtype(variant.dtype).type, ops.fill_values(np.dtype(variant.dtype))
    zero, nan, tiny, huge = real(0), real(np.nan), np.finfo(real).tiny, np.finfo(real).max

    @helper
    def nth_row(first: Any, end: Any, mate: Any, u: int) -> Any:
        """Rows past the end repeat the last ones. Unless a quad is one load, a team's loads are neighbours."""
        if is_aligned:
            return advanced(min(advanced(first, mate * quad), advanced(end, -quad)), u)
        return min(advanced(advanced(first, u * team), mate), advanced(end, -1))

    @helper
    def row_first(row: Any, length: Any, levels: Any) -> Any:
        if point_last:
            return int64(row) * length
        return int64(uint32(row) // uint32(levels)) * (length - 1) * levels + row

    @helper
    def side_of(one: Any, two: Any, matrices: Any, length: Any, levels: Any, rows: Any) -> _Side:
        firsts = (
            row_first(rows[0], length, levels),
            row_first(rows[1], length, levels),
            row_first(rows[2], length, levels),
            row_first(rows[3], length, levels),
        )
        return _Side(one, two, matrices, int64(length), int64(1 if point_last else levels), firsts)

    @helper
    def fetch(array: Any, side: _Side, column: Any) -> Any:
        if is_aligned:
            return quads.load(array, side.firsts[0] + column * side.levels, quads.splat(zero))
        return quads.gather(array, side.firsts, column * side.levels, quads.splat(zero))

    @helper
    def put(array: Any, side: _Side, target: Any, value: Any) -> None:
        if is_aligned:
            quads.store(array, side.firsts[0] + target * side.levels, value)
        else:
            quads.scatter(array, side.firsts, target * side.levels, value)

    @helper
    def screened(value: Any) -> Any:
        return value if lanes.every(ops.is_ordinary(value, fills)) else ops.without_fills(value, fills, nan)

    @helper
    def matrix_row(side: _Side, k: Any, column: Any) -> Any:
        at = 3 * k * side.length + column
        return side.matrices[at], side.matrices[at + side.length], side.matrices[at + 2 * side.length]

    @helper
    def stage(memory: Any, side: _Side, sources: Any, first: Any, end: Any, seat: Any, part: Any, flags: Any) -> None:
        """Put the columns from `first` to `end` of `sources` in the slots that follow the void."""
        n, slot, last = advanced(first, seat), advanced(seat, 1), advanced(end, -1)
        while is_pair and n < end:
            one, two = screened(fetch(side.one, side, sources[n])), screened(fetch(side.two, side, sources[n]))
            slots.write(
                memory, slot, mixed(matrix_row(side, part, sources[n]), (one, two, two), two if part else one, flags)
            )
            n, slot = advanced(n, teams), advanced(slot, teams)
        while not is_pair and n < end:
            fetched = (
                fetch(side.one, side, sources[n]),
                fetch(side.one, side, sources[min(advanced(n, teams), last)]),
                fetch(side.one, side, sources[min(advanced(n, 2 * teams), last)]),
                fetch(side.one, side, sources[min(advanced(n, 3 * teams), last)]),
            )
            for k in range(IN_FLIGHT):
                if n < end:
                    slots.write(memory, slot, screened(fetched[k]))
                n, slot = advanced(n, teams), advanced(slot, teams)

    @helper
    def with_term(memory: Any, groups: Groups, at: Any, base: Any, so_far: Any) -> Any:
        total, low, high = so_far
        value = slots.read(memory, groups.slots[at])
        if clips:
            low, high = ops.widened(low, high, value)
        return total + groups.weights[at] * (value - base), low, high

    @helper
    def combined(memory: Any, groups: Groups, group: Any, least_share: Any) -> Any:
        """A target's mean, as `Operation.MEAN` defines it, and by the missing-value rule where that is NaN."""
        first, width = (
            groups.firsts[uint32(group // uint32(interleave))] + (group & interleave - 1),
            groups.widths[group],
        )
        base, nothing = slots.read(memory, groups.slots[first]), memory.quad
        summed = nothing, base, base
        # Every group has room for these terms, and a short one fills it with terms of no weight.
        for k in range(1, IN_FLIGHT):
            summed = with_term(memory, groups, first + k * interleave, base, summed)
        done, at = int32(IN_FLIGHT), first + IN_FLIGHT * interleave
        while done < width:
            summed, done, at = with_term(memory, groups, at, base, summed), advanced(done, 1), at + interleave
        total, low, high = summed
        plain = ops.clipped(total + base, low, high) if clips else total + base
        if lanes.every(plain == plain):
            return plain
        so_far = nothing, nothing, nothing, nothing + np.inf, nothing - np.inf
        for k in range(width):
            value = slots.read(memory, groups.slots[first + k * interleave])
            so_far = ops.tally(so_far, value, groups.weights[first + k * interleave], zero)
        repaired = ops.renormalised(so_far, False, True, least_share, nothing + ops.NEGLIGIBLE, nan)
        return ops.where(plain == plain, plain, repaired)

    @helper
    def deliver(memory: Any, side: _Side, target: Any, value: Any, part: Any, waiting: Any, flags: Any) -> None:
        """A pair's first two parts wait in two slots for the third."""
        if not is_pair:
            put(side.one, side, target, value)
        elif part < 2:
            slots.write(memory, waiting + part, value)
        else:
            three = slots.read(memory, waiting), slots.read(memory, waiting + 1), value
            put(side.one, side, target, mixed(matrix_row(side, 0, target), three, three[0], flags))
            put(side.two, side, target, mixed(matrix_row(side, 1, target), three, three[1], flags))

    def remap(
        source: Any, result: Any, second_source: Any, second_result: Any, forward: Any, backward: Any, unmixed: Any,
        ranges: Any, spilled: Any, source_starts: Any, sources: Any,
        group_starts: Any, targets: Any, widths: Any, firsts: Any, group_slots: Any, weights: Any,
        starts: Any, ends: Any, stencils: Any, operators: Any, counts: Any, moment_firsts: Any, moments: Any,
        element_starts: Any, numbers: Any, first_cells: Any, nodes: Any, matrices: Any, shares: Any, windows: Any,
        blend: Any, side: int, n_slots: int, n_tiles: int, n_source: int, n_target: int, n_rows: int, levels: int,
        rows_a_job: int, n_jobs: int, least_share: Any,
    ) -> None:  # fmt: skip
        """`ranges` is (array of a pair, 2, row), with each row's least value negated. A job is a tile and some rows."""
        groups = Groups(group_starts, targets, widths, firsts, group_slots, weights)
        quadratics = Quadratics(starts, ends, stencils, operators, counts, moment_firsts, moments)
        elements = TileElements(element_starts, numbers, first_cells, nodes, matrices, shares, windows, blend)
        seat, mate = int32(uint32(cuda.threadIdx.x) // uint32(team)), int32(cuda.threadIdx.x & team - 1)
        nothing, job = quads.splat(zero), int32(cuda.blockIdx.x)
        if spills:
            memory = DeviceSlots(spilled, int32((job * n_slots * team + mate) * quad), rows_a_pass, nothing)
        else:
            shared = cuda.shared.array(0, real, alignment=QUAD_BYTES)
            memory = DeviceSlots(shared, int32(mate * quad), rows_a_pass, nothing)
        if seat == 0:
            slots.write(memory, VOID_SLOT, quads.splat(nan))

        while job < n_jobs:
            slab, tile = divmod(uint32(job), uint32(n_tiles))
            row, end_row = int32(slab * rows_a_job), int32(min((slab + 1) * rows_a_job, n_rows))
            part = int32(0)
            while row < end_row:
                rows = (
                    nth_row(row, end_row, mate, 0),
                    nth_row(row, end_row, mate, 1),
                    nth_row(row, end_row, mate, 2),
                    nth_row(row, end_row, mate, 3),
                )
                flags = quads.gather(unmixed, rows, 0, nothing) if is_pair else nothing
                given = side_of(source, second_source, forward, n_source, levels, rows)
                stage(
                    memory,
                    given,
                    sources,
                    int32(source_starts[tile]),
                    int32(source_starts[tile + 1]),
                    seat,
                    part,
                    flags,
                )
                lows_at = 2 * int64(n_rows) if part else int64(0)
                low = nothing - quads.gather(ranges, rows, lows_at, nothing)
                high = quads.gather(ranges, rows, lows_at + n_rows, nothing)
                if is_pair:
                    low, high = ops.where(flags > 0.0, low, -huge), ops.where(flags > 0.0, high, huge)
                cuda.syncthreads()

                if has_elements:
                    n, end = advanced(element_starts[tile], seat), int32(element_starts[tile + 1])
                    while n < end:
                        fill_cells(memory, elements, n, side, RowRange(low, high), least_share, nothing)
                        n = advanced(n, teams)
                    cuda.syncthreads()
                n, end = advanced(starts[tile], seat), int32(ends[tile])
                while n < end:
                    fill_overlaps(memory, quadratics, n, interleave, RowRange(low, high), tiny)
                    n = advanced(n, teams)
                cuda.syncthreads()

                wanted = side_of(result, second_result, backward, n_target, levels, rows)
                n, end = advanced(group_starts[tile], seat), int32(group_starts[tile + 1])
                waiting = advanced(n_slots, -2 * seat - 2)
                while n < end:
                    mean = combined(memory, groups, uint32(n), least_share)
                    deliver(memory, wanted, targets[n], mean, part, waiting, flags)
                    n, waiting = advanced(n, teams), advanced(waiting, -2 * teams)
                cuda.syncthreads()

                part = advanced(part, 1) if is_pair and part < 2 else int32(0)
                row = row if part else advanced(row, rows_a_pass)
            # Only blocks that spill take more than one job, since each needs memory of its own.
            job = advanced(job, cuda.gridDim.x) if spills else n_jobs

    values = f"*{variant.dtype}"
    parameters = [
        *[values] * 6, "*uint8", values, values, "*int64", "*int32",
        "*int64", "*int32", "*int32", "*int64", "*uint32", values,
        "*int64", "*int64", "*uint32", values, "*int32", "*int64", values,
        "*int64", "*int32", "*uint32", "*uint32", values, values, "*int32", values,
        *["int32"] * 9, variant.dtype,
    ]  # fmt: skip
    return Kernel(remap, parameters, threads, variant, variant.resident)
