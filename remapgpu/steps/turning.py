"""Remap a vector as its three Cartesian components. The engines turn it as they apply the weights."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from remapgpu.engines import dispatch
from remapgpu.engines.arrays import Array, device_of, module_of, working_dtype
from remapgpu.engines.pairs import Pair
from remapgpu.grids.frames import Frames, PoleMeridians, Rotations
from remapgpu.runtime import cache
from remapgpu.steps.statistics import PolarSample, are_statistics
from remapgpu.weights.recipe import Recipe

_NO_SAMPLE = PolarSample(np.empty(0), np.empty(0))


@dataclass(frozen=True)
class Turning:
    description: str
    component_axis: int | None = None
    """Where one array holds both east and north."""
    poles: PoleMeridians = ()
    may_be_statistics: bool = False
    """True for a pair that was found by its names alone, which a maximum or a variance inherits."""

    def remap(
        self, recipe: Recipe, arrays: Sequence[Array], axis: int, outs: Sequence[Array], min_valid: float
    ) -> None:
        """Fill `outs` from `arrays`. Each is east and north, or one array that holds both."""
        components, out_axis = _components(arrays, self.component_axis), self.component_axis
        if out_axis is not None and out_axis > axis:
            out_axis += len(recipe.target.shape) - 1
        dtype = max(working_dtype(each.dtype) for each in arrays)
        xp, device = module_of(arrays[0]), getattr(device_of(arrays[0]), "id", None)
        frames, key = Frames(recipe.source, recipe.target, self.poles), (recipe.source.token, self.poles, device)
        rotations = cache.shared.get(
            ("rotations", *key, recipe.target.token, dtype), lambda: Rotations(*map(xp.asarray, frames.build(dtype)))
        )
        sample = _NO_SAMPLE
        if self.may_be_statistics:
            sample = cache.shared.get(
                ("polar sample", *key),
                lambda: PolarSample(*map(xp.asarray, PolarSample.of(recipe.source, *frames.source_coordinates))),
            )
        pair = Pair(
            arrays=components,
            axis=axis,
            outs=_components(outs, out_axis),
            forward=rotations.to_cartesian,
            backward=rotations.to_local,
            unmixed=are_statistics(components, axis, sample),
        )
        dispatch.remap_pair(recipe, pair, min_valid)


def _components(arrays: Sequence[Array], axis: int | None) -> list[Array]:
    return list(arrays) if axis is None else [arrays[0][(slice(None),) * axis + (slice(n, n + 1),)] for n in (0, 1)]
