import numpy as np
import pytest
import xarray as xr

import remapgpu
from remapgpu import RemapError
from remapgpu.discover.variables import Variables
from remapgpu.formats.climacore.backend import ClimaCoreBackend
from remapgpu.plan.options import Options
from remapgpu.plan.planner import Request
from tests.labeled.hybrid import GRID, PLEV, as_fields, assert_exact, history, pressures
from tests.support import ROOT, cube, on_grid, shared_file


def test_midpoints_and_interfaces_each_use_their_own_pressure():
    data = history()
    before = data.copy(deep=True)
    result = data.remap.to_grid(GRID, plev=PLEV)
    assert_exact(result)
    assert result["T"].dims == result["FLUX"].dims == ("time", "plev", "lat", "lon")
    assert list(result["plev"]) == PLEV and result["plev"].attrs["units"] == "Pa"
    assert result["T"].attrs["remap_vertical_method"] == "log"
    assert not {"hyam", "hybm", "hyai", "hybi", "P0", "lev", "ilev"} & {*result.variables, *result.dims}
    xr.testing.assert_identical(result["PS"], data.remap.to_grid(GRID)["PS"])
    xr.testing.assert_identical(data, before)


def in_hectopascals(variable):
    return (variable / 100).assign_attrs(units="hPa")


SPELLINGS = {
    "EAMxx": lambda d: d.rename(PS="ps").drop_vars("P0").transpose("time", "ncol", ...),
    "bottom first": lambda d: d.isel(lev=slice(None, None, -1), ilev=slice(None, None, -1)),
    "levels outermost": lambda d: d.transpose("lev", "ilev", "ncol", "time"),
    "PS in hPa": lambda d: d.assign(PS=in_hectopascals(d["PS"])),
    "P0 in hPa": lambda d: d.assign(P0=in_hectopascals(d["P0"])),
    "coefficients in Pa": lambda d: d.assign({a: (d[a] * 1e5).assign_attrs(units="Pa") for a in ("hyam", "hyai")}),
    "concatenated": lambda d: xr.concat([d.isel(time=[n]) for n in range(3)], "time", data_vars="all"),
    "one time": lambda d: d.isel(time=0),
    "fields before coefficients": lambda d: as_fields(d).assign(hybm=d["hybm"] / 2, hybi=d["hybi"] / 2),
    "fields in hPa": lambda d: as_fields(d, "p_mid", "p_int").pipe(lambda f: f.assign(p_mid=in_hectopascals(f.p_mid))),
    "formula terms": lambda d: d.rename(hyam="a", hybm="b", PS="aps", lev="k").assign_coords(
        k=("k", d["lev"].values, {"formula_terms": "a: a b: b p0: P0 ps: aps"}), PS=d["PS"]
    ),
}


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_however_the_pressure_is_written(spelling, lazy):
    data = SPELLINGS[spelling](history())
    assert_exact((data.chunk() if lazy else data).remap.to_grid(GRID, plev=PLEV).compute())


def test_a_named_pressure_on_an_axis_of_any_name():
    data = history()
    data = data.assign(mine=pressures(data))[["T", "mine", "lat", "lon"]].rename(lev="k")
    assert_exact(data.remap.to_grid(GRID, plev=PLEV, pressure="mine"), ["T"])


def test_a_dataarray_with_its_pressure_as_coordinates():
    data = history().set_coords(["lat", "lon", "PS", "hyam", "hybm"])
    assert_exact(data["T"].remap.to_grid(GRID, plev=PLEV).to_dataset(), ["T"])


def test_data_that_is_already_on_pressure_levels():
    levels = xr.DataArray([1000.0, 600, 100], dims="plev", attrs={"units": "hPa"})
    data = on_grid(cube(2), T=np.log(100 * levels).drop_attrs().expand_dims(ncol=cube(2).size)).assign_coords(
        plev=levels
    )
    assert_exact(data.remap.to_grid(GRID, plev=PLEV), ["T"])


def test_extra_axes_and_a_field_that_is_fixed_in_time():
    data = history()
    data["AER"] = (data["T"] * xr.DataArray([1, 2], dims="band")).transpose("time", "ncol", "band", "lev")
    data["FIXED"] = xr.ones_like(data["T"].isel(time=0))
    data["T"] = data["T"].transpose("time", "ncol", "lev")
    for given in (data, data.chunk(time=2)):
        result = given.remap.to_grid(GRID, plev=PLEV)
        np.testing.assert_allclose(result["AER"].isel(band=1), 2 * result["T"], rtol=1e-13)
        assert result["FIXED"].dims == ("time", "plev", "lat", "lon") and (result["FIXED"] == 1).all()


def test_a_profile_without_a_horizontal_axis_comes_through():
    data = history().assign(profile=("lev", np.arange(7.0)))
    xr.testing.assert_identical(data.remap.to_grid(GRID, plev=PLEV)["profile"], data["profile"])


def test_below_ground_is_missing_unless_extrapolated():
    data = history()
    assert data.remap.to_grid(GRID, plev=110000)["T"].isnull().all()
    assert_exact(data.remap.to_grid(GRID, plev=110000, extrapolate="linear"))
    held = data.remap.to_grid(GRID, plev=110000, extrapolate="nearest")["T"].isel(plev=0)
    np.testing.assert_allclose(held, data.remap.to_grid(GRID)["T"].isel(lev=-1), rtol=1e-14)


def test_altitudes_hold_the_lowest_value_down_to_the_ground():
    data = history().drop_vars("FLUX")
    result = data.remap.to_grid(GRID, z=[50, 150, 3000, "9 km"])["Q"]
    assert result.isel(z=0).isnull().all()
    np.testing.assert_allclose(result.isel(z=1), data.remap.to_grid(GRID)["Q"].isel(lev=-1), rtol=1e-14)
    np.testing.assert_allclose(result.sel(z=[3000, 9000]) / result["z"], 3, rtol=1e-13)
    assert data.drop_vars("PHIS").remap.to_grid(GRID, z=150)["Q"].isnull().all()


def test_altitudes_over_a_checkpoints_mountains():
    data = xr.open_dataset(ROOT / "tests/data/climacore/checkpoint_topo_deep.hdf5", engine=ClimaCoreBackend)
    data = data.assign(height_c=data["z_c"].variable, height_f=data["z_f"].variable)
    result = data.remap.to_grid(GRID, z=[-1e4, 9000, 12000], method="spectral")
    for name in ("height_c", "height_f"):
        assert result[name].isel(z=0).isnull().all()
        np.testing.assert_allclose(result[name].isel(z=[1, 2]) / result["z"], 1, rtol=1e-12)


def test_centres_reversed_without_their_faces():
    column = xr.Dataset(
        {"f": ("level_c", [1.0, 2, 4])},
        {"zref_c": ("level_c", [5.0, 20, 50]), "zref_f": ("level_f", [0.0, 10, 30, 70])},
    )
    for given in (column, column.isel(level_c=slice(None, None, -1)), column.chunk()):
        result = given.remap.to_grid(z_reference=[0, 10, 40, 71], vertical_method="cell")
        np.testing.assert_allclose(result["f"], [1, 1.5, 3.5, np.nan])


@pytest.mark.parametrize("columns", [0, [0]])
def test_a_single_column_at_many_times(columns):
    data = history().isel(ncol=columns)
    for given in (data, data.chunk(time=1)):
        assert_exact(given.remap.to_grid(plev=PLEV).compute())


def test_many_columns_without_coordinates_are_not_a_single_one():
    with pytest.raises(remapgpu.GridError, match="no coordinates"):
        history().drop_vars(["lat", "lon"]).remap.to_grid(plev=PLEV)


def test_flags_take_the_nearest_level_and_dtypes_come_through():
    data = history()
    data["FLAG"] = (xr.zeros_like(data["T"]) + xr.DataArray(np.arange(7) * 10, dims="lev")).astype("i2")
    data["HALF"], data["SWAPPED"] = data["T"].astype("f2"), data["T"].astype(">f4")
    result = data.remap.to_grid(GRID, plev=[51000, 110000])
    assert (result["FLAG"].isel(plev=0) == 30).all() and result["FLAG"].isel(plev=1).isnull().all()
    assert (result["HALF"].dtype, result["SWAPPED"].dtype) == ("f2", "f4")
    np.testing.assert_allclose(result["SWAPPED"], result["T"], rtol=1e-6)


def standard_atmosphere(ground, sea_level_temperature=288.0):
    """6.5 K/km all the way, for which ECMWF's series are all but exact."""

    def at(pressure):
        temperature = sea_level_temperature * (pressure / 101325) ** (0.0065 * 287.04 / 9.80616)
        return temperature, (sea_level_temperature - temperature) / 0.0065

    ps = 101325 * (1 - 0.0065 * ground / sea_level_temperature) ** (9.80616 / (0.0065 * 287.04))
    sigma = np.array([0.3, 0.6, 0.9, 0.993])
    temperature, height = at(ps * sigma)
    variables = {"T": temperature, "Z3": height, "Q": sigma, "hybm": sigma, "hyam": 0 * sigma}
    return xr.Dataset(
        {name: ("lev", each) for name, each in variables.items()} | {"PS": ps, "PHIS": ground * 9.80616}
    ), at


@pytest.mark.parametrize("step", [1, -1])
def test_ecmwf_continues_a_standard_atmosphere(step):
    data, at = standard_atmosphere(ground=1500)
    targets = np.array([85000.0, 100000])
    for given in (data, data.chunk()):
        result = given.isel(lev=slice(None, None, step)).remap.to_grid(plev=targets, extrapolate="ecmwf")
        np.testing.assert_allclose(result["T"], at(targets)[0], atol=0.002)
        np.testing.assert_allclose(result["Z3"], at(targets)[1], atol=0.02)
        assert (result["Q"] == 0.993).all()


# From interp_hybrid_to_pressure in geocat-comp 2026.4.0.
GEOCAT = [
    (1000, 293, 293.371489424, -52.1615701103),
    (500, 305, 305.386707686, -45.6091732325),
    (2200, 305, 302.453448195, -3.34475885168),
    (4000, 310, 297.919273652, 73.9896196223),
    (1000, 330, 330.418402606, 0.744845701073),
    (2600, 320, 303.101153803, 64.798107681),
    (3000, 250, 250.316521954, -210.571058689),
]


@pytest.mark.parametrize(("ground", "sea_level_temperature", "temperature", "height"), GEOCAT)
def test_ecmwf_under_high_hot_and_cold_ground_is_geocats(ground, sea_level_temperature, temperature, height):
    result = standard_atmosphere(ground, sea_level_temperature)[0].remap.to_grid(plev=102000, extrapolate="ecmwf")
    np.testing.assert_allclose([result["T"].item(), result["Z3"].item()], [temperature, height], rtol=1e-9)


@pytest.mark.parametrize("given", [["850hPa", "500 mb"], xr.DataArray([850, 500], attrs={"units": "hPa"})])
def test_levels_with_units(given):
    assert list(Options(plev=given).new_levels.values) == [85000, 50000]


@pytest.mark.parametrize("given", [[1000, 500], 1, ["850hPa", 500], xr.DataArray([1000.0, 700]), ["1000", "10"]])
def test_bare_levels_that_may_be_hectopascals_are_refused(given):
    with pytest.raises(RemapError, match=r"could be meant as hPa.*'\d+hPa' or '\d+Pa'"):
        Options(plev=given)


def test_low_pressures_pass_with_units_or_beside_high_ones():
    assert list(Options(plev=["850Pa", "5hPa"]).new_levels.values) == [850, 500]
    assert list(Options(plev=[85000, 500]).new_levels.values) == [85000, 500]


@pytest.mark.parametrize(
    ("keywords", "dropped", "message"),
    [
        ({"plev": [850, 500]}, [], "could be meant as hPa"),
        ({"plev": []}, [], "one or more"),
        ({"plev": [np.nan]}, [], "finite"),
        ({"plev": [[5e4]]}, [], "flat list"),
        ({"plev": "high"}, [], "numbers"),
        ({"plev": -5e4}, [], "above zero"),
        ({"plev": "5 km"}, [], "aren't those of a pressure"),
        ({"plev": 5e4, "z": 100}, [], "given twice"),
        ({"extrapolate": "nearest"}, [], "applies only with plev"),
        ({"z": 100, "vertical_method": "log"}, [], "applies only with plev"),
        ({"z": 100, "pressure": "PS"}, [], "applies only with plev"),
        ({"plev": 5e4, "extrapolate": True}, [], "not known"),
        ({"plev": 5e4, "pressure": "PMD"}, [], "doesn't hold"),
        ({"plev": 5e4, "pressure": "PS"}, [], "one level axis"),
        ({"plev": 5e4}, ["PS"], "needs the pressure of 'T'"),
        ({"z_reference": 100}, [], "needs the reference height"),
        ({"z": 100, "vertical_method": "cell"}, [], "needs the faces"),
        ({"plev": 5e4, "extrapolate": "ecmwf"}, ["PHIS"], "needs PHIS"),
        ({"plev": 5e4, "extrapolate": "ecmwf"}, ["T"], "needs the temperature"),
        ({"plev": 5e4}, ["T", "FLUX", "Z3", "Q"], "needs fields on levels"),
    ],
)
def test_bad_input_is_named(keywords, dropped, message):
    with pytest.raises(RemapError, match=message):
        history().drop_vars(dropped).remap.to_grid(GRID, **keywords)


def test_a_bare_array_has_no_levels():
    with pytest.raises(RemapError, match="bare array"):
        remapgpu.Remapper(history(), GRID, plev=PLEV).apply(history()["T"].values)


def test_a_variable_with_its_needs_gives_the_whole_datasets_result():
    data = history().assign(U=lambda d: d["T"] + 1, V=lambda d: d["Q"] - 1)
    keywords = {"plev": [50000, 105000], "extrapolate": "ecmwf"}
    variables, remapper = Variables.of(data), remapgpu.Remapper(data, GRID, **keywords)
    plan = Request.from_keywords(keywords).for_data(variables).plan(variables)
    tasks = {output.name: task for task in plan.tasks for output in task.outputs}
    assert tasks["Z3"].input_names == {"Z3", "T", "PS", "PHIS", "hyam", "hybm", "P0"}
    assert list(tasks["FLUX"].free_sizes) == ["time"] and tasks["V"] is tasks["U"] and tasks["PS"].input_names == {"PS"}
    for name in ("Z3", "FLUX", "V", "PS"):
        xr.testing.assert_allclose(remapper(data[list(tasks[name].input_names)])[name], remapper(data)[name])


def test_an_axis_that_claims_to_be_pressure_yields_to_the_hybrid_coefficients():
    data = history()
    data["lev"].attrs = {"standard_name": "air_pressure", "units": "hPa"}
    assert_exact(data.remap.to_grid(GRID, plev=PLEV))


def test_a_profile_beside_fields_without_coordinates_is_not_a_single_column():
    data = history()[["PS"]].assign(profile=("lev", [1.0, 2]), pressure=("lev", [1e4, 9e4]))
    with pytest.raises(remapgpu.GridError, match="no coordinates"):
        data.remap.to_grid(plev=50000)


@pytest.mark.filterwarnings("ignore:plev is in Pa")
def test_stratospheric_levels_under_a_high_top():
    column = xr.Dataset({"hyam": ("lev", [1e-4, 0.1]), "hybm": ("lev", [0.0, 0]), "PS": 1e5, "f": ("lev", [1.0, 4])})
    np.testing.assert_allclose(column.remap.to_grid(plev=["1000Pa", "100Pa"])["f"], [3, 2])


def test_a_real_eamxx_file_against_numpy():
    data = xr.load_dataset(shared_file("models/spa_file_unified_and_complete_ne4_scream.nc"), decode_times=False)
    data, columns = data.isel(time=[0, 7]), [3, 400, 865]
    where = {"lat": data["lat"].values[columns], "lon": data["lon"].values[columns]}
    result = data.remap.to_points(**where, method="nearest", plev=[50000, 30000])
    assert result["AER_TAU_LW"].dims == ("time", "point", "lwband", "plev")
    for point, column in enumerate(columns):
        one = data.isel(time=1, ncol=column)
        expected = np.interp(np.log(result["plev"]), np.log(pressures(one)), one["CCN3"])
        np.testing.assert_allclose(result["CCN3"][1, point], expected, rtol=3e-7)


def test_upper_levels_alone_are_not_held_down_to_the_ground():
    ds = remapgpu.sample_dataset(ne=2, times=1)[["lat", "lon", "T", "Z3", "PHIS"]]
    with pytest.warns(UserWarning, match="None of the new levels"):
        assert ds.isel(lev=slice(0, 4)).remap.to_grid(z=[100])["T"].isnull().all()
    assert ds.remap.to_grid(z=[1])["T"].notnull().any()


def test_hybrid_pressure_is_found_beside_another_p_and_in_capitals():
    ds = remapgpu.sample_dataset(ne=2, times=1)[["lat", "lon", "T", "PS", "hyam", "hybm", "P0"]]
    wanted = ds.remap.to_grid(plev=[50000])["T"]
    for varied in (ds.assign(p=(ds["T"] * 0).assign_attrs(units="Pa")), ds.rename(hyam="HYAM", hybm="HYBM")):
        np.testing.assert_array_equal(varied.remap.to_grid(plev=[50000])["T"], wanted)
