"""Choose tiles and a kernel for weights with a reconstruction, and keep them on the device."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import cupy
import numpy as np

from remapgpu.engines import ops, tiles
from remapgpu.engines.cuda.variant import QUAD_BYTES, SHARED_BYTES, WARP
from remapgpu.engines.pairs import Pair
from remapgpu.engines.smooth import cuda_ranges
from remapgpu.engines.smooth import tiles as smooth_tiles
from remapgpu.engines.smooth.cuda_kernel import IN_FLIGHT, Groups, Variant, specialised
from remapgpu.engines.tiles import TileShape
from remapgpu.weights.model import Operation, Weights


class Tuning(NamedTuple):
    threads: int
    team: int
    resident: int
    shared_bytes: int
    band: int
    """The rows of the target grid in a tile of 256 targets."""


_POINT_LAST, _LEVEL_LAST = Tuning(256, 4, 3, SHARED_BYTES, 12), Tuning(256, 4, 3, SHARED_BYTES, 14)
_JOBS_WANTED = 4000
_MOST_PASSES = 16
_SPILLED_BYTES = 256 << 20
_MOST_SPILLING_BLOCKS = 512


@dataclass(frozen=True)
class Plan:
    arrays: tuple[Any, ...]
    """The tiles, in the order in which the kernel takes them."""
    variant: Variant
    side: int
    n_slots: int
    n_tiles: int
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
        ranges = cuda_ranges.of_rows(sources, variant.dtype, self.n_source, n_rows, levels)

        # A job's passes find the tile's weights in the cache, and many jobs keep every multiprocessor busy to the end.
        passes = math.ceil(n_rows / variant.rows_a_pass)
        n_slabs = max(math.ceil(_JOBS_WANTED / self.n_tiles), math.ceil(passes / _MOST_PASSES))
        rows_a_job = math.ceil(passes / n_slabs) * variant.rows_a_pass
        n_jobs = self.n_tiles * math.ceil(n_rows / rows_a_job)
        blocks, spilled, slot_bytes = n_jobs, ranges, self.n_slots * variant.team * QUAD_BYTES
        if variant.spills:
            blocks = min(blocks, _MOST_SPILLING_BLOCKS, math.ceil(_SPILLED_BYTES / slot_bytes))
            spilled, slot_bytes = cupy.empty(blocks * self.n_slots * variant.rows_a_pass, variant.dtype), 0

        is_aligned = levels % variant.quad == 0 and not any(each.data.ptr % QUAD_BYTES for each in sources + results)
        second_side = (sources[1], results[1]) if variant.is_pair else (ranges, ranges)
        arrays = sources[0], results[0], *second_side, *mixing, ranges, spilled, *self.arrays
        sizes = self.side, self.n_slots, self.n_tiles, self.n_source, self.n_target, n_rows, levels, rows_a_job, n_jobs
        kernel = specialised(variant._replace(is_aligned=is_aligned))
        kernel.launch(blocks, *arrays, *sizes, ops.least_valid_share(min_valid), shared_bytes=slot_bytes)


def build(weights: Weights, point_last: bool, is_pair: bool, tuning: Tuning | None = None) -> Plan:
    tuning = tuning or (_POINT_LAST if point_last else _LEVEL_LAST)
    interleave, max_slots = WARP // tuning.team, tuning.shared_bytes // (tuning.team * QUAD_BYTES)
    # In a point-last array a warp's targets must be neighbours, and in a level-last one they can be of one width.
    has_runs = point_last and tiles.is_gridded(weights, 8) and len(weights.values) < 8 * weights.n_target
    shape = TileShape(
        members=1,
        max_groups=max_slots,
        max_slots=max_slots - 2 * interleave * is_pair,
        source_run=1,
        target_run=8 if has_runs else 1,
        band=smooth_tiles.band(weights, 8 * tuning.band, 64 * 256, max_slots),
        interleave=interleave,
        in_step=interleave,
        by_width=not point_last,
        least_width=IN_FLIGHT,
    )
    cut = smooth_tiles.cut(weights, shape, interleave, slots_a_target=2 * is_pair)
    if has_runs and cut.n_slots > shape.max_slots:
        cut = smooth_tiles.cut(weights, shape._replace(target_run=1), interleave, slots_a_target=2 * is_pair)
    # The groups that fill a tile's last warp wait in slots too.
    n_slots, laid_out = cut.n_slots + 2 * interleave * is_pair, cut.tiles
    groups = Groups(
        laid_out.group_starts, cut.group_targets, laid_out.widths, laid_out.firsts, laid_out.slots, laid_out.weights
    )
    # Pooled memory could be handed out again while another stream's kernel still reads it. This waits when freed.
    with cupy.cuda.using_allocator(None):
        on_host = laid_out.source_starts, laid_out.sources, *groups, *cut.quadratics, *cut.elements
        arrays = tuple(cupy.asarray(np.ascontiguousarray(each)) for each in on_host)
    cupy.cuda.get_current_stream().synchronize()
    variant = Variant(
        dtype=weights.values.dtype.name,
        threads=tuning.threads,
        team=tuning.team,
        resident=tuning.resident,
        point_last=point_last,
        has_elements=cut.side > 0,
        clips=weights.operation == Operation.CLIPPED_SUM,
        is_pair=is_pair,
        spills=n_slots > max_slots,
    )
    return Plan(arrays, variant, cut.side, n_slots, len(laid_out.group_starts) - 1, weights.n_source, weights.n_target)
