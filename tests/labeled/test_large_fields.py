"""Fields that are cut along their columns give what the uncut call gives, through every interface."""

import numpy as np
import pytest
import xarray as xr

import remapgpu
from remapgpu.execute.large import cutting
from remapgpu.grids.grid import Grid
from tests.support import noise, on_grid, y22

DIMS = ("time", "ncol", "lev")
# As many as there are old levels, so that the same kernels serve.
PLEV = np.linspace(20000, 99000, 16).tolist()


def eamxx(name="ne8pg2", times=2, levels=16):
    grid = Grid.from_name(name)
    lat, lon = grid.coordinates()
    shape = times, grid.size, levels
    ps = 1e5 - 2e4 * np.abs(noise(times, grid.size, seed=1)).clip(max=1)
    sigma = np.linspace(0.1, 0.99, levels)
    # Smooth peaks are where a patch's own range would limit a quadratic more than the row's does.
    temperature = 100 * y22(lat, lon)[:, None] + 20 * (np.sin(np.radians(lat))[:, None] + sigma) + noise(*shape)
    wind = noise(times, grid.size, 2, levels, seed=2) + 10 * np.cos(np.radians(lat))[:, None, None]
    ds = on_grid(
        grid,
        T_mid=(DIMS, temperature.astype("f4"), {"units": "K"}),
        p_mid=(DIMS, (ps[..., None] * sigma).astype("f4"), {"units": "Pa"}),
        horiz_winds=(("time", "ncol", "dim2", "lev"), wind.astype("f4"), {"units": "m/s"}),
    )
    return ds.assign_coords(time=("time", np.arange(times, dtype="f8"), {"units": "days since 2000-01-01"}))


def with_gaps():
    ds = eamxx()
    ds["T_mid"].values[:, ds.lat.values > 50, 8:] = np.nan
    ds["T_mid"].values[:, ::7, :4] = 3.4028236e33
    ds["T_mid"].values[0, :, 5] = np.nan
    return ds


def with_fraction():
    ds = with_gaps().drop_vars("horiz_winds")
    return ds.assign(cover=("ncol", (np.sin(np.radians(ds.lon.values))).clip(0).astype("f4")))


def with_flags():
    ds = eamxx()
    return ds[["lat", "lon"]].assign(flag=(ds.T_mid % 7).astype("i4").drop_attrs())


def hybrid():
    ds = eamxx().drop_vars("p_mid")
    return ds.assign(
        ps=(("time", "ncol"), (9e4 + 3e3 * noise(2, ds.sizes["ncol"])).astype("f4"), {"units": "Pa"}),
        hyam=("lev", np.linspace(0.1, 0, 16)),
        hybm=("lev", np.linspace(0, 0.99, 16)),
    )


def named_winds(name="ne8pg2"):
    """The second time holds a maximum, which isn't turned. Only the columns round the poles tell."""
    ds = eamxx(name)
    wind = ds.horiz_winds.values.copy()
    wind[1] = np.abs(wind[1]) + 5
    return ds[["lat", "lon"]].assign(U=(DIMS, wind[:, :, 0]), V=(DIMS, wind[:, :, 1]))


def turned_poles():
    ds = named_winds("ne4np4:equiangular")
    return ds.assign(lon=ds.lon.where(abs(ds.lat) < 89.9, 40.0))


def region():
    ds = with_fraction()
    return ds.isel(ncol=(ds.lat.values > 10) & (ds.lon.values < 200))


def shuffled():
    return eamxx().isel(ncol=np.random.default_rng(0).permutation(1536))


def levels_first():
    return eamxx().drop_vars("horiz_winds").transpose("time", "lev", "ncol")


CASES = {
    "smooth": (with_gaps, {"grid": 4}),
    "smooth on new levels": (eamxx, {"grid": 4, "plev": PLEV}),
    "smooth on nodes": (lambda: eamxx("ne4np4:equiangular"), {"grid": 6, "method": "conservative_smooth"}),
    "smooth to fine cells": (lambda: eamxx("ne4pg2", 1)[["lat", "lon", "T_mid"]], {"grid": 2}),
    "conservative": (with_gaps, {"grid": "healpix:3", "method": "conservative"}),
    "coarse": (with_gaps, {"grid": "3x7"}),
    "bounded": (turned_poles, {"grid": 6}),
    "nearest": (with_flags, {"grid": 6}),
    "statistics of winds": (named_winds, {"grid": 4}),
    "hybrid levels": (hybrid, {"grid": 6, "plev": PLEV, "method": "conservative"}),
    "levels first": (levels_first, {"grid": 6, "plev": PLEV, "method": "conservative"}),
    "fraction": (with_fraction, {"grid": 6, "fraction": {"T_mid": "cover"}}),
    "region": (lambda: region().drop_vars("cover"), {"grid": "30x60", "source": "ne8pg2"}),
    "fraction of a region": (region, {"grid": "30x60", "source": "ne8pg2", "fraction": {"T_mid": "cover"}}),
    "shuffled": (shuffled, {"grid": "ne5pg2", "method": "conservative"}),
    "zonal mean": (with_gaps, {"zonal_mean": True, "grid": 10}),
    "zonal mean on new levels": (eamxx, {"zonal_mean": True, "grid": 10, "plev": PLEV, "min_valid": 0.05}),
    "zonal mean of a region": (region, {"zonal_mean": True, "source": "ne8pg2", "fraction": {"T_mid": "cover"}}),
    "global mean": (with_fraction, {"global_mean": True, "fraction": {"T_mid": "cover"}}),
}


def call(ds, **keywords):
    if keywords.pop("zonal_mean", False):
        return ds.remap.zonal_mean(keywords.pop("grid", None), **keywords)
    return ds.remap.global_mean(**keywords) if keywords.pop("global_mean", False) else ds.remap.to_grid(**keywords)


@pytest.fixture
def make_large(monkeypatch, tmp_path):
    """Once this is called, a few kilobytes count as large. It gives a list of the fields that have been cut."""
    monkeypatch.chdir(tmp_path)

    def make(most_bytes=90_000):
        names, slab_spans = [], cutting.Splitter.slab_spans
        summary = cutting.Splitter.summary
        monkeypatch.setattr(cutting, "_MOST_WHOLE_BYTES", most_bytes)
        monkeypatch.setattr(cutting.Splitter, "slab_spans", lambda own: names.append(own.tasks) or slab_spans(own))
        monkeypatch.setattr(cutting.Splitter, "summary", lambda *given: names.append(given[1]) or summary(*given))
        return names

    return make


def assert_same(result, whole):
    """To rounding, which in the engines depends on which targets are summed together."""
    for name, field in whole.data_vars.items():
        assert result[name].dims == field.dims
        assert result[name].dtype == field.dtype
        rounding = np.finfo("f4").eps * float(abs(field).max())
        np.testing.assert_allclose(result[name], field, rtol=0, atol=2 * rounding, err_msg=name)


@pytest.mark.parametrize("case", CASES)
def test_every_interface_gives_the_uncut_result(case, make_large):
    make, keywords = CASES[case]
    ds = make()
    whole = call(ds, **keywords)
    ds.to_netcdf("in.nc", format="NETCDF3_64BIT_DATA", engine="netcdf4")
    cut = make_large(min(90_000, max(each.nbytes // len(ds.time) for each in ds.values()) // 2))

    remapgpu.convert("in.nc", "out.nc", **keywords)
    assert cut
    assert_same(xr.load_dataset("out.nc", decode_times=False), whole)

    cut.clear()
    with xr.open_dataset("in.nc", decode_times=False) as opened:
        assert_same(call(opened, **keywords), whole)
    assert cut

    cut.clear()
    assert_same(call(ds.chunk(ncol=ds.sizes["ncol"] // 3 + 1), **keywords).compute(scheduler="sync"), whole)
    assert cut
