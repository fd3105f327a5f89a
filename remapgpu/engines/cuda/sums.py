"""The CUDA kernel's steps from a tile's columns to its results: the plain sums, and their repair beside a mask."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy import int32, uint32

from remapgpu.engines import ops
from remapgpu.engines.cuda import moves
from remapgpu.engines.cuda.variant import WARP, Variant
from remapgpu.engines.tiles import Tiles, entry, member_entry
from remapgpu.runtime.jit import helper
from remapgpu.weights.model import SPARE_WIDTH, Operation


class Block(NamedTuple):
    """What all the threads of a block have in common."""

    shared: Any
    arrays: moves.Arrays
    tiles: Tiles
    first_source: Any
    first_group: Any


class Group(NamedTuple):
    """What a thread keeps of its targets. The last three are arrays of registers."""

    first: Any
    lane: Any
    width: Any
    is_repairable: Any
    cells: Any
    """Where the stencil's values are in shared memory."""
    weights: Any
    places: Any
    """Where the results go there."""


class Sums(NamedTuple):
    hold: Callable[..., None]
    combine: Callable[..., bool]
    repair: Callable[..., None]


# The rows of a thread's scratch registers. After these comes a sum for each member.
LOW, HIGH, BASE, VALID, LOST, TOTAL = range(6)


def specialised(variant: Variant) -> Sums:
    held_width, members, team, quad = variant.held_width, variant.members, variant.team, variant.quad
    is_ragged, has_tail, has_spare = variant.is_ragged, variant.has_tail, variant.has_spare
    first_result, rows_a_repair = variant.first_result, variant.rows_a_repair
    clips, picks = variant.operation == Operation.CLIPPED_SUM, variant.operation == Operation.PICK
    averages = variant.operation == Operation.MEAN
    zero, nan, infinity, negligible = np.array([0, np.nan, np.inf, ops.NEGLIGIBLE], variant.dtype)
    cell, read = moves.specialised(variant)[:2]
    # LLVM won't unroll a longer loop than this, and the weights would then be in memory. So there are two.
    first_half = held_width if held_width <= 32 else held_width // 2

    @helper
    def hold(tiles: Tiles, group: Group, mate: Any) -> None:
        hold_terms(tiles, group, mate, 0, first_half)
        hold_terms(tiles, group, mate, first_half, held_width)

    @helper
    def hold_terms(tiles: Tiles, group: Group, mate: Any, start: int, end: int) -> None:
        for k in range(start, end):
            n = min(k, group.width - 1)
            group.cells[k] = cell(tiles.slots[entry(group.first, group.lane, n, WARP)], mate)
            for member in range(members):
                group.weights[k, member] = tiles.weights[
                    member_entry(group.first, group.lane, n, member, WARP, members)
                ]

    @helper
    def nth_value(block: Block, group: Group, rows: moves.Rows, k: int, u: int, is_held: bool) -> Any:
        if is_held:
            return block.shared[group.cells[k] + uint32(u)]
        slot = block.tiles.slots[entry(group.first, group.lane, k, WARP)]
        return read(block.shared, block.arrays, (block.tiles.sources, block.first_source), slot, rows, u)

    def over_stencil(start: int, take: Callable[..., None]) -> Callable[..., None]:
        """A function that gives `take` every row of each term from `start` on."""

        @helper
        def over_terms(block: Block, group: Group, rows: Any, scratch: Any, span: Any, is_held: bool) -> None:
            for k in range(span[0], span[1]):
                if is_ragged and k >= group.width:
                    break
                for u in range(quad):
                    take(block, group, scratch, nth_value(block, group, rows, k, u, is_held), k, u, is_held)

        @helper
        def over_all(block: Block, group: Group, rows: moves.Rows, scratch: Any) -> None:
            over_terms(block, group, rows, scratch, (int32(start), int32(first_half)), True)
            over_terms(block, group, rows, scratch, (int32(first_half), int32(held_width)), True)
            if has_tail:
                over_terms(block, group, rows, scratch, (int32(max(held_width, start)), group.width), False)

        return over_all

    @helper
    def add_term(block: Block, group: Group, scratch: Any, value: Any, k: int, u: int, is_held: bool) -> None:
        if averages:
            value -= scratch[BASE, u]
        if clips:
            scratch[LOW, u], scratch[HIGH, u] = ops.widened(scratch[LOW, u], scratch[HIGH, u], value)
        for member in range(members):
            if is_held:
                weight = group.weights[k, member]
            else:
                weight = block.tiles.weights[member_entry(group.first, group.lane, k, member, WARP, members)]
            scratch[TOTAL + member, u] = value if picks else scratch[TOTAL + member, u] + weight * value

    @helper
    def note_valid(block: Block, group: Group, scratch: Any, value: Any, k: int, u: int, is_held: bool) -> None:
        scratch[LOW, u] = min(scratch[LOW, u], -abs(value))

    add_terms, find_valid = over_stencil(int(averages), add_term), over_stencil(0, note_valid)

    @helper
    def combine(block: Block, group: Group, rows: moves.Rows, scratch: Any) -> bool:
        """Put the plain results in shared memory, and say whether any needs repair."""
        for u in range(quad):
            scratch[LOW, u], scratch[HIGH, u] = infinity, -infinity
            scratch[BASE, u] = nth_value(block, group, rows, 0, u, held_width > 0) if averages else zero
            for member in range(members):
                scratch[TOTAL + member, u] = zero
        add_terms(block, group, rows, scratch)
        for member in range(members):
            for u in range(quad):
                plain = scratch[TOTAL + member, u] + scratch[BASE, u] if averages else scratch[TOTAL + member, u]
                bounded = ops.clipped(plain, scratch[LOW, u], scratch[HIGH, u]) if clips else plain
                block.shared[group.places[member] + uint32(u)] = bounded
        # A NaN or an infinity in the stencil reaches every member's sum, even through a weight of zero.
        probe = zero
        for u in range(quad):
            probe += scratch[TOTAL, u] * zero
        if picks or probe == probe or not group.is_repairable:
            return False
        # Inside a mask a row has no value at all, and stays NaN.
        if not clips:
            find_valid(block, group, rows, scratch)
        found = False
        for u in range(quad):
            found |= (scratch[TOTAL, u] * zero != zero) & (scratch[LOW, u] <= (scratch[HIGH, u] if clips else zero))
        return found

    @helper
    def repair(block: Block, rows: Any, thread: Any, member: Any, u: Any, scratch: Any, least_share: Any) -> None:
        """Replace a few NaN results of one of any thread's targets, from its row `u` on, by the missing-value rule."""
        shared, tiles, group = block.shared, block.tiles, block.first_group + thread // team
        first, lane = tiles.firsts[group >> 5], group & WARP - 1
        place, leader = tiles.places[group * members + member], tiles.places[group * members]
        rows = moves.Rows(rows.first, rows.end, int32(thread % team), rows.part)
        signed = False
        for n in range(rows_a_repair):
            scratch[TOTAL, n], scratch[VALID, n], scratch[LOST, n] = zero, zero, zero
            scratch[LOW, n], scratch[HIGH, n] = infinity, -infinity
        for k in range(SPARE_WIDTH if has_spare else tiles.widths[group]):
            if has_spare:
                at = member_entry((group - lane) * SPARE_WIDTH, lane, k, member, WARP, members)
                slot, weight = tiles.spare_slots[at], tiles.spare_weights[at]
            else:
                slot = tiles.slots[entry(first, lane, k, WARP)]
                weight = tiles.weights[member_entry(first, lane, k, member, WARP, members)]
            signed |= weight < -negligible and not averages and not has_spare
            for n in range(rows_a_repair):
                value = read(shared, block.arrays, (tiles.sources, block.first_source), slot, rows, u + n)
                tally = scratch[TOTAL, n], scratch[VALID, n], scratch[LOST, n], scratch[LOW, n], scratch[HIGH, n]
                tally = ops.tally(tally, value, weight, zero)
                scratch[TOTAL, n], scratch[VALID, n], scratch[LOST, n], scratch[LOW, n], scratch[HIGH, n] = tally
        # A short group repeats its first member.
        if member == 0 or place != leader:
            start = cell(first_result + place, rows.mate) + uint32(u)
            for n in range(rows_a_repair):
                tally = scratch[TOTAL, n], scratch[VALID, n], scratch[LOST, n], scratch[LOW, n], scratch[HIGH, n]
                repaired = ops.renormalised(tally, signed, clips or averages, least_share, negligible, nan)
                plain = shared[start + uint32(n)]
                scratch[TOTAL, n] = ops.where(plain == plain, plain, repaired)
            for n in range(rows_a_repair):
                shared[start + uint32(n)] = scratch[TOTAL, n]

    return Sums(hold, combine, repair)
