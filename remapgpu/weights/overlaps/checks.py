"""Refuse a mesh of polygons that can't take means."""

import numpy as np

from remapgpu.errors import GridError
from remapgpu.grids import sphere
from remapgpu.grids.kinds.polygons import Polygons
from remapgpu.runtime import cache
from remapgpu.weights.overlaps import shared, tilings


def check_target(mesh: Polygons) -> None:
    """Every cell that isn't masked must have an area of its own, or the total of the result would be wrong."""
    cache.shared.get(("sound target", mesh.token), lambda: _check(mesh))


def _check(mesh: Polygons) -> None:
    areas = mesh.areas()
    if len(bare := np.flatnonzero((areas == 0) & (mesh.corners >= 0).any(axis=1))):
        raise GridError(
            f"{len(bare):,} of the target's {mesh.size:,} cells have no area, the first being "
            f"{mesh.describe_cell(bare[0])}. Mend their corners, or drop the bounds to get values at the centres."
        )
    # Many cells on top of each other would be slow to overlap, but then a few of them show it at once.
    for sample in (slice(0, 64), slice(None)):
        _check_overlaps(mesh, sample)


def _check_overlaps(mesh: Polygons, sample: slice) -> None:
    whole = tilings.of_polygons(mesh)
    some = tilings.Tiling(whole.size, len(range(whole.count)[sample]), whole.side, whole.lattices)
    pairs, areas = shared.between(some, whole).tocoo(), mesh.areas()
    smaller = np.minimum(areas[pairs.row], areas[pairs.col])
    # Corners that were rounded separately leave slivers.
    is_real = (pairs.row != pairs.col) & (pairs.data > 4 * sphere.TOLERANCE * np.sqrt(smaller))
    if is_real.any():
        worst = np.argmax(is_real * pairs.data / smaller)
        first, second = sorted((pairs.row[worst], pairs.col[worst]))
        raise GridError(
            f"The target's cells overlap: {mesh.describe_cell(first)} and {mesh.describe_cell(second)} share "
            f"{100 * pairs.data[worst] / smaller[worst]:.3g}% of the smaller one. Drop any halo or repeated cells, "
            "or drop the bounds to get values at the centres."
        )
