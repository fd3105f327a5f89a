"""Cut polygons on the sphere into convex quadrilaterals, which is all that the overlaps need to know.

A convex polygon becomes a fan from its first corner. One that isn't convex first loses ears, which are triangles at
a corner that hold no other corner, until it is. A triangle is a quadrilateral whose last corner is repeated.
"""

import math

import numpy as np

from remapgpu.grids.sphere import dot, minus, row, triple
from remapgpu.runtime.jit import helper, kernel

SOUND, NO_AREA, CROSSED, TOO_WIDE = range(4)
"""What is found of each polygon. Only a sound one gives quadrilaterals."""

# In radians. Corners at a pole differ by this much when their longitudes do.
_SAME_CORNER = 1e-14
# The cosine of the greatest angle from a polygon's middle to a corner.
_WIDEST = 0.2


def split(vertices: np.ndarray, polygons: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The (quad, 4) vertex numbers, counter-clockwise; each quad's polygon; and what was found of each polygon.

    `polygons` lists vertex numbers in either direction, and -1 for none.
    """
    count, width = polygons.shape
    quads = np.empty((count * max(width - 2, 1), 5), np.int32)
    found, ring = np.empty(count, np.int8), np.empty(width, np.int32)
    made = _split(vertices, np.ascontiguousarray(polygons, np.int32), ring, quads, found)
    return quads[:made, :4].copy(), quads[:made, 4].copy(), found


@helper
def _turn(vertices: np.ndarray, a: int, b: int, c: int) -> float:
    """Twice the area of a small triangle, and negative if it is clockwise."""
    corner = row(vertices, b)
    return triple(corner, minus(row(vertices, c), corner), minus(row(vertices, a), corner))


@helper
def _distance(vertices: np.ndarray, a: int, b: int) -> float:
    apart = minus(row(vertices, a), row(vertices, b))
    return math.sqrt(dot(apart, apart))


@helper
def _distinct_corners(vertices: np.ndarray, corners: np.ndarray, ring: np.ndarray) -> int:
    """Copy the corners to `ring`, without padding or repeats, and return their number."""
    n = 0
    for k in range(len(corners)):
        if corners[k] >= 0 and (n == 0 or _distance(vertices, corners[k], ring[n - 1]) > _SAME_CORNER):
            ring[n] = corners[k]
            n += 1
    return n - (n > 1 and _distance(vertices, ring[0], ring[n - 1]) <= _SAME_CORNER)


@helper
def _is_too_wide(vertices: np.ndarray, ring: np.ndarray, n: int) -> bool:
    x = y = z = 0.0
    for k in range(n):
        x, y, z = x + vertices[ring[k], 0], y + vertices[ring[k], 1], z + vertices[ring[k], 2]
    nearness = math.inf
    for k in range(n):
        nearness = min(nearness, dot((x, y, z), row(vertices, ring[k])))
    return nearness <= _WIDEST * math.sqrt(x * x + y * y + z * z)


@helper
def _next_ear(vertices: np.ndarray, ring: np.ndarray, n: int, noise: float) -> int:
    """The place in `ring` of an ear; -1 if the polygon is convex; or n if its sides cross."""
    is_convex = True
    for k in range(n):
        is_convex &= _turn(vertices, ring[k - 1 + n * (k == 0)], ring[k], ring[k + 1 - n * (k == n - 1)]) >= 0
    if is_convex:
        return -1
    for k in range(n):
        a, b, c = ring[(k + n - 1) % n], ring[k], ring[(k + 1) % n]
        turn = _turn(vertices, a, b, c)
        is_ear = turn >= -noise
        for other in range(k + 2, k + n - 1 if turn > noise else 0):
            p = ring[other % n]
            is_ear &= min(_turn(vertices, a, b, p), _turn(vertices, b, c, p)) <= 0 or _turn(vertices, c, a, p) < -noise
        if is_ear:
            return k
    return n


@kernel
def _split(vertices: np.ndarray, polygons: np.ndarray, ring: np.ndarray, quads: np.ndarray, found: np.ndarray) -> int:
    made = 0
    for polygon in range(len(polygons)):
        n, made_before = _distinct_corners(vertices, polygons[polygon], ring), made
        area = reach = 0.0
        for k in range(1, n - 1):
            area += _turn(vertices, ring[0], ring[k], ring[k + 1])
            reach = max(reach, _distance(vertices, ring[0], ring[k]), _distance(vertices, ring[0], ring[k + 1]))
        for k in range(n // 2 if area < 0 else 0):
            ring[k], ring[n - 1 - k] = ring[n - 1 - k], ring[k]
        noise = 1e-15 * reach
        state = TOO_WIDE if n > 2 and _is_too_wide(vertices, ring, n) else SOUND

        while state == SOUND and n > 2:
            ear = _next_ear(vertices, ring, n, noise)
            if ear == n:
                state = CROSSED
                break
            # An ear loses its tip, and a convex polygon the two corners after its first.
            first = 0 if ear < 0 else (ear + n - 1) % n
            lost = 2 if ear < 0 and n > 3 else 1
            for corner in range(4):
                quads[made, corner] = ring[(first + min(corner, lost + 1)) % n]
            quads[made, 4] = polygon
            a, b, c, d = quads[made, 0], quads[made, 1], quads[made, 2], quads[made, 3]
            made += _turn(vertices, a, b, c) + _turn(vertices, a, c, d) > noise
            n -= lost
            for k in range(1 if ear < 0 else ear, n):
                ring[k] = ring[k + lost]
        if state != SOUND:
            made = made_before
        found[polygon] = NO_AREA if state == SOUND and made == made_before else state
    return made
