"""The integrals of a quadratic's terms over the overlaps of quadrilaterals with the boxes of a graticule.

On a cell's plane its sides and the meridians are straight, so the part of the cell between two meridians is a convex
polygon. A box's part of that is what lies north of its southern parallel, less what lies north of its northern one.

A parallel bounds a convex cap round the nearer pole. So each side of the polygon has at most one piece inside the cap,
and an arc of the parallel joins the end of one piece to the start of the next. An arc is replaced by two straight lines
that enclose the same area. Neighbouring boxes share that replacement, so the boxes' parts add up to the whole cell.
"""

import math
from typing import Any

import numpy as np

from remapgpu.grids.sphere import Vector, minus, row
from remapgpu.runtime.jit import helper, kernel
from remapgpu.weights.conservative.overlap import Lines
from remapgpu.weights.smooth.shapes import NOTHING, Integrals, Point, Shapes, combined, projected, with_side

# An arc is cut into this many parts for each radian of longitude, which leaves the area under it right to 2e-4.
_PARTS_A_RADIAN = 8
# Two meridians can add one corner each to a quadrilateral, and rounding can make it seem to have more.
_MOST_CORNERS = 16


def integrals(shapes: Shapes, corners: np.ndarray, overlaps: Any, lines: Lines) -> np.ndarray:
    """The `Integrals` of each entry of `overlaps`, a CSR matrix of (quad, box). `corners` is (quad, 4, 3)."""
    found = np.zeros((overlaps.nnz, len(NOTHING)))
    # t is tan(colatitude / 2), which gives a parallel's radius without losing digits near the poles.
    t = np.minimum(lines.parallels[0, ::-1, 1], lines.parallels[1, :, 1])
    parallels = np.stack([lines.heights, 2 * t / (1 + t * t)], axis=-1)
    starts, boxes = overlaps.indptr.astype(np.int64), overlaps.indices.astype(np.int64)
    _integrate(
        shapes.frames, corners, starts, boxes, parallels, lines.meridians, np.empty((2, _MOST_CORNERS, 3)), found
    )
    return found


@helper
def _less(a: Integrals, b: Integrals) -> Integrals:
    return a[0] - b[0], a[1] - b[1], a[2] - b[2], a[3] - b[3], a[4] - b[4], a[5] - b[5]


@helper
def _clip(polygon: np.ndarray, count: int, normal_x: float, normal_y: float, kept: np.ndarray) -> int:
    """Write the part of a polygon on one side of a meridian into `kept`, and return how many corners that has."""
    n_kept, start = 0, row(polygon, count - 1)
    for corner in range(count):
        end = row(polygon, corner)
        before, after = start[0] * normal_x + start[1] * normal_y, end[0] * normal_x + end[1] * normal_y
        if (before < 0) != (after < 0):
            crossing = combined(start, 1.0, minus(end, start), before / (before - after))
            kept[n_kept, 0], kept[n_kept, 1], kept[n_kept, 2] = crossing
            n_kept += 1
        if after >= 0:
            kept[n_kept, 0], kept[n_kept, 1], kept[n_kept, 2] = end
            n_kept += 1
        start = end
    return n_kept


@helper
def _is_in_cap(point: Vector, height: float, radius: float) -> bool:
    """The cap's edge is `height` from the equator's plane. It is the northern cap unless that is negative."""
    z = point[2] if height >= 0 else -point[2]
    return z > 0 and (radius * z) ** 2 > height * height * (point[0] ** 2 + point[1] ** 2)


@helper
def _crossings(start: Vector, step: Vector, height: float, radius: float) -> tuple[float, float]:
    """After how many steps a line enters the cone through a parallel, and leaves it. NaN if it misses."""
    flat, steep = radius * radius, height * height
    a = flat * step[2] ** 2 - steep * (step[0] ** 2 + step[1] ** 2)
    b = flat * start[2] * step[2] - steep * (start[0] * step[0] + start[1] * step[1])
    c = flat * start[2] ** 2 - steep * (start[0] ** 2 + start[1] ** 2)
    # This is b^2 - ac, in a form that doesn't cancel near the equator.
    tilt = (start[2] * step[0] - step[2] * start[0]) ** 2 + (start[2] * step[1] - step[2] * start[1]) ** 2
    root = np.sqrt(steep * (flat * tilt - steep * (start[0] * step[1] - start[1] * step[0]) ** 2))
    enters, leaves = (root - b) / a, (-root - b) / a
    # One of those cancels where the other is far away. The form that doesn't is 0 / 0 where the line only touches.
    if abs(b) + root > abs(a):
        return (c / (-root - b), leaves) if b > 0 else (enters, c / (root - b))
    return enters, leaves


@helper
def _on_parallel(start: Vector, end: Vector, share: float, height: float, radius: float) -> Vector:
    x, y, _ = combined(start, 1 - share, end, share)
    scale = radius / math.sqrt(x * x + y * y)
    return x * scale, y * scale, height


@helper
def _with_arc(
    so_far: Integrals, frame: np.ndarray, start: Vector, end: Vector, height: float, radius: float
) -> Integrals:
    """Add an arc of a parallel. A parabola encloses 4/3 of the triangle between its ends and its middle."""
    chord = minus(end, start)
    n_parts = 1 + int(min(math.sqrt(chord[0] ** 2 + chord[1] ** 2) / radius, 2.0) * _PARTS_A_RADIAN)
    first: Point = projected(frame, start)
    for part in range(n_parts):
        middle = projected(frame, _on_parallel(start, end, (part + 0.5) / n_parts, height, radius))
        is_last = part == n_parts - 1
        last = projected(frame, end if is_last else _on_parallel(start, end, (part + 1) / n_parts, height, radius))
        apex = (8 * middle[0] - first[0] - last[0]) * (1 / 6), (8 * middle[1] - first[1] - last[1]) * (1 / 6)
        so_far, first = with_side(with_side(so_far, first, apex), apex, last), last
    return so_far


@helper
def _in_cap(frame: np.ndarray, polygon: np.ndarray, count: int, height: float, radius: float) -> Integrals:
    total, start = NOTHING, row(polygon, count - 1)
    was_in, has_pieces, is_joined = _is_in_cap(start, height, radius), False, True
    first_point = last_point = start
    # One turn more than there are sides joins the last piece to the first.
    for corner in range(count + 1):
        piece_start = piece_end = first_point
        has_piece = has_pieces
        if corner < count:
            end = row(polygon, corner)
            is_in, step = _is_in_cap(end, height, radius), minus(end, start)
            enters, leaves = (0.0, 1.0) if was_in and is_in else _crossings(start, step, height, radius)
            on_this_side = (start[2] + enters * step[2]) * height > 0
            has_piece = was_in or is_in or (0 < enters < leaves < 1 and on_this_side)
            # Rounding can lose the crossing of a side that barely leaves the cap. The nearest end then serves.
            enters = 0.0 if was_in or enters < 0 else enters if enters < 1 else 1.0
            leaves = 1.0 if is_in or leaves > 1 else leaves if leaves > 0 else 0.0
            piece_start, piece_end = combined(start, 1.0, step, enters), combined(start, 1.0, step, leaves)
            is_joined, start, was_in = was_in, end, is_in
        else:
            is_joined = was_in
        if has_piece:
            if not has_pieces:
                first_point, has_pieces = piece_start, True
            elif not is_joined:
                total = _with_arc(total, frame, last_point, piece_start, height, radius)
            total, last_point = with_side(total, projected(frame, piece_start), projected(frame, piece_end)), piece_end
    return total


@kernel
def _integrate(
    frames: np.ndarray,
    corners: np.ndarray,
    starts: np.ndarray,
    boxes: np.ndarray,
    parallels: np.ndarray,
    meridians: np.ndarray,
    polygons: np.ndarray,
    found: np.ndarray,
) -> None:
    n_columns, halved, strip = len(meridians) - 1, polygons[0], polygons[1]
    for quad in range(len(corners)):
        frame, column, count, known = frames[quad], -1, 0, (-1, -1)
        whole = north_of_south = north_of_north = NOTHING
        # A quad that lies in one box needs no integrals.
        for n in range(starts[quad], starts[quad + 1] if starts[quad + 1] > starts[quad] + 1 else 0):
            south = boxes[n] // n_columns
            if boxes[n] - south * n_columns != column:
                column, known, whole = boxes[n] - south * n_columns, (-1, -1), NOTHING
                count = _clip(corners[quad], 4, -meridians[column, 2], meridians[column, 1], halved)
                count = _clip(halved, count, meridians[column + 1, 2], -meridians[column + 1, 1], strip)
                for corner in range(count):
                    start = projected(frame, row(strip, corner - 1 if corner else count - 1))
                    whole = with_side(whole, start, projected(frame, row(strip, corner)))
            # The boxes of a strip come in order, so one of this box's parallels was usually the last one's too.
            before = north_of_south, north_of_north
            for parallel in range(south, south + 2):
                height, radius = parallels[parallel, 0], parallels[parallel, 1]
                if parallel == known[0] or parallel == known[1]:
                    north_of = before[parallel - known[0]]
                else:
                    cap = _in_cap(frame, strip, count, height, radius) if radius > 0 and count else NOTHING
                    north_of = cap if height >= 0 else _less(whole, cap)
                north_of_south, north_of_north = north_of_north, north_of
            known = south, south + 1
            for k, value in enumerate(_less(north_of_south, north_of_north)):
                found[n, k] = value
