"""A store holds what the accessor makes of the joined files, in the chunks that were promised."""

import netCDF4
import numpy as np
import pytest
import xarray as xr
import zarr

import remapgpu
from remapgpu import cli
from remapgpu.batch.stores import chunking
from remapgpu.batch.stores.contents import Outline
from remapgpu.errors import RemapError
from remapgpu.execute import pieces
from remapgpu.formats.netcdf.model import Stored
from remapgpu.formats.zarr.draft import Draft
from tests.files.histories import assert_same_values, load, write
from tests.stores.runs import GRID, assert_same_attributes, assert_store_matches, days, load_store, statuses, write_run


@pytest.fixture
def store(tmp_path):
    return tmp_path / "out.zarr"


@pytest.fixture
def small_slabs(monkeypatch):
    monkeypatch.setattr(pieces, "_USUAL_BYTES", 10_000)
    monkeypatch.setattr(pieces, "_ROWS_A_VECTOR", 3)


@pytest.mark.parametrize("deflate", [None, 0, 1])
def test_text_times_attributes_and_fills_are_intact(tmp_path, store, deflate):
    def decorate(number, dataset):
        dataset["note"] = "time", np.array([f"día {number}"] * dataset.sizes["time"], object)
        dataset["case"] = (), "contrôle"
        dataset["zero"] = "time", np.zeros(dataset.sizes["time"], "i4")
        dataset["T"].attrs |= {"range": np.array([1.5, 2], "f4"), "count": np.int16(3), "place": "Zürich"}

    paths = write_run(tmp_path, change=decorate)
    assert statuses(remapgpu.convert(paths[::-1], store, GRID, deflate=deflate)) == ["converted"] * 3
    with xr.open_mfdataset(paths, data_vars="minimal", coords="minimal", compat="override") as joined:
        expected = joined.load().remap.to_grid(GRID)
    result = load_store(store)
    texts = ["note", "case"]
    assert [result[name].values.tolist() for name in texts] == [expected[name].values.tolist() for name in texts]
    assert_same_values(result.drop_vars(texts), expected.drop_vars(texts))
    assert np.isnan(result["SST"]).any()
    assert result["SST"].encoding["_FillValue"] == load(paths[0])["SST"].encoding["_FillValue"]
    for name in expected.variables:
        assert_same_attributes(result[name].attrs, expected[name].attrs)
    assert result.attrs["history"].endswith("made by a test")
    assert sorted(each.name for each in tmp_path.iterdir()) == ["h0.nc", "h2.nc", "h5.nc", "out.zarr"]


@pytest.mark.parametrize(
    ("grid", "keywords"),
    [
        ("healpix:2", {"method": "bilinear"}),
        (GRID, {"plev": [85000, 50000]}),
        (GRID, {"chunks": {"time": 3, "lev": 2, "lon": 10}}),
    ],
)
def test_targets_levels_and_chunks_that_straddle_files(tmp_path, store, small_slabs, grid, keywords):
    paths = write_run(tmp_path, format="NETCDF3_64BIT")
    remapgpu.convert(paths, store, grid, **keywords)
    assert_store_matches(store, paths, grid, **{key: each for key, each in keywords.items() if key != "chunks"})


def test_the_flag_sets_the_chunks_of_fields(tmp_path, store):
    paths = write_run(tmp_path)
    with pytest.raises(SystemExit) as caught:
        cli.run(["convert", str(tmp_path), "-o", f"{store}/", "--grid", str(GRID), "--chunks", "time=-1, lat=5"])
    assert caught.value.code == 0
    assert zarr.open_group(store)["T"].chunks == (7, 5, 5, 24)
    assert_store_matches(store, paths)


def test_slabs_are_whole_chunks_so_that_each_is_written_once(tmp_path, store, small_slabs, monkeypatch):
    keys, put = [], Draft._put
    monkeypatch.setattr(Draft, "_put", lambda self, key, data: (keys.append(key), put(self, key, data)))
    remapgpu.convert(write_run(tmp_path), store, GRID, vars=["T", "U"], chunks={"time": 1, "lev": 3})
    assert len([key for key in keys if key.startswith("store/T/") and ".z" not in key]) == 7 * 2
    assert not [key for key in keys if key.endswith(".fragment") and key.count("_") > 6]


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [
        ({"time": 9, "lev": 80, "lat": 180, "lon": 360}, (1, 16, 180, 360)),
        ({"time": 9, "lat": 180, "lon": 360, "lev": 80}, (1, 180, 360, 16)),
        ({"time": 9, "lev": 80, "lat": 720, "lon": 1440}, (1, 1, 720, 1440)),
        ({"time": 9, "lat": 1440, "lon": 2880}, (1, 360, 2880)),
        ({"time": 9, "lev": 20, "cell": 12 * 4**7}, (1, 5, 12 * 4**7)),
        ({"time": 9, "lev": 20, "cell": 12 * 4**9}, (1, 1, 4**10)),
        ({"time": 9, "point": 64}, (1024, 64)),
    ],
)
def test_default_chunks(sizes, expected):
    field = Stored(tuple(sizes), tuple(sizes.values()), np.dtype("f4"), {})
    outline = Outline({}, frozenset(), frozenset(["lat", "lon", "cell", "point"]), frozenset(["cell"]))
    assert chunking.chunk_shape(field, 0, outline, {}) == expected


def test_times_with_other_units_and_epochs(tmp_path, store):
    units = ["days since 2000-01-01", "hours since 1999-12-31 01:00:00", "minutes since 2000-01-04"]

    def count_otherwise(number, dataset):
        for name in ("time", "time_bnds"):
            dataset[name].encoding |= {"units": units[number], "dtype": "f8" if number < 2 else "i4"}

    paths = write_run(tmp_path, change=count_otherwise)
    remapgpu.convert(paths, store, GRID)
    result, _ = assert_store_matches(store, paths)
    np.testing.assert_array_equal(result["time_bnds"], days(0, 7)["time_bnds"])


@pytest.mark.parametrize("spread", [0, 1])
def test_packing_and_fill_values_may_differ(tmp_path, store, spread):
    def pack(number, dataset):
        step = number * spread
        dataset["mean"] = dataset["TS"].mean("ncol")
        packing = {"dtype": "i2", "scale_factor": np.float32(0.01 + 0.01 * step), "_FillValue": -32767}
        for name in ("TS", "mean"):
            dataset[name].encoding = packing | {"add_offset": np.float32(280 + step)}
        dataset["SST"].encoding = {"_FillValue": np.float32([1e20, -999, np.nan][step])}
        dataset["nsteph"].encoding = {"_FillValue": 1 + step}

    paths = write_run(tmp_path, change=pack)
    remapgpu.convert(paths, store, GRID)
    result, _ = assert_store_matches(store, paths)
    assert 0 < np.isnan(result["SST"][3]).mean() < 1


def test_groups_are_kept(tmp_path, store):
    paths = write_run(tmp_path)
    for number, path in enumerate(paths):
        with netCDF4.Dataset(path, "a") as file:
            file.createGroup("extra").createVariable("ones", "f4", ("time", "ncol"))[:] = 1 + number
    remapgpu.convert(paths, store, GRID)
    ones = xr.open_zarr(store, group="extra", chunks=None)["ones"]
    np.testing.assert_allclose(ones.mean(["lat", "lon"]), [1, 1, 2, 2, 2, 3, 3], rtol=1e-6)


def test_one_input_needs_no_time_and_one_of_many_may_be_empty(tmp_path, store):
    path = write(tmp_path / "one.nc", days(0, 1).isel(time=0))
    remapgpu.convert(path, store, GRID)
    assert_store_matches(store, [path])
    paths = write_run(tmp_path, edges=(0, 2, 4))
    empty = write(tmp_path / "empty.nc", xr.load_dataset(paths[0], decode_times=False).isel(time=slice(0)), "NETCDF4")
    remapgpu.convert([empty, *paths], store, GRID, overwrite=True)
    assert_store_matches(store, paths)


def _with_calendar(dataset):
    dataset = dataset.drop_vars("time_bnds").assign_coords(time=("time", [2.0, 3, 4]))
    dataset["time"].attrs = {"units": "days since 2000-01-01", "calendar": "360_day"}
    return dataset


MISFITS = {
    "has TS, which": lambda dataset: dataset.drop_vars("TS"),
    "has NEW, which": lambda dataset: dataset.assign(NEW=dataset["TS"]),
    "different grids": lambda dataset: remapgpu.sample_dataset(4, levels=5, times=3),
    "different axes": lambda dataset: dataset.isel(lev=slice(4), ilev=slice(5)),
    "different units": lambda dataset: dataset.assign(TS=dataset["TS"].assign_attrs(units="degC")),
    "different cell_methods": lambda dataset: dataset.assign(
        TS=dataset["TS"].assign_attrs(cell_methods="time: maximum")
    ),
    "different calendars": _with_calendar,
    "differ in ntrm,": lambda dataset: dataset.assign(ntrm=np.int32(8)),
    "differ in FLAG,": lambda dataset: dataset.assign(FLAG=dataset["FLAG"] + 1),
    "overlap": lambda dataset: days(1, 4),
    "repeat, go back": lambda dataset: dataset.isel(time=[1, 0, 2]),
    "no time axis": lambda dataset: dataset.isel(time=0),
}


@pytest.mark.parametrize("cause", MISFITS)
def test_misfits_are_refused_before_anything_is_written(tmp_path, store, cause):
    paths = write_run(tmp_path, (0, 2, 5), lambda number, dataset: MISFITS[cause](dataset) if number else None)
    with pytest.raises(RemapError, match=cause) as caught:
        remapgpu.convert(paths, store, GRID)
    assert "h2.nc" in str(caught.value)
    assert sorted(tmp_path.iterdir()) == paths


@pytest.mark.parametrize(
    ("output", "keywords", "cause"),
    [
        ("out.zarr", {"chunks": {"level": 1}}, "axes are .*lev"),
        ("out.zarr", {"chunks": {"time": 0}}, "from 1 up"),
        ("out.zarr", {"chunks": {"time": 10**9}}, "smaller chunks"),
        ("out.zarr", {"format": "classic"}, "Leave out the format"),
        ("out.nc", {"chunks": {"time": 1}}, "Only a Zarr store"),
    ],
)
def test_bad_options_are_refused(tmp_path, output, keywords, cause):
    paths = write_run(tmp_path, (0, 1))
    with pytest.raises(RemapError, match=cause):
        remapgpu.convert(paths, tmp_path / output, GRID, **keywords)
    assert sorted(tmp_path.iterdir()) == paths


def test_an_address_is_not_taken_for_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(RemapError, match="not to an address"):
        remapgpu.convert(write_run(tmp_path, (0, 1)), "memory://out.zarr", GRID)


def test_a_dry_run_writes_nothing(tmp_path, store):
    paths = write_run(tmp_path)
    assert statuses(remapgpu.convert(paths, store, GRID, dry_run=True)) == ["planned"] * 3
    assert sorted(tmp_path.iterdir()) == paths


def test_a_cluster_writes_the_same_store(tmp_path, store):
    distributed = pytest.importorskip("distributed")
    paths = write_run(tmp_path)
    local = {"protocol": "tcp", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=2, processes=False, **local) as cluster:
        remapgpu.convert(paths, store, GRID, chunks={"time": 3}, scheduler=cluster.scheduler_address)
    assert_store_matches(store, paths)


@pytest.mark.filterwarnings("ignore:.*Zarr (V3|format 3) specification")
@pytest.mark.parametrize("zarr_format", [2, 3])
def test_stores_are_read(tmp_path, store, zarr_format):
    paths = write_run(tmp_path, (0, 2, 5))
    for path in paths:
        dataset = load(path).assign_attrs(nested={"a": [1, None]}, checked=True)
        dataset.to_zarr(path.with_suffix(".zarr"), zarr_format=zarr_format, consolidated=zarr_format == 2)
    (outcome,) = remapgpu.convert(tmp_path / "h0.zarr", tmp_path / "files", GRID)
    assert outcome.output == tmp_path / "files/h0.nc"
    assert_same_values(load(outcome.output), load(paths[0]).remap.to_grid(GRID))
    assert load(outcome.output).attrs["nested"] == '{"a": [1, null]}'
    assert statuses(remapgpu.convert(tmp_path / "h0.zarr", tmp_path / "files", GRID, skip_existing=True)) == ["skipped"]
    remapgpu.convert(tmp_path / "h*.zarr", store, GRID)
    assert_store_matches(store, paths)


def test_a_store_from_xarray_joins_a_file_with_text(tmp_path, store):
    def label(number, dataset):
        dataset["label"] = "time", np.full(dataset.sizes["time"], f"file {number}", "S8")
        dataset["label"].encoding["char_dim_name"] = "chars"

    paths = write_run(tmp_path, (0, 1, 2), label)
    load(paths[0]).to_zarr(tmp_path / "first.zarr", zarr_format=2)
    remapgpu.convert([tmp_path / "first.zarr", paths[1]], store, GRID)
    assert load_store(store)["label"].values.tolist() == [b"file 0", b"file 1"]


def test_uncompressed_chunks_have_little_padding(tmp_path, store):
    remapgpu.convert(write_run(tmp_path, (0, 1)), store, GRID, deflate=0)
    assert (store / "time/0").stat().st_size == 4096


@pytest.mark.parametrize("keywords", [{"zonal_mean": True}, {"global_mean": True}, {"levels_only": True, "plev": 5e4}])
def test_means_and_levels_alone_are_as_in_netcdf(tmp_path, store, keywords):
    paths = write_run(tmp_path, (0, 1, 3))
    outcomes = remapgpu.convert(paths, tmp_path / "files", **keywords)
    remapgpu.convert(paths[:1], store, **keywords)
    remapgpu.convert(paths, store, skip_existing=True, **keywords)
    assert_same_values(load_store(store).isel(time=slice(1, 3)), load(outcomes[1].output))


def test_every_bad_input_is_an_outcome_and_names_stay_text(tmp_path, store):
    (good,) = write_run(tmp_path, (0, 1))
    bad = [tmp_path / "a\x1b[31m\n.nc", tmp_path / "b.nc"]
    for path in bad:
        path.write_bytes(good.read_bytes()[:100])
    with pytest.raises(remapgpu.ConversionError) as caught:
        remapgpu.convert([*bad, good], store, GRID)
    assert statuses(caught.value.outcomes) == ["failed", "failed", "planned"]
    assert "\x1b" not in str(caught.value)
    write(bad[0], days(0, 2), "NETCDF4")
    with pytest.raises(RemapError, match="overlap") as caught:
        remapgpu.convert([bad[0], good], store, GRID)
    assert str(caught.value).isprintable()
