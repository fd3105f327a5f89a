"""Batches: which files are read and written, selections, and failures that leave the rest alone."""

import os
import threading
from pathlib import Path

import numpy as np
import pytest

import remapgpu
from remapgpu import ConversionError, RemapError
from remapgpu.batch.conversion import Converter
from remapgpu.batch.run import Observer
from remapgpu.runtime import cache
from remapgpu.weights.recipe import Recipe
from tests.files.histories import assert_matches_accessor, assert_same_values, history, load, write


@pytest.fixture(autouse=True)
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return [write(Path(f"run/{name}.nc")) for name in "ab"]


def names(folder):
    return sorted(path.name for path in Path(folder).iterdir())


@pytest.mark.parametrize("inputs", ["run", "run/*.nc", "**/[ab].nc", ["run/a.nc", "run/b.nc", "run"]], ids=str)
def test_files_folders_and_patterns(inputs):
    Path("run/notes.txt").touch()
    outcomes = remapgpu.convert(inputs, "deep/out")
    assert [(str(each.output), each.status) for each in outcomes] == [(f"deep/out/{n}.nc", "converted") for n in "ab"]
    assert names("deep/out") == ["a.nc", "b.nc"]


def test_weights_are_built_once_for_each_grid(monkeypatch):
    write(Path("run/c.nc"), history(ne=4))
    built, build = [], Recipe.build
    monkeypatch.setattr(Recipe, "build", lambda self, dtype: built.append(self.source.size) or build(self, dtype))
    cache.shared.clear()
    remapgpu.convert("run", "out", vars=["T", "TS"])
    assert sorted(built) == [488, 866]


def test_selection():
    (outcome,) = remapgpu.convert("run/a.nc", "out.nc", vars=["T", "PRECT"], exclude=["hyai", "sst"])
    assert outcome.notes == ("There is no 'sst' to exclude. Did you mean 'SST'?",)
    expected = load("run/a.nc").remap.to_grid()
    kept = "T", "PRECT", "PS"
    others = [name for name in expected if expected[name].attrs.get("remap_method") and name not in kept]
    assert_same_values(load("out.nc"), expected.drop_vars([*others, "hyai"]))
    with pytest.raises(ConversionError, match=r"no variable 'prect'\. Did you mean 'PRECT'"):
        remapgpu.convert("run/a.nc", "other.nc", vars="prect")


def test_targets():
    remapgpu.convert("run/a.nc", "first.nc", (16, 40), method={"T": "bilinear"})
    assert_matches_accessor("run/a.nc", "first.nc", (16, 40), method={"T": "bilinear"})
    remapgpu.convert("run/a.nc", "second.nc", "first.nc", method={"T": "bilinear"})
    assert_same_values(load("second.nc"), load("first.nc"))
    stations = {"lat": [10.0, -45.0], "lon": [3.0, 200.0]}
    remapgpu.convert("run/a.nc", "points.nc", points=True, **stations)
    expected = load("run/a.nc").remap.to_points(**stations)
    assert_same_values(load("points.nc"), expected)
    assert set(load("points.nc")["T"].coords) == set(expected["T"].coords)


def test_an_existing_output_is_replaced_only_on_request():
    Path("out").mkdir()
    Path("out/a.nc").write_text("precious")
    with pytest.raises(ConversionError, match=r"out/a\.nc exists\. Pass --overwrite") as caught:
        remapgpu.convert("run", "out")
    assert [each.status for each in caught.value.outcomes] == ["failed", "converted"]
    with pytest.raises(ConversionError, match="doesn't open as a whole netCDF file") as caught:
        remapgpu.convert("run", "out", skip_existing=True)
    assert [each.status for each in caught.value.outcomes] == ["failed", "skipped"]
    assert Path("out/a.nc").read_text() == "precious"
    remapgpu.convert("run", "out", overwrite=True)
    assert_matches_accessor("run/a.nc", "out/a.nc")


@pytest.mark.parametrize("output", ["run/a.nc", "run", "linked", "soft.nc", "hard.nc", "new/../run/a.nc"])
def test_an_input_is_never_replaced(output):
    before = Path("run/a.nc").read_bytes()
    Path("linked").symlink_to("run")
    Path("soft.nc").symlink_to("run/a.nc")
    Path("hard.nc").hardlink_to("run/a.nc")
    with pytest.raises(RemapError, match="never replaced"):
        remapgpu.convert("run/a.nc", output, overwrite=True)
    assert Path("run/a.nc").read_bytes() == before


def test_a_grid_file_counts_as_an_input():
    with pytest.raises(RemapError, match="never replaced"):
        remapgpu.convert("run/a.nc", "run/b.nc", source="run/b.nc", overwrite=True)


@pytest.mark.parametrize(
    ("inputs", "output", "keywords", "message"),
    [
        (["run", "rerun"], "out", {}, "would share the output out/a.nc"),
        ("run", "out.nc", {}, "2 inputs would share"),
        ("run/*.nc4", "out", {}, "No netCDF file was found"),
        ("run/a.nc", "pipe", {"overwrite": True}, "not a plain file"),
        ("run", "out", {"vars": "T", "exclude": "T"}, "both asked for and excluded"),
        ("run", "out", {"method": "cubic"}, "method='cubic' is not known"),
        ("run", "out", {"deflate": 10}, "deflate is a whole number"),
        ("run", "out", {"points": "stations.csv"}, "a table of them as track"),
        ("run", "out", {"jobs": 0}, "jobs is a whole number"),
        ("run", "out", {"deflate": 1, "format": "classic"}, "can't be compressed"),
        ("run", "out", {"grid": "absent.nc"}, "Give degrees"),
    ],
)
def test_a_bad_batch_is_refused_before_anything_is_written(inputs, output, keywords, message):
    write(Path("rerun/a.nc"))
    os.mkfifo("pipe")
    with pytest.raises(RemapError, match=message):
        remapgpu.convert(inputs, output, **keywords)
    assert names(".") == ["pipe", "rerun", "run"]


def test_bad_files_are_named_with_their_causes_and_the_others_go_on():
    whole = Path("run/a.nc").read_bytes()
    Path("run/cut3.nc").write_bytes(whole[:-100])
    Path("run/header.nc").write_bytes(whole[:300])
    Path("run/noise.nc").write_bytes(b"CDF\x02" + bytes(range(1, 256)) * 4)
    Path("run/cut4.nc").write_bytes(write(Path("whole.nc"), format="NETCDF4").read_bytes()[:-100])
    Path("run/text.nc").write_text("<html>Not found</html>")
    Path("run/empty.nc").touch()
    Path("run/dangling.nc").symlink_to("absent.nc")
    write(Path("run/unknown.nc"), history().assign(lat=lambda dataset: dataset["lat"] * 0.9))
    with pytest.raises(ConversionError, match="8 of 10 files failed") as caught:
        remapgpu.convert("run", "out")
    messages = {each.input.stem: each.message for each in caught.value.outcomes}
    causes = dict.fromkeys(["cut3", "cut4", "header", "noise"], "truncated")
    causes |= {"text": "not netCDF", "empty": "not netCDF", "dangling": "No such file", "unknown": "no known grid"}
    assert {name: messages[name] for name, cause in causes.items() if cause not in messages[name]} == {}
    assert names("out") == ["a.nc", "b.nc"]


def test_a_dry_run_checks_and_writes_nothing():
    assert {each.status for each in remapgpu.convert("run", "out", dry_run=True)} == {"planned"}
    Path("run/c.nc").touch()
    with pytest.raises(ConversionError, match=r"c\.nc"):
        remapgpu.convert("run", "out", dry_run=True)
    assert names(".") == ["run"]


def test_files_are_spread_over_a_cluster():
    distributed = pytest.importorskip("distributed")
    Path("run/c.nc").touch()
    with distributed.LocalCluster(
        n_workers=1, threads_per_worker=2, host="127.0.0.1", dashboard_address=None
    ) as cluster:
        with pytest.raises(ConversionError, match=r"1 of 3 files failed\.\nrun/c\.nc"):
            remapgpu.convert("run", "out", scheduler=cluster.scheduler_address)
        assert cluster.scheduler.n_tasks == 3
    for name in ("a.nc", "b.nc"):
        assert_matches_accessor(f"run/{name}", f"out/{name}")


def test_a_stopped_job_stops_the_workers_too(monkeypatch):
    distributed = pytest.importorskip("distributed")
    writing, ended = threading.Event(), threading.Event()
    run_all = Converter._run_all

    def slowly(self, *arguments):
        """The second file is still being written when the first is reported."""
        if arguments[-1].name == "b.nc":
            writing.set()
            self._stopping.wait(2)
        writing.wait(20)
        return run_all(self, *arguments)

    class Interrupter(Observer):
        def finished(self, outcome):
            raise SystemExit

    convert = Converter.convert
    monkeypatch.setattr(Converter, "_run_all", slowly)
    monkeypatch.setattr(
        Converter, "convert", lambda self, job: (convert(self, job), job.input.name == "b.nc" and ended.set())[0]
    )
    local = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": None}
    with distributed.LocalCluster(n_workers=1, threads_per_worker=2, processes=False, **local) as cluster:
        with pytest.raises(SystemExit):
            remapgpu.convert("run", "out", vars="TS", scheduler=cluster.scheduler_address, observer=Interrupter())
        assert ended.is_set()
        assert names("out") == ["a.nc"]


def test_a_regional_mask_is_not_true_outside_its_region():
    sample = remapgpu.sample_dataset(4)[["lat", "lon"]]
    region = sample.isel(ncol=(sample.lat > 20).values)
    region.assign(arctic=region.lat > 80).to_netcdf("region.nc")
    remapgpu.convert("region.nc", "out.nc", 10, source="ne4np4")
    mask = load("out.nc").arctic
    assert mask.sel(lat=-45).isnull().all() and (mask.sel(lat=45) == 0).all() and mask.max() == 1


def test_packed_coordinates_and_a_name_that_is_not_utf8():
    packing = {name: {"dtype": "i4", "scale_factor": 1e-6, "_FillValue": -(2**31)} for name in ("lat", "lon")}
    load("run/a.nc").to_netcdf("packed.nc", encoding=packing)
    name = Path("packed.nc").rename(os.fsdecode(b"caf\xe9.nc"))
    remapgpu.convert(name, "out.nc", vars="TS")
    np.testing.assert_array_equal(load("out.nc").TS, load("run/a.nc").remap.to_grid().TS)


def test_an_output_without_a_netcdf_suffix_is_a_folder():
    remapgpu.convert("run/a.nc", "out_0.5")
    assert names("out_0.5") == ["a.nc"]


def test_levels_that_no_field_has_are_noted():
    (outcome,) = remapgpu.convert("run/a.nc", "out.nc", vars="TS", plev=[50000])
    assert outcome.notes == ("No field has levels, so none was put on plev.",)
