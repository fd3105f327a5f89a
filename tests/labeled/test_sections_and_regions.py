"""Which axes are sections and which are cells, and the default target of several regions."""

import numpy as np
import pytest
import xarray as xr

from remapgpu.grids import Grid
from tests.support import on_grid, y22

GRID = Grid.from_name("ne8pg2")
DATA = on_grid(GRID, T=("ncol", y22(*GRID.coordinates())))
FINE_LAT, FINE_LON = np.arange(-87.5, 90, 5), np.arange(0.0, 360, 2)


@pytest.mark.parametrize(
    ("lat", "lon"),
    [
        ([-60, 0, 60], FINE_LON),
        ([10, 0, -10], FINE_LON),
        ([-90, -60, -30, 0, 30, 60, 90], FINE_LON),
        (FINE_LAT, [90, 270]),
        (FINE_LAT, [0, 90, 180, 270]),
        ([-60, 0, 60], [0, 90, 180, 270]),
        (FINE_LAT, np.arange(0, 360, 45)),
    ],
)
def test_a_few_far_apart_values_are_points(lat, lon):
    east, north = np.meshgrid(lon, lat)
    expected = DATA.remap.to_points(lat=north, lon=east)["T"]
    for target in {"lat": lat, "lon": lon}, {"grid": xr.Dataset(coords={"lat": lat, "lon": lon})}:
        result = DATA.remap.to_grid(**target)
        np.testing.assert_allclose(result["T"], expected, atol=1e-13)
        assert "area" not in result


@pytest.mark.parametrize(
    ("lat", "lon"),
    [
        (np.arange(-75, 90, 30), np.arange(15, 360, 30)),
        (np.arange(-90, 91, 30), np.arange(0, 360, 30)),
        (np.arange(-67.5, 90, 45), np.arange(0, 360, 45)),
        (np.arange(-85, 90, 10), FINE_LON),
        ([30, 45, 60], [0, 15, 30, 45]),
    ],
)
def test_coarse_grids_stay_cells(lat, lon):
    assert "area" in DATA.remap.to_grid(lat=lat, lon=lon)


def test_bounds_or_a_method_of_means_make_bands():
    bands = DATA.remap.to_grid(lat=[-60, 0, 60], lon=[90, 270], method="conservative")
    np.testing.assert_array_equal(bands.lat_bnds, [[-90, -30], [-30, 30], [30, 90]])
    np.testing.assert_allclose(bands["T"], 2, atol=1e-3)
    np.testing.assert_array_equal(DATA.remap.to_grid(bands).area, bands.area)


@pytest.mark.parametrize("order", [1, -1])
def test_gaussian_latitudes_have_the_gauss_weights(order):
    sines, weights = np.polynomial.legendre.leggauss(24)
    result = DATA.remap.to_grid(lat=np.degrees(np.arcsin(sines))[::order].round(3), lon=np.arange(0, 360, 7.5))
    np.testing.assert_allclose(result.gw, weights, rtol=1e-11)
    np.testing.assert_allclose(np.ptp(np.sin(np.radians(result.lat_bnds.values)), axis=1), weights, rtol=1e-11)
    np.testing.assert_allclose(result.area.sum("lon"), 2 * np.pi * weights, rtol=1e-11)


def test_the_default_target_holds_every_region():
    regions = []
    for name, (lat, lon, reach) in {"a": (40, 330, 25), "b": (-30, 60, 12), "c": (0, 120, 12)}.items():
        inside = (abs(DATA.lat - lat) < reach) & (abs(DATA.lon - lon) < reach)
        regions.append(DATA.isel(ncol=inside.values).rename({key: f"{key}_{name}" for key in ("ncol", *DATA)}))
    data = xr.merge(regions)
    result, on_globe = (data.remap.to_grid(grid, source="ne8pg2", method="nearest") for grid in (None, (48, 96)))
    assert result.sizes["lon"] < 96
    for name in "T_a", "T_b", "T_c":
        assert result[name].count() == on_globe[name].count() > 0
