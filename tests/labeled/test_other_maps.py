"""Maps with a source on two axes, maps that cover their target in part, and the layouts of CDO and xESMF."""

import shutil
import subprocess

import numpy as np
import pytest
import xarray as xr

import remapgpu
from remapgpu.grids import Grid
from tests.support import noise, on_grid

LAT, LON = np.arange(85.0, -90, -10), np.arange(-175.0, 180, 10)
TARGET = xr.Dataset(coords={"lat": LAT.reshape(-1, 2).mean(axis=1), "lon": LON.reshape(-1, 2).mean(axis=1)})
DATA = xr.Dataset({"T": (("time", "lat", "lon"), noise(2, 18, 36))}, {"lat": LAT, "lon": LON})
EXPECTED = DATA["T"].coarsen(lat=2, lon=2).mean()


def coarsening():
    """In NCAR's layout, the map that takes the plain mean of each 2 x 2 block."""
    rows, columns = np.indices((18, 36)).reshape(2, -1)
    entries = {"S": np.full(648, 0.25), "row": rows // 2 * 18 + columns // 2 + 1, "col": np.arange(648) + 1}
    file = xr.Dataset({name: ("n_s", values) for name, values in entries.items()})
    for prefix, side, grid in ("src", "a", DATA), ("dst", "b", TARGET):
        lon, lat = np.meshgrid(grid.lon, grid.lat)
        file[f"yc_{side}"], file[f"xc_{side}"] = (f"n_{side}", lat.ravel()), (f"n_{side}", lon.ravel())
        file[f"{prefix}_grid_dims"] = f"{prefix}_grid_rank", list(lat.shape[::-1])
    return file


def as_cdo_writes(file, n_weights=1, **attrs):
    variables = {"src_address": file.col, "dst_address": file.row}
    variables["remap_matrix"] = file.S.expand_dims(num_wgts=n_weights, axis=1)
    for prefix, side in ("src", "a"), ("dst", "b"):
        variables[f"{prefix}_grid_dims"] = file[f"{prefix}_grid_dims"]
        for theirs, ours in ("lat", "yc"), ("lon", "xc"):
            variables[f"{prefix}_grid_center_{theirs}"] = np.radians(file[f"{ours}_{side}"]).assign_attrs(
                units="radians"
            )
    return xr.Dataset(variables, attrs=attrs).rename(n_s="num_links", n_a="src_grid_size", n_b="dst_grid_size")


@pytest.fixture
def saved(tmp_path):
    def save(file):
        path = tmp_path / f"map{len(list(tmp_path.iterdir()))}.nc"
        file.to_netcdf(path)
        return path

    return save


def assert_coarsened(result):
    np.testing.assert_allclose(result["T"].transpose("time", ...), EXPECTED, atol=1e-14)
    xr.align(result, EXPECTED, join="exact")


def curvilinear(data):
    lat, lon = (each.variable for each in xr.broadcast(data.lat, data.lon))
    return data.assign(xlat=lat, xlon=lon).drop_vars(["lat", "lon"]).rename(lat="y", lon="x")


@pytest.mark.parametrize(
    "save",
    [
        lambda data: data,
        lambda data: data.transpose("lon", "time", "lat").rename(lat="latitude", lon="longitude"),
        lambda data: data.drop_vars(["lat", "lon"]),
        curvilinear,
        lambda data: curvilinear(data).transpose("x", "y", "time"),
    ],
)
def test_a_source_on_two_axes(save, saved):
    for file in coarsening(), as_cdo_writes(coarsening()):
        assert_coarsened(save(DATA).remap.to_grid(weights=saved(file)))


def test_axes_in_another_order_are_refused(saved):
    with pytest.raises(remapgpu.GridError, match="aren't the data's"):
        DATA.sortby("lat").remap.to_grid(weights=saved(coarsening()))


@pytest.mark.parametrize(("n_weights", "method"), [(4, "Bicubic remapping"), (1, "Largest area fraction")])
def test_cdos_methods_that_are_no_matrix_are_refused(n_weights, method, saved):
    with pytest.raises(remapgpu.RemapError, match=f"{method}.*more than a weighted sum"):
        DATA.remap.to_grid(weights=saved(as_cdo_writes(coarsening(), n_weights, map_method=method)))


@pytest.mark.skipif(not shutil.which("cdo"), reason="CDO is not installed")
@pytest.mark.parametrize("method", ["con", "bil"])
def test_cdos_maps_give_cdos_answers(method, tmp_path):
    data = DATA.isel(time=0)
    data.lat.attrs, data.lon.attrs = {"units": "degrees_north"}, {"units": "degrees_east"}
    data.to_netcdf(tmp_path / "in.nc")
    for step in [f"gen{method},F8", "in.nc", "map.nc"], ["remap,F8,map.nc", "in.nc", "out.nc"]:
        subprocess.run(["cdo", *step], cwd=tmp_path, check=True, capture_output=True)
    result = data.remap.to_grid(weights=tmp_path / "map.nc")
    np.testing.assert_allclose(result["T"], xr.load_dataset(tmp_path / "out.nc")["T"], atol=1e-13)
    np.testing.assert_allclose(result.gw, np.polynomial.legendre.leggauss(16)[1], atol=1e-13)


def test_a_fracarea_map_gives_what_its_destarea_twin_does(saved):
    whole = coarsening()
    destarea = whole.isel(n_s=noise(648, seed=1) > 0)
    cover = np.bincount(destarea.row - 1, destarea.S, 162)
    destarea = destarea.assign(frac_b=("n_b", cover), area_b=("n_b", np.full(162, 4.0)))
    fracarea = destarea.assign(S=destarea.S / cover[destarea.row - 1]).assign_attrs(normalization="fracarea")
    result = DATA.remap.to_grid(weights=saved(fracarea))
    xr.testing.assert_allclose(result, DATA.remap.to_grid(weights=saved(destarea)), atol=1e-14)
    np.testing.assert_array_equal(result["T"][0].isnull().values.ravel(), cover < 0.5)
    result = DATA.remap.to_grid(weights=saved(fracarea), min_valid=0)
    total = DATA["T"].values.reshape(2, -1)[:, destarea.col - 1].sum()
    assert (result["T"] * result.area * result.frac_b).sum() == pytest.approx(total, abs=1e-11)


def test_bare_weights_take_their_grids_from_the_call(saved, tmp_path):
    path = saved(coarsening()[["S", "row", "col"]])
    assert_coarsened(DATA.remap.to_grid(TARGET, weights=path))
    assert_coarsened(DATA.drop_vars(["lat", "lon"]).remap.to_grid(TARGET, weights=path, source=DATA))
    assert_coarsened(remapgpu.Remapper(DATA, lat=TARGET.lat, lon=TARGET.lon, weights=path)(DATA.transpose()))
    remapgpu.convert(saved(DATA), tmp_path / "out.nc", saved(TARGET), weights=path)
    assert_coarsened(xr.load_dataset(tmp_path / "out.nc"))


def test_bare_weights_from_columns_of_an_unknown_grid(saved):
    columns = curvilinear(DATA).stack(cell=("y", "x"), create_index=False).pad(cell=(0, 1), mode="edge")
    assert_coarsened(columns.remap.to_grid(TARGET, weights=saved(coarsening()[["S", "row", "col"]])))


def test_a_lone_nan_marks_a_target_that_is_not_reached(saved):
    file = coarsening()[["S", "row", "col"]]
    file = file.isel(n_s=((file.row > 1) | (file.col == 1)).values)
    result = DATA.remap.to_grid(TARGET, weights=saved(file.assign(S=file.S.where(file.row > 1))))
    assert np.flatnonzero(result["T"][0].isnull()).tolist() == [0]


@pytest.mark.parametrize(
    ("data", "target", "message"),
    [
        (DATA, TARGET.sortby("lat"), "far away"),
        (DATA.roll(lon=18, roll_coords=True), TARGET, "far away"),
        (on_grid(Grid.from_name("ne6pg2"), T=("ncol", noise(864))), TARGET, "far away"),
        (DATA, 30, "at least 162 targets"),
    ],
)
def test_bare_weights_for_other_grids_are_refused(data, target, message, saved):
    with pytest.raises(remapgpu.GridError, match=message):
        data.remap.to_grid(target, weights=saved(coarsening()[["S", "row", "col"]]))
