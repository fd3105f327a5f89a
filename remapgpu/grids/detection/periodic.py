"""Recognise the plane of a doubly periodic run, whose "latitude" and "longitude" hold y and x in metres.

Its elements are all of one size, so the columns stand on a lattice, and each has a number along x and one along y.
"""

from typing import NamedTuple

import numpy as np

from remapgpu.errors import GridError
from remapgpu.grids.detection import detect
from remapgpu.grids.detection.detect import GridHint
from remapgpu.grids.grid import Grid
from remapgpu.grids.meshes.plane import Plane
from remapgpu.grids.quadrature import NP4, Quadrature
from remapgpu.runtime import cache

# As a share of the distance between columns. It admits coordinates that were stored in single precision.
_SAME_PLACE = 0.01


class _Side(NamedTuple):
    """The lattice along x or along y."""

    edges: np.ndarray
    """Of its elements. Where they hold cells, of the cells."""
    numbers: np.ndarray
    """Each column's place along this side, counted from its start."""


def detect_periodic(y: np.ndarray, x: np.ndarray, source: GridHint | None) -> Grid | None:
    """None if the coordinates could be angles, with or without a fill value."""
    reach = np.maximum(np.abs(x).max(initial=0), np.abs(y).max(initial=0))
    if y.ndim != 1 or not (720 < reach < 1e9 and np.abs(y).max() > 90):
        return None
    key = "detect periodic", cache.token(y, x)
    (grid,) = cache.shared.get(key, lambda: (_of_cells(y, x) or _of_nodes(y, x),))
    if grid is None and np.count_nonzero(np.abs(y) > 90) > y.size / 2 and len(np.unique(y[np.abs(y) > 90])) > 2:
        raise GridError(
            "The data's lat and lon seem to hold metres, as in a doubly periodic run, but they aren't the pg cells or "
            "np4 nodes of a whole rectangle of equal elements. Pass the whole domain."
        )
    if grid is not None and source is not None and not _is_same_plane(grid.mesh, source):
        raise GridError(f"The data's lat and lon hold metres, and are {grid.name}, but source= is {source!r}.")
    return grid


def _is_same_plane(found: object, source: GridHint) -> bool:
    mesh = source.mesh if isinstance(source, Grid) else source
    if not (isinstance(mesh, Plane) and isinstance(found, Plane) and mesh.extent == found.extent):
        return False
    apart = np.append(mesh.x - found.x, mesh.y - found.y)
    return bool(np.abs(apart).max() < _SAME_PLACE * (found.x[1] - found.x[0]))


def _of_cells(y: np.ndarray, x: np.ndarray) -> Grid | None:
    along_y, along_x = _side_of_cells(y), _side_of_cells(x)
    if along_y is None or along_x is None:
        return None
    n_rows, n_columns = len(along_y.edges) - 1, len(along_x.edges) - 1
    if (lattice := _lattice(along_y.numbers, along_x.numbers, n_rows, n_columns)) is None:
        return None
    # Equal cells give the same results however they are grouped into elements.
    count = next(count for count in (2, 3, 1) if n_rows % count == n_columns % count == 0)
    wraps = "".join(axis for axis, side in zip("xy", (along_x, along_y), strict=True) if _is_whole(side.edges))
    plane = Plane(along_x.edges[::count], along_y.edges[::count], wraps)
    return _in_elements(plane, Quadrature("cells", count), lattice)


def _of_nodes(y: np.ndarray, x: np.ndarray) -> Grid | None:
    along_y, along_x = _side_of_nodes(y), _side_of_nodes(x)
    if along_y is None or along_x is None:
        return None
    plane = Plane(along_x.edges, along_y.edges, "xy")
    if x.size == plane.n_elements * NP4.count**2:
        return detect.detect_plane(x, y, "xy")
    # The nodes on the far edge are those on the near one, and are stored once.
    n_rows, n_columns = (NP4.intervals * elements for elements in plane.extent)
    lattice = _lattice(along_y.numbers % n_rows, along_x.numbers % n_columns, n_rows, n_columns)
    return None if lattice is None else _in_elements(plane, NP4, lattice)


def _distinct(values: np.ndarray) -> np.ndarray:
    ordered = np.unique(values).astype(np.float64)
    gaps = np.diff(ordered)
    return ordered[np.append(True, gaps > 0.1 * gaps.max(initial=0))]


def _side_of_cells(values: np.ndarray) -> _Side | None:
    if len(centres := _distinct(values)) < 2:
        return None
    width = np.ptp(centres) / (len(centres) - 1)
    edges = np.linspace(centres[0] - width / 2, centres[-1] + width / 2, len(centres) + 1)
    return _side(edges, edges[:-1] + width / 2, values)


def _side_of_nodes(values: np.ndarray) -> _Side | None:
    if len(nodes := _distinct(values)) < NP4.intervals:
        return None
    # The widest gap in an element lies between its two interior nodes, across its centre.
    gaps = np.diff(nodes)
    centres = (nodes[:-1] + gaps / 2)[gaps > 0.8 * gaps.max()]
    width = np.ptp(centres) / (len(centres) - 1) if len(centres) > 1 else gaps.max() / NP4.points[2]
    edges = np.linspace(centres[0] - width / 2, centres[-1] + width / 2, len(centres) + 1)
    places = edges[:-1, None] + width * (NP4.points[:-1] + 1) / 2
    return _side(edges, np.append(places, edges[-1]), values)


def _side(edges: np.ndarray, places: np.ndarray, values: np.ndarray) -> _Side | None:
    """None unless every value is at one of the ascending `places`."""
    numbers = np.searchsorted((places[1:] + places[:-1]) / 2, values)
    fits = np.abs(values - places[numbers]).max() < _SAME_PLACE * np.diff(places).min()
    return _Side(edges, numbers) if fits else None


def _is_whole(edges: np.ndarray) -> bool:
    """The models' domains start at 0, or are centred on it. Any other was cut from one, and doesn't wrap."""
    return min(abs(edges[0]), abs(edges[0] + edges[-1])) < _SAME_PLACE * (edges[1] - edges[0])


def _lattice(rows: np.ndarray, columns: np.ndarray, n_rows: int, n_columns: int) -> np.ndarray | None:
    """The stored column at each place, or None unless each place has exactly one."""
    if rows.size != n_rows * n_columns:
        return None
    lattice = np.full((n_rows, n_columns), -1, np.int32)
    lattice[rows, columns] = np.arange(rows.size)
    return lattice if lattice.min() >= 0 else None


def _in_elements(plane: Plane, rule: Quadrature, lattice: np.ndarray) -> Grid:
    rows, columns = (
        (np.arange(elements)[:, None] * rule.intervals + np.arange(rule.count)) % length
        for elements, length in zip(plane.extent, lattice.shape, strict=True)
    )
    stored = lattice[rows[:, None, :, None], columns[None, :, None, :]].ravel()
    return Grid(plane, rule, None if np.array_equal(stored, np.arange(stored.size)) else stored)
