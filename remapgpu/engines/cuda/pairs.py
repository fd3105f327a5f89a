"""A pair on the device: mix, remap, and mix back. A thread keeps one place's matrix for a few rows."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import cupy
import numpy as np

from remapgpu.engines import ops
from remapgpu.engines.cuda import engine
from remapgpu.engines.cuda.compiler import Kernel, cuda
from remapgpu.engines.pairs import Pair, mixed
from remapgpu.weights.recipe import Recipe

_THREADS = 256
_ROWS_A_THREAD = 4


def apply(recipe: Recipe, pair: Pair, min_valid: float) -> None:
    """The outs have their target's axes as one."""
    three, across = (cupy.empty((3, *each[0].shape), pair.forward.dtype) for each in (pair.arrays, pair.outs))
    _mix(pair.forward, pair, [cupy.ascontiguousarray(each) for each in pair.arrays], list(three))
    engine.apply(recipe, [(three, across, pair.axis + 1)], min_valid)
    written = [out if out.flags.c_contiguous else cupy.empty(out.shape, out.dtype) for out in pair.outs]
    _mix(pair.backward, pair, list(across), written)
    for out, each in zip(pair.outs, written, strict=True):
        if each is not out:
            out[...] = each


def _mix(matrices: Any, pair: Pair, sources: Sequence[Any], results: Sequence[Any]) -> None:
    shape = results[0].shape
    outer, n_columns, inner = math.prod(shape[: pair.axis]), shape[pair.axis], math.prod(shape[pair.axis + 1 :])
    blocks, n_rows = -(-n_columns * inner // _THREADS), 1 if outer == 1 else _ROWS_A_THREAD
    _mixer(matrices.dtype.name, len(results), n_rows, huge=n_columns * inner >= 1 << 32).launch(
        *(blocks * -(-outer // n_rows), blocks, outer, n_columns, inner, matrices, pair.unmixed.view(np.uint8)),
        # Where there is no third array, the matrices stand in for it and are never used.
        *(*(*sources, matrices)[:3], *(*results, matrices)[:3]),
    )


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
