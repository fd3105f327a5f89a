"""Finding the grids of land history, surface data, domain files and the coupler's history."""

import numpy as np
import pytest
import xarray as xr

from remapgpu import GridError, Remapper
from remapgpu.discover.horizontal import stated
from remapgpu.discover.horizontal.find import find
from remapgpu.discover.variables import Variables
from remapgpu.grids import Grid, Quadrature
from tests.grids.meshes import exodus, refined, shuffled
from tests.support import noise, on_grid, y22

pytestmark = pytest.mark.filterwarnings("ignore:This land model's data has no landfrac")

PG2 = Grid.from_name("ne6pg2")


def land(grid=PG2, fill=np.nan, dim="lndgrid"):
    """About three fifths of the columns are ocean, the first and the last among them."""
    lat, lon = grid.coordinates()
    is_land = np.sin(np.radians(2 * lon + lat)) > 0.3
    is_land[[0, -1]] = False
    coordinates = {"lat": lat, "lon": lon}
    data = xr.Dataset({name: (dim, np.where(is_land, each, fill).astype("f4")) for name, each in coordinates.items()})
    return data.assign(snow=(dim, np.where(is_land, y22(lat, lon), np.nan)))


def found(data, source=None):
    return {each.dims: each.source.token for each in find(Variables.of(data), stated.read(source))}


def remapped(data, **keywords):
    return data.remap.to_grid(10, method="bilinear", **keywords)


@pytest.mark.parametrize("fill", [np.nan, 1e36, -9999, 0])
@pytest.mark.parametrize("name", ["ne6pg2", "ne6pg2:equiangular", "ne4pg3", "ne4np4:equiangular", "ne4np4:bilinear"])
def test_the_whole_grid_is_found_without_the_ocean(name, fill):
    grid = Grid.from_name(name)
    data = land(grid, fill)
    for source in (None, name.partition(":")[0], on_grid(grid), data):
        assert found(data, source) == {("lndgrid",): grid.token}


def test_files_that_were_joined_along_time(tmp_path):
    for month in range(2):
        data = land().assign(snow=lambda ds, month=month: ds.snow.expand_dims(time=[month]))
        data.to_netcdf(tmp_path / f"{month}.nc", encoding={name: {"_FillValue": 1e36} for name in data})
    for decodes in (True, False):
        with xr.open_mfdataset(sorted(tmp_path.glob("*.nc")), data_vars="all", mask_and_scale=decodes) as joined:
            assert joined.lat.dims == ("time", "lndgrid")
            assert found(joined) == found(joined.compute()) == {("lndgrid",): PG2.token}


def test_a_remapper_and_its_map_serve_land_and_atmosphere(tmp_path):
    data, remapper = land(), Remapper(on_grid(PG2), 10, method="bilinear")
    expected = remapper(on_grid(PG2, snow=("ncol", data.snow.values))).snow
    xr.testing.assert_equal(remapper(data).snow, expected)
    remapper.to_netcdf(tmp_path / "map.nc")
    xr.testing.assert_allclose(land(fill=1e36).remap.to_grid(weights=tmp_path / "map.nc").snow, expected)
    with pytest.raises(GridError, match="aren't the data's"):
        data.roll(lndgrid=40).remap.to_grid(weights=tmp_path / "map.nc")


def test_every_located_column_is_checked():
    data = land(Grid.from_name("ne24pg2"))
    data.lat[np.flatnonzero(data.lat.notnull())[-1]] += 0.05
    for source in (None, "ne24pg2"):
        with pytest.raises(GridError):
            found(data, source)


def test_a_refined_mesh_needs_its_source():
    grid = Grid(refined(), Quadrature("cells", 2))
    with pytest.raises(GridError, match=r"missing in .* source= the whole grid"):
        found(land(grid))
    expected = remapped(on_grid(grid, snow=("ncol", land(grid).snow.values))).snow
    for source in (exodus(grid.mesh), on_grid(grid)):
        xr.testing.assert_allclose(remapped(land(grid), source=source).snow, expected)


@pytest.mark.parametrize("method", ["bilinear", "nearest", "conservative"])
def test_ocean_columns_that_cannot_be_placed_are_absent(method):
    data = land()
    expected = data.remap.to_grid(10, method=method).snow
    xr.testing.assert_allclose(data.isel(lndgrid=shuffled(PG2.size)).remap.to_grid(10, method=method).snow, expected)
    cut = data.isel(lndgrid=slice(1, None))
    with pytest.raises(GridError, match="source="):
        found(cut)
    xr.testing.assert_allclose(cut.remap.to_grid(10, method=method, source="ne6pg2").snow, expected)
    trimmed = data.isel(lndgrid=slice(1, 500))
    whole = data.assign(snow=data["snow"].where(data["lndgrid"] < 500)).remap.to_grid(10, method=method).snow
    part = trimmed.remap.to_grid(10, method=method, source="ne6pg2").snow
    np.testing.assert_allclose(part, whole)


def test_columns_that_may_hold_values_are_never_left_out():
    with pytest.raises(GridError, match="can't be placed"):
        found(land(dim="ncol").isel(ncol=shuffled(PG2.size)), "ne6pg2")


def test_the_positions_of_plant_types_are_no_grid():
    data, finer = land(), on_grid(Grid.from_name("ne8pg2"))
    for prefix, dim in [("pfts1d", "pft"), ("cols1d", "column"), ("land1d", "landunit"), ("grid1d", "gridcell")]:
        data = data.merge(finer.rename(ncol=dim, lat=f"{prefix}_lat", lon=f"{prefix}_lon"))
    assert found(data) == found(data, "ne6pg2") == {("lndgrid",): PG2.token}


def test_surface_data_and_domain_files():
    data = on_grid(PG2, frac=("ncol", noise(PG2.size))).drop_attrs()
    expected = remapped(data).frac
    xr.testing.assert_equal(remapped(data.rename(ncol="gridcell", lat="LATIXY", lon="LONGXY")).frac, expected)
    domain = data.rename(ncol="ni", lat="yc", lon="xc").expand_dims("nj")
    result = remapped(domain.assign(xv=domain.xc.expand_dims(nv=4, axis=2), yv=domain.yc.expand_dims(nv=4, axis=2)))
    xr.testing.assert_equal(result.frac, expected)
    assert not {"xc", "yc", "xv", "yv"} & set(result.variables)


def bundle(name, **fields):
    dims = ("time", f"{name}_ny", f"{name}_nx")
    return xr.Dataset({f"{name}_{key}": (dims, np.asarray(values)[None, None]) for key, values in fields.items()})


def test_each_bundle_lies_on_the_domain_that_its_name_gives():
    """The land has as many columns as the atmosphere but another grid, and the ocean's grid is unknown."""
    air, ground = on_grid(PG2), land(Grid.from_name("ne4pg3"))
    heat = y22(air.lat, air.lon)
    parts = [
        bundle("doma", lat=air.lat, lon=air.lon, aream=heat),
        bundle("doml", lat=ground.lat, lon=ground.lon),
        bundle("domo", lat=10 * noise(2000), lon=50 * noise(2000, seed=1)),
        *(bundle(name, Faxx_lat=heat) for name in ("a2x", "x2a", "fraca", "o2xa", "a2x3h")),
        *(bundle(name, Sl_snow=ground.snow) for name in ("l2x", "x2l")),
        bundle("o2x", So_t=noise(2000)),
    ]
    with pytest.warns(UserWarning, match="^'o2x_So_t' was not remapped"):
        result = remapped(xr.merge(parts))
    for name in ("a2x", "x2a", "fraca", "o2xa", "a2x3h"):
        np.testing.assert_array_equal(result[f"{name}_Faxx_lat"][0], remapped(air.assign(heat=heat)).heat)
    for name in ("l2x", "x2l"):
        np.testing.assert_array_equal(result[f"{name}_Sl_snow"][0], remapped(ground).snow)
    assert result.o2x_So_t.dims == ("time", "o2x_ny", "o2x_nx")
    assert "doma_aream" not in result
    assert remapped(xr.merge(parts[3:5]), source="ne6pg2").x2a_Faxx_lat.dims == ("time", "lat", "lon")
