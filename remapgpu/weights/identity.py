"""A grid that is remapped to itself keeps its values, whatever the method and the order of the columns."""

import numpy as np

from remapgpu.grids.grid import Grid
from remapgpu.grids.kinds.latlon import LatLon
from remapgpu.grids.kinds.native import NativeTarget
from remapgpu.grids.kinds.polygons import Polygons
from remapgpu.grids.protocols import Source, Target
from remapgpu.grids.targets import Rectilinear
from remapgpu.weights.model import ABSENT, Operation, Weights

# In degrees. Single precision can put two copies of one axis this far apart.
_SAME_LINE = 2e-5


def same_columns(source: Source, target: Target) -> np.ndarray | None:
    """The source's column for each of the target's, or ABSENT where it lacks one. None if the grids differ."""
    if isinstance(source, Grid) and isinstance(target, NativeTarget) and isinstance(target.grid, Grid):
        return _same_nodes(source, target.grid)
    if isinstance(source, LatLon) and isinstance(target, Rectilinear):
        return _same_axes(source, target)
    if isinstance(source, Polygons) and isinstance(target, NativeTarget) and source.token == target.grid.token:
        return np.where(source.areas() > 0, np.arange(source.size), ABSENT)
    return None


def copying(source: Source, target: Target, columns: np.ndarray, dtype: np.dtype) -> Weights:
    ones = np.ones((len(columns), 1), dtype)
    return Weights.fixed_width(source.size, target.shape, Operation.PICK, columns[:, None], ones)


def _same_nodes(source: Grid, target: Grid) -> np.ndarray | None:
    # Copies of a node in several elements may differ, so none of them is the value of the shared node.
    if source.quadrature != target.quadrature or (target.shares_nodes and not source.shares_nodes):
        return None
    if source.mesh.token == target.mesh.token:
        columns, places = np.full(target.size, ABSENT, np.int32), target.table()
        columns[places[places != ABSENT]] = source.table()[places != ABSENT]
        return columns
    # A refined mesh is recovered from each file's own coordinates, to the precision that those have.
    is_alike = source.size == target.size and source.mesh.n_elements == target.mesh.n_elements
    if is_alike and np.abs(source.positions() - target.positions()).max() < 2 * source.mesh.tolerance:
        return np.arange(source.size)
    return None


def _same_axes(source: LatLon, target: Rectilinear) -> np.ndarray | None:
    """The target may be a part of the source, in any order and either longitude convention."""
    rows = _places(source.cells.lat, source.bounds[0], target.lat, target.lat_bounds)
    columns = _places(source.cells.lon, source.bounds[1], target.lon, target.lon_bounds)
    return None if rows is None or columns is None else (rows[:, None] * source.shape[1] + columns).ravel()


def _places(
    own: np.ndarray, bounds: np.ndarray, wanted: np.ndarray, wanted_bounds: np.ndarray | None
) -> np.ndarray | None:
    """Where each wanted value is on an axis, if all are on it with cells of the same width."""
    if len(own) == len(wanted) and np.abs(own - wanted).max() <= _SAME_LINE:
        places = np.arange(len(own))
    else:
        order = np.argsort((own + _SAME_LINE) % 360, kind="stable")
        found = np.searchsorted(((own + _SAME_LINE) % 360)[order], (wanted + _SAME_LINE) % 360 - _SAME_LINE)
        places = order[np.minimum(found, len(own) - 1)]
        if np.abs((own[places] - wanted + 180) % 360 - 180).max() > _SAME_LINE:
            return None
    if wanted_bounds is None:
        return places
    # The edges of a Gaussian axis or of a row beside a pole may have been inferred in either of two ways.
    ratios = np.ptp(wanted_bounds, axis=1) / np.maximum(np.ptp(bounds, axis=1)[places], _SAME_LINE)
    return places if abs(np.median(ratios) - 1) < 0.01 else None
