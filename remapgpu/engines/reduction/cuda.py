"""Wide means on the GPU.

A block of threads takes a span of tiles for 32 rows. It stages each tile in shared memory, and then each warp takes
some of the tile's pieces, with a row for each of its threads. So no thread needs another's sum until a second, small
kernel adds up each target's.
"""

import math
from collections.abc import Sequence
from functools import cache as remembered
from typing import Any

import cupy
import numpy as np

from remapgpu.engines import ops
from remapgpu.engines.arrays import Array, copy_into, device_of, is_on_device, moved_to
from remapgpu.engines.cuda.compiler import Kernel, cuda
from remapgpu.engines.reduction import pieces
from remapgpu.engines.reduction.pieces import BUNDLE, TILE, Cutting, Pieces
from remapgpu.runtime import cache
from remapgpu.runtime.slabs import slabs
from remapgpu.weights.recipe import Recipe

_THREADS = TILE
_STAGE_BYTES_A_COLUMN = 128
_LOADS_IN_FLIGHT = 16
_RESIDENT_BLOCKS = 5
_TILES_A_SPAN = 4
_TERMS_A_PIECE = 64
_MOST_SPANS = 512
_SLAB_BYTES = 1 << 30


def apply(recipe: Recipe, work: Sequence[tuple[Array, Array, int]], min_valid: float) -> None:
    """Each item is a source, its result and the horizontal axis of both. Either may be in host memory."""
    for source, result, axis in work:
        with device_of(source if is_on_device(source) else result):
            most_rows = source.size if is_on_device(source) else _SLAB_BYTES // source.itemsize // recipe.n_source
            for slab in slabs(source.shape[:axis] + source.shape[axis + 1 :], max(most_rows, 1)):
                index = (*slab[:axis], slice(None), *slab[axis:])
                _reduce(recipe, cupy.ascontiguousarray(moved_to("cuda", source[index])), result[index], axis, min_valid)


def _reduce(recipe: Recipe, source: Array, result: Array, axis: int, min_valid: float) -> None:
    dtype, n_source, n_target = source.dtype, recipe.n_source, result.shape[axis]
    n_rows, levels, n_tiles = source.size // n_source, math.prod(source.shape[axis + 1 :]), -(-n_source // TILE)
    rows_a_block = _STAGE_BYTES_A_COLUMN // dtype.itemsize
    cutting = Cutting(max(_TILES_A_SPAN, -(-n_tiles // _MOST_SPANS)), _THREADS // rows_a_block, _TERMS_A_PIECE)
    key = "wide cuda", recipe.token, cutting, cupy.cuda.runtime.getDevice()
    cut, n_sums = cache.shared.get(key, lambda: _on_device(pieces.cut(recipe.build(np.dtype("f8")), cutting)))
    sums = cupy.empty(max(n_sums, 1) * pieces.parts_of_a_sum(dtype) * n_rows, "f8")
    written = result if is_on_device(result) and result.flags.c_contiguous else cupy.empty(result.shape, dtype)
    n_groups, least_share = -(-n_rows // rows_a_block), ops.least_valid_share(min_valid)
    tables = cut.piece_starts, cut.bundle_starts, cut.sums, cut.places, cut.weights
    n_blocks = n_groups * -(-n_tiles // cutting.tiles_a_span)
    _adder(dtype, levels == 1).launch(
        n_blocks, source, sums, *tables, n_source, n_rows, levels, n_groups, cutting.tiles_a_span
    )
    _finisher(dtype).launch(
        -(-n_rows * n_target // _THREADS),
        sums,
        cut.sum_starts,
        cut.zero_weights,
        written,
        n_rows,
        n_target,
        levels,
        least_share,
    )
    copy_into(result, written)


def _on_device(cut: Pieces) -> tuple[Pieces, int]:
    """The tables, with the places of a bundle as one number, and how many running sums they have."""
    moved = Pieces(*map(cupy.asarray, cut._replace(places=cut.places.view(np.uint32))))
    # Other streams will use them.
    cupy.cuda.get_current_stream().synchronize()
    return moved, int(cut.sum_starts[-1])


@remembered
def _adder(dtype: np.dtype, point_last: bool) -> Kernel:
    real, fills, nan, n_parts = dtype.type, ops.fill_values(dtype), dtype.type(np.nan), pieces.parts_of_a_sum(dtype)
    group = _STAGE_BYTES_A_COLUMN // dtype.itemsize
    workers, in_flight = _THREADS // group, min(_LOADS_IN_FLIGHT, group)
    # One more than a tile, so that neither the rows of a column nor the columns of a row share a bank.
    pitch = TILE + 1
    stage_size = group * pitch

    def add(
        source: Any,
        sums: Any,
        piece_starts: Any,
        bundle_starts: Any,
        piece_sums: Any,
        places: Any,
        weights: Any,
        n_source: int,
        n_rows: int,
        levels: int,
        n_groups: int,
        tiles_a_span: int,
    ) -> None:
        stage, loaded = cuda.shared.array(stage_size, real), cuda.local.array(in_flight, real)
        thread: Any = np.int64(np.uint32(cuda.threadIdx.x))
        block: Any = np.int64(np.uint32(cuda.blockIdx.x))
        worker, lane = thread // group, thread % group
        first_row, first_tile = block % n_groups * group, block // n_groups * tiles_a_span
        row = min(first_row + lane, n_rows - 1)
        row_start = row // levels * levels * n_source + row % levels
        for tile in range(first_tile, min(first_tile + tiles_a_span, (n_source + TILE - 1) // TILE)):
            # Neighbouring threads read neighbouring values, which are columns or else levels.
            for turn in range(group // in_flight):
                for n in range(in_flight):
                    item = turn * in_flight + n
                    if point_last:
                        at = min(first_row + item, n_rows - 1) * n_source + min(tile * TILE + thread, n_source - 1)
                    else:
                        at = row_start + min(tile * TILE + item * workers + worker, n_source - 1) * levels
                    loaded[n] = source[at]
                for n in range(in_flight):
                    item, value = turn * in_flight + n, loaded[n]
                    if not ops.is_ordinary(value, fills):
                        value = ops.without_fills(value, fills, nan)
                    stage[
                        np.uint32(item * pitch + thread if point_last else lane * pitch + item * workers + worker)
                    ] = value
            cuda.syncthreads()
            owner = tile * workers + worker
            for piece in range(piece_starts[owner], piece_starts[owner + 1] if first_row + lane < n_rows else 0):
                number = piece_sums[piece]
                at = np.int64(max(number, ~number)) * n_parts * n_rows + row
                so_far = 0.0, 0.0, 0.0, np.inf, -np.inf
                if number >= 0:
                    low, high = (sums[at + 2 * n_rows], sums[at + 3 * n_rows]) if n_parts == 4 else so_far[3:]
                    so_far = sums[at], sums[at + n_rows], 0.0, low, high
                for bundle in range(bundle_starts[piece], bundle_starts[piece + 1]):
                    packed = np.int64(places[bundle])
                    for n in range(BUNDLE):
                        value = stage[np.uint32(lane * pitch + (packed >> 8 * n & 255))]
                        so_far = ops.tally(so_far, np.float64(value), weights[np.int64(bundle) * BUNDLE + n], 0.0)
                sums[at], sums[at + n_rows] = so_far[:2]
                if n_parts == 4:
                    sums[at + 2 * n_rows], sums[at + 3 * n_rows] = so_far[3:]
            cuda.syncthreads()

    parameters = [f"*{dtype.name}", "*float64", *["*int32"] * 3, "*uint32", "*float64", *["int64"] * 5]
    return Kernel(add, parameters, _THREADS, (dtype.name, point_last, in_flight), _RESIDENT_BLOCKS)


@remembered
def _finisher(dtype: np.dtype) -> Kernel:
    n_parts = pieces.parts_of_a_sum(dtype)

    def finish(
        sums: Any,
        sum_starts: Any,
        zero_weights: Any,
        result: Any,
        n_rows: int,
        n_target: int,
        levels: int,
        least_share: float,
    ) -> None:
        thread = np.int64(cuda.blockIdx.x) * _THREADS + cuda.threadIdx.x
        target, row = thread // n_rows, thread % n_rows
        if target < n_target:
            mean = pieces.mean(sums, sum_starts, zero_weights, target, n_parts, row, n_rows, least_share)
            result[(row // levels * n_target + target) * levels + row % levels] = mean

    parameters = ["*float64", "*int32", "*float64", f"*{dtype.name}", "int64", "int64", "int64", "float64"]
    return Kernel(finish, parameters, _THREADS, dtype.name)
