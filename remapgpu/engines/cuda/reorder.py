"""Put the results for scattered points back into the caller's order.

Tiles gather points that lie near each other, which are far apart in the result. Writing each to its own place
touches a memory sector for every value, and took three times as long as writing them in tile order and then
reading them back at random from the cache.
"""

import math
from functools import cache
from typing import Any

from numpy import int64

from remapgpu.engines.cuda.compiler import Kernel, cuda

_THREADS = 256
_ROWS_A_BLOCK = 8


@cache
def _specialised(dtype: str) -> Kernel:
    def reorder(in_tile_order: Any, result: Any, position: Any, n_target: int, n_rows: int) -> None:
        slab, block = divmod(int64(cuda.blockIdx.x), (int64(n_target) + _THREADS - 1) // _THREADS)
        point = block * _THREADS + cuda.threadIdx.x
        if point < n_target:
            found = position[point]
            for n in range(_ROWS_A_BLOCK):
                row: Any = min(slab * _ROWS_A_BLOCK + n, n_rows - 1)
                result[row * n_target + point] = in_tile_order[row * n_target + found]

    return Kernel(reorder, [f"*{dtype}", f"*{dtype}", "*int32", "int32", "int32"], _THREADS, dtype)


def launch(in_tile_order: Any, result: Any, position: Any) -> None:
    n_rows, n_target = in_tile_order.shape
    blocks = math.ceil(n_target / _THREADS) * math.ceil(n_rows / _ROWS_A_BLOCK)
    _specialised(in_tile_order.dtype.name).launch(blocks, in_tile_order, result, position, n_target, n_rows)
