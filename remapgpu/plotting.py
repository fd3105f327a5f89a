"""A quick look at one field: remap it to the resolution of the picture, and let xarray draw it."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import fields
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from remapgpu import calls, earth
from remapgpu.discover.horizontal import sources, stated
from remapgpu.discover.horizontal.axes import Horizontal
from remapgpu.discover.variables import LONE, host_values
from remapgpu.errors import RemapError
from remapgpu.execute import datasets
from remapgpu.grids.grid import Grid
from remapgpu.grids.meshes.plane import Plane
from remapgpu.grids.protocols import Source
from remapgpu.plan import targets
from remapgpu.plan.options import Options

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# To xarray, `levels` are those of the colours.
_REMAP_KEYWORDS = {"grid", *targets.KEYWORDS, *(each.name for each in fields(Options))} - {"levels"}
_TARGET_KEYWORDS = "grid", "weights", *targets.KEYWORDS
_FIGURE_INCHES = 10, 4.6


def require_matplotlib() -> None:
    if find_spec("matplotlib") is None:
        raise RemapError('Drawing needs Matplotlib: pip install "remapgpu[plot]".')


def plot(data: xr.Dataset | xr.DataArray, name: Hashable, keywords: Mapping[str, Any]) -> Any:
    require_matplotlib()
    if isinstance(data, xr.Dataset) == (name is None):
        raise RemapError("A Dataset needs the name of the field to draw, and a DataArray takes none.")
    # xarray's x= and y= name the picture's axes, where ours give their values.
    axis_names = {key: keywords[key] for key in "xy" if isinstance(keywords.get(key), str)}
    keywords = {key: value for key, value in keywords.items() if key not in axis_names}
    remapping = {key: value for key, value in keywords.items() if key in _REMAP_KEYWORDS and value is not None}
    drawing = {key: value for key, value in keywords.items() if key not in _REMAP_KEYWORDS} | axis_names
    remapping |= {} if name is None else {"vars": [name]}
    horizontal, others = axes_of(data, name, remapping)
    source, panels = horizontal.source, [drawing[key] for key in ("col", "row") if key in drawing]
    extra = {dim: size for dim, size in others.items() if size != 1 and dim not in panels}
    is_slice = isinstance(source, Grid) and isinstance(source.mesh, Plane) and len(source.mesh.axes) == 1
    if len(extra) != is_slice:
        example = ", ".join(f"{dim}=0" for dim in extra)
        raise RemapError(
            f"A map has one value in each place, but this field also lies along {extra}. "
            f"Select one first, as in .isel({example}), or pass col=."
        )

    if panels and (projection := drawing.pop("projection", None)) is not None:
        drawing["subplot_kws"] = {"projection": projection} | drawing.get("subplot_kws", {})
    ax = None if panels else drawing.pop("ax", None) or _new_axes(drawing)
    pixels = 400 if ax is None else math.ceil(ax.get_window_extent().width)
    if remapping.keys().isdisjoint(_TARGET_KEYWORDS):
        remapping |= _picture_grid(source, pixels)
    result: Any = calls.remapped(data, remapping, to_points=False)  # type: ignore[type-var]
    field = (result if name is None else result[name]).squeeze([dim for dim in others if dim not in (*extra, *panels)])
    return _draw(field.copy(data=host_values(field.variable)), source, ax, drawing)


def axes_of(
    data: xr.Dataset | xr.DataArray, name: Hashable, remapping: Mapping[str, Any]
) -> tuple[Horizontal, dict[Hashable, int]]:
    """The source that a field lies on, and the other axes that it will have once it is remapped."""
    variables, coarse = datasets.variables_of(data), dict(remapping)
    if remapping.keys().isdisjoint(_TARGET_KEYWORDS):
        coarse |= _picture_grid(sources.find(variables, stated.read(remapping.get("source")))[0].source, 100)
    plan, key = calls.planned(variables, coarse, to_points=False)[0], LONE if name is None else name
    if key not in plan.outputs:
        raise RemapError(f"{name!r} isn't a field on the data's grid, so there is no map of it. Choose another.")
    task, output = next(task for task in plan.tasks if plan.outputs[key] in task.outputs), plan.outputs[key]
    cells = next(each for each in plan.horizontals if each.source.token == task.recipe.source.token)
    return cells, {dim: n for dim, n in zip(output.dims, output.shape, strict=True) if dim not in plan.target.dims}


def _picture_grid(source: Source, pixels: int) -> dict[str, Any]:
    """About one cell for each pixel, over the globe or the box that holds the source."""
    if isinstance(source, Grid) and isinstance(plane := source.mesh, Plane):
        return {"grid": (pixels // 2, pixels)[-len(plane.axes) :]}
    lat, lon = (each.ravel() for each in source.coordinates())
    lon = min(lon % 360, (lon + 180) % 360 - 180, key=np.ptp)
    south, north, west, east = -90.0, 90.0, -180.0, 180.0
    if not source.covers_globe and np.ptp(lon) < 270:
        south, north = max(lat.min() - source.spacing, -90), min(lat.max() + source.spacing, 90)
        west, east = lon.min() - source.spacing, lon.max() + source.spacing
    step = max(east - west, 2 * (north - south)) / pixels
    return {
        name: np.linspace(start, end, 2 * max(round((end - start) / step), 2) + 1)[1::2]
        for name, start, end in (("lat", south, north), ("lon", west, east))
    }


def _new_axes(drawing: dict[str, Any]) -> "Axes":
    from matplotlib import pyplot

    figure = drawing.pop("figure", None)
    size, aspect = drawing.pop("size", None), drawing.pop("aspect", 2)
    inches = drawing.pop("figsize", (size * aspect, size) if size else _FIGURE_INCHES)
    subplot = {"projection": drawing.pop("projection", None)} | drawing.pop("subplot_kws", {})
    return (figure or pyplot.figure(figsize=inches, layout="compressed")).add_subplot(**subplot)


def _draw(field: Any, source: Source, ax: Any, drawing: dict[str, Any]) -> Any:
    if hasattr(ax, "coastlines") or "projection" in drawing.get("subplot_kws", {}):
        from cartopy import crs

        drawing.setdefault("transform", crs.PlateCarree())
    coastlines = drawing.pop("coastlines", True) and source.on_sphere and _is_map(field, drawing)
    field = _with_plain_text(field)
    if ax is None:
        panels = field.plot.pcolormesh(**{"rasterized": True} | drawing)
        if coastlines:
            for each in panels.axs[panels.name_dicts.astype(bool)]:
                _add_coastlines(each)
        return panels
    mesh = field.plot.pcolormesh(ax=ax, **{"rasterized": True} | drawing)
    if drawing.get("add_labels", True):
        ax.set_title(_title(field, source), parse_math=False)
    if not source.on_sphere:
        return mesh
    if coastlines:
        _add_coastlines(ax)
    if hasattr(ax, "coastlines"):
        _add_graticule(ax)
    else:
        ax.set_aspect("equal")
        ax.xaxis.set_major_formatter(lambda value, _: _degrees((value + 180) % 360 - 180, "WE"))
        ax.yaxis.set_major_formatter(lambda value, _: _degrees(value, "SN"))
        ax.locator_params(steps=[1, 2, 3, 6, 10], nbins=7)
        ax.set(xlabel="", ylabel="")
    return mesh


def _is_map(field: xr.DataArray, drawing: Mapping[str, Any]) -> bool:
    """False if `x=` or `y=` has turned the picture on its side."""
    axes = [dim for dim in field.dims if dim not in (drawing.get("col"), drawing.get("row"))]
    return drawing.get("x") != axes[0] and drawing.get("y") != axes[-1]


def _add_coastlines(ax: Any) -> None:
    """From the package's own outlines. Cartopy would download its own as it draws, which hangs on a compute node."""
    from matplotlib.collections import LineCollection

    if hasattr(ax, "coastlines"):
        from cartopy import crs

        lines, transform = earth.coastlines(), crs.PlateCarree()
    else:
        lines = [line + np.array([turn, 0]) for turn in (-360, 0, 360) for line in earth.coastlines()]
        transform = ax.transData
    ax.add_collection(LineCollection(lines, colors="0.15", linewidths=0.5, transform=transform), autolim=False)


def _add_graticule(ax: Any) -> None:
    from cartopy import crs

    # Round a curved outline, cartopy's labels collide or land inside the map.
    is_rectangle = isinstance(ax.projection, crs.PlateCarree | crs.Mercator)
    ax.gridlines(draw_labels=["left", "bottom"] if is_rectangle else False, linewidth=0.3, color="0.4", alpha=0.5)


def _with_plain_text(field: xr.DataArray) -> xr.DataArray:
    """Matplotlib would take what stands between two dollar signs in a file's attribute for a formula."""
    texts = {
        key: str(field.attrs[key]).replace("$", r"\$")
        for key in ("long_name", "standard_name", "units")
        if key in field.attrs
    }
    return field.assign_attrs(texts)


def _title(field: xr.DataArray, source: Source) -> str:
    parts = [f"{field.name} on {source.name.split(':')[0]}" if field.name is not None else source.name.split(":")[0]]
    for name, each in field.coords.items():
        if not each.dims:
            value = each.values.astype("datetime64[s]")[()] if each.dtype.kind == "M" else each.values[()]
            shown = f"{value:g}" if each.dtype.kind == "f" else str(value)
            parts.append(f"{name} = {shown} {each.attrs.get('units', '')}".strip())
    return ", ".join(parts)


def _degrees(value: float, sides: str) -> str:
    return f"{abs(value):g}°{'' if abs(value) in (0, 180) else sides[int(value > 0)]}"
