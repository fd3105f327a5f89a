"""Which targets have stencils too wide for one thread, and so go to `engines/reduction`.

They are all of them where the target is much the coarser grid. Otherwise they are a few, such as the cells round a pole
of a lat-lon source. In a tile, one such stencil would leave no room to stage any, and every block would wait for the
thread that walks it. The tiles take the other targets first, and the wide means fill in the rest.
"""

from dataclasses import replace

import numpy as np

from remapgpu.engines.reduction import cuda_plan, pieces
from remapgpu.engines.reduction.cuda_kernels import Variant
from remapgpu.engines.reduction.pieces import RUN
from remapgpu.runtime.runs import Runs
from remapgpu.weights.model import Operation, Weights
from remapgpu.weights.recipe import Recipe

# From sweeps on an H100. Where levels come last, a tile holds fewer columns.
_LEAST_COLUMNS_A_TARGET, _LEAST_IF_LEVEL_LAST = 20, 8
# Where a source's columns aren't in any order in space, pieces are so short that their means outweigh the data.
_LEAST_COLUMNS_A_PIECE = 4
# Targets over the first of these are split off, but only if some target is over the second.
_WIDE, _TOO_WIDE = 32, 256


def of_bands(recipe: Recipe, dtype: np.dtype, point_last: bool) -> cuda_plan.Plan:
    """Zonal and global means are summed in double precision throughout, and so rounded only once."""
    cut, targets = pieces.of_bands(recipe)
    variant = Variant(dtype.name, "float64", point_last, is_pair=False, has_short_run=recipe.n_source < RUN)
    return cuda_plan.build((recipe.n_target, recipe.n_source), cut, targets, variant, clips=True)


def split(weights: Weights, point_last: bool, is_pair: bool) -> tuple[Weights | None, cuda_plan.Plan | None]:
    """What the tiles are to take, with one column in place of each wide stencil, and the plan for the wide ones."""
    widths, dtype = np.diff(weights.starts), weights.values.dtype.name
    least_columns = _LEAST_COLUMNS_A_TARGET if point_last else _LEAST_IF_LEVEL_LAST
    coarsens = min(weights.n_source, len(weights.values)) >= least_columns * weights.n_target
    if not (coarsens or widths.max() > _TOO_WIDE) or not pieces.suits(weights):
        return weights, None
    variant = Variant(dtype, dtype, point_last, is_pair, has_short_run=weights.n_source < RUN)
    shape, clips = (weights.n_target, weights.n_source), weights.operation != Operation.SUM
    if coarsens:
        cut, targets = pieces.cut(weights)
        if _is_compact(cut, len(weights.values)):
            return None, cuda_plan.build(shape, cut, targets, variant, clips)
    if widths.max() <= _TOO_WIDE:
        return weights, None
    chosen = np.flatnonzero(widths[weights.stencil] > _WIDE)
    wide = cuda_plan.build(shape, *pieces.cut(weights, chosen), variant, clips)
    return None if len(chosen) == weights.n_target else _without_wide_stencils(weights), wide


def _is_compact(cut: pieces.Pieces, n_terms: int) -> bool:
    """False if the pieces are short, or if most of what the runs hold isn't needed, as for a few small targets."""
    n_staged = len(np.unique(cut.runs)) * RUN
    return _LEAST_COLUMNS_A_PIECE * len(cut.owners) <= n_staged <= 2 * n_terms + RUN


def _without_wide_stencils(weights: Weights) -> Weights:
    widths = np.diff(weights.starts)
    kept = Runs(weights.starts[:-1], np.where(widths > _WIDE, 1, widths))
    values = weights.values[Runs(weights.value_starts()[:-1], kept.lengths[weights.stencil]).indices()]
    return replace(weights, starts=kept.starts(), columns=weights.columns[kept.indices()], values=values)
