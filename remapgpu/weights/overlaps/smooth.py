"""`conservative_smooth` from elements onto a mesh or HEALPix, and from a lat-lon grid onto anything.

A lat-lon cell is bounded by latitude circles, and its overlaps' areas are those of the true cell. Its quadratic and
their moments are those of the quadrilateral with the same corners. The two differ by the bulge of a side, which is a
thousandth of a cell of one degree. The moments are then shifted to sum to zero over the true overlaps, so the integral
is kept exactly all the same.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from remapgpu.grids import areas
from remapgpu.grids.grid import Grid
from remapgpu.grids.kinds.latlon import SAME_EDGE, LatLon
from remapgpu.grids.protocols import Target
from remapgpu.grids.targets import Rectilinear
from remapgpu.runtime import memory, threads
from remapgpu.weights.model import ABSENT, N_TERMS, Weights
from remapgpu.weights.overlaps import means, pieces, shared, tilings
from remapgpu.weights.overlaps.tilings import Lattices
from remapgpu.weights.smooth import build, moments
from remapgpu.weights.smooth.build import Cells, Overlaps
from remapgpu.weights.smooth.shapes import Shapes

# In degrees. A wider cell is too unlike the quadrilateral on its corners.
_WIDEST_CELL = 30
# The moments that any part of a cell can have, when enlarged by this times a shift, hold them after that shift.
_ROOM_FOR_A_SHIFT = 5
_BYTES_A_PIECE = 250


def from_elements(grid: Grid, target: Target, dtype: np.dtype) -> Weights:
    size, table = grid.quadrature.count**2, grid.table()
    cells = np.arange(table.size, dtype=np.int32).reshape(-1, size)
    cells[(table == ABSENT).all(axis=1)] = ABSENT
    tiling = tilings.of_elements(grid, grid.quadrature.cell_edges, table=cells)
    source = shared.joined(tiling.in_parts(lambda lattices: lattices, shared.near(target)))
    if source is None:
        return means.conservative(grid, target, dtype)
    _require_memory(source.columns.size, target)
    shapes = _shapes(source)
    cut = pieces.cut(source, shapes, target)
    starts = np.searchsorted(cut.quads, np.arange(source.columns.size + 1))
    piece_areas, integrals = cut.measures[:, 0].copy(), cut.measures[:, 1:].copy()
    found = moments.of_overlaps(shapes, areas.quad_areas(source.vertices).ravel(), starts, piece_areas, integrals)
    overlaps = Overlaps(
        _by_column(cut.columns, piece_areas, target), source.columns.ravel()[cut.quads], found.astype(dtype, copy=False)
    )
    del cut, shapes, source, found, integrals
    return build.from_grid(grid, overlaps, target, dtype)


def from_lat_lon(given: LatLon, target: Target, dtype: np.dtype) -> Weights:
    widths = np.concatenate([np.diff(bounds) for bounds in given.bounds])
    if not 0 < widths.min() <= widths.max() <= _WIDEST_CELL:
        return means.conservative(given, target, dtype)
    source, stored = _in_order(given)
    exact = shared.shared_areas(source, target).T.tocsr()
    if not exact.nnz:
        return means.conservative(given, target, dtype)
    exact.sum_duplicates()
    needed = np.flatnonzero(np.diff(exact.indptr))
    _require_memory(len(needed), target)
    exact, quads = exact[needed], _quads(source, needed)
    own_shapes = _shapes(quads)
    integrals = _integrals(exact, pieces.in_parts(quads, own_shapes, target))
    found, shifts = _moments(exact, integrals, source.areas()[needed], own_shapes, dtype)
    del quads, integrals
    room = np.ones(source.size)
    room[needed] += _ROOM_FOR_A_SHIFT * shifts

    def shapes(cells: np.ndarray) -> Shapes:
        """Round a regional target, the stencils reach beyond the cells that have been measured."""
        plain = own_shapes if len(cells) == len(needed) else _shapes(_quads(source, cells))
        return plain._replace(stretches=plain.stretches * room[cells])

    cells = np.repeat(needed.astype(np.int32), np.diff(exact.indptr))
    overlaps = Overlaps(_by_column(exact.indices, exact.data, target), cells, found)
    fitted = Cells(_neighbours(source), np.full(source.size, 4, np.int32), shapes).reconstruction(overlaps, dtype)
    stencils = np.where(fitted.stencils == ABSENT, ABSENT, stored[fitted.stencils])
    return build.from_overlaps(given.size, overlaps, fitted._replace(stencils=stencils), target)


def _require_memory(n_cells: int, target: Target) -> None:
    count = int((n_cells**0.5 + np.prod(target.shape) ** 0.5) ** 2)
    memory.require(count * _BYTES_A_PIECE, f"A smooth map of about {count:,} overlaps", "Use method='conservative'.")


def _shapes(lattices: Lattices) -> Shapes:
    rings = lattices.rings()
    return Shapes.of(rings, np.full(len(rings), 4))


def _by_column(columns: np.ndarray, piece_areas: np.ndarray, target: Target) -> Any:
    """A CSR matrix of (target column, piece)."""
    from scipy.sparse import csc_array

    starts = np.arange(len(columns) + 1, dtype=np.int32)
    return csc_array((piece_areas, columns, starts), (int(np.prod(target.shape)), len(columns))).tocsr()


def _integrals(exact: Any, parts: list[pieces.Pieces]) -> np.ndarray:
    """The `Integrals` of each entry of a CSR matrix of (cell, target column). The list is emptied, to save memory."""
    keys = np.repeat(np.arange(exact.shape[0]) << 32, np.diff(exact.indptr)) | exact.indices
    integrals = np.zeros((len(keys) + 1, 1 + N_TERMS))
    while parts:
        part = parts.pop()
        wanted = part.quads.astype(np.int64) << 32 | part.columns
        entries = np.searchsorted(keys, wanted).clip(max=len(keys) - 1)
        # Where only the bulge of a side overlaps a column, the true cell has no such overlap.
        entries[keys[entries] != wanted] = len(keys)
        integrals[entries] = integrals.take(entries, axis=0) + part.measures[:, 1:]
    return integrals[:-1]


def _moments(
    exact: Any, integrals: np.ndarray, cell_areas: np.ndarray, shapes: Shapes, dtype: np.dtype
) -> tuple[np.ndarray, np.ndarray]:
    """The moments of each entry of that matrix, and the most by which any of each cell's was shifted."""
    found, largest_shifts = np.empty((exact.nnz, N_TERMS), dtype), np.empty(len(cell_areas))

    def of_cells(span: slice) -> None:
        starts, wholes = exact.indptr[span.start : span.stop + 1], shapes.integrals[span]
        entries, firsts, counts = slice(starts[0], starts[-1]), starts[:-1] - starts[0], np.diff(starts)
        shared, own = exact.data[entries, None], integrals[entries]
        # A sliver's moments would be one rounding error divided by another.
        is_measured = (own[:, :1] > 1e-9) & np.repeat(counts > 1, counts)[:, None]
        means = np.repeat(wholes[:, 1:] / wholes[:, :1], counts, axis=0)
        plain = (own[:, 1:] / np.maximum(own[:, :1], 1e-9) - means) * is_measured
        covered = np.add.reduceat(shared, firsts)
        is_whole = covered >= (1 - 1e-9) * cell_areas[span, None]
        shifts = np.add.reduceat(plain * shared, firsts) * (is_whole / covered)
        found[entries], largest_shifts[span] = plain - np.repeat(shifts, counts, axis=0), np.abs(shifts).max(axis=1)

    threads.for_spans(of_cells, len(cell_areas), 1 << 13)
    return found, largest_shifts


def _in_order(source: LatLon) -> tuple[LatLon, np.ndarray]:
    """The source with ascending axes and no repeats, and where each of those cells is stored."""
    (lat_bounds, lon_bounds), own = source.bounds, source.cells.lon
    rows, columns = source.first_copies
    ordered = Rectilinear(source.cells.lat[rows], own[columns], lat_bounds[rows], lon_bounds[columns])
    return replace(source, cells=ordered), (rows[:, None] * len(own) + columns).ravel().astype(np.int32)


def _quads(source: LatLon, cells: np.ndarray) -> Lattices:
    phi, lam = np.radians(source.bounds[0])[:, :, None], np.radians(source.bounds[1])[:, None, :]
    radius, height, cos, sin = np.cos(phi), np.sin(phi), np.cos(lam), np.sin(lam)
    vertices = np.empty((len(cells), 2, 2, 3))

    def fill(span: slice) -> None:
        row, column = np.divmod(cells[span], source.shape[1])
        own_radius = radius.take(row, axis=0)
        vertices[span, ..., 0] = own_radius * cos.take(column, axis=0)
        vertices[span, ..., 1] = own_radius * sin.take(column, axis=0)
        vertices[span, ..., 2] = height.take(row, axis=0)

    threads.for_spans(fill, len(cells), 1 << 13)
    return Lattices(vertices, cells[:, None])


def _neighbours(source: LatLon) -> np.ndarray:
    """The cells to the south, east, north and west of each. Beyond a pole lies the cell on the far side of it."""
    (lat_bounds, lon_bounds), lon = source.bounds, source.cells.lon
    numbers = np.arange(source.size, dtype=np.int32).reshape(source.shape)
    south, north = np.roll(numbers, 1, axis=0), np.roll(numbers, -1, axis=0)
    west, east = np.roll(numbers, 1, axis=1), np.roll(numbers, -1, axis=1)
    ends = np.abs(np.roll(lat_bounds[:, 0], -1) - lat_bounds[:, 1]) > SAME_EDGE
    north[ends] = south[np.roll(ends, 1)] = ABSENT
    ends = _apart(np.roll(lon_bounds[:, 0], -1), lon_bounds[:, 1]) > SAME_EDGE
    east[:, ends] = west[:, np.roll(ends, 1)] = ABSENT
    if source.circles_globe:
        opposite = np.roll(np.arange(len(lon)), len(lon) // 2)
        is_across = _apart(lon[opposite], lon + 180) < SAME_EDGE
        for beyond, row, edge in (south, 0, -lat_bounds[0, 0]), (north, -1, lat_bounds[-1, 1]):
            beyond[row] = np.where(is_across & (edge == 90), numbers[row, opposite], ABSENT)
    return np.stack([south, east, north, west], axis=-1).reshape(-1, 4)


def _apart(lon: np.ndarray, other: np.ndarray) -> np.ndarray:
    return np.abs((lon - other + 180) % 360 - 180)
