"""Targets as users give them, on spheres and on planes."""

import numpy as np
import pytest
import xarray as xr

from remapgpu import RemapError, Remapper
from remapgpu.grids import Grid, Plane, Quadrature
from remapgpu.grids.quadrature import NP4
from tests.support import cube, on_grid, y22

X_EDGES, Y_EDGES = [-1.0, 0, 2, 3], [10.0, 11, 13]


@pytest.fixture(scope="module")
def globe():
    data = on_grid(cube(8))
    return data.assign(T=y22(data.lat, data.lon))


def cubic(x, y=11):
    return x**3 - x * (y - 10) ** 2


def flat(y_edges=Y_EDGES, rule=NP4, periodic=""):
    grid = Grid(Plane(X_EDGES, y_edges), rule)
    dims = ("elem", "i") if y_edges is None else ("elem", "j", "i")
    y, x = (each.reshape(-1, *[rule.count] * (len(dims) - 1)) for each in grid.coordinates())
    nodes = {"x": x} if y_edges is None else {"x": x, "y": y}
    coordinates = {name: (dims, values, {"periodic": int(name in periodic)}) for name, values in nodes.items()}
    return xr.Dataset({"T": (dims, cubic(**nodes))}, coordinates)


def assert_is_y22(result):
    assert abs(result["T"] - y22(result.lat, result.lon)).max() < 1e-3


def test_axes_come_back_as_given(globe):
    lat, lon = np.arange(60, 20, -10), np.arange(-30, 30, 20)
    result = globe.remap.to_grid(lat=lat, lon=lon, method="spectral")
    assert result["T"].dims == ("lat", "lon")
    assert (result.lat == lat).all() and (result.lon == lon).all()
    np.testing.assert_array_equal(result.lat_bnds[0], [65, 55])
    assert_is_y22(result)


def test_only_axes_and_bounds_are_taken_from_a_dataset(globe):
    edges = [[-5.0, 1], [1, 20]]
    like = xr.Dataset(
        {"edges": (("time", "latitude", "nv"), [edges] * 3), "other": ("longitude", [1, 2])},
        {"latitude": ("latitude", [0, 10], {"bounds": "edges"}), "longitude": [5, 15]},
    )
    result = globe.remap.to_grid(like, method="spectral")
    np.testing.assert_array_equal(result.latitude_bnds, edges)
    assert "other" not in result and "time" not in result.dims
    assert_is_y22(result.rename(latitude="lat", longitude="lon"))


SITES = xr.DataArray([10.0, 20], {"site": ["a", "b"]})


@pytest.mark.parametrize(
    ("lat", "lon", "dims"),
    [
        (10, 20, ("point",)),
        ([10, 20], 400, ("point",)),
        ([[10, 20]], [[0], [5]], ("y", "x")),
        (SITES, SITES * 3, ("site",)),
        (SITES, [30, 40], ("site",)),
        (SITES[0], SITES, ("site",)),
        (SITES, xr.DataArray([1, 2, 3], dims="leg"), ("site", "leg")),
    ],
)
def test_points_keep_their_axes(globe, lat, lon, dims):
    result = globe.remap.to_points(lat=lat, lon=lon, method="spectral")
    assert result["T"].dims == result.lat.dims == dims
    assert "site" not in dims or list(result.site) == ["a", "b"]
    assert_is_y22(result)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda ds: ds.remap.to_grid(1, lat=[0], lon=[0]), "given twice"),
        (lambda ds: ds.remap.to_grid(lat=[0]), "go together"),
        (lambda ds: ds.remap.to_grid(x=[0], y=[0]), "x= is no coordinate of the source"),
        (lambda ds: ds.remap.to_grid(xr.Dataset()), "no latitude"),
        (lambda ds: ds.remap.to_grid(ds.isel(ncol=slice(9))), "to_points"),
        (lambda ds: ds.remap.to_points(), "need lat= and lon="),
        (lambda ds: ds.remap.to_points(lat=SITES, lon=SITES[::-1]), "different labels"),
        (lambda ds: flat().remap.to_grid(lat=[0], lon=[0]), "Pass x= and y="),
        (lambda ds: flat().remap.to_grid(0.5), r"\(ny, nx"),
        (lambda ds: flat(None).remap.to_grid(x=[0], y=[0]), "y= is no coordinate"),
        (lambda ds: flat().remap.to_grid(source="ne4pg2"), "lies along x and y"),
    ],
)
def test_bad_targets_are_named(globe, call, message):
    with pytest.raises(RemapError, match=message):
        call(globe)


@pytest.mark.parametrize("rule", [NP4, Quadrature("gauss", 4)], ids=repr)
@pytest.mark.parametrize("y_edges", [Y_EDGES, None], ids=["plane", "slice"])
def test_a_plane_by_default_is_filled_with_equal_cells(y_edges, rule):
    result = flat(y_edges, rule).remap.to_grid(method="spectral")
    nx = 3 * rule.intervals
    assert result["T"].sizes == ({"x": nx} if y_edges is None else {"y": 2 * rule.intervals, "x": nx})
    np.testing.assert_allclose(result.x, -1 + 4 * (np.arange(nx) + 0.5) / nx, atol=1e-14)
    assert abs(result["T"] - cubic(**result.coords)).max() < 1e-12


def test_a_plane_takes_a_shape_a_dataset_and_points():
    result = flat().remap.to_grid((3, 5), method="spectral")
    assert result["T"].shape == (3, 5)
    xr.testing.assert_identical(flat().remap.to_grid(result, method="spectral"), result)
    points = flat().remap.to_points(x=[0.5, 2.5], y=12, method="spectral")
    np.testing.assert_allclose(points["T"], cubic(np.array([0.5, 2.5]), 12), atol=1e-12)


@pytest.mark.parametrize("method", ["spectral", "bounded", "bilinear", "nearest"])
def test_outside_a_plane_is_nan_unless_it_wraps(method):
    where = {"x": [-1, 3, 0.3, 4.3, -7.7, 3 + 1e-9], "y": [10, 12.2, 13, 15.2], "method": method}
    closed = flat().remap.to_grid(**where)["T"].values
    assert np.isfinite(closed[:3, :3]).all() and np.isnan(closed[:, 3:]).all() and np.isnan(closed[3]).all()
    wrapped = flat(periodic="x").remap.to_grid(**where)["T"].values
    np.testing.assert_allclose(wrapped[:3], closed[:3, [0, 1, 2, 2, 2, 0]], atol=1e-7)
    assert np.isnan(wrapped[3]).all()
    by_object = flat().remap.to_grid(source=Plane(X_EDGES, Y_EDGES, periodic="xy"), **where)["T"].values
    np.testing.assert_allclose(by_object, wrapped[[0, 1, 2, 1]], atol=1e-12)


def test_a_remapper_on_a_plane_takes_data_without_coordinates():
    data = flat()
    remapper = Remapper(data, method="spectral")
    xr.testing.assert_identical(remapper(data.reset_coords(drop=True)), remapper(data))
