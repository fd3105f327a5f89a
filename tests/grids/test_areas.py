import numpy as np
import pytest
import xarray as xr

import remapgpu
from remapgpu.grids.areas import column_areas, quad_areas
from remapgpu.grids.grid import Grid
from remapgpu.grids.meshes.cube import ELEMENT_MAPS, CubedSphere
from remapgpu.grids.quadrature import Quadrature
from tests.support import shared_file


@pytest.mark.parametrize("element_map", ELEMENT_MAPS)
@pytest.mark.parametrize("rule", [("gll", 2), ("gll", 4), ("gauss", 3), ("cells", 3)])
def test_areas_fill_the_sphere(element_map, rule):
    areas = column_areas(Grid(CubedSphere(3, element_map), Quadrature(*rule)))
    assert areas.min() > 0
    assert areas.sum() == pytest.approx(4 * np.pi, rel=1e-14)


def test_a_tiny_quad_keeps_its_digits():
    half = 1e-6
    vertices = np.array([[[[1, x, y] for x in (-half, half)] for y in (-half, half)]]) / np.sqrt(1 + 2 * half**2)
    assert quad_areas(vertices).item() == pytest.approx(4 * np.arcsin(half**2 / (1 + half**2)), rel=1e-14, abs=0)


@pytest.mark.parametrize(
    "name", ["models/ihesp14.TS.12mon.nc", "models/ClimSim_low-res_grid-info.nc", "tempest/ne4np4_fields.nc"]
)
def test_areas_are_the_models_own(name):
    with xr.open_dataset(shared_file(name), decode_times=False) as data:
        np.testing.assert_allclose(column_areas(remapgpu.Remapper(data).source), data["area"], rtol=1e-9)
