"""From a checkpoint to remapped values, against what ClimaCore's own remapper made of the same file."""

import shutil

import numpy as np
import pytest
import xarray as xr

from tests.formats.climacore.checkpoints import REAL, assert_close, opened, real
from tests.support import noise

ANSWERS = {
    "Y.c.ρ": "rho",
    "Y.c.ρe_tot": "rhoe_tot",
    "Y.c.uₕ.east": "u_east",
    "Y.c.uₕ.north": "v_north",
    "Y.c.uₕ.u₁": "u_cov1",
    "Y.c.uₕ.u₂": "u_cov2",
    "Y.f.u₃.up": "w_face",
    "Y.f.u₃.u₃": "u_cov3",
    "surface_random": "surface_random",
}
AS_CLIMACORE = {"method": "spectral", "vertical_method": "cell", "vectors": False, "backend": "cpu"}


def assert_parity(ds, expected, answers, tolerance, target="pts"):
    remap = ds.remap.to_points if target == "pts" else ds.remap.to_grid
    lat, lon = expected[f"{target}_lat"].values, expected[f"{target}_long"].values
    result = remap(lat=lat, lon=lon, z_reference=expected.target_z.values, **AS_CLIMACORE).compute()
    inside = expected[f"{target}_on_edge"].values == 0
    assert inside.sum() > 20
    for ours, theirs in answers.items():
        values = result[ours].transpose("z_reference", ..., missing_dims="ignore").values
        assert_close(values[..., inside], expected[f"{target}_{theirs}"].values[..., inside], tolerance)


@REAL
def test_every_field_matches_climacore(case, bundled):
    path, expected, tolerance = real(case, bundled)
    for target in ("pts",) if bundled else ("pts", "grid"):
        assert_parity(opened(path, raw_components=True), expected, ANSWERS, tolerance, target)


def test_parity_under_dask():
    path, expected, tolerance = real("topo_deep", True)
    assert_parity(opened(path, raw_components=True, chunks={}), expected, ANSWERS, tolerance)


@REAL
def test_a_full_covariant_vector_matches_climacore(case, bundled, writer):
    """The answers' full wind is uₕ with u₃ averaged to the centres, so it has the terrain's slope terms."""
    path, expected, tolerance = real(case, bundled)
    raw = opened(path, raw_components=True)
    u1, u2, u3 = (raw[name].values for name in ("Y.c.uₕ.u₁", "Y.c.uₕ.u₂", "Y.f.u₃.u₃"))
    shutil.copyfile(path, writer.path)
    eltype = f"Covariant123Vector{{{expected.attrs['computed_in']}}}"
    writer.field("u", "extruded_finite_difference_grid", [u1, u2, (u3[..., 1:] + u3[..., :-1]) / 2], eltype)
    answers = {"u.east": "u_full", "u.north": "v_full", "u.up": "w_full"}
    assert_parity(opened(writer.path), expected, answers, tolerance)


def test_true_altitudes_come_from_the_checkpoints_terrain():
    ds = opened(real("topo_deep", True)[0])
    result = xr.Dataset({"altitude": ds.z_c.variable}, ds.coords).remap.to_grid(30, z=[8000, 15000], backend="cpu")
    assert_close(result["altitude"], result.z.broadcast_like(result["altitude"]))


@pytest.mark.parametrize("mesh", ["EquidistantCubedSphere", "ConformalCubedSphere"])
def test_other_spheres_are_recognised(mesh, writer):
    values = noise(54, 4, 4)
    writer.field("a", writer.sphere(3, mesh=mesh), [values])
    ds = opened(writer.path)
    lat, lon = ds.lat.values[:, 1, 2], ds.lon.values[:, 1, 2]
    assert_close(ds.remap.to_points(lat=lat, lon=lon, method="spectral", backend="cpu")["a"], values[:, 1, 2])


def test_a_box_wraps_only_where_it_is_periodic(writer):
    writer.field("a", writer.box([0, 10, 20, 30], [0, 5, 10], periodic="x"), [noise(6, 4, 4)])
    result = opened(writer.path).remap.to_grid(x=[3, 33], y=[2, 12], backend="cpu")["a"]
    assert_close(result.sel(x=33, y=2), result.sel(x=3, y=2))
    np.testing.assert_array_equal(np.isnan(result), [[False, False], [True, True]])


def test_a_slice_is_remapped(writer):
    grid = writer.extruded(writer.line([0, 10, 20]), [0, 1, 3])
    writer.field("shape", grid, [noise(2, 4, 2)], axes="HIV")
    with opened(writer.path) as ds:
        cubic = (ds.x**3 + ds.z_c).values
    writer.field("a", grid, [cubic], axes="HIV")
    result = opened(writer.path).remap.to_grid(x=[4, 13], z=[1.0], method="spectral", backend="cpu")
    assert_close(result["a"].squeeze(), [65, 2198])


def test_a_column_is_interpolated(writer):
    writer.field("a", writer.column([0, 100, 400]), [np.array([1.0, 2, 8])], axes="V", staggering="CellFace")
    assert_close(opened(writer.path).remap.to_grid(z=[50, 250], backend="cpu")["a"], [1.5, 5])
