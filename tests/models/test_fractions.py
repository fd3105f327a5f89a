"""Fields that stand for a part of each cell, and the fractions and areas that go with them."""

import numpy as np
import pytest
import xarray as xr

import remapgpu
from remapgpu import RemapError
from remapgpu.grids import Grid
from tests.models.land import GRID, INTERFACES, RADIUS_KM, by_command, history, land_fraction, total
from tests.support import ROOT, noise, on_grid

everywhere = pytest.mark.parametrize("remap", INTERFACES)


def first_order(values, grid=None):
    return remapgpu.Remapper(GRID, grid, method="conservative").apply(np.nan_to_num(values))


@everywhere
@pytest.mark.parametrize("name", [GRID, "ne4np4:equiangular"])
def test_land_totals_are_kept_and_every_cell_with_land_has_a_value(remap, name, tmp_path):
    ds = history(name)
    result = remap(ds, tmp_path)
    np.testing.assert_allclose(total(result), total(ds), rtol=1e-12)
    np.testing.assert_allclose(total(result, "SNOWDP"), total(ds, "SNOWDP"), rtol=1e-12)
    assert result["landfrac"].notnull().all() and (result["TSOI"].notnull() == (result["landfrac"] > 0)).all()
    np.testing.assert_allclose(result["TSOI"].fillna(281.5), 281.5, rtol=1e-13)
    assert result["SNOWDP"].remap_fraction == "landfrac" and result["SNOWDP"].remap_method == "conservative"


def test_a_land_file_against_ncremap():
    """tests/data/land/README.md says how the answer was made."""
    result = history(dtype="f4").remap.to_grid(15)
    with xr.open_dataset(ROOT / "tests/data/land/ncremap_elm.nc") as theirs:
        has_land = theirs["landfrac"].values > 1e-6
        np.testing.assert_allclose(result["landfrac"], theirs["landfrac"].fillna(0), rtol=0, atol=1e-6)
        np.testing.assert_allclose(
            result["SNOWDP"].values[:, has_land], theirs["SNOWDP"].values[:, has_land], rtol=2e-6
        )


def test_on_cuda(cupy):
    ds = history("ne1pg2", "f4")[["lat", "lon", "landfrac", "SNOWDP"]]
    ds["SNOWDP"][0, ds["landfrac"].argmax("lndgrid")] = np.nan
    keywords = {"grid": (3, 6), "source": "ne1pg2"}
    expected = ds.remap.to_grid(backend="cpu", **keywords)
    on_device = ds.assign({name: ds[name].copy(data=cupy.asarray(ds[name].values)) for name in ("landfrac", "SNOWDP")})
    for given in (ds, on_device):
        result = given.remap.to_grid(backend="cuda", **keywords)
        for name in ("landfrac", "SNOWDP"):
            values = result[name].data
            np.testing.assert_allclose(values if given is ds else values.get(), expected[name], rtol=1e-5)


@everywhere
@pytest.mark.parametrize("order", [("time", "ncol"), ("ncol", "time")])
def test_a_fraction_that_varies_in_time(remap, order, tmp_path):
    grid = Grid.from_name(GRID)
    ice = np.clip(noise(2, grid.size), 0, 1)
    ds = on_grid(grid, ICEFRAC=(("time", "ncol"), ice), THICK=(("time", "ncol"), 2 + noise(2, grid.size, seed=1)))
    ds = ds.assign(DEPTH=ds["THICK"][0]).transpose(*order)
    result = remap(ds, tmp_path, fraction="ICEFRAC").transpose("time", ...)
    with np.errstate(invalid="ignore"):
        for name in ("THICK", "DEPTH"):
            expected = first_order(ice * ds[name].transpose(..., "ncol").values) / first_order(ice)
            np.testing.assert_allclose(result[name], expected, rtol=1e-11)


def test_only_the_named_fields_are_weighted():
    grid = Grid.from_name(GRID)
    ocean = 1 - land_fraction(*grid.coordinates())
    ds = on_grid(grid, OCNFRAC=("ncol", ocean), A=("ncol", noise(grid.size)), B=("ncol", noise(grid.size)))
    result = ds.remap.to_grid(fraction={"A": "OCNFRAC"})
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(result["A"], first_order(ocean * ds["A"].values) / first_order(ocean), atol=1e-12)
    xr.testing.assert_identical(result["B"], ds.remap.to_grid()["B"])
    alone = ds.set_coords(["lat", "lon", "OCNFRAC"])["A"].remap.to_grid(fraction={"A": "OCNFRAC"})
    np.testing.assert_array_equal(alone, result["A"])


def test_an_atmospheres_fields_are_not_weighted_by_its_land_fraction():
    land = history()
    air = on_grid(Grid.from_name(GRID), LANDFRAC=("ncol", land["landfrac"].fillna(0).values))
    air = air.assign(TS=air["LANDFRAC"] + 280).rename(lat="lat_a", lon="lon_a")
    for ds in (air, air.rename(LANDFRAC="landfrac"), xr.merge([air, land])):
        result = ds.remap.to_grid()
        assert result["TS"].notnull().all() and "remap_fraction" not in result["TS"].attrs
    assert result["SNOWDP"].remap_fraction == "landfrac"


def test_land_is_known_on_an_axis_of_another_name():
    assert history().rename(lndgrid="ncol").remap.to_grid(source=GRID)["SNOWDP"].remap_fraction == "landfrac"


def test_weighting_can_be_turned_off_and_its_absence_is_reported():
    ds = history()
    assert "remap_fraction" not in ds.remap.to_grid(fraction=False)["SNOWDP"].attrs
    assert ds.remap.to_grid(fraction={"TSOI": False})["SNOWDP"].remap_fraction == "landfrac"
    with pytest.warns(UserWarning, match="has no landfrac"):
        ds.drop_vars("landfrac").remap.to_grid()


@pytest.mark.parametrize("min_valid", [0, 0.5])
def test_gaps_within_the_land_follow_the_missing_value_rule(min_valid):
    ds = history()
    ds["SNOWDP"] = ds["SNOWDP"].where(noise(2, ds.sizes["lndgrid"]) > 0)
    valid = ds["SNOWDP"].notnull().values * ds["landfrac"].values
    cover, land = first_order(valid, 15), first_order(ds["landfrac"].values, 15)
    with np.errstate(invalid="ignore"):
        expected = np.where(cover >= min_valid * land, first_order(valid * ds["SNOWDP"].values, 15) / cover, np.nan)
    np.testing.assert_allclose(ds.remap.to_grid(15, min_valid=min_valid)["SNOWDP"], expected, rtol=1e-11)


def test_a_region_of_land_keeps_its_total():
    ds = history()
    region = ds.isel(lndgrid=(abs(ds["lat"] - 20) < 25).values)
    result = region.remap.to_grid(15, source=GRID)
    np.testing.assert_allclose(total(result, "SNOWDP"), total(region, "SNOWDP"), rtol=1e-12)


def test_a_stress_over_land_is_both_weighted_and_turned():
    """It is one vector in space, so its part along the ground is known everywhere."""
    ds = history("ne16pg2")

    def stress(at):
        lat, lon = np.radians(at["lat"]), np.radians(at["lon"])
        return (-np.sin(lon) + 0 * lat).drop_attrs(), (-np.sin(lat) * np.cos(lon)).drop_attrs()

    result = ds.assign(dict(zip(("TAUX", "TAUY"), stress(ds), strict=True))).remap.to_grid()
    assert (result["TAUY"].remap_vector, result["TAUY"].remap_fraction) == ("TAUX TAUY", "landfrac")
    assert abs(result["TAUY"] - stress(result)[1]).max() < 0.06
    assert (result["TAUY"].notnull() == (result["landfrac"] > 0)).all()


def test_a_selection_keeps_the_fraction_that_its_totals_need(tmp_path):
    result = by_command(history(), tmp_path, vars="SNOWDP")
    assert "TSOI" not in result
    np.testing.assert_allclose(total(result, "SNOWDP"), total(history(), "SNOWDP"), rtol=1e-12)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"fraction": "landfra"}, "Did you mean 'landfrac'"),
        ({"fraction": {"SNOW": "landfrac"}}, "'SNOW', which the data doesn't hold"),
        ({"fraction": {"SNOWDP": "TSOI"}}, "can't weight 'SNOWDP'"),
        ({"fraction": np.ones(3)}, "name of a variable"),
        ({"fraction": True}, "name of a variable"),
        ({"method": "bounded"}, "linear method.*fraction=False"),
        ({"method": "spectral"}, "no negative weights"),
    ],
)
def test_bad_input_is_named(keywords, message):
    with pytest.raises(RemapError, match=message):
        history("ne4np4:equiangular").remap.to_grid(**keywords)


@pytest.mark.parametrize("name", [GRID, "ne4np4:equiangular"])
@pytest.mark.parametrize(
    ("names", "whole"),
    [
        (["LANDFRAC", "OCNFRAC", "ICEFRAC"], 1),
        (["landfrac", "ocnfrac", "icefrac"], 1),
        (["PCT_A", "PCT_B", "PCT_C"], 100),
    ],
)
def test_area_fractions_still_add_up(name, names, whole):
    grid = Grid.from_name(name)
    land, icy = land_fraction(*grid.coordinates()), np.clip(3 * noise(grid.size), 0, 1)
    parts = land, (1 - land) * (1 - icy), (1 - land) * icy
    ds = on_grid(grid, **{key: ("ncol", whole * part) for key, part in zip(names, parts, strict=True)})
    for result in (ds.remap.to_grid(), ds.remap.to_points(lat=np.arange(-80, 80), lon=np.arange(0, 320, 2))):
        stacked = result[names].to_dataarray()
        np.testing.assert_allclose(stacked.sum("variable"), whole, rtol=1e-13)
        assert stacked.min() >= 0


@pytest.mark.parametrize(("units", "radius"), [("km^2", RADIUS_KM), ("m2", 3_389_500.0)])
def test_the_area_has_the_sources_units_and_radius(units, radius):
    ds = history(radius=radius)
    ds["area"].attrs["units"], ds["SNOWDP"].attrs["cell_measures"] = units, "area: area"
    result = ds.remap.to_grid()
    assert result["area"].units == units and result["SNOWDP"].cell_measures == "area: area"
    assert float(result["area"].sum()) == pytest.approx(4 * np.pi * radius**2, rel=1e-12)


@everywhere
def test_other_area_weights_are_worked_out_anew(remap, tmp_path):
    grid = Grid.from_name(GRID)
    areas = grid.areas()
    ds = on_grid(grid, area=("ncol", areas), areawt=("ncol", areas / 4 / np.pi), areapg2=("ncol", areas))
    result = remap(ds.assign(T=("ncol", noise(grid.size), {"cell_measures": "area: area"})), tmp_path)
    np.testing.assert_allclose(result["areawt"] * 4 * np.pi, result["area"], rtol=1e-12)
    np.testing.assert_allclose(result["areapg2"], result["area"], rtol=1e-12)
    # CF accepts only an area that converts to square metres.
    assert "cell_measures" not in result["T"].attrs | result["T"].encoding


@everywhere
def test_the_land_mask_is_set_wherever_there_is_land(remap, tmp_path):
    ds = history()
    ds["landmask"] = ds["landfrac"] * 0 + 1
    ds["landmask"].encoding = {"dtype": np.dtype("i4"), "_FillValue": -9999}
    result = remap(ds, tmp_path)
    np.testing.assert_array_equal(result["landmask"], np.where(result["landfrac"] > 0, 1, np.nan))


@pytest.mark.parametrize("rounding", [0, 1e-8])
def test_a_difference_needs_its_land_fraction(rounding):
    ds = history()
    with pytest.raises(RemapError, match=r"'landfrac' is zero everywhere.*set_coords"):
        (ds.set_coords(["lat", "lon", "area"]) * rounding).remap.to_grid()
    difference = ds.set_coords(["lat", "lon", "area", "landfrac"]) * 0.5
    np.testing.assert_allclose(total(difference.remap.to_grid(), "SNOWDP"), total(ds, "SNOWDP") / 2, rtol=1e-12)


def test_fields_that_go_through_their_steps_together_give_what_each_gives_alone():
    ds = history("ne4pg2", "f4")[["lat", "lon", "area", "landfrac"]]
    for n, values in enumerate(noise(20, 1, ds.sizes["lndgrid"], dtype="f4")):
        values[0, n::23] = 1e36 if n % 3 else 0
        ds[f"F{n}"] = ("time", "lndgrid"), values + 0 * ds["landfrac"].values
    together = ds.remap.to_grid(20)
    for name in ("F0", "F1", "F17", "F18"):
        xr.testing.assert_identical(together[name], ds.remap.to_grid(20, vars=name)[name])
