"""Unit vectors, and the bilinear element map with its inverse.

The map blends an element's four corners and normalises: P(s, t) = a + s b + t d + s t e, for s and t in
[0, 1]. A unit vector q lies under P where a + s b and d + s e are parallel as seen along q. With
[x, y] = q . (x cross y), that is the quadratic [b, e] s^2 + ([a, e] + [b, d]) s + [a, d] = 0, whose slope
at the wanted root is the Jacobian, which is positive for counter-clockwise corners. Likewise for t.
"""

import math

import numpy as np

from remapgpu.runtime import threads
from remapgpu.runtime.jit import helper

Vector = tuple[float, float, float]

TOLERANCE = 2e-6
"""In radians. Admits float32 (2.4e-7) and degrees to four decimals (9e-7); ne1024's nodes are 4e-4 apart."""


def to_vectors(lat: np.ndarray, lon: np.ndarray) -> np.ndarray:
    """Unit vectors, shaped (n, 3), of n points in degrees."""
    vectors = np.empty((len(lat), 3))

    def convert(span: slice) -> None:
        phi, lam = (np.radians(angle[span], dtype=np.float64) for angle in (lat, lon))
        radius = np.cos(phi)
        np.stack([radius * np.cos(lam), radius * np.sin(lam), np.sin(phi)], axis=-1, out=vectors[span])

    threads.for_spans(convert, len(lat))
    return vectors


def to_degrees(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Latitude and longitude, the latter in [0, 360) and 0 at the poles, as the models write it."""
    x, y, z = np.moveaxis(vectors, -1, 0)
    radius = np.hypot(x, y)
    lon = np.degrees(np.arctan2(y, x)) % 360
    return np.degrees(np.arctan2(z, radius)), np.where((radius < 1e-14) | (lon > 360 - 1e-12), 0.0, lon)


def normalised(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.sqrt(np.einsum("...k,...k->...", vectors, vectors))[..., None]


def _ends(reference: np.ndarray) -> np.ndarray:
    return np.stack([1 - reference, 1 + reference], axis=-1) / 2


def blend_weights(reference: np.ndarray) -> np.ndarray:
    """The share of each corner in each point of `reference` x `reference`, as (point, 4)."""
    return np.kron(_ends(reference), _ends(reference))


def blended(weights: np.ndarray, corners: np.ndarray) -> np.ndarray:
    """`weights @ corners`, for (point, 4) and (element, 4, 3). In the result's memory, the elements come last.

    That product would call BLAS once for each element, and each call takes a lock that all threads share. On 16 cores
    they spent most of their time waiting for it.
    """
    by_corner = np.ascontiguousarray(corners.transpose(1, 2, 0))
    return np.einsum("pc,cke->pke", weights, by_corner).transpose(2, 0, 1)


def blend_corners(corners: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """The bilinear map at `reference` x `reference`: corners (element, 4, 3) give (element, j, i, 3)."""
    points = np.ascontiguousarray(normalised(blended(blend_weights(reference), corners)))
    return points.reshape(len(corners), len(reference), len(reference), 3)


def cell_centres(cell_corners: np.ndarray) -> np.ndarray:
    """E3SM's point for each cell of an (element, j, i, 3) lattice: the normalised mean of its corners."""
    rows = cell_corners[:, 1:] + cell_corners[:, :-1]
    return normalised(rows[:, :, 1:] + rows[:, :, :-1])


def blend_jacobians(corners: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """The Jacobian of `blend_corners`, P . (dP/dxi cross dP/deta) / |P|^3, as (element, j, i)."""
    ends, slopes = _ends(reference), np.tile([-0.5, 0.5], (len(reference), 1))
    point, sides = blended(blend_weights(reference), corners), corners - corners[:, :1]
    normal = np.cross(blended(np.kron(ends, slopes), sides), blended(np.kron(slopes, ends), sides))
    jacobians = (point * normal).sum(axis=-1) / (point * point).sum(axis=-1) ** 1.5
    return np.ascontiguousarray(jacobians).reshape(len(corners), len(reference), len(reference))


@helper
def row(vectors: np.ndarray, n: int) -> Vector:
    return vectors[n, 0], vectors[n, 1], vectors[n, 2]


@helper
def dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@helper
def minus(a: Vector, b: Vector) -> Vector:
    return a[0] - b[0], a[1] - b[1], a[2] - b[2]


@helper
def triple(q: Vector, a: Vector, b: Vector) -> float:
    return q[0] * (a[1] * b[2] - a[2] * b[1]) + q[1] * (a[2] * b[0] - a[0] * b[2]) + q[2] * (a[0] * b[1] - a[1] * b[0])


@helper
def _rising_root(square: float, linear: float, constant: float) -> float:
    # This form has no cancellation when the element is nearly a parallelogram and `square` nearly 0.
    return -2 * constant / (linear + math.sqrt(max(linear * linear - 4 * square * constant, 0.0)))


@helper
def invert_bilinear(q: Vector, c00: Vector, c10: Vector, c01: Vector, c11: Vector) -> tuple[float, float]:
    """The reference coordinates, on [-1, 1], of the unit vector `q` in the element with these corners."""
    # Taking q from the first corner changes no product, but keeps the digits of a small element.
    a, b, d = minus(c00, q), minus(c10, c00), minus(c01, c00)
    e = minus(minus(c11, c10), d)
    twist, area = triple(q, a, e), triple(q, b, d)
    s = _rising_root(triple(q, b, e), area + twist, triple(q, a, d))
    t = _rising_root(triple(q, e, d), area - twist, triple(q, b, a))
    return 2 * s - 1, 2 * t - 1
