"""Find the targets' places in columns, and read fields at them, in host or device memory.

The arrays of one call have the same rank, and broadcast against each other except along the level axis.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from remapgpu.engines import ops
from remapgpu.engines.arrays import (
    constant_beside,
    empty_in_order,
    is_on_device,
    memory_order,
    module_of,
    working_dtype,
)
from remapgpu.runtime import cache
from remapgpu.steps.vertical import arithmetic, cpu, layout

_USUAL_SURFACE_PRESSURE = 1e5


class Coordinate(NamedTuple):
    """Pressure or height, as `offset + scale * field`, so that hybrid pressure is never stored.

    Levels may run either way. Missing ones at the ends are left out; one in between voids its column.
    """

    field: Any
    offset: Any
    scale: Any
    limits: Any = None
    """Where the ground is, or the ground and the lid in either order, along the level axis.

    For hybrid targets, it is the surface pressure that they follow.
    """


@dataclass(frozen=True, eq=False)
class Search:
    targets: np.ndarray
    rises: bool
    """Whether the coordinate grows with height. Where it turns back, it counts as standing still."""
    method: str = "linear"
    """Or "log"; or "cell", where the coordinate is that of the faces around the fields' levels."""
    extrapolate: str | None = None
    """None, "nearest" or "linear". None holds the outer value as far as the limits, and then gives NaN."""
    staggered: bool = False
    """Whether the fields lie halfway between the coordinate's levels, and on its first and last."""
    slopes: np.ndarray | None = None
    """With these, a target lies at `targets` + `slopes` times its column's surface pressure."""

    @cached_property
    def token(self) -> str:
        return cache.token(self.targets, self.rises, self.method, self.extrapolate, self.staggered, self.slopes)

    @cached_property
    def in_order(self) -> tuple[np.ndarray, np.ndarray]:
        """The targets as a column meets them, followed by their slopes, and where each stands among the results."""
        sign, slopes = -1.0 if self.rises else 1.0, np.zeros(len(self.targets)) if self.slopes is None else self.slopes
        slots = np.argsort(-sign * (self.targets + slopes * _USUAL_SURFACE_PRESSURE))
        return np.append(sign * self.targets[slots], slopes[slots]), slots

    def flags(self, n_limits: int) -> int:
        chosen = {
            arithmetic.LOG: self.method == "log",
            arithmetic.CELLS: self.method == "cell",
            arithmetic.STAGGERED: self.staggered,
            arithmetic.HOLD: self.extrapolate == "nearest",
            arithmetic.EXTEND: self.extrapolate == "linear",
            arithmetic.HYBRID: self.slopes is not None,
            arithmetic.HAS_GROUND: n_limits > 0,
            arithmetic.HAS_LID: n_limits > 1,
        }
        return sum(flag for flag, is_set in chosen.items() if is_set)


def locate(search: Search, coordinate: Coordinate, axis: int) -> Any:
    """The fractional level of each target, along `axis`."""
    field, xp, sign = coordinate.field, module_of(coordinate.field), -1.0 if search.rises else 1.0
    limits = np.zeros((1,) * field.ndim) if coordinate.limits is None else coordinate.limits
    inputs = [field.astype(working_dtype(field.dtype), copy=False)]
    inputs += [_beside(field, sign * each.astype("f8", copy=False), axis) for each in (*coordinate[1:3], limits)]
    columns = np.broadcast_shapes(*(_with_length(each.shape, axis, 1) for each in inputs))
    places = xp.empty(_with_length(columns, axis, len(search.targets)), "f8")
    if places.size:
        targets = [constant_beside(field, each) for each in search.in_order]
        n_levels = max(each.shape[axis] for each in inputs[:3])
        flags = search.flags(0 if coordinate.limits is None or search.slopes is not None else limits.shape[axis])
        operands = [layout.operand(each, axis) for each in (*inputs, places)]
        for shape, parts in layout.folded(columns, [n for n, length in enumerate(columns) if length > 1], operands):
            _engine(field).locate(shape, parts, n_levels, *targets, flags)
    return places


def sample(values: Any, places: Any, axis: int, min_valid: float, empty: Callable[..., Any] | None = None) -> Any:
    """`values` at `places`, in an array from `empty` whose axes lie in memory as those of `values` do."""
    values = values.astype(working_dtype(values.dtype), copy=False)
    shape, order = _with_length(values.shape, axis, places.shape[axis]), memory_order(values)
    result = empty_in_order(empty or module_of(values).empty, shape, values.dtype, order)
    if result.size:
        operands = [layout.operand(values, axis), *(layout.operand(each, axis, True) for each in (places, result))]
        least_share = values.dtype.type(ops.least_valid_share(min_valid))
        for lengths, parts in layout.folded(shape, [n for n in order if shape[n] > 1 or n == axis], operands):
            _engine(values).sample(lengths, parts, values.shape[axis], least_share)
    return result


def _beside(field: Any, array: Any, axis: int) -> Any:
    """The array in the field's memory. Hybrid coefficients are the same from one call to the next."""
    is_constant = not is_on_device(array) and array.size == array.shape[axis]
    return constant_beside(field, array) if is_constant else module_of(field).asarray(array)


def _with_length(shape: tuple[int, ...], axis: int, length: int) -> tuple[int, ...]:
    return (*shape[:axis], length, *shape[axis + 1 :])


def _engine(array: Any) -> Any:
    if not is_on_device(array):
        return cpu
    from remapgpu.steps.vertical import cuda

    return cuda
