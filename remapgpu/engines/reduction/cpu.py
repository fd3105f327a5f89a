"""Wide means on the CPU. A SIMD vector holds one column of 16 rows, or of 8 in double precision."""

from collections.abc import Callable, Sequence
from functools import cache as remembered
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from remapgpu.engines import ops
from remapgpu.engines.cpu import lanes
from remapgpu.engines.cpu.lanes import LINE_BYTES, QUAD_BYTES
from remapgpu.engines.cpu.pointers import pointers
from remapgpu.engines.reduction import pieces
from remapgpu.engines.reduction.pieces import BUNDLE, TILE, Cutting, Pieces
from remapgpu.runtime import cache, threads
from remapgpu.runtime.jit import helper, kernel
from remapgpu.weights.recipe import Recipe

# With fewer tiles in a task, threads would queue for the GIL.
_TILES_A_TASK = 512
_MOST_SPANS = 16
_TILES_AHEAD = 1
_VECTORS_A_GROUP = 8


def apply(recipe: Recipe, work: Sequence[tuple[np.ndarray, np.ndarray, int]], min_valid: float) -> None:
    """Each item is a source, its result and the horizontal axis of both. They are of one type, with any strides."""
    n_tiles = -(-recipe.n_source // TILE)
    cutting = Cutting(max(-(-n_tiles // _MOST_SPANS), _TILES_A_TASK), workers=1, terms_a_piece=2 * TILE)
    cut = cache.shared.get(("wide", recipe.token), lambda: pieces.cut(recipe.build(np.dtype("f8")), cutting))
    rows: dict[tuple[int, int], list[np.ndarray]] = {}
    for source, result, axis in work:
        addresses = np.stack([_row_addresses(source, axis), _row_addresses(result, axis)])
        rows.setdefault((source.strides[axis], result.strides[axis]), []).append(addresses)
    for steps, alike in rows.items():
        _run(recipe, cut, cutting, np.concatenate(alike, axis=1), steps, work[0][0].dtype, min_valid)


def _row_addresses(array: np.ndarray, axis: int) -> np.ndarray:
    addresses = np.array([array.__array_interface__["data"][0]], np.int64)
    for n, (length, stride) in enumerate(zip(array.shape, array.strides, strict=True)):
        if n != axis and length > 1:
            addresses = (addresses[:, None] + np.arange(length) * stride).ravel()
    return addresses


def _run(
    recipe: Recipe,
    cut: Pieces,
    cutting: Cutting,
    addresses: np.ndarray,
    steps: tuple[int, int],
    dtype: np.dtype,
    min_valid: float,
) -> None:
    """`addresses` says where each row begins, in the sources and in the results, and `steps` are their strides."""
    add, finish, width = *_kernels(dtype), LINE_BYTES // dtype.itemsize
    groups = _groups(addresses[0], dtype.itemsize, width)
    n_tiles, sum_size = len(cut.piece_starts) - 1, int(cut.sum_starts[-1]) * pieces.parts_of_a_sum(dtype) * width
    spans, least_share = threads.spans(n_tiles, cutting.tiles_a_span), ops.least_valid_share(min_valid)
    # A few groups are taken in turn, with their spans shared among the threads.
    is_few = len(groups) < min(2 * threads.count(), len(spans))

    def run_groups(some: slice) -> None:
        for rows in groups[some]:
            (sources, results), sums = np.ascontiguousarray(addresses[:, rows]), np.empty((len(rows), sum_size))
            threads.for_each(
                lambda span: add(cut, span.start, span.stop, sources, steps[0], recipe.n_source, sums),  # noqa: B023
                spans if is_few else [slice(0, n_tiles)],
            )
            finish(cut, sums, results, steps[1], least_share)

    threads.for_spans(
        run_groups, len(groups), len(groups) if is_few else max(_TILES_A_TASK // n_tiles // len(groups[0]), 1)
    )


def _groups(addresses: np.ndarray, size: int, width: int) -> list[np.ndarray]:
    """The numbers of the rows that go through the tiles together, as (vector, lane).

    Levels that are neighbours in memory share cache lines, so they stay together. Their last vector overlaps the one
    before it. Other rows go a vector at a time, and the last is filled up with copies of the last row.
    """
    ends = np.append(np.flatnonzero(np.diff(addresses) != size) + 1, len(addresses))
    starts = np.append(0, ends[:-1])
    if (ends - starts).min() < width:
        rows = np.minimum(np.arange(-(-len(addresses) // width) * width), len(addresses) - 1)
        return list(rows.reshape(-1, 1, width))
    groups = []
    for start, end in zip(starts, ends, strict=True):
        vectors = np.minimum(np.arange(start, end, width), end - width)[:, None] + np.arange(width)
        groups += [vectors[span] for span in threads.spans(len(vectors), _VECTORS_A_GROUP)]
    return groups


@intrinsic
def _doubled(typing: Any, vector: lanes.Lanes) -> Any:
    """The same numbers in double precision."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        wanted = ir.VectorType(ir.DoubleType(), vector.count)
        return args[0] if args[0].type == wanted else builder.fpext(args[0], wanted)

    return lanes.Lanes(types.float64, vector.count)(vector), generate


@helper
def _staged(address: int, vector: Any, fills: Any, nan: Any) -> bool:
    """Put one column of the rows on the stage. True if any of its values may be missing."""
    has_gaps = not lanes.every(ops.is_ordinary(vector, fills))
    lanes.store(address, _doubled(ops.without_fills(vector, fills, nan) if has_gaps else vector))
    return has_gaps


@helper
def _added(so_far: Any, value: Any, weight: float) -> Any:
    """`ops.tally` for a value that is known to be there, whose weight is counted elsewhere."""
    low, high = ops.widened(so_far[3], so_far[4], value)
    return so_far[0] + weight * value, so_far[1], so_far[2], low, high


@remembered
def _kernels(dtype: np.dtype) -> tuple[Callable[..., None], Callable[..., None]]:
    real, size, n_parts = dtype.type, dtype.itemsize, pieces.parts_of_a_sum(dtype)
    width, quad, fills, nan = LINE_BYTES // size, QUAD_BYTES // size, ops.fill_values(dtype), dtype.type(np.nan)
    slot, lines_a_row = 8 * width, np.uint64(TILE // width)

    @helper
    def stage_tile(stage: int, rows: int, first: int, count: int, step: int, spare: int) -> bool:
        """Stage `count` columns from the `first` on, of the rows in the table at `rows`. True if any may be missing."""
        like, has_gaps, done = lanes.splat(real(0), width), False, 0
        start, are_neighbours = lanes.load(rows, first), step != size
        for row in range(width):
            are_neighbours &= lanes.load(rows + 8 * row, first) == start + row * size
        if step == size:
            done = count - count % quad
            for column in range(0, done, quad):
                # Each turn asks for as much of the next tile as it takes of this one, a row at a time.
                for n in range(quad):
                    line = np.uint64(column + n)
                    ahead = (first + _TILES_AHEAD * TILE) * size + np.int64(line % lines_a_row) * LINE_BYTES
                    lanes.prefetch(lanes.load(rows + 8 * np.int64(line // lines_a_row), first) + ahead)
                vectors = lanes.transposed(rows, (first + column) * size, like)
                for n in range(quad):
                    has_gaps |= _staged(stage + (column + n) * slot, vectors[n], fills, nan)
        elif are_neighbours:
            done = count
            for column in range(count):
                at = start + (first + column) * step
                lanes.prefetch(at + _TILES_AHEAD * TILE * step)
                has_gaps |= _staged(stage + column * slot, lanes.load(at, like), fills, nan)
        for column in range(done, count):
            for row in range(width):
                at = lanes.load(rows + 8 * row, first) + (first + column) * step
                lanes.store(spare + row * size, lanes.load(at, real(0)))
            has_gaps |= _staged(stage + column * slot, lanes.load(spare, like), fills, nan)
        return has_gaps

    @helper
    def add_piece(tables: Any, piece: int, stage: int, has_gaps: bool, sums: int) -> None:
        numbers, bundle_starts, places, weights, piece_weights = tables
        zero, number = lanes.splat(0.0, width), numbers[piece]
        at = sums + max(number, ~number) * n_parts * slot
        even = odd = zero, zero, zero, zero + np.inf, zero - np.inf
        terms = range(np.uint64(BUNDLE * bundle_starts[piece]), np.uint64(BUNDLE * bundle_starts[piece + 1]))
        # Two sums take turns, so that one addition need not wait for the last.
        if has_gaps:
            for term in terms:
                value = lanes.load(stage + places[term] * slot, zero)
                even, odd = odd, ops.tally(even, value, weights[term], zero)
        else:
            for term in terms:
                value = lanes.load(stage + places[term] * slot, zero)
                even, odd = odd, _added(even, value, weights[term])
        total, valid = even[0] + odd[0], even[1] + odd[1] + (0.0 if has_gaps else piece_weights[piece])
        low, high = min(even[3], odd[3]), max(even[4], odd[4])
        if number >= 0:
            total, valid = total + lanes.load(at, zero), valid + lanes.load(at + slot, zero)
            if n_parts == 4:
                low, high = min(low, lanes.load(at + 2 * slot, zero)), max(high, lanes.load(at + 3 * slot, zero))
        lanes.store(at, total)
        lanes.store(at + slot, valid)
        if n_parts == 4:
            lanes.store(at + 2 * slot, low)
            lanes.store(at + 3 * slot, high)

    def add(cut: Any, first: int, end: int, rows: np.ndarray, step: int, n_source: int, sums: np.ndarray) -> None:
        """Add the tiles from `first` to `end` to the running sums of each vector of rows."""
        room, spare = np.empty((TILE + 1) * width), np.empty(width, real)
        stage = (np.int64(room.ctypes.data) + LINE_BYTES - 1) // LINE_BYTES * LINE_BYTES
        tables = pointers((cut.sums, cut.bundle_starts, cut.places, cut.weights, cut.piece_weights))
        for tile in range(first, end):
            for vector in range(len(rows) if cut.piece_starts[tile] < cut.piece_starts[tile + 1] else 0):
                count = min(TILE, n_source - tile * TILE)
                table, own_sums = (
                    np.int64(rows.ctypes.data) + vector * rows.strides[0],
                    np.int64(sums.ctypes.data) + vector * sums.strides[0],
                )
                has_gaps = stage_tile(stage, table, tile * TILE, count, step, np.int64(spare.ctypes.data))
                for piece in range(cut.piece_starts[tile], cut.piece_starts[tile + 1]):
                    add_piece(tables, piece, stage, has_gaps, own_sums)
        # Numba frees an array after its last mention.
        room[0] = spare[0] = 0

    def finish(cut: Any, sums: np.ndarray, rows: np.ndarray, step: int, least_share: float) -> None:
        starts, zero_weights = pointers(cut.sum_starts), pointers(cut.zero_weights)
        for vector in range(len(rows)):
            own = pointers(sums[vector])
            for row in range(width):
                for target in range(len(cut.zero_weights)):
                    mean = pieces.mean(own, starts, zero_weights, target, n_parts, row, width, least_share)
                    lanes.store(rows[vector, row] + target * step, real(mean))

    return kernel(add, dtype), kernel(finish, dtype)
