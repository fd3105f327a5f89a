"""`skip_existing` keeps an output only if this job would have made the same."""

import os
from pathlib import Path

import netCDF4
import numpy as np
import pytest
import xarray as xr

import remapgpu
from remapgpu import ConversionError, cli
from tests.files.histories import history, load, write


@pytest.fixture(autouse=True)
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "ab":
        write(Path(f"run/{name}.nc"), history()[["lat", "lon", "TS", "PS"]])


def resumed(*arguments, inputs="run/a.nc", **keywords):
    try:
        return remapgpu.convert(inputs, "out", *arguments, skip_existing=True, **keywords)
    except ConversionError as error:
        return error.outcomes


def test_an_interrupted_change_of_method_leaves_no_mixed_folder():
    remapgpu.convert("run", "out", method="nearest")
    remapgpu.convert("run/a.nc", "out", method="bounded", overwrite=True)
    done, stale = resumed(inputs="run", method="bounded")
    assert (done.status, stale.status) == ("skipped", "failed")
    assert "method was 'nearest', and is now 'bounded'" in stale.message
    assert [each.status for each in resumed(inputs="run", method="bounded", overwrite=True)] == ["skipped", "converted"]
    assert [load(f"out/{name}.nc")["TS"].remap_method for name in "ab"] == ["bounded", "bounded"]


def axes(shift):
    return {"lat": np.linspace(-80, 80, 50), "lon": np.arange(60.0) + shift * (np.arange(60) == 30)}


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({}, {"grid": 20}),
        ({"vars": "TS"}, {}),
        ({}, {"significant_digits": 3}),
        ({}, {"min_valid": 0}),
        (axes(0), axes(1e-6)),
        ({"grid": xr.Dataset(axes(0))}, {"grid": xr.Dataset(axes(1e-6))}),
    ],
    ids=["grid", "vars", "digits", "min_valid", "one longitude", "one longitude of a Dataset"],
)
def test_every_option_that_changes_the_result_counts(first, second):
    remapgpu.convert("run/a.nc", "out", **first)
    assert [resumed(**each)[0].status for each in (first, second)] == ["skipped", "failed"]


def test_the_same_job_in_other_words_is_skipped():
    with pytest.raises(SystemExit, match="0"):
        cli.run(["convert", "run/a.nc", "-o", "out", "--lat", "0:20:10", "--lon", "5,15", "--vars", "TS,PS", "-q"])
    Path("run").rename("moved")
    same = {"lat": [0, 10, 20], "lon": (5, 15), "vars": ["PS", "TS"], "method": "auto", "backend": "cpu", "jobs": 1}
    assert resumed(inputs="moved/a.nc", **same)[0].status == "skipped"


def test_a_changed_input_or_map_is_noticed():
    remapgpu.Remapper(history(), method="nearest").to_netcdf("map.nc")
    remapgpu.convert("run", "out", weights="map.nc")
    before = Path("run/a.nc").stat()
    with netCDF4.Dataset("run/a.nc", "a") as file:
        file["TS"][1, 5] = 0
    os.utime("run/a.nc", ns=(before.st_atime_ns, before.st_mtime_ns))
    changed, same = resumed(inputs="run", weights="map.nc")
    assert "the input has changed" in changed.message and same.status == "skipped"
    remapgpu.Remapper(history(), 20, method="nearest").to_netcdf("map.nc")
    assert "weights was" in resumed(inputs="run/b.nc", weights="map.nc")[0].message


@pytest.mark.parametrize("format", ["NETCDF3_64BIT", "NETCDF4"])
def test_an_output_without_a_record_is_kept_only_if_it_opens_whole(format):
    whole = write(Path("out/a.nc"), history().remap.to_grid(), format).read_bytes()
    assert resumed()[0].status == "skipped"
    assert resumed(overwrite=True)[0].status == "converted"
    for length in (0, 100, len(whole) - 100):
        Path("out/a.nc").write_bytes(whole[:length])
        assert "doesn't open as a whole netCDF file" in resumed()[0].message
        assert Path("out/a.nc").stat().st_size == length
