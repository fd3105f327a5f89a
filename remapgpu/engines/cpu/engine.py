"""Choose tiles and a kernel for arrays in host memory, and spread the work over threads."""

import math
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from remapgpu.engines import ops, tiles
from remapgpu.engines.cpu.kernel import Layout, Variant, specialised
from remapgpu.engines.cpu.lanes import LINE_BYTES, QUAD_BYTES
from remapgpu.engines.tiles import Tiles, TileShape
from remapgpu.runtime import cache, threads
from remapgpu.weights.model import ABSENT, Operation
from remapgpu.weights.recipe import Recipe

_local = threading.local()

# Long runs through memory matter more than fitting the second-level cache: tiles a quarter of this size
# measured 5 to 10% slower, and larger ones no faster.
_TILE_TARGETS = 8192
_TILE_SLOTS = 16384
_TILE_BAND = 32
# A task reuses each tile's weights for this many vectors. More would touch more fresh pages than stay cached.
_VECTORS_A_TASK = 3
# A result larger than this wouldn't stay in the cache, so reading its lines before writing them is wasted.
_STREAMING_BYTES = 8 << 20


@dataclass(frozen=True)
class Plan:
    tiles: Tiles
    shape: TileShape
    operation: Operation
    width: int
    has_spare: bool
    has_void: bool
    line_starts: np.ndarray
    lines: np.ndarray
    n_slots: int
    n_results: int
    n_target: int


def plan(recipe: Recipe, dtype: np.dtype) -> Plan:
    return cache.shared.get(("cpu", recipe.token, dtype), lambda: _build_plan(recipe, dtype))


def _build_plan(recipe: Recipe, dtype: np.dtype) -> Plan:
    weights = recipe.build(dtype)
    stencils = tiles.Stencils.of(weights)
    members = 1 if weights.operation == Operation.PICK else stencils.members(most=4)
    line, quad = LINE_BYTES // dtype.itemsize, QUAD_BYTES // dtype.itemsize
    shape = TileShape(
        members=members,
        max_groups=_TILE_TARGETS // members,
        max_slots=_TILE_SLOTS,
        source_run=quad if weights.n_source >= quad else 1,
        target_run=line if tiles.is_gridded(weights, line) else 1,
        band=_TILE_BAND,
        interleave=1,
    )
    cut = tiles.cut(weights, shape)
    line_starts, lines = _lines_to_prefetch(cut, shape.source_run, line)
    return Plan(
        *(cut, shape, weights.operation, stencils.width, weights.spare is not None),
        has_void=bool(weights.columns.min() == ABSENT),
        line_starts=line_starts,
        lines=lines,
        n_slots=(int(np.diff(cut.source_starts).max()) + 1) * shape.source_run,
        n_target=weights.n_target,
        n_results=int(np.diff(cut.target_starts).max()) * shape.target_run,
    )


def _lines_to_prefetch(cut: Tiles, run: int, line: int) -> tuple[np.ndarray, np.ndarray]:
    """For each tile, columns that between them touch all its cache lines, however a row is aligned."""
    apart = np.diff(cut.sources, prepend=-line, append=-line) != run
    kept = apart[:-1] | apart[1:] | (cut.sources % line == 0)
    return np.concatenate([[0], np.cumsum(kept)])[cut.source_starts], cut.sources[kept]


def apply(plan: Plan, work: Sequence[tuple[np.ndarray, np.ndarray, int]], min_valid: float) -> None:
    """Remap each (source, result, horizontal axis). The arrays may have any strides."""
    # Arrays that lie alike in memory share vectors, so 500 two-dimensional fields cost what 500 levels do.
    alike: dict[tuple[int, int], list[np.ndarray]] = {}
    for source, result, axis in work:
        addresses = _row_addresses(source, result, axis)
        alike.setdefault((source.strides[axis], result.strides[axis]), []).append(addresses)
    for steps, parts in alike.items():
        _apply_to_rows(plan, np.concatenate(parts, axis=1), steps, min_valid)


def _row_addresses(source: np.ndarray, result: np.ndarray, axis: int) -> np.ndarray:
    """Where each row begins in the source and in the result, shaped (2, row)."""
    addresses = np.array([[_address(source)], [_address(result)]])
    for n, length in enumerate(source.shape):
        if n != axis and length > 1:
            steps = np.outer([source.strides[n], result.strides[n]], np.arange(length))
            addresses = (addresses[:, :, None] + steps[:, None, :]).reshape(2, -1)
    return addresses


class _Vectors(NamedTuple):
    length: int
    rows: np.ndarray
    """Row numbers, a whole number of vectors of them. Some are repeated to fill the last vector."""


def _into_vectors(addresses: np.ndarray, size: int) -> _Vectors:
    n_rows = addresses.shape[1]
    adjacent = np.diff(addresses[0]) == size
    levels = n_rows if adjacent.all() else int(adjacent.argmin()) + 1
    if levels * size < QUAD_BYTES or n_rows % levels:
        length = LINE_BYTES // size
        length = 1 if n_rows <= 2 else length // 2 if n_rows <= length // 2 else length
        return _Vectors(length, np.minimum(np.arange(-(-n_rows // length) * length), n_rows - 1))
    # Level-last vectors stay within one field: the last one steps back over levels that are already done.
    length = min(LINE_BYTES // size, 1 << levels.bit_length() - 1)
    within = np.minimum(np.arange(0, levels, length), levels - length)[:, None] + np.arange(length)
    return _Vectors(length, (np.arange(0, n_rows, levels)[:, None] + within.ravel()).ravel())


def _layout(addresses: np.ndarray, length: int, step: int, run: int, size: int) -> Layout:
    if (np.diff(addresses.reshape(-1, length)) == size).all():
        return Layout.LEVEL_LAST
    return Layout.POINT_LAST if step == size and min(run, length) * size >= QUAD_BYTES else Layout.STRIDED


def _apply_to_rows(plan: Plan, addresses: np.ndarray, steps: tuple[int, int], min_valid: float) -> None:
    dtype, shape = plan.tiles.weights.dtype, plan.shape
    length, rows = _into_vectors(addresses, dtype.itemsize)
    source_rows, target_rows = addresses[0, rows], addresses[1, rows]
    writing = _layout(target_rows, length, steps[1], shape.target_run, dtype.itemsize)
    row_bytes = plan.n_target * dtype.itemsize
    aligned = not (row_bytes % LINE_BYTES or (target_rows % LINE_BYTES).any())
    streams = writing == Layout.POINT_LAST and aligned and len(rows) * row_bytes > _STREAMING_BYTES
    kernel = specialised(
        Variant(
            *(dtype.name, plan.operation, plan.width, shape.members, plan.has_spare, length),
            *(shape.source_run, shape.target_run),
            _layout(source_rows, length, steps[0], shape.source_run, dtype.itemsize),
            writing,
            streams,
        )
    )
    least_share = dtype.type(ops.least_valid_share(min_valid))
    vector_bytes = length * dtype.itemsize

    def run(piece: tuple[slice, slice]) -> None:
        slab, span = piece
        stage = _scratch((plan.n_slots + plan.n_results) * vector_bytes)
        kernel(
            *(
                plan.tiles,
                plan.line_starts,
                plan.lines,
                span.start,
                span.stop,
                source_rows[slab],
                steps[0],
                target_rows[slab],
                steps[1],
            ),
            *(stage, stage + plan.n_slots * vector_bytes, plan.has_void, least_share),
        )

    threads.for_each(run, _pieces(plan, len(rows), length))


def empty(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """An array that starts on a cache line. NumPy's start 16 bytes in, which splits every vector store."""
    size = math.prod(shape) * dtype.itemsize
    memory = np.empty(size + LINE_BYTES, np.uint8)
    skip = -_address(memory) % LINE_BYTES
    return memory[skip : skip + size].view(dtype).reshape(shape)


def _address(array: np.ndarray) -> int:
    return int(array.__array_interface__["data"][0])


def _scratch(size: int) -> int:
    """The address of this thread's working memory, which is kept so that it stays mapped and cached."""
    if len(getattr(_local, "scratch", ())) < size:
        _local.scratch = empty((size,), np.dtype(np.uint8))
    return _address(_local.scratch)


def _pieces(plan: Plan, n_rows: int, length: int) -> list[tuple[slice, slice]]:
    """(rows, tiles) for each task."""
    n_tiles = len(plan.tiles.group_starts) - 1
    slabs = threads.spans(n_rows, _VECTORS_A_TASK * length)
    cuts = min(n_tiles, -(-4 * threads.count() // len(slabs)))
    return [(slab, span) for slab in slabs for span in threads.spans(n_tiles, -(-n_tiles // cuts))]
