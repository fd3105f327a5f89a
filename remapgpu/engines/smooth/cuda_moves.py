"""The steps of the CUDA kernel for a reconstruction between global memory and its slots."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy import int64, uint32

from remapgpu.engines import ops
from remapgpu.engines.cpu import lanes
from remapgpu.engines.cuda.variant import QUAD_BYTES, WARP
from remapgpu.engines.pairs import mixed
from remapgpu.engines.smooth import quads, slots
from remapgpu.engines.smooth.slots import advanced
from remapgpu.runtime.jit import helper


class Variant(NamedTuple):
    dtype: str
    threads: int
    team: int
    resident: int
    """Blocks that should fit on a multiprocessor at once, which rations the registers."""
    point_last: bool
    is_aligned: bool = False
    """Whether each quad of a level-last array is 16 aligned bytes, and so one load."""
    fits: bool = True
    """Whether any cell has a quadratic."""
    has_elements: bool = False
    clips: bool = False
    """Whether some targets have so many overlaps that rounding could take their means out of range."""
    is_pair: bool = False
    copies_later: bool = False
    """Whether the device can copy to shared memory without a thread waiting, as those from the A100 on can."""
    spills: bool = False
    """Whether slots and weights stay in global memory, because one target needs more than shared memory holds."""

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


class Side(NamedTuple):
    """The sources or the results: one array or a pair's two, shaped (field, column, levels)."""

    one: Any
    two: Any
    matrices: Any
    length: Any
    levels: Any


class Columns(NamedTuple):
    """Those of a tile that one team stages."""

    sources: Any
    first: Any
    last: Any
    """The tile's last, which need not be the team's."""


class Pass(NamedTuple):
    """What a thread does between two stagings."""

    rows: Any
    """Four numbers, of which a quad of doubles uses two."""
    part: Any
    """Of a pair's three."""
    is_unmixed: Any
    """A quad of a pair's flags."""


class Moves(NamedTuple):
    rows_of: Callable[..., Any]
    row_firsts: Callable[..., Any]
    fetch_ahead: Callable[..., Any]
    stage: Callable[..., None]
    deliver: Callable[..., None]


def specialised(variant: Variant) -> Moves:
    point_last, is_aligned, is_pair = variant.point_last, variant.is_aligned, variant.is_pair
    quad, team, teams = variant.quad, variant.team, variant.threads // variant.team
    (zero, nan), fills = np.array([0, np.nan], variant.dtype), ops.fill_values(np.dtype(variant.dtype))

    @helper
    def rows_of(first: Any, end: Any, in_team: Any) -> Any:
        """Rows past the end repeat the last ones. Unless a quad is one load, a team's loads are neighbours."""
        step, last = 1 if is_aligned else team, advanced(end, -1)
        row = min(advanced(first, in_team * quad), advanced(end, -quad)) if is_aligned else advanced(first, in_team)
        return (
            min(row, last),
            min(advanced(row, step), last),
            min(advanced(row, 2 * step), last),
            min(advanced(row, 3 * step), last),
        )

    @helper
    def row_first(side: Side, row: Any) -> Any:
        if point_last:
            return int64(row) * side.length
        return int64(uint32(row) // uint32(side.levels)) * (side.length - 1) * side.levels + row

    @helper
    def row_firsts(side: Side, rows: Any) -> Any:
        """Where each of a thread's rows begins."""
        return row_first(side, rows[0]), row_first(side, rows[1]), row_first(side, rows[2]), row_first(side, rows[3])

    @helper
    def fetch(array: Any, side: Side, firsts: Any, column: Any) -> Any:
        if is_aligned:
            return quads.load(array, firsts[0] + int64(column) * side.levels, quads.splat(zero))
        return quads.gather(array, firsts, column if point_last else column * side.levels, quads.splat(zero))

    @helper
    def put(array: Any, side: Side, firsts: Any, target: Any, value: Any) -> None:
        if is_aligned:
            quads.store(array, firsts[0] + int64(target) * side.levels, value)
        else:
            quads.scatter(array, firsts, target if point_last else target * side.levels, value)

    @helper
    def screened(value: Any) -> Any:
        return value if lanes.every(ops.is_ordinary(value, fills)) else ops.without_fills(value, fills, nan)

    @helper
    def matrix_row(side: Side, k: Any, column: Any) -> Any:
        at = 3 * int64(k) * side.length + column
        return side.matrices[at], side.matrices[at + side.length], side.matrices[at + 2 * int64(side.length)]

    @helper
    def fetch_two(side: Side, firsts: Any, columns: Columns, skipped: int) -> Any:
        one, two = advanced(columns.first, skipped * teams), advanced(columns.first, (skipped + 1) * teams)
        one, two = columns.sources[min(one, columns.last)], columns.sources[min(two, columns.last)]
        return fetch(side.one, side, firsts, one), fetch(side.one, side, firsts, two)

    @helper
    def fetch_ahead(side: Side, rows: Any, columns: Columns) -> Any:
        """The thread's first six columns of a coming pass, which can be in flight while other work is done."""
        if is_pair:
            return (quads.splat(zero),)
        firsts = row_firsts(side, rows)
        four = fetch_two(side, firsts, columns, 0) + fetch_two(side, firsts, columns, 2)
        return four + fetch_two(side, firsts, columns, 4)

    @helper
    def stage_two(memory: Any, slot: Any, n_after: Any, one: Any, two: Any) -> None:
        """Two of a team's columns, if the tile has them. It has `n_after` columns after the first."""
        if not lanes.every(ops.is_ordinary(abs(one) + abs(two), fills)):
            one, two = ops.without_fills(one, fills, nan), ops.without_fills(two, fills, nan)
        if n_after >= 0:
            slots.write(memory, slot, one)
        if n_after >= teams:
            slots.write(memory, advanced(slot, teams), two)

    @helper
    def stage(memory: Any, side: Side, now: Pass, columns: Columns, team_number: Any, fetched: Any) -> None:
        """Put the tile's columns in the slots that follow the void."""
        (sources, n, last), slot = columns, advanced(team_number, 1)
        while is_pair and n <= last:
            firsts = row_firsts(side, now.rows)
            one, two = fetch(side.one, side, firsts, sources[n]), fetch(side.two, side, firsts, sources[n])
            one, two, entries = screened(one), screened(two), matrix_row(side, now.part, sources[n])
            slots.write(memory, slot, mixed(entries, (one, two, two), two if now.part else one, now.is_unmixed))
            n, slot = advanced(n, teams), advanced(slot, teams)
        if not is_pair:
            while n <= last:
                # A loop over the tuple would not be unrolled, and took an eighth of the kernel's time.
                stage_two(memory, slot, advanced(last, -n), fetched[0], fetched[1])
                stage_two(memory, advanced(slot, 2 * teams), advanced(last, -n - 2 * teams), fetched[2], fetched[3])
                stage_two(memory, advanced(slot, 4 * teams), advanced(last, -n - 4 * teams), fetched[4], fetched[5])
                n, slot = advanced(n, 6 * teams), advanced(slot, 6 * teams)
                if n <= last:
                    fetched = fetch_ahead(side, now.rows, Columns(sources, n, last))

    @helper
    def deliver(memory: Any, side: Side, now: Pass, firsts: Any, target: Any, value: Any, waiting: Any) -> None:
        """Write a target's results. A pair's first two parts wait in two slots for the third."""
        if not is_pair:
            put(side.one, side, firsts, target, value)
        elif now.part < 2:
            slots.write(memory, waiting + now.part, value)
        else:
            three = slots.read(memory, waiting), slots.read(memory, waiting + 1), value
            put(side.one, side, firsts, target, mixed(matrix_row(side, 0, target), three, three[0], now.is_unmixed))
            put(side.two, side, firsts, target, mixed(matrix_row(side, 1, target), three, three[1], now.is_unmixed))

    return Moves(rows_of, row_firsts, fetch_ahead, stage, deliver)
