"""Cut weights with a reconstruction into tiles.

A tile's slots hold, in turn: the void, its source columns, the cells of its elements if the source has nodes, and its
overlaps. It is closed when those run out. A cell on its rim is fitted again in each tile that it reaches.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from remapgpu.engines import tiles
from remapgpu.engines.smooth.elements import TileElements
from remapgpu.engines.smooth.quadratics import Quadratics, place
from remapgpu.engines.smooth.walk import Walked, walk
from remapgpu.engines.tiles import VOID_SLOT, Tiles, TileShape, entry
from remapgpu.runtime.jit import helper, kernel
from remapgpu.weights.model import ABSENT, N_TERMS, STENCIL_SIZE, Elements, Weights
from remapgpu.weights.smooth.fit import OWN


class SmoothTiles(NamedTuple):
    tiles: Tiles
    """Its slots are those of overlaps, or of whole cells."""
    quadratics: Quadratics
    elements: TileElements
    side: int
    """The nodes along an element, or 0 where the source holds means over cells."""
    n_slots: int
    """The most that any tile uses."""
    has_void: bool
    """Whether any target or any element has an absent column."""
    group_targets: np.ndarray


class _Source(NamedTuple):
    """The weights, as the kernel that fills the tiles reads them."""

    stencil: np.ndarray
    starts: np.ndarray
    overlaps: np.ndarray
    value_starts: np.ndarray
    values: np.ndarray
    stencils: np.ndarray
    operators: np.ndarray
    quadratics: np.ndarray
    moments: np.ndarray
    probes: np.ndarray
    nodes: np.ndarray


class _Lookup(NamedTuple):
    """Where things stand in the tile that is being filled."""

    slot_of_run: np.ndarray
    slot_of_element: np.ndarray
    place_of_quadratic: np.ndarray
    slot_of_overlap: np.ndarray
    tile_of_overlap: np.ndarray
    """One more than the last tile that held each overlap."""


def band(weights: Weights, most: int, max_targets: int, max_slots: int) -> int:
    """The rows of the target grid in a tile: fewer than `most` where the slots run out early, to keep it square."""
    # The rim about doubles the slots of a tile's own overlaps and columns.
    n_targets = max_slots / (1.5 * len(weights.values) / weights.n_target)
    return max(round(most * min(n_targets / max_targets, 1) ** 0.5), 1)


def cut(weights: Weights, shape: TileShape, interleave: int, slots_a_target: int = 0) -> SmoothTiles:
    """`shape` has one member to a group. `interleave` is that of the quadratics."""
    reconstruction, dtype = weights.reconstruction, weights.values.dtype
    assert reconstruction is not None and shape.members == 1
    elements = reconstruction.elements or _no_elements(dtype)
    walked = walk(weights, shape, elements.nodes, slots_a_target)
    laid_out, group_targets = tiles.laid_out(weights, shape, walked.extents)
    laid_out.repairable[:] = True
    quadratics, numbers = _lay_out_quadratics(walked, interleave, dtype)
    n_elements = len(walked.elements)
    tile_elements = TileElements(
        starts=walked.element_starts,
        numbers=walked.elements,
        first_cells=np.empty(n_elements, np.uint32),
        nodes=np.empty(n_elements * elements.nodes.shape[1], np.uint32),
        matrices=elements.matrices.ravel(),
        shares=elements.shares.ravel(),
        windows=elements.windows.ravel(),
        blend=elements.blend.ravel(),
    )
    source = _Source(
        weights.stencil, weights.starts, weights.columns, weights.value_starts(), weights.values,
        *reconstruction[:5], elements.nodes,
    )  # fmt: skip
    fill, n_overlaps = _fill_kernel(dtype), len(reconstruction.moments)

    def fill_tiles(span: slice) -> None:
        sizes = (
            weights.n_source // shape.source_run + 1,
            len(elements.nodes),
            len(source.stencils),
            n_overlaps,
            n_overlaps,
        )
        lookup = _Lookup(*(np.zeros(size, np.int32) for size in sizes))
        fill(
            span.start,
            span.stop,
            shape,
            interleave,
            source,
            numbers,
            group_targets,
            lookup,
            laid_out,
            quadratics,
            tile_elements,
        )

    tiles.for_tiles(fill_tiles, laid_out)
    has_void = any((each == ABSENT).any() for each in (weights.columns, source.stencils[:, OWN], elements.nodes))
    return SmoothTiles(
        laid_out, quadratics, tile_elements, len(elements.blend), walked.n_slots, has_void, group_targets[:, 0]
    )


def _no_elements(dtype: np.dtype) -> Elements:
    nothing = np.empty((0, 0), dtype)
    return Elements(nothing.astype(np.int32), nothing, nothing, nothing.astype(np.int32), nothing)


def _lay_out_quadratics(walked: Walked, interleave: int, dtype: np.dtype) -> tuple[Quadratics, np.ndarray]:
    """Room for the tiles' quadratics, and the number that each has in the reconstruction."""
    lengths = np.diff(walked.quadratic_starts)
    starts = np.concatenate([[0], np.cumsum(lengths + -lengths % interleave)])
    tile = np.repeat(np.arange(len(lengths)), lengths)
    # Loops of one length come together, so that a warp's end together and a CPU predicts their ends.
    order = np.argsort(
        tile << 16 | np.minimum(walked.probes, 255) << 8 | np.minimum(walked.overlaps, 255), kind="stable"
    )
    places = np.arange(len(order)) + (starts - walked.quadratic_starts)[tile]
    total = int(starts[-1])
    numbers, n_probes = np.zeros((2, total), np.int32)
    numbers[places], n_probes[places] = walked.quadratics[order], walked.probes[order]
    counts = np.zeros((total // interleave, 3, interleave), np.int32)
    counts[places // interleave, 1, places % interleave] = walked.overlaps[order]
    room = n_probes.reshape(-1, interleave).max(axis=1).astype(np.int64) * (N_TERMS * interleave)
    quadratics = Quadratics(
        starts=starts[:-1],
        ends=starts[:-1] + lengths,
        stencils=np.zeros(total * STENCIL_SIZE, np.uint32),
        operators=np.zeros(total * N_TERMS**2, dtype),
        counts=counts.ravel(),
        firsts=((np.cumsum(room) - room)[:, None] + np.arange(interleave)).ravel(),
        moments=np.zeros(room.sum(), dtype),
    )
    return quadratics, numbers


@helper
def _column_slot(lookup: _Lookup, column: int, run: int) -> int:
    return VOID_SLOT if column == ABSENT else lookup.slot_of_run[np.uint32(column) // np.uint32(run)] + column


@helper
def _cell_slot(lookup: _Lookup, cell: int, run: int, size: int) -> int:
    """`size` is the number of cells in an element, or 0 where the cells are source columns."""
    if size == 0 or cell == ABSENT:
        return _column_slot(lookup, cell, run)
    return lookup.slot_of_element[cell // size] + cell % size


@helper
def _add_probe(quadratics: Quadratics, n: int, interleave: int, moments: np.ndarray, row: int) -> int:
    """Append a row of moments to the `n`th quadratic's, and return how many it had before."""
    at = place(n, 3, interleave) + 2 * interleave
    before = quadratics.counts[at]
    quadratics.counts[at] += 1
    for term in range(N_TERMS):
        quadratics.moments[quadratics.firsts[n] + (before * N_TERMS + term) * interleave] = moments[row, term]
    return before


@cache
def _fill_kernel(dtype: np.dtype) -> Callable[..., None]:
    def fill(
        first_tile: int,
        end_tile: int,
        shape: TileShape,
        interleave: int,
        source: _Source,
        numbers: np.ndarray,
        group_targets: np.ndarray,
        lookup: _Lookup,
        cut: Tiles,
        quadratics: Quadratics,
        elements: TileElements,
    ) -> None:
        run, size, counts = shape.source_run, source.nodes.shape[1], quadratics.counts
        for tile in range(first_tile, end_tile):
            sources: Any = cut.sources[cut.source_starts[tile] : cut.source_starts[tile + 1]]
            tiles.number_runs(lookup.slot_of_run, sources, run)
            free_slot = (len(sources) + 1) * run
            for n in range(elements.starts[tile], elements.starts[tile + 1]):
                elements.first_cells[n] = lookup.slot_of_element[elements.numbers[n]] = free_slot
                free_slot += size
                for node in range(size):
                    elements.nodes[n * size + node] = _column_slot(lookup, source.nodes[elements.numbers[n], node], run)

            for n in range(quadratics.starts[tile], quadratics.ends[tile]):
                lookup.place_of_quadratic[numbers[n]] = n
                for k in range(STENCIL_SIZE):
                    slot = _cell_slot(lookup, source.stencils[numbers[n], k], run, size)
                    quadratics.stencils[place(n, STENCIL_SIZE, interleave) + k * interleave] = slot
                for k in range(N_TERMS * N_TERMS):
                    weight = source.operators[numbers[n], k // N_TERMS, k % N_TERMS]
                    quadratics.operators[place(n, N_TERMS * N_TERMS, interleave) + k * interleave] = weight
                counts[place(n, 3, interleave)] = free_slot
                free_slot += counts[place(n, 3, interleave) + interleave]

            for group in range(cut.group_starts[tile], cut.group_starts[tile + 1]):
                step, lane = divmod(group, shape.interleave)
                first, target = cut.firsts[step], group_targets[group, 0]
                for k in range(cut.widths[group]):
                    overlap, slot = source.overlaps[source.starts[source.stencil[target]] + k], VOID_SLOT
                    if overlap != ABSENT:
                        number = source.quadratics[overlap]
                        if source.probes[number, 0] == source.probes[number, 1]:
                            lookup.slot_of_overlap[overlap] = _cell_slot(
                                lookup, source.stencils[number, OWN], run, size
                            )
                        elif lookup.tile_of_overlap[overlap] != tile + 1:
                            n = lookup.place_of_quadratic[number]
                            before = _add_probe(quadratics, n, interleave, source.moments, overlap)
                            lookup.slot_of_overlap[overlap] = counts[place(n, 3, interleave)] + before
                        lookup.tile_of_overlap[overlap], slot = tile + 1, lookup.slot_of_overlap[overlap]
                    cut.slots[entry(first, lane, k, shape.interleave)] = slot
                    cut.weights[entry(first, lane, k, shape.interleave)] = source.values[
                        source.value_starts[target] + k
                    ]
                for at in range(
                    entry(first, lane, cut.widths[group], shape.interleave), cut.firsts[step + 1], shape.interleave
                ):
                    cut.slots[at] = cut.slots[first + lane]

            for n in range(quadratics.starts[tile], quadratics.ends[tile]):
                for probe in range(source.probes[numbers[n], 0], source.probes[numbers[n], 1]):
                    if lookup.tile_of_overlap[probe] != tile + 1:
                        _add_probe(quadratics, n, interleave, source.moments, probe)

    return kernel(fill, dtype)
