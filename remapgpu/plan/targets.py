"""Targets as users give them, and the coordinates that describe them in a result."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from remapgpu.discover.horizontal.coordinates import named
from remapgpu.discover.models.table import Role
from remapgpu.discover.variables import Variables
from remapgpu.errors import RemapError
from remapgpu.grids import targets
from remapgpu.grids.grid import Grid
from remapgpu.grids.meshes.plane import Plane
from remapgpu.grids.protocols import Target
from remapgpu.runtime import cache
from remapgpu.weights.offline import MapFile

KEYWORDS = ("lat", "lon", "x", "y")

_ATTRIBUTES = {
    "lat": {"long_name": "latitude", "standard_name": "latitude", "units": "degrees_north"},
    "lon": {"long_name": "longitude", "standard_name": "longitude", "units": "degrees_east"},
    "gw": {"long_name": "latitude quadrature weights (normalized to sum to 2.0 on global grids)", "units": "1"},
    "area": {"long_name": "solid angle subtended by grid cell", "units": "steradian"},
}


@dataclass(frozen=True, eq=False)
class LabeledTarget:
    target: Target
    dims: tuple[Hashable, ...]
    labels: dict[Hashable, xr.Variable]
    """Its own coordinates, and any that came with its points, such as station names."""
    stated_areas: np.ndarray | None = None
    """The areas that a map file conserves, which stand in for the cells' own."""

    @cached_property
    def token(self) -> str:
        labels = (
            part
            for name, label in self.labels.items()
            for part in (name, label.dims, label.attrs, label.encoding, _as_token_part(label.values))
        )
        return cache.token(self.target.token, self.dims, self.stated_areas, *labels)

    def areas(self) -> np.ndarray | None:
        return self.target.areas() if self.stated_areas is None else self.stated_areas.reshape(self.target.shape)

    def coordinates(self) -> dict[Hashable, xr.Variable]:
        return {name: label.copy() for name, label in self.labels.items()}

    def cell_variables(self, bounds_dim: Hashable) -> dict[Hashable, xr.Variable]:
        """Bounds and weights, under the names that ncremap gives them."""
        target, areas = self.target, self.areas()
        cells: dict[Hashable, xr.Variable] = {}
        if isinstance(target, targets.Rectilinear) and target.has_cells:
            cells["lat_bnds"] = described("lat_bnds", ("lat", bounds_dim), target.lat_bounds)
            cells["lon_bnds"] = described("lon_bnds", ("lon", bounds_dim), target.lon_bounds)
            cells["gw"] = described("gw", "lat", target.latitude_weights())
        return cells if areas is None else cells | {"area": described("area", self.dims, areas)}

    def __str__(self) -> str:
        kind = "cell" if self.target.has_cells else "point"
        return f"{' x '.join(map(str, self.target.shape))} {kind}{'' if self.target.shape == (1,) else 's'}"


def _as_token_part(values: np.ndarray) -> object:
    """An array of Python objects holds only their addresses."""
    return values if values.dtype.kind in "biufcmMSU" else values.tolist()


def described(name: str, dims: Any, values: Any, **more: str) -> xr.Variable:
    return xr.Variable(dims, np.array(values), _ATTRIBUTES.get(name, {}) | more, {"_FillValue": None})


def map_target(offline: MapFile) -> LabeledTarget:
    target = offline.target
    if isinstance(target, targets.Rectilinear):
        return replace(_on_lat_and_lon(target), stated_areas=offline.target_areas)
    dims = ("y", "x") if len(target.shape) == 2 else ("ncol",)
    labels: dict[Hashable, xr.Variable] = {
        name: described(name, dims, getattr(target, name)) for name in ("lat", "lon")
    }
    return LabeledTarget(target, dims, labels, offline.target_areas)


def grid_target(source: Grid, grid: Any = None, **axes: Any) -> LabeledTarget:
    axes, cure = _given_axes(source, axes)
    if grid is not None and axes:
        raise RemapError(f"The target is given twice. Pass either a grid, or {cure}.")
    if isinstance(source.mesh, Plane):
        return _plane_grid(axes or _plane_axes(source, source.mesh, grid))
    if axes:
        target = targets.rectilinear(**axes)
    elif isinstance(grid, xr.Dataset | xr.DataArray):
        target = _like(grid)
    elif grid is None and source.is_regional:
        target = targets.around(targets.global_grid(source.default_shape), *source.coordinates(), 2 * source.spacing)
    else:
        target = targets.global_grid(source.default_shape if grid is None else grid)
    return _on_lat_and_lon(target)


def _on_lat_and_lon(target: targets.Rectilinear) -> LabeledTarget:
    labels: dict[Hashable, xr.Variable] = {
        "lat": described("lat", "lat", target.lat, axis="Y"),
        "lon": described("lon", "lon", target.lon, axis="X"),
    }
    return LabeledTarget(target, ("lat", "lon"), labels)


def point_target(source: Grid, **axes: Any) -> LabeledTarget:
    axes, cure = _given_axes(source, axes)
    if not axes:
        raise RemapError(f"Points need {cure}.")
    labeled = {name: each for name, each in axes.items() if isinstance(each, xr.DataArray) and each.dims}
    like = None
    if labeled:
        try:
            aligned = xr.broadcast(*xr.align(*labeled.values(), join="exact"))
        except ValueError:
            raise RemapError(f"The points' {cure} have different labels or lengths on a shared axis.") from None
        like, axes = aligned[0], axes | {name: each.values for name, each in zip(labeled, aligned, strict=True)}
    make = targets.points if source.mesh.on_sphere else targets.plane_points
    target = make(**{name: np.ma.atleast_1d(each) for name, each in axes.items()})
    dims = _point_dims(target.shape, like, axes)
    carried = {} if like is None else like.coords.variables
    labels = {name: each for name, each in carried.items() if each.dims}
    for name in axes:
        labels[name] = described(name, dims, np.broadcast_to(getattr(target, name), target.shape))
    return LabeledTarget(target, dims, labels)


def _given_axes(source: Grid, keywords: dict[str, Any]) -> tuple[dict[str, Any], str]:
    """All of the source's target keywords or none of them, and their names for a message."""
    wanted = tuple(source.mesh.axes) if isinstance(source.mesh, Plane) else ("lat", "lon")
    given = {name: value for name, value in keywords.items() if value is not None}
    given |= {name: each.copy(data=np.degrees(each.values)) for name, each in given.items() if _in_radians(each)}
    cure = " and ".join(f"{name}=" for name in wanted)
    if foreign := [name for name in given if name not in wanted]:
        raise RemapError(f"{foreign[0]}= is no coordinate of the source, {source.name}. Pass {cure}.")
    if given and len(given) < len(wanted):
        raise RemapError(f"{cure} go together. Pass both.")
    return given, cure


def _point_dims(shape: tuple[int, ...], like: xr.DataArray | None, axes: dict[str, Any]) -> tuple[Hashable, ...]:
    if like is None:
        if len(shape) == 2 and "x" not in axes:
            return "y", "x"
        return ("point",) if len(shape) == 1 else tuple(f"point_{n}" for n in range(len(shape)))
    if axes.keys() & set(like.dims):
        raise RemapError(
            f"These points lie along axes named {' or '.join(axes)}. For every pair of two axes, use to_grid."
        )
    if like.shape != shape:
        raise RemapError(f"The points' coordinates have different shapes: {like.shape} and {shape}.")
    return like.dims


def _plane_axes(source: Grid, plane: Plane, grid: Any) -> dict[str, Any]:
    """Another Dataset's axes, or the centres of equal cells that fill the domain."""
    dims = plane.axes[::-1]
    if isinstance(grid, xr.Dataset | xr.DataArray) and all(name in grid.coords for name in dims):
        return {name: grid[name].values for name in dims}
    shape = source.default_shape if grid is None else grid
    if not targets.is_shape(shape, len(dims)):
        raise RemapError(
            f"The target for {source.name} is ({', '.join(f'n{name}' for name in dims)},), a Dataset with "
            f"those axes, or the axes as keywords, not {grid!r:.80}."
        )
    targets.check_size(tuple(shape))
    ends = {"x": (plane.x[0], plane.x[-1]), "y": (plane.y[0], plane.y[-1])}
    return {name: np.linspace(*ends[name], 2 * n + 1)[1::2] for name, n in zip(dims, shape, strict=True)}


def _plane_grid(axes: dict[str, Any]) -> LabeledTarget:
    if any(np.ndim(axis) > 1 for axis in axes.values()):
        raise RemapError("A grid's x and y must be 1-D axes. For other points, use to_points(x=..., y=...).")
    y = np.ma.atleast_1d(axes["y"])[:, None] if "y" in axes else 0.0
    target = targets.plane_points(np.ma.atleast_1d(axes["x"]), y)
    dims = tuple(name for name in "yx" if name in axes)
    return LabeledTarget(
        target, dims, {name: described(name, name, getattr(target, name).ravel(), axis=name.upper()) for name in dims}
    )


def _in_radians(values: Any) -> bool:
    return str(getattr(values, "attrs", {}).get("units")).lower().startswith("rad")


def _like(template: xr.Dataset | xr.DataArray) -> targets.Rectilinear:
    variables = template.variables if isinstance(template, xr.Dataset) else template.coords.variables
    axes, bounds = [], []
    for quantity in (Role.LATITUDE, Role.LONGITUDE):
        names = named(Variables(variables), quantity)
        if not names:
            raise RemapError(
                f"The target Dataset has no {quantity.value}. Pass one with lat and lon, or lat= and lon=."
            )
        axis = variables[names[0]]
        declared = (axis.attrs | axis.encoding).get("bounds")
        usual = [f"{names[0]}_{suffix}" for suffix in ("bnds", "bounds", "b")]
        edges = next((variables[name] for name in [declared, *usual] if name in variables), None)
        if edges is not None and axis.ndim == 1 and axis.dims[0] in edges.dims:
            # open_mfdataset repeats bounds along time.
            edges = edges.transpose(..., *axis.dims, *[dim for dim in edges.dims[-2:] if dim not in axis.dims])
            edges = edges[(0,) * (edges.ndim - 2)]
        to_degrees = np.degrees if _in_radians(axis) else np.asarray
        axes.append(axis.copy(data=to_degrees(axis.values)).to_base_variable())
        bounds.append(None if edges is None else to_degrees(edges.values))
    if axes[0].dims and axes[0].dims == axes[1].dims:
        raise RemapError(
            f"The target's lat and lon share the axes {axes[0].dims}, so it isn't a rectilinear grid. "
            "Use to_points(lat=target.lat, lon=target.lon)."
        )
    return targets.rectilinear(axes[0].values, axes[1].values, *bounds)
