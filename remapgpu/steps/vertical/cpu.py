"""The two steps on host arrays."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from remapgpu.engines import ops
from remapgpu.engines.cpu.lanes import every, load, prefetch, splat, store
from remapgpu.runtime import threads
from remapgpu.runtime.jit import helper, kernel
from remapgpu.steps.vertical import arithmetic, windows

_COLUMNS_A_TASK = 4096
_VALUES_A_TASK = 1 << 18
# The levels and weights of a run stay in the first-level cache.
_RUN = 1024
_ROWS_ALIKE = 48


def locate(
    shape: tuple[int, ...], operands: Any, n_levels: int, targets: np.ndarray, slots: np.ndarray, flags: int
) -> None:
    loop, operands = _locator(operands[0][0].dtype.name), _read_only_inputs(operands)
    threads.for_spans(
        lambda span: loop(span.start, span.stop, shape, operands, n_levels, targets, slots, flags),
        math.prod(shape),
        _COLUMNS_A_TASK,
    )


def sample(shape: tuple[int, ...], operands: Any, n_levels: int, least_share: Any) -> None:
    (values, steps), *_ = operands
    operands, levels_last = _read_only_inputs(operands), steps[3] == 0
    loop = (_level_last_sampler if levels_last else _point_last_sampler)(values.dtype.name)

    def run(rows: slice) -> None:
        tables, numbers = np.empty((2, _RUN), np.int32), np.zeros((1 if levels_last else 3, _RUN), values.dtype)
        loop(rows.start, rows.stop, shape, *operands, n_levels - 1, least_share, *tables, *numbers)

    threads.for_spans(run, math.prod(shape[:3]), max(_VALUES_A_TASK // shape[3], 1))


def _read_only_inputs(operands: Any) -> Any:
    """Numba would compile again for each mix of writable and read-only arrays."""
    for flat, _ in operands[:-1]:
        flat.flags.writeable = False
    return operands


@cache
def _locator(dtype: str) -> Callable[..., None]:
    fills = ops.fill_values(np.dtype(dtype))

    def locate(
        first: int, end: int, shape: Any, operands: Any, n_levels: int, targets: Any, slots: Any, flags: int
    ) -> None:
        for column in range(first, end):
            index = arithmetic.unravelled(column, shape)
            arithmetic.locate_column(index, operands, n_levels, len(slots), targets, slots, flags, fills)

    return kernel(locate, dtype)


@helper
def _address(array: np.ndarray, index: int) -> Any:
    return np.int64(array.ctypes.data) + index * array.itemsize


@helper
def _split_run(places: np.ndarray, step: int, count: int, last_level: int, nears: Any, fars: Any, weights: Any) -> None:
    # Apart, the first two loops are vectorised.
    if step == 0:
        parts = arithmetic.split(places[0], last_level)
        for n in range(count):
            nears[n], fars[n], weights[n] = parts
    elif step == 1:
        for n in range(count):
            nears[n], fars[n], weights[n] = arithmetic.split(places[n], last_level)
    else:
        for n in range(count):
            nears[n], fars[n], weights[n] = arithmetic.split(places[n * step], last_level)


@helper
def _window_for(wanted: Any, last_level: int, span: int) -> Any:
    """The level from which `span` levels hold all that is `wanted`, or a negative number."""
    low: Any = min(np.int64(windows.least(wanted)), last_level + 1 - span)
    return low if windows.greatest(wanted) < low + span else -1


@helper
def _from_windows(column: int, low: int, wanted: Any, vector: Any, size: int, two: bool) -> Any:
    values = windows.permuted(load(column + low * size, vector), low, wanted)
    if not two:
        return values
    middle = low + windows.VECTOR_BYTES // size
    upper = windows.permuted(load(column + middle * size, vector), low, wanted)
    return windows.if_reached(middle, wanted, upper, values)


@helper
def _blend_columns(columns: Any, lows: Any, wanted: Any, weight: Any, size: int, two: bool) -> Any:
    """The usual level-last case, where one load or two hold the levels. Its loop has no branch and no mask.

    Gives the sum of the magnitudes, which shows whether any were missing.
    """
    column, out, count, strides, share = columns
    seen = abs(weight)
    for _ in range(count):
        # Each pass over these columns fetches its share of the next ones.
        prefetch(column + _ROWS_ALIKE * strides[0] + share)
        prefetch(out + _ROWS_ALIKE * strides[1])
        one = _from_windows(column, lows[0], wanted[0], weight, size, two)
        other = _from_windows(column, lows[1], wanted[1], weight, size, two)
        store(out, arithmetic.blend(one, other, weight))
        seen = seen + (abs(one) + abs(other))
        column, out = column + strides[0], out + strides[1]
    return seen


@helper
def _from_column(column: int, low: int, high: int, last: int, wanted: Any, vector: Any, width: int, size: int) -> Any:
    one = other = vector
    for level in range(low, high + 1, width):
        window = windows.load_first(column + level * size, last + 1 - level, vector)
        one = windows.if_reached(level, wanted[0], windows.permuted(window, low, wanted[0]), one)
        other = windows.if_reached(level, wanted[1], windows.permuted(window, low, wanted[1]), other)
    return one, other


@cache
def _point_last_sampler(dtype: str) -> Callable[..., None]:
    fills, nan = ops.fill_values(np.dtype(dtype)), np.dtype(dtype).type(np.nan)

    def sample(
        first_row: int,
        end_row: int,
        shape: Any,
        source: Any,
        located: Any,
        target: Any,
        last_level: int,
        least_share: Any,
        nears: np.ndarray,
        fars: np.ndarray,
        weights: np.ndarray,
        ones: np.ndarray,
        others: np.ndarray,
    ) -> None:
        """A row runs over columns. Its values are fetched in a loop with no branch, so many loads are in flight."""
        (values, steps), (places, place_steps), (result, _) = source, located, target
        for start in range(0, shape[3], _RUN):
            count = min(shape[3] - start, _RUN)
            for row in range(first_row, end_row):
                a, b, c, _ = arithmetic.unravelled(row * shape[3], shape)
                at = arithmetic.offset((a, b, c, start), place_steps)
                _split_run(places[at:], place_steps[3], count, last_level, nears, fars, weights)
                first, out = arithmetic.offset((a, b, c, start), steps), result[row * shape[3] + start :]
                for n in range(count):
                    ones[n] = values[np.uint64(first + n * steps[3] + nears[n] * steps[4])]
                    others[n] = values[np.uint64(first + n * steps[3] + fars[n] * steps[4])]
                is_complete = True
                for n in range(count):
                    out[n] = arithmetic.blend(ones[n], others[n], weights[n])
                    is_complete &= ops.is_ordinary(abs(ones[n]) + abs(others[n]), fills)
                for n in range(0 if is_complete else count):
                    out[n] = arithmetic.blend_beside_missing(ones[n], others[n], weights[n], least_share, fills, nan)

    return kernel(sample, dtype)


@cache
def _level_last_sampler(dtype: str) -> Callable[..., None]:
    zero, nan = np.array([0, np.nan], dtype)
    fills, size = ops.fill_values(np.dtype(dtype)), np.dtype(dtype).itemsize
    width, span = windows.VECTOR_BYTES // size, 2 * windows.VECTOR_BYTES // size

    def sample(
        first_row: int,
        end_row: int,
        shape: Any,
        source: Any,
        located: Any,
        target: Any,
        last_level: int,
        least_share: Any,
        nears: np.ndarray,
        fars: np.ndarray,
        weights: np.ndarray,
    ) -> None:
        """A row runs over the targets of one column."""
        (values, steps), (places, place_steps), (result, _) = source, located, target
        vector, table = splat(zero, width), splat(np.int32(0), width)
        for start in range(0, shape[3], _RUN):
            count, row = min(shape[3] - start, _RUN), first_row
            # Masked stores are slow on some processors, so the last vector steps back instead.
            last_vector = max(count - width, 0)
            while row < end_row:
                a, b, c, _ = arithmetic.unravelled(row * shape[3], shape)
                # Rows that share their places, as on reference heights, split them once.
                alike = min(shape[2] - c, end_row - row, _ROWS_ALIKE) if place_steps[2] == 0 else 1
                at = arithmetic.offset((a, b, c, start), place_steps)
                _split_run(places[at:], place_steps[3], count, last_level, nears, fars, weights)
                for n in range(count, width):
                    nears[n] = fars[n] = nears[0]
                first = arithmetic.offset((a, b, c, start), steps)
                for due in range(0, count, width):
                    n = min(due, last_vector)
                    wanted = load(_address(nears, n), table), load(_address(fars, n), table)
                    weight, column = load(_address(weights, n), vector), _address(values, first)
                    out = _address(result, row * shape[3] + start + n)
                    strides, share = (steps[2] * size, shape[3] * size), n * (last_level + 1) // count * size
                    if count >= width:
                        columns, seen = (column, out, alike, strides, share), splat(nan, width)
                        lows = _window_for(wanted[0], last_level, width), _window_for(wanted[1], last_level, width)
                        if min(lows) >= 0:
                            seen = _blend_columns(columns, lows, wanted, weight, size, False)
                        else:
                            lows = _window_for(wanted[0], last_level, span), _window_for(wanted[1], last_level, span)
                            if min(lows) >= 0:
                                seen = _blend_columns(columns, lows, wanted, weight, size, True)
                        if every(ops.is_ordinary(seen, fills)):
                            continue
                    low: Any = np.int64(min(windows.least(wanted[0]), windows.least(wanted[1])))
                    high: Any = np.int64(max(windows.greatest(wanted[0]), windows.greatest(wanted[1])))
                    for _ in range(alike):
                        one, other = _from_column(column, low, high, last_level, wanted, vector, width, size)
                        if every(ops.is_ordinary(abs(one) + abs(other), fills)):
                            blended = arithmetic.blend(one, other, weight)
                        else:
                            blended = arithmetic.blend_beside_missing(one, other, weight, least_share, fills, nan)
                        if count >= width:
                            store(out, blended)
                        else:
                            windows.store_first(out, count, blended)
                        column, out = column + strides[0], out + strides[1]
                row += alike

    return kernel(sample, dtype, "level-last")
