"""The memory that a set of weights takes while it is built, estimated before anything large is allocated.

Targets check their own number of points. This adds what grows with the source, and with the overlaps of the two.
Each figure lies a little below the least that was measured, so that nothing is refused that would have fitted.
"""

import math

import numpy as np

from remapgpu.grids.grid import Grid
from remapgpu.grids.protocols import Source, Target
from remapgpu.grids.targets import Rectilinear
from remapgpu.runtime import memory
from remapgpu.weights.methods import Method
from remapgpu.weights.overlaps.tilings import QUADS_A_SPAN, quads_across

# For each column of the source: the table of each element's nodes, and the positions where a method needs them.
_TABLE_BYTES = 4
_NUMBERING_BYTES = 12
_POSITION_BYTES = 50
_BYTES_AN_OVERLAP, _BYTES_A_SMOOTH_OVERLAP = 36, 120
# A map file lists the position and area of every column, and its weights pass through two sparse matrices.
_MAP_BYTES_A_COLUMN, _MAP_BYTES_A_WEIGHT = 72, 40


def require_room(source: Source, target: Target, method: Method) -> None:
    """Raise TooLargeError if the weights can't be built in the memory that there is."""
    if not isinstance(source, Grid):
        return
    needed = source.native_size * (_NUMBERING_BYTES if source.shares_nodes else _TABLE_BYTES)
    if method.needs_cells and isinstance(target, Rectilinear):
        overlaps = _overlaps(source.spacing, target)
        if not (source.holds_means or method.fits_quadratics):
            overlaps = max(overlaps, _overlaps_in_one_span(source, target))
        an_overlap = _BYTES_A_SMOOTH_OVERLAP if method.fits_quadratics and source.holds_means else _BYTES_AN_OVERLAP
        needed += round(an_overlap * overlaps * source.size / source.native_size)
    elif method.picks or (source.holds_means and not method.needs_cells):
        needed = max(needed, source.size * _POSITION_BYTES)
    cure = _cure(source, target)
    if method.fits_quadratics and source.holds_means:
        cure += " The method 'conservative' takes less."
    memory.require(needed, f"The set of {_described(source, target, method)}", cure)


def require_room_for_map(source: Source, target: Target, method: Method) -> None:
    """The same for writing the weights to a map file."""
    weights_a_target = source.quadrature.count**2 if method.needs_nodes and isinstance(source, Grid) else 1
    for_weights = _MAP_BYTES_A_WEIGHT * weights_a_target * math.prod(target.shape)
    needed = max(_MAP_BYTES_A_COLUMN * source.size, for_weights)
    memory.require(needed, f"A map file of {_described(source, target, method)}", _cure(source, target))


def _cure(source: Source, target: Target) -> str:
    if source.size > math.prod(target.shape):
        return "Most of that is for the source's columns, so use a job with more memory."
    return "Choose a coarser or a regional target."


def _described(source: Source, target: Target, method: Method) -> str:
    return f"{method.name} weights from {source.name} to {' x '.join(f'{each:,}' for each in target.shape)} points"


def _overlaps_in_one_span(source: Grid, target: Rectilinear) -> float:
    """Elements with nodes are cut into finer cells, and the overlaps of those are held for some elements at a time."""
    across = quads_across(source, target)
    share = min(QUADS_A_SPAN / (source.mesh.n_elements * across**2), 1)
    return share * _overlaps(source.spacing * source.quadrature.intervals / across, target)


def _overlaps(spacing: float, target: Rectilinear) -> float:
    """A cell of h by w spacings meets about (1 + h)(1 + w) of the source's columns, so thin cells meet many."""
    assert target.lat_bounds is not None and target.lon_bounds is not None
    heights = 1 + np.abs(np.diff(target.lat_bounds)).ravel() / spacing
    length_of_a_row = np.abs(np.diff(target.lon_bounds)).sum() * np.cos(np.radians(target.lat)) / spacing
    return float(heights @ (len(target.lon) + length_of_a_row))
