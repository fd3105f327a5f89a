"""Choose tiles and a kernel for weights with a reconstruction, and keep them on the device."""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import cupy
import numpy as np

from remapgpu.engines import ops, tiles
from remapgpu.engines.cuda.arena import kept_on_device
from remapgpu.engines.cuda.variant import QUAD_BYTES
from remapgpu.engines.pairs import Pair
from remapgpu.engines.smooth import cuda_ranges
from remapgpu.engines.smooth import tiles as smooth_tiles
from remapgpu.engines.smooth.cuda_kernel import Groups, specialised
from remapgpu.engines.smooth.cuda_moves import Variant
from remapgpu.engines.smooth.quadratics import N_PLACES
from remapgpu.engines.smooth.tiles import SmoothTiles
from remapgpu.engines.smooth.walk import Limits
from remapgpu.engines.tiles import TileShape
from remapgpu.weights.model import N_TERMS, STENCIL_SIZE, Operation, Reconstruction, Weights


class Tuning(NamedTuple):
    threads: int
    team: int
    resident: int
    """The blocks that share a multiprocessor's registers and shared memory."""
    tallness: float
    """A tile's rows over the square root of its targets."""


# From sweeps on an H100. Teams of eight have no bank conflicts, but would write half sectors of a point-last array.
_POINT_LAST = Tuning(threads=256, team=4, resident=2, tallness=0.8)
_LEVEL_LAST = Tuning(threads=256, team=8, resident=2, tallness=0.7)
# The driver keeps this much of a multiprocessor's shared memory for each block.
_RESERVED_BYTES = 1 << 10
_JOBS_WANTED = 3000
_MOST_PASSES = 48
_SPILLED_BYTES = 256 << 20
_MOST_SPILLING_BLOCKS = 512


class _Launch(NamedTuple):
    """Some of the tiles. A few, such as those on the poles of a lat-lon source, need far more room than the others."""

    tile_numbers: Any
    most_slots: int
    shared_bytes: int
    """0 for tiles that no block has room for, which stay in global memory."""


@dataclass(frozen=True)
class Plan:
    arrays: tuple[Any, ...]
    """The tiles, in the order in which the kernel takes them."""
    variant: Variant
    side: int
    launches: tuple[_Launch, ...]
    n_source: int
    n_target: int

    def launch(self, source: Any, result: Any, n_rows: int, levels: int, min_valid: float) -> None:
        """Queue the kernels on the current stream, for C-ordered arrays of (field, column, levels)."""
        # Arrays of the right types stand in for a pair's, and are never touched.
        self._launch([source], [result], (source, source, source.view(np.uint8)), n_rows, levels, min_valid)

    def launch_pair(self, pair: Pair, n_rows: int, levels: int, min_valid: float) -> None:
        mixing = pair.forward, pair.backward, pair.unmixed.view(np.uint8)
        self._launch(list(pair.arrays), list(pair.outs), mixing, n_rows, levels, min_valid)

    def _launch(
        self,
        sources: list[Any],
        results: list[Any],
        mixing: tuple[Any, ...],
        n_rows: int,
        levels: int,
        min_valid: float,
    ) -> None:
        variant = self.variant
        ranges = sources[0]
        if variant.fits:
            ranges = cuda_ranges.of_rows(sources, variant.dtype, self.n_source, n_rows, levels)

        is_aligned = levels % variant.quad == 0 and not any(each.data.ptr % QUAD_BYTES for each in sources + results)
        second_side = (sources[1], results[1]) if variant.is_pair else (ranges, ranges)
        passes = math.ceil(n_rows / variant.rows_a_pass)
        for tile_numbers, most_slots, shared_bytes in self.launches:
            # Few jobs copy the weights few times, and many keep every multiprocessor busy to the end.
            n_tiles = len(tile_numbers)
            n_slabs = max(math.ceil(_JOBS_WANTED / n_tiles), math.ceil(passes / _MOST_PASSES))
            rows_a_job = math.ceil(passes / n_slabs) * variant.rows_a_pass
            blocks = n_jobs = n_tiles * math.ceil(n_rows / rows_a_job)
            spilled = ranges
            if not shared_bytes:
                slot_bytes = most_slots * variant.team * QUAD_BYTES
                blocks = min(n_jobs, _MOST_SPILLING_BLOCKS, math.ceil(_SPILLED_BYTES / slot_bytes))
                spilled = cupy.empty(blocks * most_slots * variant.rows_a_pass, variant.dtype)

            arrays = sources[0], results[0], *second_side, *mixing, ranges, spilled, *self.arrays, tile_numbers
            sizes = self.side, most_slots, n_tiles, self.n_source, self.n_target
            work = n_rows, levels, rows_a_job, n_jobs, ops.least_valid_share(min_valid)
            kernel = specialised(variant._replace(is_aligned=is_aligned, spills=not shared_bytes))
            kernel.launch(blocks, *arrays, *sizes, *work, shared_bytes=shared_bytes)


def build(weights: Weights, point_last: bool, is_pair: bool) -> Plan:
    """For weights with a reconstruction, or for plain means."""
    fits = weights.reconstruction is not None
    weights = weights if fits else _with_flat_cells(weights)
    tuning, device = _POINT_LAST if point_last else _LEVEL_LAST, cupy.cuda.Device().attributes
    most = device["MaxSharedMemoryPerBlockOptin"]
    budget = min(device["MaxSharedMemoryPerMultiprocessor"] // tuning.resident - _RESERVED_BYTES, most)
    variant = Variant(
        dtype=weights.values.dtype.name,
        threads=tuning.threads,
        team=tuning.team,
        resident=tuning.resident,
        point_last=point_last,
        fits=fits,
        has_elements=weights.reconstruction is not None and weights.reconstruction.elements is not None,
        clips=weights.operation == Operation.CLIPPED_SUM,
        is_pair=is_pair,
        copies_later=int(cupy.cuda.Device().compute_capability) >= 80,
    )
    # In a point-last array a warp's targets must be neighbours, unless that many would overfill a tile.
    run = 8 if point_last and tiles.is_gridded(weights, 8) and len(weights.values) < 8 * weights.n_target else 1
    cut = _cut(weights, variant, tuning, budget, run)
    if run > 1 and _shared_bytes(cut, variant).max() > budget:
        cut = _cut(weights, variant, tuning, budget, run=1)

    laid_out = cut.tiles
    on_host = [laid_out.source_starts, laid_out.sources, laid_out.group_starts, _term_starts(cut), *_groups(cut)]
    on_host += [*cut.quadratics, *cut.starts, *cut.elements, cut.n_slots]
    return Plan(
        arrays=kept_on_device(on_host),
        variant=variant,
        side=cut.side,
        launches=_launches(cut, variant, budget, most),
        n_source=weights.n_source,
        n_target=weights.n_target,
    )


def _launches(cut: SmoothTiles, variant: Variant, budget: int, most: int) -> tuple[_Launch, ...]:
    """Up to three: of the tiles within the budget, of those that need a whole multiprocessor, and of any larger."""
    needs, launches = _shared_bytes(cut, variant), []
    kinds = np.searchsorted([budget, most], needs)
    for kind in np.unique(kinds):
        numbers = np.flatnonzero(kinds == kind).astype(np.int32)
        need = int(needs[numbers].max())
        (on_device,) = kept_on_device([numbers])
        launches.append(_Launch(on_device, int(cut.n_slots[numbers].max()), need if need <= most else 0))
    return tuple(launches)


def _with_flat_cells(weights: Weights) -> Weights:
    """The same means, with each source column as one whole overlap, which needs no quadratic."""
    columns, dtype = np.arange(weights.n_source, dtype=np.int32), weights.values.dtype
    reconstruction = Reconstruction(
        stencils=np.repeat(columns[:, None], STENCIL_SIZE, axis=1),
        quadratics=columns,
        responses=np.zeros((len(columns), N_TERMS), dtype),
        probes=np.zeros((len(columns), 2), np.int32),
    )
    return replace(weights, reconstruction=reconstruction)


class _Bytes(NamedTuple):
    """The shared memory that the weights of each of these take."""

    target: int
    term: int
    quadratic: int
    probe: int

    @classmethod
    def of(cls, variant: Variant) -> "_Bytes":
        size = np.dtype(variant.dtype).itemsize
        return cls(target=16, term=4 + size, quadratic=4 * N_PLACES, probe=size * N_TERMS)


def _shared_bytes(cut: SmoothTiles, variant: Variant) -> np.ndarray:
    """What each tile needs."""
    each = _Bytes.of(variant)
    weights = each.target * np.diff(cut.tiles.group_starts) + each.term * np.diff(_term_starts(cut))
    weights += each.quadratic * np.diff(cut.starts.numbers) + each.probe * np.diff(cut.starts.responses) // N_TERMS
    return cut.n_slots * variant.team * QUAD_BYTES + weights


def _cut(weights: Weights, variant: Variant, tuning: Tuning, budget: int, run: int) -> SmoothTiles:
    slot_bytes = variant.team * QUAD_BYTES
    max_slots = budget // slot_bytes
    rooms = (each / slot_bytes for each in _Bytes.of(variant))
    limits = Limits(variant.interleave, 2 * variant.is_pair, *rooms)
    shape = TileShape(
        members=1,
        max_groups=max_slots,
        max_slots=max_slots,
        source_run=1,
        target_run=run,
        band=math.ceil(tuning.tallness * math.sqrt(smooth_tiles.likely_targets(weights, max_slots, limits))),
        interleave=1,
        by_width=not variant.point_last,
        width_step=4,
    )
    return smooth_tiles.cut(weights, shape, limits)


def _term_starts(cut: SmoothTiles) -> np.ndarray:
    return cut.tiles.firsts[cut.tiles.group_starts]


def _groups(cut: SmoothTiles) -> Groups:
    laid_out = cut.tiles
    heads = np.zeros((len(laid_out.widths), 4), np.int32)
    heads[:, 0] = cut.group_targets
    heads[:, 1] = laid_out.firsts[:-1] - np.repeat(_term_starts(cut)[:-1], np.diff(laid_out.group_starts))
    heads[:, 2] = heads[:, 1] + laid_out.widths
    return Groups(heads, laid_out.slots.view(np.int32), laid_out.weights)
