"""Sample histories of E3SM's atmosphere and land."""

import os
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import xarray as xr

from remapgpu.errors import RemapError
from remapgpu.grids.grid import Grid
from remapgpu.sample.history import GRAVITY, P0, as_if_opened, hybrid_levels
from remapgpu.sample.weather import YEAR, Weather

_DAYS_IN_MONTHS = 31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31
_RADIUS_KM = 6371.22
# Most of the travelling waves cancel in a month's mean.
_MONTHLY_STORMS = 0.15


def atmosphere(
    grid: str | xr.Dataset = "ne30pg2", *, levels: int = 24, times: int = 2, monthly: bool = False, warming: float = 0.0
) -> xr.Dataset:
    """A history as E3SM's atmosphere writes it, as if just opened.

    It holds T, U, V, Q and Z3 on hybrid levels, and PS, PHIS, TS, PRECT, LANDFRAC and SST, which is missing over land.

    Parameters
    ----------
    grid
        The name of a model's grid. Or a Dataset with `lat` and `lon`, such as a remapped result, at whose points the
        formulas are then evaluated. That gives the exact answer to compare the result with.
    levels, times
        The number of hybrid levels, and of times.
    monthly
        Monthly means, each stamped at the end of its month. By default the times are snapshots, six hours apart.
    warming
        Kelvin to add to the tropical sea. The land and the Arctic warm by more.

    Examples
    --------
    >>> ds = remapgpu.sample.atmosphere("ne8pg2")
    >>> out = ds.remap.to_grid()
    >>> error = out["TS"] - remapgpu.sample.atmosphere(out)["TS"]
    """
    if levels < 1:
        raise RemapError(f"A sample needs at least one level, not {levels}.")
    history = _columns(grid, "ncol").assign(hybrid_levels(levels) | _times(times, monthly))
    weather = _weather(history, monthly, warming)
    pressure = history["hyam"] * P0 + history["hybm"] * weather.surface_pressure
    east, north = weather.wind(pressure)
    fields = {
        "PS": weather.surface_pressure,
        "PHIS": GRAVITY * weather.altitude,
        "TS": weather.surface_temperature,
        "PRECT": weather.rain(),
        "LANDFRAC": weather.land_fraction,
        "SST": weather.sea_level_temperature.clip(271.35).where(weather.land_fraction < 1),
        "T": weather.temperature(pressure),
        "U": east,
        "V": north,
        "Q": weather.humidity(pressure),
        "Z3": weather.height(pressure),
    }
    history = _with_fields(history, fields, monthly)
    history.attrs = {"title": "A made-up EAM history from remapgpu.sample", "Conventions": "CF-1.7"}
    return as_if_opened(history, fields, YEAR)


def land(grid: str = "ne30pg2", *, times: int = 12) -> xr.Dataset:
    """A monthly history as E3SM's land model writes it, as if just opened.

    It holds GPP and TSA, with `landfrac`, and `area` in km². Over the ocean all are missing, as are `lat` and `lon`.

    Parameters
    ----------
    grid
        The name of a model's grid.
    times
        The number of months.

    Examples
    --------
    >>> out = remapgpu.sample.land("ne8pg2").remap.to_grid()
    """
    history = _columns(grid, "lndgrid").assign(_times(times, monthly=True))
    weather = _weather(history, monthly=True, warming=0.0)
    history["area"] = "lndgrid", history["area"].values * _RADIUS_KM**2, {"long_name": "cell area", "units": "km^2"}
    fields = {"landfrac": weather.land_fraction, "GPP": weather.photosynthesis(), "TSA": weather.surface_temperature}
    history = _with_fields(history, fields, monthly=True)
    masked = ["lat", "lon", "area", *fields]
    history = history.assign(history[masked].where(weather.land_fraction > 0).astype("float32"))
    history.attrs = {"title": "A made-up ELM history from remapgpu.sample", "Conventions": "CF-1.7"}
    return as_if_opened(history, masked, YEAR, fill_value=1e36)


def run(
    folder: str | os.PathLike[str], grid: str = "ne30pg2", *, levels: int = 24, files: int = 4, monthly: bool = False
) -> list[Path]:
    """Write `atmosphere` into a folder, with one time in each file, and return the files' paths.

    The files are named as E3SM names them, such as `sample.eam.h1.2010-01-01-21600.nc`, and replace any of those names.

    Examples
    --------
    >>> paths = remapgpu.sample.run("history", "ne8pg2", files=2)
    """
    history = atmosphere(grid, levels=levels, times=files, monthly=monthly)
    Path(folder).mkdir(parents=True, exist_ok=True)
    paths = []
    for index, (start, end) in enumerate(history["time_bnds"].values):
        stamp = f"h0.{start:%Y-%m}" if monthly else f"h1.{end:%Y-%m-%d}-{3600 * end.hour:05}"
        paths.append(Path(folder, f"sample.eam.{stamp}.nc"))
        history.isel(time=[index]).to_netcdf(paths[-1], format="NETCDF3_64BIT", engine="netcdf4")
    return paths


def _columns(grid: str | xr.Dataset, axis: str) -> xr.Dataset:
    if isinstance(grid, xr.Dataset):
        if not {"lat", "lon"} <= set(grid.variables):
            raise RemapError("A sample can be evaluated only on a Dataset that has variables named lat and lon.")
        return xr.Dataset({name: (grid[name].dims, grid[name].values.astype(float)) for name in ("lat", "lon")})
    cells = Grid.from_name(grid)
    lat, lon = cells.coordinates()
    area = xr.Variable(axis, cells.areas(), {"long_name": "cell area", "units": "radians^2"})
    return xr.Dataset({"lat": (axis, lat), "lon": (axis, lon), "area": area})


def _times(count: int, monthly: bool) -> dict[str, xr.Variable]:
    """In days since the start of the year. A snapshot's interval has no length."""
    if count < 1:
        raise RemapError(f"A sample needs at least one time, not {count}.")
    lengths = np.resize(_DAYS_IN_MONTHS, count).astype(float) if monthly else np.zeros(count)
    ends = np.cumsum(lengths) if monthly else np.arange(count) / 4
    bounds = np.column_stack([ends - lengths, ends])
    return {"time": xr.Variable("time", ends), "time_bnds": xr.Variable(("time", "nbnd"), bounds)}


def _weather(history: xr.Dataset, monthly: bool, warming: float) -> Weather:
    day = history["time_bnds"].mean("nbnd")
    return Weather(history["lat"], history["lon"], day, warming, storms=_MONTHLY_STORMS if monthly else 1.0)


def _with_fields(history: xr.Dataset, fields: Mapping[str, xr.DataArray], monthly: bool) -> xr.Dataset:
    history = history.copy()
    for name, field in fields.items():
        ordered = field.transpose("time", "lev", ..., missing_dims="ignore")
        attrs = {"cell_methods": "time: mean" if monthly else "time: point"} if "time" in field.dims else {}
        history[name] = ordered.dims, ordered.values.astype("float32", order="C"), attrs
    return history
