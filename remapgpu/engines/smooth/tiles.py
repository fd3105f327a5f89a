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
from remapgpu.engines.smooth.quadratics import (
    ELEMENT_SLACK,
    END_OF_OVERLAPS,
    END_OF_PROBES,
    FIRST_RESPONSE,
    FIRST_SLOT,
    N_PLACES,
    Quadratics,
    QuadraticStarts,
    first_entry,
    nth_entry,
)
from remapgpu.engines.smooth.walk import Limits, Walked, walk
from remapgpu.engines.tiles import VOID_SLOT, Tiles, TileShape
from remapgpu.runtime.jit import helper, kernel
from remapgpu.weights.model import ABSENT, N_TERMS, STENCIL_SIZE, Elements, Weights
from remapgpu.weights.smooth.fit import OWN


class SmoothTiles(NamedTuple):
    tiles: Tiles
    """Its slots are those of overlaps, or of whole cells."""
    quadratics: Quadratics
    starts: QuadraticStarts
    elements: TileElements
    side: int
    """The nodes along an element, or 0 where the source holds means over cells."""
    n_slots: np.ndarray
    """How many each tile uses."""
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
    quadratics: np.ndarray
    responses: np.ndarray
    probes: np.ndarray
    nodes: np.ndarray


class _Filled(NamedTuple):
    tiles: Tiles
    quadratics: Quadratics
    starts: QuadraticStarts
    elements: TileElements
    numbers: np.ndarray
    """That of each quadratic in the reconstruction."""
    group_targets: np.ndarray


class _Lookup(NamedTuple):
    """Where things stand in the tile that is being filled."""

    slot_of_run: np.ndarray
    slot_of_element: np.ndarray
    place_of_quadratic: np.ndarray
    slot_of_overlap: np.ndarray
    tile_of_overlap: np.ndarray
    """One more than the last tile that held each overlap."""


def likely_targets(weights: Weights, max_slots: int, limits: Limits) -> float:
    """About how many targets a tile will hold, so that its band can be chosen to make it square."""
    assert weights.reconstruction is not None
    probes = weights.reconstruction.probes
    n_quadratics = np.count_nonzero(probes[:, 0] != probes[:, 1])
    weighing = limits.quadratic_room * n_quadratics + limits.probe_room * np.diff(probes).sum()
    # A tile's columns add about half to the slots of its overlaps, and its rim about a third to its quadratics.
    room = (1.5 + 1.5 * limits.term_room) * len(weights.values) + 1.3 * weighing
    room += (limits.slots_a_target + limits.target_room) * weights.n_target
    return float(weights.n_target * max_slots / room)


def cut(weights: Weights, shape: TileShape, limits: Limits) -> SmoothTiles:
    """`shape` has one member to a group."""
    reconstruction, dtype = weights.reconstruction, weights.values.dtype
    assert reconstruction is not None and shape.members == 1
    elements = reconstruction.elements or _no_elements(dtype)
    walked = walk(weights, shape, elements.nodes, limits)
    laid_out, group_targets = tiles.laid_out(weights, shape, walked.extents)
    laid_out.repairable[:] = True
    quadratics, starts, numbers = _lay_out_quadratics(walked, limits.interleave, dtype)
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
        *reconstruction[:4], elements.nodes,
    )  # fmt: skip
    filled = _Filled(laid_out, quadratics, starts, tile_elements, numbers, group_targets)
    fill, n_overlaps = _fill_kernel(dtype), len(reconstruction.responses)

    def fill_tiles(span: slice) -> None:
        n_runs = weights.n_source // shape.source_run + 1
        sizes = n_runs, len(elements.nodes), len(source.stencils), n_overlaps, n_overlaps
        lookup = _Lookup(*(np.zeros(size, np.int32) for size in sizes))
        fill(span.start, span.stop, shape, limits.interleave, source, lookup, filled)

    tiles.for_tiles(fill_tiles, laid_out)
    has_void = any((each == ABSENT).any() for each in (weights.columns, source.stencils[:, OWN], elements.nodes))
    return SmoothTiles(
        laid_out, quadratics, starts, tile_elements, len(elements.blend), walked.n_slots, has_void, group_targets[:, 0]
    )


def _no_elements(dtype: np.dtype) -> Elements:
    nothing = np.empty((0, 0), dtype)
    return Elements(nothing.astype(np.int32), nothing, nothing, nothing.astype(np.int32), nothing)


def _lay_out_quadratics(
    walked: Walked, interleave: int, dtype: np.dtype
) -> tuple[Quadratics, QuadraticStarts, np.ndarray]:
    """Room for the tiles' quadratics, and the number that each has in the reconstruction."""
    lengths = np.diff(walked.quadratic_starts)
    starts = np.concatenate([[0], np.cumsum(lengths + -lengths % interleave)])
    tile = np.repeat(np.arange(len(lengths)), lengths)
    # Loops of one length come together, so that a warp's end together and a CPU predicts their ends.
    turns = (walked.probes + 3) // 4
    order = np.argsort((tile << 16) - (np.minimum(turns, 255) << 8) - np.minimum(walked.overlaps, 255), kind="stable")
    placed, total = np.arange(len(order)) + (starts - walked.quadratic_starts)[tile], int(starts[-1])
    numbers, all_turns = np.zeros((2, total), np.int32)
    numbers[placed], all_turns[placed] = walked.quadratics[order], turns[order]
    room = all_turns.reshape(-1, interleave).max(axis=1).astype(np.int64) * (4 * N_TERMS * interleave)
    firsts = np.concatenate([[0], np.cumsum(room)])
    response_starts = firsts[starts // interleave]
    places = np.zeros(total * N_PLACES, np.int32)
    entries = first_entry(placed, N_PLACES, interleave)
    first_responses = firsts[placed // interleave] - response_starts[tile] + 4 * (placed % interleave)
    places[nth_entry(entries, FIRST_RESPONSE, interleave)] = first_responses
    # These are counts until the fill gives them a first slot.
    places[nth_entry(entries, END_OF_OVERLAPS, interleave)] = walked.overlaps[order]
    quadratics = Quadratics(places, np.zeros(firsts[-1], dtype))
    return quadratics, QuadraticStarts(starts, lengths, response_starts), numbers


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
def _add_probe(places: np.ndarray, responses: np.ndarray, n: int, interleave: int, five: np.ndarray) -> int:
    """Append a probe to the `n`th quadratic's, and return the slot that it has if it is an overlap."""
    first = first_entry(n, N_PLACES, interleave)
    slot = places[nth_entry(first, END_OF_PROBES, interleave)]
    places[nth_entry(first, END_OF_PROBES, interleave)] += 1
    before = (slot - places[nth_entry(first, FIRST_SLOT, interleave)]) * N_TERMS
    for term in range(N_TERMS):
        at = nth_entry(places[nth_entry(first, FIRST_RESPONSE, interleave)], before + term, interleave)
        responses[np.uint64(at)] = five[term]
    return int(slot)


@cache
def _fill_kernel(dtype: np.dtype) -> Callable[..., None]:
    def fill(
        first_tile: int,
        end_tile: int,
        shape: TileShape,
        interleave: int,
        source: _Source,
        lookup: _Lookup,
        filled: _Filled,
    ) -> None:
        cut, quadratics, starts, elements, numbers, group_targets = filled
        run, size, places = shape.source_run, source.nodes.shape[1], quadratics.places
        for tile in range(first_tile, end_tile):
            sources: Any = cut.sources[cut.source_starts[tile] : cut.source_starts[tile + 1]]
            tiles.number_runs(lookup.slot_of_run, sources, run)
            free_slot, responses = (len(sources) + 1) * run, quadratics.responses[starts.responses[tile] :]
            tile_numbers = range(starts.numbers[tile], starts.numbers[tile] + starts.counts[tile])
            for n in range(elements.starts[tile], elements.starts[tile + 1]):
                elements.first_cells[n] = lookup.slot_of_element[elements.numbers[n]] = free_slot
                free_slot += size + 1
                for node in range(size):
                    elements.nodes[n * size + node] = _column_slot(lookup, source.nodes[elements.numbers[n], node], run)

            for n in tile_numbers:
                number, first = numbers[n], first_entry(n, N_PLACES, interleave)
                lookup.place_of_quadratic[number] = n
                for k in range(STENCIL_SIZE):
                    places[nth_entry(first, k, interleave)] = _cell_slot(lookup, source.stencils[number, k], run, size)
                if size:
                    element = source.stencils[number, OWN] // size
                    places[nth_entry(first, ELEMENT_SLACK, interleave)] = lookup.slot_of_element[element] + size
                places[nth_entry(first, FIRST_SLOT, interleave)] = free_slot
                places[nth_entry(first, END_OF_PROBES, interleave)] = free_slot
                free_slot += places[nth_entry(first, END_OF_OVERLAPS, interleave)]
                places[nth_entry(first, END_OF_OVERLAPS, interleave)] = free_slot

            for group in range(cut.group_starts[tile], cut.group_starts[tile + 1]):
                step, lane = divmod(group, shape.interleave)
                at, target = cut.firsts[step] + lane, group_targets[group, 0]
                for k in range(cut.widths[group]):
                    overlap, slot = source.overlaps[source.starts[source.stencil[target]] + k], VOID_SLOT
                    if overlap != ABSENT:
                        number = source.quadratics[overlap]
                        if source.probes[number, 0] == source.probes[number, 1]:
                            slot = _cell_slot(lookup, source.stencils[number, OWN], run, size)
                        elif lookup.tile_of_overlap[overlap] != tile + 1:
                            slot = _add_probe(
                                places,
                                responses,
                                lookup.place_of_quadratic[number],
                                interleave,
                                source.responses[overlap],
                            )
                        else:
                            slot = lookup.slot_of_overlap[overlap]
                        lookup.tile_of_overlap[overlap], lookup.slot_of_overlap[overlap] = tile + 1, slot
                    cut.slots[at], cut.weights[at] = slot, source.values[source.value_starts[target] + k]
                    at += shape.interleave
                while at < cut.firsts[step + 1]:
                    cut.slots[at] = cut.slots[cut.firsts[step] + lane]
                    at += shape.interleave

            for n in tile_numbers:
                for probe in range(source.probes[numbers[n], 0], source.probes[numbers[n], 1]):
                    if lookup.tile_of_overlap[probe] != tile + 1:
                        _add_probe(places, responses, n, interleave, source.responses[probe])

    return kernel(fill, dtype)
