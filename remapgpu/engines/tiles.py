"""Cut weights into tiles: sets of targets whose source columns fit in fast memory together.

Both engines treat a tile in three steps, for a few rows at a time:

1. Stage: copy the tile's source columns into numbered slots, with the rows of one slot side by side.
2. Combine: for each group, which is a few targets with one stencil, load each slot once and feed every member.
3. Write: copy the results out in the order of memory.

Targets are taken along bands of the target grid, and a tile is closed when its groups or its slots run out.
So tiles shrink where the target is coarse and stretch near the poles, with no case for either.
"""

from collections.abc import Callable
from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from remapgpu.engines.ops import NEGLIGIBLE
from remapgpu.runtime import threads
from remapgpu.runtime.jit import helper, kernel
from remapgpu.weights.model import FALLBACK_WIDTH, Fallback, Weights

VOID_SLOT = 0
"""Always holds NaN, and stands for absent columns. Real columns start at slot `source_run`."""
_TARGETS_A_THREAD = 1 << 14


class TileShape(NamedTuple):
    """What an engine asks of its tiles."""

    members: int
    """Targets in a group."""
    max_groups: int
    max_slots: int
    """Exceeded only where a single run of targets needs more."""
    source_run: int
    """Columns are staged in runs of this many neighbours in memory."""
    target_run: int
    band: int
    """The rows of the target grid that one tile spans. With 0, targets are taken by their stencils."""
    interleave: int
    """This many groups store their entries in turn, so that neighbouring threads read neighbouring words."""
    in_step: int = 1
    """A tile has a multiple of this many groups, and repeats its last one to get there."""
    by_width: bool = True
    """Whether a tile's groups are sorted by the width of their stencils first, or only by their stencils' numbers."""
    width_step: int = 1
    """The room for each stencil is a multiple of this."""


class Tiles(NamedTuple):
    """All arrays are flat, and the kernels take them in this order."""

    source_starts: Any
    """Where each tile begins in `sources`. `target_starts` and `group_starts` are alike."""
    sources: Any
    """The first column of each run."""
    target_starts: Any
    targets: Any
    """The first target of each run."""
    group_starts: Any
    places: Any
    """For each member of each group, its position among the tile's targets. A short group repeats its first."""
    widths: Any
    """The length of each group's stencil."""
    firsts: Any
    """The first entry of each `interleave` groups."""
    repairable: Any
    """Whether a missing value in a group's stencil can leave any of its results standing."""
    slots: Any
    """Indexed by `entry`. A stencil that is shorter than those it is interleaved with repeats its first slot."""
    weights: Any
    """Indexed by `member_entry`, as are the two fallback arrays."""
    fallback_slots: Any
    fallback_weights: Any


@helper
def entry(first: int, lane: int, k: int, interleave: int) -> int:
    """Where a group keeps the slot of its stencil's `k`th column. `lane` is group % interleave."""
    return first + k * interleave + lane


@helper
def member_entry(first: int, lane: int, k: int, member: int, interleave: int, members: int) -> int:
    return (first + k * interleave) * members + member * interleave + lane


class Stencils(NamedTuple):
    """What an engine needs to know of weights to choose its tiles."""

    width: int
    """The length of every stencil, or 0 where they differ."""
    widest: int
    mean_width: float
    sharing: float
    """Targets for each stencil in use."""
    columns_per_target: float

    @classmethod
    def of(cls, weights: Weights) -> "Stencils":
        widths, pattern = np.diff(weights.starts), weights.pattern()
        touched = min(int(widths[weights.used_stencils()].sum()), weights.n_source)
        return cls(
            pattern.width,
            int(widths.max()),
            len(weights.values) / weights.n_target,
            pattern.sharing,
            touched / weights.n_target,
        )

    def members(self, most: int) -> int:
        """The largest group that is mostly filled."""
        return min(most, 4 if self.sharing >= 5 else 2 if self.sharing >= 1.7 else 1)


def is_gridded(weights: Weights, run: int) -> bool:
    """Whether `run` targets that are neighbours in memory are neighbours in space too."""
    return len(weights.target_shape) > 1 and weights.target_shape[-1] >= run


class Extents(NamedTuple):
    """Which runs of targets and of source columns belong to each tile, as in `Tiles`."""

    source_starts: np.ndarray
    sources: np.ndarray
    target_starts: np.ndarray
    targets: np.ndarray


def laid_out(weights: Weights, shape: TileShape, extents: Extents) -> tuple[Tiles, np.ndarray]:
    """Tiles whose slots and weights are still to be filled, and the target of each member of each group."""
    source_starts, sources, target_starts, targets = extents
    _sort_within(targets, target_starts)
    group_starts, places, group_targets = _form_groups(weights, shape, targets, target_starts)

    widths = np.diff(weights.starts).astype(np.int32)[weights.stencil[group_targets[:, 0]]]
    widest = np.maximum.reduceat(widths, np.arange(0, len(widths), shape.interleave))
    widest += -widest % shape.width_step
    firsts = np.concatenate([[0], np.cumsum(widest, dtype=np.int64)]) * shape.interleave
    dtype = weights.values.dtype
    n_fallback = len(widest) * shape.interleave * shape.members * FALLBACK_WIDTH if weights.fallback else 1
    tiles = Tiles(
        *(source_starts, sources, target_starts, targets, group_starts, places.ravel(), widths, firsts),
        repairable=np.empty(len(widths), np.uint8),
        slots=np.zeros(firsts[-1], np.uint32),
        weights=np.zeros(firsts[-1] * shape.members, dtype),
        fallback_slots=np.zeros(n_fallback, np.uint32),
        fallback_weights=np.zeros(n_fallback, dtype),
    )
    return tiles, group_targets


def cut(weights: Weights, shape: TileShape) -> Tiles:
    tiles, group_targets = laid_out(weights, shape, _close_tiles(weights, shape, runs_in_order(weights, shape)))
    dtype = weights.values.dtype
    fallback = weights.fallback or Fallback(
        np.empty((0, FALLBACK_WIDTH), np.uint8), np.empty((0, FALLBACK_WIDTH), dtype)
    )
    sparse = weights.stencil, weights.starts, weights.columns, weights.value_starts(), weights.values, *fallback
    fill = _fill_kernel(dtype)

    def fill_tiles(span: slice) -> None:
        slot_of_run = np.empty(weights.n_source // shape.source_run + 1, np.int32)
        fill(span.start, span.stop, shape, weights.n_source, sparse, group_targets, slot_of_run, tiles)

    for_tiles(fill_tiles, tiles)
    return tiles


def for_tiles(work: Callable[[slice], None], tiles: Tiles) -> None:
    """Call `work` on one span of the tiles in each thread that is worth its start."""
    n_tiles, n_threads = len(tiles.group_starts) - 1, min(threads.count(), len(tiles.places) // _TARGETS_A_THREAD + 1)
    threads.for_spans(work, n_tiles, -(-n_tiles // n_threads))


def source_runs(keys: np.ndarray, run: int, n_source: int) -> np.ndarray:
    """The first column of each run, in order within each tile, from keys of tile << 32 | run."""
    # The last run steps back to stay inside.
    return np.minimum((np.sort(keys) & 0xFFFFFFFF) * run, n_source - run).astype(np.int32)


@helper
def number_runs(slot_of_run: np.ndarray, sources: np.ndarray, run: int) -> None:
    """Note for each of a tile's runs what to add to one of its columns to get that column's slot."""
    for n in range(len(sources)):
        # Rounding up finds the true number of a last run that has stepped back.
        slot_of_run[(sources[n] + run - 1) // run] = (n + 1) * run - sources[n]


def _sort_within(values: np.ndarray, starts: np.ndarray) -> None:
    for first, end in pairwise(starts.tolist()):
        values[first:end].sort()


def runs_in_order(weights: Weights, shape: TileShape) -> np.ndarray:
    """The first target of each run, in the order in which tiles take them."""
    # The last run steps back to stay inside, so a few targets are computed twice.
    first = np.minimum(np.arange(0, weights.n_target, shape.target_run), weights.n_target - shape.target_run)
    if shape.band and is_gridded(weights, max(shape.target_run, 4)):
        length = weights.target_shape[-1]
        row, column = np.divmod(first, length)
        key = row // shape.band * length + column // shape.target_run
    else:
        key = weights.columns[weights.starts[weights.stencil[first]]]
    return first[np.argsort(key, kind="stable")].astype(np.int32)


def _close_tiles(weights: Weights, shape: TileShape, targets: np.ndarray) -> Extents:
    n_stencils, run = len(weights.starts) - 1, shape.source_run
    target_starts, source_starts = np.zeros((2, len(targets) + 1), np.int64)
    # Pages that are never touched cost nothing, so room for the worst case is free.
    keys = np.empty(len(weights.values) + 2 * shape.target_run * int(np.diff(weights.starts).max()), np.int64)
    stencil_tile, stencil_uses = np.full((2, n_stencils), -1, np.int32)
    run_tile = np.full(weights.n_source // run + 1, -1, np.int32)
    n_tiles = _walk(
        *(shape, weights.stencil, weights.starts, weights.columns, targets),
        *(stencil_tile, stencil_uses, run_tile, target_starts, source_starts, keys),
    )
    sources = source_runs(keys[: source_starts[n_tiles]], run, weights.n_source)
    return Extents(source_starts[: n_tiles + 1].copy(), sources, target_starts[: n_tiles + 1].copy(), targets)


@kernel
def _walk(
    shape: TileShape,
    stencil: np.ndarray,
    starts: np.ndarray,
    columns: np.ndarray,
    targets: np.ndarray,
    stencil_tile: np.ndarray,
    stencil_uses: np.ndarray,
    run_tile: np.ndarray,
    target_starts: np.ndarray,
    source_starts: np.ndarray,
    keys: np.ndarray,
) -> int:
    """Add runs of targets to a tile until one doesn't fit. `keys` gets (tile, source run) pairs."""
    tile = groups = n_keys = run = 0
    while run < len(targets):
        keys_before = n_keys
        for target in range(targets[run], targets[run] + shape.target_run):
            s = stencil[target]
            if stencil_tile[s] != tile:
                stencil_tile[s], stencil_uses[s] = tile, 0
                for k in range(starts[s], starts[s + 1]):
                    source = np.uint32(columns[k]) // np.uint32(shape.source_run)
                    if columns[k] >= 0 and run_tile[source] != tile:
                        run_tile[source] = tile
                        keys[n_keys] = (tile << 32) + np.int64(source)
                        n_keys += 1
            groups += stencil_uses[s] & (shape.members - 1) == 0
            stencil_uses[s] += 1
        slots = (n_keys - source_starts[tile] + 1) * shape.source_run
        if run > target_starts[tile] and (groups > shape.max_groups or slots > shape.max_slots):
            tile, groups, n_keys = tile + 1, 0, keys_before
            target_starts[tile], source_starts[tile] = run, n_keys
        else:
            run += 1
    target_starts[tile + 1], source_starts[tile + 1] = run, n_keys
    return tile + 1


def _form_groups(
    weights: Weights, shape: TileShape, targets: np.ndarray, target_starts: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Where each tile's groups start, and each member's place in its tile and its target."""
    targets = (targets[:, None] + np.arange(shape.target_run, dtype=np.int32)).ravel()
    starts = target_starts * shape.target_run
    # Sorted by stencil, neighbouring groups use neighbouring slots: no bank conflicts, few cache misses.
    # Stencils of one width come together, so that a warp's loops end together and a CPU predicts their ends.
    rank = np.arange(len(weights.starts) - 1)
    if shape.by_width:
        rank[np.argsort(np.minimum(np.diff(weights.starts), 255).astype(np.uint8), kind="stable")] = rank.copy()
    keys = rank[weights.stencil[targets]] << 32 | np.arange(len(targets))
    _sort_within(keys, starts)
    group_starts = np.zeros(len(starts), np.int64)
    places, group_targets = np.empty((2, len(targets) + len(starts) * shape.in_step, shape.members), np.int32)
    _group(keys, targets, starts, shape.in_step, group_starts, places, group_targets)
    return group_starts, places[: group_starts[-1]].astype(np.uint32), group_targets[: group_starts[-1]]


@kernel
def _group(
    keys: np.ndarray,
    targets: np.ndarray,
    starts: np.ndarray,
    in_step: int,
    group_starts: np.ndarray,
    places: np.ndarray,
    group_targets: np.ndarray,
) -> None:
    group = 0
    for tile in range(len(starts) - 1):
        n, end = starts[tile], starts[tile + 1]
        while n < end:
            count = 1
            while n + count < end and keys[n + count] >> 32 == keys[n] >> 32:
                count += 1
            # Dealt out like cards, so that neighbouring groups write neighbouring targets at the same time.
            n_groups = (count + places.shape[1] - 1) // places.shape[1]
            for leader in range(n_groups):
                for member in range(places.shape[1]):
                    dealt = leader + member * n_groups
                    position = keys[n + (dealt if dealt < count else leader)] & 0xFFFFFFFF
                    places[group, member] = position - starts[tile]
                    group_targets[group, member] = targets[position]
                group += 1
            n += count
        while group % in_step:
            for member in range(places.shape[1]):
                places[group, member] = places[group - 1, member]
                group_targets[group, member] = group_targets[group - 1, member]
            group += 1
        group_starts[tile + 1] = group


@cache
def _fill_kernel(dtype: np.dtype) -> Callable[..., None]:
    def fill(
        first_tile: int,
        end_tile: int,
        shape: TileShape,
        n_source: int,
        sparse: tuple[np.ndarray, ...],
        group_targets: np.ndarray,
        slot_of_run: np.ndarray,
        tiles: Tiles,
    ) -> None:
        stencil, starts, columns, value_starts, values, fallback_places, fallback_values = sparse
        source_starts, sources, group_starts, firsts = (
            tiles.source_starts,
            tiles.sources,
            tiles.group_starts,
            tiles.firsts,
        )
        slots, weights, fallback_slots, fallback_weights = (
            tiles.slots,
            tiles.weights,
            tiles.fallback_slots,
            tiles.fallback_weights,
        )
        # Unsigned indices are spared Numba's test for a negative one.
        run, interleave, members = shape.source_run, shape.interleave, shape.members
        for tile in range(first_tile, end_tile):
            number_runs(slot_of_run, sources[source_starts[tile] : source_starts[tile + 1]], run)
            for group in range(group_starts[tile], group_starts[tile + 1]):
                lane, first = group & interleave - 1, firsts[np.uint32(group) // np.uint32(interleave)]
                end = firsts[np.uint32(group) // np.uint32(interleave) + 1]
                s = stencil[group_targets[group, 0]]
                width = starts[s + 1] - starts[s]
                for k in range(np.int64(np.uint32(end - first) // np.uint32(interleave))):
                    column = columns[np.uint64(starts[s] + (k if k < width else 0))]
                    slot = slot_of_run[np.uint32(column) // np.uint32(run)] + column if column >= 0 else VOID_SLOT
                    slots[np.uint64(entry(first, lane, k, interleave))] = slot
                repairable = len(fallback_values) > 0
                for member in range(members):
                    target = np.uint32(group_targets[group, member])
                    start, signed, sparing = value_starts[target], False, False
                    for k in range(width):
                        weight = values[np.uint64(start + k)]
                        weights[np.uint64(member_entry(first, lane, k, member, interleave, members))] = weight
                        signed |= weight < -NEGLIGIBLE
                        sparing |= abs(weight) <= NEGLIGIBLE
                    repairable |= sparing or not signed
                    for k in range(FALLBACK_WIDTH if len(fallback_values) else 0):
                        at = np.uint64(
                            member_entry((group - lane) * FALLBACK_WIDTH, lane, k, member, interleave, members)
                        )
                        fallback_slots[at] = slots[
                            np.uint64(entry(first, lane, fallback_places[target, k], interleave))
                        ]
                        fallback_weights[at] = fallback_values[target, k]
                tiles.repairable[group] = repairable

    return kernel(fill, dtype)
