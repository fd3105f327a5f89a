import numpy as np
import pytest
import xarray as xr

import remapgpu
from remapgpu.grids.grid import Grid
from tests.support import noise, on_grid, shared_file


def data_on(name):
    grid = Grid.from_name(name)
    flags = np.arange(grid.size) % 3
    data = on_grid(grid, T=("ncol", noise(grid.size)), flag=("ncol", flags), decoded=("ncol", flags.astype("f4")))
    data["decoded"].encoding["dtype"] = np.dtype("i2")
    return data


@pytest.mark.parametrize(
    "name, target, expected",
    [
        ("ne30np4:bilinear", {}, "bounded"),
        ("ne30np4:bilinear", {"grid": 1.8}, "bounded"),
        ("ne30np4:bilinear", {"grid": 2}, "conservative"),
        ("ne30np4:bilinear", {"grid": (180, 36)}, "conservative"),
        ("ne30np4:bilinear", {"lat": [85, 86, 87], "lon": [0, 10, 20]}, "bounded"),
        ("ne30np4:bilinear", {"lat": [0], "lon": [0, 10, 20]}, "bounded"),
        ("ne4pg2", {}, "conservative_smooth"),
        ("ne30pg2", {"grid": 2.5}, "conservative_smooth"),
        ("ne30pg2", {"grid": 3}, "conservative"),
        ("ne4pg3", {"grid": 1}, "conservative_smooth"),
        ("ne4pg2", {"lat": [0], "lon": [0, 10, 20]}, "bilinear"),
    ],
)
def test_auto(name, target, expected):
    data = data_on(name)
    methods = remapgpu.Remapper(data, **target).methods_for(data)
    assert methods == {"T": expected, "flag": "nearest", "decoded": "nearest"}


@pytest.mark.parametrize("name, expected", [("ne4np4:bilinear", "bounded"), ("ne4pg2", "bilinear")])
def test_auto_onto_points_is_recorded(name, expected):
    assert data_on(name).remap.to_points(lat=[1, 50], lon=[2, 90])["T"].attrs["remap_method"] == expected


def test_one_method_spares_flags_unless_they_are_named():
    data = data_on("ne4np4:bilinear")
    assert remapgpu.Remapper(data, method="spectral").methods_for(data)["flag"] == "nearest"
    named = remapgpu.Remapper(data, method={"flag": "conservative"}).methods_for(data)
    assert named == {"T": "bounded", "flag": "conservative", "decoded": "nearest"}


@pytest.mark.parametrize("method, message", [("cubic", "not known"), ({"t": "nearest"}, "doesn't hold")])
def test_unknown_names_are_refused(method, message):
    with pytest.raises(remapgpu.RemapError, match=message):
        data_on("ne4pg2").remap.to_grid(method=method)


def test_a_polynomial_on_cells_is_refused_before_anything_is_computed():
    with pytest.raises(remapgpu.RemapError, match="means over cells"):
        data_on("ne4pg2").chunk().remap.to_grid(method="bounded")


@pytest.mark.parametrize(
    "file, source, methods",
    [
        ("ihesp14.TS.12mon.nc", None, {"bounded"}),
        ("homme26x3458.t.3.nc", None, {"bounded"}),
        ("spa_file_unified_and_complete_ne4_scream.nc", None, {"bounded"}),
        ("USGS-gtopo30_ne30np4_16xdel2-PFC-consistentSGH.nc", None, {"bounded", "conservative"}),
        ("USGS-topo_ne30-np4_smoothedx6t_20260403.nc", None, {"bounded", "conservative_smooth"}),
        ("TestSEdata.nc", None, {"conservative", "conservative_smooth"}),
        ("ClimSim_low-res_grid-info.nc", None, {"conservative_smooth"}),
        ("E3SM-MMF.mli.0010-01-01-00000.nc", "ne4pg2", {"conservative", "conservative_smooth"}),
        ("homme_standalone_ne4np4.nc", "ne4np4:bilinear", {"bounded"}),
        ("seam.nc", None, {"bounded"}),
    ],
)
def test_real_files_stay_within_their_valid_range(file, source, methods):
    data = xr.load_dataset(shared_file(f"models/{file}"), decode_times=False)
    fields = data.remap.to_grid(source=source, vectors=False).filter_by_attrs(
        remap_method=lambda method: method is not None
    )
    assert {field.attrs["remap_method"] for field in fields.values()} == methods
    for name, field in fields.items():
        valid = data[name].where(abs(data[name]) < 1e20)
        assert not (field < valid.min()).any() and not (field > valid.max()).any(), name
        # What is missing covers about as much of the globe as it did, so a masked field can't turn wholly NaN.
        gaps = field.isnull().weighted(np.cos(np.radians(field["lat"]))).mean()
        assert float(gaps) == pytest.approx(float(valid.isnull().mean()), abs=0.03 if valid.isnull().any() else 0), name
