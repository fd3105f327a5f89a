"""Points that come as a table, and tracks: points that each have their own time or level, or may have no position."""

import os
from collections.abc import Hashable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from remapgpu.discover import times
from remapgpu.discover.horizontal.axes import Dims
from remapgpu.discover.horizontal.coordinates import named
from remapgpu.discover.models.table import Role
from remapgpu.discover.variables import Variables
from remapgpu.discover.vertical.coordinates import KINDS
from remapgpu.errors import RemapError
from remapgpu.formats import opening, packing
from remapgpu.plan.targets.keywords import KEYWORDS
from remapgpu.plan.tracks import columns
from remapgpu.plan.vertical.levels import own_levels
from remapgpu.runtime import cache

POINTS = "<points>"
"""The one axis that a track's points lie along until the result is put together."""

_OWN = ("time", *KINDS)
_NETCDF_SUFFIXES = (".nc", ".nc3", ".nc4", ".cdf")


@dataclass(frozen=True, eq=False)
class Track:
    dims: Dims
    shape: tuple[int, ...]
    labels: dict[Hashable, xr.Variable]
    """As they were given."""
    is_placed: np.ndarray
    """For each point in C order, whether its position and any level are known."""
    times: xr.Variable | None
    levels: np.ndarray | None
    """In Pa or m."""

    @cached_property
    def token(self) -> str:
        return cache.token(self.is_placed, self.levels)


def split(keywords: Mapping[str, Any]) -> tuple[dict[str, Any], Track | None]:
    """The keywords of plain points and, if these are a track, the rest of what is known about them."""
    keywords = {name: value for name, value in keywords.items() if value is not None}
    if keywords.keys() >= {"track", "grid"}:
        raise RemapError("The target is given twice, by grid= and track=. Pass one of them.")
    if "track" in keywords:
        keywords = _from_table(_as_dataset(keywords.pop("track")), keywords)
    positions = {name: _without_overruled(keywords[name], keywords) for name in KEYWORDS if name in keywords}
    keywords |= positions
    own = _own_values(positions, keywords)
    if not (positions and (own or any(_has_gaps(name, each) for name, each in positions.items()))):
        return keywords, None
    given = _broadcast({**positions, **own})
    like = given[next(iter(positions))]
    labels = {name: each for array in given.values() for name, each in array.coords.variables.items() if each.dims}
    labels |= {name: each.variable for name, each in given.items() if name not in labels or name not in like.dims}
    is_placed, levels = np.ones(like.size, bool), None
    for name in own.keys() & KINDS.keys():
        levels = own_levels(name, columns.without_fills(name, given[name]))
        is_placed &= np.isfinite(levels)
        # The plan is made for one level. Each point's own then takes its place.
        keywords[name] = xr.DataArray([1e4], attrs={"units": "Pa" if name == "plev" else "m"})
    for name in positions:
        is_placed &= (given[name].notnull().values & ~columns.is_fill(name, given[name])).ravel()
    if not is_placed.any():
        raise RemapError("None of the points can be placed: each lacks a real position or a real level.")
    for name in positions:
        values = given[name].values.ravel()
        filled = np.where(is_placed, values, values[is_placed.argmax()])
        keywords[name] = xr.DataArray(filled, dims=POINTS, attrs=given[name].attrs)
    keywords.pop("time", None)
    own_times = given["time"].variable if "time" in own else None
    return keywords, Track(like.dims, like.shape, labels, is_placed, own_times, levels)


def _without_overruled(position: Any, keywords: Mapping[str, Any]) -> Any:
    """A position, without those of its time and level coordinates that a keyword of the same name overrules."""
    if not isinstance(position, xr.DataArray):
        return position
    return position.drop_vars(
        [name for name in _OWN if name in keywords and name not in position.dims], errors="ignore"
    )


def _has_gaps(name: str, values: Any) -> bool:
    if np.ma.is_masked(values) or np.any(pd.isna(np.asarray(values, object if isinstance(values, list) else None))):
        return True
    # Lists of unequal lengths are refused later, with the other faults of plain points.
    with suppress(ValueError):
        return bool(columns.is_fill(name, values).any())
    return False


def _own_values(positions: Mapping[str, Any], keywords: Mapping[str, Any]) -> dict[str, Any]:
    """The times and levels that lie along the points' axes: those that are passed, or else the points' coordinates."""
    labeled = [each for each in positions.values() if isinstance(each, xr.DataArray)]
    coordinates = {name: each for array in labeled for name, each in array.coords.variables.items()}
    found = _own_columns(coordinates, {dim for each in labeled for dim in each.dims}, keywords)
    own: dict[str, Any] = {kind: xr.DataArray(each) for kind, (_, each) in found.items()}
    own |= {"time": keywords["time"]} if "time" in keywords else {}
    along = [*positions.values(), *own.values()]
    own |= {name: keywords[name] for name in KINDS if _lies_along(name, along, "time" in own, keywords)}
    if len(kinds := [name for name in KINDS if name in own]) > 1:
        raise RemapError(f"The points have both {kinds[0]} and {kinds[1]}. Drop the one that they aren't to go by.")
    return own


def _lies_along(name: str, others: list[Any], has_times: bool, keywords: Mapping[str, Any]) -> bool:
    """True if a keyword gives each point its own level, and not levels for them all."""
    levels = keywords.get(name)
    if isinstance(levels, xr.DataArray):
        return any(set(levels.dims).intersection(each.dims) for each in others if isinstance(each, xr.DataArray))
    may_be_own = isinstance(levels, pd.Series) or "time" in keywords
    if not (may_be_own and isinstance(levels, pd.Series | np.ndarray | list)) or np.asarray(levels, object).size < 2:
        return False
    alike = [each for each in others if np.shape(np.asarray(each, object)) == (len(levels),)]
    if isinstance(levels, pd.Series):
        indexes = [each.index for each in alike if isinstance(each, pd.Series)]
        return any(map(levels.index.equals, indexes)) if indexes else bool(alike) and has_times
    if alike:
        raise RemapError(
            f"{name}= has as many levels as there are points, so it could be each point's own. If it is, pass the "
            f"points as a DataFrame. For every level at every point, pass xr.DataArray(levels, dims={name!r})."
        )
    return False


class _Column(NamedTuple):
    name: Hashable
    values: xr.Variable


def _own_columns(table: columns.Columns, dims: set[Hashable], keywords: Mapping[str, Any]) -> dict[str, _Column]:
    """The table's columns of times and levels, except for those that a keyword gives.

    With one fixed position, as a sonde may have, they may lie along any axis.
    """
    along = {name: each for name, each in table.items() if (dims.intersection(each.dims) if dims else each.dims)}
    own = {}
    if "time" not in keywords and (time := columns.own_time(along)) is not None:
        own["time"] = _Column(time, along[time].to_base_variable())
    if keywords.keys().isdisjoint((*KINDS, "levels")):
        # What fixed stations measure has more axes than they have, and their altitude is that of the ground.
        moving = {name: each for name, each in along.items() if not dims or dims.issuperset(each.dims)}
        kinds = ("plev", "z") if own or "time" in keywords or not dims else ("plev",)
        for kind, name in (columns.named_levels(along) or columns.likely_level(moving, kinds)).items():
            own[kind] = _Column(name, columns.as_level(kind, name, along[name]))
    return own


def _broadcast(given: Mapping[str, Any]) -> dict[str, xr.DataArray]:
    """Put the points' values on the same axes. Plain values lie along those of the others, or along "point"."""
    dims = next((each.dims for each in given.values() if isinstance(each, xr.DataArray) and each.dims), None)
    arrays = []
    try:
        for name, each in given.items():
            if not isinstance(each, xr.DataArray):
                values = np.asarray(each) if name == "time" else np.ma.filled(np.ma.asarray(each, float), np.nan)
                usual = ("point",) if values.ndim == 1 else tuple(f"point_{n}" for n in range(values.ndim))
                each = xr.DataArray(values, dims=(dims or usual) if values.ndim else ())
            if name == "time" and (each.dtype.kind == "U" or any(isinstance(one, str) for one in _objects(each))):
                each = each.copy(data=times.as_datetimes(each.values))
            arrays.append(each)
        arrays = list(xr.broadcast(*xr.align(*arrays, join="exact", copy=False)))
    except RemapError:
        raise
    except (ValueError, TypeError):
        raise RemapError(f"The points need one value each of {', '.join(given)}, with the same labels.") from None
    return {name: each if each.dims else each.expand_dims("point") for name, each in zip(given, arrays, strict=True)}


def _objects(array: xr.DataArray) -> Iterable[object]:
    return array.values.flat if array.dtype == object else ()


def _from_table(table: xr.Dataset, keywords: dict[str, Any]) -> dict[str, Any]:
    """Turn a table into keywords for its positions, which carry its labels, times and levels as coordinates.

    Its measurements stay behind.
    """
    for keyword in keywords.keys() & set(KEYWORDS):
        raise RemapError(f"The points are given twice, by a table and by {keyword}=. Pass one of them.")
    variables = Variables.of(table)
    lats, lons = (named(variables, role) for role in (Role.LATITUDE, Role.LONGITUDE))
    found = {"lat": lats[0], "lon": lons[0]} if lats and lons else {name: name for name in "xy" if name in variables}
    if not found:
        raise RemapError(
            f"The points need numbers called lat and lon, but they have only {', '.join(map(repr, variables))[:300]}."
        )
    dims = {dim for name in found.values() for dim in variables[name].dims}
    rest = {name: each for name, each in table.variables.items() if name not in found.values()}
    chosen = _own_columns(rest, dims, keywords)
    own = {kind: each.values for kind, each in chosen.items()}
    dims.update(dim for each in own.values() for dim in each.dims)
    used = {each.name for each in chosen.values()} - dims
    kept = {
        name: each
        for name, each in rest.items()
        if name not in used and dims >= set(each.dims) and (name in table.coords or columns.is_label(name, each))
    }
    points = xr.Dataset({name: packing.decoded(table.variables[each]) for name, each in found.items()}, kept | own)
    (points,) = xr.broadcast(points.compute())
    return keywords | {name: points[name] for name in found}


def _as_dataset(table: Any) -> xr.Dataset:
    if isinstance(table, str | os.PathLike):
        return _read(Path(table).expanduser())
    if isinstance(table, xr.Dataset):
        return table
    if isinstance(table, xr.DataArray):
        return table.coords.to_dataset()
    if not isinstance(table, pd.DataFrame):
        raise RemapError(
            f"Points come as a Dataset, a DataFrame or a CSV file, not as {type(table).__name__}. "
            "Or pass lat= and lon=."
        )
    index = table.index
    if isinstance(index, pd.DatetimeIndex) and index.name is None and "time" not in table.columns:
        index = index.rename("time")
    dim = "point" if index.name is None or index.name in ("lat", "lon", *table.columns) else index.name
    labels = {name: index.get_level_values(name) for name in index.names if name is not None}
    return xr.Dataset(
        {name: (dim, _as_array(column)) for name, column in table.items() if name not in labels},
        {name: (dim, _as_array(column)) for name, column in labels.items()},
    )


def _as_array(column: pd.Series | pd.Index) -> np.ndarray:
    if isinstance(column.dtype, pd.DatetimeTZDtype):
        return pd.DatetimeIndex(column).tz_convert(None).to_numpy()
    return column.to_numpy()


def _read(path: Path) -> xr.Dataset:
    def load() -> xr.Dataset:
        if path.suffix.lower() in _NETCDF_SUFFIXES:
            with opening.dataset(path, decode_timedelta=False) as file:
                return file.load()
        text = _csv_as_text(path)
        numeric = Variables({name: xr.Variable((), 0.0) for name in text})
        positions = [name for role in (Role.LATITUDE, Role.LONGITUDE) for name in named(numeric, role)[:1]]
        for name in text:
            column = text[name].str.strip()
            column = column.mask(column.str.lower().isin(["", "nan", "na", "nat", "n/a", "null"]))
            are_numbers = (pd.to_numeric(column, errors="coerce").notna() == column.notna()).all()
            is_time = columns.is_named_as_time(name)
            if name in positions or name.lower() in ("x", "y", *KINDS) or (is_time and are_numbers):
                text[name] = pd.to_numeric(column)
            elif is_time:
                text[name] = column
            elif columns.is_named_as_level(name):
                text[name] = pd.to_numeric(column, errors="coerce")
        return _as_dataset(text)

    try:
        status = path.stat()
        return cache.shared.get(("points file", path.absolute(), status.st_size, status.st_mtime_ns), load)
    except (OSError, ValueError) as error:
        raise RemapError(f"The points in {path} can't be read. {getattr(error, 'strerror', None) or error}") from None


def _csv_as_text(path: Path) -> pd.DataFrame:
    # A station's number is a name, and may begin with a zero. "NA" is a name too.
    text = pd.read_csv(path, dtype=str, keep_default_na=False, skipinitialspace=True).rename(columns=str.strip)
    if isinstance(text.index, pd.RangeIndex):
        return text
    # Where the rows are longer than the header, pandas has made an index of their first values.
    names, rows = text.columns, text.reset_index(allow_duplicates=True)
    if (rows.iloc[:, len(names) :].fillna("") != "").any(axis=None):
        raise ValueError("Its rows have more values than its header has names. Name every column.")
    return rows.iloc[:, : len(names)].set_axis(names, axis=1)
