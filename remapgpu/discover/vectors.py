"""Find the variables that are the east and north components of one vector."""

import re
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from remapgpu.discover import conventions
from remapgpu.discover.models.table import Axis, Role
from remapgpu.discover.variables import Description, Variables
from remapgpu.errors import RemapError

_NOT_LINEAR = re.compile(
    r"maximum|minimum|variance|standard_deviation|median|range|root_mean_square|absolute|sum_of_squares|mode"
)
_PRODUCTS = re.compile(r"squar|varian|gradient|derivative|kinetic|zonal(ly)? (mean|averag)")


class Components(NamedTuple):
    east: Hashable
    north: Hashable


class Vector(NamedTuple):
    names: tuple[Hashable, ...]
    """East and north, or the one variable that holds both."""
    component_dim: Hashable = None
    """In that one variable, the axis of the two."""
    is_given: bool = False
    """True if the user named it. One that was found by its names may be a statistic that has kept them."""


def find(variables: Variables, given: Sequence[Components] | None = None) -> list[Vector]:
    """The pairs that `vectors=` names and `variables` holds or, if it wasn't given, the known ones."""
    if given is not None:
        return [_checked(variables, pair) for pair in given if pair.east in variables or pair.north in variables]
    found = []
    taken: set[Hashable] = set()
    by_name = list(_pairs_by_name(variables))
    by_standard_name = _pairs_by_standard_name(variables, paired=set().union(*by_name))
    for pair in *by_name, *by_standard_name, *_pairs_by_long_name(variables):
        east, north = variables[pair.east], variables[pair.north]
        if taken.isdisjoint(pair) and _are_alike(east, north) and _is_linear(east) and _is_linear(north):
            found.append(Vector(pair))
            taken.update(pair)
    for key, variable in variables.items():
        if variables.has_role(key, Role.STACKED_VECTOR) and _is_linear(variable):
            twos = [dim for dim, size in variable.sizes.items() if size == 2]
            found += [Vector((key,), dim) for dim in twos if conventions.is_axis(dim, Axis.COMPONENT)][:1]
    return found


def _pairs_by_name(variables: Variables) -> Iterator[Components]:
    for name in variables:
        yield from (Components(name, north) for north in conventions.north_names(str(name)) if north in variables)


def _pairs_by_standard_name(variables: Variables, paired: set[Hashable]) -> Iterator[Components]:
    alike: dict[tuple[str, frozenset[Hashable]], list[Hashable]] = {}
    for name, variable in variables.items():
        if "ward" in (standard_name := variable.text("standard_name")) and name not in paired:
            alike.setdefault((standard_name, frozenset(variable.dims)), []).append(name)
    for (standard_name, dims), easts in alike.items():
        norths = alike.get((standard_name.replace("eastward", "northward"), dims), [])
        is_tensor = re.search("northward|square|derivative", standard_name)
        # Among several of a kind, nothing says which go together.
        if standard_name.count("eastward") == len(easts) == len(norths) == 1 and not is_tensor:
            yield Components(easts[0], norths[0])


def _pairs_by_long_name(variables: Variables) -> Iterator[Components]:
    """Any others whose names differ by one U and V, or X and Y, and that call themselves zonal and meridional."""
    for name, variable in variables.items():
        if _direction(variable) == "east":
            for letter in re.finditer("[uUxX]", text := str(name)):
                north = text[: letter.start()] + chr(ord(letter[0]) + 1) + text[letter.end() :]
                if north in variables and _direction(variables[north]) == "north":
                    yield Components(name, north)


def _direction(variable: Description) -> str | None:
    words = variable.text("long_name").lower()
    is_east, is_north = "zonal" in words or "eastward" in words, "meridional" in words or "northward" in words
    return None if is_east == is_north or _PRODUCTS.search(words) else "east" if is_east else "north"


def _are_alike(east: Description, north: Description) -> bool:
    """True if two components have the same axes and, where both state units, the same units however they are spelt.

    Turning a vector mixes its two components, so they must be alike.
    """
    units = set()
    for each in east, north:
        text = each.text("units").lower().replace("pa", "n/m2")
        text = re.sub(r"sec(ond)?s?", "s", re.sub(r"met(er|re)s?", "m", text))
        units.add(re.sub(r"[\s.*^/()-]|(?<![\d.])1(?!\d)|per", "", text))
    return set(east.dims) == set(north.dims) and len(units - {""}) < 2


def _is_linear(variable: Description) -> bool:
    """True if a variable can be a vector's component. EAM's U10 can't, being a speed, and nor can a maximum in time."""
    # EAMxx calls every standard name "MISSING".
    meaning = variable.text("standard_name").removeprefix("MISSING") or variable.text("long_name")
    is_speed = re.fullmatch(r"(10 ?m )?wind[ _]speed.*", meaning.lower())
    return variable.is_continuous and not is_speed and not _NOT_LINEAR.search(variable.text("cell_methods"))


def _checked(variables: Variables, pair: Components) -> Vector:
    for name in pair:
        if name not in variables:
            raise RemapError(
                f"vectors= pairs {pair.east!r} with {pair.north!r}, but the data has no {name!r}. Keep both."
            )
    east, north = variables[pair.east], variables[pair.north]
    if not (_are_alike(east, north) and east.is_continuous and north.is_continuous):
        one, other = (f"{each.dtype} in {each.text('units') or 'no units'} on {each.dims}" for each in (east, north))
        raise RemapError(
            f"vectors= pairs {pair.east!r}, {one}, with {pair.north!r}, {other}. A vector's components must be real "
            "numbers on the same axes, in the same units."
        )
    return Vector(pair, is_given=True)
