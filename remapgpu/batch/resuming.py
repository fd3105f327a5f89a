"""What an output was made from, so that a job that is resumed keeps only the outputs that it would make itself.

The record is a global attribute that holds JSON: the input's identity, and each option that isn't at its default.
"""

import json
import os
from collections.abc import Iterable, Mapping, Sized
from contextlib import suppress
from dataclasses import fields, is_dataclass
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
import xxhash

from remapgpu.batch.settings import Settings
from remapgpu.errors import RemapError
from remapgpu.formats import opening
from remapgpu.formats.zarr import folders
from remapgpu.plan.options import Options
from remapgpu.runtime.cache import token
from remapgpu.runtime.upstream.locks import LIBRARY_LOCK

ATTRIBUTE = "remap_made_from"

RecordedOptions = dict[str, Any]
"""Each option's name, with its value as JSON holds it."""

_WITHOUT_EFFECT_ON_RESULTS = ("backend", "command")
_SETS_OF_NAMES = ("variables", "vars", "exclude")
_SAMPLE_BYTES = 64 << 10
_MOST_NUMBERS_SPELT_OUT = 40


def recorded_options(settings: Settings) -> RecordedOptions:
    """The same for the command and for Python, and whether a default is passed or left out."""
    given = {each.name: getattr(settings, each.name) for each in fields(settings)}
    given |= given.pop("keywords")
    defaults = {each.name: each.default for each in (*fields(Settings), *fields(Options))}
    options = {}
    for name, value in sorted(given.items()):
        if name in _WITHOUT_EFFECT_ON_RESULTS or value is defaults.get(name):
            continue
        if isinstance(value, str | Real) and value == defaults.get(name):
            continue
        options[name] = _plain(sorted(set(value)) if name in _SETS_OF_NAMES else value)
    return options


def record(source: Path, options: RecordedOptions) -> str:
    """The attribute's value. Take it before reading `source`, so that a change during the conversion shows."""
    return json.dumps({"input": _identity(source), "options": options})


def objection(source: Path, output: Path, options: RecordedOptions, needs_record: bool) -> str | None:
    """Why an existing output can't be kept, as the rest of a sentence about it. None if it can be kept."""
    try:
        with opening.reading(output) as file, LIBRARY_LOCK:
            is_empty = not (file.variables or file.groups)
            text = file.getncattr(ATTRIBUTE) if ATTRIBUTE in file.ncattrs() else None
    except (RemapError, OSError, RuntimeError):
        return "doesn't open as a whole netCDF file"
    if is_empty:
        return "holds no variables"
    if text is None:
        return "has no record of what it was made from" if needs_record else None
    try:
        made_from = json.loads(text)
        identity, earlier = made_from["input"], dict(made_from["options"])
    except (ValueError, TypeError, KeyError):
        return f"has a {ATTRIBUTE} attribute that can't be read"
    if changed := other_options(earlier, options):
        return changed
    # An input may have been archived once it was converted.
    if source.exists() and identity != _identity(source):
        return "was made from another input, or the input has changed since"
    return None


def other_options(earlier: RecordedOptions, options: RecordedOptions) -> str | None:
    """The objection to an output that was made with the `earlier` options, if they differ."""
    if changed := sorted(name for name in earlier.keys() | options.keys() if earlier.get(name) != options.get(name)):
        return f"was made with other options ({'; '.join(_change(name, earlier, options) for name in changed)})"
    return None


def _change(name: str, earlier: RecordedOptions, now: RecordedOptions) -> str:
    before, after = (f"{each[name]!r:.60}" if name in each else "the default" for each in (earlier, now))
    return f"{name} was {before}, and is now {after}"


def _identity(path: Path) -> dict[str, int | str]:
    """Not the name, so that a run can be moved. A digest of all the bytes would cost as much as converting them."""
    if folders.is_store(path):
        return folders.identity(path)
    with path.open("rb") as file:
        status = os.fstat(file.fileno())
        ends = file.read(_SAMPLE_BYTES)
        file.seek(max(status.st_size - _SAMPLE_BYTES, 0))
        ends += file.read(_SAMPLE_BYTES)
    return {"bytes": status.st_size, "modified_ns": status.st_mtime_ns, "ends": xxhash.xxh3_64_hexdigest(ends)}


def _plain(value: Any) -> Any:
    """An option's value as JSON holds it. Whatever is large becomes a digest."""
    if value is None or isinstance(value, bool | str):
        return value
    if isinstance(value, Real):
        # NaN would differ from itself.
        return float(value) if np.isfinite(float(value)) else str(value)
    if isinstance(value, Path):
        return _identity(value) if value.is_file() else str(value)
    if isinstance(value, xr.Dataset | xr.DataArray):
        return token(*_described(value))
    if isinstance(value, Mapping):
        return {str(key): _plain(each) for key, each in value.items()}
    if hasattr(value, "token"):
        return str(value.token)
    if hasattr(value, "to_xarray"):
        return _plain(value.to_xarray())
    if is_dataclass(value):
        return {each.name: _plain(getattr(value, each.name)) for each in fields(value)}
    if isinstance(value, np.ndarray | np.generic) and not value.ndim:
        return _plain(value.item())
    if isinstance(value, Sized) and len(value) > _MOST_NUMBERS_SPELT_OUT:
        with suppress(TypeError, ValueError):
            return token(np.asarray(value, float))
    if isinstance(value, Iterable):
        items = [_plain(each) for each in (value.tolist() if hasattr(value, "tolist") else value)]
        return items if len(items) <= _MOST_NUMBERS_SPELT_OUT else token(items)
    return repr(value)


def _described(data: xr.Dataset | xr.DataArray) -> Iterable[object]:
    """The values that can describe a grid or levels. Another run's fields may be too large to read, and don't."""
    variables = data.variables if isinstance(data, xr.Dataset) else {**data.coords.variables, "": data.variable}
    for name, variable in sorted(variables.items(), key=lambda item: str(item[0])):
        yield name, variable.dims, variable.shape, str(variable.attrs.get("units"))
        if variable.ndim <= 2 or name in data.coords:
            # A grid's lat and lon gain a time axis in `open_mfdataset`, and are the same all along it.
            first_time = {"time": slice(1)} if variable.ndim == 2 and name not in data.coords else {}
            values = variable.isel(first_time, missing_dims="ignore").to_numpy()
            yield values.astype(str) if values.dtype == object else values
