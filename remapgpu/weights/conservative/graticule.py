"""The sphere cut along every edge of a target's cells.

A target's cells may be in any order, leave gaps or overlap. The boxes of its graticule do none of that: they
tile the sphere, south to north and east from 0E, and each cell is a union of some of them.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from remapgpu.errors import TooLargeError
from remapgpu.grids import sphere
from remapgpu.grids.targets import Rectilinear
from remapgpu.runtime import memory
from remapgpu.runtime.runs import Runs

# In degrees. Edges closer than this are one edge that has been rounded in two ways.
_SAME_EDGE = 2e-13
# Leaves room in 32-bit indices for the frames of neighbouring quads to overlap.
_MOST_BOXES = 2**29
_BYTES_PER_BOX = 100


@dataclass(frozen=True)
class Graticule:
    parallels: np.ndarray
    """Degrees, rising from -90 to 90."""
    meridians: np.ndarray
    """Degrees, rising from 0 to 360, at most 90 apart."""
    rows: Any
    """A sparse matrix with ones where a row of the target holds a row of boxes. `columns` is alike."""
    columns: Any

    @classmethod
    def of(cls, target: Rectilinear) -> "Graticule":
        assert target.lat_bounds is not None and target.lon_bounds is not None
        lat = np.sort(np.clip(target.lat_bounds, -90, 90))
        parallels = _distinct(lat, [-90, 90])
        south, north = _index(parallels, lat).T

        lon = np.sort(target.lon_bounds)
        turns, lon = np.divmod(lon, 360)
        meridians = _distinct(lon, [0, 90, 180, 270, 360])
        n_columns = len(meridians) - 1
        west, east = (_index(meridians, lon) + turns.astype(np.int64) * n_columns).T
        return cls(parallels, meridians, _runs(south, north, len(parallels) - 1), _runs(west, east, n_columns))

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.parallels) - 1, len(self.meridians) - 1

    @property
    def is_all_wanted(self) -> bool:
        return bool(self.rows.sum(axis=0).all() and self.columns.sum(axis=0).all())

    def check_size(self) -> None:
        """Gaps and overlaps between cells can make far more boxes than there are cells."""
        count = max(self.shape[0] * self.shape[1], self.rows.nnz * self.columns.nnz)
        what = f"A conservative target whose bounds cut it into {count:,} pieces"
        cure = "Check the bounds, or choose a coarser target."
        if count > _MOST_BOXES:
            raise TooLargeError(f"{what} is too large: the limit is {_MOST_BOXES:,}. {cure}")
        memory.require(count * _BYTES_PER_BOX, what, cure)

    def boxes_to_cells(self) -> Any:
        """A CSR matrix of (cell, box) that adds up the boxes of each cell."""
        from scipy.sparse import kron

        return kron(self.rows, self.columns, format="csr")

    def may_touch(self, corners: np.ndarray) -> np.ndarray:
        """False for the quadrilaterals, given as (quad, 4, 3), that are sure to miss every cell."""
        centre = sphere.normalised(corners.sum(axis=1))
        # The margin is for elements whose sides aren't quite great circles.
        radius = 1.1 * np.arccos(np.einsum("qck,qk->qc", corners, centre).min(axis=1).clip(max=1))
        lat, lon = sphere.to_degrees(centre)
        height = np.degrees(radius)
        sine = np.sin(radius) / np.cos(np.radians(lat))
        width = np.where(np.abs(lat) + height < 90, np.degrees(np.arcsin(sine.clip(max=1))), 180)
        in_columns = [_any_between(self.meridians, self.columns, lon + turn, width) for turn in (-360, 0, 360)]
        return _any_between(self.parallels, self.rows, lat, height) & np.any(in_columns, axis=0)


def _distinct(edges: np.ndarray, always: list[int]) -> np.ndarray:
    edges = np.unique(np.append(edges, always))
    edges = edges[np.diff(edges, prepend=-np.inf) > _SAME_EDGE]
    edges[-1] = always[-1]
    return edges


def _index(edges: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.searchsorted((edges[1:] + edges[:-1]) / 2, values)


def _runs(first: np.ndarray, end: np.ndarray, count: int) -> Any:
    """A sparse matrix whose rows have ones from `first` to `end`, wrapping round at most once."""
    from scipy.sparse import csr_array

    runs = Runs(first, np.minimum(end - first, count))
    starts, boxes = runs.starts(), runs.indices() % count
    return csr_array((np.ones(len(boxes)), boxes.astype(np.int32), starts.astype(np.int32)), (len(first), count))


def _any_between(edges: np.ndarray, runs: Any, middle: np.ndarray, reach: np.ndarray) -> np.ndarray:
    wanted_so_far = np.concatenate([[0], np.cumsum(np.diff(edges) * runs.sum(axis=0))])
    return np.interp(middle + reach, edges, wanted_so_far) > np.interp(middle - reach, edges, wanted_so_far)
