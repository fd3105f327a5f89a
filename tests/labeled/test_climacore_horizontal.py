"""The horizontal step against ClimaCore.jl's own answers."""

import numpy as np
import pytest
import xarray as xr

import remapgpu
from tests.support import ROOT, shared_file

KEPT = ROOT / "tests" / "data" / "climacore" / "horizontal"
REFUSED = "sphere_conformal_intrinsic"
ALL_CASES = [
    *("box", "box_sfc", "slice_xz", "extruded_ne4_nq4", "extruded_topo_linear", "extruded_topo_sleve"),
    *("checkpoint_flat", "checkpoint_float32", "checkpoint_topo_deep", "checkpoint_v0_14_topo", "pressure_ne2_nq4"),
    *("sphere_conformal", "sphere_default_targets", "sphere_equidistant", "sphere_equidistant_intrinsic"),
    *("sphere_gl", "sphere_intrinsic", "sphere_ne3_nq5", "sphere_ne4_nq4", "sphere_sfc_ne5", "sphere_sfc_ne6"),
]


def comparisons(case):
    """(our result, ClimaCore's, whether the target has one answer), for each answer that the case holds."""
    axes = {"lat": "lat", "lon": "long"} if "lat" in case else {name: name for name in "xy" if name in case}
    # Faces are linear in height, which needs nothing of ours. Centres have a rule of their own.
    fields = [name for name in case if "elem" in case[name].dims and "level_c" not in case[name].dims]
    source = case[fields].reset_coords(drop=True)
    for kind, remap in (("pts", source.remap.to_points), ("grid", source.remap.to_grid)):
        for method, suffix in (("spectral", ""), ("bilinear", "_bilinear")):
            names = [name for name in fields if f"{kind}_{name}{suffix}" in case and name not in axes.values()]
            if not names:
                continue
            result = remap(method=method, **{key: case[f"{kind}_{name}"].values for key, name in axes.items()})
            settled = case[f"{kind}_on_edge"].values == 0
            for reference in {f"{kind}_xi1", f"{kind}_xi2"} & set(case):
                settled &= np.abs(case[reference].values) <= 1
            for name in names:
                yield at_heights(case, result[name], case[f"{kind}_{name}{suffix}"], settled)


def at_heights(case, ours, theirs, settled):
    if "level_f" not in ours.dims:
        return np.moveaxis(ours.values, -1, 0) if "plev" in ours.dims else ours.values, theirs.values, settled
    faces, heights = case.zref_f.values, case.target_z.values
    inside = heights <= faces[-1]
    blend = np.array([np.interp(heights[inside], faces, unit) for unit in np.eye(len(faces))])
    return np.moveaxis(ours.values @ blend, -1, 0), theirs.values[inside], settled


def assert_parity(path):
    case = xr.load_dataset(path)
    tolerance = 1e-5 if case.attrs["computed_in"] == "Float32" else 1e-12
    compared = 0
    for ours, theirs, settled in comparisons(case):
        scale = max(np.abs(theirs).max(), 1) if np.abs(theirs).max() > 10 else 1
        np.testing.assert_allclose(ours[..., settled], theirs[..., settled], rtol=0, atol=tolerance * scale)
        compared += settled.sum()
    assert compared > 30


@pytest.mark.parametrize("name", sorted({path.stem for path in KEPT.glob("*.nc")} - {REFUSED}))
def test_kept_cases(name):
    assert_parity(KEPT / f"{name}.nc")


@pytest.mark.parametrize("name", ALL_CASES)
def test_every_case(name):
    assert_parity(shared_file(f"climacore/{name}.nc"))


def test_the_conformal_intrinsic_map_is_refused_by_name():
    with pytest.raises(remapgpu.GridError, match="conformal mesh with ClimaCore's IntrinsicMap"):
        xr.load_dataset(KEPT / f"{REFUSED}.nc").remap.to_grid()
