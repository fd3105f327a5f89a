"""Runs of neighbouring entries in an array."""

from typing import NamedTuple

import numpy as np


class Runs(NamedTuple):
    firsts: np.ndarray
    lengths: np.ndarray

    def starts(self) -> np.ndarray:
        """Where each run begins once they are put end to end, and where the last one ends."""
        return np.concatenate([[0], np.cumsum(self.lengths)])

    def indices(self) -> np.ndarray:
        """The entries of the first run, then those of the second, and so on."""
        starts = self.starts()
        return np.arange(starts[-1]) + np.repeat(self.firsts - starts[:-1], self.lengths)
