"""HEALPix as a target: 12 x 4^level pixels of equal area. The `healpix` library says where they are.

A pixel's edges aren't great circles, and joining its corners by great circles would change its area by up to a
tenth. So each edge becomes two arcs, which meet just so far from the straight edge that they enclose the same area
as the true one. The octagons then tile the sphere, and each has exactly a pixel's area.

Let u = 1 - |sin(latitude)|. The area between a curve and the nearer pole is the integral of u dlon. Along a true
edge that is the change of longitude times the arithmetic mean of u at its ends in the equatorial belt, and times the
geometric mean in the polar caps, where u < 1/3. Along a great circle it is the area of a triangle.
"""

import math
from dataclasses import dataclass

import numpy as np

from remapgpu.errors import RemapError, TooLargeError
from remapgpu.grids import sphere, targets

MAX_LEVEL = 13
"""The next level has more pixels than a target can have points."""

# A pixel's own coordinates at its corners, counter-clockwise from the southern one.
_CORNERS = np.array([[0.0, 1.0, 1.0, 0.0], [0.0, 0.0, 1.0, 1.0]])


@dataclass(frozen=True)
class Healpix:
    level: int
    nested: bool = True
    has_cells = on_sphere = True

    def __post_init__(self) -> None:
        if self.level < 0:
            raise RemapError(f"A HEALPix refinement level is from 0 to {MAX_LEVEL}, not {self.level}.")
        if self.level > MAX_LEVEL:
            is_nside = self.level & (self.level - 1) == 0 and self.level <= 2**MAX_LEVEL
            hint = f" For nside {self.level}, pass 'healpix:{self.level.bit_length() - 1}'." if is_nside else ""
            raise TooLargeError(f"HEALPix level {self.level:,} is too large: the limit is {MAX_LEVEL}.{hint}")
        targets.check_size(self.shape)

    @property
    def nside(self) -> int:
        return 1 << self.level

    @property
    def shape(self) -> tuple[int, ...]:
        return (12 * self.nside**2,)

    @property
    def token(self) -> str:
        return repr(self)

    @property
    def spacing(self) -> float:
        return math.degrees(math.sqrt(4 * math.pi / self.shape[0]))

    def coordinates(self) -> tuple[np.ndarray, np.ndarray]:
        import healpix

        lon, lat = healpix.pix2ang(self.nside, np.arange(self.shape[0]), nest=self.nested, lonlat=True)
        return lat, lon % 360

    def positions(self) -> np.ndarray:
        import healpix

        return np.stack(healpix.pix2vec(self.nside, np.arange(self.shape[0]), nest=self.nested), axis=-1)

    def areas(self) -> np.ndarray:
        return np.full(self.shape, 4 * math.pi / self.shape[0])

    def nested_numbers(self, pixels: np.ndarray) -> np.ndarray:
        """The numbers that some of its pixels have in the nested order."""
        import healpix

        return pixels if self.nested else healpix.ring2nest(self.nside, pixels)


def corners(level: int, nested_numbers: np.ndarray) -> np.ndarray:
    """Unit vectors shaped (3, corner, pixel), with the corners counter-clockwise."""
    import chealpix

    u, v = _CORNERS[:, :, None]
    # The library divides zero by zero for the longitude of a pole.
    return np.nan_to_num(np.array(chealpix.nest2vec_uv(1 << level, nested_numbers, u, v)), copy=False)


def lattices(level: int, nested_numbers: np.ndarray) -> np.ndarray:
    """Each pixel's octagon and a point inside it, as the (pixel, j, i, 3) vertices of two by two quadrilaterals."""
    start = corners(level, nested_numbers)
    middle = _bends(start, np.roll(start, -1, axis=1))
    lattice = np.empty((len(nested_numbers), 3, 3, 3))
    lattice[:, [0, 0, 2, 2], [0, 2, 2, 0]] = start.T
    lattice[:, [0, 1, 2, 1], [1, 2, 1, 0]] = middle.T
    lattice[:, 1, 1] = sphere.normalised(middle.sum(axis=1).T)
    return lattice


def _bends(start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """Where the two arcs of each edge meet. The vectors' components come first."""
    chord, middle = end - start, end + start
    left = np.cross(start, chord, axis=0)
    half_chord, middle_length = np.sqrt((chord * chord).sum(axis=0)) / 2, np.sqrt((middle * middle).sum(axis=0))
    # The arcs and the straight edge make two right triangles, each with tan(area / 2) = tan(a / 2) tan(b / 2).
    half_offset = np.tan(_area_to_the_left(start, end, left[2]) / 4) * (1 + middle_length / 2) / half_chord
    square = half_offset * half_offset
    bend = middle * ((1 - square) / middle_length) + left * (2 * half_offset / (half_chord * middle_length))
    return bend / (1 + square)


def _area_to_the_left(start: np.ndarray, end: np.ndarray, eastward: np.ndarray) -> np.ndarray:
    """The area between the straight edge and the true one, which is positive where that passes to the left.

    `eastward` is the sine of the change of longitude, times the distances of both ends from the axis.
    """
    up = np.copysign(1.0, start[2] + end[2])
    along = start[0] * end[0] + start[1] * end[1]
    rise, other_rise = 1 + up * start[2], 1 + up * end[2]
    u, other_u = (start[0] ** 2 + start[1] ** 2) / rise, (end[0] ** 2 + end[1] ** 2) / other_rise
    mean = np.where(u + other_u < 2 / 3, np.sqrt(u * other_u), (u + other_u) / 2)
    straight = 2 * np.arctan2(eastward, rise * other_rise + along)
    return up * (straight - mean * np.arctan2(eastward, along))
