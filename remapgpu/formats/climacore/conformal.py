"""The conformal map of a cube's face to the sphere, by the series of Rančić, Purser and Mesinger (1996).

Let z run from a corner of the face, whose side is 1, and let t be the stereographic coordinate about that
corner's image. The corner's right angle opens to 120 degrees, and the map has the cube's symmetry, so
(√2 t)^3 is a power series in z^4. A quarter of the face has |z^4| <= 1/4, where 20 terms reach rounding.
"""

import numpy as np
from numpy.polynomial.polynomial import polyval

# The paper's table, which defines ClimaCore's mesh. The exact coefficients differ from it by about 1e-9.
_SERIES = (
    *(1.47713062600964, -0.38183510510174, -0.05573058001191, -0.00895883606818, -0.00791315785221),
    *(-0.00486625437708, -0.00329251751279, -0.00235481488325, -0.00175870527475, -0.00135681133278),
    *(-0.00107459847699, -0.00086944475948, -0.00071607115121, -0.00059867100093, -0.00050699063239),
    *(-0.00043415191279, -0.00037541003286, -0.00032741060100, -0.00028773091482, -0.00025458777519),
)
# The corner, the way from it to the face's centre, and the way across that.
_CORNER_FRAME = np.array([(1, 1, 1), (2, -1, -1), (0, 1, -1)]) / np.sqrt([[3], [6], [2]])


def panel_corners(ne: int) -> np.ndarray:
    """The corners of the +x panel's elements, x fastest, as (element, 4, 3) unit vectors."""
    steps = (2 * np.arange(ne + 1) - ne) / ne
    a, b = np.meshgrid(steps, steps)
    z = ((1 - np.abs(a)) + 1j * (1 - np.abs(b))) / 2
    t = z ** (4 / 3) * polyval(z**4, _SERIES) ** (1 / 3) * np.exp(-1j * np.pi / 3) / np.sqrt(2)
    square = np.abs(t) ** 2
    quarter = np.stack([1 - square, 2 * t.real, 2 * t.imag], axis=-1) / (1 + square)[..., None] @ _CORNER_FRAME
    vertices = quarter * np.stack([np.ones_like(a), np.sign(a), np.sign(b)], axis=-1)
    corners = [vertices[dj : dj + ne, di : di + ne] for dj in (0, 1) for di in (0, 1)]
    return np.stack(corners, axis=2).reshape(-1, 4, 3)
