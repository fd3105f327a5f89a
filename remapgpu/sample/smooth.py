"""An E3SM history of a planet with smooth hills for continents, on which a method shows its order of accuracy."""

from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike, DTypeLike

from remapgpu.errors import RemapError
from remapgpu.grids import sphere
from remapgpu.grids.grid import Grid
from remapgpu.grids.meshes.cube import CubedSphere
from remapgpu.grids.quadrature import Quadrature
from remapgpu.sample.history import EXPONENT, GRAVITY, LAPSE_RATE, P0, as_if_opened, hybrid_levels

# Latitude, longitude and radius in degrees, and height in metres.
_CONTINENTS = (
    (48, 258, 24, 1800),
    (-12, 300, 19, 1500),
    (6, 20, 25, 900),
    (52, 50, 20, 400),
    (40, 96, 25, 4000),
    (-25, 134, 15, 400),
    (-90, 0, 20, 2800),
)


def sample_dataset(
    ne: int = 16,
    *,
    levels: int = 12,
    times: int = 2,
    dtype: DTypeLike = "float32",
    lat: ArrayLike | None = None,
    lon: ArrayLike | None = None,
) -> xr.Dataset:
    """A daily history as E3SM's atmosphere writes it, on the cubed sphere ne`ne`np4, as if just opened.

    It holds T, U, V and Z3 on hybrid levels; PS, PHIS and TS; PRECT, which is zero outside its storms;
    LANDFRAC, which has sharp coasts; and SST, which is missing over land.

    Parameters
    ----------
    ne, levels, times
        The elements along a cube's edge, the hybrid levels and the days.
    dtype
        The type of the fields.
    lat, lon
        Axes in degrees. With them the same formulas are evaluated on that lat-lon grid, which gives the exact
        answer to compare a remapped field with.

    Examples
    --------
    >>> out = remapgpu.sample_dataset(ne=16).remap.to_grid()
    >>> error = out["TS"] - remapgpu.sample_dataset(lat=out.lat, lon=out.lon)["TS"]
    """
    if (lat is None) != (lon is None) or min(ne, levels, times) < 1:
        raise RemapError("A sample needs ne, levels and times of at least 1, and both or neither of lat= and lon=.")
    if lat is None:
        columns = Grid(CubedSphere(ne, "equiangular"), Quadrature("gll", 4)).coordinates()
        where = {"lat": xr.Variable("ncol", columns[0]), "lon": xr.Variable("ncol", columns[1])}
    else:
        where = {"lat": xr.Variable("lat", np.array(lat, float)), "lon": xr.Variable("lon", np.array(lon, float))}
    hybrid, day = hybrid_levels(levels), xr.Variable("time", np.arange(1.0, times + 1))
    fields = _fields(where["lat"], where["lon"], day, hybrid["hyam"], hybrid["hybm"])
    order = ("time", "lev", "ncol", "lat", "lon")
    for name, field in fields.items():
        fields[name] = field.transpose(*order, missing_dims="ignore").astype(dtype, order="C")
    dataset = xr.Dataset(
        where | hybrid | {"time": day, "time_bnds": (("time", "nbnd"), day.values[:, None] - [1, 0])} | fields,
        attrs={"title": "A made-up EAM history from remapgpu.sample_dataset", "Conventions": "CF-1.7"},
    )
    return as_if_opened(dataset, fields, year=2000)


def _fields(lat: Any, lon: Any, day: Any, hyam: Any, hybm: Any) -> dict[str, Any]:
    phi, lam = np.radians(lat), np.radians(lon)
    cos, sin = np.cos(phi), np.sin(phi)
    altitude, inland = 0.0, 0.0
    for centre_lat, centre_lon, radius, height in _CONTINENTS:
        x, y, z = sphere.to_vectors(np.array([centre_lat], float), np.array([centre_lon], float))[0]
        nearness = cos * (x * np.cos(lam) + y * np.sin(lam)) + z * sin
        bump = np.exp((nearness - 1) / (1 - np.cos(np.radians(radius))))
        altitude, inland = altitude + height * bump**3, inland + bump
    land = (0.5 + 12 * (inland - 0.42 + 0.09 * cos**2 * np.sin(7 * lam) * np.cos(9 * phi))).clip(0, 1)
    wave = 5 * cos**5 * sin**2 * np.cos(5 * lam - 0.6 * day + 4 * sin)
    sea_level = 256 + 46 * cos**2 + 14 * wave
    surface = sea_level - LAPSE_RATE * altitude
    sea_level_pressure = 101_000 - 2500 * wave
    ps = sea_level_pressure * (surface / sea_level) ** (1 / EXPONENT)
    pressure = hyam * P0 + hybm * ps
    # A constant lapse rate keeps temperature, height and pressure in hydrostatic balance in closed form.
    temperature = sea_level * (pressure / sea_level_pressure) ** EXPONENT
    jet = np.exp(-(np.log(pressure / 25_000) ** 2) / 2)
    tropics = np.exp(-(((lat - 6 * cos * np.sin(2 * lam)) / 6) ** 2))
    return {
        "PS": ps,
        "PHIS": GRAVITY * altitude,
        "TS": surface,
        "T": temperature,
        # A jet in each hemisphere, and a rotation about an axis on the equator, which blows across the poles.
        "U": 80 * jet * cos * sin**2 + 8 * sin * np.cos(lam),
        "V": 30 * jet * wave - 8 * np.sin(lam),
        "Z3": (sea_level - temperature) / LAPSE_RATE,
        "PRECT": 2e-7 * (tropics * (1 + 0.5 * np.cos(6 * lam + day)) + 1.5 * wave - 0.25).clip(0, None),
        "LANDFRAC": land,
        "SST": sea_level.clip(271.35, None).where(land < 0.5),
    }
