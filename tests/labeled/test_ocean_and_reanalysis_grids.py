"""Grids as ocean models, land models and reanalyses write them, and as xarray leaves them."""

import numpy as np
import pytest
import xarray as xr

import remapgpu
from remapgpu.cli import describe
from remapgpu.errors import GridError, RemapError
from remapgpu.grids import Grid
from tests.grids.polygons import mpas, voronoi

NORTH, EAST = {"units": "degrees_north"}, {"units": "degrees_east"}
ROW, COLUMN = np.mgrid[0:6, 0:8]
CORNERS = np.array([[0, 0, 1, 1], [0, 1, 1, 0]]) - 0.5
AXES = ("yh", "xh")


def native(name):
    grid = Grid.from_name(name)
    lat, lon = grid.coordinates()
    columns = {"lat": lat, "lon": lon, "area": grid.areas(), "T": 2 + np.sin(np.radians(lat))}
    return xr.Dataset({name: ("ncol", values) for name, values in columns.items()})


def lat_lon(step=10):
    axes = {"lat": np.arange(-90 + step / 2, 90, step), "lon": np.arange(step / 2, 360, step)}
    bounds = {f"{name}_bnds": ((name, "nv"), each[:, None] + [-step / 2, step / 2]) for name, each in axes.items()}
    data = xr.Dataset(bounds, axes)
    return data.assign(T=data["lat"] + 0 * data["lon"])


def sheared(lat, lon, field, shift=0.0):
    """Cells whose rows slope, and a field that is their latitude."""
    row, column = ROW + shift, COLUMN + shift
    rows, columns = row[..., None] + CORNERS[0], column[..., None] + CORNERS[1]
    data = xr.Dataset(
        {
            field: (AXES, 4 * row + 2 * column),
            f"{lat}_bnds": ((*AXES, "nv"), 4 * rows + 2 * columns),
            f"{lon}_bnds": ((*AXES, "nv"), 4 * columns),
        },
        {lat: (AXES, 4 * row + 2 * column, NORTH), lon: (AXES, 4 * column, EAST)},
    )
    data[field].encoding["coordinates"] = f"{lon} {lat}"
    return data


def mom6():
    nominal = {"yh": ("yh", 4.0 * np.arange(6), NORTH), "xh": ("xh", 4.0 * np.arange(8), EAST)}
    return xr.Dataset(coords=nominal).merge(sheared("geolat", "geolon", "L"))


def cice():
    data = sheared("ULAT", "ULON", "uvel", shift=0.5).merge(sheared("TLAT", "TLON", "aice"))
    return data.assign(hi=data["aice"])


@pytest.mark.parametrize("without", [[], ["geolat_bnds", "geolon_bnds"]])
@pytest.mark.parametrize("are_coordinates", [True, False])
def test_a_target_lies_at_its_true_coordinates_not_its_nominal_axes(without, are_coordinates):
    target = mom6().drop_vars(without)
    result = lat_lon().remap.to_grid(target if are_coordinates else target.reset_coords(), method="bilinear")
    np.testing.assert_allclose(result["T"], target["geolat"], atol=1e-9)


def test_a_source_with_nominal_axes_needs_its_corners():
    with pytest.raises(GridError, match="'geolat' and 'geolon' disagree"):
        mom6().drop_vars(["geolat_bnds", "geolon_bnds"]).remap.to_grid(10)


def test_a_copy_of_the_axes_or_a_field_of_latitudes_leaves_a_grid_lat_lon():
    data = lat_lon()
    lat, lon = xr.broadcast(data["lat"], data["lon"])
    data = data.assign_coords(geolat=lat.where(lat > 0).assign_attrs(NORTH), geolon=(lon - 360).assign_attrs(EAST))
    assert "geolat" not in data.remap.to_grid(30, method="bilinear").variables
    data = lat_lon().assign(lat_of_origin=lat / 2, lon_of_origin=lon / 2)
    assert remapgpu.Remapper(data, 30).source.name == "a lat-lon grid of 18 x 36"


def test_a_target_lies_at_the_points_that_its_fields_name():
    target = cice().drop_dims("nv")
    for like, lat in (target, "TLAT"), (target["aice"], "TLAT"), (target["uvel"], "ULAT"):
        result = lat_lon().remap.to_grid(like, method="bilinear")
        np.testing.assert_allclose(result["T"], target[lat], atol=1e-9)


def test_a_field_at_other_points_is_not_remapped_from_the_cells():
    data, point = cice(), {"lat": [15.5], "lon": [13.0], "method": "nearest"}
    with pytest.warns(UserWarning, match="'uvel' was left out: it lies at 'ULAT' and 'ULON'"):
        result = data.remap.to_points(**point)
    assert set(result.variables) == {"aice", "hi", "lat", "lon"}
    assert result["aice"].item() == 14
    with pytest.raises(RemapError, match="'uvel' can't be remapped"):
        data.remap.to_points(vars=["uvel"], **point)
    assert data[["uvel", "ULAT_bnds", "ULON_bnds"]].remap.to_points(**point)["uvel"].item() == 17


@pytest.mark.parametrize(
    "change",
    [
        lambda data: data.coarsen(lat=3, lon=3).mean(),
        lambda data: data.isel(lat=slice(None, None, -2), lon=slice(1, None, 3)),
        lambda data: data.interp(lat=np.arange(-90, 91, 20), lon=np.arange(0, 360, 20)),
    ],
)
def test_a_target_with_stale_bounds_keeps_the_total(change):
    source, target = native("ne4pg2"), change(lat_lon())
    result = source.remap.to_grid(target, method="conservative")
    np.testing.assert_allclose((result["T"] * result["area"]).sum(), 8 * np.pi, rtol=1e-10)
    np.testing.assert_allclose(result["area"].values.ravel(), remapgpu.Remapper(target, 30).source.areas().ravel())


@pytest.mark.parametrize("rows", [[1, 3, 9, 16], [3, 9, 15]])
def test_a_targets_chosen_bands_keep_their_gaps(rows):
    target = lat_lon().isel(lat=rows)
    np.testing.assert_array_equal(native("ne4pg2").remap.to_grid(target)["lat_bnds"], target["lat_bnds"])


def land(name, radius=6371.22):
    data = native(name).rename(ncol="lndgrid")
    data["landfrac"] = (data["lat"] / 40).clip(0, 1) * (data["lon"] < 200)
    data["area"] = (data["area"] * radius**2).assign_attrs(units="km^2")
    return data.where(data["landfrac"] > 0)


@pytest.mark.parametrize("target", [native("ne3pg2"), land("ne3pg2"), land("ne3pg2", radius=6000)])
def test_the_land_total_is_kept_on_another_runs_grid(target):
    source = land("ne4pg2")
    result = source.remap.to_grid(target)
    totals = [(each["T"] * each["landfrac"] * each["area"]).sum() for each in (source, result)]
    np.testing.assert_allclose(*totals, rtol=1e-10)
    assert result["area"].attrs["units"] == "km^2"


def test_gaps_in_a_targets_area_are_filled():
    result = native("ne4pg2").remap.to_grid(land("ne3pg2"))
    np.testing.assert_allclose(result["area"], native("ne3pg2")["area"] * 6371.22**2, rtol=1e-10)


@pytest.mark.parametrize("target", ["ne2pg2", 30])
def test_a_zonal_mean_does_not_stop_the_other_fields(target):
    data = lat_lon().assign(zonal=lambda data: data["T"].mean("lon"))
    with pytest.warns(UserWarning, match="^'zonal' was left out"):
        result = data.remap.to_grid(target, method="bilinear")
    xr.testing.assert_identical(result, lat_lon().remap.to_grid(target, method="bilinear"))


def test_info_shows_a_lat_lon_file(tmp_path):
    lat_lon().to_netcdf(tmp_path / "era.nc")
    text = "\n".join(describe.file(tmp_path / "era.nc", {}))
    assert "Grid:   a lat-lon grid of 18 x 36" in text and "\nT " in text


@pytest.mark.parametrize("source", [None, "healpix:1"])
def test_healpix_is_refused_as_a_source(source):
    pixels = lat_lon().remap.to_grid("healpix:1", method="bilinear")
    with pytest.raises(GridError, match="HEALPix is only a target"):
        pixels.remap.to_grid(30, source=source)


def test_a_fraction_of_ones_keeps_the_total_of_an_ocean_only_mesh():
    mesh = voronoi(300, lambda lat, lon: (lat > -30) | (lon > 120))
    ocean = mpas(mesh).assign(ice=("nCells", 100 + mesh.lat), covered=("nCells", np.ones(mesh.size)))
    result = ocean.remap.to_grid(30, fraction="covered")
    total = (result["ice"] * result["covered"] * result["area"]).sum() * 4 * np.pi / result["area"].sum()
    np.testing.assert_allclose(total, (100 + mesh.lat) @ mesh.areas(), rtol=1e-10)
