"""Non-negative weights, sorted by the tile of source columns that they apply to, as the GPU takes them."""

from typing import Any, NamedTuple

import numpy as np

from remapgpu.engines import ops
from remapgpu.runtime.runs import Runs
from remapgpu.weights import bands
from remapgpu.weights.model import ABSENT, Operation, Weights, heaviest_first
from remapgpu.weights.recipe import Recipe

TILE = 256
"""The columns in a tile. A place among them fits in a byte."""
BUNDLE = 4
"""Terms are taken this many at a time, so that their loads overlap."""
RUN = 32
"""A tile is made of runs of this many neighbouring columns, which a warp loads at once."""
TERMS_A_PIECE = 64


class Pieces(NamedTuple):
    """A piece is some of the terms that one tile adds to one target. They are in the order of tiles, longest first."""

    runs: Any
    """(tile, run): the first column of each. The last steps back to stay inside the source, if it can."""
    piece_starts: Any
    """Where the pieces of each tile begin, and where the last ones end."""
    term_starts: Any
    """The same for the terms of each piece, which is filled up to whole bundles with its first column, at no weight."""
    places: Any
    """For each term, its column within the tile. The heaviest term of a piece comes first."""
    weights: Any
    """Those of each piece add up to 1."""
    owners: Any
    """The number of each piece's target among `Targets`."""
    piece_weights: Any
    """The weight of each piece in its target."""


class Targets(NamedTuple):
    numbers: Any
    """Where each stands in the result."""
    absent_weights: Any
    """The weight of the columns that the source lacks, which count as missing."""
    zero_weights: Any
    """The weight of the part of each that has no source and counts as zero, not as missing."""


def suits(weights: Weights) -> bool:
    """True if each target is a mean of its columns, or a multiple of one."""
    is_plain = weights.fallback is None and weights.reconstruction is None and weights.operation != Operation.PICK
    return is_plain and bool(weights.values.min() >= -ops.NEGLIGIBLE)


def cut(weights: Weights, chosen: np.ndarray | None = None) -> tuple[Pieces, Targets]:
    """The pieces of all the targets, or of those whose numbers are `chosen`."""
    from scipy.sparse import csr_array

    numbers = np.arange(weights.n_target) if chosen is None else chosen
    widths = np.diff(weights.starts)[weights.stencil[numbers]]
    entries = Runs(weights.value_starts()[numbers], widths)
    starts, values = entries.starts(), weights.values[entries.indices()].astype(np.float64)
    columns = weights.columns[Runs(weights.starts[weights.stencil[numbers]], widths).indices()]
    absent_weights = np.add.reduceat(values * (columns == ABSENT), starts[:-1])
    targets = Targets(numbers.astype(np.int32), absent_weights, np.zeros(len(numbers)))

    values[(columns == ABSENT) | (values < 0)] = 0
    matrix = csr_array((values, np.maximum(columns, 0), starts), (len(numbers), weights.n_source))
    matrix.eliminate_zeros()
    runs, positions = _tiles(matrix.indices, weights.n_source)
    matrix = csr_array((matrix.data, positions, matrix.indptr), (len(numbers), len(runs) * TILE))
    matrix.sum_duplicates()
    return _pieces(matrix, runs), targets


def of_bands(recipe: Recipe) -> tuple[Pieces, Targets]:
    """For a zonal or a global mean, whose weights would add up to 1 if the source covered the whole band."""
    weights = recipe.build(np.dtype("f8"))
    pieces, targets = cut(weights)
    covered = np.bincount(pieces.owners, pieces.piece_weights, weights.n_target)
    return pieces, Targets(targets.numbers, *bands.uncovered_shares(weights, covered))


def _tiles(columns: np.ndarray, n_source: int) -> tuple[np.ndarray, np.ndarray]:
    """The runs of each tile, and the position of each of the terms' columns among those of all the tiles.

    Runs are taken in the order in which the targets first use them, so that a tile has a few long pieces.
    """
    if not len(columns):
        return np.zeros((1, TILE // RUN), np.int32), columns
    run_of_term, last_run = columns // RUN, max(n_source - RUN, 0)
    place_in_run = columns - np.minimum(run_of_term * RUN, last_run)
    first_uses = np.full(run_of_term.max() + 1, len(columns))
    np.minimum.at(first_uses, run_of_term, np.arange(len(columns)))
    used = np.flatnonzero(first_uses < len(columns))
    used = used[np.argsort(first_uses[used])]
    ranks = np.empty(len(first_uses), columns.dtype)
    ranks[used] = np.arange(len(used))
    runs = np.pad(np.minimum(used * RUN, last_run), (0, -len(used) % (TILE // RUN)), mode="edge")
    return runs.reshape(-1, TILE // RUN).astype(np.int32), ranks[run_of_term] * RUN + place_in_run


def _pieces(matrix: Any, runs: np.ndarray) -> Pieces:
    """`matrix` is in the order of targets and then of positions, so the terms of a (target, tile) are together."""
    tile_of_term = matrix.indices // TILE
    begins = np.diff(tile_of_term, prepend=-1) != 0
    begins[matrix.indptr[:-1][np.diff(matrix.indptr) > 0]] = True
    part_starts = np.append(np.flatnonzero(begins), len(begins))
    counts = -(-np.diff(part_starts) // TERMS_A_PIECE)
    firsts = np.repeat(part_starts[:-1], counts) + TERMS_A_PIECE * Runs(np.zeros_like(counts), counts).indices()
    starts = np.append(firsts, len(begins))
    lengths, piece_weights = np.diff(starts), np.add.reduceat(matrix.data, firsts)
    places, values = heaviest_first(starts, (matrix.indices % TILE).astype(np.uint8), matrix.data)
    values /= np.repeat(piece_weights, lengths)

    order = np.lexsort((-lengths, tile_of_term[firsts]))
    firsts, lengths = firsts[order], lengths[order]
    padded = Runs(firsts, lengths + -lengths % BUNDLE)
    terms = padded.indices()
    is_real = terms < np.repeat(firsts + lengths, padded.lengths)
    terms = np.where(is_real, terms, np.repeat(firsts, padded.lengths))
    return Pieces(
        runs=runs,
        piece_starts=np.searchsorted(tile_of_term[firsts], np.arange(len(runs) + 1)),
        term_starts=padded.starts(),
        places=places[terms],
        weights=values[terms] * is_real,
        owners=(np.searchsorted(matrix.indptr, firsts, side="right") - 1).astype(np.int32),
        piece_weights=piece_weights[order],
    )
