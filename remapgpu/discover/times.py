"""Times of any kind as plain seconds on one calendar, so that a track's can be compared with a model's."""

import re
import warnings
from operator import attrgetter

import cftime
import numpy as np
import xarray as xr

from remapgpu.errors import RemapError

_EPOCH = "seconds since 2000-01-01"
_REAL_CALENDAR = "proleptic_gregorian"
_SINCE = re.compile(r"\s*\w+\s+since\s")


def calendar_of(times: xr.Variable) -> str:
    if times.dtype == object and times.size and isinstance(first := times.values.flat[0], cftime.datetime):
        return first.calendar
    return str(times.attrs.get("calendar", "standard")).lower() if has_epoch(times) else _REAL_CALENDAR


def has_epoch(times: xr.Variable) -> bool:
    """True for numbers with units such as "days since 2000-01-01"."""
    return times.dtype.kind in "fiu" and bool(_SINCE.match(str(times.attrs.get("units"))))


def seconds(times: xr.Variable, like: xr.Variable) -> np.ndarray:
    """`times` on the clock of `like`, as a flat array. A date that is missing, or that the calendar lacks, is NaN.

    Dates keep their year, month, day and hour from one calendar to another. Bare numbers are in the units of `like`.
    """
    values, calendar = times.values.ravel(), calendar_of(like)
    is_bare, is_like_bare = (each.dtype.kind in "fium" and not has_epoch(each) for each in (times, like))
    if is_like_bare and is_bare and (values.dtype.kind == "m") == (like.dtype.kind == "m"):
        return values / np.timedelta64(1, "s") if values.dtype.kind == "m" else values.astype("f8")
    if is_like_bare or (is_bare and (values.dtype.kind == "m" or not has_epoch(like))):
        raise RemapError(
            f"Times of type {times.dtype} can't be compared with the data's, of type {like.dtype}: one has dates and "
            "the other has none. Give both as dates, or as numbers with units such as 'days since 2000-01-01'."
        )
    if values.dtype.kind in "fiu":
        return _of_numbers(values, like if is_bare else times, calendar)
    if values.dtype == object and any(isinstance(each, cftime.datetime) for each in values):
        return _of_cftimes(values, calendar)
    return _of_datetimes(as_datetimes(values), calendar)


def as_datetimes(values: np.ndarray) -> np.ndarray:
    """From ISO 8601 text or Python's dates. Those with a time zone become UTC."""
    if values.dtype == object:
        values = values.copy()
        values[xr.DataArray(values).isnull().values] = None
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "no explicit representation of timezones")
            return values.astype("datetime64[us]")
    except (ValueError, TypeError) as error:
        raise RemapError(f"The points' times can't be read ({error}). Write them as 2000-01-31T12:00:00.") from None


def _of_numbers(values: np.ndarray, stating: xr.Variable, calendar: str) -> np.ndarray:
    units, own = str(stating.attrs["units"]), calendar_of(stating)
    try:
        start, following = cftime.num2date([0, 1], units, own)
    except ValueError as error:
        raise RemapError(f"Times in {units!r} on the calendar {own!r} can't be read: {error}.") from None
    if own == calendar:
        return cftime.date2num(start, _EPOCH, calendar) + (following - start).total_seconds() * values.astype("f8")
    result, is_known = np.full(len(values), np.nan), np.isfinite(values)
    result[is_known] = _of_cftimes(cftime.num2date(values[is_known], units, own), calendar)
    return result


def _of_cftimes(values: np.ndarray, calendar: str) -> np.ndarray:
    is_known = np.fromiter((isinstance(each, cftime.datetime) for each in values), bool, len(values))
    known = values[is_known].tolist()
    year, month, day, hour, minute, second, microsecond = (
        np.fromiter(map(attrgetter(part), known), np.int64, len(known))
        for part in ("year", "month", "day", "hour", "minute", "second", "microsecond")
    )
    result = np.full(len(values), np.nan)
    result[is_known] = _midnights(12 * year + month - 1, day, calendar) + 3600 * hour + 60 * minute + second
    result[is_known] += microsecond / 1e6
    return result


def _of_datetimes(values: np.ndarray, calendar: str) -> np.ndarray:
    result, is_known = np.full(len(values), np.nan), ~np.isnat(values)
    days = values[is_known].astype("datetime64[D]")
    months = days.astype("datetime64[M]")
    midnights = _midnights(months.astype(np.int64) + 12 * 1970, (days - months).astype(np.int64) + 1, calendar)
    result[is_known] = midnights + (values[is_known] - days) / np.timedelta64(1, "s")
    return result


def _midnights(months: np.ndarray, days: np.ndarray, calendar: str) -> np.ndarray:
    """The time at which each of these days begins, or NaN if the calendar lacks it.

    `months` count from January of the year 0. The library is asked once for each day that occurs.
    """
    dates, which = np.unique(32 * months + days, return_inverse=True)
    starts = np.full(len(dates), np.nan)
    for n, date in enumerate(dates.tolist()):
        year, month = divmod(date // 32, 12)
        try:
            starts[n] = cftime.date2num(cftime.datetime(year, month + 1, date % 32, calendar=calendar), _EPOCH)
        except ValueError:
            continue
    return starts[which]
