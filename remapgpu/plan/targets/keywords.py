"""Targets that are given by their coordinates: lat= and lon=, or on a plane x= and y=."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from remapgpu.errors import RemapError
from remapgpu.grids import targets
from remapgpu.grids.grid import Grid
from remapgpu.grids.kinds import gaussian
from remapgpu.grids.meshes.plane import Plane
from remapgpu.grids.protocols import Source
from remapgpu.plan.targets.labeled import LabeledTarget, described

KEYWORDS = ("lat", "lon", "x", "y")


def on_axes(lat: Any, lon: Any, lat_bounds: Any = None, lon_bounds: Any = None) -> targets.Rectilinear:
    """The lat-lon target on these axes.

    Edges that aren't given are midpoints or, on Gaussian latitudes, those that give the quadrature's weights.
    """
    target = targets.rectilinear(lat, lon, lat_bounds, lon_bounds)
    if lat_bounds is None and (exact := gaussian.bounds_if_gaussian(target.lat)) is not None:
        return replace(target, lat_bounds=exact)
    return target


def point_target(source: Source, **axes: Any) -> LabeledTarget:
    axes, cure = given_axes(source, axes)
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
    make = targets.points if source.on_sphere else targets.plane_points
    target = make(**{name: np.ma.atleast_1d(each) for name, each in axes.items()})
    dims = _point_dims(target.shape, like, axes)
    carried = {} if like is None else like.coords.variables
    labels = {name: each for name, each in carried.items() if each.dims}
    for name in axes:
        labels[name] = described(name, dims, np.broadcast_to(getattr(target, name), target.shape))
    return LabeledTarget(target, dims, labels)


def given_axes(source: Source, keywords: dict[str, Any]) -> tuple[dict[str, Any], str]:
    """The coordinates that were given as keywords, and the keywords that this source takes, spelt for a message.

    Either all of the source's keywords must be given, or none.
    """
    mesh = source.mesh if isinstance(source, Grid) else None
    wanted = tuple(mesh.axes) if isinstance(mesh, Plane) else ("lat", "lon")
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


def plane_axes(source: Grid, plane: Plane, grid: Any) -> dict[str, Any]:
    """The axes of a target on a plane: another Dataset's, or the centres of equal cells that fill the domain."""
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


def plane_grid(axes: dict[str, Any]) -> LabeledTarget:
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
