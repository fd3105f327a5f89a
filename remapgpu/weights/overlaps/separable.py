"""Two rectilinear grids overlap in rectangles, whose areas are products of one factor from each axis."""

from typing import Any

import numpy as np

from remapgpu.grids.targets import Rectilinear
from remapgpu.runtime import memory
from remapgpu.weights.conservative.graticule import Graticule

# In degrees. Edges closer than this are one edge that has been rounded in two ways.
_SAME_EDGE = 2e-13
_BYTES_A_WEIGHT = 60


def shared_areas(source: Rectilinear, target: Rectilinear) -> Any:
    """A CSR matrix of (target cell, source cell), in steradians."""
    rows, columns = axis_overlaps(source, target)
    count = rows.nnz * columns.nnz
    memory.require(count * _BYTES_A_WEIGHT, f"A map of {count:,} weights", "Choose a coarser or a regional target.")
    return product(rows, columns)


def axis_overlaps(source: Rectilinear, target: Rectilinear) -> tuple[Any, Any]:
    """CSR matrices of (target row, source row) in the sine of latitude, and of columns in radians."""
    theirs, ours = Graticule.of(source), Graticule.of(target)
    rows = ours.rows @ _between_edges(ours.parallels, theirs.parallels, is_latitude=True)
    columns = ours.columns @ _between_edges(ours.meridians, theirs.meridians, is_latitude=False)
    return rows @ _shares(theirs.rows), columns @ _shares(theirs.columns)


def boxes_from_cells(graticule: Graticule) -> Any:
    """A CSR matrix of (box, cell) that gives each box its cell's value."""
    return product(_shares(graticule.rows), _shares(graticule.columns))


def product(rows: Any, columns: Any) -> Any:
    """The CSR matrix that applies one matrix along the latitudes and another along the longitudes."""
    from scipy.sparse import kron

    rows.sort_indices()
    columns.sort_indices()
    # Left to itself, SciPy would store the zeros of a second factor that is half full.
    return kron(rows, columns, format="coo").tocsr()


def _shares(runs: Any) -> Any:
    """(box, cell) along one axis. A cell that repeats an earlier one gets no box, and any that overlap share them."""
    # The count of a run's boxes, their sum and the sum of their squares tell it from any other, even if it wraps round.
    extents = runs @ (np.arange(runs.shape[1])[:, None] ** np.arange(3))
    is_first = np.zeros(runs.shape[0])
    is_first[np.unique(extents, axis=0, return_index=True)[1]] = 1
    by_box = runs.multiply(is_first[:, None]).T.tocsr()
    by_box.eliminate_zeros()
    counts = np.diff(by_box.indptr)
    by_box.data = by_box.data / np.repeat(counts, counts)
    return by_box


def _between_edges(ours: np.ndarray, theirs: np.ndarray, is_latitude: bool) -> Any:
    """The measure that each interval of one axis shares with each of another, where both have the same ends."""
    from scipy.sparse import csr_array

    edges = np.union1d(ours, theirs)
    is_real = np.diff(edges) > _SAME_EDGE
    middle, width = ((edges[1:] + edges[:-1]) / 2)[is_real], np.radians(np.diff(edges))[is_real]
    measure = 2 * np.cos(np.radians(middle)) * np.sin(width / 2) if is_latitude else width
    places = [(np.searchsorted(each, middle) - 1).astype(np.int32) for each in (ours, theirs)]
    return csr_array((measure, tuple(places)), (len(ours) - 1, len(theirs) - 1))
