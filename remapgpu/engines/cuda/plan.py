"""Choose tiles and a kernel for a set of weights, and keep them on the device."""

import math
from dataclasses import dataclass
from typing import Any

import cupy
import numpy as np

from remapgpu.engines import ops, tiles
from remapgpu.engines.cuda.kernel import QUAD_BYTES, WARP, Variant, shared_bytes, specialised
from remapgpu.engines.tiles import Tiles, TileShape
from remapgpu.runtime import cache
from remapgpu.weights.model import Operation, Weights
from remapgpu.weights.recipe import Recipe

TUNE: dict = {}

_SHARED_BYTES = 48 << 10
"""What every CUDA device gives a block without being asked."""
_HELD_REGISTERS = 84
_LEVEL_TEAM = 8
"""Eight float32 levels fill a 32-byte sector of memory."""
_BLOCKS_WANTED = 3000


@dataclass(frozen=True)
class Plan:
    tiles: Tiles
    variant: Variant
    n_source: int
    n_target: int

    def launch(self, source: Any, result: Any, n_rows: int, levels: int, min_valid: float) -> None:
        """Queue the kernel on the current stream, for C-ordered arrays of (field, column, levels)."""
        n_tiles = len(self.tiles.group_starts) - 1
        rows_a_pass = QUAD_BYTES // self.tiles.weights.itemsize * self.variant.team
        # Few slabs read the weights few times; many keep every multiprocessor busy to the end.
        passes = math.ceil(n_rows / rows_a_pass / math.ceil(TUNE.get("blocks", _BLOCKS_WANTED) / n_tiles))
        rows_a_block = max(passes, min(4, n_rows // rows_a_pass * n_tiles // 256)) * rows_a_pass
        specialised(self.variant).launch(
            n_tiles * math.ceil(n_rows / rows_a_block),
            *(source, result, *self.tiles, n_tiles, self.n_source, self.n_target, n_rows, levels, rows_a_block),
            ops.least_valid_share(min_valid),
            shared_bytes=shared_bytes(self.variant),
        )


def plan(recipe: Recipe, dtype: np.dtype, levels: int) -> Plan:
    """For the current device, and arrays in which `levels` values follow each column in memory."""
    team, point_last = _LEVEL_TEAM if levels >= _LEVEL_TEAM // 2 else 1, levels == 1
    key = "cuda", recipe.token, dtype, team, point_last, cupy.cuda.runtime.getDevice()
    return cache.shared.get(key, lambda: _build_plan(recipe.build(dtype), team, point_last))


def _build_plan(weights: Weights, team: int, point_last: bool) -> Plan:
    cut, variant = choose_tiles(weights, team, point_last)
    # Pooled memory could be handed out again while another stream's kernel still reads it. This waits when freed.
    with cupy.cuda.using_allocator(None):
        on_device = Tiles(*map(cupy.asarray, cut))
    cupy.cuda.get_current_stream().synchronize()
    return Plan(on_device, variant, weights.n_source, weights.n_target)


def choose_tiles(weights: Weights, team: int, point_last: bool) -> tuple[Tiles, Variant]:
    stencils, dtype = tiles.Stencils.of(weights), weights.values.dtype
    fitting = [n for n in (4, 2, 1) if 0 < stencils.width * (1 + n * dtype.itemsize // 4) <= _HELD_REGISTERS]
    members = 1 if weights.operation == Operation.PICK else stencils.members(most=(fitting or [4])[0])
    members = TUNE.get("members", members)
    team = TUNE.get("team", team)
    groups = TUNE.get("threads", 128 if team == 1 else 256) // team
    most_loads = min(16, (_SHARED_BYTES // (team * QUAD_BYTES) - 1) // groups - members)
    # A tile's rim adds about half again to its columns.
    loads = min(most_loads, TUNE.get("loads", math.ceil(1.5 * members * stencils.columns_per_target + 1)))
    run = TUNE.get("run", 8) if team == 1 and tiles.is_gridded(weights, 8) else 1
    band = TUNE.get("band", 16 if stencils.columns_per_target > 0.2 else 8)
    cut = tiles.cut(weights, TileShape(members, groups, 1 + loads * groups, 1, run, band, WARP))
    loads = math.ceil(int(np.diff(cut.source_starts).max()) / groups)
    loads = max(loads, 1) if loads <= most_loads else 0
    held_width = stencils.width if fitting and loads else 0
    return cut, Variant(
        *(dtype.name, weights.operation, held_width, members, weights.spare is not None),
        *(groups, team, point_last, loads, run, TUNE.get("resident", 1)),
    )
