"""A single column, which has no horizontal axis and takes new levels alone."""

import numpy as np


class SingleColumn:
    """It is both the source and the target: the one column stays where it is."""

    name = token = "a single column"
    size = 1
    shape: tuple[int, ...] = ()
    covers_globe = True
    may_leave_gaps = has_cells = on_sphere = holds_means = False
    spacing = 0.0

    def coordinates(self) -> tuple[np.ndarray, np.ndarray]:
        return np.zeros(1), np.zeros(1)

    def positions(self) -> np.ndarray:
        return np.zeros((1, 3))

    def areas(self) -> None:
        return None


class OwnColumns(SingleColumn):
    """Any number of columns on any grid, of which only the levels are to change."""

    name = token = "the data's own columns"
