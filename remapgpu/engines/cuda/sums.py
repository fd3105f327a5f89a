"""The CUDA kernel's steps from a tile's columns to its results: the plain sums, and their repair beside a mask."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy import int32, uint32

from remapgpu.engines import ops
from remapgpu.engines.cuda import moves
from remapgpu.engines.cuda.variant import IN_STEP, WARP, Variant
from remapgpu.engines.tiles import VOID_SLOT, Tiles, entry, member_entry
from remapgpu.runtime.jit import helper
from remapgpu.weights.model import FALLBACK_WIDTH, Operation


class Block(NamedTuple):
    """What all the threads of a block have in common."""

    shared: Any
    arrays: moves.Arrays
    tiles: Tiles
    first_source: Any
    least_share: Any


class Group(NamedTuple):
    """What a thread keeps of its targets. The last three are arrays of registers."""

    number: Any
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
    combine: Callable[..., None]


# The rows of a thread's scratch registers. After these comes a sum for each member.
LOW, HIGH, BASE, VALID, LOST, TOTAL = range(6)


def specialised(variant: Variant) -> Sums:
    held_width, members, quad = variant.held_width, variant.members, variant.quad
    is_ragged, has_tail, has_fallback = variant.is_ragged, variant.has_tail, variant.has_fallback
    clips, picks = variant.operation == Operation.CLIPPED_SUM, variant.operation == Operation.PICK
    averages = variant.operation == Operation.MEAN
    zero, nan, infinity, negligible = np.array([0, np.nan, np.inf, ops.NEGLIGIBLE], variant.dtype)
    cell, read = moves.specialised(variant)[:2]
    # LLVM won't unroll a longer loop than this, and the weights would then be in memory. So there are two.
    first_half = held_width if held_width <= 32 else held_width // 2
    first_term, keeps_range = int(averages), clips or averages
    # Unrolled for wide stencils and many members, a repair would be most of the kernel.
    repairs_from_held = averages and 0 < held_width * members <= 32

    @helper
    def hold(block: Block, group: Group, in_team: Any) -> None:
        hold_terms(block.tiles, group, in_team, 0, first_half)
        hold_terms(block.tiles, group, in_team, first_half, held_width)

    @helper
    def hold_terms(tiles: Tiles, group: Group, in_team: Any, start: int, end: int) -> None:
        """A short stencil repeats its last column, with no weight."""
        for k in range(start, end):
            n = min(k, group.width - 1)
            group.cells[k] = cell(tiles.slots[entry(group.first, group.lane, n, WARP)], in_team)
            for member in range(members):
                weight = tiles.weights[member_entry(group.first, group.lane, n, member, WARP, members)]
                group.weights[k, member] = ops.where(k < group.width, weight, zero)

    @helper
    def slot_value(block: Block, slot: Any, rows: moves.Rows, u: int) -> Any:
        return read(block.shared, block.arrays, (block.tiles.sources, block.first_source), slot, rows, u)

    @helper
    def nth_value(block: Block, group: Group, rows: moves.Rows, k: int, u: int, is_held: bool) -> Any:
        if is_held:
            return block.shared[group.cells[k] + uint32(u)]
        return slot_value(block, block.tiles.slots[entry(group.first, group.lane, k, WARP)], rows, u)

    @helper
    def nth_weight(block: Block, group: Group, k: int, member: int, is_held: bool) -> Any:
        if is_held:
            return group.weights[k, member]
        return block.tiles.weights[member_entry(group.first, group.lane, k, member, WARP, members)]

    @helper
    def is_past_end(group: Group, k: int, is_held: bool) -> bool:
        # No load passes a test, so with one for each term they would wait for each other.
        return is_ragged and is_held and k % IN_STEP == 0 and k >= group.width

    @helper
    def add_terms(block: Block, group: Group, rows: Any, scratch: Any, start: Any, end: Any, is_held: bool) -> None:
        for k in range(start, end):
            if is_past_end(group, k, is_held):
                break
            for u in range(quad):
                value = nth_value(block, group, rows, k, u, is_held)
                if clips:
                    scratch[LOW, u], scratch[HIGH, u] = ops.widened(scratch[LOW, u], scratch[HIGH, u], value)
                if averages:
                    value -= scratch[BASE, u]
                for member in range(members):
                    weight = nth_weight(block, group, k, member, is_held)
                    scratch[TOTAL + member, u] = value if picks else scratch[TOTAL + member, u] + weight * value

    @helper
    def combine(block: Block, group: Group, rows: moves.Rows, scratch: Any) -> None:
        """Put the group's results in shared memory."""
        for u in range(quad):
            scratch[LOW, u], scratch[HIGH, u] = infinity, -infinity
            if averages:
                scratch[BASE, u] = nth_value(block, group, rows, 0, u, held_width > 0)
            for member in range(members):
                scratch[TOTAL + member, u] = zero
        add_terms(block, group, rows, scratch, int32(first_term), int32(first_half), True)
        add_terms(block, group, rows, scratch, int32(first_half), int32(held_width), True)
        if has_tail:
            add_terms(block, group, rows, scratch, int32(max(held_width, first_term)), group.width, False)
        for member in range(members):
            for u in range(quad):
                plain = scratch[TOTAL + member, u] + scratch[BASE, u] if averages else scratch[TOTAL + member, u]
                bounded = ops.clipped(plain, scratch[LOW, u], scratch[HIGH, u]) if clips else plain
                block.shared[group.places[member] + uint32(u)] = bounded
        # A NaN or an infinity in the stencil reaches every member's sum, even through a weight of zero.
        probe = zero
        for u in range(quad):
            probe += scratch[TOTAL, u] * zero
        if not picks and probe != probe and group.is_repairable:
            if averages:
                widen_range(block, group, rows, scratch, int32(0), int32(first_half), True)
                widen_range(block, group, rows, scratch, int32(first_half), int32(held_width), True)
                widen_range(block, group, rows, scratch, int32(held_width), group.width if has_tail else 0, False)
            if has_partial_row(scratch):
                for member in range(members):
                    repair(block, group, rows, scratch, member)

    @helper
    def widen_range(block: Block, group: Group, rows: Any, scratch: Any, start: Any, end: Any, is_held: bool) -> None:
        """A mean needs its stencil's range only to be repaired. Finding it every time would double the arithmetic."""
        for k in range(start, end):
            if is_past_end(group, k, is_held):
                break
            for u in range(quad):
                value = nth_value(block, group, rows, k, u, is_held)
                scratch[LOW, u], scratch[HIGH, u] = ops.widened(scratch[LOW, u], scratch[HIGH, u], value)

    @helper
    def has_partial_row(scratch: Any) -> bool:
        """Whether a row lacks some of the stencil's values, and not all of them, as it does inside a mask."""
        found = not keeps_range
        for u in range(quad):
            found |= (scratch[TOTAL, u] * zero != zero) & (scratch[LOW, u] <= scratch[HIGH, u])
        return found

    @helper
    def tally(scratch: Any, u: int, value: Any, weight: Any) -> None:
        so_far = scratch[TOTAL, u], scratch[VALID, u], scratch[LOST, u], scratch[LOW, u], scratch[HIGH, u]
        scratch[TOTAL, u], scratch[VALID, u], scratch[LOST, u], low, high = ops.tally(so_far, value, weight, zero)
        if not keeps_range:
            scratch[LOW, u], scratch[HIGH, u] = low, high

    @helper
    def tally_terms(block: Block, group: Group, rows: Any, scratch: Any, member: int, span: Any, is_held: bool) -> bool:
        """Says whether any weight is negative."""
        signed = False
        for k in range(span[0], span[1]):
            if is_past_end(group, k, is_held):
                break
            weight = nth_weight(block, group, k, member, is_held)
            signed |= weight < -negligible and not averages
            if is_held:
                # No weight times an infinity would be NaN.
                start = ops.where(k < group.width, group.cells[k], cell(VOID_SLOT, rows.in_team))
            for u in range(quad):
                value = block.shared[start + uint32(u)] if is_held else nth_value(block, group, rows, k, u, False)
                tally(scratch, u, value, weight)
        return signed

    @helper
    def repair(block: Block, group: Group, rows: moves.Rows, scratch: Any, member: int) -> None:
        """Replace a target's NaN results by the missing-value rule."""
        signed = False
        for u in range(quad):
            scratch[TOTAL, u], scratch[VALID, u], scratch[LOST, u] = zero, zero, zero
            if not keeps_range:
                scratch[LOW, u], scratch[HIGH, u] = infinity, -infinity
        if has_fallback:
            for k in range(FALLBACK_WIDTH):
                at = member_entry((group.number - group.lane) * FALLBACK_WIDTH, group.lane, k, member, WARP, members)
                slot, weight = block.tiles.fallback_slots[at], block.tiles.fallback_weights[at]
                for u in range(quad):
                    tally(scratch, u, slot_value(block, slot, rows, u), weight)
        else:
            n_held = int32(held_width if repairs_from_held else 0)
            tally_terms(block, group, rows, scratch, member, (int32(0), n_held), True)
            if has_tail or not repairs_from_held:
                signed = tally_terms(block, group, rows, scratch, member, (n_held, group.width), False)
        for u in range(quad):
            so_far = scratch[TOTAL, u], scratch[VALID, u], scratch[LOST, u], scratch[LOW, u], scratch[HIGH, u]
            repaired = ops.renormalised(so_far, signed, keeps_range, block.least_share, negligible, nan)
            plain = block.shared[group.places[member] + uint32(u)]
            scratch[TOTAL, u] = ops.where(plain == plain, plain, repaired)
        for u in range(quad):
            block.shared[group.places[member] + uint32(u)] = scratch[TOTAL, u]

    return Sums(hold, combine)
