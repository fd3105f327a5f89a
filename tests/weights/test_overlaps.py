"""Conservative weights between any two kinds of grid."""

from dataclasses import replace

import healpix
import numpy as np
import pytest
import xarray as xr
from scipy.spatial.transform import Rotation

from remapgpu.errors import GridError, RemapError, TooLargeError
from remapgpu.grids import CubedSphere, Grid, QuadMesh, Quadrature, sphere, targets
from remapgpu.grids.kinds.gaussian import gaussian_grid
from remapgpu.grids.kinds.latlon import LatLon
from remapgpu.grids.kinds.native import NativeTarget
from remapgpu.grids.kinds.pixels import Healpix
from remapgpu.grids.kinds.polygons import Polygons
from remapgpu.grids.quadrature import NP4
from remapgpu.weights import methods
from remapgpu.weights.methods import CONSERVATIVE
from remapgpu.weights.model import ABSENT
from remapgpu.weights.recipe import Recipe
from tests.grids.meshes import refined
from tests.grids.polygons import REFERENCE_PAIRS, cells_of, curvilinear, like_era5, reference_grids, voronoi
from tests.support import ROOT, noise, relative_l2, y22

PG2 = Quadrature("cells", 2)

SOURCES = {
    "pg2": lambda: Grid.from_name("ne4pg2"),
    "whole panels": lambda: Grid(CubedSphere(1), Quadrature("cells", 1)),
    "np4": lambda: Grid.from_name("ne3np4:equiangular"),
    "gauss": lambda: Grid.from_name("ne2gl3:bilinear"),
    "refined": lambda: Grid(refined(4), PG2),
    "poles": lambda: like_era5(10),
    "repeated": lambda: LatLon.from_axes(np.arange(-85, 90, 10), np.arange(-180, 181, 12)),
    "voronoi": lambda: voronoi(200),
}
TARGETS = {
    "pg3": lambda: NativeTarget.of(Grid.from_name("ne3pg3")),
    "np4": lambda: NativeTarget.of(Grid.from_name("ne2np4:bilinear")),
    "elements": lambda: NativeTarget(Grid(CubedSphere(2), NP4, per_element=True), (24, 4, 4)),
    "refined": lambda: NativeTarget.of(Grid(refined(4), NP4)),
    "voronoi": lambda: NativeTarget.of(voronoi(90)),
    "healpix": lambda: Healpix(1, nested=False),
    "gaussian": lambda: gaussian_grid(4),
}


def as_target(grid):
    return grid.cells if isinstance(grid, LatLon) else NativeTarget.of(grid)


def matrix_of(source, target):
    CONSERVATIVE.check(source, target)
    return CONSERVATIVE.build(source, target, np.dtype("f8")).to_matrix()


def assert_conserves(source, target):
    """Column by column, which is to say for every field."""
    matrix = matrix_of(source, target)
    assert matrix.data.min() > 0
    np.testing.assert_allclose(matrix.sum(axis=1), 1, rtol=1e-14)
    np.testing.assert_allclose(target.areas().ravel() @ matrix, source.areas(), rtol=1e-12)
    return matrix


def rotated(mesh, angle):
    turn = Rotation.from_rotvec(angle * np.array([0.3, -0.5, 0.2]))
    return replace(mesh, vertices=np.ascontiguousarray(turn.apply(mesh.vertices)))


def polygons(*cells):
    """From lists of (lat, lon) corners."""
    corners = np.array(cells, float)
    return Polygons.from_bounds(*np.full((2, len(cells)), np.nan), corners[..., 0], corners[..., 1])


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("source", SOURCES)
def test_keeps_constants_integral_and_range(source, target):
    assert_conserves(SOURCES[source](), TARGETS[target]())


@pytest.mark.parametrize(("tool", "source", "target"), REFERENCE_PAIRS)
def test_equals_other_programs(tool, source, target):
    grids = reference_grids()
    with xr.open_dataset(ROOT / "tests/data/directions/answers.nc") as answers:
        expected = answers[f"{tool}_{source}_to_{target}"].values
    result = matrix_of(grids[source], as_target(grids[target])) @ noise(grids[source].size)
    np.testing.assert_allclose(result, expected, atol=1e-13, rtol=0)


@pytest.mark.parametrize("angle", [0, 1e-16, 1e-15, 1e-13, 1e-10, 1e-6, 1e-2])
def test_sides_and_corners_may_be_any_distance_apart(angle):
    for mesh in voronoi(60), cells_of(Grid.from_name("ne2pg2")):
        matrix = assert_conserves(mesh, NativeTarget.of(rotated(mesh, angle)))
        assert np.abs(matrix.diagonal() - 1).max() <= 10 * angle + 1e-14
        assert angle > 1e-16 or matrix.nnz == mesh.size


def test_nested_cells_share_nothing_across_their_sides():
    matrix = assert_conserves(
        Grid.from_name("ne8pg2:equiangular"), NativeTarget.of(Grid.from_name("ne2pg2:equiangular"))
    )
    assert (np.diff(matrix.indptr) == 16).all()


def test_small_cells_keep_their_digits():
    """Cells of 60 m."""
    fine = Polygons.from_bounds(*curvilinear(8, 8, step=1e-5))
    coarse = NativeTarget.of(rotated(Polygons.from_bounds(*curvilinear(4, 4, step=4e-5)), 1e-5))
    np.testing.assert_allclose(coarse.areas().ravel() @ matrix_of(fine, coarse), fine.areas(), rtol=1e-10)


def test_an_element_with_a_corner_that_is_a_little_past_straight():
    corners = np.array([[[1, 0, 0], [1, 0.2, 0], [1, 0, 0.2], [1, 0.1, 0.1 - 1e-6]]])
    source, target = Grid(QuadMesh.from_corners(corners), PG2), TARGETS["voronoi"]()
    np.testing.assert_allclose(target.areas() @ matrix_of(source, target), source.areas(), rtol=1e-12)


def test_cells_need_not_be_convex_or_counter_clockwise():
    hook = [(0, 0), (0, 30), (10, 30), (10, 10), (20, 10), (20, 30), (30, 30), (30, 0)]
    notch = [(10, 10), (20, 10), (20, 30), *[(10, 30)] * 5]
    whole = [(0, 0), (0, 30), (10, 30), (20, 30), (30, 30), *[(30, 0)] * 3]
    parts, both = polygons(hook, notch), polygons(whole)
    np.testing.assert_allclose(parts.areas().sum(), both.areas(), rtol=1e-14)
    np.testing.assert_allclose(matrix_of(both, NativeTarget.of(parts)).toarray(), 1, rtol=1e-14)
    for target in NativeTarget.of(both), targets.global_grid(7.5), Healpix(2):
        np.testing.assert_allclose(target.areas().ravel() @ matrix_of(parts, target), parts.areas(), rtol=1e-12)


def test_corners_may_be_listed_row_by_row():
    lat, lon, lat_corners, lon_corners = curvilinear()
    by_rows = Polygons.from_bounds(lat, lon, lat_corners[..., [0, 1, 3, 2]], lon_corners[..., [0, 1, 3, 2]])
    np.testing.assert_allclose(by_rows.areas(), Polygons.from_bounds(*curvilinear()).areas(), rtol=1e-13)


@pytest.mark.parametrize("source", ["pg2", "np4", "poles", "voronoi"])
def test_a_regional_target_gets_the_global_ones_means(source):
    source, region = SOURCES[source](), lambda lat, lon: (lat > 20) & (lon < 100)
    whole, part = voronoi(400), voronoi(400, region)
    expected = matrix_of(source, NativeTarget.of(whole))[region(whole.lat, whole.lon)]
    assert abs(matrix_of(source, NativeTarget.of(part)) - expected).max() < 1e-13


@pytest.mark.parametrize("target", ["pg3", "np4", "healpix", "gaussian"])
def test_what_a_regional_source_leaves_bare_is_missing(target):
    target, pg2 = TARGETS[target](), Grid.from_name("ne4pg2")
    held = pg2.coordinates()[0] > 10
    for source in (
        voronoi(200, lambda lat, lon: lat < 30),
        LatLon.from_axes(np.arange(-30, 50, 5), np.arange(-40, 41, 5)),
        replace(pg2, columns=np.where(held, np.cumsum(held) - 1, -1).astype("int32")),
    ):
        weights = CONSERVATIVE.build(source, target, np.dtype("f8"))
        assert weights.columns.min() == ABSENT
        np.testing.assert_allclose(np.add.reduceat(weights.values, weights.value_starts()[:-1]), 1, rtol=1e-13)
        np.testing.assert_allclose(target.areas().ravel() @ weights.to_matrix(), source.areas(), rtol=1e-12)


def test_a_target_that_misses_the_source_is_all_missing():
    source = Polygons.from_bounds(*curvilinear())
    target = NativeTarget.of(Polygons.from_bounds(*curvilinear(centre=(-50, 100))))
    assert (CONSERVATIVE.build(source, target, np.dtype("f8")).columns == ABSENT).all()


@pytest.mark.parametrize("rule", [("gll", 2), ("gll", 3), ("gll", 4), ("gll", 8), ("gauss", 2), ("gauss", 8)])
def test_nodes_of_large_or_distorted_elements_keep_the_models_areas(rule):
    """Each element of a cube is cut into five, as where a mesh is refined. Some corners are nearly straight."""
    outer = CubedSphere(2).positions(np.array([-1.0, 1.0])).reshape(-1, 4, 3)
    shares = np.random.default_rng(0).choice([0.01, 0.3, 0.9], (len(outer), 1, 1))
    inner = sphere.normalised(outer + shares * (outer.mean(axis=1, keepdims=True) - outer))
    rims = [np.concatenate([outer[:, side], inner[:, side]], axis=1) for side in ([0, 1], [1, 3], [3, 2], [2, 0])]
    for mesh in QuadMesh.from_corners(np.concatenate([inner, *rims])), CubedSphere(1), CubedSphere(1, "equiangular"):
        assert_conserves(SOURCES["pg2"](), NativeTarget.of(Grid(mesh, Quadrature(*rule))))


def test_means_on_nodes_converge():
    errors = []
    for ne in 4, 8:
        source, target = like_era5(6 / ne), NativeTarget.of(Grid(CubedSphere(ne), NP4))
        result = matrix_of(source, target) @ y22(*source.coordinates())
        errors.append(relative_l2(result, y22(*target.coordinates()), target.areas()))
    assert errors[1] < errors[0] / 2


@pytest.mark.parametrize("level", [0, 2])
def test_healpix_means_are_over_the_true_pixels(level):
    """Against the share of each pixel's descendants whose centres lie in each source cell."""
    source, fine = Grid(CubedSphere(3), Quadrature("cells", 1)), 7
    centres = np.stack(healpix.pix2vec(2**fine, np.arange(12 * 4**fine), nest=True), axis=-1)
    values = noise(source.size)
    sampled = values[source.mesh.locate(centres).element].reshape(12 * 4**level, -1).mean(axis=1)
    assert np.abs(assert_conserves(source, Healpix(level)) @ values - sampled).max() < 0.01 * 2**level


def test_healpix_means_of_a_smooth_field():
    source, target = like_era5(0.5), Healpix(2)
    lon, lat = healpix.pix2ang(128, np.arange(12 * 128**2), nest=True, lonlat=True)
    exact = y22(lat, lon).reshape(192, -1).mean(axis=1)
    np.testing.assert_allclose(matrix_of(source, target) @ y22(*source.coordinates()), exact, atol=1e-4)


def test_healpix_pixels_that_are_not_subdivided_have_exactly_equal_areas():
    assert_conserves(Grid.from_name("ne16pg2"), Healpix(6))


def test_ring_order_is_nested_order_renumbered():
    source = SOURCES["pg2"]()
    ring, nested = matrix_of(source, Healpix(1, nested=False)), matrix_of(source, Healpix(1))
    assert abs(ring[healpix.nest2ring(2, np.arange(48))] - nested).max() < 1e-14
    np.testing.assert_allclose(Healpix(1).positions(), sphere.to_vectors(*Healpix(1).coordinates()), atol=1e-15)


@pytest.mark.parametrize("rows", [1, 4, 128, 1280])
def test_gaussian_rows_have_the_quadratures_weights(rows):
    grid = gaussian_grid(rows)
    sines, weights = np.sin(np.radians(grid.lat)), grid.latitude_weights()
    assert grid.shape == (2 * rows, 4 * rows) and grid.lon[0] == 0
    for power in (0, 2, 4 * rows - 2):
        np.testing.assert_allclose(weights @ sines**power, 2 / (power + 1), rtol=1e-13 * rows * rows)


@pytest.mark.parametrize("method", ["bounded", "spectral", "bilinear", "nearest", "conservative"])
def test_the_same_grid_keeps_its_values_in_any_order(method):
    grid = Grid(CubedSphere(2), NP4)
    order = np.random.default_rng(0).permutation(grid.size).astype("int32")
    recipe = Recipe(grid, NativeTarget.of(replace(grid, columns=order)), methods.METHODS[method])
    values = noise(grid.size)
    np.testing.assert_array_equal((recipe.build(np.dtype("f8")).to_matrix() @ values)[order], values)


def test_the_same_lat_lon_grid_keeps_its_values_in_either_convention():
    source = like_era5(7.2)
    target = targets.rectilinear(source.cells.lat[::-1].astype("f4"), np.arange(-180, 180, 7.2).astype("f4"))
    values = noise(*source.shape)
    result = Recipe(source, target, CONSERVATIVE).build(np.dtype("f8")).to_matrix() @ values.ravel()
    np.testing.assert_array_equal(result.reshape(target.shape), np.roll(values[::-1], 25, axis=1))


SQUARE = [(0, 0), (0, 10), (10, 10), (10, 0)]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([SQUARE, [(5, 5), (5, 15), (15, 15), (15, 5)]], "cells overlap: cell 0 .* and cell 1 .* share 25"),
        ([SQUARE] * 20_000, "cells overlap"),
        ([SQUARE, [(20, 20)] * 4], "1 of the target's 2 cells have no area, the first being cell 1"),
        ([SQUARE, [(0, 20), (0, 30), (0, 40), (0, 25)]], "have no area"),
        ([[(20, 20)] * 4], "None of the mesh's 1 cells has any area"),
        ([[(1, 0), (1, 90), (1, 180), (1, 270)]], "hemisphere"),
    ],
)
def test_bad_cells_are_refused(cells, message):
    with pytest.raises(GridError, match=message):
        CONSERVATIVE.check(SOURCES["pg2"](), NativeTarget.of(polygons(*cells)))


def test_corners_in_single_precision_are_no_overlap():
    lat, lon, lat_corners, lon_corners = curvilinear(step=1e-3)
    shaken = (each + 8e-6 * np.sign(noise(*each.shape)) for each in (lat_corners, lon_corners))
    matrix = matrix_of(SOURCES["pg2"](), NativeTarget.of(Polygons.from_bounds(lat, lon, *shaken)))
    np.testing.assert_allclose(matrix.sum(axis=1), 1)


def test_limits():
    with pytest.raises(TooLargeError, match=r"limit is 13. For nside 256, pass 'healpix:8'"):
        Healpix(256)
    with pytest.raises(RemapError, match="1 to 8,000 latitudes"):
        gaussian_grid(10**6)
