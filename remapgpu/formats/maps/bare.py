"""Weights that come with no grids, as xESMF and `ESMF_RegridWeightGen --weight_only` write them.

The call must then give the source and the target. Nothing in the file names them, so they are checked against the
weights: a target's heaviest weight must belong to a column near it.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from remapgpu.errors import GridError
from remapgpu.grids.protocols import Source, Target
from remapgpu.grids.targets import Points
from remapgpu.runtime import cache
from remapgpu.weights.offline import MapSource

_SAMPLE = 512
_NEAR_COLUMNS = 9
_NEAR_TARGETS = 5
# Weights that extrapolate from the land to the whole globe are near for about this share of the targets. With a
# latitude that is reversed, or a longitude that starts elsewhere, only a band or the poles are.
_LEAST_SHARE_NEAR = 0.3


@dataclass(frozen=True, eq=False)
class BareWeights:
    name: str
    matrix: Any
    """A SciPy CSR matrix of (target, source), which ends at the last row and the last column that have a weight."""
    token: str

    def between(self, source: Source, shape: tuple[int, ...], target: Target) -> MapSource:
        """As the map from this source, which lies on axes of that `shape`, to this target."""
        key = "bare weights", self.token, source.token, shape, target.token
        return cache.shared.get(key, lambda: self._between(source, shape, target))

    def _between(self, source: Source, shape: tuple[int, ...], target: Target) -> MapSource:
        matrix, sizes = self.matrix.copy(), (math.prod(target.shape), source.size)
        cure = "Pass the source and the target that they were made for, with their axes in the same order."
        if matrix.shape[0] > sizes[0] or matrix.shape[1] > sizes[1]:
            raise GridError(
                f"The weights in {self.name} go from at least {matrix.shape[1]:,} columns to at least "
                f"{matrix.shape[0]:,} targets, but the source has {sizes[1]:,} and the target {sizes[0]:,}. {cure}"
            )
        matrix.resize(sizes)
        if not source.on_sphere or _share_near(matrix, source.positions(), target.positions()) < _LEAST_SHARE_NEAR:
            raise GridError(
                f"The weights in {self.name} aren't for this source and target: they would take most values from "
                f"far away. {cure}"
            )
        return MapSource(self.name, shape, Points(*source.coordinates()), source.areas(), matrix)


def _share_near(matrix: Any, columns: np.ndarray, targets: np.ndarray) -> float:
    """Of a sample of the targets that have weights, the share whose heaviest column is among those round it."""
    covered = np.flatnonzero(np.diff(matrix.indptr))
    rows = np.random.default_rng(0).permutation(covered)[:_SAMPLE]
    points = targets[rows]
    apart = np.linalg.norm(columns[np.ravel(matrix[rows].argmax(axis=1))] - points, axis=1)
    # A target that is a cell takes in columns up to about half way to its neighbours, on a diagonal.
    reach = _distances(columns, points, _NEAR_COLUMNS) + 0.75 * _distances(targets, points, _NEAR_TARGETS)
    return float(np.mean(apart <= reach))


def _distances(among: np.ndarray, points: np.ndarray, rank: int) -> np.ndarray:
    """From each point to the nearest of `among` if `rank` is 1, to the second nearest if it is 2, and so on."""
    from scipy.spatial import KDTree

    return KDTree(among, balanced_tree=False, compact_nodes=False).query(points, k=[min(rank, len(among))])[0][:, 0]
