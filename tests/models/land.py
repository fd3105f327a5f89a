"""Land output as ELM and CTSM lay it out, with made-up values."""

import numpy as np
import xarray as xr

import remapgpu
from remapgpu.grids import Grid

RADIUS_KM = 6371.22
GRID = "ne6pg2"


def land_fraction(lat, lon):
    return np.clip(3 * np.cos(np.radians(2 * lon + 40)) * np.sin(np.radians(3 * lat + 20)) - 0.3, 0, 1)


def history(name=GRID, dtype="f8", radius=RADIUS_KM):
    """Everything is missing over the ocean. Snow is deepest where there is least land, so weighting shows."""
    grid = Grid.from_name(name)
    lat, lon = grid.coordinates()
    fraction, random = land_fraction(lat, lon), np.random.default_rng(0)
    ds = xr.Dataset(
        {
            "lat": ("lndgrid", lat, {"units": "degrees_north"}),
            "lon": ("lndgrid", lon, {"units": "degrees_east"}),
            "area": ("lndgrid", grid.areas() * radius**2, {"units": "km^2"}),
            "landfrac": ("lndgrid", fraction),
            "SNOWDP": (("time", "lndgrid"), (1.1 - fraction) * random.uniform(1, 9, (2, grid.size))),
            "TSOI": (("time", "levgrnd", "lndgrid"), np.full((2, 3, grid.size), 281.5)),
        }
    )
    ds = ds.where(ds["landfrac"] > 0).astype(dtype)
    for variable in ds.values():
        variable.encoding["_FillValue"] = np.dtype(dtype).type(1e36)
    return ds


def total(ds, name=None):
    """Over all the land."""
    amount = ds["landfrac"].astype("f8") * ds["area"] * (1 if name is None else ds[name])
    return amount.sum(ds["area"].dims).values


def by_accessor(ds, folder, **keywords):
    return ds.remap.to_grid(**keywords)


def by_dask(ds, folder, **keywords):
    return (
        ds.chunk({dim: 1 if dim == "time" else size // 2 + 1 for dim, size in ds.sizes.items()})
        .remap.to_grid(**keywords)
        .compute()
    )


def by_command(ds, folder, **keywords):
    ds.to_netcdf(folder / "in.nc")
    remapgpu.convert(folder / "in.nc", folder / "out.nc", overwrite=True, **keywords)
    return xr.load_dataset(folder / "out.nc")


INTERFACES = [by_accessor, by_dask, by_command]
