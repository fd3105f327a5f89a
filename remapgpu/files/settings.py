"""What to do to each file, checked once before any is touched."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

from remapgpu.errors import RemapError
from remapgpu.labeled import methods, targets
from remapgpu.labeled.options import Options, check_choice

FORMATS = {
    "netcdf4": "NETCDF4",
    "netcdf4-classic": "NETCDF4_CLASSIC",
    "classic": "NETCDF3_CLASSIC",
    "64bit-offset": "NETCDF3_64BIT_OFFSET",
    "64bit-data": "NETCDF3_64BIT_DATA",
}


@dataclass(frozen=True, eq=False)
class Settings:
    keywords: Mapping[str, Any] = field(default_factory=dict)
    """The target and the options, as the accessor takes them."""
    points: bool = False
    variables: tuple[str, ...] | None = None
    exclude: tuple[str, ...] = ()
    format: str | None = None
    deflate: int | None = None
    significant_digits: int | None = None
    command: str = "remapgpu.convert"
    """For the history attribute."""

    def __post_init__(self) -> None:
        options = {name: value for name, value in self.keywords.items() if name not in ("grid", *targets.KEYWORDS)}
        methods.check(Options.from_keywords(options).method)
        check_choice("format", self.format, (None, *FORMATS))
        check_range("deflate", self.deflate, 0, 9)
        check_range("significant_digits", self.significant_digits, 1, 15)
        if self.points and "grid" in self.keywords:
            raise RemapError("Points are given by lat and lon, not by a grid. Pass one or the other.")
        if self.deflate and self.format and not self.format.startswith("netcdf4"):
            raise RemapError(f"The {self.format} format can't be compressed. Choose netcdf4, or leave out deflate.")


def check_range(keyword: str, value: Any, low: int, high: int) -> None:
    if value is not None and not (isinstance(value, Integral) and low <= int(value) <= high):
        raise RemapError(f"{keyword} is a whole number from {low} to {high}, not {value!r}.")
