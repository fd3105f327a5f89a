"""Remap a vector as its three Cartesian components. The engines turn it as they apply the weights."""

from collections.abc import Sequence
from dataclasses import dataclass

from remapgpu.engines import dispatch, ops
from remapgpu.engines.arrays import Array, device_of, module_of, working_dtype
from remapgpu.engines.pairs import Pair
from remapgpu.grids.frames import Frames, PoleMeridians, Rotations
from remapgpu.runtime import cache
from remapgpu.weights.recipe import Recipe

# A mean of squares less a squared mean can be a little below zero.
_ROUNDING_OF_VARIANCES = 0.01


@dataclass(frozen=True)
class Turning:
    description: str
    component_axis: int | None = None
    """Where one array holds both east and north."""
    poles: PoleMeridians = ()
    may_be_statistics: bool = False
    """True for a pair that was found by its names alone, which a variance or a square inherits."""

    def remap(
        self, recipe: Recipe, arrays: Sequence[Array], axis: int, outs: Sequence[Array], min_valid: float
    ) -> None:
        """Fill `outs` from `arrays`. Each is east and north, or one array that holds both."""
        components, out_axis = _components(arrays, self.component_axis), self.component_axis
        if out_axis is not None and out_axis > axis:
            out_axis += len(recipe.target.shape) - 1
        dtype = max(working_dtype(each.dtype) for each in arrays)
        xp, device = module_of(arrays[0]), getattr(device_of(arrays[0]), "id", None)
        rotations = cache.shared.get(
            ("rotations", recipe.source.token, recipe.target.token, self.poles, dtype, device),
            lambda: Rotations(*map(xp.asarray, Frames(recipe.source, recipe.target, self.poles).build(dtype))),
        )
        sample = rotations.polar_sample if self.may_be_statistics else rotations.polar_sample[:, :0]
        pair = Pair(
            arrays=components,
            axis=axis,
            outs=_components(outs, out_axis),
            forward=rotations.to_cartesian,
            backward=rotations.to_local,
            unmixed=_are_magnitudes(components, axis, sample),
        )
        dispatch.remap_pair(recipe, pair, min_valid)


def _components(arrays: Sequence[Array], axis: int | None) -> list[Array]:
    return list(arrays) if axis is None else [arrays[0][(slice(None),) * axis + (slice(n, n + 1),)] for n in (0, 1)]


def _are_magnitudes(pair: Sequence[Array], axis: int, polar_sample: Array) -> Array:
    """For each row, whether both are positive all round the poles, as variances are. A flow across one never is."""
    xp, shape = module_of(pair[0]), pair[0].shape
    if not polar_sample.size:
        return xp.zeros(shape[:axis] + shape[axis + 1 :], bool)
    seen = xp.stack([each[(slice(None),) * axis + (polar_sample,)] for each in pair])
    seen = xp.where(ops.is_missing(seen), 0, seen)
    least_peak, lowest = seen.max(axis + 2).min((0, axis + 1)), seen.min((0, axis + 1, axis + 2))
    return xp.ascontiguousarray(least_peak * _ROUNDING_OF_VARIANCES > xp.maximum(-lowest, 0))
