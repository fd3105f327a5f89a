"""The targets of `zonal_mean` and `global_mean`, with their coordinates."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from remapgpu.discover.horizontal.axes import Horizontal
from remapgpu.discover.variables import Variables
from remapgpu.errors import RemapError
from remapgpu.grids.kinds.bands import Bands
from remapgpu.grids.kinds.latlon import LatLon
from remapgpu.grids.protocols import Source
from remapgpu.grids.targets import Rectilinear
from remapgpu.plan.targets import choice
from remapgpu.plan.targets.labeled import LabeledTarget, described
from remapgpu.runtime import cache
from remapgpu.weights.bands import column_areas
from remapgpu.weights.overlaps.shared import shared_areas

NO_MEAN = "it holds categories, text or dates, which have no mean"


@dataclass(frozen=True, eq=False)
class LabeledBands(LabeledTarget):
    target: Bands
    part: Source | None = None
    """The source, if it covers only a part of the globe, and so of each band."""

    def cell_variables(self, bounds_dim: Hashable) -> dict[Hashable, xr.Variable]:
        cells: dict[Hashable, xr.Variable] = {}
        if bands := self.target.cells:
            cells[f"{next(iter(self.labels))}_bnds"] = described("bounds", (*self.dims, bounds_dim), bands.lat_bounds)
            cells["gw"] = described("gw", self.dims, bands.latitude_weights())
        return cells | ({"area": described("area", self.dims, self._areas())} if self.target.on_sphere else {})

    def _areas(self) -> np.ndarray:
        """The area that each mean stands for, which is what the source covers of its band."""
        source, bands = self.part, self.target.cells
        if source is None or bands is None:
            return self.target.areas()
        return cache.shared.get(
            ("covered areas", source.token, bands.token),
            lambda: np.asarray(shared_areas(source, bands).sum(axis=1)).ravel(),
        )

    @property
    def name(self) -> str:
        return str(self)

    def __str__(self) -> str:
        return f"{self.target.shape[0]} bands of latitude" if self.dims else "the mean over the whole source"


def global_target(horizontal: Horizontal, **where: Any) -> LabeledBands:
    source = horizontal.source
    for name in where:
        raise RemapError(f"A global mean has no target. Leave out {name}=, or mask the data to a region first.")
    if not (area := cache.shared.get(("whole area", source.token), lambda: _whole_area(source))):
        raise RemapError(f"A mean needs the area of each column, and those of {source.name} aren't known.")
    return LabeledBands(Bands(None, source.on_sphere, area), (), {})


def _whole_area(source: Source) -> float:
    areas = column_areas(source)
    return 0.0 if areas is None else float(areas.sum())


def zonal_target(horizontal: Horizontal, grid: Any = None, lat: Any = None, **others: Any) -> LabeledBands:
    """The rows of the grid that `to_grid` would give."""
    source, own_name = horizontal.source, None
    if not source.on_sphere:
        raise RemapError(f"{source.name} is a plane, which has no latitudes. For its mean, use the global mean.")
    for name in others:
        raise RemapError(f"A zonal mean goes all round the globe. Leave out {name}=, or mask the data first.")
    if lat is None and isinstance(grid, np.ndarray | xr.DataArray) and grid.ndim == 1:
        grid, lat = None, grid
    if grid is None and lat is None and isinstance(source, LatLon):
        grid, own_name = source, horizontal.dims[0]
    lon = None if lat is None else np.arange(0.0, 360, 10)
    like = choice.grid_target(source, grid, lat=lat, lon=lon)
    if not isinstance(rows := like.target, Rectilinear):
        raise RemapError("A zonal mean takes its bands from a lat-lon grid. Pass degrees, such as 2, or lat=.")
    if grid is not None and grid is not source and _leaves_out_longitudes(rows, source):
        raise RemapError(
            "A zonal mean goes all round the globe, but this grid has only some of the data's longitudes. "
            "Pass its latitudes as lat= and, for the mean over a sector, mask the data first."
        )
    bounds = rows.lat_bounds
    if bounds is None or (rows.sections.lat and grid is not source):
        # Latitudes that are far apart, or alone, mean those circles and not the wide bands between them.
        height = source.cells.cell_size[0] if isinstance(source, LatLon) else source.spacing
        bounds = np.clip(rows.lat[:, None] + [-height / 2, height / 2], -90, 90)
    label = next(iter(like.labels))
    dim, stated = own_name or like.dims[0], like.labels[label]
    coordinate = xr.Variable(dim, rows.lat, stated.attrs, stated.encoding)
    cells = Bands.between(rows.lat, bounds)
    return LabeledBands(cells, (dim,), {own_name or label: coordinate}, part=None if source.covers_globe else source)


def _leaves_out_longitudes(rows: Rectilinear, source: Source) -> bool:
    """True if the source has columns in a gap between the grid's longitudes that is far wider than the others."""
    lon = np.unique(rows.lon % 360)
    gaps = np.diff(lon, append=lon[0] + 360)
    if len(lon) == 1 or gaps.max() <= 2 * (step := np.sort(gaps)[-2]):
        return False
    beyond = (source.coordinates()[1] - lon[gaps.argmax()]) % 360
    return bool(((beyond > step) & (beyond < gaps.max() - step)).any())


def without_a_mean(variables: Variables, fields: Iterable[Hashable]) -> list[Hashable]:
    """The fields that can't be averaged: text, dates and flags. A mask can be, and its mean is a share of the area."""
    return [
        key
        for key in fields
        if variables[key].dtype.kind not in "fiub" or variables[key].attrs.keys() & {"flag_values", "flag_masks"}
    ]
