import itertools

import numpy as np
import pytest

from remapgpu import GridError
from remapgpu.grids import CubedSphere, Grid, Plane, QuadMesh, Quadrature, sphere
from remapgpu.grids.detection.detect import detect, detect_plane, of_size, size_mismatch
from remapgpu.grids.meshes import cube
from remapgpu.grids.quadrature import NP4
from tests.grids.meshes import ENDS, refined, scattered, shuffled, subdivided

PG2, PG3 = Quadrature("cells", 2), Quadrature("cells", 3)


def assert_holds(grid, lat, lon, atol=1e-12):
    """Every stored column is where the coordinates say."""
    np.testing.assert_allclose(grid.positions(), sphere.to_vectors(lat.ravel(), lon.ravel()), atol=atol)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("element_map", ["bilinear", "equiangular"])
@pytest.mark.parametrize("nodes", ["np4", "np5", "np8", "pg2", "pg3", "pg4", "gl1", "gl2", "gl4"])
def test_cubed_spheres_in_native_order(nodes, element_map, dtype):
    name = f"ne6{nodes}:{element_map}"
    found = detect(*(each.astype(dtype) for each in Grid.from_name(name).coordinates()))
    assert (found.name, found.columns) == (name, None)


@pytest.mark.parametrize("name", ["ne5np4:equiangular", "ne5np4:equidistant:bilinear", "ne6pg2", "ne3gl3:bilinear"])
def test_any_column_order_in_radians(name):
    grid = Grid.from_name(name)
    lat, lon = (each[shuffled(grid.size)] for each in grid.coordinates())
    found = detect(np.radians(lat), np.radians(lon - 360 * (lon > 180)))
    assert found.name == grid.name
    assert_holds(found, lat, lon)


@pytest.mark.parametrize("element_map", ["bilinear", "equiangular"])
@pytest.mark.parametrize("name", ["ne30pg2", "ne20pg3", "ne15pg4"])
def test_grids_of_one_size_are_told_apart(name, element_map):
    assert detect(*Grid.from_name(f"{name}:{element_map}").coordinates()).name == f"{name}:{element_map}"


def test_the_same_nodes_in_no_native_order_need_a_source():
    grid = Grid.from_name("ne6pg2:equiangular")
    lat, lon = (each[shuffled(grid.size)] for each in grid.coordinates())
    with pytest.raises(GridError, match=r"ne6pg2:equiangular and ne4pg3:equiangular.*same nodes.*source="):
        detect(lat, lon)
    assert detect(lat, lon, "ne4pg3").name == "ne4pg3:equiangular"


def test_axes_tell_one_node_an_element_from_cells():
    grid = Grid.from_name("ne4gl1:equiangular")
    lat, lon = (each[shuffled(grid.size), None, None] for each in grid.coordinates())
    assert detect(lat, lon).name == grid.name


@pytest.mark.parametrize("flat", [False, True])
@pytest.mark.parametrize("axes", list(itertools.permutations(range(3))))
@pytest.mark.parametrize("mesh", [cube.variants(3)[3], refined()], ids=repr)
def test_elements_in_any_order_on_any_axes(mesh, axes, flat):
    nodes = mesh.positions(NP4.points)[shuffled(mesh.n_elements)]
    nodes[::2] = nodes[::2, ::-1]
    lat, lon = (each.transpose(axes) for each in sphere.to_degrees(nodes))
    found = detect(*((lat.ravel(), lon.ravel()) if flat else (lat, lon)))
    assert found.name == mesh.name("np4") and not found.shares_nodes
    assert_holds(found, lat, lon)
    # The copies of a node on an edge stand together, so only this shows that each went to its own element.
    owner = np.broadcast_to(np.arange(len(nodes))[:, None, None], nodes.shape[:3]).transpose(axes).ravel()
    assert (np.ptp(owner[found.table()], axis=1) == 0).all()


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("rule", [NP4, PG2, PG3, Quadrature("gauss", 2), Quadrature("gauss", 3)], ids=repr)
def test_refined_meshes_from_coordinates_alone(rule, dtype):
    mesh = subdivided(refined(), 3)
    found = detect(*(each.astype(dtype) for each in Grid(mesh, rule).coordinates()))
    assert (found.quadrature, found.columns) == (rule, None)
    np.testing.assert_allclose(found.mesh.corners(), mesh.corners(), atol=1e-13 if dtype == "float64" else 1e-6)


def test_a_reordered_refined_mesh_needs_its_mesh():
    grid = Grid(refined(), NP4)
    lat, lon = (each[shuffled(grid.size)] for each in grid.coordinates())
    with pytest.raises(GridError, match=r"reordered refined mesh, pass source="):
        detect(lat, lon)
    assert_holds(detect(lat, lon, grid.mesh), lat, lon)


@pytest.mark.parametrize("name", ["ne8np4:equiangular", "ne8np4:bilinear", "ne8pg2:bilinear", "ne8pg2:equiangular"])
@pytest.mark.parametrize("reach", [5, 40])
def test_a_region_needs_its_name_and_gives_its_own_map(name, reach):
    lat, lon = Grid.from_name(name).coordinates()
    inside = (np.abs(lat) < reach + 1) & (lon < reach + 1)
    lat, lon, bare = lat[inside], lon[inside], name.partition(":")[0]
    with pytest.raises(GridError, match=r"regional subset.*source="):
        detect(lat, lon)
    found = detect(lat, lon, bare)
    assert (found.name, found.size, found.is_regional) == (name, inside.sum(), True)
    assert_holds(found, lat, lon)


@pytest.mark.parametrize("kept", [10, 50])
def test_a_region_of_elements(kept):
    lat, lon = sphere.to_degrees(CubedSphere(3).positions(NP4.points, slice(kept)))
    table = detect(lat, lon, "ne3np4").table()
    np.testing.assert_array_equal(table[:kept].ravel(), np.arange(lat.size))
    assert (table[kept:] == -1).all()


def test_a_mesh_file_of_a_cube_allows_either_map():
    mesh = QuadMesh.from_corners(CubedSphere(4).positions(ENDS).reshape(-1, 4, 3))
    assert detect(*Grid.from_name("ne4pg3").coordinates(), mesh).name == "ne4pg3:equiangular"


@pytest.mark.parametrize(
    ("held", "source", "message"),
    [
        ("ne4np4:bilinear", "ne3np4", "866 columns, but ne3np4:bilinear has 488"),
        ("ne4np4:bilinear", "ne5np4", "866 columns, but ne5np4:bilinear has 1,352"),
        ("ne2pg3", "ne6pg3", "whole of ne"),
        ("ne6pg2", "ne4pg3", "don't fit ne4pg3"),
        ("ne4pg2", Plane([0, 1], [0, 1]), "has latitude and longitude"),
    ],
)
def test_a_wrong_source_is_refused(held, source, message):
    with pytest.raises(GridError, match=message):
        detect(*Grid.from_name(held).coordinates(), source)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda lat, lon: (np.where(np.arange(len(lat)) == 7, np.nan, lat), lon), "NaN or infinite in 1 of"),
        (lambda lat, lon: (lon, lat), "swapped"),
        (lambda lat, lon: (lat.round(1), lon.round(1)), "closest of that size is ne20.*rounded"),
        (lambda lat, lon: (lat + 0.01 * (np.arange(len(lat)) == 7), lon), r"1 of 21,602 columns are off.*column 7 "),
        (lambda lat, lon: (np.r_[lat[1], lat[1:]], np.r_[lon[1], lon[1:]]), "repeated: columns 0 and 1"),
        (lambda lat, lon: (lat[:0], lon[:0]), "no columns"),
        (lambda lat, lon: sphere.to_degrees(scattered(3453)), "fit no known grid"),
    ],
)
def test_damaged_coordinates_are_named(damage, message):
    with pytest.raises(GridError, match=message):
        detect(*damage(*Grid.from_name("ne20np4:equiangular").coordinates()))


def test_a_grid_in_another_order_is_not_suggested():
    """To drop these coordinates and pass the name would scramble the data."""
    lat, lon = (each.round(1)[::-1] for each in Grid.from_name("ne20np4:equiangular").coordinates())
    with pytest.raises(GridError, match=r"^(?!.*ne\d).*fit no known grid"):
        detect(lat, lon)


def test_without_coordinates_the_size_must_match():
    mesh = refined()
    assert of_size(4 * mesh.n_elements, mesh).quadrature == PG2
    assert of_size(9 * mesh.n_elements + 2, mesh).quadrature == NP4
    # This is ne8pg2's size, and also that of ne4np4 stored element by element.
    with pytest.raises(GridError, match="1,536 columns, but ne4np4:bilinear has 866"):
        raise size_mismatch(1536, "ne4np4:bilinear")


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("rule", [NP4, Quadrature("gll", 2), Quadrature("gauss", 3), Quadrature("gauss", 1)], ids=repr)
@pytest.mark.parametrize("y_edges", [np.linspace(-0.7, 0.2, 4), None], ids=["plane", "slice"])
def test_planes_and_slices(y_edges, rule, dtype):
    plane = Plane(1e3 * (np.arange(5.0) if rule.count == 1 else np.array([0, 1, 3, 3.5, 9])), y_edges)
    order = np.arange(Grid(plane, rule).size).reshape(plane.n_elements, -1)[shuffled(plane.n_elements)].T
    y, x = (each[order].astype(dtype) for each in Grid(plane, rule).coordinates())
    found = detect_plane(x, None if y_edges is None else y)
    assert found.name == plane.name(rule.name)
    np.testing.assert_allclose(found.mesh.x, plane.x, atol=1e-11 if dtype == "float64" else 1e-2)
    np.testing.assert_array_equal(order.ravel()[found.table()], Grid(plane, rule).table())


@pytest.mark.parametrize("shape", [(-1,), (-1, 4, 4)])
@pytest.mark.parametrize(("nx", "ny"), [(1, 1), (1, 4), (4, 1), (2, 1), (4, 4), (1, 16)])
def test_planes_of_a_few_thin_elements(nx, ny, shape):
    grid = Grid(Plane(np.linspace(0, 1e5, nx + 1), np.linspace(0, 1, ny + 1)), NP4)
    y, x = (each.reshape(shape) for each in grid.coordinates())
    found = detect_plane(x, y)
    assert (found.name, found.columns) == (grid.name, None)


@pytest.mark.parametrize("ne", [1, 2, 7])
def test_where_both_maps_give_the_same_nodes_the_name_decides(ne):
    grid = Grid(CubedSphere(ne), Quadrature("gll", 2), per_element=True)
    lat, lon = (each.astype("float32").reshape(-1, 2, 2) for each in grid.coordinates())
    assert detect(lat, lon).token == grid.token
    assert detect(lat, lon, f"ne{ne}np2:equiangular").mesh.element_map == "equiangular"


def test_a_sheared_plane_is_refused():
    y, x = Grid(Plane(np.arange(4), np.arange(3)), NP4).coordinates()
    with pytest.raises(GridError, match="full rectangle of elements"):
        detect_plane(x + 0.1 * y, y)
