"""The two loops over points, on the CPU's threads."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from remapgpu.engines import ops
from remapgpu.engines.cpu.pointers import pointers
from remapgpu.runtime import threads
from remapgpu.runtime.jit import kernel
from remapgpu.steps.tracks import arithmetic


def locate(stencils: Any, arrays: Any, steps: Any, targets: Any, n_levels: int, flags: int, places: Any) -> None:
    loop = _locator(arrays[0].dtype)
    threads.for_spans(
        lambda span: loop(span.start, span.stop, stencils, arrays, steps, targets, n_levels, flags, places),
        len(targets),
    )


def weigh(stencils: Any, weights: Any, fields: Any, steps: Any, places: Any, numbers: Any, results: Any) -> None:
    """`numbers` are the last level, the flags and the least valid share."""
    loop = _weigher(fields[0].dtype)
    threads.for_spans(
        lambda span: loop(span.start, span.stop, stencils, weights, fields, steps, places, numbers, results),
        len(results),
    )


@cache
def _locator(dtype: np.dtype) -> Callable[..., None]:
    fills = ops.fill_values(dtype)

    def locate_points(
        first: int,
        end: int,
        stencils: Any,
        arrays: Any,
        steps: Any,
        targets: Any,
        n_levels: int,
        flags: int,
        places: Any,
    ) -> None:
        tables, terms, strides, found = pointers(stencils), pointers(arrays), pointers(steps), pointers(places)
        for point in range(first, end):
            arithmetic.locate_point(point, tables, terms, strides, targets[point], n_levels, flags, found, fills)

    return kernel(locate_points, dtype)


@cache
def _weigher(dtype: np.dtype) -> Callable[..., None]:
    fills = ops.fill_values(dtype)

    def weigh_points(
        first: int,
        end: int,
        stencils: Any,
        weights: Any,
        fields: Any,
        steps: Any,
        places: Any,
        numbers: Any,
        results: Any,
    ) -> None:
        last_level, flags, least_share = numbers
        tables, factors, values = pointers(stencils), pointers(weights), pointers(fields)
        strides, found = pointers(steps), pointers(places)
        for point in range(first, end):
            results[point] = arithmetic.weigh_point(
                point, tables, factors, values, strides, found, last_level, flags, (least_share, fills)
            )

    return kernel(weigh_points, dtype)
