"""A land model's output by plant type, soil column, land unit or grid cell."""

import numpy as np
import pytest
import xarray as xr

from remapgpu import GridError
from tests.models.land import INTERFACES, history


def with_members(axis="pft", prefix="pfts1d_", name=None):
    """One to three members in each land cell. `expected` is their weighted mean, on the grid."""
    ds, random = (history(name) if name else history())[["lat", "lon", "area", "landfrac"]], np.random.default_rng(1)
    land = np.flatnonzero(ds["landfrac"].notnull())
    cells = np.repeat(land, 1 if axis == "gridcell" else random.integers(1, 4, len(land)))
    shares, values = random.uniform(0.1, 1, len(cells)), random.uniform(1, 9, (2, 3, len(cells)))
    values[0, 0, ::7] = np.nan
    expected = np.full((2, 3, ds.sizes["lndgrid"]), np.nan)
    for cell in land:
        own = np.ma.masked_invalid(values[..., cells == cell])
        expected[..., cell] = np.ma.average(own, -1, shares[cells == cell]).filled(np.nan)
    about = {"lat": ds["lat"].values[cells], "lon": ds["lon"].values[cells], "ixy": cells + 1, "jxy": 1 + 0 * cells}
    about |= {} if axis == "gridcell" else {"wtgcell": shares, "itype": cells % 3}
    ds = ds.assign({prefix + key: (axis, each) for key, each in about.items()})
    return ds.assign(GPP=(("time", "levgrnd", axis), values), expected=(("time", "levgrnd", "lndgrid"), expected))


@pytest.mark.parametrize("remap", INTERFACES)
@pytest.mark.parametrize(
    ("axis", "prefix"), [("pft", "pfts1d_"), ("column", "cols1d_"), ("landunit", "land1d_"), ("gridcell", "grid1d_")]
)
def test_members_become_weighted_cell_means(remap, axis, prefix, tmp_path):
    result = remap(with_members(axis, prefix), tmp_path)
    assert result["GPP"].dims == ("time", "levgrnd", "lat", "lon") and axis not in result.dims
    np.testing.assert_allclose(result["GPP"], result["expected"], rtol=1e-13)


def test_any_layout_and_indices_that_have_gained_a_time():
    ds = with_members()
    joined = xr.concat([ds.isel(time=[n]) for n in range(2)], "time", data_vars="all").transpose("time", "pft", ...)
    result = joined.chunk(time=1).remap.to_grid()
    np.testing.assert_allclose(result["GPP"].transpose(*result["expected"].dims), result["expected"], rtol=1e-13)


def test_on_cuda(cupy):
    result = with_members(name="ne1pg2").remap.to_grid((3, 6), source="ne1pg2", backend="cuda")
    assert result["GPP"].notnull().any()
    np.testing.assert_allclose(result["GPP"], result["expected"], rtol=1e-13)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda ds: ds.isel(lndgrid=ds["landfrac"].notnull().values), "selected or reordered"),
        (lambda ds: ds.assign(pfts1d_ixy=ds["pfts1d_ixy"][::-1]), "selected or reordered"),
        (lambda ds: ds.drop_vars("pfts1d_wtgcell"), "need 'pfts1d_wtgcell'"),
    ],
)
def test_members_that_cannot_be_placed_are_refused(change, message):
    with pytest.raises(GridError, match=message):
        change(with_members()).remap.to_grid(source="ne6pg2")
