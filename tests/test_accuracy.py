"""Errors on exact fields, and properties that hold for any input."""

import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import remapgpu
from tests.support import cube, noise, on_grid, relative_l2, shared_file, y16_32, y22

METHODS = ["bounded", "spectral", "bilinear", "nearest", "conservative"]
seeded = settings(max_examples=20, derandomize=True, deadline=None, database=None)
grids = st.builds(cube, st.integers(2, 5), st.just(4), st.sampled_from(["bilinear", "equiangular"]))
shapes = st.tuples(st.integers(8, 24), st.integers(16, 40))


# Independent implementations give these errors, to two digits, for ne30np4 to one degree.
@pytest.mark.parametrize(
    ("method", "field", "error"),
    [
        ("spectral", y22, 3.8e-8),
        ("spectral", y16_32, 4.9e-5),
        ("bounded", y22, 3.8e-8),
        ("bounded", y16_32, 7.2e-5),
        ("bilinear", y22, 5.6e-5),
        ("bilinear", y16_32, 2.2e-3),
    ],
)
def test_error_at_one_degree(method, field, error):
    ds = on_grid(cube(30))
    result = ds.assign(f=field(ds.lat, ds.lon)).remap.to_grid(method=method)
    measured = relative_l2(result.f, field(result.lat, result.lon), result.area)
    assert float(f"{measured:.1e}") == error


@pytest.mark.parametrize("element_map", ["bilinear", "equiangular"])
def test_poles_seam_edges_and_corners(element_map):
    corner = np.degrees(np.arctan(1 / np.sqrt(2)))
    lat, lon = np.meshgrid(
        [-90, -89.9999999, -45, -corner, 0, corner, 45, 89.9999999, 90],
        [-180, -1e-13, 0, 3, 45, 135, 225, 315, 360, 765],
    )
    ds = on_grid(cube(15, 7, element_map))
    result = ds.assign(f=y22(ds.lat, ds.lon)).remap.to_points(lat=lat, lon=lon, method="spectral")
    np.testing.assert_allclose(result.f, y22(lat, lon), rtol=0, atol=1e-10)


@pytest.mark.parametrize("method", METHODS[:4])
def test_at_a_node_the_result_is_the_nodes_value(method):
    ds = on_grid(cube(3), f=("ncol", noise(488)))
    result = ds.remap.to_points(lat=ds.lat.values, lon=ds.lon.values, method=method)
    np.testing.assert_allclose(result.f, ds.f, rtol=0, atol=1e-13)


@seeded
@given(grids, shapes, st.sampled_from(METHODS), st.floats(-1e6, 1e6, allow_subnormal=False))
def test_constants_stay(grid, shape, method, value):
    result = remapgpu.Remapper(grid, shape, method=method).apply(np.full(grid.size, value))
    np.testing.assert_allclose(result, value, rtol=1e-14 if method == "spectral" else 0, atol=0)


@seeded
@given(grids, shapes, st.sampled_from(["auto", "bounded", "bilinear", "conservative"]), st.integers(0, 99))
def test_a_fraction_stays_a_fraction(grid, shape, method, seed):
    values = np.clip(3 * noise(grid.size, seed=seed), 0, 1)
    values[noise(grid.size, seed=seed + 1) > 1.5] = np.nan
    result = remapgpu.Remapper(grid, shape, method=method).apply(values)
    assert np.nanmin(result) >= 0 and np.nanmax(result) <= 1


@seeded
@given(
    grids,
    st.sampled_from(METHODS),
    st.permutations(["time", "lev", "ncol"]),
    st.fixed_dictionaries({"time": st.integers(1, 2), "lev": st.integers(1, 5), "ncol": st.integers(100, 900)}),
    st.integers(0, 99),
)
def test_independent_of_chunks_and_of_axis_and_column_order(grid, method, order, chunks, seed):
    ds = on_grid(grid, f=(("time", "lev", "ncol"), noise(2, 5, grid.size, seed=seed)))
    plain = ds.remap.to_grid((9, 18), method=method).f
    mixed = ds.isel(ncol=np.random.default_rng(seed).permutation(grid.size)).transpose(*order).copy(deep=True)
    dims = [new for dim in order for new in (("lat", "lon") if dim == "ncol" else (dim,))]
    for data in (mixed, mixed.chunk(chunks)):
        result = data.remap.to_grid((9, 18), method=method).f
        xr.testing.assert_allclose(result, plain.transpose(*dims), rtol=0, atol=1e-13)


def test_the_real_topography_is_the_earth():
    ds = xr.open_dataset(shared_file("models/USGS-gtopo30_ne30np4_16xdel2-PFC-consistentSGH.nc"))
    result = ds.remap.to_grid()
    assert ds.LANDFRAC.min() <= result.LANDFRAC.min() and result.LANDFRAC.max() <= ds.LANDFRAC.max()
    assert float(result.LANDFRAC.weighted(result.gw).mean()) == pytest.approx(0.29, abs=0.01)
    tibet, pacific = (result.sel(lat=lat, lon=lon) for lat, lon in ((33.5, 88.5), (0.5, 220.5)))
    assert tibet.PHIS / 9.81 > 4500 and tibet.LANDFRAC > 0.9 and pacific.LANDFRAC == 0
