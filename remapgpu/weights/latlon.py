"""Point values from a rectilinear source. Each axis is searched by itself.

Between the last row and a pole, `bilinear` follows the target's meridian over the pole to the same row on the far
side. At the rim of a region, the outer half of a cell keeps the value at its centre. Beyond the cells there is none.
"""

from typing import NamedTuple

import numpy as np

from remapgpu.grids.kinds.latlon import LatLon
from remapgpu.grids.protocols import Target
from remapgpu.weights.model import ABSENT, Operation, Weights

# In degrees. A target this far outside a cell is on its edge.
_ROUNDING = 1e-9


class Bracket(NamedTuple):
    """The two rows, or columns, on either side of each target. Both are ABSENT outside the source."""

    first: np.ndarray
    second: np.ndarray
    share: np.ndarray
    """The weight of the second."""

    def nearer(self) -> np.ndarray:
        return np.where(self.share > 0.5, self.second, self.first)


def bilinear(source: LatLon, target: Target, dtype: np.dtype) -> Weights:
    lat, lon = target.coordinates()
    rows, columns = _rows(source, lat), _columns(source, lon)
    far_columns, far_share = columns, _over_the_pole(source, lat)
    if far_share.any():
        opposite = _columns(source, lon + 180)
        far_columns = Bracket(*(np.where(far_share > 0, *pair) for pair in zip(opposite, columns, strict=True)))
        rows = rows._replace(share=np.where(far_share > 0, far_share, rows.share))

    stencils, values = np.empty((*target.shape, 4), np.int32), np.empty((*target.shape, 4), dtype)
    for n, (row, share, along) in enumerate(
        [(rows.first, 1 - rows.share, columns), (rows.second, rows.share, far_columns)]
    ):
        stencils[..., 2 * n], values[..., 2 * n] = _cells(source, row, along.first), share * (1 - along.share)
        stencils[..., 2 * n + 1], values[..., 2 * n + 1] = _cells(source, row, along.second), share * along.share
    return Weights.means(source.size, target.shape, stencils.reshape(-1, 4), values.reshape(-1, 4))


def nearest(source: LatLon, target: Target, dtype: np.dtype) -> Weights:
    lat, lon = target.coordinates()
    columns = _columns(source, lon).nearer()
    # A meridian comes closest to a point a little nearer the pole than the point is.
    phi, apart = np.radians(lat), np.radians(lon - source.cells.lon[columns])
    closest = np.degrees(np.arctan2(np.sin(phi), np.cos(phi) * np.cos(apart)))
    numbers = source.first_copies[0]
    latitudes = source.cells.lat[numbers]
    rows = numbers[np.searchsorted((latitudes[1:] + latitudes[:-1]) / 2, closest)]
    cells = _cells(source, np.where(_rows(source, lat).first == ABSENT, ABSENT, rows), columns).reshape(-1, 1)
    return Weights.fixed_width(source.size, target.shape, Operation.PICK, cells, np.ones(cells.shape, dtype))


def _cells(source: LatLon, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    return np.where((rows == ABSENT) | (columns == ABSENT), ABSENT, rows * source.shape[1] + columns)


def _rows(source: LatLon, lat: np.ndarray) -> Bracket:
    numbers = source.first_copies[0]
    return _bracket(source.cells.lat[numbers], source.bounds[0][numbers], numbers, lat)


def _columns(source: LatLon, lon: np.ndarray) -> Bracket:
    own = source.cells.lon
    centres, numbers = np.unique(own % 360, return_index=True)
    reach = source.bounds[1][numbers] - own[numbers, None]
    # Bounds may be given a turn of the globe away from their centre.
    reach -= 360 * np.round(reach.mean(axis=1, keepdims=True) / 360)
    wrapped = np.concatenate([[-1], np.arange(len(centres)), [0]])
    centres = np.concatenate([[centres[-1] - 360], centres, [centres[0] + 360]])
    return _bracket(centres, centres[:, None] + reach[wrapped], numbers[wrapped], lon % 360)


def _bracket(centres: np.ndarray, bounds: np.ndarray, numbers: np.ndarray, places: np.ndarray) -> Bracket:
    """`centres` ascend, and `numbers` says where each is on the source's axis."""
    above = np.searchsorted(centres, places, side="right")
    below, above = np.maximum(above - 1, 0), np.minimum(above, len(centres) - 1)
    step = centres[above] - centres[below]
    # Bounds that are a little short of meeting, such as 0 to 0.99 and 1 to 1.99, mark no gap in the axis.
    are_joined = (step > 0) & (bounds[above, 0] - bounds[below, 1] < 0.25 * step)
    in_below, in_above = (
        (bounds[each, 0] - _ROUNDING <= places) & (places <= bounds[each, 1] + _ROUNDING) for each in (below, above)
    )
    alone = np.where(in_below, numbers[below], np.where(in_above, numbers[above], ABSENT))
    share = np.where(are_joined, (places - centres[below]) / np.where(are_joined, step, 1), 0)
    return Bracket(np.where(are_joined, numbers[below], alone), np.where(are_joined, numbers[above], alone), share)


def _over_the_pole(source: LatLon, lat: np.ndarray) -> np.ndarray:
    """The weight of the far side of the pole for each target. It is 0 except beyond the last row."""
    share = np.zeros(np.shape(lat))
    for up in (-1, 1) if source.circles_globe else ():
        last = (up * source.cells.lat).max()
        if last < 90 <= (up * source.bounds[0]).max():
            share = np.maximum(share, (up * lat - last) / (2 * (90 - last)))
    return share
