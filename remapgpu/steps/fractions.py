"""Weight a field by the fraction of each cell that it stands for, such as the land in a land model's cell.

With R the horizontal weights and f the fraction, a field x becomes R(f x) / R(f), and f becomes R(f). Their product is
then R(f x), so a conservative R keeps the total of x f over the area. Where f is missing, it is zero.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from remapgpu.engines import dispatch, ops
from remapgpu.engines.arrays import Array, is_on_device, module_of, moved_to, working_dtype
from remapgpu.engines.choice import Engine
from remapgpu.errors import RemapError
from remapgpu.steps.model import Workspace
from remapgpu.weights.recipe import Recipe

# A land fraction that never reaches this is what rounding has left of a difference.
_LEAST_LAND = 1e-5


@dataclass(frozen=True)
class CleanFraction:
    """Gives the fraction without gaps, in the precision of the fields that it weights."""

    dtype: str

    @property
    def token(self) -> str:
        return f"fraction-{self.dtype}"

    def compute(self, inputs: Sequence[Array], engine: Engine, recipe: Recipe | None) -> Array:
        return without_gaps(moved_to(engine, inputs[0])).astype(self.dtype, copy=False)


@dataclass(frozen=True)
class RemappedFraction:
    """Gives R(f) as a divisor, with the target's axes as one. It is NaN where a cell has none of the fraction."""

    axis: int

    @property
    def token(self) -> str:
        return f"remapped-fraction-{self.axis}"

    def compute(self, inputs: Sequence[Array], engine: Engine, recipe: Recipe | None) -> Array:
        assert recipe is not None
        fraction, axis = moved_to(engine, inputs[0]), self.axis
        (remapped,) = dispatch.remap(recipe, [dispatch.Job(fraction, axis)], engine, min_valid=0)
        remapped = remapped.reshape(*fraction.shape[:axis], recipe.n_target, *fraction.shape[axis + 1 :])
        return module_of(remapped).where(remapped > 0, remapped, remapped.dtype.type(np.nan))


@dataclass(frozen=True)
class GapsAsZero:
    """For the fraction itself."""

    description = "gaps as 0"

    def apply(self, arrays: list[Array], auxiliaries: Sequence[Array], workspace: Workspace) -> list[Array]:
        return [without_gaps(each) for each in arrays]


@dataclass(frozen=True)
class TimesFraction:
    """Its auxiliary is the clean fraction. If the field has gaps inside that, it adds the part that is valid."""

    description: str
    land_fraction: str | None = None
    """The fraction's name, if it was found and not asked for. With no land at all, no field has values."""

    def apply(self, arrays: list[Array], auxiliaries: Sequence[Array], workspace: Workspace) -> list[Array]:
        (fraction,), xp = auxiliaries, module_of(arrays[0])
        is_inside, zero = fraction > 0, fraction.dtype.type(0)
        is_missing = _missing_inside(arrays[0], is_inside)
        for other in arrays[1:]:
            is_missing |= _missing_inside(other, is_inside)
        if self.land_fraction and fraction.size and fraction.max() < _LEAST_LAND and not is_missing.all():
            raise RemapError(
                f"{self.land_fraction!r} is zero everywhere, as it is in a difference or an anomaly, so it can't "
                "weight the fields. Before subtracting, use "
                f"ds.set_coords(['lat', 'lon', {self.land_fraction!r}, 'area']). Or pass fraction=False."
            )
        counts = is_inside & ~is_missing
        products = [xp.where(counts, each.astype(fraction.dtype, copy=False), zero) * fraction for each in arrays]
        # Asking a GPU whether there are gaps would take longer than remapping one more array.
        if is_on_device(fraction) or (is_missing & is_inside).any():
            products.append(xp.where(counts, fraction, zero))
        return products


@dataclass(frozen=True)
class OverFraction:
    """Its auxiliary is the remapped fraction. Beside gaps, it follows the missing-value rule within the fraction."""

    description = ""

    def apply(self, arrays: list[Array], auxiliaries: Sequence[Array], workspace: Workspace) -> list[Array]:
        (divisor,), fields = auxiliaries, arrays[: workspace.n_fields]
        for valid in arrays[workspace.n_fields :]:
            is_enough = (valid > 0) & (valid >= ops.least_valid_share(workspace.min_valid) * divisor)
            divisor = module_of(valid).where(is_enough, valid, valid.dtype.type(np.nan))
        for each in fields:
            each /= divisor
        return fields


@dataclass(frozen=True)
class Rounded:
    """For a land mask, which is then set in every cell that has land."""

    description = "rounded"

    def apply(self, arrays: list[Array], auxiliaries: Sequence[Array], workspace: Workspace) -> list[Array]:
        return [module_of(each).rint(each) for each in arrays]


def _missing_inside(values: Array, is_inside: Array) -> Array:
    """`ops.is_missing`, which takes ten passes, except that any huge value outside the fraction may count too."""
    if is_on_device(values) or values.dtype.itemsize < 4:
        return ops.is_missing(values)
    is_unusual = ~(abs(values) < ops.LEAST_FILL)
    return ops.is_missing(values) if (is_unusual & is_inside).any() else is_unusual


def without_gaps(fraction: Array) -> Array:
    """What is missing becomes 0, and so does what rounding has left below it."""
    fraction = fraction.astype(working_dtype(fraction.dtype), copy=False)
    return module_of(fraction).where(ops.is_missing(fraction) | (fraction < 0), fraction.dtype.type(0), fraction)
