"""What to do to each file, checked once before any is touched."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from remapgpu.errors import RemapError
from remapgpu.formats.netcdf.model import Group
from remapgpu.plan import targets
from remapgpu.plan.options import LEVEL_KEYWORDS, check_choice
from remapgpu.plan.planner import Request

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
    chunks: Mapping[str, int] | None = None
    """For a Zarr store, the length of a chunk along some axes."""
    command: str = "remapgpu.convert"
    """For the history attribute."""

    def __post_init__(self) -> None:
        if not isinstance(self.points, bool | np.bool_):
            raise RemapError("points is True or False. Give the places in lat and lon, or a table of them as track.")
        Request.from_keywords(self.keywords, self.points and "grid" not in self.keywords)
        check_choice("format", self.format, (None, *FORMATS))
        check_range("deflate", self.deflate, 0, 9)
        check_range("significant_digits", self.significant_digits, 1, 15)
        _check_chunks(self.chunks)
        if both := set(self.variables or ()) & set(self.exclude):
            raise RemapError(f"{both.pop()!r} is both asked for and excluded. Name it once.")
        if self.points and "grid" in self.keywords:
            raise RemapError("Points are given by lat and lon, not by a grid. Pass one or the other.")
        if self.deflate and self.format and not self.format.startswith("netcdf4"):
            raise RemapError(f"The {self.format} format can't be compressed. Choose netcdf4, or leave out deflate.")

    def kept(self, group: Group) -> list[str]:
        return [name for name in group.variables if group.spellings(name).isdisjoint(self.exclude)]


def check_range(keyword: str, value: Any, low: int, high: int) -> None:
    if value is not None and not (isinstance(value, Integral) and low <= int(value) <= high):
        raise RemapError(f"{keyword} is a whole number from {low} to {high}, not {value!r}.")


def _check_chunks(chunks: Any) -> None:
    lengths = chunks.values() if isinstance(chunks, Mapping) else [chunks]
    are_valid = all(isinstance(each, Integral) and (int(each) > 0 or each == -1) for each in lengths)
    if chunks is not None and not (isinstance(chunks, Mapping) and are_valid):
        raise RemapError(f"chunks gives each axis by name a length from 1 up, or -1 for all of it, not {chunks!r}.")


def named_files(keywords: Mapping[str, Any]) -> dict[str, Path]:
    """The files that keywords name, by absolute paths, which also hold on a cluster's workers."""
    texts = {
        name: keywords.get(name)
        for name in ("grid", "source", "weights", "track", "pressure", "height", *LEVEL_KEYWORDS)
    }
    paths = {name: Path(text).expanduser() for name, text in texts.items() if isinstance(text, str | os.PathLike)}
    return {name: path.absolute() for name, path in paths.items() if os.path.isfile(path)}  # noqa: PTH113


def resolved(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """The keywords as a Remapper takes them. A target that is a name or a file is checked before any input is read."""
    if isinstance(grid := keywords.get("grid"), str | os.PathLike):
        targets.read(grid)
    return {**keywords, **named_files(keywords)}
