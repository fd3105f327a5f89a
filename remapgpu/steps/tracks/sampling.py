"""Find each point's level in the columns round it, and read fields there, in host or device memory.

Every array of a field or a coordinate is (level, column). A coordinate's may have length 1 along either.
"""

from collections.abc import Sequence
from types import ModuleType

import numpy as np

from remapgpu.engines import ops
from remapgpu.engines.arrays import Array, device_of, is_on_device, module_of, working_dtype
from remapgpu.grids.frames import Frames, east_and_north
from remapgpu.runtime import cache
from remapgpu.steps.statistics import PolarSample, are_statistics
from remapgpu.steps.tracks import arithmetic, cpu
from remapgpu.steps.turning import Turning
from remapgpu.steps.vertical.columns import Coordinate, Search
from remapgpu.weights.model import Operation
from remapgpu.weights.recipe import Recipe


class Stencils:
    """A recipe's weights, as flat arrays in the memory that `like` is in."""

    def __init__(self, recipe: Recipe, like: Array) -> None:
        weights, xp = recipe.build(np.dtype("f8")), module_of(like)
        entry_starts = weights.value_starts().astype(np.int64)
        fallback_places, fallback = weights.fallback or (np.zeros(1, np.uint8), np.zeros(1))
        self.n_entries = int(entry_starts[-1])
        clips, has_fallback = weights.operation != Operation.SUM, weights.fallback is not None
        self.flags = arithmetic.CLIPS * clips + arithmetic.HAS_FALLBACK * has_fallback
        self.tables = tuple(map(xp.asarray, (entry_starts, weights.starts[weights.stencil], weights.columns)))
        self.weights = tuple(xp.asarray(each.ravel()) for each in (weights.values, fallback_places, fallback))

    @classmethod
    def of(cls, recipe: Recipe, like: Array) -> "Stencils":
        device = getattr(device_of(like), "id", None)
        return cache.shared.get(("stencils", recipe.token, device), lambda: cls(recipe, like))


def locate(recipe: Recipe, search: Search, coordinate: Coordinate, targets: np.ndarray) -> Array:
    """The place of each point's target in each column of its stencil, as a fractional level number."""
    field, xp, sign = coordinate.field, module_of(coordinate.field), -1.0 if search.rises else 1.0
    limits = xp.zeros((1, 1)) if coordinate.limits is None else coordinate.limits
    terms = [field.astype(working_dtype(field.dtype), copy=False)]
    terms += [sign * each.astype("f8") for each in (coordinate.offset, coordinate.scale, limits)]
    stencils, n_levels = Stencils.of(recipe, field), max(len(each) for each in terms[:3])
    flags = search.flags(0 if coordinate.limits is None else len(limits))
    places = xp.empty(stencils.n_entries, "f8")
    arrays, steps = _flattened(terms)
    _engine(field).locate(stencils.tables, arrays, steps, xp.asarray(sign * targets), n_levels, flags, places)
    return places


def sample(
    recipe: Recipe, fields: Sequence[Array], places: Array, turning: Turning | None, min_valid: float
) -> list[Array]:
    """The value at each point, of one field or of a vector's east and north."""
    xp, stencils = module_of(places), Stencils.of(recipe, places)
    dtype = max(working_dtype(each.dtype) for each in fields)
    fields = [each.astype(dtype, copy=False) for each in fields]

    def weighed(pair: Sequence[Array], shares: Sequence[Array], flags: int) -> Array:
        (arrays, steps), results = _flattened(pair), xp.empty(recipe.n_target, "f8")
        numbers = len(pair[0]) - 1, stencils.flags + flags, ops.least_valid_share(min_valid)
        _engine(places).weigh(stencils.tables, stencils.weights, (*arrays, *shares), steps, places, numbers, results)
        return results

    if turning is None or _are_statistics(recipe, turning, fields):
        return [weighed([each, each], [places, places], 0) for each in fields]
    forward = cache.shared.get(
        ("directions", recipe.source.token, turning.poles, getattr(device_of(places), "id", None)),
        lambda: xp.asarray(east_and_north(*Frames(recipe.source, recipe.target, turning.poles).source_coordinates)),
    )
    cartesian = xp.stack([weighed(fields, [forward[0, n], forward[1, n]], arithmetic.IS_PAIR) for n in range(3)])
    return list((xp.asarray(east_and_north(*recipe.target.coordinates())) * cartesian).sum(axis=1))


def _are_statistics(recipe: Recipe, turning: Turning, pair: Sequence[Array]) -> bool:
    """A point draws on two levels, so the whole field is judged at once, by most of its levels."""
    if not turning.may_be_statistics:
        return False
    xp, frames = module_of(pair[0]), Frames(recipe.source, recipe.target, turning.poles)
    sample = cache.shared.get(
        ("host polar sample", recipe.source.token, turning.poles),
        lambda: PolarSample.of(recipe.source, *frames.source_coordinates),
    )
    return bool(are_statistics(pair, 1, PolarSample(*map(xp.asarray, sample))).mean() > 0.5)


def _flattened(arrays: Sequence[Array]) -> tuple[tuple[Array, ...], Array]:
    """Each array as a flat one, and the steps between its columns and between its levels. Either order is kept."""
    xp, flat, steps = module_of(arrays[0]), [], []
    for array in arrays:
        is_level_last = array.T.flags.c_contiguous
        (n_levels, n_columns), values = array.shape, xp.ascontiguousarray(array.T if is_level_last else array).ravel()
        column_step, level_step = (n_levels, 1) if is_level_last else (1, n_columns)
        steps += [column_step * (n_columns > 1), level_step * (n_levels > 1)]
        if not is_on_device(values):
            # Numba would compile one kernel for arrays that can be written to, and one for those that can't.
            values = values.view()
            values.flags.writeable = False
        flat.append(values)
    return tuple(flat), xp.asarray(np.array(steps, np.int64))


def _engine(array: Array) -> ModuleType:
    if not is_on_device(array):
        return cpu
    from remapgpu.steps.tracks import cuda

    return cuda
