"""The levels, attributes and encoding of an E3SM history file."""

from collections.abc import Collection

import numpy as np
import xarray as xr

GRAVITY, GAS_CONSTANT, LAPSE_RATE, P0 = 9.80616, 287.042, 0.0065, 1e5
EXPONENT = GAS_CONSTANT * LAPSE_RATE / GRAVITY
"""At a constant lapse rate, temperature goes as this power of pressure."""

_ATTRIBUTES = {
    "PS": ("Surface pressure", "Pa"),
    "PHIS": ("Surface geopotential", "m2/s2"),
    "TS": ("Surface temperature", "K"),
    "T": ("Temperature", "K"),
    "U": ("Zonal wind", "m/s"),
    "V": ("Meridional wind", "m/s"),
    "Q": ("Specific humidity", "kg/kg"),
    "Z3": ("Geopotential height above sea level", "m"),
    "PRECT": ("Total precipitation rate", "m/s"),
    "LANDFRAC": ("Fraction of the surface that is land", "1"),
    "SST": ("Sea surface temperature", "K"),
    "GPP": ("gross primary production", "gC/m^2/s"),
    "TSA": ("2m air temperature", "K"),
    "landfrac": ("land fraction", "1"),
    "lat": ("latitude", "degrees_north"),
    "lon": ("longitude", "degrees_east"),
    "hyam": ("hybrid A coefficient at layer midpoints", "1"),
    "hybm": ("hybrid B coefficient at layer midpoints", "1"),
    "hyai": ("hybrid A coefficient at layer interfaces", "1"),
    "hybi": ("hybrid B coefficient at layer interfaces", "1"),
    "P0": ("reference pressure", "Pa"),
    "lev": ("hybrid level at midpoints (1000*(A+B))", "hPa"),
    "ilev": ("hybrid level at interfaces (1000*(A+B))", "hPa"),
}


def hybrid_levels(count: int) -> dict[str, xr.Variable]:
    """Top first, from 10 hPa: pure pressure above 150 hPa, and following the ground below."""
    eta = 0.01 + 0.99 * np.sin(np.linspace(0, np.pi / 2, count + 1)) ** 2
    b = np.clip((eta - 0.15) / 0.85, 0, 1) ** 1.2
    interfaces = {"ilev": 1000 * eta, "hyai": eta - b, "hybi": b}
    midpoints = zip(("lev", "hyam", "hybm"), interfaces.values(), strict=True)
    return (
        {name: xr.Variable("lev", (values[1:] + values[:-1]) / 2) for name, values in midpoints}
        | {name: xr.Variable("ilev", values) for name, values in interfaces.items()}
        | {"P0": xr.Variable((), P0)}
    )


def as_if_opened(dataset: xr.Dataset, fields: Collection[str], year: int, fill_value: float = 1e20) -> xr.Dataset:
    """Describe the variables and decode the times, which `dataset` holds as days since the start of `year`."""
    for name, (long_name, units) in _ATTRIBUTES.items():
        if name in dataset.variables:
            dataset[name].attrs = {"long_name": long_name, "units": units} | dataset[name].attrs
    for name, suffix in (("lev", "m"), ("ilev", "i")):
        if name in dataset.variables:
            dataset[name].attrs |= {
                "positive": "down",
                "standard_name": "atmosphere_hybrid_sigma_pressure_coordinate",
                "formula_terms": f"a: hya{suffix} b: hyb{suffix} p0: P0 ps: PS",
            }
    dataset["time"].attrs = {
        "long_name": "time",
        "units": f"days since {year}-01-01 00:00:00",
        "calendar": "noleap",
        "bounds": "time_bnds",
    }
    dataset = xr.decode_cf(dataset).load()
    for key, variable in dataset.variables.items():
        variable.encoding["_FillValue"] = variable.dtype.type(fill_value) if key in fields else None
    dataset.encoding["unlimited_dims"] = {"time"}
    return dataset
