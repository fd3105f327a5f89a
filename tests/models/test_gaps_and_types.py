"""Gaps that a file doesn't declare, values that must not be averaged, and attributes that must stay true."""

import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import remapgpu
from remapgpu.steps.markers import ZeroKelvin
from tests.files.histories import history, load, write
from tests.models.land import INTERFACES, by_command, land_fraction
from tests.support import cube, noise, on_grid

GRID = cube(3)
everywhere = pytest.mark.parametrize("remap", INTERFACES)


@everywhere
@pytest.mark.parametrize("name", ["SST", "sst", "x2a_So_t"])
def test_zero_kelvin_is_missing_but_a_difference_of_zero_is_not(remap, name, tmp_path):
    is_land = land_fraction(*GRID.coordinates()) > 0.5
    rows = np.where(is_land, 0, [[290.0], [1.5]])
    result = remap(on_grid(GRID, **{name: (("time", "ncol"), rows)}), tmp_path)[name]
    masked = on_grid(GRID, T=(("time", "ncol"), [np.where(is_land, np.nan, 290), rows[1]])).remap.to_grid()["T"]
    np.testing.assert_allclose(result, masked, rtol=1e-13)
    assert result[0].isnull().any() and result[1].notnull().all()


@pytest.mark.parametrize("axis", [0, 1])
def test_zero_kelvin_on_a_device(cupy, axis):
    rows = np.zeros((3, 300), "f4")
    rows[0, 299], rows[1, ::2], rows[2, 5] = 271.5, 1.5, 1e36
    expected = np.where([[True], [False], [False]] & (rows == 0), np.nan, rows)
    masked = ZeroKelvin().masked(cupy.asarray(np.moveaxis(rows, 1, axis)), axis)
    np.testing.assert_array_equal(np.moveaxis(masked.get(), axis, 1), expected)


@pytest.mark.gpu
def test_zero_kelvin_in_rows_that_several_blocks_share():
    import cupy

    rows = np.zeros((2, 100_001))
    rows[:, -1] = 271.5, 1.5
    masked = ZeroKelvin().masked(cupy.asarray(rows), 1).get()
    assert np.isnan(masked[0, :-1]).all() and masked[0, -1] == 271.5 and (masked[1] == rows[1]).all()


@everywhere
@pytest.mark.parametrize("fill", [2.8e33, 3.4028236e33 / 744, 0.5e36])
def test_a_partly_averaged_fill_is_missing(remap, fill, tmp_path):
    values = noise(GRID.size, dtype="f4")
    ds = on_grid(GRID, A=("ncol", np.where(values > 1, np.float32(fill), values)))
    result = remap(ds.assign(B=ds["A"].where(values <= 1)), tmp_path)
    np.testing.assert_array_equal(result["A"], result["B"])


@everywhere
@pytest.mark.filterwarnings("ignore:saving variable p")
@pytest.mark.parametrize("shape", ["rain", "mask", "smooth"])
def test_the_least_packed_value_is_data(remap, shape, tmp_path):
    lat = GRID.coordinates()[0]
    exact = {"rain": np.clip(noise(GRID.size), 0, None), "mask": 1.0 * (lat > 0), "smooth": lat - lat.min()}[shape]
    scale = exact.max() / 65534
    codes = np.rint(exact / scale - 32767).astype("i2")
    ds = on_grid(GRID, p=("ncol", codes, {"scale_factor": scale, "add_offset": 32767 * scale}), exact=("ncol", exact))
    result = remap(xr.decode_cf(ds), tmp_path)
    assert codes.min() == -32767
    np.testing.assert_allclose(result["p"], result["exact"], rtol=0, atol=scale)


@everywhere
def test_floats_that_are_flags_or_dates_are_never_averaged(remap, tmp_path):
    kinds = np.arange(GRID.size) % 3 * 10.0
    ds = on_grid(
        GRID,
        kind=("ncol", kinds, {"flag_values": [0.0, 10, 20]}),
        onset=("ncol", kinds + 0.5, {"units": "days since 2001-01-01"}),
    )
    result = remap(xr.decode_cf(ds), tmp_path)
    assert set(np.unique(result["kind"])) == {0, 10, 20}
    assert set(np.unique(result["onset"].dt.day)) == {1, 11, 21} and result["onset"].remap_method == "nearest"


def test_dates_outside_a_region_are_not_a_time():
    ds = on_grid(GRID, onset=("ncol", np.full(GRID.size, np.datetime64("2001-01-01", "ns"))))
    result = ds.isel(ncol=(ds["lat"] > 30).values).remap.to_grid(10, source=GRID.name)["onset"]
    assert result.sel(lat=-45).isnull().all() and result.sel(lat=65).notnull().all()


@pytest.mark.parametrize("packing", [{}, {"scale_factor": np.float32(0.5)}])
def test_unsigned_bytes_without_a_fill_value_keep_their_sign(packing, tmp_path):
    on_grid(GRID).to_netcdf(tmp_path / "in.nc", format="NETCDF3_CLASSIC")
    with netCDF4.Dataset(tmp_path / "in.nc", "a") as file:
        variable = file.createVariable("x", "i1", ("ncol",))
        variable.set_auto_maskandscale(False)
        variable.setncatts({"_Unsigned": "true"} | packing)
        variable[:] = np.full(GRID.size, 200, "u1").view("i1")
    remapgpu.convert(tmp_path / "in.nc", tmp_path / "converted.nc")
    load(tmp_path / "in.nc").remap.to_grid().to_netcdf(tmp_path / "saved.nc")
    for name in ("converted.nc", "saved.nc"):
        assert (load(tmp_path / name)["x"] == 200 * packing.get("scale_factor", 1)).all()


@pytest.mark.parametrize("make", [pd.Categorical, lambda words: np.array(words, np.dtypes.StringDType())])
def test_categories_and_strings_are_picked_or_come_through(make):
    words = np.where(GRID.coordinates()[0] > 0, "north", "south").tolist()
    ds = on_grid(GRID, side=("ncol", make(words)), season=("time", make(["wet", "dry"])), T=("ncol", noise(GRID.size)))
    result = ds.remap.to_grid()
    assert result["side"].sel(lat=[-45, 45]).values[:, 0].tolist() == ["south", "north"]
    xr.testing.assert_identical(result["season"], ds["season"])


def test_formula_terms_never_name_what_was_left_out(tmp_path):
    source = write(tmp_path / "in.nc")
    for n, keywords in enumerate([{"vars": "T"}, {"vars": "TS"}, {"exclude": "PS"}]):
        remapgpu.convert(source, tmp_path / f"{n}.nc", **keywords)
        result = load(tmp_path / f"{n}.nc")
        assert ("PS" in result) == ("formula_terms" in result["lev"].attrs) == (n == 0)


def test_levels_that_cdo_called_y_are_z_beside_a_latitude(tmp_path):
    ds = history()
    ds["lev"].attrs["axis"] = "Y"
    for result in (ds.remap.to_grid(), by_command(ds, tmp_path)):
        assert (result["lev"].axis, result["lat"].axis) == ("Z", "Y")
    assert ds["lev"].axis == "Y"


def test_a_selection_keeps_the_surface_pressure_that_no_formula_names(tmp_path):
    data = load(write(tmp_path / "in.nc"))
    del data["lev"].attrs["formula_terms"]
    data.to_netcdf(tmp_path / "bare.nc")
    for name in "T", "TS":
        remapgpu.convert(tmp_path / "bare.nc", tmp_path / f"{name}.nc", vars=name)
        assert ("PS" in load(tmp_path / f"{name}.nc")) == (name == "T")
