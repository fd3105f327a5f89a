"""A store is whole or absent, work that was done is kept, and nothing else is ever deleted."""

import errno
import shutil
from pathlib import Path

import pytest
import xarray as xr
import zarr

import remapgpu
from remapgpu.batch.stores.job import StoreJob
from remapgpu.errors import RemapError
from remapgpu.formats.zarr.draft import Draft
from tests.files.histories import write
from tests.stores.runs import GRID, assert_store_matches, days, files_of, statuses, write_run


@pytest.fixture
def store(tmp_path):
    return tmp_path / "out.zarr"


@pytest.fixture
def paths(tmp_path):
    def few_fields(number, dataset):
        return dataset.drop_vars(["T", "U", "V", "Z3"])

    return write_run(tmp_path / "run", change=few_fields)


def convert(paths, store, **keywords):
    return statuses(remapgpu.convert(paths, store, GRID, jobs=1, **keywords))


def convert_until_disk_is_full(paths, store, **keywords):
    """The third file fails half way."""
    write_slab = Draft.write

    def failing(self, share, path, slab, values):
        if path == "SST" and slab[0].start >= 5:
            raise OSError(errno.ENOSPC, "")
        write_slab(self, share, path, slab, values)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(remapgpu.ConversionError, match="isn't written until"):
        patch.setattr(Draft, "write", failing)
        convert(paths, store, **keywords)


def rewrite(path, start, stop, warmer=0):
    dataset = days(start, stop).drop_vars(["T", "U", "V", "Z3"])
    dataset["TS"] += warmer
    return write(path, dataset, "NETCDF4")


@pytest.mark.parametrize("chunks", [None, {"time": 1}])
def test_an_interrupted_store_opens_nowhere_and_resumes(tmp_path, paths, store, chunks):
    convert_until_disk_is_full(paths, store, chunks=chunks)
    (draft,) = tmp_path.glob(".remapgpu-*")
    for place in (store, draft, draft / "store"):
        with pytest.raises(FileNotFoundError):
            xr.open_zarr(place)
    rewrite(paths[1], 2, 5, warmer=1)
    assert convert(paths, store, chunks=chunks, skip_existing=True) == ["skipped", "converted", "converted"]
    assert_store_matches(store, paths)
    assert sorted(each.name for each in tmp_path.iterdir()) == ["out.zarr", "run"]


def test_a_draft_made_with_other_options_is_not_resumed(paths, store):
    convert_until_disk_is_full(paths, store, method="nearest")
    assert convert(paths, store, skip_existing=True) == ["converted"] * 3
    assert_store_matches(store, paths)


def test_a_draft_resumes_with_fewer_inputs(paths, store):
    convert_until_disk_is_full(paths, store, chunks={"time": 1})
    assert convert(paths[:1], store, chunks={"time": 1}, skip_existing=True) == ["skipped"]
    assert_store_matches(store, paths[:1])
    assert sorted(each.name for each in (store / "TS").glob("[0-9]*")) == ["0.0.0", "1.0.0"]


@pytest.mark.parametrize("chunks", [None, {"time": 1}, {"time": -1}])
def test_a_store_grows_with_its_run_at_either_end(paths, store, chunks):
    convert(paths[1], store, chunks=chunks)
    assert convert(paths[1:], store, chunks=chunks, skip_existing=True) == ["skipped", "converted"]
    assert convert(paths, store, chunks=chunks, skip_existing=True) == ["converted", "skipped", "skipped"]
    assert_store_matches(store, paths)
    before = files_of(store)
    assert convert(paths, store, chunks=chunks, skip_existing=True) == ["skipped"] * 3
    assert files_of(store) == before


def test_new_files_may_count_time_and_mark_gaps_otherwise(tmp_path, store):
    def restart(number, dataset):
        for name in ("time", "time_bnds"):
            dataset[name].encoding["units"] = f"days since {2000 + number}-01-01"
        dataset["SST"].encoding = {"_FillValue": -999.0 - number}

    paths = write_run(tmp_path / "run", change=restart)
    for count in (1, 2, 3):
        convert(paths[:count], store, skip_existing=True)
    assert_store_matches(store, paths)


def test_the_times_of_archived_inputs_are_kept(paths, store):
    convert(paths[:2], store)
    assert convert(paths[2], store, skip_existing=True, overwrite=True) == ["converted"]
    assert_store_matches(store, paths)
    rewrite(paths[2], 5, 7, warmer=1)
    with pytest.raises(RemapError, match="lack 5 of its times"):
        convert(paths[2], store, skip_existing=True, overwrite=True)


def test_a_changed_input_or_option_needs_overwrite(paths, store):
    convert(paths, store)
    with pytest.raises(RemapError, match=r"exists\. Pass --overwrite"):
        convert(paths, store)
    with pytest.raises(RemapError, match="method was the default"):
        convert(paths, store, method="nearest", skip_existing=True)
    rewrite(paths[1], 2, 5, warmer=1)
    with pytest.raises(RemapError, match="Add --overwrite"):
        convert(paths, store, skip_existing=True)
    assert convert(paths, store, skip_existing=True, overwrite=True) == ["converted"] * 3
    assert_store_matches(store, paths)


def test_a_store_that_lost_a_chunk_or_has_no_record_is_not_up_to_date(paths, store):
    convert(paths, store)
    (store / "TS/0.0.0").unlink()
    with pytest.raises(RemapError, match=r"has lost TS/0\.0\.0"):
        convert(paths, store, skip_existing=True)
    shutil.rmtree(store)
    xr.Dataset({"a": 1}).to_zarr(store, zarr_format=2)
    with pytest.raises(RemapError, match="has no record"):
        convert(paths, store, skip_existing=True)


def test_growing_never_drops_an_array_that_the_user_added(paths, store):
    convert(paths[:1], store)
    xr.Dataset({"mine": 1}).to_zarr(store, mode="a", consolidated=False)
    with pytest.raises(RemapError, match="drop the array 'mine'"):
        convert(paths, store, skip_existing=True, overwrite=True)
    assert xr.open_zarr(store, consolidated=False)["mine"] == 1


@pytest.mark.parametrize("flag", ["overwrite", "skip_existing"])
def test_the_old_store_stays_until_the_new_one_is_whole(paths, store, flag):
    convert(paths[:1], store)
    store.chmod(0o750)
    before = files_of(store)
    convert_until_disk_is_full(paths, store, **{flag: True})
    assert files_of(store) == before
    convert(paths, store, **{flag: True})
    assert_store_matches(store, paths)
    assert store.stat().st_mode & 0o777 == 0o750


def test_an_interruption_of_the_exchange_loses_nothing(paths, store, monkeypatch):
    convert(paths[:1], store)
    before, rename = files_of(store), Path.rename

    def interrupted(path, target):
        if path.name == "store":
            raise KeyboardInterrupt
        return rename(path, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "rename", interrupted)
        convert(paths, store, overwrite=True)
    assert files_of(store) == before
    assert convert(paths, store, overwrite=True, skip_existing=True) == ["skipped"] * 3
    assert_store_matches(store, paths)


@pytest.mark.parametrize("is_store", [False, True])
def test_overwrite_deletes_nothing_but_a_store(paths, store, is_store):
    store.mkdir()
    if is_store:
        convert(paths[:1], store)
    (store / "thesis.tex").write_text("irreplaceable")
    before = files_of(store)
    with pytest.raises(RemapError, match=r"thesis\.tex, which is no part"):
        convert(paths, store, overwrite=True)
    assert files_of(store) == before


def test_an_input_is_never_replaced(tmp_path, paths, store):
    convert(paths[:1], store)
    (tmp_path / "link.zarr").symlink_to(store)
    with pytest.raises(RemapError, match="never replaced"):
        convert(store, tmp_path / "link.zarr", overwrite=True)


@pytest.mark.parametrize("stage", ["lay_out", "finish"])
def test_a_resumed_replacement_never_extends_the_old_store(tmp_path, paths, store, monkeypatch, stage):
    def interrupt(job):
        raise KeyboardInterrupt

    convert(paths[:1], store)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(StoreJob, stage, interrupt)
        convert(paths[1:], store, overwrite=True)
    with pytest.raises(RemapError, match="was being replaced"):
        convert(paths[1:], store, skip_existing=True)
    with pytest.raises(RemapError, match="lack 2 of its times"):
        convert(paths[2:], store, skip_existing=True, overwrite=True)
    expected = "skipped" if stage == "finish" else "converted"
    assert convert(paths[1:], store, skip_existing=True, overwrite=True) == [expected] * 2
    assert_store_matches(store, paths[1:])
    assert not list(tmp_path.glob(".remapgpu-*"))


def test_a_refused_replacement_leaves_nothing_behind(tmp_path, paths, store):
    convert(paths[:1], store)
    with pytest.raises(RemapError, match="No field has an axis"):
        convert(paths, store, overwrite=True, chunks={"level": 1})
    assert not list(tmp_path.glob(".remapgpu-*"))


DAMAGES = {
    "has no record": lambda store: xr.Dataset({"mine": 1}).to_zarr(store, mode="a"),
    "has lost TS/": lambda store: (store / "TS/0.0.0").write_bytes(b""),
    "cut short": lambda store: (store / "TS/0.0.0").write_bytes((store / "TS/0.0.0").read_bytes()[:-1]),
    "times can't be read": lambda store: (store / "time/0").unlink(),
    "doesn't open": lambda store: shutil.rmtree(store / "time"),
    "other options": lambda store: None,
}


@pytest.mark.parametrize("cause", DAMAGES)
def test_a_store_that_cannot_be_kept_still_keeps_archived_times(paths, store, cause):
    convert(paths[:2], store, deflate=1 if cause == "other options" else None)
    DAMAGES[cause](store)
    before = files_of(store)
    for overwrite in (False, True):
        with pytest.raises(RemapError, match=cause) as caught:
            convert(paths[1:], store, skip_existing=True, overwrite=overwrite)
        assert caught.match("these inputs lack")
        assert "Add --overwrite" not in str(caught.value)
    assert files_of(store) == before


def test_a_file_whose_times_have_moved_is_not_taken_for_a_new_one(paths, store):
    convert(paths[:2], store)
    rewrite(paths[1], 5, 7)
    for overwrite in (False, True):
        with pytest.raises(RemapError, match=r"h2\.nc has changed .* leave it out"):
            convert(paths[:2], store, skip_existing=True, overwrite=overwrite)


def test_a_file_that_fills_a_gap_is_not_said_to_overlap(paths, store):
    convert(paths[::2], store)
    with pytest.raises(RemapError, match=r"falls between two times .* Add --overwrite"):
        convert(paths, store, skip_existing=True)


def test_a_lost_chunk_is_noticed_in_our_stores_but_not_in_copies_that_omit_it(tmp_path, paths):
    store, copy = tmp_path / "x::y/out.zarr", tmp_path / "copy.zarr"
    convert(paths[:1], store)
    assert convert(paths[:2], store, skip_existing=True) == ["skipped", "converted"]
    store = store.rename(tmp_path / "out.zarr")
    xr.open_zarr(store, chunks=None).to_zarr(copy, zarr_format=2)
    for each in (store, copy):
        (each / "TS/0.0.0").unlink()
    with pytest.raises(remapgpu.ConversionError, match=r"lost the chunk TS/0\.0\.0"):
        convert(store, tmp_path / "ours.nc")
    assert convert(copy, tmp_path / "copy.nc") == ["converted"]


def test_times_that_the_consolidated_metadata_lacks_are_not_dropped(tmp_path, paths, store):
    convert(paths[:1], store)
    zarr.open_array(store / "time").append([99])
    with pytest.raises(remapgpu.ConversionError, match="consolidated metadata is out of date"):
        convert(store, tmp_path / "out.nc")
    with pytest.raises(RemapError, match="these inputs lack"):
        convert(paths, store, skip_existing=True, overwrite=True)
