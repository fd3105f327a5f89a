"""Reading and writing a tile's slots, in the same words on both engines.

A value is a vector of rows: `Lanes` on the CPU, and a `Quad` in a CUDA thread. `memory` is a named tuple of the
engine's own, and each engine overloads the first three functions for its kind.
"""

from typing import Any

from numba import types
from numba.extending import intrinsic


def read(memory: Any, slot: Any) -> Any:
    raise NotImplementedError("Only a compiled kernel has slots.")


def write(memory: Any, slot: Any, value: Any) -> None:
    raise NotImplementedError("Only a compiled kernel has slots.")


def four(memory: Any, array: Any, index: Any) -> Any:
    """Four neighbouring entries of one of the tiles' arrays, from a multiple of four. On a GPU they are one load."""
    raise NotImplementedError("Only a compiled kernel has slots.")


@intrinsic
def advanced(typing: Any, counter: types.Integer, step: types.Integer) -> Any:
    """Their sum in 32 bits. Numba's own sums and ranges have 64, which takes a GPU several instructions for each."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.add(*args, flags=["nsw"])

    return types.int32(types.int32, types.int32), generate
