"""Finding grids in Datasets, with and without source=."""

import numpy as np
import pytest
import xarray as xr

from remapgpu import GridError, Remapper
from remapgpu.discover.horizontal import stated
from remapgpu.discover.horizontal.find import find
from remapgpu.discover.variables import Variables
from remapgpu.grids import CubedSphere, Grid, QuadMesh, Quadrature, sphere
from remapgpu.grids.quadrature import NP4
from tests.grids.meshes import exodus, refined, shuffled
from tests.support import cube, noise, on_grid, shared_file, y22

PG2 = Quadrature("cells", 2)


def with_noise(grid):
    return on_grid(grid, T=(("time", "ncol"), noise(2, grid.size)))


def remapped(data, **keywords):
    return data.remap.to_grid(15, **{"method": "bilinear"} | keywords)


def assert_same(result, expected):
    xr.testing.assert_allclose(result, expected, rtol=0, atol=1e-11)


@pytest.mark.parametrize(
    "save",
    [
        lambda ds: ds.set_coords(["lat", "lon"]),
        lambda ds: ds.rename(lat="latitude", lon="long", ncol="cell"),
        lambda ds: ds.rename(lat="phi", lon="lam"),
        lambda ds: ds.assign(lat=ds.lat.expand_dims(time=2), lon=ds.lon.expand_dims(time=2)),
        lambda ds: ds.isel(ncol=shuffled(ds.sizes["ncol"])),
        lambda ds: ds.assign(lat_vertices=ds.lat.expand_dims(nv=1), area=ds.lat * 0),
        lambda ds: ds.chunk(ncol=100),
    ],
)
def test_files_as_users_save_them(save):
    clean = with_noise(cube(3))
    assert_same(remapped(save(clean)).compute(), remapped(clean))


@pytest.mark.parametrize("rule", [NP4, Quadrature("gauss", 1)], ids=repr)
@pytest.mark.parametrize("dims", [("e", "j", "i", "time"), ("i", "time", "e", "j")])
def test_elements_on_axes_in_any_order(rule, dims):
    mesh = CubedSphere(4, "equiangular")
    lat, lon = sphere.to_degrees(mesh.positions(rule.points))
    values = noise(*lat.shape, 2)
    data = xr.Dataset({"lat": (list("eji"), lat), "lon": (list("eji"), lon), "T": ([*"eji", "time"], values)})
    result = remapped(data.isel(e=shuffled(mesh.n_elements)).transpose(*dims), method="spectral")["T"]
    assert result.dims == ("lat", "lon", "time")
    expected = Remapper(Grid(mesh, rule, per_element=True), 15, method="spectral").apply(values.reshape(-1, 2), 0)
    on_edges = (result.lon % 22.5 == 0).values
    np.testing.assert_allclose(result.values[:, ~on_edges], expected[:, ~on_edges], atol=1e-12)
    named = remapped(data[["T"]], source=Grid(mesh, rule).name, method="spectral")
    np.testing.assert_allclose(named["T"].values, expected, atol=1e-12)


def grid_files(grid):
    lat, lon = grid.coordinates()
    return {
        "history": on_grid(grid),
        "scrip": xr.Dataset(
            {
                "grid_center_lat": ("grid_size", np.radians(lat), {"units": "radians"}),
                "grid_center_lon": ("grid_size", np.radians(lon), {"units": "radians"}),
                "grid_corner_lat": (("grid_size", "grid_corners"), np.zeros((grid.size, 4))),
                "grid_corner_lon": (("grid_size", "grid_corners"), np.zeros((grid.size, 4))),
            }
        ),
        "esmf": xr.Dataset({"centerCoords": (("elementCount", "coordDim"), np.stack([lon, lat], axis=-1))}),
        "exodus": exodus(grid.mesh),
    }


@pytest.mark.parametrize("kind", ["history", "scrip", "esmf", "exodus"])
@pytest.mark.parametrize("rule", [NP4, PG2], ids=repr)
def test_a_grid_file_stands_in_for_coordinates(kind, rule, tmp_path):
    grid = Grid(refined(), rule)
    data, described = with_noise(grid), grid_files(grid)[kind]
    described.to_netcdf(tmp_path / "grid.nc")
    expected = remapped(data, source=grid)
    for source in (described, tmp_path / "grid.nc", str(tmp_path / "grid.nc")):
        assert_same(remapped(data[["T"]], source=source), expected)
    assert_same(remapped(data.isel(ncol=shuffled(grid.size)), source=described), expected)
    with pytest.raises(GridError, match=f"has {grid.size - 1} columns, but .* has {grid.size}"):
        remapped(data[["T"]].isel(ncol=slice(1, None)), source=described)


@pytest.mark.parametrize("name", ["ne4pg2", "ne4pg3", "ne4np4:equiangular"])
def test_a_name_stands_in_for_coordinates(name):
    data = with_noise(Grid.from_name(name))
    assert_same(remapped(data["T"], source=name), remapped(data.set_coords(["lat", "lon"])["T"]))
    assert_same(Remapper(name, 15, method="bilinear")(data[["T"]]), remapped(data))


def test_coordinates_decide_the_element_map():
    assert Remapper(on_grid(Grid.from_name("ne4pg2:equiangular")), source="ne4pg2").source.name == "ne4pg2:equiangular"


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (None, r"^(?!.*ne\d).*no coordinates along 'ncol'.*source= its mesh file"),
        ("ne4np4", "'ne4np4:equiangular'.*'ne4np4:bilinear'"),
        ("ne5pg2", "866 columns, but ne5pg2:bilinear has 600"),
        ("ne4", "neither a file nor a grid's name"),
        ("x" * 5000, "neither a file nor a grid's name"),
        (__file__, "can't be read as netCDF"),
        (30, "not int"),
        (xr.Dataset(), "neither a mesh nor"),
        (exodus(refined()).isel(num_nod_per_el1=slice(3)), "aren't quadrilaterals"),
        (exodus(refined()).isel(num_nodes=slice(9)), "vertices 1 to 9"),
        (exodus(refined()).isel(num_dim=slice(2)), "aren't on a sphere"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_errors_without_coordinates(source, message):
    with pytest.raises(GridError, match=message):
        remapped(with_noise(cube(4))[["T"]], source=source)


@pytest.mark.parametrize("source", [None, "ne4pg2", "ne4np4:bilinear"])
@pytest.mark.parametrize("without", [[], ["lat_d", "lon_d"], ["lat", "lon"]])
def test_each_variable_goes_by_its_own_grid(source, without):
    physics, dynamics = with_noise(Grid.from_name("ne4pg2")), with_noise(cube(4))
    both = physics.merge(dynamics.rename(ncol="ncol_d", lat="lat_d", lon="lon_d", T="T_d")).drop_vars(without)
    result = remapped(both, source=source)
    assert_same(result["T"], remapped(physics)["T"])
    assert_same(result["T_d"], remapped(dynamics)["T"])
    assert Remapper(both, source=source).source.name == "ne4pg2:bilinear"


def test_a_second_grid_is_never_guessed():
    data = with_noise(Grid.from_name("ne4pg2"))
    with pytest.raises(GridError, match=r"'ncol_d' has no coordinates.*865 columns"):
        remapped(data.assign(U=("ncol_d", noise(865))))
    with pytest.raises(GridError, match=r"'ncol_d' has no coordinates.*order of its elements"):
        remapped(data.assign(U=("ncol_d", noise(866))).isel(ncol=shuffled(384)))


def test_stations_pass_through_and_regional_output_takes_the_main_mesh():
    data = with_noise(cube(4))
    region = data.isel(ncol=slice(169)).rename(ncol="ncol_r", lat="lat_r", lon="lon_r", T="T_r")
    stations = xr.Dataset({"site_lat": ("site", [1.0, 2]), "site_lon": ("site", [30.0, 40])})
    result = remapped(xr.merge([data, region, stations]))
    xr.testing.assert_identical(result.site_lat, stations.site_lat)
    inside, outside = {"lat": 7.5, "lon": 7.5}, {"lat": 7.5, "lon": 187.5}
    assert_same(result.T_r.sel(inside), result["T"].sel(inside))
    assert result.T_r.sel(outside).isnull().all()
    assert_same(remapped(data[["T"]].merge(stations), source="ne4np4:bilinear")["T"], result["T"])


@pytest.mark.parametrize(
    ("name", "method"),
    [
        *(("ne8np4:bilinear", method) for method in ("bounded", "spectral", "bilinear", "nearest")),
        *(("ne8pg2", method) for method in ("bilinear", "nearest")),
    ],
)
def test_a_region_is_the_whole_inside_and_nan_outside(name, method):
    data = with_noise(Grid.from_name(name))
    region = data.isel(ncol=((abs(data.lat - 20) < 40) & (abs(data.lon - 100) < 50)).values)
    whole = data.remap.to_grid(5, method=method)["T"]
    part = region.remap.to_grid(5, method=method, source=name)["T"]
    inside = {"lat": slice(-5, 45), "lon": slice(70, 130)}
    assert_same(part.sel(inside), whole.sel(inside))
    assert part.where((abs(part.lat - 20) > 45) | (abs(part.lon - 100) > 58)).isnull().all()


@pytest.mark.parametrize("levels", [8, 384])
def test_a_single_column_has_no_horizontal_axis(levels):
    column = xr.Dataset({"T": ("lev", noise(levels))}, {"lat": 10.0, "lon": 20.0})
    with pytest.raises(GridError, match="no horizontal axis"):
        column.remap.to_grid()


def test_a_result_is_not_remapped_again_without_a_target():
    with pytest.raises(GridError, match="already on a lat-lon grid"):
        remapped(with_noise(cube(3))).remap.to_grid()


@pytest.mark.parametrize(
    ("file", "source", "names"),
    [
        ("ihesp14.TS.12mon.nc", None, ["ne30np4:equiangular"]),
        ("homme26x3458.t.3.nc", None, ["ne8np4:equiangular"]),
        ("homme26x3458.t.3.nc", "HommeMapping.nc", ["ne8np4:equiangular"]),
        ("spa_file_unified_and_complete_ne4_scream.nc", None, ["ne4np4:bilinear"]),
        ("spa_file_unified_and_complete_ne4_scream.nc", "clima_mesh_cgll.g", ["np4 on a mesh of 96 elements"]),
        ("USGS-gtopo30_ne30np4_16xdel2-PFC-consistentSGH.nc", None, ["ne30np4:equiangular"]),
        ("USGS-topo_ne30-np4_smoothedx6t_20260403.nc", None, ["ne30pg2:bilinear", "ne30np4:bilinear"]),
        ("TestSEdata.nc", None, ["ne30pg2:bilinear"]),
        ("ClimSim_low-res_grid-info.nc", None, ["ne4pg2:bilinear"]),
        ("E3SM-MMF.mli.0010-01-01-00000.nc", "ClimSim_low-res_grid-info.nc", ["ne4pg2:bilinear"]),
        ("E3SM-MMF.mli.0010-01-01-00000.nc", "ne4pg2_scrip.nc", ["ne4pg2:bilinear"]),
        ("homme_standalone_ne4np4.nc", "ne4np4-pentagons.nc", ["ne4np4:equiangular"]),
        ("seam.nc", None, ["ne5np8:equiangular"]),
        ("EMC2_demo_EAMv1_Freerun.2012-10-31.nc", "ne30np4", ["ne30np4:equiangular"]),
    ],
)
def test_real_files_are_recognised(file, source, names):
    if source and "." in source:
        source = shared_file(f"models/{source}")
    with xr.open_dataset(shared_file(f"models/{file}"), decode_times=False) as data:
        assert [each.source.name for each in find(Variables.of(data), stated.read(source))] == names


def test_real_regional_output_gets_a_regional_target():
    with xr.open_dataset(shared_file("models/EMC2_demo_EAMv1_Freerun.2012-10-31.nc")) as data:
        result, source = data.remap.to_grid(source="ne30np4"), data["T_155w_to_158w_70n_to_73n"]
        assert 66 < result.lat.min() < result.lat.max() < 77 and 190 < result.lon.min() < result.lon.max() < 215
        assert source.min() <= result[source.name].min() < result[source.name].max() <= source.max()


def test_a_real_esmf_mesh_is_cams_pg3():
    assert Remapper(shared_file("models/ne30pg3.grid.nc")).source.token == Grid.from_name("ne30pg3").token


@pytest.mark.parametrize(("rule", "method", "error"), [(NP4, "spectral", 2e-3), (PG2, "bilinear", 4e-2)])
def test_a_real_refined_mesh(rule, method, error):
    path = shared_file("models/mountain_10_x2.g")
    with xr.open_dataset(path) as file:
        ring = file.coord.values.T[file.connect1.values - 1]
    data = on_grid(Grid(QuadMesh.from_corners(ring[:, [0, 1, 3, 2]]), rule))
    data["T"] = y22(data.lat, data.lon)
    result = remapped(data, method=method)["T"]
    assert abs(result - y22(result.lat, result.lon)).max() < error
    assert_same(remapped(data[["T"]], method=method, source=path)["T"], result)
