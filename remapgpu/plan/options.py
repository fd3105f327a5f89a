"""The keywords that say how to remap, checked once for every interface."""

import os
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, fields
from difflib import get_close_matches
from functools import cached_property
from numbers import Real
from typing import Any, Literal

import xarray as xr
from numpy.typing import ArrayLike

from remapgpu.discover.horizontal.stated import SourceArgument
from remapgpu.discover.schema import Hints
from remapgpu.discover.vectors import Components
from remapgpu.discover.vertical.coordinates import KINDS
from remapgpu.engines.choice import BACKENDS
from remapgpu.errors import RemapError
from remapgpu.plan.vertical.levels import Levels
from remapgpu.runtime import cache
from remapgpu.weights.methods import METHODS

CoordinateArgument = str | os.PathLike[str] | xr.DataArray | xr.Dataset | None
FractionArgument = str | Literal[False] | Mapping[Hashable, str | Literal[False] | None] | None

VERTICAL_METHODS = ("log", "linear", "cell")
EXTRAPOLATIONS = ("none", "nearest", "linear", "ecmwf")
LEVEL_KEYWORDS = (*KINDS, "levels")


@dataclass(frozen=True, eq=False)
class Options:
    method: str | Mapping[Hashable, str] = "auto"
    backend: str = "auto"
    source: SourceArgument | None = None
    weights: str | os.PathLike[str] | None = None
    plev: ArrayLike | None = None
    z: ArrayLike | None = None
    z_reference: ArrayLike | None = None
    levels: xr.Dataset | xr.DataArray | str | os.PathLike[str] | None = None
    pressure: CoordinateArgument = None
    height: CoordinateArgument = None
    vertical_method: str | None = None
    extrapolate: str | Mapping[Hashable, str | None] | None = None
    vectors: bool | Sequence[Any] | None = None
    fraction: FractionArgument = None
    min_valid: float = 0.5

    def __post_init__(self) -> None:
        for name in self.method.values() if isinstance(self.method, Mapping) else [self.method]:
            check_choice("method", name, ("auto", *METHODS))
        check_choice("backend", self.backend, BACKENDS)
        if not (isinstance(self.min_valid, Real) and 0 <= self.min_valid <= 1):
            raise RemapError(f"min_valid is a share of a target's weight, from 0 to 1, not {self.min_valid!r}.")
        self._check_levels()
        self._check_fraction()
        if self.pairs and len({name for pair in self.pairs for name in pair}) < 2 * len(self.pairs):
            raise RemapError(f"vectors={self.vectors!r} names a variable twice. Each can be in one pair only.")

    @cached_property
    def new_levels(self) -> Levels | None:
        given = [name for name in LEVEL_KEYWORDS if getattr(self, name) is not None]
        if len(given) > 1:
            raise RemapError(f"The levels are given twice, by {given[0]}= and {given[1]}=. Pass one of them.")
        return Levels.of(given[0], getattr(self, given[0])) if given else None

    @cached_property
    def pairs(self) -> list[Components] | None:
        """The (east, north) names that were given, or None if known pairs are to be found."""
        if self.vectors is None or isinstance(self.vectors, bool):
            return [] if self.vectors is False else None
        pairs = [self.vectors] if _is_pair(self.vectors) else self.vectors
        if not (isinstance(pairs, list | tuple) and all(map(_is_pair, pairs))):
            raise RemapError(
                f"vectors={self.vectors!r} is not understood. "
                "Pass pairs of (east, north) names, as in [('U', 'V')], or False."
            )
        return [Components(east, north) for east, north in pairs]

    @cached_property
    def hints(self) -> Hints:
        named = self.height if self.pressure is None else self.pressure
        assert isinstance(named, str | None)
        return Hints(self.new_levels.kind if self.new_levels else None, named, self.pairs)

    @cached_property
    def token(self) -> str:
        """Of everything that a plan depends on. The source and any map count through the grids that they lead to."""
        left_out = ("source", "weights", "vectors", *LEVEL_KEYWORDS)
        plain = [getattr(self, field.name) for field in fields(self) if field.name not in left_out]
        return cache.token(*plain, self.pairs, self.new_levels and self.new_levels.token)

    def extrapolation_of(self, name: Hashable) -> str | None:
        """None stands for NaN. Hybrid levels are all in the air, so on them fields are complete by default."""
        default = "nearest" if self.levels is not None else None
        asked = self.extrapolate.get(name) if isinstance(self.extrapolate, Mapping) else self.extrapolate
        return None if asked == "none" else asked or default

    def named_variables(self) -> list[tuple[str, Hashable]]:
        """Each variable that an option names and that must exist, after the option's keyword."""
        named = [(keyword, getattr(self, keyword)) for keyword in ("pressure", "height")]
        named += [("vectors", name) for pair in self.pairs or () for name in pair]
        if isinstance(self.extrapolate, Mapping):
            named += [("extrapolate", name) for name in self.extrapolate]
        if isinstance(self.fraction, Mapping):
            named += [("fraction", name) for name in self.fraction]
        return [(keyword, name) for keyword, name in named if name is not None]

    def _check_fraction(self) -> None:
        for each in self.fraction.values() if isinstance(self.fraction, Mapping) else [self.fraction]:
            if not (isinstance(each, str) or each is None or each is False):
                raise RemapError(
                    "fraction= takes the name of a variable, a dict of such names by field, or False, not "
                    f"{type(each).__name__}. Put the fraction's values in the Dataset first."
                )

    def _check_levels(self) -> None:
        check_choice("vertical_method", self.vertical_method, (*VERTICAL_METHODS, None))
        ways = list(self.extrapolate.values()) if isinstance(self.extrapolate, Mapping) else [self.extrapolate]
        for way in ways:
            check_choice("extrapolate", way, (None, *EXTRAPOLATIONS))
        for keyword in ("pressure", "height"):
            if not isinstance(getattr(self, keyword), str | os.PathLike | xr.DataArray | xr.Dataset | None):
                raise RemapError(f"{keyword}= takes the name of a variable, a DataArray, a Dataset or a file.")
        for keyword, goes_with in {
            "pressure": ("plev", "levels"),
            "height": ("z", "z_reference"),
            "vertical_method": ("plev", "levels") if self.vertical_method == "log" else LEVEL_KEYWORDS,
            "extrapolate": ("plev",) if "ecmwf" in ways else LEVEL_KEYWORDS,
        }.items():
            value = None if keyword == "extrapolate" and ways == ["none"] else getattr(self, keyword)
            if (self.new_levels and self.new_levels.name) not in goes_with and value is not None:
                shown = repr(value) if isinstance(value, str) else ""
                raise RemapError(
                    f"{keyword}={shown} applies only with {'= or '.join(goes_with)}=. "
                    "Pass such levels, or leave it out."
                )

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any]) -> "Options":
        if not keywords:
            return _DEFAULTS
        known = [field.name for field in fields(cls)]
        for name in keywords.keys() - set(known):
            hint = "".join(f" Did you mean {close!r}?" for close in get_close_matches(name, known, n=1))
            raise TypeError(f"There is no keyword {name!r}.{hint} The options are {', '.join(known)}.")
        return cls(**keywords)


def check_choice(keyword: str, value: object, choices: tuple[str | None, ...]) -> None:
    if not isinstance(value, str | None) or value not in choices:
        raise RemapError(f"{keyword}={value!r} is not known. Choose from {', '.join(map(repr, choices))}.")


def _is_pair(names: Any) -> bool:
    return isinstance(names, list | tuple) and len(names) == 2 and all(isinstance(name, str) for name in names)


_DEFAULTS = Options()
