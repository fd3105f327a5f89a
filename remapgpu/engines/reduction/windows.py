"""The weights of zonal and global means, as the CPU takes them.

A column lies in about three neighbouring bands. Band by band, it would be loaded and widened to double precision three
times. So the CPU adds each column to a window of four bands at once, with zeros for any that it misses.
"""

from typing import Any, NamedTuple

import numpy as np

TILE = 512
"""The columns in a tile. A vector of rows for each just fills the first-level cache."""
_BANDS_A_WINDOW = 4
# Bands that are much wider than the columns are taken one at a time.
_LEAST_BANDS_A_COLUMN = 1.8


class Windows(NamedTuple):
    """A piece is all the terms that one tile of columns adds to one window. They are in the order of the tiles."""

    piece_starts: Any
    """Where the pieces of each tile begin, and where the last ones end."""
    term_starts: Any
    """The same for the terms of each piece. They are taken in pairs, so one may be repeated with no weight."""
    first_bands: Any
    """Where each piece's window begins."""
    piece_weights: Any
    """(piece, band of its window): the sum of its terms' weights."""
    places: Any
    """For each term, its column within the tile."""
    weights: Any
    """(term, band of its window)."""

    @property
    def n_bands(self) -> int:
        return int(self.weights.shape[1])


def cut(matrix: Any) -> Windows:
    """From a sparse matrix of (band, column) with no negative weight."""
    by_column, n_tiles = matrix.tocsc(), -(-matrix.shape[1] // TILE)
    by_column.sum_duplicates()
    counts, bands = np.diff(by_column.indptr), by_column.indices
    size = _BANDS_A_WINDOW if len(bands) >= _LEAST_BANDS_A_COLUMN * np.count_nonzero(counts) else 1
    # A window that starts on an even band still holds any three, and there are then half as many pieces.
    within = (bands - (bands[np.repeat(by_column.indptr[:-1], counts)] & -2)) % size
    tiles, places = np.divmod(np.repeat(np.arange(len(counts)), counts), TILE)
    keys = (tiles * matrix.shape[0] + bands - within) * TILE + places
    keys, terms = np.unique(keys, return_inverse=True)
    firsts = np.flatnonzero(np.diff(keys // TILE, prepend=-1))
    copies, lengths = np.ones(len(keys), np.int64), np.diff(firsts, append=len(keys))
    copies[firsts] += lengths % 2
    ends = np.cumsum(copies)
    weights, term_starts = np.zeros((copies.sum(), size)), np.append(0, np.cumsum(lengths + lengths % 2))
    weights[ends[terms] - 1, within] = by_column.data
    tile_of_piece, first_bands = np.divmod(keys[firsts] // TILE, matrix.shape[0])
    return Windows(
        piece_starts=np.searchsorted(tile_of_piece, np.arange(n_tiles + 1)),
        term_starts=term_starts,
        first_bands=first_bands,
        piece_weights=np.add.reduceat(weights, term_starts[:-1]),
        places=np.repeat(keys % TILE, copies).astype(np.uint16),
        weights=weights,
    )
