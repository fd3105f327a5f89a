"""New levels against the stored answers of ClimaCore and of ncremap."""

import numpy as np
import pytest
import xarray as xr

from tests.support import ROOT, shared_file

BUNDLED = ["slice_xz", "box_sfc", "extruded_topo_sleve"]
SHARED = [*BUNDLED, "box", "extruded_ne4_nq4", "extruded_topo_linear"]


def answers(name, where):
    path = (
        ROOT / f"tests/data/climacore/levels_{name}.nc" if where == "bundled" else shared_file(f"climacore/{name}.nc")
    )
    return xr.load_dataset(path)


def source(answer):
    names = [name for name, each in answer.variables.items() if {"level_c", "level_f"} & set(each.dims)]
    names += [name for name in ("lat", "long", "x", "y") if name in answer]
    data = answer[[name for name in names if name != "default_target_z"]]
    for name in {"x", "y"} & set(names):
        data[name].attrs["periodic"] = 1
    return data


def compare(answer, suffix, inside, **keywords):
    """Every stored answer whose name ends in `suffix`, on the grid and at the points."""
    data, compared, axis = source(answer), 0, "lat" if "lat" in answer else "x"
    for kind, call in (("grid", data.remap.to_grid), ("pts", data.remap.to_points)):
        axes = {"lat": "lat", "lon": "long", "x": "x", "y": "y"}
        if not (
            where := {key: answer[f"{kind}_{name}"].values for key, name in axes.items() if f"{kind}_{name}" in answer}
        ):
            continue
        result = call(**where, vectors=False, **keywords)
        for name in (
            name for name in data.data_vars if data[name].ndim > data[axis].ndim and f"{kind}_{name}{suffix}" in answer
        ):
            expected = answer[f"{kind}_{name}{suffix}"].values
            kept = (inside(name), answer[f"{kind}_on_edge"].values == 0)
            ours = np.moveaxis(result[name].values, -1, 0)
            np.testing.assert_allclose(
                ours[kept[0]][:, kept[1]], expected[kept[0]][:, kept[1]], rtol=0, atol=1e-12 * np.abs(expected).max()
            )
            assert np.isnan(ours[~kept[0]]).all()
            compared += 1
    return compared


@pytest.mark.parametrize(("name", "where"), [(n, "bundled") for n in BUNDLED] + [(n, "shared") for n in SHARED])
def test_reference_heights_are_climacores(name, where):
    """Above the top ClimaCore extrapolates, and we give NaN."""
    answer = answers(name, where)
    inside = answer["target_z"].values <= answer["zref_f"].values[-1]
    keywords = {"z_reference": answer["target_z"].values, "vertical_method": "cell"}
    assert compare(answer, "", lambda _: inside, method="spectral", **keywords) >= 2
    has_bilinear = "grid_random_c_bilinear" in answer
    assert bool(compare(answer, "_bilinear", lambda _: inside, method="bilinear", **keywords)) == has_bilinear


@pytest.mark.parametrize("where", ["bundled", "shared"])
def test_a_single_column_is_climacores(where):
    answer = answers("column", where)
    result = source(answer).remap.to_grid(z_reference=answer["target_z"].values, vertical_method="cell")
    for name in (name for name in answer.data_vars if name.startswith("out_")):
        np.testing.assert_allclose(result[name[4:]], [*answer[name][:-1], np.nan], rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize("where", ["bundled", "shared"])
def test_pressure_levels_are_climacores(where):
    answer = answers("pressure_ne2_nq4", where)
    keywords = {"plev": answer["plev"].values, "vertical_method": "linear", "method": "spectral"}
    assert compare(answer, "_on_p", lambda _: np.ones(9, bool), extrapolate="nearest", **keywords) >= 2


@pytest.mark.parametrize(
    ("name", "stored", "extrapolate"),
    [
        ("random_c", "random_c_on_p", "nearest"),
        ("random_f", "random_f_on_p", "nearest"),
        ("random_c", "random_c_on_p_linear_extrap", "linear"),
    ],
)
def test_pressure_levels_at_the_nodes_are_climacores(name, stored, extrapolate):
    answer = answers("pressure_ne2_nq4", "bundled")
    inner = answer.isel(i=[1, 2], j=[1, 2])
    result = source(answer).remap.to_points(
        **{"lat": inner["lat"].values, "lon": inner["long"].values, "plev": answer["plev"].values},
        **{"vertical_method": "linear", "extrapolate": extrapolate, "method": "nearest"},
    )[name]
    finite = np.isfinite(inner[stored].values)
    assert np.isfinite(result).all()
    np.testing.assert_allclose(result.values[finite], inner[stored].values[finite], rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize(
    ("name", "keywords"),
    [
        ("native_mssval", {}),
        ("native", {"extrapolate": "nearest"}),
        ("native_lin", {"extrapolate": "nearest", "vertical_method": "linear"}),
    ],
)
def test_pressure_levels_are_ncremaps(name, keywords):
    history = xr.load_dataset(shared_file("tempest/hist_ne4np4.nc"))
    expected = xr.load_dataset(shared_file(f"tempest/ncremap_vrt_{name}.nc"))["T"]
    where = {"lat": history["lat"].values, "lon": history["lon"].values}
    result = history.remap.to_points(**where, method="nearest", plev=expected["plev"], **keywords)
    lowest = (history["hyam"] * history["P0"] + history["hybm"] * history["PS"]).isel(lev=-1, drop=True)
    # Below the lowest level ncremap follows a lapse rate, unless it is told to leave it missing.
    compared = ((expected["plev"] <= lowest) | (name == "native_mssval")).transpose(*expected.dims).values
    theirs = expected.where(abs(expected) < 1e30).values
    np.testing.assert_allclose(result["T"].values[compared], theirs[compared], rtol=2.4e-7)
    assert result["FLUXI"].dims == ("time", "plev", "point")


def test_levels_then_a_map_are_ncremaps():
    """On the levels that are above the ground everywhere."""
    history = xr.load_dataset(shared_file("tempest/hist_ne4np4.nc"))
    expected = xr.load_dataset(shared_file("tempest/ncremap_vrt_mono.nc"))["T"].isel(plev=slice(3, None))
    weights = shared_file("tempest/map_ne4np4_scrip18x36_mono.nc")
    result = history.remap.to_grid(weights=weights, plev=expected["plev"], extrapolate="nearest")
    np.testing.assert_allclose(result["T"], expected, rtol=5e-7)
