"""Multiply two or three arrays by a small matrix that differs from column to column."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from remapgpu.engines import ops
from remapgpu.engines.arrays import is_on_device, module_of
from remapgpu.runtime import threads
from remapgpu.runtime.jit import helper, kernel

# A tile of the matrices and of each array stays in the first- or second-level cache.
_TILE = 2048
_VALUES_A_TASK = 1 << 18


def mix(matrices: Any, sources: Sequence[Any], results: Sequence[Any], axis: int, unmixed: Any) -> None:
    """Fill C-ordered `results`, whose columns start at `axis`. `matrices` is (result, 3, column).

    With two sources, the matrices' third entries are zero. A value missing from one source is missing from all.
    `unmixed` has a flag for each row, in C order. There, each result is the source of the same number.
    """
    if not results[0].size:
        return None
    xp, n_columns = module_of(matrices), matrices.shape[2]
    outer = math.prod(results[0].shape[:axis])
    shape = outer, n_columns, results[0].size // (outer * n_columns)
    sources = [xp.ascontiguousarray(each, matrices.dtype).reshape(-1) for each in sources]
    results = [each.reshape(-1) for each in results]
    # Where there is no third result, the matrices stand in for it and are never written.
    flat = matrices.reshape(-1)
    arguments = (
        *shape,
        len(results),
        flat,
        unmixed.reshape(-1).view(np.uint8),
        *sources[:2],
        sources[-1],
        *(*results, flat)[:3],
    )
    if is_on_device(matrices):
        from remapgpu.engines.cuda import mixing

        return mixing.launch(*arguments)
    # Numba would compile again for each mix of writable and read-only arrays.
    for each in sources:
        each.flags.writeable = False
    loop, step = _mixer(matrices.dtype.name), max(_VALUES_A_TASK // outer, _TILE) // shape[2]
    return threads.for_spans(lambda span: loop(span.start, span.stop, *arguments), n_columns, max(step, 1))


@helper
def mixed(entries: Any, values: Any, own: Any, is_unmixed: Any, fills: tuple[Any, ...], nan: Any) -> Any:
    """No vector is as large as a fill value, so the one comparison does without the exact tests."""
    product = entries[0] * values[0] + entries[1] * values[1] + entries[2] * values[2]
    is_whole = ops.is_ordinary(abs(values[0]) + abs(values[1]), fills)
    return ops.where(is_whole, ops.where(is_unmixed != 0, own, product), nan)


@cache
def _mixer(dtype: str) -> Callable[..., None]:
    fills, nan = ops.fill_values(np.dtype(dtype)), np.dtype(dtype).type(np.nan)

    def mix(
        first: int,
        end: int,
        outer: int,
        n_columns: int,
        inner: int,
        n_results: int,
        matrices: np.ndarray,
        unmixed: np.ndarray,
        ones: np.ndarray,
        twos: np.ndarray,
        threes: np.ndarray,
        first_result: np.ndarray,
        second_result: np.ndarray,
        third_result: np.ndarray,
    ) -> None:
        tile = max(_TILE // inner, 1)
        for start in range(first, end, tile):
            count = min(end - start, tile)
            for row in range(outer):
                at = (row * n_columns + start) * inner
                one, two, three = ones[at:], twos[at:], threes[at:]
                for k in range(n_results):
                    result = (first_result, second_result, third_result)[k][at:]
                    own, flags = (ones, twos, threes)[k][at:], unmixed[row * inner :]
                    a = matrices[3 * k * n_columns + start :]
                    b, c = a[n_columns:], a[2 * n_columns :]
                    if inner == 1:
                        flag = flags[0]
                        for n in range(count):
                            result[n] = mixed((a[n], b[n], c[n]), (one[n], two[n], three[n]), own[n], flag, fills, nan)
                        continue
                    for column in range(count):
                        entries = a[column], b[column], c[column]
                        for level in range(inner):
                            m = np.uint64(column * inner + level)
                            result[m] = mixed(entries, (one[m], two[m], three[m]), own[m], flags[level], fills, nan)

    return kernel(mix, dtype)
