"""Targets as users give them, and the coordinates that describe them in a result."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import xarray as xr

from remapgpu.errors import RemapError
from remapgpu.grids import targets
from remapgpu.grids.grid import Grid
from remapgpu.labeled.horizontal import named

KEYWORDS = ("lat", "lon")

_ATTRIBUTES = {
    "lat": {"long_name": "latitude", "standard_name": "latitude", "units": "degrees_north"},
    "lon": {"long_name": "longitude", "standard_name": "longitude", "units": "degrees_east"},
    "gw": {"long_name": "latitude quadrature weights (normalized to sum to 2.0 on global grids)", "units": "1"},
    "area": {"long_name": "solid angle subtended by grid cell", "standard_name": "solid_angle", "units": "steradian"},
}


@dataclass(frozen=True, eq=False)
class LabeledTarget:
    target: targets.Target
    dims: tuple[Hashable, ...]
    labels: dict[Hashable, xr.Variable] = field(default_factory=dict)
    """Coordinates that came with the points, such as station names."""

    @property
    def has_cells(self) -> bool:
        return isinstance(self.target, targets.Rectilinear) and self.target.has_cells

    def coordinates(self) -> dict[Hashable, xr.Variable]:
        if isinstance(self.target, targets.Points):
            return self.labels | {name: _described(name, self.dims, getattr(self.target, name)) for name in KEYWORDS}
        return {
            "lat": _described("lat", "lat", self.target.lat, axis="Y"),
            "lon": _described("lon", "lon", self.target.lon, axis="X"),
        }

    def cell_variables(self, bounds_dim: Hashable) -> dict[Hashable, xr.Variable]:
        """Bounds and weights, under the names that ncremap gives them."""
        target = self.target
        if not (isinstance(target, targets.Rectilinear) and target.has_cells):
            return {}
        return {
            "lat_bnds": _described("lat_bnds", ("lat", bounds_dim), target.lat_bounds),
            "lon_bnds": _described("lon_bnds", ("lon", bounds_dim), target.lon_bounds),
            "gw": _described("gw", "lat", target.latitude_weights()),
            "area": _described("area", ("lat", "lon"), target.areas()),
        }

    def __str__(self) -> str:
        return " x ".join(map(str, self.target.shape)) + (" cells" if self.has_cells else " points")


def _described(name: str, dims: Any, values: Any, **more: str) -> xr.Variable:
    return xr.Variable(dims, np.array(values), _ATTRIBUTES.get(name, {}) | more, {"_FillValue": None})


def grid_target(source: Grid, grid: Any = None, lat: Any = None, lon: Any = None) -> LabeledTarget:
    if grid is not None and (lat is not None or lon is not None):
        raise RemapError("The target is given twice. Pass either a grid, or lat= and lon=.")
    if (lat is None) != (lon is None):
        raise RemapError("lat= and lon= go together. Pass both, or a resolution.")
    if lat is not None:
        target = targets.rectilinear(lat, lon)
    elif isinstance(grid, xr.Dataset | xr.DataArray):
        target = _like(grid)
    else:
        target = targets.global_grid(source.default_shape if grid is None else grid)
    return LabeledTarget(target, ("lat", "lon"))


def point_target(source: Grid, lat: Any = None, lon: Any = None) -> LabeledTarget:
    if lat is None or lon is None:
        raise RemapError("Points need both lat= and lon=.")
    if not (isinstance(lat, xr.DataArray) or isinstance(lon, xr.DataArray)):
        target = targets.points(np.ma.atleast_1d(lat), np.ma.atleast_1d(lon))
        rank = len(target.shape)
        dims = ("point",) if rank == 1 else ("y", "x") if rank == 2 else tuple(f"point_{n}" for n in range(rank))
        return LabeledTarget(target, dims)
    like = lat if isinstance(lat, xr.DataArray) else lon
    lat, lon = (
        each if isinstance(each, xr.DataArray) else like.copy(data=targets.points(like, each).lon)
        for each in (lat, lon)
    )
    lat, lon = xr.broadcast(*xr.align(lat, lon, join="exact"))
    if not lat.dims:
        return point_target(source, lat.values, lon.values)
    if set(KEYWORDS) & set(lat.dims):
        raise RemapError("These points lie along axes named lat or lon. For every pair of two axes, use to_grid.")
    labels = {name: each for name, each in lat.coords.variables.items() if each.dims and name not in KEYWORDS}
    return LabeledTarget(targets.points(lat.values, lon.values), lat.dims, labels)


def _like(template: xr.Dataset | xr.DataArray) -> targets.Rectilinear:
    variables = template.variables if isinstance(template, xr.Dataset) else template.coords.variables
    axes, bounds = [], []
    for quantity in ("latitude", "longitude"):
        names = named(variables, quantity)
        if not names:
            raise RemapError(f"The target Dataset has no {quantity}. Pass one with lat and lon, or lat= and lon=.")
        axis = variables[names[0]]
        declared = (axis.attrs | axis.encoding).get("bounds")
        usual = [f"{names[0]}_{suffix}" for suffix in ("bnds", "bounds", "b")]
        edges = next((variables[name] for name in [declared, *usual] if name in variables), None)
        if edges is not None and axis.ndim == 1 and axis.dims[0] in edges.dims:
            # open_mfdataset repeats bounds along time.
            edges = edges.transpose(..., *axis.dims, *[dim for dim in edges.dims[-2:] if dim not in axis.dims])
            edges = edges[(0,) * (edges.ndim - 2)]
        in_radians = str(axis.attrs.get("units", "")).lower().startswith("rad")
        to_degrees = np.degrees if in_radians else np.asarray
        axes.append(axis.copy(data=to_degrees(axis.values)).to_base_variable())
        bounds.append(None if edges is None else to_degrees(edges.values))
    if axes[0].dims and axes[0].dims == axes[1].dims:
        raise RemapError(
            f"The target's lat and lon share the axes {axes[0].dims}, so it isn't a rectilinear grid. "
            "Use to_points(lat=target.lat, lon=target.lon)."
        )
    return targets.rectilinear(axes[0].values, axes[1].values, *bounds)
