"""Levels and pressures as users' tools leave them."""

import numpy as np
import pytest
import xarray as xr

import remapgpu
from remapgpu import RemapError
from tests.labeled.hybrid import GRID, PLEV, as_fields, assert_exact, history, pressures

SHUFFLED = {"lev": [4, 0, 6, 2, 2, 5, 1, 3], "ilev": [4, 5, 6, 7, 0, 1, 2, 3]}


def by_command(data, tmp_path, **keywords):
    data.to_netcdf(tmp_path / "in.nc")
    remapgpu.convert(tmp_path / "in.nc", tmp_path / "out.nc", grid=GRID, **keywords)
    return xr.load_dataset(tmp_path / "out.nc")


WAYS = {
    "eager": lambda data, tmp_path, **keywords: data.remap.to_grid(GRID, **keywords),
    "Dask": lambda data, tmp_path, **keywords: data.chunk(time=1).remap.to_grid(GRID, **keywords).compute(),
    "files": by_command,
}
each_way = pytest.mark.parametrize("remap", WAYS.values(), ids=WAYS)


@each_way
@pytest.mark.parametrize("as_given", [lambda d: d, lambda d: as_fields(d).drop_vars(["hyam", "hybm", "hyai", "hybi"])])
def test_shuffled_levels_are_sorted_by_their_labels(remap, as_given, tmp_path):
    assert_exact(remap(as_given(history()).isel(SHUFFLED), tmp_path, plev=PLEV))


def test_shuffled_levels_without_labels_are_sorted_by_their_coefficients():
    assert_exact(history().isel(SHUFFLED).drop_vars(["lev", "ilev"]).remap.to_grid(GRID, plev=PLEV))


@pytest.mark.parametrize("keywords", [{"plev": [50000, 105000], "extrapolate": "ecmwf"}, {"z": [150, 3000]}])
def test_the_lowest_of_shuffled_levels_is_found(keywords):
    data = history().assign(profile=("lev", np.arange(7.0)))
    shuffled = data.isel(lev=[4, 0, 6, 2, 5, 1, 3])
    result, expected = (each.remap.to_grid(GRID, **keywords) for each in (shuffled, data))
    xr.testing.assert_equal(result.drop_dims("lev"), expected.drop_dims("lev"))
    xr.testing.assert_identical(result["profile"], shuffled["profile"])


@each_way
@pytest.mark.parametrize("dim", ["lev", "ilev"])
def test_interfaces_that_run_the_other_way_lie_between_the_midpoints(remap, dim, tmp_path):
    data = history()[["Z3", "FLUX", "lat", "lon"]]
    z = data["Z3"].values
    data["FLUX"][:] = np.concatenate([z[:, :1], (z[:, 1:] + z[:, :-1]) / 2, z[:, -1:]], axis=1)
    result = remap(data.isel({dim: slice(None, None, -1)}), tmp_path, z=[1500, 5000])
    np.testing.assert_allclose(result["FLUX"] / result["z"], 1, rtol=1e-13)


def test_coefficients_show_that_unlabelled_interfaces_run_the_other_way():
    data = history().drop_vars(["lev", "ilev"])
    result, expected = (each.remap.to_grid(GRID, z=3000) for each in (data.isel(lev=slice(None, None, -1)), data))
    np.testing.assert_allclose(result["FLUX"], expected["FLUX"], rtol=1e-14)


@each_way
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d: d.assign(P0=1000.0), "P0 is 1,000 Pa"),
        (lambda d: d.assign(PS=d["PS"].copy(data=d["PS"].values / 100)), "hybrid levels need over"),
        (lambda d: d.assign(PS=d["PS"] / xr.DataArray([1, 100, 1], dims="time")), "hybrid levels need over"),
        (lambda d: d.assign(PS=d["PS"] - d["PS"].mean("time")), "difference or an anomaly"),
        (lambda d: d.assign(PMID=pressures(d) - pressures(d).mean("time")), "difference or an anomaly"),
        (lambda d: d.assign(hyam=0 * d["hyam"], hybm=0 * d["hybm"]), "difference or an anomaly"),
    ],
)
def test_pressures_that_no_atmosphere_has(remap, change, message, tmp_path):
    with pytest.raises(RemapError, match=message):
        remap(change(history()), tmp_path, plev=PLEV, extrapolate="nearest")


def test_a_thin_atmosphere_is_not_ruled_out():
    data = history()[["T", "PS", "hyam", "hybm", "lat", "lon"]]
    mars = data.assign(P0=1000.0, PS=data["PS"] / 100, T=data["T"] - np.log(100))
    assert_exact(mars.remap.to_grid(GRID, plev=["200Pa", "850Pa"]), ["T"])


def test_hybrid_levels_that_were_relabelled_as_pressures_are_not_believed():
    data = history()[["T", "PS", "lat", "lon"]]
    data["lev"].attrs = {"standard_name": "air_pressure", "long_name": "hybrid level at midpoints", "units": "hPa"}
    with pytest.raises(RemapError, match="needs the pressure of 'T'"):
        data.remap.to_grid(GRID, plev=PLEV)
    assert data.remap.to_grid(GRID, plev=PLEV, pressure="lev")["T"].notnull().all()


@each_way
@pytest.mark.parametrize("keywords", [{"plev": PLEV}, {"z": 3000}])
def test_shuffled_levels_that_nothing_labels_are_an_error(remap, keywords, tmp_path):
    data = as_fields(history())[["T", "PMID", "Z3", "lat", "lon"]].drop_vars("lev")
    with pytest.raises(RemapError, match="levels aren't in order"):
        remap(data.isel(lev=[0, 1, 3, 2, 4, 5, 6]), tmp_path, **keywords)


@each_way
def test_a_repeated_level_counts_once(remap, tmp_path):
    data = history().drop_vars("FLUX").isel(lev=[6, 6, 5, 3, 0, 0])
    assert_exact(remap(data, tmp_path, plev=[110000, 3000], extrapolate="linear"), ["T"])


def test_levels_whose_labels_were_rounded_alike_all_count():
    data = as_fields(history())[["Q", "PMID", "lat", "lon"]].assign(Q=lambda d: d["Q"] ** 2)
    result, expected = (each.remap.to_grid(GRID, plev=PLEV) for each in (data.assign(lev=data["lev"] // 400), data))
    xr.testing.assert_equal(result, expected)


@pytest.mark.parametrize("unlabelled", [["lev", "ilev"], ["hyam", "hyai"]])
def test_interfaces_that_were_cut_a_level_apart_are_not_the_midpoints_own(unlabelled):
    data = history().drop_vars(unlabelled).isel(lev=slice(1, None))
    assert data.isel(ilev=slice(1, None)).remap.to_grid(GRID, z=3000)["FLUX"].notnull().all()
    with pytest.raises(RemapError, match="needs the altitude of 'FLUX' along 'ilev'"):
        data.isel(ilev=slice(-1)).remap.to_grid(GRID, z=3000)


def test_a_coefficient_that_is_a_pressure_has_the_units_of_the_surface_unless_it_says():
    data = history()[["T", "PS", "hyam", "hybm", "lat", "lon"]].rename(hyam="ap", hybm="b")
    data = data.assign(ap=data["ap"] * 1000, PS=(data["PS"] / 100).assign_attrs(units="hPa"))
    data["lev"].attrs["formula_terms"] = "ap: ap b: b ps: PS"
    assert_exact(data.remap.to_grid(GRID, plev=PLEV), ["T"])


@pytest.mark.parametrize(
    "spoilt",
    [
        {"hyam": 0, "hybm": [0, 0, 0, 0, 0.3, 0.6, 0.9]},
        {"hyam": 0, "hybm": 0},
        {"hybm": np.nan},
        {"lev": 0.5, "hyam": 1e36},
    ],
)
def test_labels_that_were_never_written_leave_the_levels_alone(spoilt):
    data = history().drop_vars("FLUX").assign(Q=lambda d: d["Q"] ** 2)
    given = data.assign({name: ("lev", np.zeros(7) + value) for name, value in spoilt.items()})
    xr.testing.assert_equal(*(each.remap.to_grid(GRID, z=[3000, 15000])["Q"] for each in (given, data)))


def test_packed_coefficients_are_unpacked_before_they_order_the_levels(tmp_path):
    data = history().drop_vars(["FLUX", "lev"])
    for name, scale in ("hyam", 2e-10), ("hybm", -1e-9):
        data[name].encoding = {"dtype": "i4", "scale_factor": scale, "_FillValue": -(2**31)}
    result = by_command(data, tmp_path, plev=PLEV)
    np.testing.assert_allclose(result["T"] / np.log(result["plev"]), 1, rtol=1e-8)


@pytest.mark.parametrize(("axis", "units"), [("level", "millibars"), ("isobaricInhPa", "hPa")])
def test_the_pressure_axes_of_reanalyses(axis, units):
    hpa = np.array([250.0, 500.0, 1000.0])
    data = xr.Dataset({"t": (axis, np.log(hpa))}, {axis: (axis, hpa, {"units": units})})
    np.testing.assert_allclose(data.remap.to_levels(plev="700hPa")["t"], np.log(700))
    with pytest.raises(RemapError, match="needs the pressure"):
        data.assign_coords({axis: [1, 2, 3]}).remap.to_levels(plev="2Pa")
