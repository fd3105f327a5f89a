"""Choose tiles and a kernel for arrays in host memory, and spread the work over threads."""

import math
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from llvmlite.binding import get_host_cpu_name

from remapgpu.engines import ops, tiles
from remapgpu.engines.cpu.kernel import Layout, Smoothing, Variant, specialised
from remapgpu.engines.cpu.lanes import LINE_BYTES, QUAD_BYTES
from remapgpu.engines.cpu.moves import BURST_BYTES
from remapgpu.engines.pairs import Pair
from remapgpu.engines.smooth import tiles as smooth_tiles
from remapgpu.engines.smooth.cpu import row_ranges
from remapgpu.engines.smooth.walk import Limits
from remapgpu.engines.tiles import Tiles, TileShape
from remapgpu.runtime import cache, threads
from remapgpu.weights.model import ABSENT, Operation, Weights
from remapgpu.weights.recipe import Recipe

# (Targets, rows of the target grid) in a tile. A tile should stay in the second-level cache, and one of a level-last
# array while all its levels are done. Zen's third-level cache is fast enough that long runs through memory matter
# more, where targets are taken in order: on Zen 3 the large tile gains 5%, and on Sapphire Rapids it loses 25%.
_RAGGED_TILE, _LEVEL_LAST_TILE = (1024, 16), (384, 6)
_ORDERLY_TILE = (8192, 32) if get_host_cpu_name().startswith("znver") else (2048, 16)
# A tile with a reconstruction gains by being large, since the cells on its rim are fitted twice.
_SMOOTH_SLOTS, _SMOOTH_LEVEL_LAST_SLOTS = 8192, 2048
_MOST_TIMES_STAGED, _THIN_BAND, _THIN_BAND_SLOTS = 3, 2, 8192
# A task reuses each tile's weights for about this many rows. More would touch more fresh pages than stay cached.
_ROWS_A_TASK = 48
# With fewer, threads queue for the GIL: one small field took twice as long on 16 as on two.
_VALUES_A_TASK = 1 << 17
# A result larger than this wouldn't stay in the cache, so reading its lines before writing them is wasted.
_STREAMING_BYTES = 8 << 20
_SPLIT_TARGETS = 1 << 15
_HUGE_PAGE_BYTES = 2 << 20

_local = threading.local()


@dataclass(frozen=True)
class _Plan:
    tiles: Tiles
    shape: TileShape
    operation: Operation
    width: int
    has_fallback: bool
    has_void: bool
    line_starts: np.ndarray
    lines: np.ndarray
    n_slots: int
    n_results: int
    n_source: int
    n_target: int
    smoothing: Smoothing | None


class _Rows(NamedTuple):
    addresses: np.ndarray
    """Where each row begins, shaped (source or result, side of a pair, row)."""
    steps: tuple[int, int]
    """Between the columns of a source and of a result, in bytes."""
    dtype: np.dtype
    pair: Pair | None = None


def apply(recipe: Recipe, work: Sequence[tuple[np.ndarray, np.ndarray, int]], min_valid: float) -> None:
    """Remap each (source, result, horizontal axis). The arrays have one dtype, and may have any strides."""
    for steps, addresses in rows_by_steps(work).items():
        _apply_to_rows(recipe, _Rows(addresses[:, None], steps, work[0][0].dtype), min_valid)


def rows_by_steps(work: Sequence[tuple[np.ndarray, np.ndarray, int]]) -> dict[tuple[int, int], np.ndarray]:
    """Where each row begins, shaped (source or result, row), by the bytes between the columns of each of those.

    Arrays that lie alike in memory share vectors, so 500 two-dimensional fields cost what 500 levels do.
    """
    alike: dict[tuple[int, int], list[np.ndarray]] = {}
    for source, result, axis in work:
        addresses = _row_addresses(source, result, axis)
        alike.setdefault((source.strides[axis], result.strides[axis]), []).append(addresses)
    return {steps: np.concatenate(parts, axis=1) for steps, parts in alike.items()}


def apply_to_pair(recipe: Recipe, pair: Pair, min_valid: float) -> None:
    """Its arrays have the same strides. The mixing is done in each tile, and never reaches memory."""
    sides = [_row_addresses(*each, pair.axis) for each in zip(pair.arrays, pair.outs, strict=True)]
    steps = pair.arrays[0].strides[pair.axis], pair.outs[0].strides[pair.axis]
    _apply_to_rows(recipe, _Rows(np.stack(sides, axis=1), steps, pair.forward.dtype, pair), min_valid)


def empty(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """An array that starts on a cache line. NumPy's start 16 bytes in, which splits every vector store.

    A large one lies on whole huge pages. The small pages at its ends would take as long to fault in as 20 MB of those.
    """
    size = math.prod(shape) * dtype.itemsize
    unit = _HUGE_PAGE_BYTES if size >= 4 * _HUGE_PAGE_BYTES else LINE_BYTES
    memory = np.empty(size + -size % unit + unit, np.uint8)
    skip = -_address(memory) % unit
    return memory[skip : skip + size].view(dtype).reshape(shape)


def _plan(recipe: Recipe, dtype: np.dtype, level_last: bool) -> _Plan:
    return cache.shared.get(("cpu", recipe.token, dtype, level_last), lambda: _build_plan(recipe, dtype, level_last))


def _build_plan(recipe: Recipe, dtype: np.dtype, level_last: bool) -> _Plan:
    weights = recipe.build(dtype)
    stencils, smooths = tiles.Stencils.of(weights), weights.reconstruction is not None
    members = 1 if weights.operation == Operation.PICK or smooths else stencils.members(most=4)
    line, quad = LINE_BYTES // dtype.itemsize, QUAD_BYTES // dtype.itemsize
    width = 0 if smooths else stencils.width
    is_ragged = members == 1 and not width
    in_step = _in_step(weights.operation, members, is_ragged)
    n_targets, band = _LEVEL_LAST_TILE if level_last else _RAGGED_TILE if is_ragged else _ORDERLY_TILE
    max_slots = 2 * n_targets
    if smooths:
        max_slots = _SMOOTH_LEVEL_LAST_SLOTS if level_last else _SMOOTH_SLOTS
        band = math.ceil(0.7 * math.sqrt(smooth_tiles.likely_targets(weights, max_slots, Limits())))
        n_targets = max_slots // 4
    shape = TileShape(
        members=members,
        max_groups=n_targets // members,
        max_slots=max_slots,
        source_run=quad if weights.n_source >= quad and not level_last else 1,
        target_run=line if tiles.is_gridded(weights, line) and not level_last else 1,
        band=band,
        interleave=in_step,
        in_step=in_step,
    )
    if smooths:
        smooth = smooth_tiles.cut(weights, shape, Limits())
        cut, n_slots, has_void = smooth.tiles, int(smooth.n_slots.max()), smooth.has_void
        smoothing = Smoothing(smooth.quadratics, smooth.starts, smooth.elements, smooth.side, ranges=0)
    else:
        cut, smoothing, has_void = _cut(weights, shape), None, bool(weights.columns.min() == ABSENT)
        n_slots = (int(np.diff(cut.source_starts).max()) + 1) * shape.source_run
    line_starts, lines = _lines_to_prefetch(cut, shape.source_run, 1 if level_last else line)
    return _Plan(
        tiles=cut,
        shape=shape,
        operation=weights.operation,
        width=width,
        has_fallback=weights.fallback is not None,
        has_void=has_void,
        line_starts=line_starts,
        lines=lines,
        n_slots=n_slots,
        n_results=int(np.diff(cut.target_starts).max()) * shape.target_run,
        n_source=weights.n_source,
        n_target=weights.n_target,
        smoothing=smoothing,
    )


def _cut(weights: Weights, shape: TileShape) -> Tiles:
    """Where a source's columns are sorted by latitude, those that are neighbours in memory lie far apart in longitude.

    A tile then needs one column of each run that it stages, unless it is a thin band that goes all round the globe.
    """
    cut = tiles.cut(weights, shape)
    is_sparse = len(cut.sources) * shape.source_run > _MOST_TIMES_STAGED * weights.n_source
    if not is_sparse or shape.source_run == 1 or len(weights.target_shape) < 2:
        return cut
    n_targets = _THIN_BAND * weights.target_shape[-1]
    thin = shape._replace(
        band=_THIN_BAND, max_groups=max(n_targets // shape.members, shape.max_groups), max_slots=_THIN_BAND_SLOTS
    )
    return min(cut, tiles.cut(weights, thin), key=lambda each: len(each.sources))


def _in_step(operation: Operation, members: int, is_ragged: bool) -> int:
    """Short stencils of unforeseen length gain the most. A clip's limits leave no registers for a second group."""
    if operation in (Operation.PICK, Operation.CLIPPED_SUM):
        return 1
    return 4 if is_ragged else max(2 // members, 1)


def _lines_to_prefetch(cut: Tiles, run: int, line: int) -> tuple[np.ndarray, np.ndarray]:
    """For each tile, columns that between them touch all its cache lines, however a row is aligned."""
    apart = np.diff(cut.sources, prepend=-line, append=-line) != run
    kept = apart[:-1] | apart[1:] | (cut.sources % line == 0)
    return np.concatenate([[0], np.cumsum(kept)])[cut.source_starts], cut.sources[kept]


def _row_addresses(source: np.ndarray, result: np.ndarray, axis: int) -> np.ndarray:
    """Where each row begins in the source and in the result, shaped (2, row)."""
    addresses = np.array([[_address(source)], [_address(result)]])
    for n, length in enumerate(source.shape):
        if n != axis and length > 1:
            steps = np.outer([source.strides[n], result.strides[n]], np.arange(length))
            addresses = (addresses[:, :, None] + steps[:, None, :]).reshape(2, -1)
    return addresses


def _levels(addresses: np.ndarray, size: int) -> int:
    """How many rows at a time are neighbours in memory. It is 1 unless they make a useful vector."""
    adjacent = np.diff(addresses) == size
    levels = len(addresses) if adjacent.all() else int(adjacent.argmin()) + 1
    return 1 if levels * size < QUAD_BYTES or len(addresses) % levels else levels


def _into_vectors(n_rows: int, levels: int, most: int) -> np.ndarray:
    """Row numbers as (field, vector, lane). Some are repeated to fill the last vector."""
    if levels == 1:
        length = 1 if n_rows <= 2 else most // 2 if n_rows <= most // 2 else most
        return np.minimum(np.arange(-(-n_rows // length) * length), n_rows - 1).reshape(-1, 1, length)
    # Level-last vectors stay within one field: the last one steps back over levels that are already done.
    length = min(most, 1 << levels.bit_length() - 1)
    within = np.minimum(np.arange(0, levels, length), levels - length)[:, None] + np.arange(length)
    return np.arange(0, n_rows, levels)[:, None, None] + within


def _layout(addresses: np.ndarray, step: int, run: int, size: int) -> Layout:
    if (np.diff(addresses) == size).all():
        return Layout.LEVEL_LAST
    return Layout.POINT_LAST if step == size and min(run, addresses.shape[-1]) * size >= QUAD_BYTES else Layout.STRIDED


def _apply_to_rows(recipe: Recipe, given: _Rows, min_valid: float) -> None:
    """Rows that fill half a vector or less are given a short one, where that repays compiling its kernel."""
    size, n_rows = given.dtype.itemsize, given.addresses.shape[-1]
    most, levels = LINE_BYTES // size, _levels(given.addresses[0, 0], size)
    plan = _plan(recipe, given.dtype, level_last=levels > 1)
    odd, is_worth_it = n_rows % most, most < n_rows < 8 * most and plan.n_target >= _SPLIT_TARGETS
    ends = [0, n_rows - odd, n_rows] if levels == 1 and 0 < odd <= most // 2 and is_worth_it else [0, n_rows]
    parts = (first + _into_vectors(end - first, levels, most) for first, end in pairwise(ends))
    threads.for_each(lambda task: task(), [task for rows in parts for task in _tasks(plan, given, rows, min_valid)])


def _tasks(plan: _Plan, given: _Rows, rows: np.ndarray, min_valid: float) -> list[Callable[[], None]]:
    """`rows` are numbers, shaped (field, vector, lane)."""
    (addresses, steps, dtype, pair), shape, length = given, plan.shape, rows.shape[-1]
    sources, results = np.ascontiguousarray(addresses[..., rows].transpose(0, 2, 3, 1, 4))
    writing, row_bytes = _layout(results, steps[1], shape.target_run, dtype.itemsize), plan.n_target * dtype.itemsize
    aligned = not (row_bytes % LINE_BYTES or (results % LINE_BYTES).any())
    variant = Variant(
        dtype=dtype.name,
        operation=plan.operation,
        width=plan.width,
        members=shape.members,
        in_step=shape.in_step,
        has_fallback=plan.has_fallback,
        rows=length,
        source_run=shape.source_run,
        target_run=shape.target_run,
        source_layout=_layout(sources, steps[0], shape.source_run, dtype.itemsize),
        target_layout=writing,
        streams=writing == Layout.POINT_LAST and aligned and addresses[0].size * row_bytes > _STREAMING_BYTES,
        smooths=plan.smoothing is not None,
        has_elements=plan.smoothing is not None and plan.smoothing.side > 0,
    )
    kernel, least_share = specialised(variant), dtype.type(ops.least_valid_share(min_valid))
    room = [count * length * dtype.itemsize for count in (plan.n_slots, plan.n_results)]
    n_parts, burst_bytes = (3 if pair else 1), length * BURST_BYTES
    unmixed = pair.unmixed.reshape(-1)[rows].astype(dtype) if pair else np.empty(0)
    ranges = _ranges(plan, given, sources, unmixed) if plan.smoothing else np.empty(0)

    def run(fields: slice, span: slice) -> None:
        burst = _scratch(burst_bytes + n_parts * sum(room))
        stage = burst + burst_bytes
        mixing = map(_address, (pair.forward, pair.backward, unmixed[fields])) if pair else (0, 0, 0)
        kernel(
            *(plan.tiles, plan.line_starts, plan.lines, span.start, span.stop),
            *(sources[fields].ravel(), steps[0], results[fields].ravel(), steps[1]),
            *((stage, room[0]), (stage + n_parts * room[0], room[1]), burst, plan.has_void, least_share),
            (*mixing, plan.n_source, plan.n_target),
            plan.smoothing and plan.smoothing._replace(ranges=_address(ranges[fields])),
        )

    n_slabs, n_tiles = max(round(sources.size / _ROWS_A_TASK), 1), len(plan.tiles.group_starts) - 1
    slabs = threads.spans(len(rows), -(-len(rows) // n_slabs))
    n_tasks = min(4 * threads.count() - 3, 1 + sources.size * max(plan.n_source, plan.n_target) // _VALUES_A_TASK)
    cuts = min(n_tiles, -(-n_tasks // len(slabs)))
    return [partial(run, slab, span) for slab in slabs for span in threads.spans(n_tiles, -(-n_tiles // cuts))]


def _ranges(plan: _Plan, given: _Rows, sources: np.ndarray, unmixed: np.ndarray) -> np.ndarray:
    """As `Smoothing.ranges` has them, from the addresses of (field, vector, side, lane). A mixed row has no limits."""
    n_fields, n_vectors, n_sides, length = sources.shape
    ranges = np.empty((n_fields, n_vectors, 3 if given.pair else 1, 2, length), given.dtype)
    ranges[..., 0, :], ranges[..., 1, :] = np.finfo(given.dtype).min, np.finfo(given.dtype).max
    if not given.pair or unmixed.any():
        found = row_ranges(sources.reshape(-1, length), given.steps[0], plan.n_source, given.dtype)
        is_limited = unmixed[:, :, None, None] != 0 if given.pair else True
        np.copyto(ranges[:, :, :n_sides], found.reshape(n_fields, n_vectors, n_sides, 2, length), where=is_limited)
    return ranges


def _address(array: np.ndarray) -> int:
    return int(array.__array_interface__["data"][0])


def _scratch(size: int) -> int:
    """The address of this thread's working memory, which is kept so that it stays mapped and cached."""
    if len(getattr(_local, "scratch", ())) < size:
        _local.scratch = empty((size,), np.dtype(np.uint8))
    return _address(_local.scratch)
