"""The sample data is physically sound, and laid out so that the package recognises it."""

import numpy as np
import pytest
import xarray as xr

from remapgpu import RemapError, earth, sample

GRAVITY, GAS_CONSTANT = 9.80616, 287.042


def test_the_land_is_the_earths():
    lat, lon = np.arange(-89.75, 90, 0.5), np.arange(-179.75, 180, 0.5)
    mask = xr.DataArray(earth.land_mask(lat, lon), {"lat": lat, "lon": lon})
    assert mask.weighted(np.cos(np.radians(mask["lat"]))).mean() == pytest.approx(0.29, abs=0.01)
    paris, south_pole, atlantic, caspian = (48.9, 2.4), (-90, 0), (30, -40), (42, 50.5)
    found = [bool(mask.sel(lat=y, lon=x, method="nearest")) for y, x in (paris, south_pole, atlantic, caspian)]
    assert found == [True, True, False, False]


def test_no_coast_runs_along_the_date_line_or_the_pole():
    for line in earth.coastlines():
        assert line[:, 1].min() > -90
        assert not ((abs(line[1:, 0]) == 180) & (abs(line[:-1, 0]) == 180)).any()


def test_the_atmosphere_is_in_hydrostatic_balance():
    ds = sample.atmosphere("ne4pg2", levels=100, times=1)
    log_p = np.log(ds["hyam"] * ds["P0"] + ds["hybm"] * ds["PS"])
    thickness = -GAS_CONSTANT / GRAVITY * ds["T"].rolling(lev=2).mean()[:, 1:] * log_p.diff("lev")
    np.testing.assert_allclose(ds["Z3"].diff("lev"), thickness, rtol=3e-3)


def test_a_run_is_named_and_stamped_as_e3sm_does_it(tmp_path):
    paths = sample.run(tmp_path, "ne2pg2", levels=2, files=2, monthly=True)
    assert [path.name for path in paths] == ["sample.eam.h0.2010-01.nc", "sample.eam.h0.2010-02.nc"]
    february = xr.load_dataset(paths[1], decode_times=False)
    assert february["time"].values.tolist() == [59] and february["time_bnds"].values.tolist() == [[31, 59]]


def test_the_land_has_no_coordinates_over_the_ocean():
    land, atmosphere = sample.land("ne4pg2", times=1), sample.atmosphere("ne4pg2", levels=1, times=1)
    for name in "lat", "lon", "area", "landfrac", "GPP":
        np.testing.assert_array_equal(land[name].isnull().squeeze(), atmosphere["LANDFRAC"] == 0)


def test_a_checkpoints_layers_weigh_what_the_surface_pressure_says(tmp_path):
    with xr.open_dataset(sample.checkpoint(tmp_path / "day0.hdf5", ne=2, levels=60), engine="climacore") as ds:
        weight = GRAVITY * (ds["Y.c.ρ"].values * np.diff(ds["z_f"])).sum(-1)
        above_lid = GAS_CONSTANT * 205 * ds["Y.c.ρ"].values[..., -1]
        np.testing.assert_allclose(weight + above_lid, sample.atmosphere(ds, levels=1)["PS"][0], rtol=3e-3)


@pytest.mark.parametrize("is_hdf5", [False, True])
def test_a_checkpoint_replaces_only_a_sample(tmp_path, is_hdf5):
    path = sample.checkpoint(sample.checkpoint(tmp_path / "day0.hdf5", ne=1), ne=1)
    xr.Dataset({"work": 1}).to_netcdf(path, format="NETCDF4" if is_hdf5 else "NETCDF3_CLASSIC")
    with pytest.raises(RemapError, match="is not a sample"):
        sample.checkpoint(path, ne=1)
    assert xr.load_dataset(path)["work"] == 1


@pytest.mark.parametrize(
    ("make", "keywords", "cause"),
    [
        (sample.atmosphere, {"levels": 0}, "one level"),
        (sample.atmosphere, {"grid": xr.Dataset()}, "lat and lon"),
        (sample.land, {"grid": "ne2pg2", "times": 0}, "one time"),
        (sample.reanalysis, {"step": 0}, "step"),
    ],
)
def test_an_empty_sample_is_refused(make, keywords, cause):
    with pytest.raises(RemapError, match=cause):
        make(**keywords)
