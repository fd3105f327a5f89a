"""Point values on every kind of node, against mathematics."""

import numpy as np
import pytest

from remapgpu import RemapError, Remapper
from remapgpu.grids import CubedSphere, Grid, Plane, Quadrature, sphere, targets
from remapgpu.grids.meshes import cube
from remapgpu.grids.quadrature import NP4
from remapgpu.weights.methods import METHODS
from tests.grids.meshes import refined, scattered, subdivided
from tests.support import noise, relative_l2, y22

POINTS = scattered()
GL3 = Quadrature("gauss", 3)


def matrix(method, grid, points=POINTS):
    return METHODS[method].build(grid, targets.points(*sphere.to_degrees(points)), np.dtype(float)).to_matrix()


def at_points(method, grid, values):
    lat, lon = sphere.to_degrees(POINTS)
    return Remapper.for_points(grid, lat=lat, lon=lon, method=method, backend="cpu").apply(values)


def error(method, grid):
    return relative_l2(matrix(method, grid) @ y22(*grid.coordinates()), y22(*sphere.to_degrees(POINTS)))


@pytest.mark.parametrize("rule", [NP4, GL3, Quadrature("gauss", 1)], ids=repr)
@pytest.mark.parametrize("mesh", [*cube.variants(3), refined()], ids=repr)
def test_spectral_reproduces_each_elements_own_polynomial(mesh, rule):
    coefficients = noise(mesh.n_elements, rule.count, rule.count)
    powers = np.vander(rule.points, increasing=True)
    element, xi, eta = mesh.locate(POINTS[:-3])
    along_xi, along_eta = (np.vander(each, rule.count, increasing=True) for each in (xi, eta))
    result = (
        matrix("spectral", Grid(mesh, rule, per_element=True), POINTS[:-3]) @ (powers @ coefficients @ powers.T).ravel()
    )
    np.testing.assert_allclose(
        result, np.einsum("nj,nji,ni->n", along_eta, coefficients[element], along_xi), atol=1e-12
    )


@pytest.mark.parametrize(
    ("method", "nodes", "order"),
    [
        ("spectral", "np4", 4),
        ("spectral", "gl3", 3),
        ("bilinear", "np4", 2),
        ("bilinear", "pg2", 2),
        ("bilinear", "gl1", 2),
    ],
)
@pytest.mark.parametrize("element_map", ["bilinear", "equiangular"])
def test_order_of_convergence(method, nodes, order, element_map):
    coarse, fine = (error(method, Grid.from_name(f"ne{ne}{nodes}:{element_map}")) for ne in (8, 16))
    assert np.log2(coarse / fine) > order - 0.2


def test_bounded_on_lobatto_nodes_clips_to_the_element():
    grid = Grid(refined(), NP4)
    values = noise(grid.size)
    own = values[grid.table()[grid.mesh.locate(POINTS).element]]
    spectral = matrix("spectral", grid) @ values
    expected = spectral.clip(own.min(axis=1), own.max(axis=1))
    assert (expected != spectral).any()
    np.testing.assert_allclose(at_points("bounded", grid, values)[:-3], expected[:-3], atol=1e-13)


def test_bounded_on_gauss_nodes_takes_the_neighbours_range_too():
    grid = Grid(CubedSphere(3), GL3)
    values, corners = noise(grid.size), grid.mesh.corner_ids()
    shared_corners = (corners[:, None, :, None] == corners[None, :, None, :]).sum(axis=(2, 3))
    near = np.repeat(shared_corners >= 2, 9, axis=1)[grid.mesh.locate(POINTS).element]
    spectral = matrix("spectral", grid) @ values
    expected = spectral.clip(np.where(near, values, np.inf).min(axis=1), np.where(near, values, -np.inf).max(axis=1))
    assert (expected != spectral).any()
    np.testing.assert_allclose(at_points("bounded", grid, values)[:-3], expected[:-3], atol=1e-13)


def test_bounded_on_gauss_nodes_keeps_the_range_beside_missing_data():
    grid = Grid(CubedSphere(3), GL3)
    values = np.where(noise(grid.size, seed=1) > 1.5, np.nan, noise(grid.size) > 0)
    result = at_points("bounded", grid, values)
    assert np.isfinite(result).mean() > 0.9
    assert (np.nanmin(result), np.nanmax(result)) == (0, 1)


@pytest.mark.parametrize("periodic", ["", "x"])
def test_bounded_looks_across_a_periodic_edge(periodic):
    grid = Grid(Plane([0, 1, 2, 3], [0, 1], periodic), GL3)
    x = grid.coordinates()[1]
    result = Remapper.for_points(grid, x=[0], y=[0.5], method="bounded").apply(np.where(x < 2, x, -1))
    assert result == pytest.approx(0 if periodic else x.min(), abs=1e-14)


CELLS = [
    Grid.from_name("ne3pg2"),
    Grid.from_name("ne2pg3"),
    Grid.from_name("ne1pg4:bilinear"),
    Grid(refined(), Quadrature("cells", 2)),
    Grid(subdivided(refined(), 2), Quadrature("cells", 3)),
]


@pytest.mark.parametrize("grid", CELLS, ids=repr)
def test_cells_weights_are_convex_and_point_at_the_target(grid):
    points = np.vstack([POINTS, grid.mesh.positions(grid.quadrature.cell_edges).reshape(-1, 3)])
    weights = matrix("bilinear", grid, points)
    assert weights.min() >= 0
    np.testing.assert_allclose(weights.sum(axis=1), 1, atol=1e-15)
    np.testing.assert_allclose(sphere.normalised(weights @ grid.positions()), points, atol=1e-13)


@pytest.mark.parametrize("grid", CELLS, ids=repr)
def test_cells_keep_their_values_at_their_centres(grid):
    values = noise(grid.size)
    np.testing.assert_allclose(matrix("bilinear", grid, grid.positions()) @ values, values, atol=1e-12)


@pytest.mark.parametrize("grid", CELLS, ids=repr)
def test_cells_are_continuous_across_every_edge_and_corner(grid):
    """Noise could jump only where the cell changes, or on a line between two centres."""
    centres = grid.positions()
    first, second = np.nonzero(np.triu(centres @ centres.T > np.cos(np.radians(1.6 * grid.spacing)), 1))
    on_edges = grid.mesh.positions(np.linspace(-1, 1, 3 * grid.quadrature.count + 1)).reshape(-1, 3)
    points = sphere.normalised(np.vstack([on_edges, 0.3 * centres[first] + 0.7 * centres[second]]))
    step, values = 1e-9 * noise(*points.shape), noise(grid.size)
    before, on, after = (matrix("bilinear", grid, sphere.normalised(points + k * step)) @ values for k in (-1, 0, 1))
    assert max(np.abs(on - before).max(), np.abs(after - on).max()) < 1e-5


@pytest.mark.parametrize("method", ["spectral", "bounded"])
def test_cells_have_no_polynomial(method):
    with pytest.raises(RemapError, match=r"means over cells.*'conservative', 'bilinear'"):
        METHODS[method].check(CELLS[0], targets.global_grid(30))


@pytest.mark.parametrize("grid", [Grid(refined(), NP4), Grid(CubedSphere(3), GL3), CELLS[0], CELLS[3]], ids=repr)
def test_nearest_is_the_nearest_of_all_columns(grid):
    closeness = POINTS @ grid.positions().T
    picked = matrix("nearest", grid).indices
    np.testing.assert_allclose(closeness[np.arange(len(POINTS)), picked], closeness.max(axis=1), atol=1e-15)


def test_nearest_takes_the_copy_in_the_targets_own_element():
    grid = Grid(refined(), NP4, per_element=True)
    points = POINTS[:-3]
    closeness, element = points @ grid.positions().T, grid.mesh.locate(points).element
    picked, rows = matrix("nearest", grid, points).indices, np.arange(len(points))
    np.testing.assert_allclose(closeness[rows, picked], closeness.max(axis=1), atol=1e-15)
    has_copy = closeness[rows[:, None], grid.table()[element]].max(axis=1) > closeness.max(axis=1) - 1e-14
    np.testing.assert_array_equal(picked[has_copy] // 16, element[has_copy])
