"""Average the parts of each cell, such as a land model's plant types, which are stored as one long list."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from remapgpu.engines import ops
from remapgpu.engines.arrays import Array, module_of, working_dtype
from remapgpu.steps.fractions import without_gaps
from remapgpu.steps.model import Workspace


@dataclass(frozen=True)
class CellMeans:
    """Its auxiliaries are each member's share of its cell, and that cell's place along each horizontal axis.

    Places count from 1, with the fastest axis first. A cell's mean is over those of its members that have a value.
    """

    axis: int
    cells_shape: tuple[int, ...]
    description: str

    def apply(self, arrays: list[Array], auxiliaries: Sequence[Array], workspace: Workspace) -> list[Array]:
        return [self._means(each, auxiliaries[0], auxiliaries[1:]) for each in arrays]

    def _means(self, values: Array, shares: Array, places: Sequence[Array]) -> Array:
        xp, n_cells = module_of(values), math.prod(self.cells_shape)
        shape = (*values.shape[: self.axis], n_cells, *values.shape[self.axis + 1 :])
        dtype, inner = working_dtype(values.dtype), math.prod(values.shape[self.axis + 1 :])
        if not values.size:
            return xp.full(shape, np.nan, dtype)
        cell, stride, counts = xp.zeros(1, np.int64), 1, ~ops.is_missing(values)
        for place, length in zip(places, self.cells_shape[::-1], strict=False):
            is_placed = (place >= 1) & (place <= length)
            cell = cell + stride * (xp.where(is_placed, place, 1).astype(np.int64) - 1)
            stride, counts = stride * length, counts & is_placed
        # Each value's place in the flattened result, so that one call sums all the levels and times.
        rows = xp.arange(math.prod(shape) // n_cells).reshape(*shape[: self.axis], 1, *shape[self.axis + 1 :])
        bins = ((rows // inner * n_cells + cell) * inner + rows % inner).ravel()
        weights = xp.where(counts, without_gaps(shares), 0).astype(np.float64)
        totals = xp.bincount(bins, (weights * xp.where(weights > 0, values, 0)).ravel(), math.prod(shape))
        cover = xp.bincount(bins, weights.ravel(), math.prod(shape))
        return (totals / xp.where(cover > 0, cover, np.nan)).astype(dtype).reshape(shape)
