"""`engines.mixing` on the device: a thread for each place in a row, which keeps its matrix for a few rows."""

from functools import cache
from typing import Any

import numpy as np

from remapgpu.engines import ops
from remapgpu.engines.cuda.compiler import Kernel, cuda
from remapgpu.engines.mixing import mixed

_THREADS = 256
_ROWS_A_THREAD = 4


def launch(outer: int, n_columns: int, inner: int, n_results: int, *arrays: Any) -> None:
    blocks = -(-n_columns * inner // _THREADS)
    _mixer(
        arrays[0].dtype.name, n_results, 1 if outer == 1 else _ROWS_A_THREAD, huge=n_columns * inner >= 1 << 32
    ).launch(blocks * -(-outer // _ROWS_A_THREAD), blocks, outer, n_columns, inner, *arrays)


@cache
def _mixer(dtype: str, n_results: int, n_rows: int, huge: bool) -> Kernel:
    # Dividing 32-bit numbers takes a fifth of the instructions.
    real, count = np.dtype(dtype).type, np.uint64 if huge else np.uint32
    fills, nan = ops.fill_values(np.dtype(dtype)), real(np.nan)

    def mix(
        blocks: Any,
        outer: int,
        n_columns: int,
        inner: int,
        matrices: Any,
        unmixed: Any,
        ones: Any,
        twos: Any,
        threes: Any,
        first_result: Any,
        second_result: Any,
        third_result: Any,
    ) -> None:
        slab, block = divmod(np.uint32(cuda.blockIdx.x), blocks)
        place = np.int64(block) * _THREADS + cuda.threadIdx.x
        if place >= n_columns * inner:
            return
        column = np.int64(count(place) // count(inner))
        level, first_row = place - column * inner, np.int64(slab) * _ROWS_A_THREAD
        values, flags = cuda.local.array((n_rows, 3), real), cuda.local.array(n_rows, np.uint8)
        # All the loads come before any store, so that they are in flight together. Rows past the end repeat the last.
        for n in range(n_rows):
            row: Any = min(first_row + n, outer - 1)
            at = row * n_columns * inner + place
            values[n, 0], values[n, 1], flags[n] = ones[at], twos[at], unmixed[row * inner + level]
            values[n, 2] = threes[at] if n_results == 2 else values[n, 1]
        for k in range(n_results):
            at = 3 * k * n_columns + column
            entries = matrices[at], matrices[at + n_columns], matrices[at + 2 * n_columns]
            result = first_result if k == 0 else second_result if k == 1 else third_result
            for n in range(n_rows):
                row = min(first_row + n, outer - 1)
                three = values[n, 0], values[n, 1], values[n, 2]
                result[row * n_columns * inner + place] = mixed(entries, three, values[n, k], flags[n], fills, nan)

    parameters = ["uint32", *["int64"] * 3, f"*{dtype}", "*uint8", *[f"*{dtype}"] * 6]
    return Kernel(mix, parameters, _THREADS, (dtype, n_results, n_rows, huge))
