"""Turn an element's nodes into the means of its polynomial over its cells, within bounds and with the same integral.

A cell's bounds are the range of the nodes round it, widened where the element is smooth, and never beyond the range of
the row. What a clip to those bounds takes from the integral is given back to the cells that have room, in proportion to
their room. Level ground beside a step has no room, so it stays level.
"""

from typing import Any, NamedTuple

import numpy as np

from remapgpu.engines import ops
from remapgpu.engines.cpu import lanes
from remapgpu.engines.smooth import slots
from remapgpu.engines.smooth.quadratics import RowRange, smooth_slack, widened_bounds
from remapgpu.runtime.jit import helper

# How much the second differences' spread over an element counts against their size. With 1.5, a disc rang by 2%.
_SPREAD = 3.0


class TileElements(NamedTuple):
    """Those of all the tiles. The last four arrays are those of `weights.model.Elements`, flattened."""

    starts: Any
    numbers: Any
    """Each one's place in `matrices` and `shares`."""
    first_cells: Any
    """The slot of each one's first cell. The element's slack has the slot after its last."""
    nodes: Any
    """The slots of each one's nodes."""
    matrices: Any
    shares: Any
    windows: Any
    blend: Any


class Element(NamedTuple):
    side: Any
    first_node: Any
    first_cell: Any
    first_share: Any


@helper
def _node(memory: Any, elements: TileElements, element: Element, node: Any) -> Any:
    return slots.read(memory, elements.nodes[np.uint64(element.first_node + node)])


@helper
def _slack(memory: Any, element: Element, zero: Any) -> Any:
    """Second differences that agree all over the element show it to be smooth. It takes two in a line to tell."""
    side, curvature, spread = element.side, zero, zero
    for axis in range(2 if side >= 4 else 0):
        along, across = (1, side) if axis == 0 else (side, 1)
        least, most = zero + np.inf, zero - np.inf
        for line in range(side):
            for middle in range(1, side - 1):
                slot = element.first_cell + line * across + middle * along
                own = slots.read(memory, slot)
                bend = (slots.read(memory, slot + along) - own) - (own - slots.read(memory, slot - along))
                least, most = ops.widened(least, most, bend)
        curvature, spread = max(curvature, max(most, zero - least)), max(spread, most - least)
    return smooth_slack(curvature, _SPREAD * spread)


@helper
def _range_of_nodes(
    memory: Any, elements: TileElements, element: Element, j: Any, i: Any, whole: Any, zero: Any
) -> Any:
    """Of the nodes round cell (j, i), or of the whole element."""
    side, windows, low, high = element.side, elements.windows, zero + np.inf, zero - np.inf
    for line in range(0 if whole else windows[2 * j], side if whole else windows[2 * j + 1]):
        for node in range(0 if whole else windows[2 * i], side if whole else windows[2 * i + 1]):
            low, high = ops.widened(low, high, _node(memory, elements, element, line * side + node))
    return low, high


@helper
def _limit(memory: Any, elements: TileElements, element: Element, row_range: RowRange, zero: Any) -> None:
    side, slack = element.side, _slack(memory, element, zero)
    slots.write(memory, element.first_cell + side * side, slack)
    excess = room_above = room_below = share = zero
    # One sweep clips and the next gives back. In a very distorted element the room can run out, and then two more
    # sweeps follow with the range of all its nodes, which always has enough.
    for sweep in range(4):
        for j in range(side):
            for i in range(side):
                low, high = _range_of_nodes(memory, elements, element, j, i, sweep >= 2, zero)
                low, high = widened_bounds(low, high, slack, row_range)
                slot, area = element.first_cell + j * side + i, elements.shares[element.first_share + j * side + i]
                mean = slots.read(memory, slot)
                held = ops.clipped(mean + share * (ops.where(excess > 0.0, high, low) - mean), low, high)
                slots.write(memory, slot, held)
                if sweep & 1 == 0:
                    excess = excess + area * (mean - held)
                    room_above, room_below = room_above + area * (high - held), room_below + area * (held - low)
        room = ops.where(excess > 0.0, room_above, room_below)
        if sweep & 1 == 0:
            share = ops.where(room > abs(excess), min(abs(excess) / room, 1.0), 1.0 + zero)
        else:
            excess = ops.where(abs(excess) > room, ops.where(excess > 0.0, excess - room, excess + room), zero)
            room_above = room_below = share = zero
        if lanes.every(excess == 0.0):
            break


@helper
def _blend(memory: Any, elements: TileElements, element: Element, is_whole: Any, least_share: Any, zero: Any) -> None:
    """In the rows that lack a node, give each cell the first-order blend of its nodes, by the missing-value rule."""
    side, windows = element.side, elements.windows
    for j in range(side):
        for i in range(side):
            so_far = zero, zero, zero, zero + np.inf, zero - np.inf
            for line in range(windows[2 * j], windows[2 * j + 1]):
                for node in range(windows[2 * i], windows[2 * i + 1]):
                    weight = elements.blend[j * side + line] * elements.blend[i * side + node]
                    if weight > 0:
                        so_far = ops.tally(so_far, _node(memory, elements, element, line * side + node), weight, zero)
            blended = ops.renormalised(so_far, False, True, least_share, zero + ops.NEGLIGIBLE, zero + np.nan)
            slot = element.first_cell + j * side + i
            slots.write(memory, slot, ops.where(is_whole, slots.read(memory, slot), blended))


@helper
def fill_cells(
    memory: Any, elements: TileElements, n: Any, side: Any, row_range: RowRange, least_share: Any, zero: Any
) -> None:
    """Write the means over the cells of the `n`th of all the tiles' elements into their slots. `zero` is a vector."""
    size = np.int64(side) * side
    element = Element(np.int64(side), n * size, np.int64(elements.first_cells[n]), elements.numbers[n] * size)
    # Differences from one node keep a constant exactly.
    base, change = _node(memory, elements, element, 0), zero
    for cell in range(size):
        change, at = zero, (element.first_share + cell) * size
        for node in range(size):
            change = change + elements.matrices[np.uint64(at + node)] * (_node(memory, elements, element, node) - base)
        slots.write(memory, element.first_cell + cell, base + change)
    _limit(memory, elements, element, row_range, zero)
    is_whole = abs(change) < np.inf
    if not lanes.every(is_whole):
        slack_slot = element.first_cell + size
        slots.write(memory, slack_slot, ops.where(is_whole, slots.read(memory, slack_slot), zero))
        _blend(memory, elements, element, is_whole, least_share, zero)
