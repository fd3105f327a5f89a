"""The exact areas in which polygons overlap convex quadrilaterals, where all sides are great circles.

A side is a plane through the centre of the sphere. The polygon is cut by each of a quad's four planes in turn, as
Sutherland and Hodgman do. It need not be convex: the lines that join its parts enclose nothing. No step asks which
sides cross or which corners coincide, so shared sides and identical meshes are no special case. Rounding can only
leave a sliver as thin as the rounding itself, which is dropped.

Corners are kept as offsets from the polygon's first, so that a small cell keeps all its digits. A triangle with
corners a, b and c, of any lengths, has the area E in

    tan(E / 2) = a . (b x c) / (|a||b||c| + (a . b)|c| + (b . c)|a| + (c . a)|b|).
"""

import math
from typing import Any

import numpy as np

from remapgpu.grids import sphere
from remapgpu.grids.sphere import Vector, dot, minus, row, triple
from remapgpu.runtime import threads
from remapgpu.runtime.jit import helper, kernel
from remapgpu.weights.overlaps.tree import STACK_DEPTH, Tree, box_of, convex_part, corners_of, next_quad

# In radians: how far rounding can move a vertex. Thinner overlaps aren't real.
_ROUNDING = 1e-15


def overlaps(rings: np.ndarray, tree: Tree, n_quads: int) -> Any:
    """A CSR matrix of (polygon, quad), for polygons given by (polygon, corner, 3) counter-clockwise unit vectors."""
    from scipy.sparse import csr_array

    starts = np.zeros(len(rings) + 1, np.int64)
    # Pages that are never touched cost nothing.
    quads, areas = np.empty(16 * len(rings) + (1 << 18), np.int32), np.empty(16 * len(rings) + (1 << 18))
    done = 0
    while (done := _overlap(rings, tree, done, starts, quads, areas)) < len(rings):
        quads, areas = np.resize(quads, 2 * len(quads)), np.resize(areas, 2 * len(areas))
    count = starts[-1]
    return csr_array((areas[:count].copy(), quads[:count].copy(), starts.astype(np.int32)), (len(rings), n_quads))


def holds(tree: Tree, points: np.ndarray) -> np.ndarray:
    """True for each of the (point, 3) unit vectors that lies in or on any quad."""
    held = np.empty(len(points), bool)
    threads.for_spans(lambda span: _hold(tree, points[span], held[span]), len(points))
    return held


@helper
def workspace(n_corners: int) -> np.ndarray:
    """Room for a polygon and what each of four cuts leaves of it. A cut adds at most one corner for every two."""
    return np.zeros((5, 6 * n_corners, 3))


@helper
def _inward(start: Vector, end: Vector) -> Vector:
    """The normal of a side's plane, about as long as the side. For a repeated corner it is zero."""
    x, y, z = minus(end, start)
    return start[1] * z - start[2] * y, start[2] * x - start[0] * z, start[0] * y - start[1] * x


@helper
def _is_outside(work: np.ndarray, n: int, normal: Vector, level: float) -> bool:
    """True if none of the polygon in `work[0]` is on the inner side of a plane."""
    deepest = -math.inf
    for k in range(n):
        deepest = max(deepest, normal[0] * work[0, k, 0] + normal[1] * work[0, k, 1] + normal[2] * work[0, k, 2])
    return deepest <= level and dot(normal, normal) > 0


@helper
def _cut(work: np.ndarray, stage: int, n: int, normal: Vector, level: float) -> int:
    """Put the part of `work[stage]` that is inside a plane in `work[stage + 1]`, and return its number of corners."""
    kept, last = np.uint64(0), np.uint64(max(n - 1, 0))
    before = work[stage, last, 0], work[stage, last, 1], work[stage, last, 2]
    depth_before = dot(normal, before) - level
    for k in range(n):
        corner = work[stage, k, 0], work[stage, k, 1], work[stage, k, 2]
        depth = dot(normal, corner) - level
        # Both points are always written, and kept by moving on, which leaves the processor no branch to guess.
        share = depth_before / (depth_before - depth)
        for axis in range(3):
            work[stage + 1, kept, axis] = before[axis] + share * (corner[axis] - before[axis])
        kept += np.uint64((depth >= 0) != (depth_before >= 0))
        for axis in range(3):
            work[stage + 1, kept, axis] = corner[axis]
        kept += np.uint64(depth >= 0)
        before, depth_before = corner, depth
    return int(np.int64(kept))


@helper
def clip(work: np.ndarray, n: int, origin: Vector, quad: tuple[Vector, Vector, Vector, Vector]) -> int:
    """Put the part of the polygon `work[0]` that is in the quad in `work[4]`, and return its number of corners."""
    a, b, c, d = quad
    normals = _inward(a, b), _inward(b, c), _inward(c, d), _inward(d, a)
    levels = (
        dot(normals[0], minus(a, origin)),
        dot(normals[1], minus(b, origin)),
        dot(normals[2], minus(c, origin)),
        dot(normals[3], minus(d, origin)),
    )
    for side in range(4):
        if _is_outside(work, n, normals[side], levels[side]):
            return 0
    for side in range(4):
        n = _cut(work, side, n, normals[side], levels[side])
    return n


@helper
def _area(work: np.ndarray, n: int, origin: Vector) -> float:
    """The area of the polygon in `work[4]`."""
    first = work[4, 0, 0], work[4, 0, 1], work[4, 0, 2]
    a = origin[0] + first[0], origin[1] + first[1], origin[2] + first[2]
    a_length = b_length = math.sqrt(dot(a, a))
    b, to_b, total = a, (0.0, 0.0, 0.0), 0.0
    for k in range(1, n):
        to_c = minus((work[4, k, 0], work[4, k, 1], work[4, k, 2]), first)
        c = a[0] + to_c[0], a[1] + to_c[1], a[2] + to_c[2]
        c_length = math.sqrt(dot(c, c))
        sine = triple(a, to_b, to_c)
        cosine = (a_length * b_length + dot(a, b)) * c_length + dot(b, c) * a_length + dot(c, a) * b_length
        if abs(sine) < 2e-3 * cosine:
            # Three terms of the series give the arctangent to the last digit.
            tangent = sine / cosine
            total += tangent * (1 - tangent * tangent * (1 / 3 - tangent * tangent / 5))
        else:
            total += math.atan2(sine, cosine)
        b, to_b, b_length = c, to_c, c_length
    return 2 * total


@kernel
def _overlap(
    rings: np.ndarray, tree: Tree, first: int, starts: np.ndarray, quads: np.ndarray, areas: np.ndarray
) -> int:
    """Fill in the polygons from `first` on. Returns the first for which there was no room."""
    n_corners = rings.shape[1]
    work, box, stack = workspace(n_corners), np.empty(6, np.float32), np.empty(STACK_DEPTH, np.int32)
    for polygon in range(first, len(rings)):
        ring, count = rings[polygon], starts[polygon]
        origin, reach = row(ring, 0), 0.0
        for k in range(n_corners):
            offset = minus(row(ring, k), origin)
            work[0, k, 0], work[0, k, 1], work[0, k, 2] = offset
            reach = max(reach, dot(offset, offset))
        box_of(ring, box)
        depth = -1
        while True:
            quad, depth = next_quad(tree, box, stack, depth)
            if quad < 0:
                break
            area = 0.0
            for part in range(1 if tree.dents[quad] < 0 else 2):
                corners = convex_part(tree, quad, part)
                n = clip(work, n_corners, origin, corners)
                area += _area(work, n, origin) if n > 2 else 0.0
            if area <= 0:
                continue
            one, other = minus(corners[2], corners[0]), minus(corners[3], corners[1])
            if area > 3 * _ROUNDING * math.sqrt(min(reach, max(dot(one, one), dot(other, other)))):
                if count == len(quads):
                    return polygon
                quads[count], areas[count] = quad, area
                count += 1
        starts[polygon + 1] = count
    return len(rings)


@kernel
def _hold(tree: Tree, points: np.ndarray, held: np.ndarray) -> None:
    box, stack = np.empty(6, np.float32), np.empty(STACK_DEPTH, np.int32)
    for n in range(len(points)):
        point, depth, is_held = row(points, n), -1, False
        for axis in range(3):
            box[axis] = box[axis + 3] = point[axis]
        while not is_held:
            quad, depth = next_quad(tree, box, stack, depth)
            if quad < 0:
                break
            corners, is_held = corners_of(tree, quad), True
            for side in range(4):
                normal = _inward(corners[side], corners[(side + 1) & 3])
                # The tolerance closes the cracks between cells whose corners were rounded separately.
                is_held &= dot(normal, minus(point, corners[side])) >= -sphere.TOLERANCE * math.sqrt(
                    dot(normal, normal)
                )
        held[n] = is_held
