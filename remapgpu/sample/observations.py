"""A sample reanalysis and a sample flight, which see the weather of the sample model without any error."""

import numpy as np
import pandas as pd
import xarray as xr

from remapgpu.errors import RemapError
from remapgpu.grids import sphere
from remapgpu.sample.history import GRAVITY
from remapgpu.sample.weather import YEAR, Weather

_START = pd.Timestamp(YEAR, 1, 1)
_LEVELS_HPA = 1000, 925, 850, 700, 600, 500, 400, 300, 250, 200, 150, 100, 50, 30, 10
_ATTRIBUTES = {
    "t": {"long_name": "Temperature", "units": "K", "standard_name": "air_temperature"},
    "u": {"long_name": "U component of wind", "units": "m s**-1", "standard_name": "eastward_wind"},
    "v": {"long_name": "V component of wind", "units": "m s**-1", "standard_name": "northward_wind"},
    "q": {"long_name": "Specific humidity", "units": "kg kg**-1", "standard_name": "specific_humidity"},
    "z": {"long_name": "Geopotential", "units": "m**2 s**-2", "standard_name": "geopotential"},
    "sp": {"long_name": "Surface pressure", "units": "Pa", "standard_name": "surface_air_pressure"},
    "skt": {"long_name": "Skin temperature", "units": "K"},
    "valid_time": {"long_name": "time", "standard_name": "time"},
    "pressure_level": {"long_name": "pressure", "units": "hPa", "standard_name": "air_pressure", "positive": "down"},
    "latitude": {"long_name": "latitude", "units": "degrees_north", "standard_name": "latitude"},
    "longitude": {"long_name": "longitude", "units": "degrees_east", "standard_name": "longitude"},
}


def reanalysis(step: float = 1.0, *, times: int = 2) -> xr.Dataset:
    """Snapshots six hours apart, with the names and the layout of ERA5 from the Climate Data Store.

    It holds t, u, v, q and z on 15 pressure levels, and sp and skt. Latitudes run from the North Pole to the South.

    Parameters
    ----------
    step
        The grid's spacing in degrees. ERA5's own is 0.25.
    times
        The number of times.

    Examples
    --------
    >>> on_model_grid = remapgpu.sample.reanalysis(5).remap.to_grid("ne8pg2")
    """
    if not 0 < step <= 90 or times < 1:
        raise RemapError("A sample reanalysis needs a step of over 0 and at most 90 degrees, and at least one time.")
    rows = round(180 / step)
    axes = {
        "valid_time": pd.date_range(_START, periods=times, freq="6h"),
        "pressure_level": np.array(_LEVELS_HPA, float),
        "latitude": np.linspace(90, -90, rows + 1),
        "longitude": np.linspace(0, 360, 2 * rows, endpoint=False),
    }
    era5 = xr.Dataset(coords=axes, attrs={"title": "A made-up reanalysis from remapgpu.sample"})
    weather = Weather(era5["latitude"], era5["longitude"], _days(era5["valid_time"]))
    pressure = 100 * era5["pressure_level"]
    east, north = weather.wind(pressure)
    fields = {
        "t": weather.temperature(pressure),
        "u": east,
        "v": north,
        "q": weather.humidity(pressure),
        "z": GRAVITY * weather.height(pressure),
        "sp": weather.surface_pressure,
        "skt": weather.surface_temperature,
    }
    for name, field in fields.items():
        era5[name] = field.transpose(*axes, missing_dims="ignore").astype("float32", order="C")
    for name, attrs in _ATTRIBUTES.items():
        era5[name].attrs = attrs
    return era5


def flight() -> pd.DataFrame:
    """An aircraft's log, minute by minute, from London at 01:00 to New York at 09:00.

    Its columns are time, lat, lon, pressure_hPa, and the temperature and eastward wind that the aircraft met.

    Examples
    --------
    >>> along = remapgpu.sample.atmosphere("ne8pg2", times=3).remap.to_points(remapgpu.sample.flight())
    """
    time = pd.date_range(_START + pd.Timedelta(hours=1), periods=481, freq="min")
    flown = np.linspace(0, 1, len(time))
    london, new_york = sphere.to_vectors(np.array([51.47, 40.64]), np.array([-0.45, -73.78]))
    lat, lon = sphere.to_degrees(sphere.normalised(london + flown[:, None] * (new_york - london)))
    pressure_hpa = np.interp(flown, [0, 0.07, 0.45, 0.47, 0.92, 1], [950, 300, 300, 250, 250, 950])
    log = pd.DataFrame({"time": time, "lat": lat, "lon": (lon + 180) % 360 - 180, "pressure_hPa": pressure_hpa})

    track = log.to_xarray()
    weather, pressure = Weather(track["lat"], track["lon"], _days(track["time"])), 100 * track["pressure_hPa"]
    return log.assign(temperature=weather.temperature(pressure).values, east_wind=weather.wind(pressure)[0].values)


def _days(time: xr.DataArray) -> xr.DataArray:
    return (time - _START.to_datetime64()) / np.timedelta64(1, "D")
