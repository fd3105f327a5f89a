"""The least and the greatest value of each row of a device array, leaving out what is missing or infinite."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy import int64, uint32

from remapgpu.engines import ops
from remapgpu.engines.cuda.compiler import Kernel, cuda
from remapgpu.engines.cuda.variant import WARP

_THREADS = 128
_IN_FLIGHT = 8
_LEAST_TURNS = 4
_BLOCKS_WANTED = 4000


@cache
def _specialised(dtype: str) -> Kernel:
    real, fills = np.dtype(dtype).type, ops.fill_values(np.dtype(dtype))
    zero, nan, infinity = np.array([0, np.nan, np.inf], dtype)

    def scan(
        source: Any,
        ranges: Any,
        first: int,
        n_source: int,
        n_rows: int,
        levels: int,
        width: int,
        n_spans: int,
        turns: int,
    ) -> None:
        """A block takes `width` neighbouring levels of one field, over a span of its columns."""
        shared = cuda.shared.array((2, _THREADS), real)
        fetched, thread = cuda.local.array(_IN_FLIGHT, real), uint32(cuda.threadIdx.x)
        rest, chunk = divmod(uint32(cuda.blockIdx.x), uint32((levels + width - 1) // width))
        field, span = divmod(rest, uint32(n_spans))
        level, step = min(int64(chunk) * width + thread % uint32(width), levels - 1), _THREADS // width
        column, start = int64(span) * turns * _IN_FLIGHT * step + thread // uint32(width), int64(field) * n_source
        low, high = infinity, -infinity
        for _ in range(turns):
            largest = zero
            for k in range(_IN_FLIGHT):
                fetched[k] = source[(start + min(column + k * step, n_source - 1)) * levels + level]
                largest = max(largest, abs(fetched[k]))
            if not ops.is_ordinary(largest, fills):
                for k in range(_IN_FLIGHT):
                    fetched[k] = ops.where(abs(fetched[k]) < infinity, ops.without_fills(fetched[k], fills, nan), nan)
            for k in range(_IN_FLIGHT):
                low, high = ops.widened(low, high, fetched[k])
            column += _IN_FLIGHT * step
        shared[0, thread], shared[1, thread] = low, high
        cuda.syncthreads()
        if thread < WARP:
            for other in range(thread + WARP, _THREADS, WARP):
                shared[0, thread], shared[1, thread] = (
                    min(shared[0, thread], shared[0, other]),
                    max(shared[1, thread], shared[1, other]),
                )
        cuda.syncthreads()
        if thread < width:
            for other in range(thread, WARP, width):
                low, high = min(low, shared[0, other]), max(high, shared[1, other])
            at = first + (int64(field) * levels + level) * n_spans + span
            ranges[at], ranges[at + int64(n_rows) * n_spans] = -low, high

    return Kernel(scan, [f"*{dtype}", f"*{dtype}", "int64", *["int32"] * 6], _THREADS, dtype)


def of_rows(sources: Sequence[Any], dtype: str, n_source: int, n_rows: int, levels: int) -> Any:
    """(array, 2, row), with the least values negated, for C-ordered arrays of (field, column, levels)."""
    import cupy

    width = min(1 << (levels - 1).bit_length(), WARP)
    all_turns = math.ceil(n_source / (_IN_FLIGHT * _THREADS // width))
    n_strips = n_rows // levels * math.ceil(levels / width)
    n_spans = math.ceil(all_turns / max(all_turns * n_strips // _BLOCKS_WANTED, _LEAST_TURNS))
    ranges = cupy.empty((len(sources), 2, n_rows, n_spans), dtype)
    sizes = n_source, n_rows, levels, width, n_spans, math.ceil(all_turns / n_spans)
    for number, source in enumerate(sources):
        _specialised(dtype).launch(n_strips * n_spans, source, ranges, number * 2 * n_rows * n_spans, *sizes)
    return ranges.max(axis=-1) if n_spans > 1 else ranges
