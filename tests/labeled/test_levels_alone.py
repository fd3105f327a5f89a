"""The vertical step by itself, and levels and pressures that come from elsewhere."""

import numpy as np
import pytest
import xarray as xr

import remapgpu
from remapgpu import RemapError, cli
from tests.support import BACKENDS, noise

PLEV = [70000.0, 30000.0]


def hybrid():
    """On a lat-lon grid, with a field that is the logarithm of the pressure."""
    eta = np.linspace(0.05, 0.99, 8)
    b = np.clip((eta - 0.2) / 0.8, 0, 1)
    data = xr.Dataset(
        {"hyam": ("lev", eta - b), "hybm": ("lev", b), "P0": 1e5},
        {"time": ("time", [0.0, 1, 2], {"units": "days since 2000-01-01"}), "lev": 1000 * eta},
    ).assign_coords(lat=np.arange(-75.0, 90, 30), lon=np.arange(0.0, 360, 40))
    data["PS"] = ("time", "lat", "lon"), 98000 + 900 * noise(3, 6, 9)
    data["X"] = np.log(pressure(data)).transpose("time", "lev", ...).assign_attrs(cell_measures="area: areacella")
    return data


def pressure(data, surface="PS"):
    return (data["hyam"] * data["P0"] + data["hybm"] * data[surface]).drop_attrs(deep=False)


def assert_exact(field):
    np.testing.assert_allclose(field, np.log(field["plev"]).broadcast_like(field), rtol=1e-13)


def command(*arguments):
    with pytest.raises(SystemExit) as ended:
        cli.run(["convert", *map(str, arguments)])
    assert ended.value.code == 0


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    "saved",
    [
        lambda d: d,
        lambda d: d.chunk(time=1, lat=4),
        lambda d: d.mean("lon")[["PS", "hyam", "hybm", "P0"]].pipe(lambda z: z.assign(X=np.log(pressure(z)))),
        lambda d: d.isel(lat=0).drop_vars(["lat", "lon"]).rename(lon="site").transpose(..., "lev"),
    ],
    ids=["lat-lon", "chunked", "zonal", "no grid"],
)
def test_any_grid_keeps_its_columns(saved, backend):
    data = saved(hybrid())
    result = data.remap.to_levels(plev=PLEV, backend=backend)
    assert result["X"].dims == tuple("plev" if dim == "lev" else dim for dim in data["X"].dims)
    assert result["X"].attrs.items() >= data["X"].attrs.items()
    assert result["X"].chunksizes.get("lat") == data["X"].chunksizes.get("lat")
    assert_exact(result["X"])
    xr.testing.assert_identical(result["PS"], data["PS"])


def test_levels_and_then_a_grid_are_both_at_once():
    data = remapgpu.sample_dataset(ne=4)
    alone = data.remap.to_levels(plev=PLEV, vars=["U", "V"])
    assert {"lat", "lon"} <= set(alone) and not {"T", "TS", "PS"} & set(alone)
    xr.testing.assert_allclose(alone.remap.to_grid(30)["U"], data.remap.to_grid(30, plev=PLEV)["U"])


@pytest.mark.parametrize(
    ("name", "count", "top"), [("plev8", 8, 1e3), ("plev19", 19, 100), ("plev39", 39, 3), ("era5", 37, 100)]
)
def test_named_sets(name, count, top):
    levels = hybrid().remap.to_levels(plev=name)["plev"].values
    assert (len(levels), levels[0], levels[-1]) == (count, 1e5, top) and (np.diff(levels) < 0).all()


def test_levels_from_a_file_or_a_dataset(tmp_path):
    other = xr.Dataset(coords={"level": ("level", [700, 300], {"units": "millibars", "long_name": "pressure_level"})})
    other.to_netcdf(tmp_path / "levels.nc")
    for given in other, tmp_path / "levels.nc", str(tmp_path / "levels.nc"):
        assert list(hybrid().remap.to_levels(plev=given)["plev"]) == PLEV


def test_extrapolation_by_variable():
    data = hybrid().assign(Y=lambda d: d["X"], Z=lambda d: d["X"])
    result = data.remap.to_levels(plev=[104000], extrapolate={"X": "linear", "Y": "nearest"})
    assert_exact(result["X"])
    np.testing.assert_array_equal(result["Y"][:, 0], data["Y"][:, -1])
    assert result["Z"].isnull().all()


def test_a_pressure_that_is_a_dataarray():
    data = hybrid()
    in_hectopascals = (pressure(data) / 100).assign_attrs(units="hPa")
    assert_exact(data["X"].remap.to_levels(plev=PLEV, pressure=in_hectopascals))
    assert_exact(data["X"][1].remap.to_levels(plev=PLEV, pressure=in_hectopascals.isel(lat=slice(None, None, -1))))
    result = data.drop_vars("PS").isel(time=[2, 0]).remap.to_levels(plev=PLEV, pressure=data["PS"])
    assert_exact(result["X"])
    assert set(result) == {"X"}
    assert_exact(data["X"].remap.to_levels(plev=PLEV, pressure=pressure(data).assign_attrs(units="1")))
    with pytest.raises(RemapError, match="lacks the data's time"):
        data["X"].remap.to_levels(plev=PLEV, pressure=in_hectopascals.isel(time=[0, 1]))


def test_the_surface_pressure_may_be_in_another_file(tmp_path):
    data = hybrid()
    data.drop_vars("PS").isel(time=[1]).to_netcdf(tmp_path / "in.nc")
    data[["PS"]].assign_coords(time=("time", [24.0, 48, 72], {"units": "hours since 1999-12-31"})).to_netcdf(
        tmp_path / "ps.nc"
    )
    command(
        tmp_path / "in.nc",
        "-o",
        tmp_path / "out.nc",
        "--levels-only",
        "--plev",
        "700hPa,300hPa",
        "--pressure",
        tmp_path / "ps.nc",
    )
    result = xr.load_dataset(tmp_path / "out.nc")
    assert_exact(result["X"])
    assert set(result) == {"X"}


def reanalysis():
    levels = np.array([1000.0, 850, 500, 200, 50, 5])
    data = xr.Dataset(coords={"latitude": np.arange(90.0, -91, -15), "longitude": np.arange(0.0, 360, 15)})
    data.coords["pressure_level"] = "pressure_level", levels, {"units": "hPa"}
    data["sp"] = ("valid_time", "latitude", "longitude"), 96000 + 500 * noise(2, 13, 24), {"units": "Pa"}
    field = 100 * data["pressure_level"] + 0 * data["sp"]
    data["p_itself"] = field.drop_attrs(deep=False).transpose("valid_time", ...)
    return data


@pytest.mark.parametrize("backend", BACKENDS)
def test_onto_a_models_hybrid_levels(backend, tmp_path):
    """The pressure itself is linear in the surface pressure, so it must obey the result's own formula."""
    model, data = remapgpu.sample_dataset(ne=2).isel(lev=[5, 0, 11, 3]), reanalysis()
    keywords = {"levels": model, "vertical_method": "linear", "backend": backend}
    data.to_netcdf(tmp_path / "in.nc")
    model.to_netcdf(path := tmp_path / "model.nc")
    flags = ["--grid", path, "--levels", path, "--vertical-method", "linear", "--backend", backend]
    command(tmp_path / "in.nc", "-o", tmp_path / "out.nc", *flags)
    results = [
        data.remap.to_grid(model, vars="p_itself", **keywords),
        data.chunk(valid_time=1).remap.to_grid(model, **keywords),
        xr.load_dataset(tmp_path / "out.nc"),
    ]
    for result in results:
        assert result["p_itself"].dims == ("valid_time", "lev", "ncol")
        assert result["lev"].attrs["formula_terms"] == "a: hyam b: hybm p0: P0 ps: sp"
        np.testing.assert_array_equal(result["hyai"], model["hyai"])
        np.testing.assert_allclose(result["p_itself"] / pressure(result, "sp"), 1, rtol=1e-12)


def test_from_hybrid_levels_to_others_of_the_same_name():
    other = xr.Dataset({"hyam": ("lev", [0.3, 0.1, 0.0]), "hybm": ("lev", [0.0, 0.5, 0.9999])})
    data = hybrid()
    data["PS"][0, 0, 0] = np.nan
    result = data.remap.to_levels(levels=other)
    np.testing.assert_allclose(result["X"][:, :2], np.log(pressure(result)).transpose(*result["X"].dims)[:, :2])
    np.testing.assert_array_equal(result["X"][1:, 2], data["X"][1:, -1])
    assert data.remap.to_levels(levels=other, extrapolate="none")["X"][:, 2].isnull().all()


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({}, "No new levels"),
        ({"plev": "plev20"}, "plev19"),
        ({"plev": hybrid()}, "use levels="),
        ({"levels": reanalysis()}, "use plev="),
        ({"levels": [5e4]}, "Dataset or a file"),
        ({"levels": hybrid(), "extrapolate": "ecmwf"}, "only with plev"),
        ({"plev": 5e4, "method": "bilinear"}, "horizontal step"),
        ({"plev": 5e4, "extrapolate": {"x": "linear"}}, "doesn't hold"),
        ({"plev": 5e4, "pressure": np.ones(8)}, "a DataArray"),
    ],
)
def test_bad_input_is_named(keywords, message):
    with pytest.raises(RemapError, match=message):
        hybrid().remap.to_levels(**keywords)
