"""Zonal and global means."""

import numpy as np
import pytest
import xarray as xr

import remapgpu
from remapgpu import RemapError, cli
from remapgpu.engines import dispatch
from remapgpu.engines.reduction import cpu as wide_on_cpu
from remapgpu.grids import Grid, Plane, Quadrature
from remapgpu.grids.kinds.bands import Bands
from remapgpu.weights.methods import BAND_MEANS
from remapgpu.weights.recipe import Recipe
from tests import simulator
from tests.support import BACKENDS, cube, noise, on_grid

CELLS = Grid.from_name("ne8pg2")


def bands(count):
    edges = np.linspace(-90, 90, count + 1)
    return Bands.between((edges[1:] + edges[:-1]) / 2, np.stack([edges[:-1], edges[1:]], axis=1))


def by_matrix(recipe, rows, min_valid):
    """The rule for missing values, with SciPy."""
    matrix, is_valid = recipe.build(np.dtype("f8")).to_matrix(), np.abs(rows) < 1e19
    total, valid = (matrix @ each.T for each in (np.where(is_valid, rows, 0).astype("f8"), is_valid.astype("f8")))
    return (total / np.where((valid > 1e-12) & (valid >= min_valid), valid, np.nan)).T


def with_gaps(grid, count, dtype):
    rows = 250 + 30 * noise(count, grid.size, dtype=dtype)
    rows[1, grid.coordinates()[0] > 40], rows[2, ::3], rows[3] = np.nan, 1e36, np.nan
    return rows


LAYOUTS = {
    "columns last": lambda rows: (rows, 1),
    "levels last": lambda rows: (np.ascontiguousarray(rows.T), 0),
    "between": lambda rows: (np.ascontiguousarray(rows.reshape(2, -1, rows.shape[1]).swapaxes(1, 2)), 1),
    "strided": lambda rows: (np.repeat(rows, 2, axis=1)[:, ::2], 1),
}


def check_engine(grid, target, layout, dtype, engine, count, min_valid=0.5):
    recipe, rows = Recipe(grid, target, BAND_MEANS), with_gaps(grid, count, dtype)
    array, axis = LAYOUTS[layout](rows)
    (result,) = dispatch.remap(recipe, [dispatch.Job(array, axis)], engine, min_valid)
    result = (np.moveaxis(result, axis, -1) if target.shape else result).reshape(count, -1)
    assert result.dtype == dtype
    np.testing.assert_allclose(result, by_matrix(recipe, rows, min_valid), rtol=6e-8 if dtype == "f4" else 1e-13)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("target", [bands(45), Bands(None)], ids=["zonal", "global"])
def test_the_engines_against_a_matrix(target, layout, dtype, backend):
    check_engine(cube(8), target, layout, dtype, backend, count=38)


@pytest.mark.parametrize("count", [1, 6, 170])
def test_few_and_many_rows_of_a_source_with_several_spans_of_tiles(count, monkeypatch):
    monkeypatch.setattr(wide_on_cpu, "_TILES_A_SPAN", 2)
    recipe, rows = Recipe(cube(8), bands(45), BAND_MEANS), with_gaps(cube(8), max(count, 4), "f4")[:count]
    (result,) = dispatch.remap(recipe, [dispatch.Job(rows, 1)], "cpu", 0.5)
    np.testing.assert_allclose(result, by_matrix(recipe, rows, 0.5), rtol=6e-8)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("n_bands", [5, 45, 181])
def test_an_infinity_reaches_only_the_bands_of_its_column(n_bands, dtype):
    recipe, row = Recipe(cube(8), bands(n_bands), BAND_MEANS), np.ones((1, cube(8).size), dtype)
    row[0, 1000] = np.inf
    (result,) = dispatch.remap(recipe, [dispatch.Job(row, 1)], "cpu", 0.5)
    is_touched = recipe.build(np.dtype("f8")).to_matrix()[:, [1000]].toarray().ravel() > 0
    np.testing.assert_array_equal(result[0], np.where(is_touched, np.inf, 1))


@pytest.mark.parametrize(("layout", "dtype"), [("columns last", "f4"), ("between", "f8")])
def test_the_cuda_kernels_in_the_simulator(layout, dtype, monkeypatch):
    simulator.simulate(monkeypatch)
    check_engine(cube(3), bands(5), layout, dtype, "cuda", count=6)


def test_a_source_with_fewer_columns_than_a_warp(cupy):
    check_engine(Grid.from_name("ne1pg2"), bands(3), "between", "f4", "cuda", count=6)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_mean_of_many_single_precision_values_is_rounded_once(backend):
    grid = Grid.from_name("ne120pg2")
    values = 1e5 + noise(1, grid.size, dtype="f4")
    (result,) = dispatch.remap(Recipe(grid, Bands(None), BAND_MEANS), [dispatch.Job(values, 1)], backend, 0)
    assert result[0] == np.float32(np.average(values[0].astype("f8"), weights=grid.areas()))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_constant_stays_the_same_to_the_last_bit(dtype):
    data = on_grid(cube(8), c=("ncol", np.full(cube(8).size, 0.1, dtype)))
    assert (data.remap.zonal_mean()["c"] == data["c"][0]).all() and data.remap.global_mean()["c"] == data["c"][0]


@pytest.mark.parametrize("grid", [cube(16), Grid.from_name("ne24pg2")], ids=["nodes", "cells"])
def test_means_of_a_known_field(grid):
    lat, lon = np.radians(grid.coordinates())
    data = on_grid(grid, f=("ncol", np.sin(lat) ** 2 + np.cos(lat) * np.cos(lon), {"cell_methods": "time: mean"}))
    zonal, whole = data.remap.zonal_mean(10), data.remap.global_mean()
    south, north = np.sin(np.radians(zonal["lat_bnds"].values.T))
    np.testing.assert_allclose(zonal["f"], (north**3 - south**3) / (3 * (north - south)), atol=2e-3)
    np.testing.assert_allclose(whole["f"], 1 / 3, atol=1e-4)
    np.testing.assert_allclose(zonal["f"].weighted(zonal["gw"]).mean(), whole["f"], rtol=1e-12)
    assert zonal["f"].attrs["cell_methods"] == "time: mean longitude: mean"
    assert whole["f"].dims == () and "lon" not in zonal.variables


@pytest.mark.parametrize("y_edges", [np.array([0.0, 1, 5]), None], ids=["plane", "slice"])
def test_the_mean_over_a_plane_of_uneven_elements(y_edges):
    grid = Grid(Plane(np.array([0.0, 1, 3, 6]), y_edges), Quadrature("gll", 4))
    dims, shape = (("elem", "i"), (-1, 4)) if y_edges is None else (("elem", "j", "i"), (-1, 4, 4))
    y, x = (xr.Variable(dims, each.reshape(shape)) for each in grid.coordinates())
    data = xr.Dataset({"f": x**2 + y}, {"x": x} if y_edges is None else {"x": x, "y": y})
    np.testing.assert_allclose(data.remap.global_mean()["f"], 12 if y_edges is None else 14.5, rtol=1e-13)


def test_a_wind_is_averaged_by_its_components():
    lat = np.radians(CELLS.coordinates()[0])
    data = on_grid(CELLS, U=("ncol", 10 * np.cos(lat)), V=("ncol", np.full(CELLS.size, 2.0)))
    result = data.remap.zonal_mean(10)
    np.testing.assert_allclose(result["U"], 10 * np.cos(np.radians(result["lat"])), atol=0.4)
    assert (result["V"] == 2).all()


def test_masks_and_fractions_are_followed():
    share = np.clip(noise(CELLS.size) - 0.5, 0, 1)
    values, areas = np.where(share > 0, noise(CELLS.size, seed=1), np.nan), CELLS.areas()
    data = on_grid(CELLS, f=("ncol", values), share=("ncol", share))
    known = np.nan_to_num(values)
    np.testing.assert_allclose(data.remap.global_mean()["f"], np.average(known, weights=areas * (share > 0)))
    assert data.remap.global_mean(min_valid=0.5)["f"].isnull()
    np.testing.assert_allclose(data.remap.global_mean(fraction="share")["f"], np.average(known, weights=areas * share))
    zonal = data.remap.zonal_mean(10, fraction="share")
    np.testing.assert_allclose((zonal["f"] * zonal["share"] * zonal["area"]).sum(), (known * share * areas).sum())


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("analysis", ["zonal_mean", "global_mean"])
def test_every_interface_gives_the_same_on_new_levels(analysis, backend, tmp_path):
    data = remapgpu.sample_dataset(ne=4)
    data.to_netcdf(source := tmp_path / "in.nc")
    keywords = {"plev": "plev8", "backend": backend}
    expected = getattr(data.remap.to_levels(**keywords).remap, analysis)()
    with pytest.raises(SystemExit) as ended:
        flags = ["--" + analysis.replace("_", "-"), "--plev", "plev8", "--backend", backend]
        cli.run(["convert", str(source), "-o", str(tmp_path / "out.nc"), *flags])
    assert ended.value.code == 0
    lazy = getattr(data.chunk(time=1, ncol=300).remap, analysis)(**keywords)
    assert lazy["T"].chunks and lazy["PHIS"].chunks is not None
    with xr.open_dataset(source) as unread:
        from_file = getattr(unread.remap, analysis)(**keywords)
    for result in getattr(data.remap, analysis)(**keywords), lazy, from_file, xr.load_dataset(tmp_path / "out.nc"):
        for name in "T", "U", "SST", "PHIS":
            xr.testing.assert_allclose(result[name].variable, expected[name].variable, rtol=1e-6, atol=1e-6)


def test_a_lat_lon_grid_keeps_its_rows_and_names():
    axes = {"latitude": np.arange(85.0, -90, -10), "longitude": np.arange(0.0, 360, 20)}
    data = xr.Dataset({"t": (tuple(axes), noise(18, 18))}, axes)
    np.testing.assert_allclose(data.remap.zonal_mean()["t"], data["t"].mean("longitude"), atol=1e-14)
    assert data.remap.zonal_mean()["t"].dims == data.remap.zonal_mean(data)["t"].dims == ("latitude",)


def test_latitudes_that_are_far_apart_are_circles():
    data = on_grid(cube(16), f=("ncol", cube(16).coordinates()[0] ** 2))
    np.testing.assert_allclose(data.remap.zonal_mean(lat=[-60, 0, 60])["f"], [3600, 0, 3600], atol=6)
    np.testing.assert_allclose(data.remap.zonal_mean(lat=45)["f"], [2025], atol=6)


@pytest.mark.parametrize(("height", "width"), [(2, 30), (4, 20), (30, 5), (60, 60)])
def test_a_lat_lon_grid_keeps_its_rows_however_oblong_its_cells(height, width):
    grid = xr.Dataset(coords={"lat": np.arange(height / 2 - 90, 90, height), "lon": np.arange(0.0, 360, width)})
    data = grid.assign(T=300 - 60 * np.sin(np.radians(grid.lat)) ** 2 + 0 * grid.lon)
    zonal = data.remap.zonal_mean()
    np.testing.assert_allclose(zonal["T"], data["T"][:, 0], rtol=1e-14)
    np.testing.assert_allclose(np.diff(zonal["lat_bnds"]), height)


def test_far_apart_longitudes_have_no_say_in_the_bands():
    grid = xr.Dataset(coords={"lat": np.arange(-89.0, 90, 2), "lon": np.arange(0.0, 360, 30)})
    model = on_grid(cube(8), f=("ncol", noise(cube(8).size)))
    np.testing.assert_allclose(model.remap.zonal_mean(grid)["f"], model.remap.zonal_mean(2)["f"], atol=1e-13)
    circle = grid.assign(f=grid.lat**2 + 0 * grid.lon).remap.zonal_mean(lat=[45.0])
    assert circle["f"] == pytest.approx(45**2) and circle["lat_bnds"].values.tolist() == [[44, 46]]


@pytest.mark.parametrize(
    "call",
    [
        lambda data: data.remap.global_mean(),
        lambda data: data.remap.zonal_mean(),
        lambda data: data.remap.to_grid(10, method="conservative"),
        lambda data: data.remap.to_grid("ne4pg2", method="conservative"),
        lambda data: data.remap.to_grid(4, method="conservative_smooth"),
        lambda data: data.remap.to_grid(4, method="bilinear"),
        lambda data: data.remap.to_grid(2, method="nearest"),
    ],
)
def test_a_repeated_longitude_is_never_read(call):
    axes = {"lat": np.arange(-87.5, 90, 5), "lon": np.arange(0.0, 360, 5)}
    data = xr.Dataset({"f": (("lat", "lon"), noise(36, 72))}, axes)
    with_empty_copy = data.reindex(lon=np.arange(0.0, 361, 5))
    np.testing.assert_allclose(call(with_empty_copy)["f"], call(data)["f"], atol=1e-13)
    halves = (with_empty_copy["lon"].values[:, None] + [-2.5, 2.5]).clip(0, 360)
    in_halves = with_empty_copy.assign(lon_bnds=(("lon", "nb"), halves))
    in_halves["lon"].attrs["bounds"] = "lon_bnds"
    np.testing.assert_allclose(call(in_halves)["f"], call(data)["f"], atol=1e-13)


def test_a_mask_is_averaged_and_categories_are_not():
    is_north = CELLS.coordinates()[0] > 0
    data = on_grid(CELLS, mask=("ncol", is_north), kind=("ncol", is_north.astype("i1"), {"flag_values": [0, 1]}))
    with pytest.warns(UserWarning, match="'kind' was left out"):
        result = data.remap.global_mean()
    assert "kind" not in result and abs(result["mask"] - 0.5) < 1e-14
    with pytest.raises(RemapError, match="can't be averaged"):
        data.remap.global_mean(vars="kind")


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"lon": [0, 10]}, "all round the globe"),
        ({"method": "bilinear"}, "always conservative"),
        ({"grid": "ne4pg2"}, "lat-lon grid"),
        ({"weights": "map.nc"}, "own target"),
        ({"global_mean": True}, "Choose one"),
        ({"vars": "F"}, "Did you mean 'f'"),
        ({"vars": "f,g"}, "pass a list"),
    ],
)
def test_bad_input_is_named(keywords, message):
    with pytest.raises(RemapError, match=message):
        on_grid(CELLS, f=("ncol", noise(CELLS.size))).remap.zonal_mean(**keywords)


def test_vars_chooses_fields_and_still_reads_what_they_need():
    data = remapgpu.sample_dataset(ne=4)
    result = data.remap.to_grid(30, vars=["T", "U"], plev=[5e4])
    assert {"T", "U"} <= set(result) and not {"V", "PS", "TS"} & set(result)
    xr.testing.assert_identical(result["U"], data.remap.to_grid(30, plev=[5e4])["U"])
    for selected in data["T"], data[["T", "PS"]]:
        with pytest.raises(RemapError, match="vars="):
            selected.remap.to_grid()


def test_a_regions_bands_have_the_area_that_it_covers():
    axes = {"lat": np.arange(35.0, 60, 10), "lon": np.arange(5.0, 40, 10)}
    region = xr.Dataset({"f": (("lat", "lon"), np.ones((3, 4)))}, axes)
    expected = np.radians(40) * np.diff(np.sin(np.radians([30, 40, 50, 60])))
    np.testing.assert_allclose(region.remap.zonal_mean()["area"], expected)
    np.testing.assert_allclose(region.remap.zonal_mean(region)["area"], expected)
    with pytest.raises(RemapError, match="only some of the data's longitudes"):
        on_grid(CELLS, f=("ncol", noise(CELLS.size))).remap.zonal_mean(region)
