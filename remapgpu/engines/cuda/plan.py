"""Choose tiles and a kernel for a set of weights, and keep them on the device."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple, Protocol

import cupy
import numpy as np

from remapgpu.engines import ops, tiles
from remapgpu.engines.arrays import Array
from remapgpu.engines.cuda import reorder, wide
from remapgpu.engines.cuda.arena import kept_on_device
from remapgpu.engines.cuda.compiler import Kernel
from remapgpu.engines.cuda.kernel import specialised
from remapgpu.engines.cuda.variant import IN_STEP, QUAD_BYTES, SHARED_BYTES, WARP, Variant
from remapgpu.engines.pairs import Pair
from remapgpu.engines.smooth import cuda_plan as smooth
from remapgpu.engines.tiles import Tiles, TileShape
from remapgpu.runtime import cache
from remapgpu.weights.model import Operation, Weights
from remapgpu.weights.recipe import Recipe

_REGISTERS = 1 << 16
_HELD_REGISTERS, _MOST_HELD_REGISTERS = 84, 150
_WORKING_REGISTERS, _WORKING_REGISTERS_OF_SHORT_MEANS = 64, 51
_SECTOR_BYTES, _LINE_BYTES = 32, 128
_BLOCKS_WANTED = 2000
_MOST_PASSES = 96


@dataclass(frozen=True)
class Plan:
    tiles: Tiles
    variant: Variant
    n_source: int
    n_target: int
    position: Any
    """For scattered points, where each one's result stands in tile order. Otherwise None."""

    def launch(self, source: Any, result: Any, n_rows: int, levels: int, min_valid: float) -> None:
        """Queue the kernel on the current stream, for C-ordered arrays of (field, column, levels)."""
        written = self._in_tile_order(result, n_rows)
        # Arrays of the right types stand in for a pair's, and are never touched.
        self._launch((source, written, *[self.tiles.weights] * 4, self.tiles.repairable), n_rows, levels, min_valid)
        self._put_in_order(written, result)

    def launch_pair(self, pair: Pair, n_rows: int, levels: int, min_valid: float) -> None:
        written, backward = [self._in_tile_order(out, n_rows) for out in pair.outs], pair.backward
        if self.position is not None:
            backward = cupy.empty_like(backward)
            backward[..., self.position] = pair.backward
        arrays = pair.arrays[0], written[0], pair.arrays[1], written[1], pair.forward, backward
        self._launch((*arrays, pair.unmixed.view(np.uint8)), n_rows, levels, min_valid)
        for each, out in zip(written, pair.outs, strict=True):
            self._put_in_order(each, out)

    def _in_tile_order(self, result: Any, n_rows: int) -> Any:
        return result if self.position is None else cupy.empty((n_rows, self.n_target), self.variant.dtype)

    def _put_in_order(self, written: Any, result: Any) -> None:
        if written is not result:
            reorder.launch(written, result, self.position)

    def _launch(self, arrays: tuple[Any, ...], n_rows: int, levels: int, min_valid: float) -> None:
        n_tiles = len(self.tiles.group_starts) - 1
        huge = n_rows * max(self.n_source, self.n_target) >= 1 << 32
        kernel, rows_a_block, shared_bytes = _launch_shape(self.variant, huge, n_tiles, n_rows)
        sizes = n_tiles, self.n_source, self.n_target, n_rows, levels, rows_a_block
        blocks, least_share = n_tiles * math.ceil(n_rows / rows_a_block), ops.least_valid_share(min_valid)
        kernel.launch(blocks, *arrays, *self.tiles, *sizes, least_share, shared_bytes=shared_bytes)


class Launcher(Protocol):
    """Any plan. Both calls queue kernels on the current stream, for C-ordered arrays of (field, column, levels)."""

    def launch(self, source: Array, result: Array, n_rows: int, levels: int, min_valid: float) -> None: ...

    def launch_pair(self, pair: Pair, n_rows: int, levels: int, min_valid: float) -> None: ...


class SplitPlan(NamedTuple):
    """For weights with a few very wide stencils."""

    narrow: Launcher
    wide: Launcher

    def launch(self, source: Array, result: Array, n_rows: int, levels: int, min_valid: float) -> None:
        for part in self:
            part.launch(source, result, n_rows, levels, min_valid)

    def launch_pair(self, pair: Pair, n_rows: int, levels: int, min_valid: float) -> None:
        for part in self:
            part.launch_pair(pair, n_rows, levels, min_valid)


@lru_cache
def _launch_shape(variant: Variant, huge: bool, n_tiles: int, n_rows: int) -> tuple[Kernel, int, int]:
    """The kernel, and a block's rows and shared memory. On one field, working them out would take a tenth of a call."""
    rows_a_pass = variant.quad * variant.team
    passes = n_rows / rows_a_pass
    # Few slabs read the weights few times; many keep every multiprocessor busy to the end.
    n_slabs = math.ceil(max(_BLOCKS_WANTED / n_tiles, passes * (3 if variant.is_pair else 1) / _MOST_PASSES))
    passes_a_block = max(math.ceil(passes / n_slabs), min(4, int(passes) * n_tiles // 256))
    return specialised(variant._replace(huge=huge)), passes_a_block * rows_a_pass, variant.shared_bytes


class Layout(NamedTuple):
    """What a plan needs to know of the arrays."""

    team: int
    point_last: bool
    fills_lines: bool
    """Whether the levels of each column are whole cache lines."""


def plan(recipe: Recipe, dtype: np.dtype, levels: int, is_pair: bool = False) -> Launcher:
    """For the current device, and arrays in which `levels` values follow each column in memory."""
    layout = _layout(dtype, levels)
    key = "cuda", recipe.token, dtype, layout, is_pair, cupy.cuda.runtime.getDevice()
    if recipe.method.reduces:
        return cache.shared.get(key, lambda: wide.of_bands(recipe, dtype, layout.point_last))
    return cache.shared.get(key, lambda: _build_plan(recipe.build(dtype), layout, is_pair))


@lru_cache
def _layout(dtype: np.dtype, levels: int) -> Layout:
    return Layout(_choose_team(levels, dtype), levels == 1, levels * dtype.itemsize % _LINE_BYTES == 0)


def _choose_team(levels: int, dtype: np.dtype) -> int:
    """Eight levels fill a sector of memory. Where columns don't start on one, sixteen split fewer of them."""
    if levels < 4:
        return 1
    return 16 if dtype.itemsize == 4 and levels >= 16 and levels * dtype.itemsize % _SECTOR_BYTES else 8


def _build_plan(weights: Weights, layout: Layout, is_pair: bool) -> Launcher:
    if weights.reconstruction is not None:
        return smooth.build(weights, layout.point_last, is_pair)
    narrow, wide_part = wide.split(weights, layout.point_last, is_pair)
    if narrow is None:
        assert wide_part is not None
        return wide_part
    tiled: Launcher
    if layout.fills_lines and _has_short_means(narrow):
        tiled = smooth.build(narrow, layout.point_last, is_pair)
    else:
        tiled = _in_tiles(narrow, layout.team, layout.point_last, is_pair)
    return SplitPlan(tiled, wide_part) if wide_part else tiled


def _has_short_means(weights: Weights) -> bool:
    """As those of pg cells are, on a grid that is as fine or finer."""
    is_mean = weights.operation == Operation.MEAN and weights.fallback is None
    return is_mean and len(weights.values) < IN_STEP * weights.n_target


def _in_tiles(weights: Weights, team: int, point_last: bool, is_pair: bool) -> Plan:
    cut, variant = _choose_tiles(weights, team, point_last, is_pair)
    position = None
    if point_last and not tiles.is_gridded(weights, 4):
        position = np.argsort(cut.targets).astype(np.int32)
        cut = cut._replace(targets=np.arange(weights.n_target, dtype=np.int32))
    on_device = Tiles(*kept_on_device(cut))
    if position is not None:
        (position,) = kept_on_device([position])
    return Plan(on_device, variant, weights.n_source, weights.n_target, position)


def _choose_tiles(weights: Weights, team: int, point_last: bool, is_pair: bool) -> tuple[Tiles, Variant]:
    """The rules here come from sweeps on an H100, from ne30 to 0.25 degrees through ne120 to 1 degree."""
    stencils, dtype = tiles.Stencils.of(weights), weights.values.dtype
    held_width = _held_width(weights, stencils)
    members, held_registers = _choose_members(weights, stencils, held_width, team)
    coarsens = stencils.columns_per_target > (1.5 if team == 1 else 3)
    # A tile's rim about doubles its columns.
    loads = min(max(round(2 * members * stencils.columns_per_target), 1), 6 if coarsens else 3 if team == 16 else 4)
    # A team's tiles are small already, so it spills a few registers sooner than halve them.
    counted_loads = loads if team == 1 else min(loads, 3)
    is_light = _has_short_means(weights) and held_width <= IN_STEP and not is_pair
    registers = _WORKING_REGISTERS_OF_SHORT_MEANS if is_light else _WORKING_REGISTERS
    registers += held_registers + 5 * counted_loads + is_pair * (4 * counted_loads + 14 * members)
    threads = 256 if registers <= 128 else 128
    if team == 16 and not coarsens:
        threads = min(max(_REGISTERS // registers // 128, 2), 4) * 128
    groups = threads // team
    run = 8 if team == 1 and tiles.is_gridded(weights, 8) and stencils.mean_width <= 64 else 1
    # A tall tile has short rows, which split many sectors unless they start on one.
    is_tall = run > 1 and stencils.columns_per_target < 0.2 and weights.target_shape[-1] % run == 0
    band = 6 if team == 16 else 16 if is_tall else 4 if is_light and team == 1 else 8
    if team > 1 and stencils.width >= 16 and stencils.sharing > 4:
        # A team's tile has room for few elements, and a band would keep crossing into more.
        band, loads = 0, max(loads, math.ceil(2 * stencils.width / groups))
    elif stencils.width > 16:
        # Large elements make a wide rim. Without room for it, tiles close with most of their threads idle.
        loads = max(loads, min(math.ceil(5 * stencils.columns_per_target), 4))
    shape = TileShape(members, groups, 1 + loads * groups, 1, run, band, WARP, by_width=not is_light)
    cut = tiles.cut(weights, shape)
    loads = max(math.ceil(int(np.diff(cut.source_starts).max()) / groups), 1)
    if (loads + members) * threads * QUAD_BYTES + team * QUAD_BYTES > SHARED_BYTES or loads > 12:
        cut, loads, held_registers = tiles.cut(weights, shape._replace(max_slots=1 << 31)), 0, 0
    return cut, Variant(
        dtype=dtype.name,
        operation=weights.operation,
        held_width=held_width if held_registers else 0,
        members=members,
        has_fallback=weights.fallback is not None,
        groups=groups,
        team=team,
        point_last=point_last,
        loads=loads,
        target_run=run,
        resident=max(_REGISTERS // (threads * registers), 1),
        is_ragged=bool(held_registers) and not stencils.width,
        has_tail=not held_registers or held_width < stencils.widest,
        is_pair=is_pair,
    )


def _choose_members(weights: Weights, stencils: tiles.Stencils, held_width: int, team: int) -> tuple[int, int]:
    """The size of a group, and the registers that hold its slots and weights: 0 where they don't fit."""
    # Groups of four leave room for fewer threads, which pays only where they are nearly all full.
    members = 1 if weights.operation == Operation.PICK else stencils.members(most=4 if stencils.sharing > 30 else 2)
    is_wide = (held_width if team == 1 else stencils.width) > 25
    for held in (members, max(members // 2, 1), 1):
        registers = held_width * (1 + held * weights.values.itemsize // 4)
        # Wide stencils gain more by holding their weights than they lose in threads.
        if registers <= (_MOST_HELD_REGISTERS if is_wide and held <= 2 else _HELD_REGISTERS):
            return held, registers
    return stencils.members(most=4), 0


def _held_width(weights: Weights, stencils: tiles.Stencils) -> int:
    """Where stencils differ, the widest few don't set it, and it is rounded up so that few kernels serve all."""
    if stencils.width:
        return stencils.width
    usual = math.ceil(np.quantile(np.diff(weights.starts), 0.99))
    width = min(stencils.widest, max(usual, 16) if usual > IN_STEP else IN_STEP)
    return width + -width % IN_STEP
