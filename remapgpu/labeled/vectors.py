"""Find the variables that are the east and north components of one vector."""

import re
from collections.abc import Callable, Hashable, Iterator
from typing import NamedTuple

import numpy as np
import xarray as xr

from remapgpu.engines.arrays import to_host
from remapgpu.errors import RemapError
from remapgpu.grids.frames import POLE_LATITUDE
from remapgpu.labeled import coordinates, methods
from remapgpu.labeled.coordinates import Variables
from remapgpu.labeled.options import Options

# The group "east" is what differs from the partner's name. Squares and spreads, such as UU and U_std, aren't vectors.
_PREFIX, _SUFFIX = r"((state|ptend|pbuf|cam_in|cam_out)_)?", r"(_(at_.*|d|dyn|gll|mid|\d+[ew].*))?"
_EASTWARD = re.compile(
    "|".join(
        (
            rf"{_PREFIX}(?P<u>u)(a?s?|a?\d+m?|bot|q|t|ivt|wnd|wind|gwd|tgw(oro|spec)){_SUFFIX}",
            rf"{_PREFIX}(tau(gw|tms|blj)?(?P<x>x)|tau(?P<u2>u)|t(?P<u3>u)[qh]){_SUFFIX}",
            r"(?P<both>u_east)|.*[._](?P<east>east)",
        )
    ),
    re.IGNORECASE,
)
_TO_NORTHWARD = {"u": "v", "U": "V", "x": "y", "X": "Y", "east": "north", "EAST": "NORTH", "u_east": "v_north"}
_STACKED = re.compile(r"(horiz_winds|surf_mom_flux)(_at_.*)?")
_COMPONENT_AXES = re.compile(r"dim\d*|cmp|comp(onents?)?", re.IGNORECASE)
_NOT_LINEAR = re.compile(
    r"maximum|minimum|variance|standard_deviation|median|range|root_mean_square|absolute|sum_of_squares|mode"
)


class Vector(NamedTuple):
    names: tuple[Hashable, ...]
    """East and north, or the one variable that holds both."""
    dim: Hashable = None
    """In that one variable, the axis of the two."""
    is_given: bool = False
    """By the user, and not found by its names."""


def find(
    variables: Variables, options: Options, name_of: Callable[[Hashable], Hashable] = lambda key: key
) -> list[Vector]:
    """The pairs that `vectors=` names and `variables` holds, or else the known ones."""
    if options.pairs is not None:
        return [_checked(variables, pair) for pair in options.pairs if variables.keys() & set(pair)]
    found = []
    taken: set[Hashable] = set()
    for pair in _known_pairs(variables):
        east, north = (variables[name] for name in pair)
        if taken.isdisjoint(pair) and _are_alike(east, north) and _is_linear(east) and _is_linear(north):
            found.append(Vector(pair))
            taken.update(pair)
    for key, variable in variables.items():
        if _STACKED.fullmatch(str(name_of(key))) and _is_linear(variable):
            dims = [dim for dim, size in variable.sizes.items() if size == 2 and _COMPONENT_AXES.fullmatch(str(dim))]
            found += [Vector((key,), dim) for dim in dims[:1]]
    return found


def pole_meridians(variables: Variables, dims: tuple[Hashable, ...]) -> tuple[tuple[int, float], ...]:
    """The columns on `dims` that the data puts on a pole, each with the longitude that it gives them."""
    for names in coordinates.on_sphere(variables):
        if set(dims) <= set(variables[names[0]].dims):
            first = {dim: 0 for dim in variables[names[0]].dims if dim not in dims}
            lat, lon = (to_host(variables[name].isel(first).transpose(*dims).compute().data).ravel() for name in names)
            return tuple((int(column), float(lon[column])) for column in np.flatnonzero(np.abs(lat) >= POLE_LATITUDE))
    return ()


def _known_pairs(variables: Variables) -> Iterator[tuple[Hashable, Hashable]]:
    by_standard_name: dict[tuple[str, frozenset[Hashable]], list[Hashable]] = {}
    named: set[Hashable] = set()
    for name in variables:
        if match := _EASTWARD.fullmatch(str(name)):
            part = next(group for group, text in match.groupdict().items() if text)
            north = str(name)[: match.start(part)] + _TO_NORTHWARD.get(match[part], "?") + str(name)[match.end(part) :]
            if north in variables:
                named.update((name, north))
                yield name, north
    for name, variable in variables.items():
        if "ward" in str(variable.attrs.get("standard_name")) and name not in named:
            by_standard_name.setdefault((variable.attrs["standard_name"], frozenset(variable.dims)), []).append(name)
    for (standard_name, dims), easts in by_standard_name.items():
        norths = by_standard_name.get((standard_name.replace("eastward", "northward"), dims), [])
        # A product of two winds is a tensor's component. Among several of a kind, nothing says which go together.
        if standard_name.count("eastward") == len(easts) == len(norths) == 1 and not re.search(
            "northward|square|derivative", standard_name
        ):
            yield easts[0], norths[0]


def _are_alike(east: xr.Variable, north: xr.Variable) -> bool:
    """Turning mixes the two, so any units that both state must be the same, however they are spelt."""
    units = set()
    for each in east, north:
        text = str(each.attrs.get("units", "")).lower().replace("pa", "n/m2")
        text = re.sub(r"sec(ond)?s?", "s", re.sub(r"met(er|re)s?", "m", text))
        units.add(re.sub(r"[\s.*^/()-]|(?<![\d.])1(?!\d)|per", "", text))
    return set(east.dims) == set(north.dims) and len(units - {""}) < 2


def _is_linear(variable: xr.Variable) -> bool:
    """Whether it turns with its axes. EAM's U10 is a speed, and a maximum in time is no component."""
    attrs = variable.attrs
    is_speed = re.fullmatch(
        r"(10 ?m )?wind[ _]speed.*", str(attrs.get("standard_name") or attrs.get("long_name")).lower()
    )
    return methods.is_continuous(variable) and not is_speed and not _NOT_LINEAR.search(str(attrs.get("cell_methods")))


def _checked(variables: Variables, pair: tuple[str, str]) -> Vector:
    for name in pair:
        if name not in variables:
            raise RemapError(f"vectors= pairs {pair[0]!r} with {pair[1]!r}, but the data has no {name!r}. Keep both.")
    east, north = (variables[name] for name in pair)
    if not (_are_alike(east, north) and methods.is_continuous(east) and methods.is_continuous(north)):
        one, other = (f"{each.dtype} in {each.attrs.get('units', 'no units')} on {each.dims}" for each in (east, north))
        raise RemapError(
            f"vectors= pairs {pair[0]!r}, {one}, with {pair[1]!r}, {other}. A vector's components must be real "
            "numbers on the same axes, in the same units."
        )
    return Vector(pair, is_given=True)
