import subprocess
import sys

import numpy as np
import pytest

from remapgpu import GridError
from remapgpu.grids import CubedSphere, Grid, Plane, QuadMesh, Quadrature
from remapgpu.grids.meshes import cube
from tests.grids.meshes import ENDS, refined, scattered, subdivided
from tests.support import ROOT

SPHERES = [*cube.variants(3), CubedSphere(1), refined(), subdivided(refined(), 3)]


@pytest.mark.parametrize("mesh", [*SPHERES, Plane([0, 1, 3, 7], [-2, 0, 0.5])], ids=repr)
def test_locate_inverts_positions(mesh):
    reference = np.array([-0.999, -0.3, 0.6, 0.999])
    element, xi, eta = mesh.locate(mesh.positions(reference).reshape(-1, 3))
    expected = np.meshgrid(np.arange(mesh.n_elements), reference, reference, indexing="ij")
    np.testing.assert_array_equal(element, expected[0].ravel())
    np.testing.assert_allclose([eta, xi], [expected[1].ravel(), expected[2].ravel()], atol=1e-12)


@pytest.mark.parametrize("mesh", SPHERES, ids=repr)
def test_no_point_falls_between_elements(mesh):
    on_edges = mesh.positions(np.array([-1, 0.2, 1])).reshape(-1, 3)
    element, xi, eta = mesh.locate(np.vstack([on_edges, scattered()]))
    assert element.min() >= 0
    assert max(np.abs(xi).max(), np.abs(eta).max()) < 1 + 1e-12


@pytest.mark.parametrize("mesh", SPHERES, ids=repr)
def test_jacobians_integrate_to_the_sphere(mesh):
    points, weights = np.polynomial.legendre.leggauss(20)
    assert (mesh.jacobians(points) * np.outer(weights, weights)).sum() == pytest.approx(4 * np.pi, rel=1e-12)


@pytest.mark.parametrize("mesh", SPHERES, ids=repr)
def test_twins_join_the_same_two_points(mesh):
    midpoints = mesh.positions(np.array([-1.0, 0, 1]))[:, [0, 1, 2, 1], [1, 2, 1, 0]].reshape(-1, 3)
    twins = mesh.twins().ravel()
    assert (twins != np.arange(len(twins))).all()
    np.testing.assert_allclose(midpoints[twins], midpoints, atol=1e-14)


def test_equidistant_corners_are_evenly_spaced_on_the_cube():
    corners = CubedSphere(4, spacing="equidistant").positions(ENDS, slice(4))[:, 0, 0]
    np.testing.assert_allclose(corners[:, 1] / corners[:, 0], [-1, -0.5, 0, 0.5], atol=1e-15)


def test_corners_in_single_precision_merge():
    mesh = QuadMesh.from_corners(refined().corners().astype(np.float32) * 6.371e6)
    assert mesh.is_closed and len(mesh.vertices) == mesh.n_elements + 2
    assert set(np.bincount(mesh.elements.ravel())) == {3, 4, 5, 6}


def test_an_open_mesh_holds_only_its_own_points():
    whole, points = CubedSphere(3), scattered()
    panel = QuadMesh.from_corners(whole.positions(ENDS, slice(9)).reshape(-1, 4, 3))
    element = whole.locate(points[:-1]).element
    np.testing.assert_array_equal(panel.locate(points[:-1]).element, np.where(element < 9, element, -1))
    assert Grid(panel, Quadrature("gll", 4)).size == 10 * 10


@pytest.mark.parametrize("order", [[0, 1, 3, 2], [0, 2, 1, 3]], ids=["bow tie", "clockwise"])
def test_misordered_corners_are_refused(order):
    with pytest.raises(GridError, match="convex and counter-clockwise"):
        QuadMesh.from_corners(refined().corners()[:, order])


@pytest.mark.parametrize(
    "build",
    [
        lambda: CubedSphere(0),
        lambda: CubedSphere(2.5),
        lambda: CubedSphere(4, "conformal"),
        lambda: Quadrature("gll", 1),
        lambda: Quadrature("gauss", 9),
        lambda: Plane([2, 1]),
        lambda: Plane([0, 1], periodic="y"),
        lambda: Grid(Plane([0, 1]), Quadrature("cells", 2)),
        lambda: QuadMesh.from_corners(np.ones((3, 3, 3))),
        lambda: Grid.from_name("ne99999999np4:bilinear"),
        lambda: Grid.from_name("ne30"),
        lambda: Grid.from_name("ne30np4"),
    ],
)
def test_impossible_grids_are_refused(build):
    with pytest.raises(GridError):
        build()


@pytest.mark.parametrize(
    ("name", "full_name", "size", "rows"),
    [
        ("ne30pg2", "ne30pg2:bilinear", 21600, 180),
        ("NE30np4.pg2", "ne30pg2:bilinear", 21600, 180),
        ("ne120pg3", "ne120pg3:equiangular", 777600, 720),
        ("ne30np4:intrinsic", "ne30np4:equiangular", 48602, 180),
        ("ne8gl3:equidistant:equiangular", "ne8gl3:equidistant:intrinsic", 3456, 48),
    ],
)
def test_names(name, full_name, size, rows):
    grid = Grid.from_name(name)
    assert (grid.name, grid.size, grid.default_shape) == (full_name, size, (rows, 2 * rows))
    assert Grid.from_name(grid.name).token == grid.token


def test_the_classes_are_offered_without_importing_numba():
    script = (
        "import sys, remapgpu.grids; assert 'numba' not in sys.modules;"
        "print([getattr(remapgpu.grids, name).__name__ for name in remapgpu.grids.__all__])"
    )
    printed = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True, check=True)
    assert printed.stdout.strip() == "['CubedSphere', 'Grid', 'Plane', 'QuadMesh', 'Quadrature']"
