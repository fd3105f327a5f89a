"""Regular Gaussian grids. The sines of their latitudes are the nodes of Gauss-Legendre quadrature.

Each row's edges are placed so that its area is its quadrature weight, as in spectral models.
"""

from functools import lru_cache

import numpy as np

from remapgpu.errors import RemapError
from remapgpu.grids import targets
from remapgpu.grids.targets import Rectilinear

MAX_ROWS_A_HEMISPHERE = 8000


def gaussian_grid(rows_a_hemisphere: int) -> Rectilinear:
    """ECMWF's grid F<n>: 2n latitudes from south to north, and 4n longitudes from 0E."""
    if not 0 < rows_a_hemisphere <= MAX_ROWS_A_HEMISPHERE:
        raise RemapError(
            f"A Gaussian grid has 1 to {MAX_ROWS_A_HEMISPHERE:,} latitudes between a pole and the equator, "
            f"not {rows_a_hemisphere:,}. 'F128' has 256 x 512 cells."
        )
    n_rows, n_columns = 2 * rows_a_hemisphere, 4 * rows_a_hemisphere
    targets.check_size((n_rows, n_columns))
    lat, lat_bounds = rows(n_rows)
    lon_bounds = (np.arange(n_columns)[:, None] + [-0.5, 0.5]) * 360 / n_columns
    return Rectilinear(lat, np.arange(n_columns) * 360 / n_columns, lat_bounds, lon_bounds)


@lru_cache(maxsize=8)
def rows(count: int) -> tuple[np.ndarray, np.ndarray]:
    """The Gaussian latitudes from south to north, and their (count, 2) bounds, in degrees."""
    from scipy.special import roots_legendre

    sines, weights = roots_legendre(count)
    # A cap of area 2 pi w reaches 2 asin(sqrt(w / 2)) from its pole. This form keeps the digits of a small one.
    caps = np.concatenate([[0], np.cumsum(weights[: count // 2])])
    southern = np.degrees(2 * np.arcsin(np.sqrt(caps / 2))) - 90
    middle = [] if count % 2 else [0.0]
    southern = southern[: (count + 1) // 2]
    edges = np.concatenate([southern, middle, -southern[::-1]])
    return np.degrees(np.arcsin(sines)), np.stack([edges[:-1], edges[1:]], axis=-1)


def bounds_if_gaussian(lat: np.ndarray) -> np.ndarray | None:
    """The bounds of a whole Gaussian axis, in either direction, or None for any other axis."""
    count = len(lat)
    if not 4 <= count <= 2 * MAX_ROWS_A_HEMISPHERE:
        return None
    step = 180 / (count + 0.5)
    # The first row is 2.405 / pi steps from its pole. An even axis has it at 0, a half or one.
    if abs((90 - abs(lat[0])) / step - 0.7655) > 0.03:
        return None
    exact, bounds = rows(count)
    if lat[0] > 0:
        exact, bounds = exact[::-1], bounds[::-1, ::-1]
    return bounds.copy() if np.abs(lat - exact).max() < 0.02 * step else None
