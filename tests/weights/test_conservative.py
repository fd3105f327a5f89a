from dataclasses import replace

import numpy as np
import pytest
import xarray as xr
from scipy.integrate import quad
from scipy.spatial.transform import Rotation

import remapgpu
from remapgpu.grids import sphere, targets
from remapgpu.grids.areas import column_areas
from remapgpu.grids.grid import Grid
from remapgpu.grids.meshes.cube import CubedSphere
from remapgpu.grids.meshes.quadmesh import QuadMesh
from remapgpu.grids.quadrature import Quadrature
from remapgpu.weights.overlaps.means import conservative
from tests.support import cube, noise, on_grid, relative_l2, shared_file, y16_32, y22

RULES = [("gll", 2), ("gll", 4), ("gll", 8), ("gauss", 4), ("cells", 1), ("cells", 2), ("cells", 3)]


def matrix_of(grid, target):
    return conservative(grid, target, np.dtype("f8")).to_matrix()


def assert_conserves(grid, target, tolerance=1e-12):
    """Column by column, which is to say for every field."""
    matrix = matrix_of(grid, target)
    assert matrix.data.min() > 0
    np.testing.assert_allclose(matrix.sum(axis=1), 1, rtol=1e-14)
    np.testing.assert_allclose(target.areas().ravel() @ matrix, column_areas(grid), rtol=tolerance, atol=1e-16)


def corners_of(mesh):
    return mesh.positions(np.array([-1.0, 1.0])).reshape(-1, 4, 3)


def cell_means(function, target):
    points, weights = np.polynomial.legendre.leggauss(5)
    lat, lon = (b.mean(axis=1)[:, None] + np.diff(b) / 2 * points for b in (target.lat_bounds, target.lon_bounds))
    across = weights * np.cos(np.radians(lat))
    values = function(lat[:, :, None, None], lon)
    return np.einsum("aibj,ai,j->ab", values, across / across.sum(axis=1, keepdims=True), weights / 2)


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("mesh", [CubedSphere(1), CubedSphere(4), CubedSphere(5, "equiangular")], ids=repr)
@pytest.mark.parametrize("shape", [(1, 1), (7, 13), (36, 72)])
def test_keeps_constants_integral_and_range(rule, mesh, shape):
    assert_conserves(Grid(mesh, Quadrature(*rule)), targets.global_grid(shape))


@pytest.mark.parametrize("tilt", [0, 1e-16, 1e-15, 1e-13, 1e-10, 1e-7, 1e-3, 0.7])
@pytest.mark.parametrize("axis", [(1, 0, 0), (1, 1, 0), (0, 0, 1), (0.3, -0.5, 0.2)])
def test_a_corner_or_a_side_may_pass_any_distance_from_the_pole(tilt, axis):
    corners = Rotation.from_rotvec(tilt * np.array(axis)).apply(corners_of(CubedSphere(2)).reshape(-1, 3))
    mesh = QuadMesh.from_corners(corners.reshape(-1, 4, 3))
    for rule in ("cells", 1), ("gll", 4):
        assert_conserves(Grid(mesh, Quadrature(*rule)), targets.global_grid(15))


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("resolution", [5, 60])
def test_distorted_elements(rule, resolution):
    """Each element of a cube is cut into five, as where a mesh is refined. Some corners are nearly straight."""
    outer = corners_of(CubedSphere(2))
    shares = np.random.default_rng(0).choice([0.01, 0.3, 0.9], (len(outer), 1, 1))
    inner = sphere.normalised(outer + shares * (outer.mean(axis=1, keepdims=True) - outer))
    rims = [np.concatenate([outer[:, side], inner[:, side]], axis=1) for side in ([0, 1], [1, 3], [3, 2], [2, 0])]
    mesh = QuadMesh.from_corners(np.concatenate([inner, *rims]))
    assert_conserves(Grid(mesh, Quadrature(*rule)), targets.global_grid(resolution), tolerance=1e-11)


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("resolution", [1, 90])
def test_a_straight_corner_has_a_node_of_no_area(rule, resolution):
    triangle = np.array([[[1, 0, 0], [1, 0.2, 0], [1, 0, 0.2], [1, 0.1, 0.1]]])
    grid, target = Grid(QuadMesh.from_corners(triangle), Quadrature(*rule)), targets.global_grid(resolution)
    matrix = matrix_of(grid, target)
    assert matrix.data.min() > 0
    np.testing.assert_allclose(target.areas().ravel() @ matrix, column_areas(grid), rtol=0, atol=1e-16)


@pytest.mark.parametrize("rule", [("gll", 4), ("cells", 2)])
def test_a_real_refined_mesh(rule):
    with xr.open_dataset(shared_file("models/mountain_10_x2.g")) as file:
        corners = file["coord"].values.T[file["connect1"].values[:, [0, 1, 3, 2]] - 1]
    assert_conserves(Grid(QuadMesh.from_corners(corners), Quadrature(*rule)), targets.global_grid(2))


def test_cells_have_true_latitude_circles_for_edges():
    """The north panel of a cube begins where tan(lat) = cos(lon), between 45W and 45E."""
    target = targets.rectilinear([40], [10], [37, 44], [-20, 40])
    south, north = np.radians([37, 44])

    def height(lon):
        return np.sin(north) - np.sin(np.clip(np.arctan(np.cos(lon)), south, north))

    kink = np.arccos(np.tan(north))
    area = quad(height, *np.radians([-20, 40]), points=[-kink, kink], epsabs=1e-15)[0]
    shares = matrix_of(Grid(CubedSphere(1), Quadrature("cells", 1)), target).toarray()[0]
    share = area / target.areas().item()
    np.testing.assert_allclose(shares, [1 - share, 0, 0, 0, 0, share], atol=1e-14)


def test_more_accurate_than_tempest_mono():
    grid, target = cube(30), targets.global_grid(1)
    matrix = matrix_of(grid, target)
    for function, tempest in (y22, 9.78e-4), (y16_32, 4.6e-3):
        result = (matrix @ function(*grid.coordinates())).reshape(target.shape)
        assert relative_l2(result, cell_means(function, target), target.areas()) < tempest


AXES = {
    "descending": (np.arange(85, -90, -10), np.arange(355, 0, -10)),
    "from the date line": (np.arange(-85, 90, 10), np.arange(-175, 180, 10)),
    "two turns on": (np.arange(-85, 90, 10), np.arange(725, 1080, 10)),
    "a region on the seam": (np.arange(25, 70, 10), np.array([335, 345, 355, 5, 15])),
    "a polar cap": (np.array([-85, -75]), np.arange(95, 200, 10)),
}


@pytest.mark.parametrize("axes", AXES.values(), ids=AXES)
def test_a_cell_is_the_same_in_any_grid(axes):
    grid, (lat, lon) = cube(6), axes
    values = noise(grid.size)
    whole = (matrix_of(grid, targets.global_grid(10)) @ values).reshape(18, 36)
    result = matrix_of(grid, targets.rectilinear(lat, lon)) @ values
    np.testing.assert_allclose(result, whole[np.ix_((lat + 90) // 10, lon % 360 // 10)].ravel(), atol=1e-13)


@pytest.mark.parametrize(
    "lat, lon",
    [
        (np.linspace(-90, 90, 13), np.arange(0, 360, 15)),
        (np.linspace(-90, 90, 13), np.linspace(-180, 180, 25)),
        (np.degrees(np.arcsin(np.polynomial.legendre.leggauss(16)[0])), np.arange(32) * 11.25),
    ],
    ids=["half cells at the poles", "a repeated meridian", "Gaussian"],
)
def test_usual_global_grids(lat, lon):
    edges = np.concatenate([[-90], (lat[1:] + lat[:-1]) / 2, [90]])
    assert_conserves(cube(4), targets.rectilinear(lat, lon, edges))


def test_given_bounds_may_leave_gaps_and_overlap():
    grid = Grid(CubedSphere(4), Quadrature("cells", 2))
    data = on_grid(grid, f=("ncol", noise(grid.size)))
    rows, columns = [(-90, -60), (-70, 10), (40, 50)], [(-20, 20), (0, 100), (0, 360)]
    target = xr.Dataset(
        {"lat_bnds": (("lat", "b"), rows), "lon_bnds": (("lon", "b"), columns)},
        {"lat": np.mean(rows, axis=1), "lon": np.mean(columns, axis=1)},
    )
    fine = data.remap.to_grid(10, method="conservative")
    expected = [
        [
            fine.f.weighted(
                fine.area * (abs(fine.lat - (s + n) / 2) < (n - s) / 2) * ((fine.lon - w) % 360 < e - w)
            ).mean()
            for w, e in columns
        ]
        for s, n in rows
    ]
    np.testing.assert_allclose(data.remap.to_grid(target, method="conservative").f, expected, atol=1e-14)


def test_tiny_cells_keep_constants():
    lat, lon = 30 + np.arange(3) * 1e-5, 70 + np.arange(3) * 1e-5
    remapper = remapgpu.Remapper(cube(4), lat=lat, lon=lon, method="conservative")
    np.testing.assert_array_equal(remapper.apply(np.full(866, 3.0)), np.full((3, 3), 3.0))


@pytest.mark.parametrize("rule", [("gll", 4), ("cells", 2)])
@pytest.mark.parametrize("min_valid", [0, 0.5, 1])
def test_a_region_is_the_globe_with_the_rest_missing(rule, min_valid):
    whole = Grid(CubedSphere(4), Quadrature(*rule))
    inside = whole.positions() @ [0.6, 0, 0.8] > 0.5
    region = replace(whole, columns=np.where(inside, np.cumsum(inside) - 1, -1).astype(np.int32))
    values, options = noise(whole.size), {"method": "conservative", "min_valid": min_valid}
    expected = remapgpu.Remapper(whole, 10, **options).apply(np.where(inside, values, np.nan))
    assert 0 < np.isnan(expected).mean() < 1
    np.testing.assert_allclose(remapgpu.Remapper(region, 10, **options).apply(values[inside]), expected, atol=1e-13)
    far = remapgpu.Remapper(region, lat=[-60, -50], lon=[170, 180], **options)
    assert np.isnan(far.apply(values[inside])).all()


def test_the_order_and_the_copies_of_nodes_change_nothing():
    grid, target = cube(3), targets.global_grid(20)
    values, order = noise(grid.size), np.random.default_rng(0).permutation(grid.size).astype(np.int32)
    expected = matrix_of(grid, target) @ values
    shuffled = matrix_of(replace(grid, columns=order), target) @ values[order.argsort()]
    copied = matrix_of(replace(grid, per_element=True), target) @ values[grid.table().ravel()]
    np.testing.assert_allclose([shuffled, copied], [expected, expected], atol=1e-14)


def test_single_precision_stays_in_range():
    fraction = (noise(866) > -1).astype("f4")
    result = remapgpu.Remapper(cube(4), 5, method="conservative").apply(fraction)
    assert result.dtype == np.float32 and result.min() >= 0 and result.max() == 1


@pytest.mark.parametrize(
    "name, field",
    [("ihesp14.TS.12mon.nc", "TS"), ("ClimSim_low-res_grid-info.nc", "PS")],
)
def test_real_global_means(name, field):
    with xr.open_dataset(shared_file(f"models/{name}"), decode_times=False) as file:
        data = file[[field, "lat", "lon", "area"]].astype("f8")
        result = data.remap.to_grid(method="conservative")
        means = [each[field].weighted(each["area"]).mean(each["area"].dims) for each in (result, data)]
    np.testing.assert_allclose(*means, rtol=1e-9)


def test_an_undeclared_fill_stays_out_of_the_means():
    source = shared_file("models/ClimSim_low-res_grid-info.nc")
    with xr.open_dataset(shared_file("models/E3SM-MMF.mli.0010-01-01-00000.nc")) as file:
        snow = file["cam_in_SNOWHICE"].load()
    assert snow.max() > 1e29
    result = snow.remap.to_grid(source=source)
    xr.testing.assert_identical(result, snow.where(snow < 1e29).remap.to_grid(source=source))
    assert result.attrs["remap_method"] == "conservative_smooth" and 0 < result.max() < 1


def test_points_are_refused_before_anything_is_computed():
    data = on_grid(cube(2), f=("ncol", noise(218))).chunk()
    with pytest.raises(remapgpu.RemapError, match="has no cells"):
        data.remap.to_points(lat=[0, 1], lon=[0, 1], method="conservative")
    with pytest.raises(remapgpu.RemapError, match="has no cells"):
        data.remap.to_grid(lat=[0], lon=[0, 1], method="conservative")


def test_bounds_that_all_overlap_are_refused_quickly():
    edges = np.linspace(0, 80, 1000)
    bounds = np.stack([-edges, edges + 1], axis=-1)
    with pytest.raises(remapgpu.TooLargeError, match="Check the bounds"):
        matrix_of(cube(2), targets.rectilinear(edges, edges, bounds, bounds))


def test_vertices_may_lie_a_rounding_error_to_either_side_of_a_meridian():
    corners = corners_of(CubedSphere(4))
    corners = corners + np.random.default_rng(0).normal(0, 3e-17, corners.shape)
    assert_conserves(Grid(QuadMesh.from_corners(corners), Quadrature("cells", 2)), targets.global_grid(10))
