"""A field on a horizontal axis is remapped, or the call says that it wasn't."""

import numpy as np
import pytest
import xarray as xr

import remapgpu
from remapgpu.grids import Grid
from tests.support import cube, noise, on_grid

GRID = Grid.from_name("ne3pg2")


def history():
    return on_grid(GRID, TS=("ncol", noise(GRID.size)))


def scattered(dim, count=60):
    return xr.Dataset(
        {"sst": (dim, noise(count)), "ocn_lat": (dim, 20 * noise(count)), "ocn_lon": (dim, 50 * noise(count, seed=1))}
    )


LEFTOVERS = {
    "by its name": xr.Dataset({"sst": ("nCells", noise(7))}),
    "by its coordinates": scattered("ocean"),
    "by its length": xr.Dataset({"sst": ("other", noise(GRID.size))}),
    "on lat-lon axes": xr.Dataset({"sst": (("rlat", "rlon"), noise(2, 3))}).assign_coords(
        rlat=("rlat", [0, 1], {"units": "degrees_north"}), rlon=("rlon", [0, 1, 2], {"units": "degrees_east"})
    ),
}


def converted(data, folder, **keywords):
    data.to_netcdf(folder / "in.nc", mode="a" if (folder / "in.nc").exists() else "w")
    (outcome,) = remapgpu.convert(folder / "in.nc", folder / "out.nc", **keywords)
    return outcome


@pytest.mark.parametrize("other", LEFTOVERS.values(), ids=LEFTOVERS)
def test_a_field_on_an_unknown_axis_is_named(other, tmp_path):
    data = history().merge(other)
    with pytest.warns(UserWarning, match="^'sst' was not remapped"):
        xr.testing.assert_identical(data.remap.to_grid(30).sst, other.sst)
    assert "no grid is known" in data.remap.explain(30)["sst"].steps
    (note,) = converted(data, tmp_path, grid=30).notes
    assert note.startswith("'sst' was not remapped")


def test_a_field_that_was_not_asked_for_is_left_out(tmp_path):
    assert not converted(history().merge(scattered("ocean")), tmp_path, grid=30, vars=["TS"]).notes
    assert "sst" not in xr.load_dataset(tmp_path / "out.nc")


def test_a_second_grid_that_a_map_does_not_read(tmp_path):
    remapgpu.Remapper(GRID, 30).to_netcdf(tmp_path / "map.nc")
    with pytest.warns(UserWarning, match="'U_d' was not remapped.*'ncol_d'"):
        history().assign(U_d=("ncol_d", noise(cube(3).size))).remap.to_grid(weights=tmp_path / "map.nc")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "other",
    [
        scattered("nsites"),
        scattered("time"),
        scattered("few", 3),
        scattered("n").assign(number=("n", np.arange(60), {"cf_role": "timeseries_id"})),
        xr.Dataset({"sst": ("lev", noise(GRID.size))}),
        xr.Dataset({"sst": ("cosp_tau", noise(40))}),
    ],
)
def test_stations_tracks_and_profiles_pass_quietly(other):
    xr.testing.assert_identical(history().merge(other).remap.to_grid(30).sst, other.sst)


@pytest.mark.parametrize("dim", ["nCells", "anything"])
def test_converting_no_field_is_a_failure(dim, tmp_path):
    data = on_grid(GRID, sst=(dim, noise(100)))
    with pytest.raises(remapgpu.GridError, match=r"No field .*'sst'"):
        data.remap.to_grid(30)
    with pytest.raises(remapgpu.RemapError, match=r"No field .*'sst'"):
        converted(data, tmp_path, grid=30)
    assert not (tmp_path / "out.nc").exists()


def test_the_fields_of_a_group_with_no_grid_are_named(tmp_path):
    history().to_netcdf(tmp_path / "in.nc", group="air")
    scattered("ocean").to_netcdf(tmp_path / "in.nc", "a", group="sea")
    (note,) = converted(xr.Dataset(), tmp_path, grid=30).notes
    assert "/sea" in note and "'sst' was not remapped" in note


@pytest.mark.filterwarnings("error")
def test_months_that_groupby_gave_the_coordinates_are_no_grid():
    monthly = xr.concat([history().reset_coords()] * 12, "month", data_vars="all").assign(mean=("month", np.ones(12)))
    assert monthly.remap.to_grid(30)["mean"].dims == ("month",)
