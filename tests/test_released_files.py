"""What the first version wrote still opens, and gives what it gave then."""

import numpy as np
import xarray as xr

import remapgpu
from tests.support import shared_file


def test_a_map_file_of_the_first_version(tmp_path):
    weights, data = shared_file("released/map_v1.nc"), xr.load_dataset(shared_file("released/map_v1_data.nc"))
    expected = data["expected"]
    source = data.drop_dims(set(expected.dims) - set(data["TS"].dims))
    np.testing.assert_allclose(source.remap.to_grid(weights=weights)["TS"], expected, rtol=1e-6)
    source.to_netcdf(tmp_path / "in.nc")
    remapgpu.convert(tmp_path / "in.nc", tmp_path / "out.nc", weights=weights)
    np.testing.assert_allclose(xr.load_dataset(tmp_path / "out.nc")["TS"], expected, rtol=1e-6)
