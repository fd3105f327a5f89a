"""What needs whole rows is found a strip of columns at a time. Each strip's summary stands in place of its columns."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from remapgpu.engines import dispatch, ops
from remapgpu.engines.arrays import Array, is_on_device, module_of, moved_to, working_dtype
from remapgpu.engines.choice import Engine
from remapgpu.execute.blocks import Block
from remapgpu.runtime import cache
from remapgpu.steps.model import Steps, Workspace
from remapgpu.weights.patches import Strip, shares_of_zeros
from remapgpu.weights.recipe import Recipe


@dataclass(frozen=True)
class _OfSteps:
    """A derivation that takes a field through some of its steps."""

    steps: Steps
    n_fields: int
    n_auxiliaries: tuple[int, ...]
    """For each of the steps that it runs."""
    min_valid: float

    @property
    def token(self) -> str:
        return f"{type(self).__name__.lower()}-{cache.token(self)}"

    def _auxiliaries(self, arrays: Sequence[Array], engine: Engine) -> tuple[tuple[Array, ...], ...]:
        moved = (moved_to(engine, each) for each in arrays)
        return tuple(tuple(islice(moved, count)) for count in self.n_auxiliaries)

    def _before_weights(self, inputs: Sequence[Array], engine: Engine) -> list[Array]:
        """`inputs` are the fields, and then the auxiliary arrays of each step."""
        fields = tuple(moved_to(engine, each) for each in inputs[: self.n_fields])
        block, xp = (
            Block(self.steps, fields, self._auxiliaries(inputs[self.n_fields :], engine), ()),
            module_of(fields[0]),
        )
        shape = tuple(block.shape())
        arrays = [each if each.shape == shape else xp.broadcast_to(each, shape) for each in fields]
        for step, own in zip(self.steps.before, block.auxiliaries, strict=True):
            arrays = step.apply(arrays, own, Workspace(engine, self.min_valid, xp.empty, self.n_fields))
        if self.steps.after and len(arrays) == self.n_fields:
            # Without gaps, weighting leaves out the valid part of the fraction, which is then all of it.
            arrays.append(xp.broadcast_to(block.auxiliaries[-1][0], arrays[0].shape).copy())
        return [each.astype(working_dtype(each.dtype), copy=False) for each in arrays]


class Ranges(_OfSteps):
    """Gives two columns for each of the field's arrays: the least value of each row in the strip, and the greatest."""

    def compute(self, inputs: Sequence[Array], engine: Engine, recipe: Recipe | None) -> Array:
        axis, arrays = self.steps.axis, self._before_weights(inputs, engine)
        ranges = [_range(each, axis) for each in arrays]
        return module_of(arrays[0]).concatenate([each[end] for end in (0, 1) for each in ranges], axis)


@dataclass(frozen=True)
class WithRanges:
    """A step that adds the `Ranges` of all the strips to a patch's columns, so that its rows have their whole range."""

    axis: int
    description = ""

    def apply(self, arrays: list[Array], auxiliaries: Sequence[Array], workspace: Workspace) -> list[Array]:
        xp, (ranges,) = module_of(arrays[0]), auxiliaries
        return [
            xp.concatenate([each, _every(ranges, self.axis, n, len(arrays))], self.axis)
            for n, each in enumerate(arrays)
        ]


class PartialMeans(_OfSteps):
    """For each of the field's arrays, gives the strip's mean for every target, and then the share that it is of."""

    def compute(self, inputs: Sequence[Array], engine: Engine, recipe: Recipe | None) -> Array:
        assert isinstance(recipe, Strip)
        axis, parts = self.steps.axis, []

        def means(values: Array) -> Array:
            (result,) = dispatch.remap(recipe, [dispatch.Job(values, axis)], engine, min_valid=0)
            return result.reshape(*values.shape[:axis], -1, *values.shape[axis + 1 :]).astype(np.float64)

        for values in self._before_weights(inputs, engine):
            xp, own = module_of(values), means(values)
            shares = xp.broadcast_to(_along(recipe.shares(), axis, own), own.shape)
            if is_on_device(values) or not _are_ordinary(values.min(), values.max()):
                shares = shares * xp.nan_to_num(means((~ops.is_missing(values)).astype(values.dtype)))
            parts += [own, shares]
        return xp.concatenate(parts, axis)


class WholeMeans(_OfSteps):
    """From the `PartialMeans` of all the strips, and the auxiliary arrays of the steps after the weights."""

    def compute(self, inputs: Sequence[Array], engine: Engine, recipe: Recipe | None) -> Array:
        assert recipe is not None
        axis, xp = self.steps.axis, module_of(parts := moved_to(engine, inputs[0]))
        n_arrays = self.n_fields + bool(self.steps.after)
        parts = parts.reshape(*parts.shape[:axis], -1, n_arrays, 2, recipe.n_target, *parts.shape[axis + 1 :])
        arrays = [
            self._joined(means, shares, recipe) for means, shares in xp.moveaxis(parts, (axis + 1, axis + 2), (0, 1))
        ]
        for step, own in zip(self.steps.after, self._auxiliaries(inputs[1:], engine), strict=True):
            arrays = step.apply(arrays, own, Workspace(engine, self.min_valid, xp.empty, self.n_fields))
        return arrays[0]

    def _joined(self, means: Array, shares: Array, recipe: Recipe) -> Array:
        """Both have an axis of strips before that of the targets."""
        axis, xp, counts = self.steps.axis, module_of(means), shares > ops.NEGLIGIBLE
        # Adding differences from one of the means keeps a constant field as it is, to the last digit.
        base = xp.where(counts & xp.isfinite(means), means, -np.inf).max(axis, keepdims=True)
        base = xp.where(xp.isfinite(base), base, 0.0)
        zeros = _along(shares_of_zeros(recipe), axis + 1, means)
        valid = xp.where(counts, shares, 0.0).sum(axis, keepdims=True) + zeros
        # Infinities of both signs give NaN, as they do in the engines, and with no warning.
        with np.errstate(invalid="ignore"):
            excess = (xp.where(counts, means - base, 0.0) * shares).sum(axis, keepdims=True) - base * zeros
        is_enough = (valid > ops.NEGLIGIBLE) & (valid >= ops.least_valid_share(self.min_valid))
        return (base + excess / xp.where(is_enough, valid, np.nan)).squeeze(axis)


def _range(values: Array, axis: int) -> tuple[Array, Array]:
    """Of the values that are finite and not missing. A row with none gets infinities, which the engines pass over."""
    low, high = values.min(axis, keepdims=True), values.max(axis, keepdims=True)
    if _are_ordinary(low.min(), high.max()):
        return low, high
    xp, infinity = module_of(values), values.dtype.type(np.inf)
    counts = xp.isfinite(values) & ~ops.is_missing(values)
    low = xp.where(counts, values, infinity).min(axis, keepdims=True)
    return low, xp.where(counts, values, -infinity).max(axis, keepdims=True)


def _are_ordinary(least: Array, greatest: Array) -> bool:
    """True if no value between these can be missing. NaN in an array makes both NaN."""
    return bool(least > -ops.LEAST_FILL / 2 and greatest < ops.LEAST_FILL / 2)


def _every(array: Array, axis: int, first: int, step: int) -> Array:
    return array[(*[slice(None)] * axis, slice(first, None, step))]


def _along(values: np.ndarray, axis: int, like: Array) -> Array:
    """`values` along one axis of `like`, and in the same memory."""
    return module_of(like).asarray(values).reshape(-1, *[1] * (like.ndim - axis - 1))
