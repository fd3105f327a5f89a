"""What `conservative_smooth` promises, checked against exact cell means."""

from dataclasses import replace

import numpy as np
import pytest
import xarray as xr
from scipy.integrate import dblquad
from scipy.spatial.transform import Rotation

import remapgpu
from remapgpu.engines import dispatch
from remapgpu.grids import CubedSphere, Grid, QuadMesh, areas, sphere, targets
from remapgpu.grids.quadrature import Quadrature
from remapgpu.weights.conservative import overlap
from remapgpu.weights.conservative.graticule import Graticule
from remapgpu.weights.methods import CONSERVATIVE, CONSERVATIVE_SMOOTH
from remapgpu.weights.recipe import Recipe
from remapgpu.weights.smooth import boxes, moments
from remapgpu.weights.smooth.build import cells_of, in_boxes
from remapgpu.weights.smooth.shapes import Shapes
from tests.grids.meshes import ENDS, refined, subdivided
from tests.support import noise, relative_l2, shared_file, y16_32, y22

RULES = [("cells", 2), ("cells", 3), ("cells", 4), ("gll", 2), ("gll", 4), ("gll", 8), ("gauss", 1), ("gauss", 4)]
GAUSS, GAUSS_WEIGHTS = np.polynomial.legendre.leggauss(4)


def vortex(lat, lon):
    """Nair and Machenhauer's stationary vortex at t = 6, about a pole 0.6 radians north."""
    lat, lon = np.radians(lat), np.radians(lon)
    x, y, z = np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)
    height, angle = z * np.sin(0.6) + x * np.cos(0.6), np.arctan2(y, x * np.sin(0.6) - z * np.cos(0.6))
    radius = np.maximum(3 * np.sqrt(np.maximum(1 - height**2, 0)), 1e-12)
    turning = 1.5 * np.sqrt(3) * np.tanh(radius) / np.cosh(radius) ** 2 / radius
    return 1 - np.tanh(radius / 5 * np.sin(angle - 6 * turning))


def on_source(function, grid):
    """Exact means over cells, or values at nodes."""
    if not grid.holds_means:
        return function(*grid.coordinates())
    count = grid.quadrature.count
    reference = ((np.arange(count)[:, None] + (GAUSS + 1) / 2) * 2 / count - 1).ravel()
    weights = grid.mesh.jacobians(reference) * np.outer(*[np.tile(GAUSS_WEIGHTS, count)] * 2)
    values = function(*sphere.to_degrees(grid.mesh.positions(reference)))
    integrals, weights = (each.reshape(-1, count, 4, count, 4).sum(axis=(2, 4)) for each in (values * weights, weights))
    return (integrals / weights).ravel()


def on_target(function, target):
    lat, lon = (b.mean(axis=1)[:, None] + np.diff(b) / 2 * GAUSS for b in (target.lat_bounds, target.lon_bounds))
    across = GAUSS_WEIGHTS * np.cos(np.radians(lat))
    values = function(lat[:, :, None, None], lon) + 0 * lon
    return np.einsum("aibj,ai,j->ab", values, across / across.sum(axis=1, keepdims=True), GAUSS_WEIGHTS / 2)


def remap(grid, target, *rows, method=CONSERVATIVE_SMOOTH, min_valid=0.5):
    """Eight rows of doubles at a time, so that these tests need no kernel that the engines' tests haven't compiled."""
    job = dispatch.Job(np.resize(np.array(rows), (8, grid.size)), 1)
    return dispatch.remap(Recipe(grid, target, method), [job], "cpu", min_valid)[0][: len(rows)]


def errors(grid, target, functions, method=CONSERVATIVE_SMOOTH):
    results = remap(grid, target, *(on_source(each, grid) for each in functions), method=method)
    return np.array(
        [
            relative_l2(got, on_target(each, target), target.areas())
            for got, each in zip(results, functions, strict=True)
        ]
    )


def assert_keeps_its_promises(grid, target, tolerance=1e-12):
    wave = np.sin(5 * grid.positions() @ [0.6, 0.48, 0.64])
    rows = np.array(
        [np.full(grid.size, 0.1), 3 + noise(grid.size), np.maximum(noise(grid.size), 0) ** 4, 2 + wave, wave > 0]
    )
    results = remap(grid, target, *rows)
    assert (results[0] == 0.1).all()
    np.testing.assert_allclose((results * target.areas()).sum(axis=(1, 2)), rows @ grid.areas(), rtol=tolerance)
    assert (results.min(axis=(1, 2)) >= rows.min(axis=1)).all() and (results.max(axis=(1, 2)) <= rows.max(axis=1)).all()


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize(
    "mesh", [CubedSphere(1), CubedSphere(5, "equiangular"), refined()], ids=["ne1", "ne5", "refined"]
)
def test_keeps_constants_integral_and_range(rule, mesh):
    for shape in (1, 1), (7, 13), (60, 120):
        assert_keeps_its_promises(Grid(mesh, Quadrature(*rule)), targets.global_grid(shape))


@pytest.mark.parametrize("tilt", [1e-15, 1e-10, 1e-3, 0.7])
def test_a_corner_or_a_side_may_pass_any_distance_from_the_pole(tilt):
    corners = Rotation.from_rotvec(tilt * np.array([0.3, -0.5, 0.2])).apply(
        CubedSphere(4).positions(ENDS).reshape(-1, 3)
    )
    grid, target = (
        Grid(QuadMesh.from_corners(corners.reshape(-1, 4, 3)), Quadrature("cells", 3)),
        targets.global_grid(3),
    )
    assert_keeps_its_promises(grid, target)
    assert errors(grid, target, [y22]) < errors(grid, target, [y22], CONSERVATIVE) / 10


@pytest.mark.parametrize("rule", [("cells", 2), ("gll", 4)])
def test_distorted_elements(rule):
    """Each element of a cube is cut into five, as where a mesh is refined. Some corners are nearly straight."""
    outer = CubedSphere(2).positions(ENDS).reshape(-1, 4, 3)
    shares = np.random.default_rng(0).choice([0.01, 0.3, 0.9], (len(outer), 1, 1))
    inner = sphere.normalised(outer + shares * (outer.mean(axis=1, keepdims=True) - outer))
    rims = [np.concatenate([outer[:, side], inner[:, side]], axis=1) for side in ([0, 1], [1, 3], [3, 2], [2, 0])]
    assert_keeps_its_promises(
        Grid(QuadMesh.from_corners(np.concatenate([inner, *rims])), Quadrature(*rule)), targets.global_grid(3)
    )


@pytest.mark.parametrize("rule", [("cells", 2), ("gll", 4)])
def test_keeps_the_integral_of_each_octant(rule):
    """No element of this mesh crosses the equator or the meridians at 0, 90, 180 and 270 degrees."""
    grid = Grid(CubedSphere(4), Quadrature(*rule), per_element=True)
    values, target = 3 + noise(grid.size), targets.global_grid(5)
    x, y, z = np.repeat(grid.node_positions().mean(axis=1), grid.quadrature.count**2, axis=0).T
    octant = 4 * (z > 0) + (np.arctan2(y, x) // (np.pi / 2) % 4).astype(int)
    integrals = (remap(grid, target, values)[0] * target.areas()).reshape(2, 18, 4, 18).sum(axis=(1, 3))
    np.testing.assert_allclose(integrals.ravel(), np.bincount(octant, values * grid.areas()), rtol=1e-12)


def test_an_overlap_has_the_moments_of_its_true_shape():
    """This box lies inside one cell, near enough to the pole that its parallels are far from straight."""
    grid, target = Grid.from_name("ne16pg2"), targets.rectilinear([88.5], [45], [88, 89], [20, 70])
    overlaps = in_boxes(grid, Graticule.of(target), np.dtype("f8"))
    (overlap,) = overlaps.areas.indices
    shapes = cells_of(grid).shapes(overlaps.cells[[overlap]])
    centre, _, _, x_axis, y_axis = shapes.frames[0]

    def term(lat, lon, k):
        point = np.array([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)])
        x, y = point @ x_axis / (point @ centre), point @ y_axis / (point @ centre)
        return (x, y, x * y, x * x, y * y)[k] * np.cos(lat)

    means = [dblquad(term, *np.radians([20, 70, 88, 89]), args=[k])[0] / target.areas().item() for k in range(5)]
    np.testing.assert_allclose(
        overlaps.moments[overlap], means - shapes.integrals[0, 1:] / shapes.integrals[0, 0], atol=1e-3
    )


@pytest.mark.parametrize("name, resolution", [("ne30pg2", 1), ("ne10pg4:bilinear", 3), ("ne15pg3:equiangular", 2)])
def test_overlaps_have_their_true_areas_on_the_plane_where_sides_touch_parallels(name, resolution):
    grid, lines = Grid.from_name(name), overlap.Lines.of(Graticule.of(targets.global_grid(resolution)))
    vertices = grid.mesh.positions(grid.quadrature.cell_edges)
    corners = np.stack(
        [vertices[:, :-1, :-1], vertices[:, :-1, 1:], vertices[:, 1:, 1:], vertices[:, 1:, :-1]], axis=-2
    ).reshape(-1, 4, 3)
    shapes, shared = (
        Shapes.of(corners, np.full(grid.size, 4)),
        overlap.overlaps(vertices, areas.quad_areas(vertices), lines),
    )
    cells = np.repeat(np.arange(grid.size), np.diff(shared.indptr))
    on_plane = boxes.integrals(shapes, corners, shared, lines)[:, 0] / shapes.integrals[cells, 0]
    # A cell that lies wholly in one box needs no quadratic, so it isn't integrated.
    is_cut, shares = np.diff(shared.indptr)[cells] > 1, shared.data / grid.areas()[cells]
    np.testing.assert_allclose(on_plane[is_cut], shares[is_cut], rtol=shapes.stretches.max() - 1, atol=1e-7)


def test_a_crowded_cell_is_tried_on_probes_that_enclose_its_overlaps():
    fitted = CONSERVATIVE_SMOOTH.build(
        Grid(refined(), Quadrature("cells", 2)), targets.global_grid(1), np.dtype("f8")
    ).reconstruction
    crowded = np.flatnonzero(np.bincount(fitted.quadratics) > moments.MOST_PROBES)
    assert len(crowded) > 200
    directions = noise(5, 50)
    for cell in crowded:
        overlaps, probes = (
            fitted.responses[np.flatnonzero(fitted.quadratics == cell)],
            fitted.responses[slice(*fitted.probes[cell])],
        )
        assert len(probes) == 16 and ((overlaps @ directions).max(axis=0) <= (probes @ directions).max(axis=0)).all()


def test_cells_beat_tempests_unbounded_second_order_map():
    found = errors(Grid.from_name("ne30pg2"), targets.global_grid(1), [y22, y16_32, vortex])
    assert (found < [9.6e-6, 7.1e-4, 4.2e-4]).all()


def test_nodes_are_ten_times_closer_than_at_first_order():
    case = Grid.from_name("ne30np4:bilinear"), targets.global_grid(1), [y22, y16_32, vortex]
    assert (errors(*case) < errors(*case, CONSERVATIVE) / 10).all()


def order_of(grids, function, away):
    """Between the coarser and the finer of two grids, by the greatest error in the target cells that are `away`."""
    found = []
    for grid, rows in zip(grids, (45, 90), strict=True):
        target = targets.global_grid((rows, 2 * rows))
        exact = on_target(function, target)
        found.append(abs(remap(grid, target, on_source(function, grid))[0] - exact)[away(exact)].max())
    return np.log2(found[0] / found[1])


@pytest.mark.parametrize("rule", [("cells", 2), ("cells", 3), ("gll", 4), ("gauss", 3)])
@pytest.mark.parametrize("mesh", [CubedSphere(3), refined()], ids=["cube", "refined"])
def test_third_order_away_from_the_extremes(mesh, rule):
    """The greatest error is that of the worst place: a panel's edge, a cube's corner or a change of resolution."""
    grids = [Grid(subdivided(mesh, parts), Quadrature(*rule)) for parts in (5, 10)]
    assert order_of(grids, y22, away=lambda exact: abs(exact - 2) < 0.8) > 2.6


@pytest.mark.parametrize("rule", [("cells", 2), ("gll", 4)])
def test_a_lesser_peak_keeps_its_order(rule):
    """The field's greatest and least values are at the poles, and its other peaks are inside the row's range."""

    def field(lat, lon):
        return np.sin(np.radians(lat)) ** 3 + 0.4 * np.cos(np.radians(lat)) ** 4 * np.cos(4 * np.radians(lon) + 1)

    grids = [Grid(CubedSphere(ne), Quadrature(*rule)) for ne in (15, 30)]
    assert order_of(grids, field, away=lambda exact: abs(exact) < 0.8) > 2.6


@pytest.mark.parametrize("rule", [*RULES, ("gll", 3), ("gll", 6), ("gauss", 2), ("gauss", 3)])
def test_a_step_does_not_ring_where_the_row_has_room_for_it(rule):
    grid, target = Grid(CubedSphere(48 // rule[1]), Quadrature(*rule)), targets.global_grid(1.5)

    def disc(radius):
        return lambda lat, lon: 1.0 * (np.hypot(lat - 30, (lon - 47) * np.cos(np.radians(lat))) < radius)

    def diamond(lat, lon):
        return 1.0 * (abs(lat + 5) + abs(lon - 80) < 25)

    steps = np.array([on_source(each, grid) for each in (disc(6), disc(11), disc(35), diamond)])
    steps[:, grid.coordinates()[0] < -80] = 5 * np.sign(noise(np.count_nonzero(grid.coordinates()[0] < -80)))
    results = remap(grid, target, *steps)[:, target.lat > -60]
    assert results.min() > -1e-14 and results.max() < 1 + 1e-14


@pytest.mark.parametrize("resolution, limit", [(1, 0.003), (0.25, 0.01)])
def test_the_result_has_the_slope_of_the_field(resolution, limit):
    def field(lat, lon):
        return np.cos(np.radians(lat)) ** 4 * np.sin(np.radians(lat)) * np.cos(4 * np.radians(lon))

    def slope(values):
        return np.roll(values, -1, axis=1) - np.roll(values, 1, axis=1)

    grid, target = Grid.from_name("ne30pg2"), targets.global_grid(resolution)
    exact = -8 * np.radians(resolution) * field(target.lat[:, None], target.lon - 22.5)
    assert relative_l2(slope(remap(grid, target, on_source(field, grid))[0]), exact, target.areas()) < limit


def test_beside_missing_data_cells_are_first_order():
    grid, target = Grid.from_name("ne8pg2"), targets.global_grid(3)
    values = on_source(y22, grid)
    # Every stencil holds one of these.
    values[::4] = np.nan
    for min_valid in 0, 0.5, 1:
        smooth, first_order = (
            remap(grid, target, values, method=each, min_valid=min_valid)
            for each in (CONSERVATIVE_SMOOTH, CONSERVATIVE)
        )
        np.testing.assert_allclose(smooth, first_order, rtol=1e-13)


@pytest.mark.parametrize("rule", [("cells", 2), ("gll", 4)])
def test_a_region_is_the_globe_with_the_rest_missing(rule):
    whole, target = Grid(CubedSphere(8), Quadrature(*rule)), targets.global_grid(3)
    inside = whole.positions() @ [0.6, 0, 0.8] > 0.5
    region = replace(whole, columns=np.where(inside, np.cumsum(inside) - 1, -1).astype(np.int32))
    values = on_source(y22, whole)
    expected = remap(whole, target, np.where(inside, values, np.nan))
    assert np.isnan(expected).mean() == pytest.approx(
        np.isnan(remap(region, target, values[inside], method=CONSERVATIVE)).mean(), abs=0.01
    )
    np.testing.assert_allclose(remap(region, target, values[inside]), expected, rtol=1e-13)
    assert np.isnan(remap(region, targets.rectilinear([-60, -50], [170, 180]), values[inside])).all()


@pytest.mark.parametrize("rule", [("cells", 2), ("gll", 4)])
def test_a_regional_target_is_part_of_the_globe(rule):
    """Only on its rim can the limiter act differently, since there the source's cells are cut differently."""
    grid = Grid(CubedSphere(12), Quadrature(*rule))
    lat, lon, values = np.arange(67.5, 20, -5), np.arange(-27.5, 40, 5), (on_source(y22, grid), noise(grid.size))
    smooth, rough = remap(grid, targets.global_grid(5), *values)[
        :, (lat[:, None] + 90).astype(int) // 5, (lon % 360).astype(int) // 5
    ]
    results = remap(grid, targets.rectilinear(lat, lon), *values)
    np.testing.assert_allclose(results[0, :-1], smooth[:-1], rtol=1e-12)
    np.testing.assert_allclose(results[1, 2:-2, 3:-3], rough[2:-2, 3:-3], atol=1e-12)


def test_the_order_of_the_columns_changes_nothing():
    grid, target = Grid.from_name("ne4pg3"), targets.global_grid(5)
    values, order = noise(grid.size), np.random.default_rng(0).permutation(grid.size).astype(np.int32)
    np.testing.assert_array_equal(
        remap(replace(grid, columns=order), target, values[order.argsort()]), remap(grid, target, values)
    )


@pytest.mark.parametrize(
    "file, name",
    [
        ("USGS-topo_ne30-np4_smoothedx6t_20260403.nc", "PHIS"),
        ("USGS-gtopo30_ne30np4_16xdel2-PFC-consistentSGH.nc", "LANDFRAC"),
        ("ihesp14.TS.12mon.nc", "TS"),
    ],
)
def test_real_fields_keep_their_range_and_total(file, name):
    with xr.open_dataset(shared_file(f"models/{file}"), decode_times=False) as data:
        grid = remapgpu.Remapper(data[[name, "lat", "lon"]]).source
        values, target = data[name].values.reshape(-1, grid.size)[0].astype("f8"), targets.global_grid(1)
    (result,) = remap(grid, target, values)
    assert values.min() <= result.min() and result.max() <= values.max()
    assert (result * target.areas()).sum() == pytest.approx(values @ grid.areas(), rel=1e-12)
