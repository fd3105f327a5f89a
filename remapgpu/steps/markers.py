"""Find values that may stand for missing data, though nothing in the file says so.

Each could be a real value too. Only the rest of its row, which is one level at one time, can tell.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from remapgpu.engines import ops
from remapgpu.engines.arrays import Array, is_on_device, module_of
from remapgpu.runtime.jit import helper
from remapgpu.steps.model import Workspace

# No sea is this cold, and no difference between two is this large.
_LEAST_KELVINS = 100.0


@helper
def is_absolute(values: Any) -> Any:
    """True for temperatures that can only be in kelvins, and are no difference between two."""
    return (values > _LEAST_KELVINS) & (values < np.float64(ops.LEAST_FILL))


@dataclass(frozen=True)
class ZeroKelvin:
    """The models write 0 K where a surface is absent. In a difference of two runs, a zero is a zero."""

    description = "0 K is missing"

    def masked(self, values: Array, axis: int) -> Array:
        if is_on_device(values):
            from remapgpu.steps.markers_cuda import without_zero_kelvin

            return without_zero_kelvin(values, axis)
        return _with_gaps(values, (values == 0) & is_absolute(values).any(axis=axis, keepdims=True))


@dataclass(frozen=True)
class DefaultFill:
    """In packed numbers, netCDF's default fill is also the least code of the commonest ways to pack.

    It is taken for a gap only where it stands far from all the other values. Even then it is a value if the code at the
    other end of the range is in use as well, as in a packed mask.
    """

    fill: float
    other_end: float
    """Both as they come out when unpacked."""
    description = "netCDF's default fill is missing where it stands apart"

    def masked(self, values: Array, axis: int) -> Array:
        share_of_range = (values - self.fill) / (self.other_end - self.fill)
        is_fill = values == values.dtype.type(self.fill)
        speaks_for_data = ~is_fill & ((share_of_range < 0.25) | (share_of_range > 0.9999))
        has_others = (~is_fill).any(axis=axis, keepdims=True)
        return _with_gaps(values, is_fill & has_others & ~speaks_for_data.any(axis=axis, keepdims=True))


def _with_gaps(values: Array, gaps: Array) -> Array:
    return module_of(values).where(gaps, values.dtype.type(np.nan), values)


Marker = ZeroKelvin | DefaultFill


@dataclass(frozen=True)
class MaskMarkers:
    axis: int
    markers: tuple[Marker | None, ...]
    """One for each of the field's arrays, since a wind's components are packed separately."""

    @property
    def description(self) -> str:
        return next(marker.description for marker in self.markers if marker)

    def apply(self, arrays: list[Array], auxiliaries: Sequence[Array], workspace: Workspace) -> list[Array]:
        return [
            marker.masked(each, self.axis) if marker else each
            for each, marker in zip(arrays, self.markers, strict=True)
        ]
