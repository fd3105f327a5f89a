"""`engines.mixing` on the device: a thread for each value."""

from functools import cache
from typing import Any

import numpy as np

from remapgpu.engines import ops
from remapgpu.engines.cuda.compiler import Kernel, cuda
from remapgpu.engines.mixing import mixed

_THREADS = 256


def launch(outer: int, n_columns: int, inner: int, n_results: int, *arrays: Any) -> None:
    size = outer * n_columns * inner
    _mixer(arrays[0].dtype.name).launch(-(-size // _THREADS), size, n_columns, inner, n_results, *arrays)


@cache
def _mixer(dtype: str) -> Kernel:
    fills, nan = ops.fill_values(np.dtype(dtype)), np.dtype(dtype).type(np.nan)

    def mix(
        size: int,
        n_columns: int,
        inner: int,
        n_results: int,
        matrices: Any,
        ones: Any,
        twos: Any,
        threes: Any,
        first_result: Any,
        second_result: Any,
        third_result: Any,
    ) -> None:
        n = np.int64(cuda.blockIdx.x) * _THREADS + cuda.threadIdx.x
        if n >= size:
            return
        column = np.int64(np.uint64(n) // np.uint64(inner) % np.uint64(n_columns))
        one, two, three = ones[n], twos[n], threes[n]
        for k in range(n_results):
            at = 3 * k * n_columns + column
            entries = matrices[at], matrices[at + n_columns], matrices[at + 2 * n_columns]
            result = first_result if k == 0 else second_result if k == 1 else third_result
            result[n] = mixed(entries, one, two, three, fills, nan)

    return Kernel(mix, ["int64"] * 4 + [f"*{dtype}"] * 7, _THREADS, dtype)
