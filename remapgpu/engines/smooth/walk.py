"""Decide which targets, quadratics, elements and source columns each tile of a reconstruction holds."""

from typing import NamedTuple

import numpy as np

from remapgpu.engines import tiles
from remapgpu.engines.tiles import Extents, TileShape
from remapgpu.runtime.jit import kernel
from remapgpu.weights.model import ABSENT, STENCIL_SIZE, Weights


class Limits(NamedTuple):
    """What an engine asks of a tile's quadratics, beyond its `TileShape`."""

    interleave: int = 1
    slots_a_target: int = 0
    """Further slots that the engine wants for each target."""
    target_room: float = 0.0
    term_room: float = 0.0
    quadratic_room: float = 0.0
    probe_room: float = 0.0
    """The room, in slots, that the weights of a target, of one of its terms, of a quadratic and of a probe take."""


class Walked(NamedTuple):
    extents: Extents
    element_starts: np.ndarray
    elements: np.ndarray
    quadratic_starts: np.ndarray
    quadratics: np.ndarray
    overlaps: np.ndarray
    """How many of each quadratic's overlaps are in its tile."""
    probes: np.ndarray
    """Those, and its probes that aren't among them."""
    n_slots: np.ndarray


class _Seen(NamedTuple):
    """One more than the last tile that needed each thing."""

    runs: np.ndarray
    elements: np.ndarray
    quadratics: np.ndarray
    overlaps: np.ndarray
    probes: np.ndarray
    """Not a tile, but how many probes each quadratic has in the present one."""


class _Lists(NamedTuple):
    """What the tiles need, one tile after another."""

    run_keys: np.ndarray
    elements: np.ndarray
    quadratics: np.ndarray
    overlaps: np.ndarray
    starts: np.ndarray
    """(tile, 5): where each tile begins among the runs of targets, and in the four lists."""


def walk(weights: Weights, shape: TileShape, nodes: np.ndarray, limits: Limits) -> Walked:
    """`nodes` is that of the reconstruction's elements, and has no columns if there are none."""
    reconstruction = weights.reconstruction
    assert reconstruction is not None
    targets, run = tiles.runs_in_order(weights, shape), shape.source_run
    sizes = weights.n_source // run + 1, len(nodes), len(reconstruction.stencils), len(reconstruction.quadratics)
    sparse = weights.stencil, weights.starts, weights.columns
    fits = reconstruction.stencils, reconstruction.quadratics, reconstruction.probes
    # A run of targets adds at most this much to any list, so the walk stops in time to be given longer ones.
    columns_a_term = STENCIL_SIZE * max(nodes.shape[1], 1)
    most = min(shape.target_run * int(np.diff(weights.starts).max()) * columns_a_term, max(sizes))
    room, n_tiles = len(weights.values) + 2 * most, 0
    while not n_tiles:
        # Pages that are never touched cost nothing.
        elements, quadratics, overlaps = np.empty((3, room), np.int32)
        starts = np.zeros((len(targets) + 1, 5), np.int64)
        lists = _Lists(np.empty(room, np.int64), elements, quadratics, overlaps, starts)
        seen = _Seen(*(np.zeros(size, np.int32) for size in (*sizes, len(reconstruction.stencils))))
        n_tiles = _walk(shape, limits, targets, sparse, fits, nodes, room - most, seen, lists)
        room *= 4
    target_starts, source_starts, element_starts, quadratic_starts, overlap_starts = starts[: n_tiles + 1].T.copy()

    quadratics = lists.quadratics[: quadratic_starts[-1]].copy()
    overlaps, probes = np.zeros((2, len(quadratics)), np.int32)
    _count(quadratic_starts, overlap_starts, lists, fits, seen.quadratics, overlaps, probes)
    n_slots = (np.diff(source_starts) + 1) * run + np.diff(overlap_starts)
    n_slots += np.diff(element_starts) * (nodes.shape[1] + 1)
    n_slots += (np.diff(target_starts) * shape.target_run) * limits.slots_a_target
    sources = tiles.source_runs(lists.run_keys[: source_starts[-1]], run, weights.n_source)
    return Walked(
        extents=Extents(source_starts, sources, target_starts, targets),
        element_starts=element_starts,
        elements=lists.elements[: element_starts[-1]].copy(),
        quadratic_starts=quadratic_starts,
        quadratics=quadratics,
        overlaps=overlaps,
        probes=probes,
        n_slots=n_slots,
    )


@kernel
def _walk(
    shape: TileShape,
    limits: Limits,
    targets: np.ndarray,
    sparse: tuple[np.ndarray, ...],
    fits: tuple[np.ndarray, ...],
    nodes: np.ndarray,
    room: int,
    seen: _Seen,
    lists: _Lists,
) -> int:
    """Add runs of targets to a tile until one doesn't fit. Returns the number of tiles, or 0 if a list is too short."""
    (stencil, starts, columns), (stencils, quadratics, probes) = sparse, fits
    seen_runs, seen_elements, seen_quadratics, seen_overlaps, probes_here = seen
    run_keys, element_list, quadratic_list, overlap_list, firsts = lists
    size, tile, position, n_runs, n_elements, n_quadratics, n_overlaps = nodes.shape[1], 0, 0, 0, 0, 0, 0
    n_terms = n_probes = most_probes = 0
    while position < len(targets):
        if max(n_runs, n_elements, n_quadratics, n_overlaps) > room:
            return 0
        before = position, n_runs, n_elements, n_quadratics, n_overlaps
        for target in range(targets[position], targets[position] + shape.target_run):
            first, end = starts[stencil[target]], starts[stencil[target] + 1]
            n_terms += end - first + (first - end) % shape.width_step
            for k in range(first, end):
                overlap = columns[k]
                if overlap == ABSENT or seen_overlaps[overlap] == tile + 1:
                    continue
                number = quadratics[overlap]
                is_cut = probes[number, 0] != probes[number, 1]
                seen_overlaps[overlap], overlap_list[n_overlaps] = tile + 1, overlap
                n_overlaps += is_cut
                is_new = seen_quadratics[number] != tile + 1
                had = 0 if is_new else probes_here[number]
                has = probes[number, 1] - probes[number, 0] if is_new else had
                has += is_cut and not probes[number, 0] <= overlap < probes[number, 1]
                probes_here[number], most_probes = has, max(most_probes, has)
                n_probes += ((has + 3) & -4) - ((had + 3) & -4)
                if not is_new:
                    continue
                seen_quadratics[number], quadratic_list[n_quadratics] = tile + 1, number
                n_quadratics += is_cut
                for place in range(STENCIL_SIZE if is_cut else 1):
                    cell = stencils[number, place]
                    if cell == ABSENT or (size and seen_elements[cell // size] == tile + 1):
                        continue
                    if size:
                        seen_elements[cell // size], element_list[n_elements] = tile + 1, cell // size
                        n_elements += 1
                    for node in range(max(size, 1)):
                        column = nodes[cell // size, node] if size else cell
                        run = np.uint32(column) // np.uint32(shape.source_run)
                        if column != ABSENT and seen_runs[run] != tile + 1:
                            seen_runs[run], run_keys[n_runs] = tile + 1, (tile << 32) + np.int64(run)
                            n_runs += 1
        position += 1
        n_targets = (position - firsts[tile, 0]) * shape.target_run
        slots = (n_runs - firsts[tile, 1] + 1) * shape.source_run + (n_elements - firsts[tile, 2]) * (size + 1)
        slots += n_overlaps - firsts[tile, 4] + n_targets * limits.slots_a_target
        # Neighbours that are stored in turn all take the room of the largest. Being sorted, they waste at most this.
        waste = (limits.interleave - 1) * (limits.quadratic_room + (most_probes + 3) * limits.probe_room)
        weighing = n_targets * limits.target_room + n_terms * limits.term_room + n_probes * limits.probe_room
        weighing += (n_quadratics - firsts[tile, 3]) * limits.quadratic_room + waste
        is_full = n_targets > shape.max_groups or slots + weighing > shape.max_slots
        if n_targets > shape.target_run and is_full:
            position, n_runs, n_elements, n_quadratics, n_overlaps = before
            tile, n_terms, n_probes, most_probes = tile + 1, 0, 0, 0
            for k in range(5):
                firsts[tile, k] = before[k]
    for k, end in enumerate((position, n_runs, n_elements, n_quadratics, n_overlaps)):
        firsts[tile + 1, k] = end
    return tile + 1


@kernel
def _count(
    quadratic_starts: np.ndarray,
    overlap_starts: np.ndarray,
    lists: _Lists,
    fits: tuple[np.ndarray, ...],
    place_of: np.ndarray,
    n_overlaps: np.ndarray,
    n_probes: np.ndarray,
) -> None:
    """Count each tile's overlaps and probes by quadratic. `place_of` is scratch memory."""
    _, quadratics, probes = fits
    for tile in range(len(quadratic_starts) - 1):
        for n in range(quadratic_starts[tile], quadratic_starts[tile + 1]):
            number = lists.quadratics[n]
            place_of[number], n_probes[n] = n, probes[number, 1] - probes[number, 0]
        for overlap in lists.overlaps[overlap_starts[tile] : overlap_starts[tile + 1]]:
            number = quadratics[overlap]
            n_overlaps[place_of[number]] += 1
            n_probes[place_of[number]] += not probes[number, 0] <= overlap < probes[number, 1]
