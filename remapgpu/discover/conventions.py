"""Look names up in the models' tables. No other module guesses what a variable or an axis is from its name."""

import re
from collections.abc import Hashable, Iterable, Mapping
from functools import cache, lru_cache
from typing import NamedTuple

from remapgpu.discover.models import TABLES
from remapgpu.discover.models.table import Axis, Patterns, Role

HYBRID_PAIRS = tuple(pair for table in TABLES for pair in table.hybrid_pairs)
MEMBERS = tuple(each for table in TABLES for each in table.members)

_SLOT = re.compile(r"<(?P<east>\w+)\|(?P<north>\w+)>")


class _VectorPattern(NamedTuple):
    east_name: re.Pattern[str]
    north_part: str


def roles_by_name(name: Hashable) -> frozenset[Role]:
    return _look_up("names", str(name))


def roles_by_standard_name(standard_name: object) -> frozenset[Role]:
    return _look_up("standard_names", str(standard_name))


def roles_by_units(units: object) -> frozenset[Role]:
    return _look_up("units", str(units))


def is_axis(dim: Hashable, *kinds: Axis) -> bool:
    """True if the axis is named as one of these kinds is."""
    return not _look_up("axes", str(dim)).isdisjoint(kinds)


def bundle_component(dim: Hashable) -> str | None:
    """For an axis of one of the coupler's bundles, the letter of the component on whose grid it lies."""
    if not is_axis(dim, Axis.GRID_SIDE):
        return None
    bundle = str(dim).rpartition("_")[0]
    matches = (re.fullmatch(pattern, bundle) for table in TABLES for pattern in table.bundles)
    return next((match["component"] for match in matches if match), None)


@lru_cache(maxsize=1 << 16)
def north_names(name: str) -> tuple[str, ...]:
    """What the north component would be called, if `name` is that of an east component."""
    found = []
    for pattern in _vector_patterns():
        if match := pattern.east_name.fullmatch(name):
            east, north = match["east"], pattern.north_part
            north = north.upper() if east.isupper() else north.lower() if east.islower() else north
            found.append(name[: match.start("east")] + north + name[match.end("east") :])
    return tuple(dict.fromkeys(found))


@lru_cache(maxsize=1 << 16)
def _look_up(section: str, text: str) -> frozenset:
    return frozenset(kind for kind, pattern in _merged(section).items() if pattern.fullmatch(text))


@cache
def _merged(section: str) -> Mapping[Role | Axis, re.Pattern[str]]:
    """One section of all the tables, with one pattern for each role."""
    patterns: dict[Role | Axis, Patterns] = {}
    for table in TABLES:
        for kind, own in getattr(table, section).items():
            patterns[kind] = patterns.get(kind, ()) + own
    return {kind: re.compile(_any_of(own), re.IGNORECASE) for kind, own in patterns.items()}


@cache
def _vector_patterns() -> list[_VectorPattern]:
    prefix = _any_of(each for table in TABLES for each in table.prefixes)
    suffix = _any_of(each for table in TABLES for each in table.suffixes)
    patterns = []
    for template in (each for table in TABLES for each in table.vectors):
        (slot,) = _SLOT.finditer(template)
        east_name = template.replace(slot[0], f"(?P<east>{slot['east']})")
        patterns.append(_VectorPattern(re.compile(f"{prefix}?(?:{east_name}){suffix}?", re.IGNORECASE), slot["north"]))
    return patterns


def _any_of(patterns: Iterable[str]) -> str:
    return f"(?:{'|'.join(patterns)})"
