import numpy as np
import pytest

import remapgpu
from remapgpu.grids.grid import Grid
from tests.support import noise, on_grid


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
        ("ne4pg2", {}, "conservative"),
        ("ne4pg3", {"grid": 1}, "conservative"),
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
