"""The accessor's keywords as flags: each is declared once here, for every subcommand that takes it."""

import inspect
import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer

from remapgpu.errors import RemapError

Command = TypeVar("Command", bound=Callable[..., None])

_MOST_IN_A_RANGE = 10_000_000


def names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def _grid(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text


def _numbers(text: str) -> Any:
    import numpy as np

    if ":" not in text:
        return np.array([float(each) for each in text.split(",")])
    first, last, step = map(float, text.split(":"))
    if not (step and 0 <= (last - first) / step < _MOST_IN_A_RANGE):
        raise ValueError
    return np.round(first + step * np.arange(math.floor((last - first) / step + 1e-9) + 1), 12)


def _levels(text: str) -> Any:
    """Parse a list or a range of levels. Levels with units, a set's name and a file are left to the library."""
    if re.fullmatch(r"[\d\s.,:eE+-]*", text):
        return _numbers(text)
    return names(text) if "," in text and not Path(text).expanduser().is_file() else text


def _method(text: str) -> str | dict[str, str]:
    return {name: method for name, method in (each.split("=") for each in names(text))} if "=" in text else text  # noqa: C416


def _vectors(text: str) -> bool | list[tuple[str, str]]:
    if text.lower() in ("none", "false"):
        return False
    return [(east, north) for east, north in (each.split(":") for each in names(text))]


def _fraction(text: str) -> bool | str | dict[str, bool | str]:
    def one(name: str) -> bool | str:
        return False if name.lower() in ("none", "false") else name

    by_field = _method(text)
    return one(by_field) if isinstance(by_field, str) else {field: one(name) for field, name in by_field.items()}


def _extrapolate(text: str) -> str | dict[str, str]:
    return "none" if text.lower() == "none" else _method(text)


@dataclass(frozen=True)
class Flag:
    form: str
    help: str
    parse: Callable[[Any], Any] = str

    @property
    def is_switch(self) -> bool:
        """True for a flag that takes no value."""
        return not self.form


_LIST = "A,B,...|FIRST:LAST:STEP"
TARGET = {
    "grid": Flag(
        "DEGREES|NLATxNLON|NAME|FILE",
        "The target: 0.5, 180x360, ne30pg2, F128, healpix:8 or a file on any grid. "
        "By default, lat-lon to match the source.",
        _grid,
    ),
    "lat": Flag(_LIST, "Target latitudes, in place of --grid.", _numbers),
    "lon": Flag(_LIST, "Target longitudes.", _numbers),
    "x": Flag(_LIST, "Target x, on a plane.", _numbers),
    "y": Flag(_LIST, "Target y, on a plane.", _numbers),
    "method": Flag(
        "METHOD|NAME=METHOD,...",
        "One method, or one for each variable: auto (the default), bounded, spectral, bilinear, nearest, conservative "
        "or conservative_smooth.",
        _method,
    ),
    "source": Flag("NAME|FILE", "The source grid, such as ne30pg2, where the coordinates don't settle it."),
}
OPTIONS = {
    "track": Flag("FILE", "A CSV or netCDF file of points: lat, lon, and perhaps names, time, and plev or z."),
    "zonal_mean": Flag("", "Write means over bands of latitude, which --grid or --lat may give.", bool),
    "global_mean": Flag("", "Write means over the whole grid.", bool),
    "levels_only": Flag("", "Change only the levels, and keep the horizontal grid.", bool),
    "weights": Flag("FILE", "A map file to apply. It brings its own target and method."),
    "vectors": Flag("EAST:NORTH,...|none", "The vector pairs. By default, known pairs are found.", _vectors),
    "fraction": Flag(
        "NAME|FIELD=NAME,...|none", "The fraction that weights fields. By default, a land model's landfrac.", _fraction
    ),
    "min_valid": Flag("SHARE", "The share of a target that must be valid: 0.5 by default, and 0 for means.", float),
    "backend": Flag("NAME", "Where to compute: auto (the default), cpu or cuda."),
    "plev": Flag(
        f"{_LIST}|SET|FILE",
        "Target pressures, in Pa or with units, as in 850hPa,500hPa. The sets are plev8, plev19, plev39 and era5.",
        _levels,
    ),
    "z": Flag(_LIST, "Target altitudes, in m or with units, as in 2km.", _levels),
    "z_reference": Flag(_LIST, "Target terrain-following heights, in m.", _levels),
    "levels": Flag("FILE", "Go to this file's hybrid levels, with the source's surface pressure."),
    "pressure": Flag("NAME|FILE", "The variable that holds the source's pressure, or a file with that or PS."),
    "height": Flag("NAME|FILE", "The variable that holds the source's altitude, or a file with it."),
    "vertical_method": Flag("NAME", "Between levels: log (the default for pressure), linear (for heights) or cell."),
    "extrapolate": Flag(
        "NAME|FIELD=NAME,...", "Outside the column: none (the default), nearest, linear or ecmwf.", _extrapolate
    ),
}
FOR_PLOTS = {
    name: flag for name, flag in OPTIONS.items() if not flag.is_switch and name not in ("track", "levels", "weights")
}


def taking(flags: dict[str, Flag]) -> Callable[[Command], Command]:
    """Show Typer a command's `**given` as these flags."""

    def extend(command: Command) -> Command:
        signature = inspect.signature(command)
        own = [each for each in signature.parameters.values() if each.kind != each.VAR_KEYWORD]
        added = [
            inspect.Parameter(
                name,
                inspect.Parameter.KEYWORD_ONLY,
                default=None,
                annotation=Annotated[
                    bool | None if flag.is_switch else str | None,
                    typer.Option(_spelt(name), metavar=flag.form or None, help=flag.help),
                ],
            )
            for name, flag in flags.items()
        ]
        command.__signature__ = signature.replace(parameters=[*own, *added])  # type: ignore[attr-defined]
        command.__annotations__ |= {each.name: each.annotation for each in added}
        return command

    return extend


def keywords(given: dict[str, str | None]) -> dict[str, Any]:
    parsed: dict[str, Any] = {}
    for name, text in given.items():
        flag = (TARGET | OPTIONS)[name]
        try:
            parsed |= {} if text is None else {name: flag.parse(text)}
        except ValueError:
            raise RemapError(f"{_spelt(name)} takes {flag.form}, not {text!r}.") from None
    return parsed


def in_flags(message: str) -> str:
    """Respell the keywords in one of the library's messages as flags."""
    keyword = rf"(?<![\w/(-])({'|'.join(TARGET | OPTIONS)})=(?!\.\.|\()(?P<value>(?=['\w]))?"
    return re.sub(
        keyword,
        lambda match: _spelt(match[1]) + " " * (match["value"] is not None),
        re.sub("(vectors|fraction)=False", r"\1=none", message),
    )


def _spelt(name: str) -> str:
    return "--" + name.replace("_", "-")
