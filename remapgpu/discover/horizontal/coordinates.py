"""Find the variables that say where the columns are."""

import math
from collections import Counter
from collections.abc import Hashable

import numpy as np
import xarray as xr

from remapgpu.discover import conventions
from remapgpu.discover.models.table import Role
from remapgpu.discover.variables import Description, Variables
from remapgpu.engines.arrays import Array
from remapgpu.runtime import upstream

CoordinateNames = tuple[Hashable, ...]
"""A latitude and a longitude; or on a plane, x and y, or x alone."""

_OTHER_ROLES = (Role.OUTLINE, Role.NOT_A_GRID_COORDINATE)


def named(variables: Variables, quantity: Role) -> list[Hashable]:
    """The variables that may hold the latitude, or the longitude, with the likeliest first."""
    word = quantity.value

    def evidence(name: Hashable) -> tuple[bool, ...]:
        return (
            str(name).lower() in (word, word[:3], word[:4]),
            quantity in conventions.roles_by_standard_name(variables[name].text("standard_name")),
            quantity in conventions.roles_by_units(variables[name].text("units")),
            quantity in conventions.roles_by_name(name),
            # POP's and CICE's ULAT is at the corners of the cells whose centre is TLAT.
            not str(name).lower().startswith("u"),
        )

    numeric = (name for name, each in variables.items() if each.is_numeric)
    found = {name: evidence(name) for name in numeric if conventions.roles_by_name(name).isdisjoint(_OTHER_ROLES)}
    return sorted((name for name in found if any(found[name][:-1])), key=found.__getitem__, reverse=True)


def on_sphere(variables: Variables) -> list[CoordinateNames]:
    """A latitude and a longitude for each set of axes that has both, the largest first."""
    pairs: dict[frozenset[Hashable], CoordinateNames] = {}
    longitudes = named(variables, Role.LONGITUDE)
    for lat in named(variables, Role.LATITUDE):
        dims = frozenset(variables[lat].dims)
        for lon in longitudes:
            if dims and frozenset(variables[lon].dims) == dims and not any(dims >= other for other in pairs):
                pairs[dims] = lat, lon
    stated = stated_by_fields(variables)
    found = [_most_named(variables, names, stated) for names in pairs.values()]
    return sorted(found, key=lambda names: -math.prod(variables[names[0]].shape))


def _most_named(
    variables: Variables, likeliest: CoordinateNames, stated: dict[Hashable, CoordinateNames]
) -> CoordinateNames:
    """Of the staggered coordinates that share some axes, the pair that most fields name as their own.

    A pair that has bounds wins over any that has none.
    """
    dims = set(variables[likeliest[0]].dims)
    votes = Counter(names for names in stated.values() if set(variables[names[0]].dims) == dims)
    if votes.keys() <= {likeliest}:
        return likeliest
    # Arithmetic loses the attribute, so a field that names none is taken to lie at the likeliest.
    silent = variables.keys() - stated.keys() - variables.coordinate_names - _angles_and_bounds(variables)
    votes[likeliest] += sum(dims.issubset(variables[key].dims) for key in silent)
    return max(+votes, key=lambda names: (bounds_of(variables, names[0]) is not None, votes[names], names == likeliest))


def _angles_and_bounds(variables: Variables) -> set[Hashable]:
    angles = {*named(variables, Role.LATITUDE), *named(variables, Role.LONGITUDE)}
    return angles | {bounds_of(variables, name) for name in angles}


def main_on_sphere(variables: Variables) -> CoordinateNames:
    """The names of the main latitude and longitude, or nothing if there are none.

    They are the largest pair. Among staggered pairs of nearly one size, bounds decide, and then the number of fields.
    """
    sets = on_sphere(variables)
    sizes = [math.prod(variables[names[0]].shape) for names in sets]

    def merit(names: CoordinateNames) -> tuple[bool, int]:
        dims = set(variables[names[0]].dims)
        return bounds_of(variables, names[0]) is not None, sum(dims.issubset(each.dims) for each in variables.values())

    return max((names for names, size in zip(sets, sizes, strict=True) if 2 * size > sizes[0]), key=merit, default=())


def stated_by_fields(variables: Variables) -> dict[Hashable, CoordinateNames]:
    """Each field whose `coordinates` attribute names just one latitude and one longitude, with those two."""
    listed = {key: text.split() for key, each in variables.items() if (text := each.text("coordinates"))}
    if not listed:
        return {}
    latitudes, longitudes = set(named(variables, Role.LATITUDE)), set(named(variables, Role.LONGITUDE))
    not_fields = _angles_and_bounds(variables)
    found: dict[Hashable, CoordinateNames] = {}
    for key, names in listed.items():
        lats, lons = latitudes.intersection(names), longitudes.intersection(names)
        if key not in not_fields and len(lats) == len(lons) == 1:
            lat, lon = lats.pop(), lons.pop()
            if set(variables[lat].dims) == set(variables[lon].dims) <= set(variables[key].dims):
                found[key] = lat, lon
    return found


def places_cells(variables: Variables, name: Hashable) -> bool:
    """True if a variable gives the cells' positions, and isn't just a field that holds latitudes or longitudes.

    MOM6 marks its geolat and geolon by their names alone.
    """
    if variables[name].text("remap_method"):
        return False
    return (
        name in variables.coordinate_names
        or bounds_of(variables, name) is not None
        or variables[name].text("standard_name") in ("latitude", "longitude")
        or str(name).lower().startswith(("geolat", "geolon"))
        or any(name in each.text("coordinates").split() for each in variables.values())
    )


def bounds_of(variables: Variables, name: Hashable) -> Hashable:
    """The name of a coordinate's bounds, or None. Selecting and merging often lose the attribute that gives it."""
    usual = [f"{name}_{suffix}" for suffix in ("bnds", "bounds", "b", "vertices")]
    return next((each for each in (variables[name].text("bounds"), *usual) if each in variables), None)


def on_plane(variables: Variables) -> CoordinateNames:
    """The nodes' x and y, x alone for a slice, or nothing."""
    found = {
        str(name).lower(): name
        for name, each in variables.items()
        if str(name).lower() in ("x", "y") and each.is_numeric and each.dims not in ((), (name,))
    }
    if "x" not in found:
        return ()
    is_pair = "y" in found and set(variables[found["y"]].dims) == set(variables[found["x"]].dims)
    return (found["x"], found["y"]) if is_pair else (found["x"],)


def all_sets(variables: Variables) -> list[CoordinateNames]:
    """Every set of coordinates on the sphere or, if there is none, the one on a plane."""
    return on_sphere(variables) or list(filter(None, [on_plane(variables)]))


def is_periodic(coordinate: Description) -> bool:
    return coordinate.text("periodic").lower() in ("1", "true", "yes")


def without_repeats(coordinates: list[xr.Variable]) -> list[xr.Variable]:
    """Drop axes that the coordinates don't change along, such as the time that `open_mfdataset` adds."""
    coordinates = [each.transpose(*coordinates[0].dims) for each in coordinates]
    for dim, size in sorted(coordinates[0].sizes.items(), key=lambda item: item[1]):
        if coordinates[0].ndim > 1 and size and all(_is_constant(each, dim) for each in coordinates):
            coordinates = [each.isel({dim: 0}) for each in coordinates]
    return coordinates


def _is_constant(coordinate: xr.Variable, dim: Hashable) -> bool:
    first, axis = coordinate.isel({dim: slice(1)}), coordinate.get_axis_num(dim)
    # The last slice alone settles nearly every axis that is horizontal.
    if not _same(coordinate.isel({dim: slice(-1, None)}).data, first.data):
        return False
    if not upstream.is_chunked(coordinate):
        return bool(_repeats(coordinate.compute().data, first.data, axis))
    ones = (1,) * coordinate.ndim
    return bool(coordinate.data.map_blocks(_repeats, first.data, axis, chunks=ones, meta=np.empty(ones, bool)).all())


def _repeats(chunk: Array, first: Array, axis: int) -> np.ndarray:
    # A file's coordinates are only broadcast along its times, so one comparison settles them all.
    distinct = chunk if chunk.strides[axis] else chunk[(slice(None),) * axis + (slice(1),)]
    return np.full((1,) * chunk.ndim, _same(distinct, first))


def _same(values: Array, first: Array) -> bool:
    """True if the coordinates are equal. Two missing values count as equal."""
    return bool(((values == first) | ((values != values) & (first != first))).all())
