"""Columns, cell areas and packing as users' tools leave them."""

import numpy as np
import pytest
import xarray as xr

import remapgpu
from tests.support import cube, noise, on_grid

GRID = (6, 12)


def numbered():
    return on_grid(cube(2), T=("ncol", noise(cube(2).size))).assign_coords(ncol=np.arange(cube(2).size))


def test_numbers_that_show_reordered_columns_are_an_error_without_lat_and_lon(tmp_path):
    data = numbered()
    remapper, reordered = remapgpu.Remapper(data, GRID, method="bilinear"), data.sortby("lat")
    remapper.to_netcdf(tmp_path / "map.nc")
    for remap in (
        remapper,
        lambda field: field.remap.to_grid(GRID, source=data, method="bilinear"),
        lambda field: field.remap.to_grid(GRID, source=cube(2), method="bilinear"),
        lambda field: field.remap.to_grid(weights=tmp_path / "map.nc"),
    ):
        with pytest.raises(remapgpu.GridError, match="aren't in the source's order"):
            remap(reordered["T"])
        np.testing.assert_allclose(remap(reordered["T"].sortby("ncol")), remapper(data)["T"], atol=1e-14)


def test_a_remapper_for_reordered_columns_takes_that_order_alone():
    data = numbered()
    remapper = remapgpu.Remapper(data.sortby("lat"), GRID)
    np.testing.assert_allclose(remapper(data.sortby("lat")["T"]), data.remap.to_grid(GRID)["T"], atol=1e-14)
    with pytest.raises(remapgpu.GridError, match="aren't in the source's order"):
        remapper(data["T"])


@pytest.mark.parametrize(("name", "attrs"), [("cell_area", {}), ("areacella", {"standard_name": "cell_area"})])
def test_the_areas_of_the_sources_cells_give_way_to_the_targets(name, attrs):
    result = numbered().assign({name: ("ncol", np.ones(cube(2).size), attrs)}).remap.to_grid(GRID)
    assert name not in result and result["area"].sum() == pytest.approx(4 * np.pi)


@pytest.mark.parametrize("load", [False, True], ids=["Dask", "in memory"])
def test_files_that_were_packed_apart_and_joined_are_not_written_in_the_first_ones_packing(tmp_path, load):
    for n in range(2):
        field = (numbered()["T"].clip(-1, 1) + 50 * n).expand_dims(time=[n])
        packing = {"dtype": "i2", "scale_factor": 1 / 32000, "add_offset": 50.0 * n, "_FillValue": -32768}
        numbered().assign(T=field).to_netcdf(tmp_path / f"in{n}.nc", encoding={"T": packing})
    with xr.open_mfdataset(str(tmp_path / "in*.nc"), data_vars="all") as joined:
        result = (joined.load() if load else joined).remap.to_grid(GRID, method="bilinear")
        result.to_netcdf(tmp_path / "out.nc")
        np.testing.assert_array_equal(xr.load_dataset(tmp_path / "out.nc")["T"], result["T"])
    assert xr.load_dataset(tmp_path / "in1.nc").remap.to_grid(GRID)["T"].encoding["dtype"] == "i2"


@pytest.mark.parametrize("east", [range(2), range(1), range(4)])
def test_a_target_cut_from_both_ends_of_a_global_one_keeps_its_cells(east):
    data = numbered()
    globe = data.remap.to_grid(10, method="conservative")
    region = globe.isel(lat=[0, 1, 2, 15, 16], lon=[*east, 33, 34, 35])
    for order in (1, -1):
        wanted = region.isel(lat=slice(None, None, order), lon=slice(None, None, order))
        result = data.remap.to_grid(wanted["T"], method="conservative")
        xr.testing.assert_allclose(result[["T", "area"]], wanted[["T", "area"]], rtol=0, atol=1e-12)


def test_masks_in_a_list_of_arrays_and_on_out():
    remapper, whole = remapgpu.Remapper(cube(2), GRID), numbered()["T"].values
    holed = np.where(cube(2).coordinates()[0] > 30, np.nan, whole)
    masked = np.ma.masked_equal(np.nan_to_num(holed, nan=-999), -999)
    out, expected = np.ma.masked_all((2, *GRID)), remapper.apply(np.stack([holed, whole]))
    remapper.apply([masked, whole], out=out)
    np.testing.assert_array_equal(out.filled(-1), np.nan_to_num(expected, nan=-1))
