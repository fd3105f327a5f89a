"""The two loops over points on the GPU, with a thread for each point. Both are queued on the caller's stream."""

from functools import cache
from typing import Any

import numpy as np

from remapgpu.engines import ops
from remapgpu.engines.cuda.compiler import Kernel, cuda
from remapgpu.steps.tracks import arithmetic

_THREADS = 128
_STENCILS = ["*int64", "*int64", "*int32"]


def locate(stencils: Any, arrays: Any, steps: Any, targets: Any, n_levels: int, flags: int, places: Any) -> None:
    n_blocks = -(-len(targets) // _THREADS)
    _locator(arrays[0].dtype).launch(
        n_blocks, *stencils, *arrays, steps, targets, places, len(targets), n_levels, flags
    )


def weigh(stencils: Any, weights: Any, fields: Any, steps: Any, places: Any, numbers: Any, results: Any) -> None:
    """`numbers` are the last level, the flags and the least valid share."""
    n_blocks = -(-len(results) // _THREADS)
    _weigher(fields[0].dtype).launch(
        n_blocks, *stencils, *weights, *fields, steps, places, results, len(results), *numbers
    )


@cache
def _locator(dtype: np.dtype) -> Kernel:
    fills = ops.fill_values(dtype)

    def locate_points(
        entry_starts: Any,
        column_starts: Any,
        columns: Any,
        field: Any,
        offset: Any,
        scale: Any,
        limits: Any,
        steps: Any,
        targets: Any,
        places: Any,
        n_points: int,
        n_levels: int,
        flags: int,
    ) -> None:
        point = np.int64(cuda.blockIdx.x) * _THREADS + cuda.threadIdx.x
        if point < n_points:
            stencils, arrays = (entry_starts, column_starts, columns), (field, offset, scale, limits)
            arithmetic.locate_point(point, stencils, arrays, steps, targets[point], n_levels, flags, places, fills)

    arrays = [f"*{dtype.name}", "*float64", "*float64", "*float64", "*int64", "*float64", "*float64"]
    return Kernel(locate_points, [*_STENCILS, *arrays, "int64", "int64", "int64"], _THREADS, dtype.name)


@cache
def _weigher(dtype: np.dtype) -> Kernel:
    fills = ops.fill_values(dtype)

    def weigh_points(
        entry_starts: Any,
        column_starts: Any,
        columns: Any,
        usual: Any,
        fallback_places: Any,
        fallback: Any,
        east: Any,
        north: Any,
        east_shares: Any,
        north_shares: Any,
        steps: Any,
        places: Any,
        results: Any,
        n_points: int,
        last_level: int,
        flags: int,
        least_share: float,
    ) -> None:
        point = np.int64(cuda.blockIdx.x) * _THREADS + cuda.threadIdx.x
        if point < n_points:
            stencils, weights = (entry_starts, column_starts, columns), (usual, fallback_places, fallback)
            fields = east, north, east_shares, north_shares
            results[point] = arithmetic.weigh_point(
                point, stencils, weights, fields, steps, places, last_level, flags, (least_share, fills)
            )

    weights = ["*float64", "*uint8", "*float64"]
    fields = [f"*{dtype.name}", f"*{dtype.name}", "*float64", "*float64"]
    others = ["*int64", "*float64", "*float64", "int64", "int64", "int64", "float64"]
    return Kernel(weigh_points, [*_STENCILS, *weights, *fields, *others], _THREADS, dtype.name)
