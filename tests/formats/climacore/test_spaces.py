"""Nodes, heights and storage layouts, against ClimaCore's own coordinates where there are any."""

import h5py
import numpy as np
import pytest
import xarray as xr

from remapgpu.errors import RemapError
from remapgpu.grids.sphere import to_vectors
from tests.formats.climacore.checkpoints import REAL, assert_close, opened, real
from tests.support import noise, shared_file

FACES = [0.0, 100, 400]


def answers(name):
    return xr.load_dataset(shared_file(f"climacore/{name}.nc"))


def order_of(expected):
    return np.stack([expected[name] for name in ("elem_x", "elem_y", "elem_panel") if name in expected], axis=-1)


def positions(lat, lon):
    return to_vectors(lat.values.ravel(), lon.values.ravel())


@REAL
def test_real_checkpoints_have_climacores_nodes_heights_and_winds(case, bundled):
    path, expected, tolerance = real(case, bundled)
    ds = opened(path).isel(elem=expected.elem.values)
    assert_close(positions(ds.lat, ds.lon), positions(expected.lat, expected.long), tolerance)
    for name in {"zref_c", "zref_f", "z_c", "z_f", "z_surface"} & set(expected):
        assert_close(ds[name], expected[name], tolerance)
    for ours, theirs in {"Y.c.uₕ.east": "u_east", "Y.c.uₕ.north": "v_north", "Y.f.u₃.up": "w_face"}.items():
        assert ds[ours].values.dtype == expected.attrs["computed_in"].lower()
        assert_close(ds[ours], expected[theirs], tolerance)


@pytest.mark.parametrize(
    "case", ["conformal", "equidistant", "equidistant_intrinsic", "gl", "intrinsic", "ne3_nq5", "sfc_ne5"]
)
def test_every_sphere_has_climacores_nodes(case, writer):
    expected = answers(f"sphere_{case}")
    settings = (expected.attrs[key] for key in ("ne", "Nq", "mesh", "local_element_map", "quadrature"))
    grid = writer.sphere(*settings, order=order_of(expected) if "sfc" in case else None)
    writer.field("random", grid, [expected["random"].values])
    ds = opened(writer.path)
    assert_close(positions(ds.lat, ds.lon), positions(expected.lat, expected.long))


def test_the_conformal_mesh_is_conformal_and_closed(writer):
    ne = 32
    writer.field("a", writer.sphere(ne, 2, "ConformalCubedSphere"), [np.zeros((6 * ne**2, 2, 2))])
    ds = opened(writer.path)
    corners = positions(ds.lat, ds.lon).reshape(6, ne, ne, 4, 3)
    assert len(np.unique(corners.reshape(-1, 3).round(7) + 0.0, axis=0)) == 6 * ne**2 + 2
    # Away from the cube's corners elements are squares, whose diagonals are equal and at right angles.
    inner = corners[:, 8:-8]
    rising, falling = inner[..., 3, :] - inner[..., 0, :], inner[..., 2, :] - inner[..., 1, :]
    np.testing.assert_allclose((rising**2).sum(-1), (falling**2).sum(-1), rtol=2e-3)
    assert np.abs((rising * falling).sum(-1) / (rising**2).sum(-1)).max() < 2e-3


@pytest.mark.parametrize(
    ("mesh", "element_map", "tangent"),
    [
        ("EquiangularCubedSphere", "IntrinsicMap", np.tan(np.pi / 4 / 5**0.5)),
        ("EquidistantCubedSphere", "IntrinsicMap", 1 / 5**0.5),
    ],
)
def test_intrinsic_nodes_by_hand(mesh, element_map, tangent, writer):
    writer.field("a", writer.sphere(1, 4, mesh, element_map), [noise(6, 4, 4)])
    assert_close(opened(writer.path).lon[:2, 0, 2], np.degrees(np.arctan(tangent)) + np.array([0, 90]))


@pytest.mark.parametrize("case", ["linear", "sleve"])
def test_terrain_gives_climacores_altitudes(case, writer):
    expected = answers(f"extruded_topo_{case}")
    sleve = {"hypsography_type": "SLEVEAdaption", "hypsography_ηₕ": 0.7, "hypsography_s": 0.8}
    attrs = sleve if case == "sleve" else {}
    grid = writer.extruded(writer.sphere(expected.attrs["ne"]), expected.zref_f, expected.z_surface.values, **attrs)
    writer.field("a", grid, [expected.random_c.values])
    ds = opened(writer.path)
    for name in ("z_c", "z_f", "z_surface"):
        assert_close(ds[name], expected[name])


def test_sleve_levels_by_hand(writer):
    sleve = {"hypsography_type": "SLEVEAdaption", "hypsography_ηₕ": 0.5, "hypsography_s": 2.0}
    grid = writer.extruded(writer.line([0, 1], nq=2), [0, 100, 200, 400], np.full((1, 1, 2), 10.0), **sleve)
    writer.field("a", grid, [noise(1, 2, 3)], axes="HIV")
    assert_close(opened(writer.path).z_f[0, 0], [10, 100 + 10 * np.sinh(0.25) / np.sinh(0.5), 200, 400])


@pytest.mark.parametrize("case", ["box", "box_sfc"])
def test_boxes_have_climacores_nodes(case, writer):
    expected = answers(case)
    box = writer.box(expected.x_faces, expected.y_faces, order=order_of(expected) if "sfc" in case else None)
    writer.field("a", writer.extruded(box, expected.zref_f), [expected.random_c.values])
    ds = opened(writer.path)
    for name in ("x", "y", "z_c", "z_f"):
        assert_close(ds[name], expected[name])


@pytest.mark.parametrize(
    ("layout", "axes"),
    [
        *((layout, "HJIV") for layout in ("VIJFH", "VIJHF")),
        *((layout, "HJI") for layout in ("IJFH", "IJHF", "VIJFH", "VIJHF")),
        *((layout, "HIV") for layout in ("VIFH", "VIHF", "VIJFH", "VIJHF")),
        *((layout, "HI") for layout in ("IFH", "IHF", "VIJFH")),
        *((layout, "V") for layout in ("VF", "VIJFH")),
        ("DataF", ""),
    ],
)
def test_every_layout(layout, axes, writer):
    grid = None
    if "H" in axes:
        grid = writer.box(range(6), [0, 1], nq=4) if "J" in axes else writer.line(range(6))
    if "V" in axes:
        grid = writer.extruded(grid, FACES) if grid else writer.column(FACES)
    a, b = noise(2, *({"H": 5, "J": 4, "I": 4, "V": 3}[axis] for axis in axes))
    writer.field("Y/f", grid, [a, b], "@NamedTuple{a::Float64, b::Float64}", axes, layout, "CellFace")
    ds = opened(writer.path).load()
    assert ds["Y.f.b"].dims == tuple({"H": "elem", "J": "j", "I": "i", "V": "level_f"}[axis] for axis in axes)
    np.testing.assert_array_equal([ds["Y.f.a"], ds["Y.f.b"]], [a, b])
    if "V" in axes:
        np.testing.assert_array_equal(ds.z_f, np.broadcast_to(FACES, a.shape))
    if "H" in axes:
        np.testing.assert_array_equal(ds.x.isel(i=-1, j=0, missing_dims="ignore"), range(1, 6))


def test_the_older_name_of_the_type_attribute(writer):
    writer.field("a", writer.column(FACES), [noise(2)], None, "V", "VF")
    writer.put("fields/a", value_type="NamedTuple{(:b,), Tuple{Float64}}")
    np.testing.assert_array_equal(opened(writer.path)["a.b"], noise(2))


def test_integers_and_booleans(writer):
    grid = writer.column(FACES)
    writer.field("count", grid, [np.array([2**60 + 1, -3])], "Int64", "V")
    writer.field("flag", grid, [np.array([0, 1], np.uint8)], "Bool", "V")
    ds = opened(writer.path)
    assert ds["count"].values.tolist() == [2**60 + 1, -3]
    np.testing.assert_array_equal(ds["flag"].values, np.array([False, True]), strict=True)


@pytest.mark.parametrize("name", ["is_active", "data/is_active"])
def test_masked_columns_are_nan(name, writer):
    values, active = noise(6, 4, 4, 2), noise(6, 4, 4) > 0
    writer.field("soil", writer.extruded(writer.sphere(1), FACES), [values])
    writer.put(f"grid_mask/IJHMask/{name}", active[:, None].astype(np.uint8))
    writer.put("grids/horizontal_grid", grid_mask="IJHMask")
    np.testing.assert_array_equal(opened(writer.path)["soil"], np.where(active[..., None], values, np.nan))


def test_periodic_levels_are_refused(writer):
    writer.field("a", writer.column(FACES), [noise(2)], axes="V")
    with h5py.File(writer.path, "a") as file:
        del file["domains/z-interval"].attrs["boundary_names"]
    with pytest.raises(RemapError, match="periodic in the vertical"):
        opened(writer.path)
