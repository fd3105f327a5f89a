"""Find the quadrilaterals that may meet a region, among millions, wherever on the sphere and however uneven they are.

Each has a box in space. The boxes are sorted along a space-filling curve and taken in groups of eight, the groups'
boxes are grouped likewise, and so on up to one group. Boxes in space need no case for the poles or the seam.
"""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from remapgpu.grids import sphere
from remapgpu.grids.sphere import Vector, dot, minus, row, triple
from remapgpu.runtime import threads
from remapgpu.runtime.jit import helper, kernel

BRANCHES = 8
STACK_DEPTH = 12 * BRANCHES
# Makes up for storing boxes in single precision, and for points that are just outside a cell.
_MARGIN = 2e-7 + sphere.TOLERANCE
_BITS_AN_AXIS = 11


class Tree(NamedTuple):
    points: np.ndarray
    """The vertices of square lattices of quads, shaped (lattice * j * i, 3)."""
    side: int
    """How many quads a lattice is wide."""
    boxes: np.ndarray
    """float32 (group, 6, branch): the least x, y and z, and the greatest. The last group is the root."""
    below: np.ndarray
    """int32 (group, branch): the group that each box holds or, at the leaves, the quad."""
    n_leaf_groups: int
    dents: np.ndarray
    """int8: the corner at which each quad is a little past straight, as meshes allow, or -1 if it is convex."""


def grow(vertices: np.ndarray) -> Tree:
    """The tree of the quads between (lattice, j, i, 3) vertices. They are numbered in that order."""
    side, points = vertices.shape[1] - 1, vertices.reshape(-1, 3)
    count = len(vertices) * side * side
    sample = points[:: max(len(points) // 4096, 1)]
    low, scale = sample.min(axis=0), (1 << _BITS_AN_AXIS) / max(np.ptp(sample, axis=0).max(), 1e-9)
    keys = np.empty(count, np.uint64)
    threads.for_spans(lambda span: _place_on_curve(points, side, low, scale, span.start, keys[span]), count, 1 << 16)
    keys.sort()

    levels = [-(-count // BRANCHES)]
    while levels[-1] > 1:
        levels.append(-(-levels[-1] // BRANCHES))
    boxes, below = np.empty((sum(levels), 6, BRANCHES), np.float32), np.zeros((sum(levels), BRANCHES), np.int32)
    starts = np.cumsum([0, *levels])
    # The last group of a level may have branches to spare, whose boxes meet nothing.
    boxes[starts[1:] - 1, :3], boxes[starts[1:] - 1, 3:] = np.inf, -np.inf
    below.ravel()[:count] = keys & np.uint64(2**31 - 1)
    tree = Tree(points, side, boxes, below, levels[0], np.empty(count, np.int8))
    threads.for_spans(lambda span: _box_leaves(tree, span.start, span.stop), count, 1 << 16)
    for first, end in pairwise(starts[:-1]):
        _box_groups(boxes, below, first, end)
    return tree


@helper
def first_corner(side: int, quad: int) -> int:
    """Its other corners are 1, side + 2 and side + 1 further on, counter-clockwise."""
    line = np.uint32(quad) // np.uint32(side)
    return np.int64(quad) + np.int64(line) + np.int64(np.uint32(line) // np.uint32(side)) * (side + 1)  # type: ignore[return-value]


@helper
def box_of(ring: np.ndarray, box: np.ndarray) -> None:
    """Fill `box` with the bounds of the polygon that has the corners `ring`."""
    x = y = z = 0.0
    for k in range(len(ring)):
        x, y, z = x + ring[k, 0], y + ring[k, 1], z + ring[k, 2]
    nearness = math.inf
    for k in range(len(ring)):
        nearness = min(nearness, dot((x, y, z), row(ring, k)))
    # Every point of the polygon is a blend of its corners, lengthened by at most this.
    bulge = math.sqrt(x * x + y * y + z * z) / max(nearness, 1e-9)
    for axis in range(3):
        low, high = 1.0, -1.0
        for k in range(len(ring)):
            low, high = min(low, ring[k, axis]), max(high, ring[k, axis])
        box[axis], box[axis + 3] = min(low, low * bulge), max(high, high * bulge)


@helper
def next_quad(tree: Tree, box: np.ndarray, stack: np.ndarray, depth: int) -> tuple[int, int]:
    """The next quad whose box meets `box`, or -1, and the new depth of the stack. Begin with a depth of -1.

    The stack holds groups still to be opened, and quads as negative numbers.
    """
    boxes, below = tree.boxes, tree.below
    if depth < 0:
        stack[0], depth = len(boxes) - 1, 1
    while depth > 0:
        depth -= 1
        if stack[depth] < 0:
            return ~stack[depth], depth
        group = np.uint32(stack[depth])
        flip = -1 if group < tree.n_leaf_groups else 0
        for branch in range(BRANCHES):
            meets = True
            for axis in range(3):
                meets &= (boxes[group, axis, branch] <= box[axis + 3]) & (boxes[group, axis + 3, branch] >= box[axis])
            # Always writing, and moving on only for a hit, leaves the processor no branch to guess.
            stack[np.uint32(depth)] = below[group, branch] ^ flip
            depth += meets
    return -1, 0


@helper
def corners_of(tree: Tree, quad: int) -> tuple[Vector, Vector, Vector, Vector]:
    first, points, side = first_corner(tree.side, quad), tree.points, tree.side
    return row(points, first), row(points, first + 1), row(points, first + side + 2), row(points, first + side + 1)


@helper
def convex_part(tree: Tree, quad: int, part: int) -> tuple[Vector, Vector, Vector, Vector]:
    """The whole of a convex quad. One with a dent has two parts, the triangles on either side of it."""
    corners, dent = corners_of(tree, quad), tree.dents[quad]
    if dent < 0:
        return corners
    first = dent + 2 * part
    return corners[first & 3], corners[(first + 1) & 3], corners[(first + 2) & 3], corners[(first + 2) & 3]


@helper
def _spread_bits(value: int) -> int:
    """Two zeros after each bit."""
    value = (value | value << 16) & 0x0000FF0000FF
    value = (value | value << 8) & 0x00F00F00F00F
    value = (value | value << 4) & 0x0C30C30C30C3
    return (value | value << 2) & 0x249249249249


@kernel
def _place_on_curve(points: np.ndarray, side: int, low: np.ndarray, scale: float, first: int, keys: np.ndarray) -> None:
    """Each key is a quad's place on Morton's curve, followed by 31 bits for its number."""
    for n in range(len(keys)):
        corner, place = first_corner(side, first + n), 0
        for axis in range(3):
            middle = (points[corner, axis] + points[corner + side + 2, axis]) / 2
            step = min(max(int((middle - low[axis]) * scale), 0), (1 << _BITS_AN_AXIS) - 1)
            place |= _spread_bits(step) << axis
        keys[n] = place << 31 | first + n


@kernel
def _box_leaves(tree: Tree, first: int, end: int) -> None:
    ring, box = np.empty((4, 3)), np.empty(6)
    for leaf in range(first, end):
        group, branch = leaf // BRANCHES, leaf % BRANCHES
        quad, dent = tree.below[group, branch], -1
        corners = corners_of(tree, quad)
        for k in range(4):
            ring[k, 0], ring[k, 1], ring[k, 2] = corner = corners[k]
            if triple(corner, minus(corners[(k + 1) & 3], corner), minus(corners[(k + 3) & 3], corner)) < 0:
                dent = k
        tree.dents[quad] = dent
        box_of(ring, box)
        for axis in range(3):
            tree.boxes[group, axis, branch] = box[axis] - _MARGIN
            tree.boxes[group, axis + 3, branch] = box[axis + 3] + _MARGIN


@kernel
def _box_groups(boxes: np.ndarray, below: np.ndarray, first: int, end: int) -> None:
    """Box the groups from `first` to `end`, in the level that follows them."""
    for child in range(first, end):
        group, branch = end + (child - first) // BRANCHES, (child - first) % BRANCHES
        below[group, branch] = child
        for axis in range(3):
            low, high = boxes[child, axis, 0], boxes[child, axis + 3, 0]
            for k in range(1, BRANCHES):
                low, high = min(low, boxes[child, axis, k]), max(high, boxes[child, axis + 3, k])
            boxes[group, axis, branch], boxes[group, axis + 3, branch] = low, high
