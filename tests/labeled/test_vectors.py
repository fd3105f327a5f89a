import numpy as np
import pytest
import xarray as xr

from remapgpu import RemapError, sample_dataset
from remapgpu.discover import vectors
from remapgpu.discover.variables import Variables
from remapgpu.execute import blocks
from remapgpu.grids import Grid
from remapgpu.steps import statistics
from tests.support import cube, on_grid, shared_file

GRID = (30, 60)


def over_the_pole(lat, lon):
    """A rigid rotation about an axis in the equator's plane, at 1 m/s."""
    phi, lam = np.radians(lat), np.radians(lon) - 0.5
    return np.sin(phi) * np.cos(lam), -np.sin(lam) + 0 * phi


def winds(ne=6, levels=3):
    data = on_grid(cube(ne))
    data["lon"] = data["lon"].where(abs(data["lat"]) < 89.9999, 0)
    speed = xr.DataArray(np.arange(1.0, levels + 1), dims="lev")
    east, north = over_the_pole(data["lat"], data["lon"])
    return data.assign(U=(speed * east).drop_attrs(), V=(speed * north).drop_attrs())


def error(result):
    east, north = over_the_pole(result["lat"], result["lon"])
    return np.hypot(result["U"].isel(lev=0) - east, result["V"].isel(lev=0) - north)


@pytest.mark.parametrize("method", ["spectral", "bounded", "bilinear", "conservative"])
def test_a_flow_across_the_pole_is_as_accurate_there_as_at_the_equator(method):
    errors = error(winds().remap.to_grid((90, 180), method=method))
    polar, tropical = errors.where(abs(errors["lat"]) > 80).max(), errors.where(abs(errors["lat"]) < 30).max()
    assert polar < 1.5 * tropical < {"spectral": 1e-4, "conservative": 0.1}.get(method, 0.01)


def test_as_scalars_it_is_not():
    assert error(winds().remap.to_grid((90, 180), vectors=False)).max() > 0.3


def test_on_the_pole_east_follows_the_longitude_of_the_source_and_of_the_target():
    data = winds()
    data["lon"] = data["lon"].where(abs(data["lat"]) < 89.9999, 70)
    data["U"][0], data["V"][0] = over_the_pole(data["lat"], data["lon"])
    assert error(data.remap.to_points(lat=[90, 90, -90, 88], lon=[0, 130, 45, 10], method="spectral")).max() < 1e-4


@pytest.mark.parametrize(
    "change",
    [
        lambda d: d.transpose("ncol", "lev"),
        lambda d: d.assign(V=d["V"].T),
        lambda d: d.assign(V=d["V"].astype("f4")),
        lambda d: d.chunk(lev=2),
        lambda d: d.assign(V=d["V"].T.astype("f4").chunk(ncol=100)),
    ],
)
def test_layouts_dtypes_and_chunks(change, monkeypatch):
    data, expected = change(winds(levels=7)), winds(levels=7).remap.to_grid(GRID)
    monkeypatch.setattr(blocks, "_BETWEEN_BYTES", 1)
    result = data.remap.to_grid(GRID)
    for name in "UV":
        assert result[name].dtype == result[name].values.dtype == data[name].dtype
        assert result[name].dims.index("lev") == 2 * data[name].dims.index("lev")
        assert result[name].attrs["remap_vector"] == "U V"
        np.testing.assert_allclose(result[name].transpose("lev", ...), expected[name], atol=1e-6)


@pytest.mark.parametrize("keywords", [{}, {"plev": [40000, 60000]}])
@pytest.mark.parametrize("order", [("ncol", "dim2", "lev"), ("dim2", "lev", "ncol")])
def test_both_components_in_one_variable(order, keywords):
    data = winds().assign(p_mid=("lev", [3e4, 5e4, 9e4])).set_coords(["lat", "lon", "p_mid"])
    expected = data.remap.to_grid(GRID, **keywords)
    stacked = xr.concat([data["U"], data["V"]], "dim2").transpose(*order).rename("horiz_winds")
    for given in (stacked, stacked.chunk(dim2=1)):
        result = given.remap.to_grid(GRID, **keywords).transpose("dim2", ..., "lat", "lon")
        np.testing.assert_allclose(result, [expected["U"], expected["V"]], atol=1e-13)


def test_new_levels_come_before_the_turning():
    data = winds().assign(PMID=("lev", [3e4, 5e4, 9e4]))
    for given in (data, data.chunk()):
        result = given.remap.to_grid(GRID, plev=40000, vertical_method="linear")
        np.testing.assert_allclose(result["V"][0], 1.5 * data.remap.to_grid(GRID)["V"][0], atol=1e-13)


def test_a_fill_in_one_component_is_missing_in_both():
    data = winds()
    data["U"] = data["U"].where(data["lat"] < 30, 1e20)
    result = data.remap.to_grid(GRID)
    assert result["V"].sel(lat=slice(40, 90)).isnull().all()
    assert result["V"].sel(lat=slice(-90, 20)).notnull().all() and error(result).max() < 0.1


def test_nearest_and_a_lone_component_are_scalars():
    data = winds().set_coords(["lat", "lon"])
    assert np.isin(data.remap.to_grid(GRID, method="nearest")["U"], data["U"]).all()
    np.testing.assert_array_equal(data["U"].remap.to_grid(GRID), data.remap.to_grid(GRID, vectors=False)["U"])


@pytest.mark.parametrize("change", [lambda d: d, lambda d: d.transpose("ncol", ...), lambda d: d.chunk(lev=1)])
def test_a_variance_keeps_the_names_of_a_wind_but_is_not_turned(change):
    data = winds().set_coords(["lat", "lon"])
    variance = data.var("lev").where(data["lat"] > -60)
    both = change(xr.concat([data.isel(lev=0), variance, data.isel(lev=0) ** 2], "lev"))
    result, scalars = both.remap.to_grid(GRID), both.remap.to_grid(GRID, vectors=False)
    xr.testing.assert_allclose(result.isel(lev=[1, 2]), scalars.isel(lev=[1, 2]), rtol=0, atol=1e-14)
    assert result["V"].isel(lev=[1, 2]).min() >= 0 and error(result).max() < 0.01
    assert both.remap.to_grid(GRID, vectors=[("U", "V")])["V"].isel(lev=1).min() < 0


def test_squares_that_are_masked_but_for_a_polar_cap_or_rounded_below_zero_are_not_turned():
    squares = winds(ne=30, levels=1).set_coords(["lat", "lon"]) ** 2 - 1e-6
    cap = squares.where(squares["lat"] > 85)
    xr.testing.assert_allclose(cap.remap.to_grid(), cap.remap.to_grid(vectors=False), rtol=0, atol=1e-14)


@pytest.mark.parametrize("drop", [False, True], ids=["masked", "regional"])
def test_a_wind_that_is_positive_throughout_a_sector_is_turned(drop):
    data = winds().set_coords(["lat", "lon"])
    sector = data.where((data["lat"] > 60) & (data[["U", "V"]].to_dataarray() > 0).all(["variable", "lev"]), drop=drop)
    found, given = (sector.remap.to_grid(GRID, source="ne6np4", vectors=each) for each in (None, ("U", "V")))
    assert found["U"].notnull().any() and found.equals(given)


def test_a_flow_that_is_purely_eastward_is_still_turned():
    data = winds()
    data = data.assign(U=np.cos(np.radians(data["lat"])) + 0 * data["U"], V=0 * data["V"])
    xr.testing.assert_equal(data.remap.to_grid(GRID), data.remap.to_grid(GRID, vectors=[("U", "V")]))


def gusty(name, times=12):
    """A flow across the poles that veers from time to time, about a steady one."""
    data = on_grid(Grid.from_name(name)).set_coords(["lat", "lon"])
    turn = xr.DataArray(np.arange(times) * 360 / times, dims="time")
    steady, veering = over_the_pole(data["lat"], data["lon"]), over_the_pole(data["lat"], data["lon"] + turn)
    return data.assign({name: (a + b).T.drop_attrs() for name, a, b in zip("UV", steady, veering, strict=True)})


STATISTICS = {
    "maximum": lambda data: data.max("time"),
    "minimum": lambda data: data.min("time"),
    "quantile": lambda data: data.quantile(0.8, "time"),
    "spread": lambda data: data.std("time"),
}


@pytest.mark.parametrize("name", ["ne6np4:bilinear", "ne8pg2"])
@pytest.mark.parametrize("statistic", STATISTICS)
def test_statistics_of_a_wind_are_not_turned_but_its_mean_is(name, statistic):
    data = gusty(name)
    both = xr.concat([STATISTICS[statistic](data).drop_vars("quantile", errors="ignore"), data.mean("time")], "row")
    found, scalars, turned = (both.remap.to_grid(GRID, vectors=each) for each in (None, False, ("U", "V")))
    xr.testing.assert_allclose(found.isel(row=0), scalars.isel(row=0), rtol=0, atol=1e-13)
    xr.testing.assert_equal(found.isel(row=1), turned.isel(row=1))


@pytest.mark.parametrize("axis", [0, 1])
def test_statistics_are_told_from_flows_on_the_device(cupy, axis):
    data = gusty("ne8pg2")
    rows = [data.max("time"), data.mean("time"), data.mean("time") ** 2, data.max("time").where(data["lat"] < 80)]
    pair = [np.stack([row[name].values for row in rows], 1 - axis) for name in "UV"]
    sample = statistics.PolarSample.of(Grid.from_name("ne8pg2"), data["lat"].values, data["lon"].values)
    on_device = statistics.PolarSample(*map(cupy.asarray, sample))
    found = statistics.are_statistics([cupy.asarray(each) for each in pair], axis, on_device)
    assert found.get().tolist() == statistics.are_statistics(pair, axis, sample).tolist() == [True, False, True, True]


def test_real_winds_are_turned_and_their_extremes_are_not():
    ne8 = xr.load_dataset(shared_file("models/homme26x3458.t.3.nc"), decode_times=False).set_coords(["lat", "lon"])
    ne4 = xr.load_dataset(shared_file("models/E3SM-MMF.mli.0010-01-01-00000.nc"))[["state_u", "state_v"]]
    ne8, ne4 = ne8[["U", "V"]], ne4.rename(state_u="U", state_v="V")
    for flow, source in (ne8, None), (ne8.mean("time"), None), (ne4, "ne4pg2"):
        found, turned = (flow.remap.to_grid(GRID, source=source, vectors=each) for each in (None, ("U", "V")))
        xr.testing.assert_equal(found, turned)
    for extreme in ne8.max("time"), ne8.min("time"):
        found, scalars = (extreme.remap.to_grid(GRID, vectors=each) for each in (None, False))
        xr.testing.assert_allclose(found, scalars, rtol=0, atol=1e-4)


def test_named_pairs():
    result = winds().rename(U="a", V="b").remap.to_grid(GRID, vectors=[("a", "b")])
    np.testing.assert_array_equal(result["b"], winds().remap.to_grid(GRID)["V"])


@pytest.mark.parametrize(("on_device", "order"), [(False, ("ncol", "lev")), (True, ("lev", "ncol"))])
def test_cuda(cupy, on_device, order):
    data = winds(ne=1, levels=5).transpose(*order)
    for name in "UV":
        data[name][{"lev": 3}] **= 2
    expected = data.remap.to_grid((3, 6), method="bilinear")
    if on_device:
        data = data.assign({name: data[name].copy(data=cupy.asarray(data[name].values)) for name in "UV"})
    result = data.remap.to_grid((3, 6), method="bilinear", backend="cuda")
    for name in "UV":
        np.testing.assert_allclose(result[name].data.get() if on_device else result[name], expected[name], atol=1e-13)


def pairs_among(names, **attrs):
    variables = {name: xr.Variable("ncol", [0.0], attrs.get(name)) for name in names.split()}
    return [" ".join(vector.names) for vector in vectors.find(Variables(variables))]


@pytest.mark.parametrize(
    "pair",
    [
        *("U V", "ua va", "uas vas", "UBOT VBOT", "U850 V850", "u10 v10", "TAUX TAUY", "tauu tauv", "TUQ TVQ"),
        *("state_u state_v", "pbuf_TAUX pbuf_TAUY", "U_at_850hPa V_at_850hPa", "Y.c.uₕ.east Y.c.uₕ.north"),
        *("UAP VAP", "FU FV", "UTEND_TOT VTEND_TOT", "UT1RDGBETA VT1RDGBETA", "BUTGWSPEC BVTGWSPEC", "DUV DVV"),
        *("TAUARDGBETAX TAUARDGBETAY", "ZonalVapFlux MeridionalVapFlux", "surf_mom_flux_U surf_mom_flux_V", "U2M V2M"),
        *("a2x_Sa_u a2x_Sa_v", "x2a_Faxx_taux x2a_Faxx_tauy"),
    ],
)
def test_known_pairs(pair):
    assert pairs_among(f"T {pair}") == [pair]


def test_long_names():
    attrs = {"QUDX": "Zonal moisture transport", "QUDY": "Meridional moisture transport"}
    attrs |= {"UP2": "Zonal Velocity Variance", "VP2": "Meridional Velocity Variance"}
    assert pairs_among(" ".join(attrs), **{name: {"long_name": text} for name, text in attrs.items()}) == ["QUDX QUDY"]


def test_standard_names():
    attrs = {"a": {"standard_name": "eastward_wind"}, "b": {"standard_name": "northward_wind"}}
    assert pairs_among("b a", **attrs) == ["a b"]
    assert pairs_among("a b c", **attrs, c=attrs["a"]) == []


@pytest.mark.parametrize("units", ["m/s", "m s-1", "m s**-1", "m.s^-1", "meters per second", ""])
def test_units_may_be_spelt_differently_but_must_be_the_same(units):
    assert pairs_among("U V", U={"units": "m/s"}, V={"units": units}) == ["U V"]
    assert pairs_among("U V", U={"units": "cm/s"}, V={"units": units}) == ([] if units else ["U V"])


def test_a_stress_may_be_in_pascals_or_in_newtons():
    assert pairs_among("TAUX TAUY", TAUX={"units": "Pa"}, TAUY={"units": "N m-2"}) == ["TAUX TAUY"]


@pytest.mark.parametrize(
    "pair",
    [
        "ewss nsss",
        "viwve viwvn",
        "10u 10v",
        "u10n v10n",
        "UGRD VGRD",
        "uo vo",
        "10m_u_component_of_wind 10m_v_component_of_wind",
    ],
)
def test_the_pairs_of_reanalyses(pair):
    assert pairs_among(pair) == [pair]


def test_what_only_looks_like_a_pair():
    assert pairs_among("UU VV VU U2 V2 U_std V_std U850 V200 U") == []
    assert pairs_among("U10 V10", U10={"long_name": "10m wind speed"}) == []
    assert pairs_among("U V", U={"cell_methods": "time: maximum"}) == []


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"vectors": "UV"}, "not understood"),
        ({"vectors": [("U", "W")]}, "doesn't hold"),
        ({"vectors": [("U", "U")]}, "twice"),
        ({"vectors": [("U", "lat")]}, "same axes"),
        ({"method": {"U": "bilinear"}}, "one vector"),
    ],
)
def test_bad_input_is_named(keywords, message):
    with pytest.raises(RemapError, match=message):
        winds().remap.to_grid(GRID, **keywords)


def test_quantiles_over_the_levels_of_a_coarse_real_wind_are_not_turned():
    data = xr.load_dataset(shared_file("models/E3SM-MMF.mli.0010-01-01-00000.nc"))[["state_u", "state_v"]]
    quantiles = data.rename(state_u="U", state_v="V").quantile([0, 0.1, 0.9, 1], "lev")
    found, scalars = (quantiles.remap.to_grid(source="ne4pg2", vectors=each) for each in (None, False))
    xr.testing.assert_allclose(found, scalars, rtol=0, atol=1e-12)


@pytest.mark.parametrize("ne", [4, 5])
def test_a_smooth_flow_with_waves_that_the_grid_aliases_is_turned(ne):
    data = sample_dataset(ne)
    found, turned = (data.remap.to_grid(vars="U", vectors=each) for each in (None, ("U", "V")))
    xr.testing.assert_equal(found, turned)
