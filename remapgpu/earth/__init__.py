"""The outlines of the Earth's land, for maps and sample data, so that neither needs a download.

Made with Natural Earth (https://www.naturalearthdata.com), whose data is in the public domain. `land.npz` holds the
rings of its 1:50m land polygons that enclose a quarter of a square degree or more, simplified to within 0.1 degrees.
`corners` lists their longitudes and latitudes in hundredths of a degree, and `counts` says how many each ring has.
"""

from functools import cache
from importlib import resources

import numpy as np


@cache
def outlines() -> tuple[np.ndarray, ...]:
    """Closed rings of (longitude, latitude) in degrees, with longitudes from -180 to 180. The Caspian is a hole."""
    with (resources.files(__name__) / "land.npz").open("rb") as file, np.load(file) as stored:
        return tuple(np.split(stored["corners"] / 100, np.cumsum(stored["counts"])[:-1]))


def coastlines() -> list[np.ndarray]:
    """The outlines, less the sides that only close a ring along the date line or at the South Pole."""
    lines = []
    for ring in outlines():
        on_rim = (abs(ring[:, 0]) == 180) | (ring[:, 1] == -90)
        pieces = np.split(ring, np.flatnonzero(on_rim[:-1] & on_rim[1:]) + 1)
        lines += [piece for piece in pieces if len(piece) > 1]
    return lines


def land_mask(lat: np.ndarray, lon: np.ndarray) -> np.ndarray:
    """True where a point of the grid with these axes is on land. `lon` must rise from -180 to 180."""
    starts = np.concatenate([ring[:-1] for ring in outlines()])
    ends = np.concatenate([ring[1:] for ring in outlines()])
    mask = np.empty((len(lat), len(lon)), bool)
    for row, parallel in enumerate(lat):
        crosses = (starts[:, 1] > parallel) != (ends[:, 1] > parallel)
        (x0, y0), (x1, y1) = starts[crosses].T, ends[crosses].T
        crossings = np.sort(x0 + (x1 - x0) * (parallel - y0) / (y1 - y0))
        # A point is on land if an odd number of coasts lie to its west.
        mask[row] = np.searchsorted(crossings, lon) % 2
    return mask
