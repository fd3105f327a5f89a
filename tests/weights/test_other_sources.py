"""Point values from lat-lon grids and from meshes of polygons."""

import numpy as np
import pytest
from scipy.interpolate import RegularGridInterpolator

from remapgpu.errors import GridError, RemapError
from remapgpu.grids import Grid, sphere, targets
from remapgpu.grids.kinds.gaussian import gaussian_grid
from remapgpu.grids.kinds.latlon import LatLon
from remapgpu.grids.kinds.native import NativeTarget
from remapgpu.grids.kinds.pixels import Healpix
from remapgpu.weights.methods import BILINEAR, BOUNDED, NEAREST, automatic
from tests.grids.polygons import like_era5, spiral, voronoi
from tests.support import noise

LAT, LON = sphere.to_degrees(spiral(3000))
POINTS = targets.points(np.append(LAT, [90, -90, 0, 0, 0]), np.append(LON, [10, 77, 0, 360, -1e-15]))
SHUFFLED = np.random.default_rng(0).permutation(36)

GLOBAL_AXES = {
    "rows on the poles": (np.linspace(90, -90, 37), np.arange(0, 360, 5)),
    "from -180": (np.arange(-87.5, 90, 5), np.arange(-177.5, 180, 5)),
    "westward": (np.arange(-87.5, 90, 5), np.arange(355, -1, -5)),
    "rolled": (np.arange(-87.5, 90, 5), np.roll(np.arange(0, 360, 5), 20)),
    "repeated longitude": (np.arange(-87.5, 90, 5), np.arange(0, 361, 5)),
    "a step short of the poles": (np.arange(-85, 90, 5), np.arange(0, 360, 5)),
    "gaussian": (gaussian_grid(18).lat[::-1].astype("f4"), gaussian_grid(18).lon),
    "single precision": (np.arange(-88.2, 90, 3.6).astype("f4"), np.arange(0.1, 360, 3.6).astype("f4")),
    "shuffled": (np.arange(-87.5, 90, 5)[SHUFFLED], np.arange(0, 360, 10)[SHUFFLED]),
}


def remapped(method, source, target, values):
    """NaN where the source covers nothing."""
    matrix = method.build(source, target, np.dtype("f8")).to_matrix()
    return np.where(matrix.sum(axis=1) > 0.5, matrix @ np.ravel(values), np.nan)


@pytest.mark.parametrize("axes", GLOBAL_AXES)
def test_global_axes_in_every_convention(axes):
    source = LatLon.from_axes(*GLOBAL_AXES[axes])
    assert source.covers_globe
    np.testing.assert_allclose(source.areas().sum(), 4 * np.pi, rtol=1e-13)
    # A linear function of position slopes across both poles.
    slope = np.array([0.6, 0.5, 0.3])
    result = remapped(BILINEAR, source, POINTS, source.positions() @ slope)
    np.testing.assert_allclose(result, POINTS.positions() @ slope, atol=4e-3)

    chosen = NEAREST.build(source, POINTS, np.dtype("f8")).columns
    nearness = POINTS.positions() @ source.positions().T
    np.testing.assert_allclose(nearness[np.arange(len(chosen)), chosen], nearness.max(axis=1), rtol=1e-14)


def test_a_gaussian_source_has_the_quadratures_areas():
    source = LatLon.from_axes(*GLOBAL_AXES["gaussian"])
    weights = np.polynomial.legendre.leggauss(36)[1]
    np.testing.assert_allclose(source.areas().reshape(36, -1).sum(axis=1), 2 * np.pi * weights, atol=1e-12, rtol=0)


def test_bilinear_equals_scipys():
    source = like_era5(10)
    values = noise(*source.shape)
    closed = RegularGridInterpolator((source.cells.lat, np.arange(0, 361, 10)), np.hstack([values, values[:, :1]]))
    for target in POINTS, targets.global_grid(4):
        lat, lon = (np.broadcast_to(each, target.shape).ravel() for each in target.coordinates())
        np.testing.assert_allclose(remapped(BILINEAR, source, target, values), closed((lat, lon % 360)), atol=1e-13)


@pytest.mark.parametrize("lon", [np.arange(-20, 31, 5), np.r_[0:31:5, 340:360:5], np.r_[340:360:5, 0:31:5]])
@pytest.mark.parametrize("method", [BILINEAR, NEAREST], ids=lambda method: method.name)
def test_a_region_across_the_seam_ends_with_its_cells(method, lon):
    source = LatLon.from_axes(np.arange(60, 9, -5), lon)
    east = (POINTS.lon + 180) % 360 - 180
    result = remapped(method, source, POINTS, (source.coordinates()[1] + 180) % 360 - 180)
    inside = (np.abs(POINTS.lat - 35) <= 27.5) & (np.abs(east - 5) <= 27.5)
    np.testing.assert_array_equal(np.isfinite(result), inside)
    np.testing.assert_allclose(result[inside], east[inside].clip(-20, 30), atol=2.5 if method.picks else 1e-12)


def test_a_single_latitude_is_no_source():
    with pytest.raises(GridError, match="single latitude"):
        LatLon.from_axes(np.array([5.0]), np.arange(0, 360, 10))


def test_nearest_among_polygons_leaves_holes_missing():
    def is_ocean(lat, lon):
        return (lat < 40) | (lon > 150)

    globe, ocean = voronoi(200), voronoi(200, is_ocean)
    # A Voronoi cell holds the points that are nearest to its centre.
    cells = (POINTS.positions() @ globe.positions().T).argmax(axis=1)
    np.testing.assert_array_equal(remapped(NEAREST, globe, POINTS, globe.lat), globe.lat[cells])
    expected = np.where(is_ocean(globe.lat, globe.lon), globe.lat, np.nan)[cells]
    np.testing.assert_array_equal(remapped(NEAREST, ocean, POINTS, ocean.lat), expected)


def test_methods_that_a_source_cannot_take_name_those_that_it_can():
    with pytest.raises(RemapError, match="Use 'nearest', or"):
        BILINEAR.check(voronoi(20), POINTS)
    with pytest.raises(RemapError, match=r"has no elements. Use 'bilinear'"):
        BOUNDED.check(like_era5(10), POINTS)


@pytest.mark.parametrize(
    ("source", "target", "chosen", "linear"),
    [
        (like_era5(0.25), "ne30np4:bilinear", "conservative", "conservative"),
        (like_era5(0.25), "ne120pg2", "conservative_smooth", "conservative"),
        (like_era5(1), "ne30np4:bilinear", "bilinear", "bilinear"),
        (like_era5(1), POINTS, "bilinear", "bilinear"),
        ("ne30pg2", "ne4pg2", "conservative", "conservative"),
        ("ne30pg2", "ne30np4:bilinear", "conservative_smooth", "conservative"),
        ("ne30pg2", Healpix(6), "conservative_smooth", "conservative"),
        ("ne1024pg2", Healpix(10), "conservative", "conservative"),
        ("ne30np4:bilinear", Healpix(4), "conservative", "conservative"),
        ("ne30np4:bilinear", "ne30pg2", "bounded", "bilinear"),
        (voronoi(20), Healpix(6), "conservative", "conservative"),
        (voronoi(20), POINTS, "nearest", "nearest"),
    ],
)
def test_what_auto_chooses(source, target, chosen, linear):
    source = Grid.from_name(source) if isinstance(source, str) else source
    target = NativeTarget.of(Grid.from_name(target)) if isinstance(target, str) else target
    assert (automatic(source, target).name, automatic(source, target, linear=True).name) == (chosen, linear)
