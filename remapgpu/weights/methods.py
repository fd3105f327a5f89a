"""The horizontal methods, what each one promises, and which of them "auto" chooses.

Other code asks a `Method` about its properties, and never tests its name.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from remapgpu.errors import RemapError
from remapgpu.grids.column import SingleColumn
from remapgpu.grids.grid import Grid
from remapgpu.grids.kinds.latlon import LatLon
from remapgpu.grids.kinds.native import NativeTarget
from remapgpu.grids.kinds.pixels import Healpix
from remapgpu.grids.kinds.polygons import Polygons
from remapgpu.grids.protocols import Source, Target
from remapgpu.grids.targets import Rectilinear
from remapgpu.weights import bands, interpolation, latlon, nearest, offline
from remapgpu.weights.conservative.build import require_cells
from remapgpu.weights.model import Operation, Weights
from remapgpu.weights.offline import MapSource
from remapgpu.weights.overlaps import checks, means, smooth
from remapgpu.weights.smooth.build import conservative_smooth

_MOST_SMOOTHED_CELLS = 8_000_000


@dataclass(frozen=True)
class Method:
    name: str
    build: Callable[[Any, Any, np.dtype], Weights]
    """Makes the weights from a source and a target that `check` has admitted, with values of the given type."""
    is_linear: bool = False
    """The result of a sum of fields is the sum of their results, so a matrix can stand for the method."""
    keeps_range: bool = False
    """No result lies outside the range of the source's values."""
    conserves: bool = False
    """The integral over the target's cells is the source's."""
    picks: bool = False
    """Each result is one source value, bit for bit."""
    needs_cells: bool = False
    """It gives means, so the target must have cells."""
    needs_nodes: bool = False
    """It evaluates an element's polynomial, so the source must hold values on nodes."""
    needs_neighbours: bool = False
    """It interpolates between columns, which a mesh of loose polygons gives no way to do."""
    fits_quadratics: bool = False
    """It needs the neighbours of each source cell, and the shape of each overlap as well as its area."""
    reduces: bool = False
    """Its targets are few, and each is a mean over a great part of the source."""

    def check(self, source: Source, target: Target) -> None:
        """Refuse a pair that the method can't serve. A Dask graph would find out only when it is computed."""
        if source.on_sphere != target.on_sphere:
            raise RemapError("A plane and a sphere can't be remapped to each other. Choose a target like the source.")
        if (self.needs_nodes or self.needs_neighbours or self.fits_quadratics) and isinstance(source, Polygons):
            cures = "'conservative' or 'nearest'" if target.has_cells else "'nearest'"
            raise RemapError(
                f"The {self.name} method can't interpolate on {source.name}. Use {cures}, or leave method= out."
            )
        if self.needs_nodes and isinstance(source, LatLon):
            raise RemapError(
                f"The {self.name} method evaluates an element's polynomial, but {source.name} has no elements. "
                "Use 'bilinear', or leave method= out."
            )
        if self.needs_nodes and source.holds_means:
            cures = "'conservative_smooth', 'conservative', " * target.has_cells + "'bilinear' or 'nearest'"
            raise RemapError(
                f"The {self.name} method evaluates an element's polynomial, but {source.name} holds means over cells, "
                f"which define none. Use {cures}, or leave method= out."
            )
        if self.needs_cells and not target.has_cells:
            require_cells(target)
        if self.needs_cells and isinstance(target, NativeTarget) and isinstance(target.grid, Polygons):
            checks.check_target(target.grid)


def _bilinear(source: Grid | LatLon, target: Target, dtype: np.dtype) -> Weights:
    if isinstance(source, LatLon):
        return latlon.bilinear(source, target, dtype)
    return interpolation.bilinear(source, target, dtype)


def _nearest(source: Grid | LatLon | Polygons, target: Target, dtype: np.dtype) -> Weights:
    if isinstance(source, LatLon):
        return latlon.nearest(source, target, dtype)
    if isinstance(source, Polygons):
        return nearest.among_polygons(source, target, dtype)
    return nearest.nearest(source, target, dtype)


def _smooth(source: Grid | LatLon, target: Target, dtype: np.dtype) -> Weights:
    if isinstance(source, LatLon):
        return smooth.from_lat_lon(source, target, dtype)
    if isinstance(target, Rectilinear):
        return conservative_smooth(source, target, dtype)
    return smooth.from_elements(source, target, dtype)


def _stay(source: SingleColumn, target: SingleColumn, dtype: np.dtype) -> Weights:
    return Weights.fixed_width(1, (), Operation.PICK, np.zeros((1, 1), np.int32), np.ones((1, 1), dtype))


BOUNDED = Method("bounded", interpolation.bounded, keeps_range=True, needs_nodes=True)
SPECTRAL = Method("spectral", interpolation.spectral, is_linear=True, needs_nodes=True)
BILINEAR = Method("bilinear", _bilinear, is_linear=True, keeps_range=True, needs_neighbours=True)
NEAREST = Method("nearest", _nearest, is_linear=True, keeps_range=True, picks=True)
CONSERVATIVE = Method(
    "conservative", means.conservative, is_linear=True, keeps_range=True, conserves=True, needs_cells=True
)
CONSERVATIVE_SMOOTH = Method(
    "conservative_smooth", _smooth, keeps_range=True, conserves=True, needs_cells=True, fits_quadratics=True
)

METHODS = {method.name: method for method in (BOUNDED, SPECTRAL, BILINEAR, NEAREST, CONSERVATIVE, CONSERVATIVE_SMOOTH)}
"""The methods that users can name."""

# A map file and a single column bring their own methods.
MAP_FILE = Method("map_file", offline.as_given, is_linear=True)
MAP_NEAREST = Method("nearest", offline.heaviest_column, is_linear=True, keeps_range=True, picks=True)
BAND_MEANS = Method("conservative", bands.build, is_linear=True, keeps_range=True, conserves=True, reduces=True)
NO_METHOD = Method("none", _stay, is_linear=True, keeps_range=True)


def named(name: str, source: Source) -> Method:
    """The method that a user means by `name` on this source."""
    if isinstance(source, SingleColumn):
        return NO_METHOD
    if not isinstance(source, MapSource):
        return METHODS[name]
    if not METHODS[name].picks:
        raise RemapError(f"A map file has its own method. Leave out either weights= or method={name!r}.")
    return MAP_NEAREST


def automatic(source: Source, target: Target, linear: bool = False) -> Method:
    """The best method for continuous values that keeps their range. With `linear`, the best linear one."""
    if isinstance(source, SingleColumn):
        return NO_METHOD
    if isinstance(source, MapSource):
        return MAP_FILE
    if isinstance(source, Polygons):
        return CONSERVATIVE if target.has_cells else NEAREST
    if target.has_cells and _would_alias(source, target):
        return CONSERVATIVE
    # A lat-lon grid's values may be means or samples, so they are taken for whichever the target holds.
    is_on_nodes = isinstance(target, NativeTarget) and not target.grid.holds_means
    # Users of HEALPix take plain means over its pixels, so those must hold true cell means.
    wants_means = source.holds_means or isinstance(target, Healpix) or (isinstance(source, LatLon) and not is_on_nodes)
    if target.has_cells and wants_means:
        return CONSERVATIVE if linear or _is_too_large_to_smooth(source, target) else CONSERVATIVE_SMOOTH
    return BILINEAR if source.holds_means or isinstance(source, LatLon) or linear else BOUNDED


def for_fractions(source: Source, target: Target) -> Method:
    """Fractions must go on adding up, and the totals that they weight must be kept wherever the target has cells."""
    has_own_method = isinstance(source, SingleColumn | MapSource)
    return CONSERVATIVE if target.has_cells and not has_own_method else automatic(source, target, linear=True)


def _would_alias(source: Source, target: Target) -> bool:
    """True if a typical cell is over two of the source's spacings across."""
    return target.spacing > 2 * source.spacing


def _is_too_large_to_smooth(source: Source, target: Target) -> bool:
    """Quadratics take five times the memory of first order, and a target that is hardly finer shows no steps."""
    return source.size > _MOST_SMOOTHED_CELLS and 2 * target.spacing >= source.spacing
