"""The search for 0 K on device arrays. As eight calls to CuPy, it took as long as remapping all the other fields."""

import math
from functools import cache
from typing import Any

import cupy
import numpy as np

from remapgpu.engines.arrays import Array, working_dtype
from remapgpu.engines.cuda.compiler import Kernel, cuda
from remapgpu.steps.markers import is_absolute

_THREADS = 256
_VALUES_A_BLOCK = 4096
# Each block of a row searches it by itself. That ends at once, unless the row is a difference of two runs.
_MOST_BLOCKS_A_ROW = 16


def without_zero_kelvin(values: Array, axis: int) -> Array:
    """A copy in which 0 K is NaN, for an array whose columns lie along `axis`."""
    source = cupy.ascontiguousarray(values, working_dtype(values.dtype))
    result, n_source = cupy.empty(source.shape, source.dtype), source.shape[axis]
    if result.size:
        blocks_a_row, levels = (
            min(-(-n_source // _VALUES_A_BLOCK), _MOST_BLOCKS_A_ROW),
            math.prod(source.shape[axis + 1 :]),
        )
        blocks = source.size // n_source * blocks_a_row
        _masker(source.dtype).launch(blocks, source, result, n_source, levels, blocks_a_row)
    return result


@cache
def _masker(dtype: np.dtype) -> Kernel:
    nan = dtype.type(np.nan)

    def mask(source: Any, result: Any, n_source: int, levels: int, blocks_a_row: int) -> None:
        row, part = divmod(np.int64(cuda.blockIdx.x), blocks_a_row)
        first, thread = row // levels * n_source * levels + row % levels, np.int64(cuda.threadIdx.x)
        is_found = False
        for start in range(0, n_source, _THREADS):
            value = source[first + min(start + cuda.threadIdx.x, n_source - 1) * levels]
            if cuda.syncthreads_or(np.int32(is_absolute(value))):
                is_found = True
                break
        for column in range(part * _THREADS + thread, n_source, blocks_a_row * _THREADS):
            value = source[first + column * levels]
            result[first + column * levels] = nan if is_found and value == 0 else value

    return Kernel(mask, [f"*{dtype}", f"*{dtype}", *["int64"] * 3], _THREADS, dtype)
