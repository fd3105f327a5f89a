"""The keywords that say how to remap, checked once for every interface."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, fields
from difflib import get_close_matches
from numbers import Real
from typing import Any

from remapgpu.engines.choice import BACKENDS
from remapgpu.errors import RemapError


@dataclass(frozen=True, eq=False)
class Options:
    method: str | Mapping[Hashable, str] = "auto"
    backend: str = "auto"
    source: Any = None
    weights: Any = None
    min_valid: float = 0.5

    def __post_init__(self) -> None:
        check_choice("backend", self.backend, BACKENDS)
        if not (isinstance(self.min_valid, Real) and 0 <= self.min_valid <= 1):
            raise RemapError(f"min_valid is a share of a target's weight, from 0 to 1, not {self.min_valid!r}.")

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any]) -> "Options":
        known = [field.name for field in fields(cls)]
        for name in keywords.keys() - set(known):
            hint = "".join(f" Did you mean {close!r}?" for close in get_close_matches(name, known, n=1))
            raise TypeError(f"There is no keyword {name!r}.{hint} The options are {', '.join(known)}.")
        return cls(**keywords)


def check_choice(keyword: str, value: Any, choices: tuple[Any, ...]) -> None:
    if not isinstance(value, str | None) or value not in choices:
        raise RemapError(f"{keyword}={value!r} is not known. Choose from {', '.join(map(repr, choices))}.")
