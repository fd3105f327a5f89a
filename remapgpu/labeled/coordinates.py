"""Find the variables that say where a Dataset's columns are."""

import re
from collections.abc import Hashable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np
import xarray as xr

from remapgpu.errors import GridError
from remapgpu.runtime import cache

Variables = Mapping[Hashable, xr.Variable]

_NAMES = {
    "latitude": re.compile(r"(.*_)?[cx]?lat(itude)?s?(2d)?(_.*)?", re.IGNORECASE),
    "longitude": re.compile(r"(.*_)?[cx]?long?(itude)?s?(2d)?(_.*)?", re.IGNORECASE),
}
_UNITS = {"latitude": re.compile(r"degrees?_?n(orth)?"), "longitude": re.compile(r"degrees?_?e(ast)?")}
_OUTLINES = re.compile(r"bnds|bounds|vertices|corner", re.IGNORECASE)


def is_chunked(values: Any) -> bool:
    """For a variable or a bare array."""
    # `variable.chunks` checks a protocol, which takes a hundred times as long.
    return hasattr(getattr(values, "_data", values), "dask")


def sizes(variables: Variables) -> dict[Hashable, int]:
    return {dim: size for variable in variables.values() for dim, size in variable.sizes.items()}


def named(variables: Variables, quantity: str) -> list[Hashable]:
    """The variables that may hold "latitude" or "longitude", the likeliest first."""

    marked = {}
    for name, variable in variables.items():
        attrs = variable.attrs
        if any(marks := _marks(quantity, str(name), str(attrs.get("standard_name")), str(attrs.get("units")))):
            marked[name] = marks
    usable = (name for name in marked if variables[name].dtype.kind in "fiu" and not _OUTLINES.search(str(name)))
    return sorted(usable, key=marked.__getitem__, reverse=True)


@lru_cache(maxsize=1 << 14)
def _marks(quantity: str, name: str, standard_name: str, units: str) -> tuple[bool, ...]:
    return (
        name.lower() in (quantity, quantity[:3], quantity[:4]),
        standard_name == quantity,
        bool(_UNITS[quantity].fullmatch(units.lower())),
        bool(_NAMES[quantity].fullmatch(name)),
    )


def on_sphere(variables: Variables) -> list[tuple[Hashable, ...]]:
    """The names of a latitude and a longitude for each set of axes that has both, the largest first."""
    pairs: dict[frozenset[Hashable], tuple[Hashable, ...]] = {}
    longitudes = named(variables, "longitude")
    for lat in named(variables, "latitude"):
        dims = frozenset(variables[lat].dims)
        for lon in longitudes:
            if dims and frozenset(variables[lon].dims) == dims and not any(dims >= other for other in pairs):
                pairs[dims] = lat, lon
    return sorted(pairs.values(), key=lambda names: -variables[names[0]].size)


def on_plane(variables: Variables) -> tuple[Hashable, ...]:
    """The names of the nodes' x and y, of x alone for a slice, or of nothing."""
    found = {
        str(name).lower(): name
        for name, each in variables.items()
        if str(name).lower() in ("x", "y") and each.dtype.kind in "fiu" and each.dims not in ((), (name,))
    }
    if "x" not in found:
        return ()
    is_pair = "y" in found and set(variables[found["y"]].dims) == set(variables[found["x"]].dims)
    return (found["x"], found["y"]) if is_pair else (found["x"],)


def is_periodic(coordinate: xr.Variable) -> bool:
    return str(coordinate.attrs.get("periodic")).lower() in ("1", "true", "yes")


def without_repeats(coordinates: list[xr.Variable]) -> list[xr.Variable]:
    """Drop axes that the coordinates don't change along, such as the time that `open_mfdataset` adds."""
    coordinates = [each.transpose(*coordinates[0].dims) for each in coordinates]
    for dim, size in sorted(coordinates[0].sizes.items(), key=lambda item: item[1]):
        if coordinates[0].ndim > 1 and size and all(_is_constant(each, dim) for each in coordinates):
            coordinates = [each.isel({dim: 0}) for each in coordinates]
    return coordinates


def _is_constant(coordinate: xr.Variable, dim: Hashable) -> bool:
    # The last slice alone settles nearly every axis that is horizontal.
    first, axis = coordinate.isel({dim: slice(1)}), coordinate.get_axis_num(dim)
    if not (coordinate.isel({dim: slice(-1, None)}) == first).all():
        return False
    if not is_chunked(coordinate):
        return bool(_repeats(coordinate.compute().data, first.data, axis))
    ones = (1,) * coordinate.ndim
    return bool(coordinate.data.map_blocks(_repeats, first.data, axis, chunks=ones, meta=np.empty(ones, bool)).all())


def _repeats(block: Any, first: Any, axis: int) -> np.ndarray:
    # A file's coordinates are only broadcast along its times, so one comparison settles them all.
    distinct = block if block.strides[axis] else block[(slice(None),) * axis + (slice(1),)]
    return np.full((1,) * block.ndim, bool((distinct == first).all()))


def label_order(variables: Variables, dims: tuple[Hashable, ...]) -> tuple[str, ...]:
    """A token for each of `dims` whose own numbers, such as those of `ncol`, don't ascend."""
    labels = {dim: variables[dim].values for dim in dims if dim in variables and variables[dim].dims == (dim,)}
    return tuple(
        cache.token(dims.index(dim), np.argsort(each, kind="stable"))
        for dim, each in labels.items()
        if each.dtype.kind in "fiu" and (each[1:] < each[:-1]).any()
    )


def check_order(variables: Variables, dims: tuple[Hashable, ...], expected: tuple[str, ...] = ()) -> None:
    """Without lat and lon, columns are placed by position, so numbers that show them reordered are an error."""
    if variables.keys() & set(dims) and label_order(variables, dims) != expected:
        raise GridError(
            f"The numbers along {', '.join(map(repr, dims))} suggest that the columns aren't in the source's "
            "order, and there is no lat and lon to place them by. Keep lat and lon as coordinates."
        )


def describing(variables: Variables, names: tuple[Hashable, ...], dims: tuple[Hashable, ...]) -> frozenset[Hashable]:
    """The coordinates `names`, and whatever else is about the grid on `dims` and not about a field."""
    bounds = [(variables[name].attrs | variables[name].encoding).get("bounds") for name in names]
    on_grid = {name: each for name, each in variables.items() if set(each.dims) >= set(dims)}
    # area_d goes with lat_d or ncol_d, but area_burned is a field.
    suffixes = {"", *("".join(str(name).lower().partition("_")[1:]) for name in (*names, *dims))}
    area_names = "grid_area", "cell_area", *(f"area{each}" for each in suffixes)
    areas = [
        name
        for name, each in on_grid.items()
        if str(name).lower() in area_names or str(each.attrs.get("standard_name")) == "cell_area"
    ]
    outlines = [
        name
        for name in on_grid
        if _OUTLINES.search(str(name)) and any(pattern.fullmatch(str(name)) for pattern in _NAMES.values())
    ]
    return frozenset([*names, *bounds, *dims, *areas, *outlines]).intersection(variables)
