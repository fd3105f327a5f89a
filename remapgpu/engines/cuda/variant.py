"""The constants that the CUDA kernel is specialised on."""

from typing import NamedTuple

import numpy as np

from remapgpu.weights.model import Operation

QUAD_BYTES = 16
WARP = 32
SHARED_BYTES = 48 << 10
"""What every CUDA device gives a block without being asked."""
IN_STEP = 4
"""Where stencils differ, this many of their terms are summed between tests for the end."""


class Variant(NamedTuple):
    dtype: str
    operation: Operation
    held_width: int
    """How many of a stencil's weights stay in registers."""
    members: int
    has_fallback: bool
    groups: int
    """The most in a tile."""
    team: int
    """Threads that share a group, on neighbouring rows. More than one makes level-last access coalesce."""
    point_last: bool
    loads: int
    """Columns that each thread stages. With 0 nothing is staged, for stencils that shared memory can't hold."""
    target_run: int
    resident: int
    """Blocks that should fit on a multiprocessor at once, which rations the registers."""
    is_ragged: bool = False
    """Whether some stencils are shorter than `held_width`."""
    has_tail: bool = False
    """Whether some are longer. The rest of their weights are read on each pass."""
    is_pair: bool = False
    huge: bool = False
    """Whether an array has 2^32 values or more. Shorter indices save registers and instructions."""

    @property
    def quad(self) -> int:
        """The rows that a thread takes in a pass."""
        return QUAD_BYTES // np.dtype(self.dtype).itemsize

    @property
    def threads(self) -> int:
        return self.groups * self.team

    @property
    def first_result(self) -> int:
        """The slot of shared memory at which a tile's results follow its columns."""
        return 1 + self.loads * self.groups

    @property
    def shared_bytes(self) -> int:
        return (self.first_result + self.members * self.groups) * self.team * QUAD_BYTES
