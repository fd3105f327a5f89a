"""Fields that need others: a slab or a selection still gives what the whole Dataset gives."""

import numpy as np
import pytest
import xarray as xr

import remapgpu
from remapgpu.formats.climacore import ClimaCoreBackend
from tests.files.histories import assert_matches_accessor, assert_same_values, history, load, raw, write
from tests.support import shared_file

PLEV = [100_000, 85_000, 30_000]


@pytest.fixture
def paths(tmp_path, small_slabs):
    return tmp_path / "in.nc", tmp_path / "out.nc"


@pytest.mark.parametrize(
    "keywords", [{"plev": PLEV}, {"plev": PLEV, "extrapolate": "ecmwf"}, {"z": [500, 5000]}], ids=str
)
@pytest.mark.parametrize("format", ["NETCDF3_64BIT", "NETCDF4"])
def test_levels(paths, format, keywords):
    source, output = paths
    remapgpu.convert(write(source, format=format), output, **keywords)
    assert_matches_accessor(source, output, **keywords)
    with raw(output) as after:
        assert not {"lev", "ilev", "ncol"} & after.dimensions.keys()


def test_levels_under_the_ground_get_a_declared_fill_value(paths):
    source, output = paths
    remapgpu.convert(write(source, _FillValue=None), output, plev=PLEV)
    with raw(output) as after:
        assert (after["T"][:] == after["T"]._FillValue).any() and not np.isnan(after["T"][:]).any()


@pytest.mark.parametrize("keywords", [{}, {"plev": PLEV}], ids=str)
def test_a_selection_reads_the_surface_pressure_and_the_other_wind(paths, keywords):
    source, output = paths
    remapgpu.convert(write(source), output, vars="U", exclude=["PS", "hyam"], **keywords)
    result, whole = load(output), load(source).remap.to_grid(**keywords)
    assert_same_values(result[["U"]], whole[["U"]])
    assert not {"V", "PS", "hyam"} & set(result)
    assert abs(result["U"] - load(source).remap.to_grid(vectors=False, **keywords)["U"]).max() > 0.1


def test_a_field_that_has_no_pressure_can_be_excluded(paths):
    source, output = paths
    write(source, history().assign(SOIL=(("level", "ncol"), np.ones((9, 488), "f4"))))
    with pytest.raises(remapgpu.ConversionError, match="pressure of 'SOIL'"):
        remapgpu.convert(source, output, plev=PLEV)
    remapgpu.convert(source, output, plev=PLEV, exclude="SOIL")
    assert_same_values(load(output), load(source).drop_vars("SOIL").remap.to_grid(plev=PLEV))


def test_the_layout_and_the_winds_of_eamxx(paths):
    source, output = paths
    eam = history()
    dataset = eam[["lat", "lon", "T"]].assign(
        horiz_winds=xr.concat([eam["U"], eam["V"]], "dim2"),
        p_mid=(eam["hyam"] * eam["P0"] + eam["hybm"] * eam["PS"]).astype("f4").assign_attrs(units="Pa"),
    )
    remapgpu.convert(write(source, dataset.transpose("time", "ncol", "dim2", "lev")), output, plev=PLEV)
    assert_matches_accessor(source, output, plev=PLEV)


def test_a_source_on_pressure_levels_gets_the_new_ones(paths):
    source, output = paths
    dataset = history()[["lat", "lon", "T"]].rename(lev="plev")
    dataset["plev"] = "plev", [10_000.0, 30_000, 50_000, 70_000, 90_000], {"units": "Pa"}
    remapgpu.convert(write(source, dataset), output, plev=[40_000, 60_000])
    assert_matches_accessor(source, output, plev=[40_000, 60_000])


@pytest.mark.parametrize("keyword", ["z", "z_reference"])
def test_a_checkpoint_on_heights(paths, keyword):
    path, keywords = shared_file("climacore/checkpoint_topo_deep.hdf5"), {keyword: [2000, 9000]}
    remapgpu.convert(path, paths[1], **keywords)
    with xr.open_dataset(path, engine=ClimaCoreBackend) as checkpoint:
        assert_same_values(load(paths[1]), checkpoint.remap.to_grid(**keywords))
