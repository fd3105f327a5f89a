"""Two arrays that are remapped as three: mixed by a small matrix for each column, and back by one for each target."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from remapgpu.engines import ops
from remapgpu.runtime.jit import helper


class Pair(NamedTuple):
    """All on the host, or all on one device. A value that is missing from one array is missing from both."""

    arrays: Sequence[Any]
    axis: int
    outs: Sequence[Any]
    forward: Any
    """(3, 3, column), in the dtype to compute in. The third entry of each row is zero."""
    backward: Any
    """(2, 3, target)."""
    unmixed: Any
    """A flag for each row, in C order, that has its two arrays remapped each by itself."""


@helper
def mixed(entries: Any, values: Any, own: Any, is_unmixed: Any) -> Any:
    """Fill values must have become NaN already. The product then carries a NaN from either array to both."""
    product = entries[0] * values[0] + entries[1] * values[1] + entries[2] * values[2]
    both = abs(values[0]) + abs(values[1])
    return ops.where((is_unmixed != 0) & (both == both), own, product)
