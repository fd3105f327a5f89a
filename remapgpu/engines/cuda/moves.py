"""The CUDA kernel's steps between global and shared memory, where fill values become NaN and pairs are mixed.

Columns, points and rows past the end repeat the last one. Moving a value twice is much cheaper than a test round each
load and store: with those the kernel took half as long again.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy import int32, int64, uint32

from remapgpu.engines import ops
from remapgpu.engines.cuda.variant import Variant
from remapgpu.engines.pairs import mixed
from remapgpu.engines.tiles import VOID_SLOT
from remapgpu.runtime.jit import helper


class Arrays(NamedTuple):
    """The sources are (field, n_source, levels) in C order. All but the first of the five arrays are a `Pair`'s."""

    source: Any
    second_source: Any
    forward: Any
    backward: Any
    unmixed: Any
    n_source: Any
    n_target: Any
    levels: Any


class Rows(NamedTuple):
    """Those of one thread in one pass."""

    first: Any
    end: Any
    """Of the block's slab."""
    in_team: Any
    """The thread's place in its team."""
    part: Any
    """Of a pair's three."""


class Moves(NamedTuple):
    cell: Callable[..., Any]
    read: Callable[..., Any]
    fetch: Callable[..., None]
    fetch_forward: Callable[..., None]
    stage: Callable[..., None]
    write: Callable[..., None]


@cache
def specialised(variant: Variant) -> Moves:
    loads, members, team, quad, threads = variant.loads, variant.members, variant.team, variant.quad, variant.threads
    point_last, is_pair, index = variant.point_last, variant.is_pair, np.uint64 if variant.huge else np.uint32
    (zero, nan), fills = np.array([0, np.nan], variant.dtype), ops.fill_values(np.dtype(variant.dtype))

    @helper
    def cell(slot: Any, in_team: Any) -> Any:
        """Where a thread's rows of a slot begin in shared memory."""
        return uint32((int64(slot) * team + in_team) * quad)

    @helper
    def nth_row(rows: Rows, u: int) -> Any:
        return uint32(min(int32(rows.first + u * team + rows.in_team), int32(rows.end - 1)))

    @helper
    def address(row: Any, n: Any, length: Any, levels: Any) -> Any:
        """Of a row's value in the `n`th of `length` columns or points."""
        if point_last:
            return index(index(row * index(length)) + n)
        step = index(levels)
        return index(index(uint32(row // uint32(levels)) * index(index(length - 1) * step) + row) + index(n * step))

    @helper
    def forward_entries(arrays: Arrays, part: Any, column: Any) -> Any:
        at = 3 * int64(part) * arrays.n_source + column
        return arrays.forward[at], arrays.forward[at + arrays.n_source]

    @helper
    def one_part(part: Any, entries: Any, one: Any, two: Any, is_unmixed: Any) -> Any:
        # Adding a negative zero is no instruction at all.
        return mixed((entries[0], entries[1], -zero), (one, two, zero), two if part else one, is_unmixed)

    @helper
    def read(shared: Any, arrays: Arrays, tile_sources: Any, slot: Any, rows: Rows, u: int) -> Any:
        """A row of a slot. `tile_sources` is the array of all tiles' columns, and where this one's begin."""
        if loads:
            return shared[cell(slot, rows.in_team) + uint32(u)]
        if slot == VOID_SLOT:
            return nan
        column, row = uint32(tile_sources[0][tile_sources[1] + slot - 1]), nth_row(rows, u)
        at = address(row, column, arrays.n_source, arrays.levels)
        value = ops.without_fills(arrays.source[at], fills, nan)
        if is_pair:
            second = ops.without_fills(arrays.second_source[at], fills, nan)
            return one_part(rows.part, forward_entries(arrays, rows.part, column), value, second, arrays.unmixed[row])
        return value

    @helper
    def fetch(arrays: Arrays, rows: Rows, columns: Any, fetched: Any, flags: Any) -> None:
        for u in range(quad):
            row = nth_row(rows, u)
            for m in range(loads):
                at = address(row, columns[m], arrays.n_source, arrays.levels)
                fetched[0, m, u] = arrays.source[at]
                if is_pair:
                    fetched[1, m, u] = arrays.second_source[at]
            if is_pair:
                flags[u] = arrays.unmixed[row]

    @helper
    def fetch_forward(arrays: Arrays, part: Any, columns: Any, entries: Any) -> None:
        if is_pair:
            for m in range(loads):
                entries[m, 0], entries[m, 1] = forward_entries(arrays, part, columns[m])

    @helper
    def stage(shared: Any, start: Any, fetched: Any, part: Any, entries: Any, unmixed: Any) -> None:
        """`unmixed` has a bit for each row."""
        if not is_pair:
            stage_screened(shared, start, fetched)
            return
        if part == 0:
            screen_pair(fetched)
        if unmixed:
            stage_mixed(shared, start, fetched, part, entries, unmixed)
        else:
            # With a constant, the usual case is compiled without the choices.
            stage_mixed(shared, start, fetched, part, entries, uint32(0))

    @helper
    def screen_pair(fetched: Any) -> None:
        """Turn fill values into NaN in the registers, once for all three parts."""
        largest = zero
        for m in range(loads):
            for u in range(quad):
                largest = max(largest, abs(fetched[0, m, u]) + abs(fetched[1, m, u]))
        if not ops.is_ordinary(largest, fills):
            for m in range(loads):
                for u in range(quad):
                    fetched[0, m, u] = ops.without_fills(fetched[0, m, u], fills, nan)
                    fetched[1, m, u] = ops.without_fills(fetched[1, m, u], fills, nan)

    @helper
    def stage_mixed(shared: Any, start: Any, fetched: Any, part: Any, entries: Any, unmixed: Any) -> None:
        for m in range(loads):
            own = entries[m, 0], entries[m, 1]
            for u in range(quad):
                value = one_part(part, own, fetched[0, m, u], fetched[1, m, u], unmixed & 1 << u)
                shared[start + uint32(m * threads * quad + u)] = value

    @helper
    def stage_screened(shared: Any, start: Any, fetched: Any) -> None:
        largest = zero
        for m in range(loads):
            for u in range(quad):
                largest = max(largest, abs(fetched[0, m, u]))
                shared[start + uint32(m * threads * quad + u)] = fetched[0, m, u]
        if not ops.is_ordinary(largest, fills):
            for m in range(loads):
                for u in range(quad):
                    shared[start + uint32(m * threads * quad + u)] = ops.without_fills(fetched[0, m, u], fills, nan)

    @helper
    def write(arrays: Arrays, results: Any, rows: Rows, points: Any, parts: Any, back: Any, unmixed: Any) -> None:
        """A lone array's values are the last of `parts`. `back` is room for a pair's matrices."""
        # All the loads come before any store, so that they are in flight together.
        for n in range(6 if is_pair else 0):
            for member in range(members):
                back[n // 3, member, n % 3] = arrays.backward[n * int64(arrays.n_target) + points[member]]
        for u in range(quad):
            for member in range(members):
                at = address(nth_row(rows, u), points[member], arrays.n_target, arrays.levels)
                three = parts[0, member, u], parts[1, member, u], parts[2, member, u]
                if is_pair:
                    for k in range(2):
                        entries = back[k, member, 0], back[k, member, 1], back[k, member, 2]
                        results[k][at] = mixed(entries, three, three[k], unmixed & 1 << u)
                else:
                    results[0][at] = three[2]

    return Moves(cell, read, fetch, fetch_forward, stage, write)
