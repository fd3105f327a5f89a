"""The models' own vertical conventions: CAM-SE's dry-mass levels, and EAMxx's names."""

import warnings

import numpy as np
import pytest
import xarray as xr

import remapgpu
from remapgpu import RemapError
from tests.support import BACKENDS, cube, noise, on_grid

GRID, PLEV = (6, 12), [85000.0, 30000.0, 60000.0]
GRAVITY = 9.80616


def middle(faces):
    return (faces[..., 1:, :] + faces[..., :-1, :]) / 2


def dry_history():
    """Built upward from the dry state, as the model does. X and FLUX are the logarithm of the true pressure."""
    grid, eta = cube(2), np.linspace(0.01, 1, 13)[:, None]
    b = np.clip((eta - 0.3) / 0.7, 0, 1) ** 1.3
    a = eta - b
    dry_surface = 1e5 + 800 * noise(2, 1, grid.size)
    dry = a * 1e5 + b * dry_surface
    vapour = 0.02 * middle(b) * (1 + 0.2 * noise(2, 12, grid.size, seed=1))
    liquid = 0.1 * vapour[:, :, ::-1]
    thickness = np.diff(dry, axis=1) * (1 + vapour + liquid)
    true = np.cumsum(np.concatenate([dry[:, :1], thickness], axis=1), axis=1)
    layers = ("time", "lev", "ncol")
    data = on_grid(
        grid,
        hyai=("ilev", a[:, 0]),
        hybi=("ilev", b[:, 0]),
        hyam=("lev", middle(a)[:, 0]),
        hybm=("lev", middle(b)[:, 0]),
        PS=(("time", "ncol"), true[:, -1], {"units": "Pa"}),
        PSDRY=(("time", "ncol"), dry_surface[:, 0], {"units": "Pa"}),
        Q=(layers, vapour / (1 + vapour + liquid), {"units": "kg/kg"}),
        CLDLIQ=(layers, liquid / (1 + vapour + liquid), {"units": "kg/kg"}),
        X=(layers, np.log(middle(true))),
        FLUX=(("time", "ilev", "ncol"), np.log(true)),
    )
    for dim, values, where in ("lev", middle(eta), "midpoints"), ("ilev", eta, "interfaces"):
        attrs = {"long_name": f"hybrid level at {where} (1000*(A+B))", "units": "hPa", "positive": "down"}
        data.coords[dim] = dim, 1000 * values[:, 0], attrs
    return data


def without_psdry():
    return dry_history().drop_vars("PSDRY")


def assert_true_pressure(result):
    for name in {"X", "FLUX"} & set(result):
        np.testing.assert_allclose(result[name], np.log(result["plev"]).broadcast_like(result[name]), rtol=1e-12)
        assert result[name].attrs["remap_source_pressure"].startswith("rebuilt")


AS_SAVED = {
    "as written": lambda d: d,
    "with PSDRY": lambda d: dry_history(),
    "PSDRY alone": lambda d: dry_history().drop_vars("PS"),
    "bottom first": lambda d: d.isel(lev=slice(None, None, -1), ilev=slice(None, None, -1)),
    "one axis reversed": lambda d: d.isel(lev=slice(None, None, -1)),
    "shuffled": lambda d: d.isel(lev=[3, 1, 11, 0, 2, 3, 9, 8, 4, 6, 5, 7, 10], ilev=np.roll(np.arange(13), 5)),
    "no interfaces": lambda d: d.drop_dims("ilev"),
    "some interfaces": lambda d: d.isel(ilev=[1, 4, 5, 12]),
    "no top": lambda d: d.isel(lev=slice(2, None)).drop_dims("ilev"),
    "levels last": lambda d: d.transpose("time", "ncol", ...),
    "g/kg": lambda d: d.assign(Q=(d["Q"] * 1000).assign_attrs(units="g kg-1")),
    "joined": lambda d: xr.concat([d.isel(time=[n]) for n in range(2)], "time", data_vars="all"),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("saved", AS_SAVED)
def test_the_true_pressure_is_rebuilt(saved, lazy):
    data = AS_SAVED[saved](without_psdry())
    data = data.chunk(time=1, lev=5) if lazy else data
    assert_true_pressure(data.remap.to_grid(GRID, plev=PLEV).compute())


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_true_pressure_is_rebuilt_from_a_file_and_in_one_column(backend, tmp_path):
    without_psdry().to_netcdf(tmp_path / "in.nc")
    remapgpu.convert(tmp_path / "in.nc", tmp_path / "out.nc", grid=GRID, plev=PLEV, vars=["X"], backend=backend)
    assert_true_pressure(xr.load_dataset(tmp_path / "out.nc"))
    assert_true_pressure(without_psdry().isel(ncol=3, time=0).remap.to_grid(plev=PLEV, backend=backend))


def test_extrapolation_starts_from_the_true_pressure():
    data = without_psdry().drop_dims("ilev")
    data = data.assign(T=25 * data["X"], PHIS=0 * data["PS"].drop_attrs())
    keywords = {"plev": [99000, 104000], "extrapolate": "ecmwf"}
    expected = data.assign(PMID=np.exp(data["X"])).remap.to_grid(GRID, **keywords)["T"]
    np.testing.assert_allclose(data.remap.to_grid(GRID, **keywords)["T"], expected, rtol=1e-12)


LACKING = {
    "no Q": lambda d: d.drop_vars("Q"),
    "lower levels": lambda d: d.isel(lev=slice(5, None), ilev=slice(5, None)),
    "upper levels": lambda d: d.isel(lev=slice(11), ilev=slice(12)),
    "every other level": lambda d: d.isel(lev=slice(None, None, 2)),
}


@pytest.mark.parametrize("lacking", LACKING)
def test_the_hybrid_formula_stands_in_and_says_so_once(lacking):
    data = LACKING[lacking](without_psdry())
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        result = data.remap.to_grid(GRID, plev=[60000])
    assert len(said) == 1 and "dry air" in str(said[0].message)
    assert result["X"].attrs["remap_source_pressure"].startswith("estimated")
    np.testing.assert_array_equal(result["X"], data.assign(P0=1e5).remap.to_grid(GRID, plev=[60000])["X"])


def with_formula(data):
    for dim, end in ("lev", "m"), ("ilev", "i"):
        data[dim].attrs["formula_terms"] = f"a: hya{end} b: hyb{end} p0: P0 ps: PS"
    return data


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("changed", [with_formula, lambda d: d.rename(PS="ps"), lambda d: d.assign(P0=1e5)])
def test_other_hybrid_levels_are_not_taken_for_dry_ones(changed):
    data = without_psdry()
    data["X"] = np.log(data["hyam"] * 1e5 + data["hybm"] * data["PS"].drop_attrs())
    result = changed(data).remap.to_grid(GRID, plev=PLEV)["X"]
    np.testing.assert_allclose(result, np.log(result["plev"]).broadcast_like(result), rtol=1e-12)
    assert "remap_source_pressure" not in result.attrs


def test_humidity_in_the_wrong_units_is_refused():
    data = without_psdry()
    data["Q"].values *= 1000
    with pytest.raises(RemapError, match="g/kg"):
        data.remap.to_grid(GRID, plev=PLEV)


def test_eamxx_pressure_levels():
    levels = np.array([2e4, 5e4, 9e4])
    data = on_grid(cube(2), p_levs=("lev", levels), X=(("ncol", "lev"), np.tile(np.log(levels), (cube(2).size, 1))))
    result = data.remap.to_grid(GRID, plev=[7e4])
    np.testing.assert_allclose(result["X"], np.log(7e4), rtol=1e-13)
    assert not {"lev", "p_levs"} & {*result.dims, *result.variables}


def test_eamxx_suffixes_and_placeholders_for_units():
    data = without_psdry().drop_dims("ilev").drop_vars(["Q", "CLDLIQ"])
    data["X"] = np.log(data["hyam"] * 1e5 + data["hybm"] * data["PS"].drop_attrs())
    data = data.rename_vars(hyam="hyampg2", hybm="hybmpg2", PS="ps", lev="levpg2")
    for name in "ps", "hyampg2", "hybmpg2":
        data[name].attrs["units"] = "unitless"
    result = data.remap.to_grid(GRID, plev=PLEV)
    np.testing.assert_allclose(result["X"], np.log(result["plev"]).broadcast_like(result["X"]), rtol=1e-12)
    assert "lev" not in result.dims


@pytest.mark.parametrize("with_faces", [False, True])
def test_eamxx_heights_are_above_the_surface(with_faces):
    grid = cube(2)
    ground = xr.DataArray(500 + 100 * noise(grid.size), dims="ncol")
    faces = xr.DataArray([4000.0, 2000, 400, 0], dims="ilev") + 0 * ground
    heights = faces.rolling(ilev=2).mean().isel(ilev=slice(1, None)).rename(ilev="lev")
    data = on_grid(grid, height_mid=heights, phis=GRAVITY * ground, altitudes=heights + ground, above=heights)
    data = data.assign(height_int=faces) if with_faces else data
    np.testing.assert_allclose(data.remap.to_grid(GRID, z=[2000])["altitudes"], 2000, rtol=1e-12)
    np.testing.assert_allclose(data.remap.to_grid(GRID, z=[2000], height="height_mid")["altitudes"], 2000, rtol=1e-12)
    assert data.remap.to_grid(GRID, z=[100, 2000])["above"].isel(z=0).isnull().all()
    profile = data.remap.to_grid(GRID, z_reference=[10, 2000])["above"].mean(["lat", "lon"], skipna=False)
    np.testing.assert_allclose(profile, [200, 2000], rtol=1e-12)
    with pytest.raises(RemapError, match=r"above the surface.*z_reference="):
        data.drop_vars("phis").remap.to_grid(GRID, z=[2000])
