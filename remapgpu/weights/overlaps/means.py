"""First-order conservative weights for any pair of grids: the shared areas, with each row scaled to sum to 1."""

from typing import Any

import numpy as np

from remapgpu.grids.protocols import Source, Target, cell_areas
from remapgpu.weights.model import Operation, Weights
from remapgpu.weights.overlaps.shared import shared_areas

# Less of a cell than this outside the source is rounding.
_UNCOVERED = 1e-9


def conservative(source: Source, target: Target, dtype: np.dtype) -> Weights:
    matrix = shared_areas(source, target)
    matrix.sum_duplicates()
    whole, uncovered = coverage(matrix, source, target)
    matrix.data /= np.repeat(whole, np.diff(matrix.indptr))
    matrix.data = matrix.data.astype(dtype, copy=False)
    return Weights.from_matrix(matrix, target.shape, Operation.MEAN, uncovered)


def coverage(shared: Any, source: Source, target: Target) -> tuple[np.ndarray, np.ndarray]:
    """The area to divide each row by, and the part of each cell that the source leaves bare.

    That part counts as missing data does.
    """
    covered = shared.sum(axis=1)
    if source.covers_globe:
        return covered, np.zeros(len(covered))
    whole = cell_areas(target)
    whole = np.where(covered < (1 - _UNCOVERED) * whole, whole, covered)
    return whole, (whole - covered) / np.maximum(whole, np.finfo(float).tiny)
