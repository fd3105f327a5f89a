"""Tracks and borrowed pressures as users really have them."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import remapgpu
from remapgpu import RemapError

TIMES = pd.to_datetime(["2000-01-02T06:00", "2000-01-03T12:00"])
PLACES = {"lat": [10.0, 20], "lon": [-30.0, 40]}
PLEV = [85000.0, 25000]
FLIGHT = pd.DataFrame(PLACES | {"time": TIMES, "plev": PLEV})


@pytest.fixture(scope="module")
def history():
    """STEP counts the days, each of which ends at its time."""
    data = remapgpu.sample_dataset(ne=4, times=3, dtype="float64")
    return data.assign(STEP=(("time", "ncol"), np.outer(np.arange(3.0), np.ones(data.sizes["ncol"]))))


def sampled(data, *table, name="T", **keywords):
    return data.remap.to_points(*table, vars=name, **keywords)[name]


def test_times_and_levels_by_other_names(history, tmp_path):
    aircraft = xr.Dataset(
        {name: ("UTC", values) for name, values in PLACES.items()}
        | {"P_AC": ("UTC", [850, 250], {"standard_name": "air_pressure", "units": "hPa"})},
        {"UTC": ("UTC", TIMES, {"standard_name": "time"})},
    )
    renamed = pd.DataFrame(PLACES | {"when": TIMES, "pressure_hPa": [850, 250], "alt": 1.0})
    renamed.to_csv(tmp_path / "flight.csv", index=False)
    expected = sampled(history, FLIGHT).values
    for table in aircraft, renamed, tmp_path / "flight.csv":
        result = sampled(history, table)
        np.testing.assert_array_equal(result, expected, strict=True)
        np.testing.assert_array_equal(result["time"], TIMES)
    np.testing.assert_array_equal(sampled(history, **dict(FLIGHT.items())), expected, strict=True)
    heights = FLIGHT.drop(columns="plev")
    np.testing.assert_array_equal(sampled(history, heights.assign(alt_km=5)), sampled(history, heights.assign(z=5000)))


def test_a_sonde_has_one_position(history):
    sonde = xr.Dataset({"plev": ("time", PLEV)}, {"time": TIMES, "lat": 10.0, "lon": 20.0})
    expected = sampled(history, FLIGHT.assign(lat=10.0, lon=20.0)).values
    np.testing.assert_array_equal(sampled(history, sonde), expected, strict=True)


def test_a_keyword_wins_over_a_column(history):
    result = sampled(history, FLIGHT, plev="500hPa").sel(plev=5e4)
    np.testing.assert_allclose(result, sampled(history, FLIGHT.assign(plev=5e4)), rtol=1e-11)


@pytest.mark.parametrize(
    ("name", "fill"), [("lon", -9999), ("lon", 99999), ("lat", -9999), ("lat", -99.9), ("plev", -9999), ("plev", 1e7)]
)
def test_fill_values_are_missing(history, name, fill):
    table = FLIGHT.copy()
    table.loc[1, name] = fill
    np.testing.assert_array_equal(sampled(history, table), [sampled(history, FLIGHT)[0], np.nan])


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (FLIGHT.assign(plev=[850, 99999]), "hPa"),
        (FLIGHT.drop(columns="time").assign(start=TIMES, end=TIMES), "'start' or 'end'"),
        (FLIGHT.rename(columns={"plev": "altitude"}), "no units"),
    ],
)
def test_what_is_ambiguous_is_refused(history, table, message):
    with pytest.raises(RemapError, match=message):
        sampled(history, table)


def test_plain_levels_beside_times_are_ambiguous(history):
    with pytest.raises(RemapError, match="as many levels"):
        sampled(history, **PLACES, time=TIMES, plev=PLEV)


def test_a_csv_file_with_trailing_commas_and_measurements(history, tmp_path):
    path = tmp_path / "stations.csv"
    path.write_text("station,lat,lon,T,TS\n3772,10,30,251,--,\n10384,20,40,250,1.5,\n")
    result = history.remap.to_points(path, vars=["T", "TS"])
    assert list(result["station"]) == ["3772", "10384"] and list(result["lon"]) == [30, 40]
    assert list(sampled(history, pd.DataFrame(PLACES | {"station": [3772, 10384]}))["station"]) == [3772, 10384]
    path.write_text("lat,lon\n10,5,30,5\n")
    with pytest.raises(RemapError, match="more values than"):
        sampled(history, path)


def test_a_scalar_time_is_compared(history):
    table, first = FLIGHT.assign(time=pd.to_datetime(["2000-01-03", "2011-01-01"])), history.isel(time=1)
    np.testing.assert_allclose(sampled(first, table, name="STEP"), [1, np.nan])
    with pytest.warns(UserWarning, match="None of the points"):
        assert sampled(first, table[1:], name="STEP").isnull().all()


def test_means_hold_at_the_middle_of_their_intervals(history):
    means = history.assign(STEP=history["STEP"].assign_attrs(cell_methods="time: mean"))
    times = ["2000-01-01T03:00", "2000-01-02T00:00", "2000-01-02T12:00", "2000-01-04T01:00"]
    keywords = {"lat": 0, "lon": 0, "time": times, "name": "STEP"}
    for data in means, xr.decode_cf(means):
        np.testing.assert_allclose(sampled(data, **keywords), [0, 0.5, 1, np.nan])
    np.testing.assert_allclose(sampled(history, **keywords), [np.nan, 0, 0.5, np.nan])
    with pytest.raises(RemapError, match="two kinds apart"):
        means.remap.to_points(FLIGHT, vars=["STEP", "TS"])


def test_a_track_in_a_classic_file(history, tmp_path):
    history.to_netcdf(tmp_path / "in.nc")
    track, paths = tmp_path / "flight.csv", (tmp_path / "in.nc", tmp_path / "out.nc")
    FLIGHT.assign(name=["Zürich", "B"]).to_csv(track, index=False)
    remapgpu.convert(*paths, track=track, vars=["STEP"], format="classic")
    result = xr.load_dataset(paths[1])
    assert list(result["name"]) == ["Zürich", "B"] and list(result["lat"]) == PLACES["lat"]
    np.testing.assert_allclose(result["STEP"], [0.25, 1.5])
    FLIGHT.assign(time=[1, 2]).to_csv(track, index=False)
    with pytest.raises(RemapError, match="numbers with no units"):
        remapgpu.convert(*paths, track=track, overwrite=True)


def test_a_borrowed_pressure_is_for_the_datas_times(history):
    bare, surface = history.drop_vars("PS"), history["PS"] * (1 - history["STEP"] / 20)
    expected = history.assign(PS=surface).remap.to_levels(plev=[5e4], vars="T")["T"]
    result = bare.remap.to_levels(plev=[5e4], vars="T", pressure=surface[::-1].rename(time="valid_time"))["T"]
    xr.testing.assert_equal(result, expected)
    dated = xr.decode_cf(history)
    for data in dated, dated.isel(time=0):
        with pytest.raises(RemapError, match="for one time"):
            data.drop_vars("PS").remap.to_levels(plev=[5e4], pressure=dated["PS"][1])


def test_a_borrowed_surface_pressure_is_never_ignored(history):
    data, lender = history.drop_vars("PHIS"), history[["PS", "PHIS"]]
    assert "T" in data.remap.to_levels(plev=[5e4], pressure=lender)
    with pytest.raises(RemapError, match="its own 'PS'"):
        data.remap.to_levels(plev=[5e4], pressure=lender.assign(PS=0.9 * lender["PS"]))


def test_a_file_on_hybrid_levels_keeps_its_borrowed_surface_pressure(history, tmp_path):
    model, levels, surface, out = (tmp_path / f"{name}.nc" for name in ("model", "levels", "surface", "out"))
    history.to_netcdf(model)
    history.drop_vars("PS").to_netcdf(levels)
    history[["PS"]].to_netcdf(surface)
    remapgpu.convert(levels, out, 30, levels=model, pressure=surface, vars=["T"])
    np.testing.assert_allclose(xr.load_dataset(out)["PS"], history.remap.to_grid(30, vars="PS")["PS"])
