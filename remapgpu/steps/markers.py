"""Find values that may stand for missing data, though nothing in the file says so.

Each could be a real value too. Only the rest of its row, which is one level at one time, can tell.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from remapgpu.engines import ops
from remapgpu.engines.arrays import Array, module_of
from remapgpu.steps.model import Workspace

# No sea is this cold, and no difference between two is this large.
_LEAST_KELVINS = 100.0


@dataclass(frozen=True)
class ZeroKelvin:
    """The models write 0 K where a surface is absent. In a difference of two runs, a zero is a zero."""

    description = "0 K is missing"

    def gaps(self, values: Array, axis: int) -> Array:
        is_absolute = ((values > _LEAST_KELVINS) & (values < np.float64(ops.LEAST_FILL))).any(axis=axis, keepdims=True)
        return (values == 0) & is_absolute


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

    def gaps(self, values: Array, axis: int) -> Array:
        share_of_range = (values - self.fill) / (self.other_end - self.fill)
        is_fill = values == values.dtype.type(self.fill)
        speaks_for_data = ~is_fill & ((share_of_range < 0.25) | (share_of_range > 0.9999))
        has_others = (~is_fill).any(axis=axis, keepdims=True)
        return is_fill & has_others & ~speaks_for_data.any(axis=axis, keepdims=True)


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
            module_of(each).where(marker.gaps(each, self.axis), each.dtype.type(np.nan), each) if marker else each
            for each, marker in zip(arrays, self.markers, strict=True)
        ]
