"""Sources and targets of every kind, as users give them."""

import numpy as np
import pytest
import xarray as xr

import remapgpu
from remapgpu.errors import GridError, RemapError, TooLargeError
from remapgpu.grids import CubedSphere, Grid, Plane, QuadMesh, Quadrature, sphere, targets
from remapgpu.grids.kinds import outlines
from remapgpu.grids.kinds.native import NativeTarget
from remapgpu.grids.kinds.polygons import Polygons
from remapgpu.grids.quadrature import NP4
from tests.grids.meshes import refined
from tests.grids.polygons import cells_of, curvilinear, esmf, mpas, scrip, ugrid, voronoi
from tests.support import BACKENDS, noise, on_grid, shared_file, y22

MESH = voronoi(300)
AXIS = np.array([0.8, 0.3, 0.5])


def rotation(lat, lon):
    """The east and north components of a solid-body flow that crosses both poles."""
    phi, lam = np.radians(np.broadcast_arrays(lat, lon))
    east = AXIS[2] * np.cos(phi) - np.sin(phi) * (AXIS[0] * np.cos(lam) + AXIS[1] * np.sin(lam))
    return east, AXIS[0] * np.sin(lam) - AXIS[1] * np.cos(lam)


def reanalysis(step=3.0):
    lat, lon = np.linspace(90, -90, round(180 / step) + 1, dtype="f4"), np.arange(0, 360, step, dtype="f4")
    dims, (u, v) = ("latitude", "longitude"), rotation(lat[:, None].astype("f8"), lon.astype("f8"))
    fields = {
        "t": (("valid_time", *dims), np.stack([y22(lat[:, None].astype("f8"), lon)] * 2)),
        "tp": (dims, np.maximum(noise(len(lat), len(lon)), 0)),
        "u": (dims, u),
        "v": (dims, v),
        "slt": (dims, np.broadcast_to(lat[:, None] > 0, u.shape).astype("i2")),
    }
    return xr.Dataset(fields, {"latitude": lat, "longitude": lon, "number": 0})


def run(grid):
    grid = Grid.from_name(grid) if isinstance(grid, str) else grid
    (lat, lon), rain = grid.coordinates(), np.maximum(noise(grid.size), 0)
    fields = {
        "T": y22(lat, lon),
        "PRECT": rain,
        "area": grid.areas(),
        **dict(zip("UV", rotation(lat, lon), strict=True)),
    }
    return on_grid(grid, **{name: ("ncol", values) for name, values in fields.items()})


def total(data, name):
    return float((data[name] * data["area"]).sum())


def with_bounds(mesh):
    lat, lon = outlines.corners(NativeTarget.of(mesh))
    return xr.Dataset(
        {"F": ("cell", noise(mesh.size)), "clat_bnds": (("cell", "nv"), np.radians(lat))},
        {
            "clat": ("cell", np.radians(mesh.lat), {"units": "radian", "bounds": "clat_bnds"}),
            "clon": ("cell", np.radians(mesh.lon), {"units": "radian", "bounds": "clon_vertices"}),
            "clon_vertices": (("cell", "nv"), np.radians(lon)),
        },
    )


def regional_model():
    lat, lon, lat_corners, lon_corners = curvilinear()
    dims = ("rlat", "rlon")
    return xr.Dataset(
        {
            "F": (dims, y22(lat, lon), {"grid_mapping": "rotated_pole"}),
            "rotated_pole": ((), 0, {"grid_mapping_name": "rotated_latitude_longitude"}),
            "lat_vertices": ((*dims, "vertices"), lat_corners),
            "lon_vertices": ((*dims, "vertices"), lon_corners),
        },
        {"lat": (dims, lat), "lon": (dims, lon), "rlat": np.arange(9.0), "rlon": np.arange(12.0)},
    )


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("name", ["ne4pg2", "ne4np4:bilinear", "ne16np4:equiangular"])
def test_a_reanalysis_goes_onto_a_run(name, backend):
    era5, model = reanalysis(), run(name)
    result = era5.remap.to_grid(model, backend=backend)
    assert result["t"].dims == ("valid_time", "ncol") and result["slt"].dtype == "i2"
    for each in "lat", "lon", "area":
        np.testing.assert_array_equal(result[each], model[each])
    # On the fine grid, bilinear's error is at most an eighth of a step squared, times both second derivatives.
    tolerance = np.radians(3) ** 2 / 8 * (4 + 2) if "16" in name else 2e-2
    for ours, theirs in ("t", "T"), ("u", "U"), ("v", "V"):
        assert abs(result[ours] - model[theirs]).max() < tolerance


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("target", ["ne3pg2", "ne2np4:bilinear", "healpix:1", "healpix:1:ring", "F4", "6x12"])
def test_coarsening_keeps_the_total_by_default(target, backend):
    era5 = reanalysis()
    era5["area"] = era5["tp"].copy(data=remapgpu.Remapper(era5, 30).source.areas().reshape(era5["tp"].shape))
    for data, name in (run("ne12pg2"), "PRECT"), (run("ne8np4:bilinear"), "PRECT"), (era5, "tp"):
        result = data.remap.to_grid(target, backend=backend)
        assert result[name].attrs["remap_method"] == "conservative"
        np.testing.assert_allclose(total(result, name), total(data, name), rtol=1e-12)


@pytest.mark.parametrize(
    "change",
    [
        lambda ds: ds.sortby("latitude"),
        lambda ds: ds.assign_coords(longitude=(ds["longitude"] + 180) % 360 - 180),
        lambda ds: ds.assign_coords(longitude=(ds["longitude"] + 180) % 360 - 180).sortby("longitude"),
        lambda ds: xr.concat([ds, ds.isel(longitude=[0]).assign_coords(longitude=[360.0])], "longitude"),
        lambda ds: ds.transpose("longitude", "valid_time", "latitude"),
        lambda ds: ds.rename(latitude="lat", longitude="lon").assign(gw=("lat", np.ones(ds.sizes["latitude"]))),
        lambda ds: ds.chunk(valid_time=1, latitude=20),
    ],
)
@pytest.mark.parametrize("method", ["bilinear", "conservative"])
def test_every_layout_of_a_lat_lon_grid_gives_the_same(change, method):
    era5 = reanalysis(6.0)
    expected, result = (each.remap.to_grid("ne5pg2", method=method) for each in (era5, change(era5)))
    names = ["t", "tp", "u", "v"]
    xr.testing.assert_allclose(result[names].transpose(..., "ncol"), expected[names], atol=1e-13)


def test_lat_lon_to_lat_lon_takes_the_targets_names():
    era5, model = reanalysis(), run("ne8pg2").remap.to_grid(4.5, method="bilinear")
    result = model.remap.to_grid(era5, method="bilinear")
    assert (result["T"] - era5["t"]).sizes == era5["t"].sizes
    assert result["latitude"].attrs["bounds"] == "latitude_bnds" and result["gw"].dims == ("latitude",)
    assert abs(result["T"] - era5["t"]).max() < 0.02 and "lat_bnds" not in result
    np.testing.assert_allclose(era5["u"].remap.to_points(lat=[3], lon=[-9]), rotation(3, -9)[0])


def test_lat_lon_data_needs_a_target():
    with pytest.raises(GridError, match="already on a lat-lon grid"):
        reanalysis().remap.to_grid()


def test_staggered_fields_and_coordinates_spread_over_both_axes():
    lat, lon = np.arange(-90, 91, 6.0), np.arange(0, 360, 6.0)
    axes = {"lat": lat, "lon": lon, "slat": ("slat", lat[1:] - 3, {"units": "degrees_north"})}
    fields = {"T": (("lat", "lon"), y22(lat[:, None], lon)), "US": (("slat", "lon"), y22(lat[1:, None] - 3, lon))}
    result = xr.Dataset(fields | {"w_stag": ("slat", np.ones(30))}, axes).remap.to_grid("ne4pg2", method="bilinear")
    assert set(result.dims) == {"ncol"} and abs(result["US"] - result["T"]).max() < 0.02
    spread = {name: (("y", "x"), each) for name, each in zip(("lon", "lat"), np.meshgrid(lon, lat), strict=True)}
    same = xr.Dataset({"T": (("y", "x"), fields["T"][1]), **spread}).remap.to_grid("ne4pg2", method="bilinear")
    xr.testing.assert_identical(same["T"], result["T"])


@pytest.mark.parametrize(
    "change",
    [
        lambda ds: ds.isel(lat=slice(None, None, 2), lon=slice(None, None, 3)),
        lambda ds: ds.coarsen(lat=2, lon=2).mean(),
        lambda ds: xr.concat([ds, ds], "time", data_vars="all"),
    ],
)
def test_what_xarray_leaves_of_bounds_and_weights_does_no_harm(change):
    data = change(run("ne4pg2").remap.to_grid(10, method="bilinear"))
    expected = data["T"].remap.to_grid(30, method="conservative")
    xr.testing.assert_allclose(data.remap.to_grid(30, method="conservative")["T"], expected.drop_vars("gw"))


def test_rotated_axes_are_not_taken_for_true_ones():
    axes = {name: (name, np.arange(5.0), {"standard_name": name}) for name in ("grid_latitude", "grid_longitude")}
    with pytest.raises(GridError, match="rotated pole"):
        xr.Dataset({"F": (tuple(axes), noise(5, 5))}, axes).remap.to_grid(10)


@pytest.mark.parametrize("target", ["ne2np4:bilinear", "healpix:1", voronoi(40)])
def test_a_fraction_keeps_the_total_in_every_direction(target):
    for data in run("ne4pg2"), run("ne4pg2").remap.to_grid(10, method="conservative"):
        data = data[["T", "area", "lat", "lon"]].assign(part=data["PRECT"].clip(max=1))
        data["T"] = data["T"].where(data["part"] > 0)
        result = data.remap.to_grid(target, fraction="part")
        totals = [float((each["T"] * each["part"] * each["area"]).sum()) for each in (data, result)]
        np.testing.assert_allclose(*totals, rtol=1e-12)


def test_a_regional_lat_lon_source_with_gaps():
    sea = reanalysis()["t"].sel(latitude=slice(60, -30), longitude=slice(90, 270))
    sea = sea.where(sea["latitude"] > 0)
    result = sea.remap.to_grid("ne4pg2")
    lat, lon = result["lat"], result["lon"]
    assert result.where((lat > 10) & (lat < 50) & (abs(lon - 180) < 75), 0).notnull().all()
    assert result.where((lat < -5) | (lat > 70) | (abs(lon - 180) > 105)).isnull().all()


@pytest.mark.parametrize("grid", ["ne3pg2", "ne3np4:bilinear", Grid(refined(4), NP4)], ids=["pg2", "np4", "refined"])
@pytest.mark.parametrize("method", ["auto", "conservative"])
def test_the_same_grid_gives_the_same_values(grid, method):
    model = run(grid)
    order = np.random.default_rng(0).permutation(model.sizes["ncol"]) if isinstance(grid, str) else slice(None)
    other = model.isel(ncol=order).rename(ncol="ncol_d").set_coords(["lat", "lon"])
    difference = model.remap.to_grid(other, method=method) - other
    assert {"lat", "lon"} <= set(difference.coords) and not difference.to_dataarray().any()


def test_a_target_keeps_its_own_axes_labels_and_units():
    grid = Grid(CubedSphere(2), NP4, per_element=True)
    lat, lon = (each.reshape(24, 4, 4).astype("f4") for each in grid.coordinates())
    dims = ("elem", "j", "i")
    other = xr.Dataset({"area": (dims, np.full(lat.shape, 7.0), {"units": "km^2"})}, {"elem": np.arange(24) + 1})
    other = other.assign(latitude=(dims, lat), long=(dims, lon)).expand_dims(time=2)
    result = run("ne3np4:bilinear").remap.to_grid(other, method="spectral")
    assert result["T"].dims == dims and result["area"].attrs["units"] == "km^2"
    xr.testing.assert_equal(result["long"].variable, other["long"][0].variable)
    assert abs(result["T"] - y22(lat, lon)).max() < 0.01 and result["elem"][0] == 1


def test_a_plane_goes_onto_another_planes_nodes():
    def box(elements):
        y, x = Grid(Plane(np.linspace(0, 4, elements + 1), np.linspace(0, 3, elements)), NP4).coordinates()
        return xr.Dataset({"w": ("node", x * y)}, {"x": ("node", x), "y": ("node", y)})

    assert abs(box(3).remap.to_grid(box(4)) - box(4))["w"].max() < 1e-12


@pytest.mark.parametrize("scheme", ["nested", "ring"])
def test_healpix_is_described_as_cf_asks(scheme):
    model = run("ne8pg2")
    result = model.remap.to_grid(f"healpix:2:{scheme}")
    assert result["T"].dims == ("cell",) and result["T"].attrs["grid_mapping"] == "crs"
    stated = {"grid_mapping_name": "healpix", "refinement_level": 2, "indexing_scheme": scheme}
    assert stated.items() <= result["crs"].attrs.items() and result["cell"].attrs["standard_name"] == "healpix_index"
    np.testing.assert_allclose(result["PRECT"].mean(), total(model, "PRECT") / (4 * np.pi), rtol=1e-12)
    assert abs(result["U"] - rotation(result["lat"], result["lon"])[0]).max() < 0.03
    xr.testing.assert_identical(model.remap.to_grid(result), result)


@pytest.mark.parametrize("writer", [lambda mesh: scrip(NativeTarget.of(mesh)), esmf, ugrid, mpas])
def test_a_mesh_file_is_a_source_and_a_target(writer, tmp_path):
    writer(MESH).to_netcdf(path := tmp_path / "mesh.nc")
    ocean = xr.Dataset({"F": (("Time", "nCells", "nVertLevels"), noise(1, 300, 3))})
    result = ocean.remap.to_grid(15, source=path)
    np.testing.assert_allclose(total(result, "F"), (MESH.areas() @ ocean["F"].values).sum(), rtol=1e-12)
    model = run("ne8pg2")
    back = model.remap.to_grid(path)
    np.testing.assert_allclose(total(back, "PRECT"), total(model, "PRECT"), rtol=1e-12)
    np.testing.assert_allclose(total(back.remap.to_grid(30), "PRECT"), total(model, "PRECT"), rtol=1e-12)


@pytest.mark.parametrize("backend", BACKENDS)
def test_data_that_holds_its_own_mesh_needs_no_option(backend):
    values = noise(MESH.size)
    expected = xr.Dataset({"F": ("ncol", values)}).remap.to_grid(source=MESH, backend=backend)
    assert expected["F"].shape == (18, 36)
    for data in mpas(MESH).assign(F=("nCells", values)), ugrid(MESH).assign(F=("n_face", values)), with_bounds(MESH):
        xr.testing.assert_allclose(data.remap.to_grid(backend=backend), expected, atol=1e-12)


def test_an_oceans_winds_are_vectors_and_its_land_is_missing():
    ocean = voronoi(2000, lambda lat, lon: (lat > -30) | (lon > 120))
    east, north = rotation(ocean.lat, ocean.lon)
    data = mpas(ocean).assign(avg_velocityZonal=("nCells", east), avg_velocityMeridional=("nCells", north))
    result = data.remap.to_grid(5)
    assert result["avg_velocityZonal"].sel(lat=slice(None, -40), lon=slice(20, 100)).isnull().sum() > 100
    # A cell's value is off by up to the flow's gradient, which is 1, times the cell's radius.
    assert abs(result["avg_velocityMeridional"][-1] - rotation(87.5, result["lon"])[1]).max() < np.radians(2.5)


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_sea_floor_is_missing_though_mpas_declares_no_fill_value(backend):
    temperature = np.where(MESH.lat > 20, np.float32(-9.99999979e33), np.float64(4))
    ocean = mpas(MESH).assign(T=("nCells", temperature), areaCell=("nCells", MESH.areas() * 4e13, {"units": "m^2"}))
    result = ocean.remap.to_grid(10, backend=backend)
    assert (result["T"].fillna(4) == 4).all() and result["T"][-1].isnull().all() and result["T"][0].notnull().all()
    np.testing.assert_allclose(result["area"].sum(), ocean["areaCell"].sum())


def test_cells_are_matched_to_a_mesh_by_their_coordinates():
    data = xr.Dataset({"F": ("ncol", noise(300))}, {"lat": ("ncol", MESH.lat), "lon": ("ncol", MESH.lon)})
    expected = data.remap.to_grid(20, source=MESH)
    xr.testing.assert_allclose(data.isel(ncol=slice(None, None, -1)).remap.to_grid(20, source=MESH), expected)
    north = data.isel(ncol=MESH.lat > 0).remap.to_grid(20, source=MESH)["F"]
    xr.testing.assert_allclose(north.where(north["lat"] > 30), expected["F"].where(north["lat"] > 30))
    with pytest.raises(GridError, match="aren't the centres"):
        data.assign_coords(lon=data["lon"] + 7).remap.to_grid(20, source=MESH)
    with pytest.raises(GridError, match="no one horizontal axis of that size"):
        data.drop_vars(["lat", "lon"]).isel(ncol=slice(200)).remap.to_grid(20, source=MESH)


@pytest.mark.parametrize("order", [[0, 1, 3, 2], [2, 3, 1, 0]])
def test_a_ugrid_mesh_of_quadrilaterals_allows_interpolation(order):
    mesh = QuadMesh.from_corners(CubedSphere(12).positions(np.array([-1.0, 1.0])).reshape(-1, 4, 3))
    faces = Polygons.from_vertices(*sphere.to_degrees(mesh.vertices), mesh.elements[:, order])
    data = xr.Dataset({"psi": ("ncol", y22(faces.lat, faces.lon))})
    result = data.remap.to_grid(5, source=ugrid(faces), method="bilinear")
    assert abs(result["psi"] - y22(result["lat"], result["lon"])).max() < 0.02


def test_a_curvilinear_grid_with_and_without_bounds():
    region, model = regional_model(), run("ne32pg2")
    result = model.remap.to_grid(region)
    assert result["T"].dims == ("rlat", "rlon") and result["T"].attrs["remap_method"] == "conservative"
    assert abs(result["T"] - region["F"]).max() < 5e-3
    points = model.remap.to_grid(region["F"])
    assert points["T"].attrs["remap_method"] == "bilinear" and abs(points["T"] - region["F"]).max() < 1e-3
    back = region.remap.to_grid()
    assert "rotated_pole" not in back and "grid_mapping" not in back["F"].attrs and back.sizes["lat"] < 20
    assert abs(back["F"] - y22(back["lat"], back["lon"])).max() < 0.05


def test_gaussian_latitudes_get_gauss_weights():
    named = run("ne3pg2").remap.to_grid("F6", method="conservative")
    given = run("ne3pg2").remap.to_grid(lat=named["lat"].values[::-1], lon=named["lon"].values, method="conservative")
    for result in named, given:
        np.testing.assert_allclose(result["gw"], np.polynomial.legendre.leggauss(12)[1], rtol=1e-12)


def test_a_remapper_serves_other_data_on_the_same_source():
    era5 = reanalysis(6.0)
    remapper = remapgpu.Remapper(era5, "ne3pg2")
    expected = remapper(era5)
    xr.testing.assert_equal(remapper(era5["t"]), expected["t"])
    np.testing.assert_array_equal(remapper.apply(era5["t"].values), expected["t"])
    with pytest.raises(GridError, match="another order"):
        remapper(era5.sortby("latitude"))
    remapper = remapgpu.Remapper(data := with_bounds(MESH), 20)
    np.testing.assert_array_equal(remapper(data["F"]), remapper(data)["F"])


@pytest.mark.parametrize("target", ["healpix:1", "ne2np4:bilinear", "F4", "run.nc", "mesh.nc"])
def test_convert_and_map_files_give_the_accessors_numbers(target, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    era5 = reanalysis(6.0)
    era5.to_netcdf("era5.nc")
    run("ne3pg2").to_netcdf("run.nc")
    mpas(voronoi(40)).to_netcdf("mesh.nc")
    expected = era5.remap.to_grid(target)
    remapgpu.convert("era5.nc", "out.nc", target)
    converted = xr.load_dataset("out.nc")
    xr.testing.assert_equal(converted, expected)
    assert converted["t"].attrs == expected["t"].attrs
    names = {"F4": "8x16", "run.nc": "ne3pg2:bilinear", "mesh.nc": "a mesh of 40 polygons"}
    assert converted.attrs["remap_target_grid"] == names.get(target, target)

    remapgpu.Remapper("era5.nc", target).to_netcdf("map.nc")
    saved = xr.load_dataset("map.nc")
    applied = np.bincount(saved["row"] - 1, saved["S"] * era5["tp"].values.ravel()[saved["col"] - 1])
    np.testing.assert_allclose(applied, expected["tp"].values.ravel(), atol=1e-14)
    np.testing.assert_allclose(saved["frac_a"], 1, rtol=1e-12)
    assert saved["src_grid_dims"].values.tolist() == [60, 31]


@pytest.mark.parametrize(
    ("target", "error", "message"),
    [
        ("ne30", RemapError, "neither a grid's name nor a file.*ne30pg2, F128, healpix:8"),
        ("healpix:8:spiral", RemapError, "neither a grid's name nor a file"),
        ("healpix:14", TooLargeError, "the limit is 13"),
        ("healpix:-1", RemapError, "from 0 to 13"),
        ("F0", RemapError, "Gaussian grid has 1 to"),
        ("ne4096pg8:bilinear", TooLargeError, "too large"),
        ("ne30np4", GridError, "must say how nodes are placed"),
        (CubedSphere(4), RemapError, "Pass Grid"),
        (Grid(Plane(np.arange(3.0), np.arange(3.0)), Quadrature("gll", 2)), RemapError, "plane and a sphere"),
        (with_bounds(voronoi(20)).isel(cell=[0, 1, 2, 1]), RemapError, "cells overlap: cell 1 .* and cell 3"),
        (run("ne2pg2").isel(ncol=slice(7)), RemapError, "to_points"),
    ],
)
def test_bad_targets(target, error, message):
    with pytest.raises(error, match=message):
        run("ne2pg2").remap.to_grid(target)


def test_a_pg2_grid_file_is_still_a_grid_of_elements():
    grid = Grid.from_name("ne3pg2")
    result = reanalysis().remap.to_grid(scrip(NativeTarget.of(cells_of(grid))))
    xr.testing.assert_allclose(result, reanalysis().remap.to_grid(grid))
    assert reanalysis().remap.to_grid(scrip(targets.global_grid(30)))["tp"].dims == ("lat", "lon")


def test_real_meshes():
    vortex = xr.load_dataset(shared_file("models/outCSne30_vortex.nc"))
    result = vortex.remap.to_grid(2, source=shared_file("models/outCSne30.ug"), method="bilinear")["psi"]
    # Cells in the wrong order would put the two extremes side by side.
    assert abs(result.diff("lat")).mean() < 0.02 and result.max() - result.min() > 0.9
    ocean = xr.load_dataset(shared_file("models/mpas_mesh_QU_1920km.nc"))
    ocean["F"] = np.sin(ocean["latCell"]) ** 2
    result = ocean.remap.to_grid(shared_file("models/ne4np4-pentagons.nc"), method="conservative")
    np.testing.assert_allclose(total(result, "F"), (ocean["F"] * ocean["areaCell"]).sum(), rtol=1e-6)
    assert set(result.data_vars) == {"F", "area"}


def test_fine_pixels_keep_the_mean_of_nodes_by_default():
    grid = Grid.from_name("ne2np4:bilinear")
    values = noise(grid.size) ** 4
    pixels = on_grid(grid, F=("ncol", values)).remap.to_grid("healpix:3")["F"]
    np.testing.assert_allclose(pixels.mean(), np.average(values, weights=grid.areas()), rtol=1e-12)
