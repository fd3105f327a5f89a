"""What the engines do to complete data, as one plain matrix that other programs can apply."""

from typing import Any

import numpy as np

from remapgpu.engines.ops import NEGLIGIBLE, least_valid_share
from remapgpu.errors import RemapError
from remapgpu.weights.methods import METHODS
from remapgpu.weights.model import ABSENT, Weights
from remapgpu.weights.recipe import Recipe


def as_matrix(recipe: Recipe, min_valid: float) -> Any:
    """A SciPy CSR matrix of (target, source). A target that would be NaN has an empty row."""
    if not recipe.method.is_linear:
        linear = ", ".join(name for name, method in METHODS.items() if method.is_linear)
        raise RemapError(
            f"The {recipe.method.name} method holds its results within the data's range, so it isn't linear and no "
            f"map file can hold it. Choose a linear method: {linear}."
        )
    weights = recipe.build(np.dtype(np.float64))
    matrix = weights.to_matrix()
    if weights.columns.min() == ABSENT:
        matrix.data *= np.repeat(_renormalising(weights, matrix, min_valid), np.diff(matrix.indptr))
        matrix.eliminate_zeros()
    return matrix


def _renormalising(weights: Weights, present: Any, min_valid: float) -> np.ndarray:
    """The factor that `ops.renormalised` gives each target for the nodes that the source lacks; 0 for NaN."""
    starts = weights.value_starts()[:-1]
    valid = present.sum(axis=1)
    lost = np.add.reduceat(np.abs(weights.values), starts) - abs(present).sum(axis=1)
    signed = np.minimum.reduceat(weights.values, starts) < -NEGLIGIBLE
    enough = ~signed & (valid > NEGLIGIBLE) & (valid >= least_valid_share(min_valid) * (valid + lost))
    return np.where(lost > NEGLIGIBLE, enough / np.where(enough, valid, 1), 1)
