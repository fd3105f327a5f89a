"""Runs of neighbouring entries in an array."""

from typing import NamedTuple

import numpy as np


class Runs(NamedTuple):
    firsts: np.ndarray
    lengths: np.ndarray

    @classmethod
    def covering(cls, indices: np.ndarray, widest_gap: int = 0) -> "Runs":
        """The runs that hold some rising indices, of which there is at least one, and any narrow gaps between them."""
        breaks = np.flatnonzero(np.diff(indices) > widest_gap + 1)
        firsts, lasts = indices[np.append(0, breaks + 1)], indices[np.append(breaks, -1)]
        return cls(firsts.astype(np.int64), (lasts + 1 - firsts).astype(np.int64))

    @classmethod
    def of_span(cls, span: slice) -> "Runs":
        return cls(np.array([span.start]), np.array([span.stop - span.start]))

    @property
    def size(self) -> int:
        return int(self.lengths.sum())

    def spans(self) -> list[slice]:
        return list(map(slice, self.firsts.tolist(), (self.firsts + self.lengths).tolist()))

    def within(self, span: slice) -> "Runs":
        """What lies in `span` of each run, counted from the start of the span."""
        firsts, ends = (each.clip(span.start, span.stop) for each in (self.firsts, self.firsts + self.lengths))
        return Runs(firsts[ends > firsts] - span.start, (ends - firsts)[ends > firsts])

    def starts(self) -> np.ndarray:
        """Where each run begins once they are put end to end, and where the last one ends."""
        return np.concatenate([[0], np.cumsum(self.lengths)])

    def indices(self) -> np.ndarray:
        """The entries of the first run, then those of the second, and so on."""
        starts = self.starts()
        return np.arange(starts[-1]) + np.repeat(self.firsts - starts[:-1], self.lengths)
