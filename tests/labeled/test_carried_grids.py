"""Data on the faces of a mesh of quadrilaterals, which a file or an object like uxarray's gives."""

import numpy as np
import pytest
import xarray as xr

import remapgpu
from remapgpu.grids import CubedSphere, Grid, Quadrature, sphere
from remapgpu.grids.meshes.mesh import RING
from tests.grids.meshes import shuffled
from tests.support import noise, on_grid, shared_file

GRID = Grid(CubedSphere(4, "bilinear"), Quadrature("cells", 1))
ORDER = shuffled(GRID.size)
VALUES = noise(GRID.size)


class FaceGrid:
    """The part of uxarray's Grid that is read, with the faces in no order."""

    _ids = GRID.mesh.corner_ids()
    _vertices = np.empty((_ids.max() + 1, 3))
    _vertices[_ids] = GRID.mesh.positions(np.array([-1.0, 1.0])).reshape(-1, 4, 3)
    node_lat, node_lon = sphere.to_degrees(_vertices)
    face_node_connectivity = _ids[ORDER][:, RING]


class CarryingDataset(xr.Dataset):
    __slots__ = ()
    uxgrid = FaceGrid()


class CarryingArray(xr.DataArray):
    __slots__ = ()
    uxgrid = FaceGrid()


@pytest.mark.parametrize("method", ["conservative", "bilinear"])
def test_an_object_that_carries_its_grid(method):
    expected = remapgpu.Remapper(GRID, 15, method=method).apply(VALUES)
    fields = {"psi": ("n_face", VALUES[ORDER])}
    result = remapgpu.to_grid(CarryingDataset(fields), 15, method=method)
    assert not [name for name in (*result.variables, *result.dims) if "uxgrid" in name]
    results = [
        result.psi,
        remapgpu.to_grid(CarryingArray(VALUES[ORDER], dims="n_face"), 15, method=method),
        xr.Dataset(fields).remap.to_grid(15, method=method, source=FaceGrid()).psi,
        xr.Dataset(fields).remap.to_grid(15, method=method, source=CarryingDataset(fields)).psi,
        remapgpu.Remapper(FaceGrid(), 15, method=method)(CarryingDataset(fields)).psi,
    ]
    for each in results:
        np.testing.assert_allclose(each, expected, atol=1e-10)


def test_a_remapper_checks_the_grid_that_later_data_carries():
    with pytest.raises(remapgpu.GridError, match="another order"):
        remapgpu.Remapper(GRID, 15)(CarryingArray(VALUES, dims="n_face"))


def test_the_datas_own_coordinates_come_first():
    data = on_grid(Grid.from_name("ne2pg2"), psi=("ncol", VALUES)).rename(ncol="n_face")
    assert remapgpu.Remapper(CarryingDataset(dict(data.variables))).source.name == "ne2pg2:bilinear"


def test_a_real_vortex_needs_its_mesh_and_is_offered_no_other():
    data = xr.load_dataset(shared_file("models/outCSne30_vortex.nc"))
    with pytest.raises(remapgpu.GridError, match=r"^(?!.*ne\d).*mesh file"):
        data.remap.to_grid()
    result = data.remap.to_grid(3, source=shared_file("models/outCSne30.ug")).psi
    # A scrambled map would jump by about the whole range from one cell to the next.
    assert abs(result.diff("lon")).mean() < 0.03 * np.ptp(data.psi.values)
