"""Wide weights, sorted by the tile of source columns that they apply to."""

from typing import Any, NamedTuple

import numpy as np

from remapgpu.engines import ops
from remapgpu.runtime.jit import helper
from remapgpu.weights.model import Operation, Weights

TILE = 256
"""The columns in a tile. A place among them fits in a byte."""
BUNDLE = 4
"""Terms are taken this many at a time, so that their loads overlap."""


class Cutting(NamedTuple):
    """How an engine shares out the work."""

    tiles_a_span: int
    """One thread, or one block of threads, takes a span of tiles in turn."""
    workers: int
    """The teams of threads that share a tile. Each has running sums of its own, so none waits for another."""
    terms_a_piece: int


class Pieces(NamedTuple):
    """A piece is some of the terms that one tile adds to one target. It adds them to one running sum."""

    piece_starts: Any
    """Where the pieces of each (tile, worker) begin, and where the last ones end."""
    bundle_starts: Any
    """The same for the bundles of terms of each piece."""
    sums: Any
    """The running sum of each piece. It is `~number` in the piece that begins that sum."""
    piece_weights: Any
    places: Any
    """For each term, its column within the tile."""
    weights: Any
    sum_starts: Any
    """Where the running sums of each target begin, and where the last ones end."""
    zero_weights: Any
    """The weight of the part of each target that has no source and counts as zero, not as missing."""


def cut(weights: Weights, cutting: Cutting) -> Pieces:
    by_target = weights.to_matrix().tocoo()
    # The matrix is in the order of targets and then of columns, so the terms of a (target, tile) are together.
    target, (tile, place) = by_target.row.astype(np.int64), np.divmod(by_target.col, TILE)
    n_tiles = -(-weights.n_source // TILE)
    rank = _ranks_in_runs(target * n_tiles + tile)
    firsts = np.flatnonzero(rank % cutting.terms_a_piece == 0)
    lengths = np.diff(firsts, append=len(rank))
    worker = (target[firsts] + rank[firsts] // cutting.terms_a_piece) % cutting.workers
    order = np.argsort(owner := tile[firsts].astype(np.int64) * cutting.workers + worker, kind="stable")
    firsts, lengths, worker = firsts[order], lengths[order], worker[order]

    sums_a_target = -(-n_tiles // cutting.tiles_a_span) * cutting.workers
    keys = target[firsts] * sums_a_target + tile[firsts] // cutting.tiles_a_span * cutting.workers + worker
    used, beginners, sums = np.unique(keys, return_index=True, return_inverse=True)
    sums[beginners] = ~sums[beginners]

    # A piece is filled up to whole bundles with its last column, at no weight.
    padded = -(-lengths // BUNDLE) * BUNDLE
    piece = np.repeat(np.arange(len(firsts)), padded)
    within = _ranks_in_runs(piece)
    terms = firsts[piece] + np.minimum(within, lengths[piece] - 1)
    values = np.where(within < lengths[piece], by_target.data[terms], 0.0)
    lacking = np.maximum(1 - np.bincount(target, by_target.data, weights.n_target), 0.0)
    return Pieces(
        piece_starts=np.searchsorted(owner[order], np.arange(n_tiles * cutting.workers + 1)).astype(np.int32),
        bundle_starts=np.append(0, np.cumsum(padded // BUNDLE)).astype(np.int32),
        sums=sums.astype(np.int32),
        piece_weights=np.bincount(piece, values, len(firsts)).astype(np.float64),
        places=place[terms].astype(np.uint8),
        weights=values,
        sum_starts=np.searchsorted(used, np.arange(weights.n_target + 1) * sums_a_target).astype(np.int32),
        zero_weights=lacking if weights.operation == Operation.SUM else np.zeros(weights.n_target),
    )


def _ranks_in_runs(keys: np.ndarray) -> np.ndarray:
    """How far each item is from the start of its run of equal keys."""
    starts = np.flatnonzero(np.diff(keys, prepend=-1))
    return np.arange(len(keys)) - np.repeat(starts, np.diff(starts, append=len(keys)))


def parts_of_a_sum(dtype: np.dtype) -> int:
    """A running sum has a total and a valid weight. Doubles add their range, which rounding could take a mean past."""
    return 4 if dtype.itemsize == 8 else 2


@helper
def mean(
    sums: Any, starts: Any, zero_weights: Any, target: int, n_parts: int, row: int, n_rows: int, least_share: float
) -> float:
    """One row's result, from a target's running sums. `sums` is flat, in the order (sum, part, row)."""
    total, valid = 0.0, zero_weights[target]
    low, high = (0.0, 0.0) if valid > ops.NEGLIGIBLE else (np.inf, -np.inf)
    for number in range(starts[target], starts[target + 1]):
        at = np.int64(number) * n_parts * n_rows + row
        total += sums[at]
        valid += sums[at + n_rows]
        if n_parts == 4:
            low, high = min(low, sums[at + 2 * n_rows]), max(high, sums[at + 3 * n_rows])
    if n_parts < 4:
        low, high = -np.inf, np.inf
    # A target's weights add up to 1, with those of any columns that the source lacks.
    so_far = total, valid, max(1 - valid, 0.0), low, high
    return ops.renormalised(so_far, False, True, least_share, ops.NEGLIGIBLE, np.nan)
