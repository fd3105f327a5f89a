"""The two steps on device arrays. Both are queued on the caller's stream."""

import math
from functools import cache
from typing import Any

import numpy as np

from remapgpu.engines import ops
from remapgpu.engines.arrays import constant_beside
from remapgpu.engines.cuda.compiler import Kernel, cuda
from remapgpu.runtime.jit import helper
from remapgpu.steps.vertical import arithmetic

_THREADS = 256
_ROWS_A_THREAD = 8


def locate(shape: tuple[int, ...], operands: Any, n_levels: int, targets: Any, slots: Any, flags: int) -> None:
    geometry = np.array([(*shape, math.prod(shape)), *(steps for _, steps in operands)], np.int64)
    geometry = constant_beside(targets, geometry)
    arrays = [flat for flat, _ in operands]
    _locator(arrays[0].dtype).launch(
        -(-math.prod(shape) // _THREADS), geometry, *arrays, n_levels, len(slots), targets, slots, flags
    )


def sample(shape: tuple[int, ...], operands: Any, n_levels: int, least_share: Any) -> None:
    (values, steps), (places, place_steps), (result, _) = operands
    rows = -(-shape[2] // _ROWS_A_THREAD)
    n_threads = shape[0] * shape[1] * rows * shape[3]
    _sampler(values.dtype, shares_places=place_steps[2] == 0, huge=n_threads >= 1 << 32).launch(
        *(-(-n_threads // _THREADS), values, places, result, n_threads, rows, *shape[1:]),
        *(*steps, *place_steps[:4], n_levels - 1, least_share),
    )


@helper
def _row(table: Any, n: int) -> Any:
    return table[5 * n], table[5 * n + 1], table[5 * n + 2], table[5 * n + 3], table[5 * n + 4]


@cache
def _locator(dtype: np.dtype) -> Kernel:
    fills = ops.fill_values(dtype)

    def locate(
        geometry: Any,
        field: Any,
        offset: Any,
        scale: Any,
        limits: Any,
        places: Any,
        n_levels: int,
        n_targets: int,
        targets: Any,
        slots: Any,
        flags: int,
    ) -> None:
        """A thread a column. `geometry` has a row for the shape and size, then one for each array's steps."""
        column, shape = np.int64(cuda.blockIdx.x) * _THREADS + cuda.threadIdx.x, _row(geometry, 0)
        if column < shape[4]:
            operands = (
                (field, _row(geometry, 1)),
                (offset, _row(geometry, 2)),
                (scale, _row(geometry, 3)),
                (limits, _row(geometry, 4)),
                (places, _row(geometry, 5)),
            )
            index = arithmetic.unravelled(column, shape)
            arithmetic.locate_column(index, operands, n_levels, n_targets, targets, slots, flags, fills)

    parameters = ["*int64", f"*{dtype}", *["*float64"] * 4, "int64", "int64", "*float64", "*int64", "int64"]
    return Kernel(locate, parameters, _THREADS, dtype)


@cache
def _sampler(dtype: np.dtype, shares_places: bool, huge: bool) -> Kernel:
    # Dividing 32-bit numbers takes a fifth of the instructions.
    real, count = dtype.type, np.uint64 if huge else np.uint32
    nan, fills = real(np.nan), ops.fill_values(dtype)

    def sample(
        values: Any,
        places: Any,
        result: Any,
        n_threads: Any,
        rows: Any,
        length_b: Any,
        length_c: Any,
        length_d: Any,
        step_a: int,
        step_b: int,
        step_c: int,
        step_d: int,
        level_step: int,
        place_a: int,
        place_b: int,
        place_c: int,
        place_d: int,
        last_level: int,
        least_share: Any,
    ) -> None:
        """Neighbouring threads write neighbouring results. Each takes a few along axis c, `rows` apart."""
        thread = np.int64(cuda.blockIdx.x) * _THREADS + cuda.threadIdx.x
        if thread >= n_threads:
            return
        a, b, c, d = arithmetic.unravelled(count(thread), (rows, length_b, rows, length_d))
        a, b, c, d = np.int64(a), np.int64(b), np.int64(c), np.int64(d)
        apart, end = np.int64(rows), np.int64(length_c)
        first, first_place = a * step_a + b * step_b + d * step_d, a * place_a + b * place_b + d * place_d
        nears = cuda.local.array(_ROWS_A_THREAD, real)
        fars = cuda.local.array(_ROWS_A_THREAD, real)
        weights = cuda.local.array(_ROWS_A_THREAD, real)
        # All the loads come before any store, so that they are in flight together.
        for n in range(_ROWS_A_THREAD):
            row = min(c + n * apart, end - 1)
            place = places[first_place if shares_places else first_place + row * place_c]
            near, far, weights[n] = arithmetic.split(place, last_level)
            nears[n] = values[first + row * step_c + near * level_step]
            fars[n] = values[first + row * step_c + far * level_step]
        out = ((a * np.int64(length_b) + b) * end + c) * np.int64(length_d) + d
        for n in range(_ROWS_A_THREAD):
            if ops.is_ordinary(abs(nears[n]) + abs(fars[n]), fills):
                blended = arithmetic.blend(nears[n], fars[n], weights[n])
            else:
                blended = arithmetic.blend_beside_missing(nears[n], fars[n], weights[n], least_share, fills, nan)
            if c + n * apart < end:
                result[out + n * apart * np.int64(length_d)] = blended

    arrays = [f"*{dtype}", "*float64", f"*{dtype}"]
    parameters = [*arrays, "int64", *[count.__name__] * 4, *["int64"] * 9, "int32", dtype.name]
    # More threads at once hide the wait for the places, which come before any value can be loaded.
    resident = 6 if dtype == "float32" and shares_places else 4
    return Kernel(sample, parameters, _THREADS, (dtype, shares_places, huge), resident)
