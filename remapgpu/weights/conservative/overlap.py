"""The exact areas in which great-circle quadrilaterals overlap the boxes of a graticule.

Let u = 1 - cos(colatitude), measured from the nearer pole so that small cells there keep their digits. Area
is du dlon, so by Green's theorem the part of a quad beyond the parallel u0 and between two meridians is the
integral of max(u - u0, 0) dlon along the quad's sides, between those meridians. The meridians add nothing,
and neither does a pole, where u = 0. A box's share is the difference of this at its two parallels.

So each side is cut at the meridians into arcs. With t = tan(colatitude / 2) at an arc's ends and
w = tan(width / 2), the integral of u is the triangle that the arc makes with the pole:

    2 atan(2 t1 t2 w / (1 + w^2 + t1 t2 (1 - w^2))).

Along an arc, c = tan(latitude) is c1 cos(lon) + s sin(lon), so it meets the parallel c0 where
(c0 + c1) w^2 - 2 s w + (c0 - c1) = 0. An error in such a root is of second order in the area.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from remapgpu.runtime.jit import helper, kernel
from remapgpu.weights.conservative.graticule import Graticule

# In radians: how far rounding can move a vertex or a meridian. Thinner overlaps aren't real.
_ROUNDING = 1e-15
# Below this, four terms of a series give tan and atan to the last digit, several times faster.
_SMALL = 0.01


class Lines(NamedTuple):
    """A graticule as the kernels read it."""

    heights: np.ndarray
    """The sine of each parallel's latitude."""
    parallels: np.ndarray
    """(pole, parallel, 3): u, t and c, counted from the north pole and from the south pole."""
    meridians: np.ndarray
    """(meridian, 3): the longitude in radians, its cosine and its sine."""

    @classmethod
    def of(cls, graticule: Graticule) -> "Lines":
        lat, lon = graticule.parallels, np.radians(graticule.meridians)
        half = np.radians([90 - lat[::-1], 90 + lat]) / 2
        parallels = np.stack([2 * np.sin(half) ** 2, np.tan(half), np.tan(np.pi / 2 - 2 * half)], axis=-1)
        return cls(np.sin(np.radians(lat)), parallels, np.stack([lon, np.cos(lon), np.sin(lon)], axis=-1))


def overlaps(vertices: np.ndarray, areas: np.ndarray, lines: Lines) -> Any:
    """A CSR matrix of (quad, box), for the quads between (element, j, i, 3) vertices, which have `areas`."""
    from scipy.sparse import csr_array

    side = vertices.shape[1]
    first = np.arange(vertices.size // 3).reshape(-1, side, side)[:, :-1, :-1].ravel()
    quads = first[:, None] + np.array([0, 1, side + 1, side])
    x, y, z = vertices.reshape(-1, 3).T
    lon = np.arctan2(y, x)
    lon[lon < 0] += 2 * np.pi
    # Rounded up to a whole turn, a vertex would be in the last column, yet no farther west than one at 0.
    lon[lon == 2 * np.pi] = 0
    points = np.stack([x, y, z, np.sqrt(x * x + y * y), lon], axis=-1)
    columns = np.digitize(lon, lines.meridians[1:-1, 0])

    frames = np.empty((len(quads), 5), np.int64)
    _frame(points, columns, quads, lines.heights, len(lines.meridians) - 1, frames)
    starts = np.concatenate([[0], np.cumsum(frames[:, 1] * frames[:, 3])])
    shared, boxes = np.zeros(starts[-1]), np.empty(starts[-1], np.int32)
    _rasterise(points, columns, quads, areas.ravel(), lines.parallels, lines.meridians, frames, starts, shared, boxes)
    n_boxes = (len(lines.heights) - 1) * (len(lines.meridians) - 1)
    matrix = csr_array((shared, boxes, starts.astype(np.int32)), (len(quads), n_boxes))
    matrix.eliminate_zeros()
    return matrix


@helper
def _eastward(angle: float) -> float:
    return angle - 2 * math.pi * ((angle > math.pi) - (angle < -math.pi))


@helper
def _row_at(heights: np.ndarray, z: float, row: int) -> int:
    """Walks from `row`, which is where the quad before this one was."""
    while row > 0 and z < heights[row]:
        row -= 1
    while row < len(heights) - 2 and z >= heights[row + 1]:
        row += 1
    return row


@kernel
def _frame(
    points: np.ndarray,
    columns: np.ndarray,
    quads: np.ndarray,
    heights: np.ndarray,
    n_columns: int,
    frames: np.ndarray,
) -> None:
    """The boxes that hold each quad: first row, rows, first column, columns, and 1 if it is in the south."""
    row = 0
    for quad in range(len(quads)):
        x = y = z = least = most = 0.0
        west = east = origin = quads[quad, 0]
        for corner in range(4):
            v = quads[quad, corner]
            x, y, z = x + points[v, 0], y + points[v, 1], z + points[v, 2]
            offset = _eastward(points[v, 4] - points[origin, 4])
            if offset < least:
                least, west = offset, v
            if offset > most:
                most, east = offset, v
        nearness, low, high = 4.0, 1.0, -1.0
        for corner in range(4):
            v = quads[quad, corner]
            nearness = min(nearness, x * points[v, 0] + y * points[v, 1] + z * points[v, 2])
            low, high = min(low, points[v, 2]), max(high, points[v, 2])
        # Every point of the quad is a blend of its corners, lengthened by at most this.
        bulge = math.sqrt(x * x + y * y + z * z) / nearness + _ROUNDING
        low, high = min(low, low * bulge), max(high, high * bulge)
        row = _row_at(heights, low, row)
        frames[quad, 0], frames[quad, 1] = row, _row_at(heights, high, row) - row + 1
        width = columns[east] - columns[west]
        width = n_columns if max(-low, high) >= 1 else width + 1 + n_columns * (width < 0)
        frames[quad, 2], frames[quad, 3], frames[quad, 4] = columns[west], width, z < 0


@helper
def _atan(x: float) -> float:
    square = x * x
    return x * (1 - square * (1 / 3 - square * (1 / 5 - square * (1 / 7)))) if abs(x) < _SMALL else math.atan(x)


@helper
def _tan(x: float) -> float:
    square = x * x
    return x * (1 + square * (1 / 3 + square * (2 / 15 + square * (17 / 315)))) if x < _SMALL else math.tan(x)


@helper
def _polar_triangle(t1: float, t2: float, w: float) -> float:
    return 2 * _atan(2 * t1 * t2 * w / (1 + w * w + t1 * t2 * (1 - w * w)))


@helper
def _piece_beyond(t1: float, t2: float, w1: float, w2: float, u0: float) -> float:
    """The integral of max(u - u0, 0) along a piece of an arc that stays on one side of the parallel."""
    w = (w2 - w1) / (1 + w1 * w2)
    return max(_polar_triangle(t1, t2, w) - 2 * u0 * _atan(w), 0.0)


@helper
def _beyond(t1: float, t2: float, w: float, plain: float, u0: float, t0: float, c0: float) -> float:
    """The integral of max(u - u0, 0) along an arc, where `plain` is that of u - u0."""
    # Arcs bulge towards their own pole, so one that is nearer than the equator is farthest at an end.
    if max(t1, t2) <= min(t0, 1.0):
        return 0.0
    c1, c2 = (1 - t1 * t1) / (2 * t1), (1 - t2 * t2) / (2 * t2)
    s = (c2 - c1 + w * w * (c2 + c1)) / (2 * w)
    discriminant = s * s - (c0 + c1) * (c0 - c1)
    if not discriminant > 0:
        return max(plain, 0.0)
    q = s + math.copysign(math.sqrt(discriminant), s)
    one, other = (c0 - c1) / q, q / (c0 + c1)
    total, t, start = 0.0, t1, 0.0
    for root in (min(one, other), max(one, other)):
        if 0 < root < w:
            total += _piece_beyond(t, t0, start, root, u0)
            t, start = t0, root
    return total + _piece_beyond(t, t2, start, w, u0) if start > 0 else max(plain, 0.0)


@helper
def _crossing(points: np.ndarray, a: int, b: int, cos: float, sin: float, up: float) -> float:
    """t where the side from a to b meets a meridian."""
    before, after = points[a, 0] * sin - points[a, 1] * cos, points[b, 1] * cos - points[b, 0] * sin
    # Each is a distance from the meridian's plane. Kept positive, they give a point on the side come what may.
    before, after = max(before, 1e-30), max(after, 1e-30)
    x = after * points[a, 0] + before * points[b, 0]
    y = after * points[a, 1] + before * points[b, 1]
    z = after * points[a, 2] + before * points[b, 2]
    square = x * x + y * y
    return max(math.sqrt(square) / (math.sqrt(square + z * z) + up * z), 1e-30)


@kernel
def _rasterise(
    points: np.ndarray,
    columns: np.ndarray,
    quads: np.ndarray,
    areas: np.ndarray,
    parallels: np.ndarray,
    meridians: np.ndarray,
    frames: np.ndarray,
    starts: np.ndarray,
    shared: np.ndarray,
    boxes: np.ndarray,
) -> None:
    """Fill each quad's frame in `shared`, column by column, with the rows counted from the quad's pole."""
    n_rows, n_columns = parallels.shape[1] - 1, len(meridians) - 1
    for quad in range(len(quads)):
        row, height, west, width = frames[quad, 0], frames[quad, 1], frames[quad, 2], frames[quad, 3]
        pole, start = frames[quad, 4], starts[quad]
        if height * width == 1:
            shared[start], boxes[start] = areas[quad], row * n_columns + west
            continue
        up, nearest = (-1.0, row) if pole else (1.0, n_rows - row - height)
        total = 0.0
        for corner in range(4):
            a, b = quads[quad, corner], quads[quad, (corner + 1) & 3]
            tilt = points[a, 0] * points[b, 1] - points[a, 1] * points[b, 0]
            if abs(tilt) <= _ROUNDING / 4 * max(points[a, 3], points[b, 3]):
                continue  # Along a meridian, or through the pole.
            # Always walking east gives the two quads that share a side the very same numbers.
            sign = math.copysign(1.0, _eastward(points[b, 4] - points[a, 4]))
            a, b = (a, b) if sign > 0 else (b, a)
            column, lon, t1 = columns[a], points[a, 4], points[a, 3] / (1 + up * points[a, 2])
            while True:
                is_last = column == columns[b]
                if is_last:
                    step, t2 = points[b, 4] - lon, points[b, 3] / (1 + up * points[b, 2])
                else:
                    step = meridians[column + 1, 0] - lon
                    t2 = _crossing(points, a, b, meridians[column + 1, 1], meridians[column + 1, 2], up)
                place = column - west + n_columns * (column < west)
                if step > 0 and place < width:
                    w = _tan(step / 2)
                    whole = _polar_triangle(t1, t2, w)
                    outer = whole - parallels[pole, nearest, 0] * step
                    total += sign * outer
                    at = start + place * height
                    for k in range(nearest + 1, nearest + height):
                        u0, t0, c0 = parallels[pole, k, 0], parallels[pole, k, 1], parallels[pole, k, 2]
                        inner, outer = outer, _beyond(t1, t2, w, whole - u0 * step, u0, t0, c0)
                        shared[at] += sign * (inner - outer)
                        at += 1
                    shared[at] += sign * outer
                if is_last:
                    break
                column = column + 1 if column + 1 < n_columns else 0
                lon, t1 = meridians[column, 0], t2

        sign, noise = math.copysign(1.0, total), 3 * _ROUNDING * math.sqrt(areas[quad])
        for place in range(width):
            column = west + place - n_columns * (west + place >= n_columns)
            for k in range(height):
                at = start + place * height + k
                shared[at] = sign * shared[at] if sign * shared[at] > noise else 0.0
                boxes[at] = (row + k if pole else row + height - 1 - k) * n_columns + column
