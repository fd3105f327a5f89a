"""Targets whose stencils are too wide for one thread, such as the cells round a pole of a lat-lon source.

In a tile, one such stencil would leave no room to stage any, and every block would wait for the thread that walks it.
Here a team of threads shares each stencil. The tiles take the other targets first, and this kernel fills in the rest.
"""

import math
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import cupy
import numpy as np
from numpy import int32, int64

from remapgpu.engines import ops
from remapgpu.engines.cuda.compiler import Kernel, cuda
from remapgpu.runtime.runs import Runs
from remapgpu.weights.model import ABSENT, Operation, Weights

_THREADS = 128
_ROWS = 8
_PARTS = 5
"""Those of `ops.tally`."""
# Weights are split only if some stencil is wider than the second of these. Each width has its size of team.
_TEAMS = {32: 8, 256: 64}


class Stencils(NamedTuple):
    """The targets that teams of one size take, in device memory."""

    targets: Any
    starts: Any
    columns: Any
    values: Any
    team: int


class Wide(NamedTuple):
    parts: list[Stencils]
    n_source: int
    n_target: int
    dtype: str
    clips: bool

    def launch(self, source: Any, result: Any, n_rows: int, min_valid: float) -> None:
        """For arrays of (row, column), which may be untyped bytes."""
        for *arrays, team in self.parts:
            count = len(arrays[0])
            blocks = math.ceil(count * team / _THREADS) * math.ceil(n_rows / _ROWS)
            sizes = count, team, self.n_source, self.n_target, n_rows
            kernel = specialised(self.dtype, self.clips)
            kernel.launch(blocks, source, result, *arrays, *sizes, ops.least_valid_share(min_valid))


def split(weights: Weights) -> tuple[Weights | None, Wide | None]:
    """What the tiles are to take, with one column in place of each wide stencil, and the wide stencils."""
    widths = np.diff(weights.starts)
    if widths.max() <= max(_TEAMS) or weights.spare is not None or weights.values.min() < -ops.NEGLIGIBLE:
        return weights, None
    own_widths, value_starts = widths[weights.stencil], weights.value_starts()
    kinds, parts = np.digitize(own_widths, list(_TEAMS), right=True), []
    for kind, team in enumerate(_TEAMS.values(), 1):
        if len(targets := np.flatnonzero(kinds == kind).astype(np.int32)):
            stencils = Runs(weights.starts[weights.stencil[targets]], own_widths[targets])
            starts, columns = stencils.starts(), weights.columns[stencils.indices()]
            values = weights.values[Runs(value_starts[targets], stencils.lengths).indices()]
            # Pooled memory could be handed out again while another stream's kernel still reads it.
            with cupy.cuda.using_allocator(None):
                parts.append(Stencils(*map(cupy.asarray, (targets, starts, columns, values)), team))  # type: ignore[call-arg]
    cupy.cuda.get_current_stream().synchronize()
    wide = Wide(
        parts, weights.n_source, weights.n_target, weights.values.dtype.name, weights.operation != Operation.SUM
    )
    if kinds.all():
        return None, wide
    kept = np.where(widths > min(_TEAMS), 1, widths)
    stencils = Runs(weights.starts[:-1], kept)
    starts, columns = stencils.starts(), weights.columns[stencils.indices()]
    values = weights.values[Runs(value_starts[:-1], kept[weights.stencil]).indices()]
    return replace(weights, starts=starts, columns=columns, values=values), wide


@cache
def specialised(dtype: str, clips: bool) -> Kernel:
    real, fills = np.dtype(dtype).type, ops.fill_values(np.dtype(dtype))
    zero, nan, infinity, negligible = np.array([0, np.nan, np.inf, ops.NEGLIGIBLE], dtype)
    # With an odd pitch, the threads of a team read their rows' tallies from different banks.
    pitch = _THREADS + 1
    n_shared = _PARTS * _ROWS * pitch

    def remap_wide(
        source: Any,
        result: Any,
        targets: Any,
        starts: Any,
        columns: Any,
        weights: Any,
        count: int,
        team: int,
        n_source: int,
        n_target: int,
        n_rows: int,
        least_share: Any,
    ) -> None:
        shared = cuda.shared.array(n_shared, real)
        tallies, values = cuda.local.array((_PARTS, _ROWS), real), cuda.local.array(_ROWS, real)
        thread, teams = int32(cuda.threadIdx.x), int32(_THREADS // team)
        slab, block = divmod(int32(cuda.blockIdx.x), int32((count + teams - 1) // teams))
        number, mate = int32(block * teams + thread // team), int32(thread % team)
        first_row = int64(slab) * _ROWS
        for u in range(_ROWS):
            tallies[0, u], tallies[1, u], tallies[2, u] = zero, zero, zero
            tallies[3, u], tallies[4, u] = infinity, -infinity

        at, end = (starts[number] + mate, starts[number + 1]) if number < count else (int64(0), int64(0))
        while at < end:
            column, weight = columns[at], weights[at]
            are_ordinary = column != ABSENT
            for u in range(_ROWS):
                row: Any = min(first_row + u, n_rows - 1)
                values[u] = source[row * n_source + max(column, 0)]
                are_ordinary &= ops.is_ordinary(values[u], fills)
            if not are_ordinary:
                for u in range(_ROWS):
                    values[u] = ops.where(column == ABSENT, nan, ops.without_fills(values[u], fills, nan))
            for u in range(_ROWS):
                so_far = tallies[0, u], tallies[1, u], tallies[2, u], tallies[3, u], tallies[4, u]
                tallies[0, u], tallies[1, u], tallies[2, u], tallies[3, u], tallies[4, u] = ops.tally(
                    so_far, values[u], weight, zero
                )
            at += team
        for part in range(_PARTS):
            for u in range(_ROWS):
                shared[(part * _ROWS + u) * pitch + thread] = tallies[part, u]
        cuda.syncthreads()

        # The first threads of each team add up one row each.
        if number < count and mate < _ROWS and first_row + mate < n_rows:
            total, valid, lost, low, high = zero, zero, zero, infinity, -infinity
            for other in range(team):
                place, step = mate * pitch + thread - mate + other, _ROWS * pitch
                total, valid, lost = (
                    total + shared[place],
                    valid + shared[place + step],
                    lost + shared[place + 2 * step],
                )
                low, high = min(low, shared[place + 3 * step]), max(high, shared[place + 4 * step])
            mean = ops.renormalised((total, valid, lost, low, high), False, clips, least_share, negligible, nan)
            result[(first_row + mate) * n_target + targets[number]] = mean

    parameters = [f"*{dtype}", f"*{dtype}", "*int32", "*int64", "*int32", f"*{dtype}", *["int32"] * 5, dtype]
    return Kernel(remap_wide, parameters, _THREADS, (dtype, clips))
