"""The axes and coordinates that each kind of target gets where no Dataset lends its own."""

from collections.abc import Hashable
from dataclasses import replace

import numpy as np
import xarray as xr

from remapgpu.grids.grid import Grid
from remapgpu.grids.kinds import outlines
from remapgpu.grids.kinds.latlon import LatLon
from remapgpu.grids.kinds.native import NativeTarget
from remapgpu.grids.kinds.pixels import Healpix
from remapgpu.grids.kinds.polygons import Polygons
from remapgpu.grids.protocols import Target
from remapgpu.grids.targets import Rectilinear
from remapgpu.plan.targets.labeled import LabeledTarget, described
from remapgpu.weights.offline import MapFile
from remapgpu.weights.overlaps import checks

Pair = tuple[Hashable, Hashable]
"""Something of the latitude and of the longitude."""

_USUAL: Pair = ("lat", "lon")


def on_lat_and_lon(target: Rectilinear, names: Pair = _USUAL, dims: Pair = _USUAL) -> LabeledTarget:
    labels = {
        names[0]: described("lat", dims[0], target.lat, axis="Y"),
        names[1]: described("lon", dims[1], target.lon, axis="X"),
    }
    return LabeledTarget(target, dims, labels)


def on_columns(target: Target, dims: tuple[Hashable, ...] = (), names: Pair = _USUAL) -> LabeledTarget:
    """Label a target whose latitude and longitude, or on a plane y and x, lie along the same axes."""
    dims = dims or (("y", "x") if len(target.shape) == 2 else ("ncol",))
    north, east = target.coordinates()
    if not target.on_sphere:
        labels: dict[Hashable, xr.Variable] = {"x": described("x", dims, east)}
        return LabeledTarget(target, dims, labels | ({"y": described("y", dims, north)} if north.any() else {}))
    labels = {names[0]: described("lat", dims, north), names[1]: described("lon", dims, east)}
    if not (isinstance(target, NativeTarget) and isinstance(target.grid, Polygons)):
        return LabeledTarget(target, dims, labels)
    checks.check_target(target.grid)
    # With its corners, a result can be plotted, and remapped again.
    corners = zip(names, outlines.corners(target) or (), strict=True)
    cells: dict[Hashable, xr.Variable] = {
        f"{name}_bnds": described("bounds", (*dims, "cell_corner"), each.reshape(*target.shape, -1))
        for name, each in corners
    }
    return LabeledTarget(target, dims, labels, own_cells=cells)


def of_grid(grid: Grid | Polygons | LatLon) -> LabeledTarget:
    return on_lat_and_lon(grid.cells) if isinstance(grid, LatLon) else on_columns(NativeTarget.of(grid))


def on_healpix(target: Healpix, dim: Hashable = "cell", mapping: Hashable = "crs") -> LabeledTarget:
    """Label HEALPix as the CF conventions do from version 1.13. Older readers know only the last two attributes."""
    scheme = "nested" if target.nested else "ring"
    attributes = {
        "grid_mapping_name": "healpix",
        "refinement_level": np.int32(target.level),
        "indexing_scheme": scheme,
        "healpix_nside": np.int32(target.nside),
        "healpix_order": scheme,
    }
    labeled = on_columns(target, (dim,))
    numbers = np.arange(target.shape[0], dtype=np.int32)
    labels = {
        dim: described("index", dim, numbers, standard_name="healpix_index"),
        mapping: described("mapping", (), np.int32(0), **attributes),
    }
    return replace(labeled, labels=labeled.labels | labels, grid_mapping=mapping)


def map_target(offline: MapFile) -> LabeledTarget:
    target = offline.target
    labeled = on_lat_and_lon(target) if isinstance(target, Rectilinear) else on_columns(target)
    if offline.cover is not None:
        cover = described("frac_b", labeled.dims, offline.cover.reshape(target.shape))
        labeled = replace(labeled, own_cells={"frac_b": cover})
    return replace(labeled, stated_areas=offline.target_areas)
