"""Tables of points, and tracks, whose points each have their own time and level."""

import cftime
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import remapgpu
from remapgpu import RemapError, cli
from tests import simulator
from tests.support import BACKENDS

START = np.datetime64("2000-01-02", "s")
FIELDS = ["T", "U", "V", "PS", "SST", "PHIS"]


@pytest.fixture(scope="module")
def history():
    """Four days on a calendar with no leap years."""
    return remapgpu.sample_dataset(ne=4, times=4, dtype="float64")


def flight(count=40):
    random = np.random.default_rng(0)
    seconds = np.append([0, 86400, 3 * 86400], random.integers(0, 3 * 86400, count - 3))
    columns = {"lat": (-90, 90), "lon": (-180, 180), "plev": (500, 101000)}
    table = {name: random.uniform(*ends, count) for name, ends in columns.items()}
    return pd.DataFrame(table | {"time": START + seconds, "name": [f"n{n}" for n in range(count)]})


def the_long_way(data, table, **keywords):
    """Every point at every time and level, of which each then takes its own."""
    kind = next((name for name in ("plev", "z") if name in table), None)
    levels = {kind: table[kind].values} if kind else {}
    every = data.remap.to_points(lat=table["lat"].values, lon=table["lon"].values, **levels, **keywords)
    own = xr.DataArray(np.arange(len(table)), dims="point")
    every = every.drop_vars("time_bnds").isel(point=own, **dict.fromkeys(levels, own))
    if "time" not in table:
        return every
    days = (table["time"].values - START) / np.timedelta64(1, "D")
    earlier, later = (every.isel(point=own, time=own.copy(data=each(days).astype(int))) for each in (np.floor, np.ceil))
    return earlier + own.copy(data=days % 1) * (later - earlier)


def assert_same(result, expected, names=FIELDS, tolerance=1e-11):
    for name in names:
        wanted = expected[name].transpose(*result[name].dims)
        np.testing.assert_allclose(result[name], wanted, rtol=tolerance, atol=tolerance, err_msg=name)
        assert result[name].notnull().any()


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("dropped", [[], ["time"], ["plev"]], ids=["both", "levels", "times"])
def test_each_point_has_its_own_time_and_level(history, dropped, lazy, backend):
    table = flight().drop(columns=dropped)
    result = (history.chunk(time=3, ncol=500) if lazy else history).remap.to_points(table, backend=backend)
    assert result["T"].dims == (*({"time": ["time"], "plev": ["lev"]}[each][0] for each in dropped), "point")
    assert bool(result["T"].chunks) == lazy and list(result["name"]) == list(table["name"])
    assert_same(result, the_long_way(history, table))


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    "keywords", [{"extrapolate": "linear"}, {"method": "bilinear"}, {"method": "nearest", "extrapolate": "nearest"}]
)
def test_options_and_layouts(history, keywords, backend):
    data = history.isel(lev=slice(None, None, -1), time=[2, 0, 3, 1]).transpose("time", "ncol", ...).copy()
    data["horiz_winds"] = xr.concat([data["U"], data["V"]], "dim2").transpose("time", "ncol", "dim2", "lev")
    data["FLUX"] = (data["hyai"] * data["PS"]).transpose("time", ...)
    data = data.drop_vars(["hyai", "hybi"])
    table = flight()
    expected = the_long_way(data.sortby("time"), table, **keywords)
    assert_same(data.remap.to_points(table, backend=backend, **keywords), expected, [*FIELDS, "horiz_winds", "FLUX"])


@pytest.mark.parametrize("backend", BACKENDS)
def test_heights_in_single_precision(backend):
    data, table = remapgpu.sample_dataset(ne=4, times=4), flight().rename(columns={"plev": "z"})
    table["z"] /= 10
    result = data.remap.to_points(table, backend=backend)
    assert result["T"].dtype == np.float32
    assert_same(result, the_long_way(data, table), ["T", "Z3"], tolerance=1e-6)


def test_the_cuda_kernels_in_the_simulator(history, monkeypatch):
    expected = history.remap.to_points(flight(5)[:1].assign(plev=5e4), vars="T")
    simulator.simulate(monkeypatch)
    assert_same(history.remap.to_points(flight(5)[:1].assign(plev=5e4), vars="T", backend="cuda"), expected, ["T"])


def test_shared_levels_and_fractions_follow_the_times(history):
    table, keywords = flight().drop(columns="plev"), {"plev": [7e4, 3e4], "fraction": {"TS": "LANDFRAC"}}
    for data in history, history.chunk(time=1):
        result = data.remap.to_points(table, **keywords)
        assert result["T"].dims == ("plev", "point")
        assert_same(result, the_long_way(history, table, **keywords), ["T", "U", "TS"])


def test_a_dataset_along_its_own_time_axis(history):
    table = flight()
    track = table.set_index("time").to_xarray().assign(T=lambda d: 0 * d["lat"])
    track["plev"] = (track["plev"] / 100).assign_attrs(units="hPa")
    expected = history.remap.to_points(table)["T"].values
    by_keywords = history.remap.to_points(lat=track["lat"], lon=track["lon"], plev=track["plev"])
    for result in (
        history.remap.to_points(track),
        by_keywords,
        remapgpu.Remapper.for_points(history, track=track)(history),
    ):
        assert result["T"].dims == ("time",) and result.indexes["time"].equals(track.indexes["time"])
        np.testing.assert_allclose(result["T"], expected, rtol=1e-13)


@pytest.mark.parametrize("calendar", ["noleap", "360_day", "standard"])
def test_calendars(history, calendar):
    """Dates keep their names, and one that the model's calendar lacks is missing."""
    dates = [cftime.datetime(2000, month, 1, calendar=calendar) for month in (2, 3)]
    length = (dates[1] - dates[0]).days
    data = history[["lat", "lon"]].assign(day=(("time", "ncol"), np.outer([0, length], np.ones(history.sizes["ncol"]))))
    data = data.assign_coords(time=dates)
    times = ["2000-02-11T12:00", "2000-02-29", "2000-03-01", "2000-03-02", "NaT"]
    expected = [10.5, np.nan if calendar == "noleap" else 28, length, np.nan, np.nan]
    np.testing.assert_allclose(data.remap.to_points(lat=0, lon=0, time=times)["day"], expected)
    own = [cftime.datetime(2000, 2, 11, 12, calendar=calendar)]
    np.testing.assert_allclose(data.remap.to_points(lat=[0], lon=[0], time=own)["day"], [10.5])


def test_points_without_a_position_or_outside_the_times_are_missing(history):
    table = flight(8).assign(plev=5e4)
    expected = history.remap.to_points(table)["T"].values
    table.loc[1, "lat"], table.loc[2, "plev"], table.loc[3, "time"] = np.nan, np.nan, START - 1
    expected[1:4] = np.nan
    np.testing.assert_array_equal(history.remap.to_points(table)["T"], expected)
    with pytest.warns(UserWarning, match="None of the points"):
        assert history.chunk().remap.to_points(table.assign(time=START - 1))["T"].isnull().all()
    assert history.remap.to_points(lat=[0, np.nan], lon=[0, 0])["TS"][0].isnull().values.tolist() == [False, True]


def test_flags_take_the_nearer_time(history):
    data = history[["lat", "lon", "time"]].assign(
        flag=(0 * history["PS"] + np.arange(4)[:, None]).astype("i4").drop_encoding()
    )
    result = data.remap.to_points(lat=0, lon=0, time=START + np.array([3600, 80000, -1]))
    np.testing.assert_array_equal(result["flag"], [0, 1, np.nan])


def test_only_the_steps_that_are_needed_are_read(history):
    read = []

    def noting(block, block_id):
        read.append(block_id[0])
        return block

    values = da.map_blocks(noting, history["TS"].chunk(time=1).data, meta=np.empty((0, 0)))
    data = history[["lat", "lon", "TS"]].assign(TS=history["TS"].copy(data=values))
    result = data.remap.to_points(lat=0, lon=0, time=START + np.array([0, 200000, 3 * 86400]))
    assert not read
    result.compute()
    assert sorted(read) == [0, 2, 3]


def test_stations_keep_their_names_and_the_datas_times(history):
    stations = pd.DataFrame(
        {"Latitude": [51.5, 40.7], "Longitude": [-0.1, -74], "T": [1.0, 2]}, pd.Index(["LHR", "JFK"], name="site")
    )
    result = history.remap.to_points(stations)
    assert result["TS"].dims == ("time", "site")
    np.testing.assert_array_equal(result["TS"].sel(site="JFK"), history.remap.to_points(lat=40.7, lon=-74)["TS"][:, 0])


@pytest.mark.parametrize("format", ["netcdf4", "64bit-offset"])
def test_a_csv_file_on_the_command_line(history, tmp_path, format):
    table = flight().assign(name=lambda t: [f"{n:03}" for n in range(len(t))])
    table.loc[4, "lon"], table.loc[5, "time"] = np.nan, pd.NaT
    table.to_csv(tmp_path / "flight.csv", index=False)
    history.to_netcdf(
        tmp_path / "in.nc", format="NETCDF4" if format == "netcdf4" else "NETCDF3_64BIT", engine="netcdf4"
    )
    with pytest.raises(SystemExit) as ended:
        cli.run(
            [
                "convert",
                str(tmp_path / "in.nc"),
                "-o",
                str(tmp_path / "out.nc"),
                "--track",
                str(tmp_path / "flight.csv"),
            ]
        )
    assert ended.value.code == 0
    result = xr.load_dataset(tmp_path / "out.nc")
    assert_same(result, history.remap.to_points(table))
    assert list(result["name"]) == list(table["name"])
    np.testing.assert_array_equal(result["time"], table["time"])


def test_the_cure_for_pressures_without_units_is_one_that_a_table_can_take(history):
    table = flight().drop(columns="plev")
    with pytest.raises(RemapError, match=r"could be meant as hPa.*pressure_hPa or pressure_Pa"):
        history.remap.to_points(table.assign(pressure=500.0), vars="T")
    expected = history.remap.to_points(table, plev=["500hPa"], vars="T")["T"].squeeze("plev")
    assert expected.notnull().all()
    for cured in table.assign(pressure_hPa=500.0), table.assign(pressure_Pa=50000.0):
        np.testing.assert_allclose(history.remap.to_points(cured, vars="T")["T"], expected, rtol=1e-11)


@pytest.mark.parametrize(
    ("changed", "keywords", "message"),
    [
        (lambda t: t.assign(plev=850.0), {}, "hPa"),
        (lambda t: t.assign(z=1.0), {}, "both plev and z"),
        (lambda t: t.drop(columns="lon"), {}, "lat and lon"),
        (lambda t: t.assign(time="noon"), {}, "can't be read"),
        (lambda t: t.assign(time=1.5), {}, "can't be compared"),
        (lambda t: t.assign(lat=np.nan), {}, "None of the points"),
        (lambda t: t, {"lat": [0]}, "given twice"),
        (lambda t: t, {"extrapolate": "ecmwf"}, "own levels"),
        (lambda t: "absent.csv", {}, "No such file"),
    ],
)
def test_bad_input_is_named(history, changed, keywords, message):
    with pytest.raises(RemapError, match=message):
        history.remap.to_points(changed(flight()), **keywords)
