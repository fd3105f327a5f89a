"""SCRIP, ESMF, UGRID and MPAS meshes, in the ways that their writers vary."""

import numpy as np
import pytest
import xarray as xr

from remapgpu.errors import GridError
from remapgpu.formats.meshfiles import read_mesh
from remapgpu.grids import targets
from remapgpu.grids.kinds.latlon import LatLon
from remapgpu.grids.kinds.native import NativeTarget
from remapgpu.grids.kinds.polygons import Polygons
from remapgpu.weights.methods import CONSERVATIVE
from tests.grids.polygons import curvilinear, esmf, mpas, scrip, ugrid, voronoi
from tests.support import shared_file

MESH = voronoi(40)


def scrip_in_radians_with_fills(mesh):
    file = scrip(NativeTarget.of(mesh))
    for name in "grid_corner_lat", "grid_corner_lon":
        file[name] = file[name].where(mesh.corners >= 0)
        file[name].encoding["_FillValue"] = -9999.0
    for name in [name for name in file if name.endswith(("lat", "lon"))]:
        file[name] = file[name].copy(data=np.radians(file[name].values)).assign_attrs(units="radians")
    return file


def esmf_in_one_list(mesh):
    return esmf(mesh).assign(elementConn=("connectionCount", mesh.corners[mesh.corners >= 0], {"start_index": 0}))


def ugrid_transposed_from_1(mesh):
    file = ugrid(mesh)
    numbers = np.where(mesh.corners < 0, 999999, mesh.corners + 1).T
    return file.assign(faces=(("corner", "n_face"), numbers, {"start_index": 1, "_FillValue": 999999}))


WRITERS = [lambda mesh: scrip(NativeTarget.of(mesh)), scrip_in_radians_with_fills]
WRITERS += [esmf, esmf_in_one_list, ugrid, ugrid_transposed_from_1, mpas]


@pytest.mark.parametrize("decoded", [True, False])
@pytest.mark.parametrize("writer", WRITERS)
def test_every_format_gives_the_same_mesh(writer, decoded, tmp_path):
    writer(MESH).to_netcdf(tmp_path / "mesh.nc")
    mesh = read_mesh(xr.load_dataset(tmp_path / "mesh.nc", mask_and_scale=decoded).variables).grid
    assert mesh.covers_globe
    np.testing.assert_allclose(mesh.areas(), MESH.areas(), rtol=1e-13)
    np.testing.assert_allclose(mesh.positions(), MESH.positions(), atol=1e-15)


def test_masked_cells_are_absent_unless_all_are():
    file = scrip(NativeTarget.of(MESH))
    file["grid_imask"][:5] = 0
    np.testing.assert_array_equal(read_mesh(file.variables).grid.areas() > 0, np.arange(40) >= 5)
    file["grid_imask"][:] = 0
    assert read_mesh(file.variables).grid.covers_globe


def test_scrip_files_of_two_axes():
    cells = targets.global_grid(20)
    grid = read_mesh(scrip(cells).variables).grid
    assert isinstance(grid, LatLon)
    np.testing.assert_allclose(grid.areas(), cells.areas().ravel(), rtol=1e-14)
    assert read_mesh(scrip(NativeTarget.of(Polygons.from_bounds(*curvilinear()))).variables).grid.shape == (9, 12)


@pytest.mark.parametrize(
    ("file", "message"),
    [
        (mpas(MESH).drop_vars("latVertex"), "MPAS mesh has no 'latVertex'"),
        (mpas(MESH).isel(nVertices=slice(30)), "must name some of its 30 vertices"),
        (mpas(MESH).assign(latVertex=lambda file: 0 * file["latVertex"]), "on a plane"),
        (ugrid(MESH).assign(node_x=lambda file: file["node_x"].assign_attrs(standard_name="projection_x")), "sphere"),
    ],
)
def test_damaged_meshes(file, message):
    with pytest.raises(GridError, match=message):
        read_mesh(file.variables)


@pytest.mark.parametrize(
    ("name", "area", "tolerance"),
    [
        ("mpas_mesh_QU_1920km.nc", "areaCell", 1e-6),
        ("ne4np4-pentagons.nc", None, 0),
        ("ne4pg2_scrip.nc", "grid_area", 1e-12),
        ("ne30pg3.grid.nc", "elementArea", 1e-9),
        ("outCSne30.ug", None, 0),
    ],
)
def test_real_meshes(name, area, tolerance):
    file = xr.load_dataset(shared_file(f"models/{name}"))
    mesh, target = read_mesh(file.variables).grid, NativeTarget.of(MESH)
    assert mesh.covers_globe
    if area:
        np.testing.assert_allclose(mesh.areas(), file[area], rtol=tolerance)
    matrix = CONSERVATIVE.build(mesh, target, np.dtype("f8")).to_matrix()
    np.testing.assert_allclose(target.areas() @ matrix, mesh.areas(), rtol=1e-12)
    CONSERVATIVE.check(MESH, NativeTarget.of(mesh))
