"""The test of `statistics.py` on device arrays. As fifty calls to CuPy, it took longer than remapping a whole file."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import cupy
import numpy as np

from remapgpu.engines import ops
from remapgpu.engines.arrays import Array, working_dtype
from remapgpu.engines.cuda.compiler import Kernel, cuda
from remapgpu.steps.statistics import COLUMNS, TERMS, PolarSample, Summary, is_statistic

_VALUES_A_POLE = 2 * COLUMNS
_PROJECTIONS = TERMS + 2


def are_statistics(pair: Sequence[Array], axis: int, sample: PolarSample) -> Array:
    shape, dtype = pair[0].shape, max(working_dtype(each.dtype) for each in pair)
    east, north = (cupy.ascontiguousarray(each, dtype) for each in pair)
    flags = cupy.empty(shape[:axis] + shape[axis + 1 :], np.uint8)
    sizes = len(sample.columns), shape[axis], math.prod(shape[axis + 1 :])
    _tester(dtype).launch(flags.size, east, north, *sample, flags, *sizes)
    return flags.view(bool)


@cache
def _tester(dtype: np.dtype) -> Kernel:
    def test(
        east: Any, north: Any, columns: Any, projections: Any, flags: Any, n_poles: int, n_source: int, levels: int
    ) -> None:
        """A block takes one row, with a thread for each value round a pole."""
        seen, fitted = cuda.shared.array((2, _VALUES_A_POLE), np.float64), cuda.shared.array(_PROJECTIONS, np.float64)
        has_gap, row, thread = cuda.shared.array(2, np.int32), np.int64(cuda.blockIdx.x), np.int64(cuda.threadIdx.x)
        if thread < 2:
            has_gap[thread] = 0
        cuda.syncthreads()
        for pole in range(n_poles):
            at = (row // levels * n_source + columns[pole * COLUMNS + thread % COLUMNS]) * levels + row % levels
            seen[pole, thread] = east[at] if thread < COLUMNS else north[at]
            if not abs(seen[pole, thread]) < ops.LEAST_FILL:
                cuda.atomic.max(has_gap, pole, 1)
        cuda.syncthreads()
        for pole in range(n_poles):
            if has_gap[pole]:
                seen[pole, thread] = 0
        cuda.syncthreads()

        if thread < _PROJECTIONS:
            fitted[thread] = 0
            for pole in range(n_poles):
                projected, first = 0.0, (pole * _PROJECTIONS + thread) * _VALUES_A_POLE
                for n in range(_VALUES_A_POLE):
                    projected += seen[pole, n] * projections[first + n]
                fitted[thread] += projected * projected
        cuda.syncthreads()

        if thread == 0:
            squares = by_fit = north_sum = north_squares = 0.0
            east_peak, north_peak, trough = -np.inf, -np.inf, np.inf
            for pole in range(n_poles):
                for n in range(COLUMNS):
                    eastward, northward = seen[pole, n], seen[pole, COLUMNS + n]
                    squares += eastward * eastward + northward * northward
                    north_sum += northward
                    north_squares += northward * northward
                    east_peak, north_peak = max(east_peak, eastward), max(north_peak, northward)
                    trough = min(trough, eastward, northward)
            for term in range(TERMS):
                by_fit += fitted[term]
            by_constants, constants = fitted[TERMS - 2] + fitted[TERMS - 1], fitted[TERMS] + fitted[TERMS + 1]
            whole_poles = n_poles - has_gap[0] - has_gap[1]
            summary = Summary(
                squares, by_fit, by_constants, constants, north_sum, north_squares, whole_poles,
                east_peak, north_peak, trough,
            )  # fmt: skip
            flags[row] = is_statistic(summary, n_poles)

    parameters = [f"*{dtype}", f"*{dtype}", "*int64", "*float64", "*uint8", *["int64"] * 3]
    return Kernel(test, parameters, _VALUES_A_POLE, dtype)
