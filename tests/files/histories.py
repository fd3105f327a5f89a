"""Input files for the tests of conversion, and ways to look at outputs through the netCDF library."""

from functools import cache

import netCDF4
import numpy as np
import xarray as xr

import remapgpu


@cache
def _sample(ne, levels, times):
    return remapgpu.sample_dataset(ne, levels=levels, times=times)


def history(ne=3, levels=5, times=3):
    dataset = _sample(ne, levels, times).copy(deep=True)
    dataset["date_written"] = "time", np.array([b"01/02/27"] * times)
    dataset["nsteph"] = "time", np.arange(times, dtype="i2")
    dataset["ntrm"] = (), np.int32(7)
    dataset["FLAG"] = "ncol", np.arange(dataset.sizes["ncol"], dtype="i4") % 5
    dataset.attrs["history"] = "made by a test"
    return dataset


def write(path, dataset=None, format="NETCDF3_64BIT", **encoding):
    """`encoding` goes to every variable on (time, lev, ncol)."""
    dataset = history() if dataset is None else dataset
    for variable in dataset.variables.values():
        if variable.dims == ("time", "lev", "ncol"):
            variable.encoding |= encoding
    dataset.encoding["unlimited_dims"] = dataset.encoding["unlimited_dims"] & set(dataset.dims)
    path.parent.mkdir(exist_ok=True)
    dataset.to_netcdf(path, format=format, engine="netcdf4")
    return path


def load(path, **keywords):
    return xr.load_dataset(path, engine="netcdf4", **keywords)


def raw(path):
    file = netCDF4.Dataset(path)
    file.set_auto_maskandscale(False)
    file.set_auto_chartostring(False)
    return file


def assert_same_values(result, expected):
    """To the last few bits: vectors of other lengths may sum in another order."""
    assert set(result.variables) == set(expected.variables)
    for name, variable in expected.variables.items():
        assert (result[name].dims, result[name].dtype) == (variable.dims, variable.dtype), name
        if variable.dtype.kind == "f":
            scale = np.nanmax(np.abs(variable.values), initial=0) * 4 * np.finfo(variable.dtype).eps
            np.testing.assert_allclose(result[name].values, variable.values, rtol=0, atol=scale, err_msg=name)
        else:
            np.testing.assert_array_equal(result[name].values, variable.values, err_msg=name)


def assert_matches_accessor(source, output, /, *arguments, **keywords):
    assert_same_values(load(output), load(source).remap.to_grid(*arguments, **keywords))
