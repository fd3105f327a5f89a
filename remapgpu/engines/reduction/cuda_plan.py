"""Keep the pieces of wide means on the device, and launch their kernels."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import cupy
import numpy as np

from remapgpu.engines import ops
from remapgpu.engines.arrays import Array
from remapgpu.engines.cuda.arena import kept_on_device
from remapgpu.engines.pairs import Pair
from remapgpu.engines.reduction import cuda_kernels
from remapgpu.engines.reduction.cuda_kernels import MOST_PIECES, MOST_TERMS, TEAMS, THREADS, Variant
from remapgpu.engines.reduction.pieces import TERMS_A_PIECE, Pieces, Targets
from remapgpu.engines.reduction.sums import PARTS
from remapgpu.runtime.threads import spans

_BLOCKS_WANTED = 4000
_MOST_PASSES = 16
_MEANS_BYTES = 256 << 20
_MOST_PIECES_A_TEAM = 128


class _Tables(NamedTuple):
    """As in `Pieces`, with tiles cut up until their terms fit in shared memory."""

    runs: Array
    piece_starts: Array
    term_starts: Array
    places: Array
    weights: Array
    ranks: Array
    """Where each piece stands once they are in the order of their targets."""


@dataclass(frozen=True)
class Plan:
    tables: tuple[Array, ...]
    """A `_Tables`."""
    targets: tuple[Array, ...]
    """Where each target's pieces begin, the pieces' weights in that order, and then a `Targets`."""
    variant: Variant
    teams: int
    """How many share a target's pieces."""
    clips: bool
    n_source: int
    n_target: int

    def launch(self, source: Array, result: Array, n_rows: int, levels: int, min_valid: float) -> None:
        """Queue the kernels on the current stream, for C-ordered arrays of (field, column, levels)."""
        # Any array can stand in for a pair's, since they are never touched.
        unused = (_Tables(*self.tables).places,) * 3
        self._launch((source, *unused), (result, *unused), n_rows, levels, min_valid)

    def launch_pair(self, pair: Pair, n_rows: int, levels: int, min_valid: float) -> None:
        flags = pair.unmixed.view(np.uint8)
        self._launch((*pair.arrays, pair.forward, flags), (*pair.outs, pair.backward, flags), n_rows, levels, min_valid)

    def _launch(
        self, given: tuple[Array, ...], wanted: tuple[Array, ...], n_rows: int, levels: int, min_valid: float
    ) -> None:
        variant, tables = self.variant, _Tables(*self.tables)
        n_tiles, n_pieces, count = len(tables.runs), len(tables.ranks), len(self.targets[-1])
        means_a_pass = max(n_pieces, 1) * variant.n_parts * variant.rows_a_pass
        most_passes = max(_MEANS_BYTES // (means_a_pass * tables.weights.itemsize), 1)
        for rows in spans(n_rows, most_passes * variant.rows_a_pass):
            passes = math.ceil((rows.stop - rows.start) / variant.rows_a_pass)
            means, beside_gaps = (cupy.empty(n * passes * means_a_pass, variant.summing_dtype) for n in (1, 2))
            # Few slabs read the weights few times, and many keep every multiprocessor busy to the end.
            n_slabs = max(math.ceil(_BLOCKS_WANTED / max(n_tiles, 1)), math.ceil(passes / _MOST_PASSES))
            passes_a_block = math.ceil(passes / n_slabs)
            if n_tiles:
                sizes = n_tiles, n_pieces, self.n_source, levels, rows.start, rows.stop, passes_a_block
                blocks = n_tiles * math.ceil(passes / passes_a_block)
                cuda_kernels.averager(variant).launch(blocks, *given, means, beside_gaps, *tables, *sizes)
            sizes = count, self.teams, n_pieces, self.n_target, levels, rows.start, rows.stop
            cuda_kernels.finisher(variant._replace(point_last=True, has_short_run=False)).launch(
                passes * math.ceil(count * self.teams / TEAMS),
                *(*wanted, means, beside_gaps, *self.targets, *sizes, self.clips, ops.least_valid_share(min_valid)),
                shared_bytes=PARTS * THREADS * variant.quad * np.dtype("f8").itemsize if self.teams > 1 else 0,
            )


def build(shape: tuple[int, int], pieces: Pieces, targets: Targets, variant: Variant, clips: bool) -> Plan:
    """`shape` has the numbers of all the targets and of the source's columns."""
    order = np.argsort(pieces.owners, kind="stable")
    ranks = np.empty(len(order), np.int32)
    ranks[order] = np.arange(len(order))
    rank_starts = np.searchsorted(pieces.owners[order], np.arange(len(targets.numbers) + 1))
    runs, piece_starts = _in_shared_memory(pieces)
    terms = pieces.term_starts, pieces.places, pieces.weights.astype(variant.summing_dtype)
    counts = np.diff(rank_starts)
    teams_wanted = max(math.ceil(counts.mean() / 16), math.ceil(counts.max() / _MOST_PIECES_A_TEAM), 1)
    return Plan(
        tables=kept_on_device(_Tables(runs, piece_starts, *terms, ranks)),
        targets=kept_on_device((rank_starts, pieces.piece_weights[order], *targets)),
        variant=variant,
        teams=min(1 << (teams_wanted - 1).bit_length(), TEAMS),
        clips=clips,
        n_source=shape[1],
        n_target=shape[0],
    )


def _in_shared_memory(pieces: Pieces) -> tuple[np.ndarray, np.ndarray]:
    """The runs and the pieces of each block's tile. A tile with too many pieces or terms is staged by several."""
    counts = np.diff(pieces.piece_starts)
    tile_firsts = np.repeat(pieces.piece_starts[:-1], counts)
    ranks = np.arange(len(tile_firsts)) - tile_firsts
    terms_before = pieces.term_starts[:-1] - pieces.term_starts[tile_firsts]
    shares = terms_before // (MOST_TERMS - TERMS_A_PIECE)
    firsts = np.flatnonzero((ranks % MOST_PIECES == 0) | (np.diff(shares, prepend=0) != 0))
    return np.repeat(pieces.runs, counts, axis=0)[firsts], np.append(firsts, len(ranks))
