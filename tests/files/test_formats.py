"""What goes into an output: values, attributes, format and compression. The netCDF library is the judge."""

import h5py
import netCDF4
import numpy as np
import pytest
import xarray as xr

import remapgpu
from remapgpu.formats.netcdf import classic
from remapgpu.formats.netcdf.model import Group, Stored
from tests.files.histories import assert_matches_accessor, assert_same_values, history, load, raw, write
from tests.support import shared_file

FORMATS = ["NETCDF3_CLASSIC", "NETCDF3_64BIT_OFFSET", "NETCDF3_64BIT_DATA", "NETCDF4_CLASSIC", "NETCDF4"]


@pytest.fixture
def paths(tmp_path):
    return tmp_path / "in.nc", tmp_path / "out.nc"


def attributes(item):
    return {name: repr(item.getncattr(name, encoding="latin-1")) for name in item.ncattrs()}


@pytest.mark.parametrize("format", FORMATS)
def test_format_is_kept_and_what_is_off_the_grid_is_copied_exactly(paths, format, small_slabs):
    source, output = paths
    write(source, format=format)
    with netCDF4.Dataset(source, "a") as file:
        file.setncatts({"latin": b"caf\xe9", "utf8": "café".encode(), "empty": "", "shorts": np.int16([1, 2, 3])})
        file["T"].setncatts({"missing_value": np.float32(-999), "valid_range": np.float32([0, 400])})
    remapgpu.convert(source, output)
    with pytest.warns(xr.SerializationWarning, match="multiple fill values"):
        assert_matches_accessor(source, output)
    with raw(source) as before, raw(output) as after:
        assert after.data_model == format
        assert after.dimensions["time"].isunlimited()
        assert "ncol" not in after.dimensions
        for name in before.variables.keys() - {"lat", "lon"}:
            if "ncol" in before[name].dimensions:
                assert attributes(before[name]).items() <= attributes(after[name]).items()
                assert after[name].ncattrs()[: len(before[name].ncattrs())] == before[name].ncattrs()
            else:
                assert list(attributes(after[name]).items()) == list(attributes(before[name]).items())
                assert after[name][...].tobytes() == before[name][...].tobytes()
        assert dict(attributes(before).items() - attributes(after).items()).keys() == {"history"}
        assert after.history.endswith("remapgpu.convert()\nmade by a test")
        assert after.remap_source_grid == "ne3np4:equiangular"
        assert after.remap_method == "bounded, conservative, nearest"
        assert after.remap_version == f"remapgpu {remapgpu.__version__}"
        assert (after["SST"][:] == np.float32(1e20)).any() and not np.isnan(after["SST"][:]).any()


@pytest.mark.parametrize(
    "encoding",
    [
        {"zlib": True, "complevel": 1, "chunksizes": (1, 1, 488)},
        {"zlib": True, "complevel": 7, "shuffle": False, "chunksizes": (2, 2, 100)},
        {"zlib": True, "fletcher32": True},
        {"compression": "zstd", "complevel": 3},
        {"compression": "szip", "szip_coding": "nn", "szip_pixels_per_block": 8},
    ],
    ids=str,
)
def test_compression_is_read_and_kept(paths, encoding, small_slabs):
    source, output = paths
    remapgpu.convert(write(source, format="NETCDF4", **encoding), output)
    assert_matches_accessor(source, output)
    with raw(source) as before, raw(output) as after:
        assert after["T"].filters() == before["T"].filters() != before["PS"].filters() == after["PS"].filters()


@pytest.mark.parametrize("format", ["NETCDF3_64BIT", "NETCDF4"])
@pytest.mark.parametrize("order", [("time", "ncol", "lev"), ("time", "lev", "ncol")])
def test_slabs_that_do_not_divide_their_axes(paths, format, order, small_slabs):
    source, output = paths
    dataset = history(levels=7, times=5).transpose(*order, ...)
    dataset.encoding["unlimited_dims"] = set()
    remapgpu.convert(write(source, dataset, format), output, deflate=2)
    assert_matches_accessor(source, output)
    with raw(output) as after:
        assert after.data_model == "NETCDF4"
        assert after["T"].filters()["complevel"] == 2


def test_string_attributes_stay_strings_and_characters_characters(paths):
    source, output = paths
    with netCDF4.Dataset(write(source, format="NETCDF4"), "a") as file:
        for owner in file, file["T"], file["hyam"], file.createGroup("notes"):
            owner.setncattr_string("string", "café")
            owner.characters = "sixteen of these"
    remapgpu.convert(source, output)
    with h5py.File(output) as file:
        for name in "/", "T", "hyam", "notes":
            assert file[name].attrs["string"].tolist() == ["café"]
            assert file[name].attrs["characters"] == b"sixteen of these"


def test_big_endian_and_partly_written_variables(paths):
    source, output = paths
    write(source, format="NETCDF4")
    with netCDF4.Dataset(source, "a") as file:
        file.createVariable("BIG", ">f4", ("time", "ncol"), zlib=True, endian="big")[:] = file["TS"][:]
        file.createVariable("SHORT", "f4", ("time", "ncol"), fill_value=1e20)[0] = file["TS"][0]
        file.createVariable("GAP", "f4", ("time", "ncol"), fill_value=1e20)[2] = file["TS"][2]
        file.createVariable("nbnd", "f4", ("time", "ncol"))[:] = file["TS"][:]
    remapgpu.convert(source, output)
    with netCDF4.Dataset(output) as after:
        for name, times in {"BIG": [0, 1, 2], "SHORT": [0], "GAP": [2], "nbnd": [0, 1, 2]}.items():
            np.testing.assert_array_equal(after[name][times], after["TS"][times])
            assert after[name][:].count() == after["TS"][times].size


@pytest.mark.parametrize("format", ["NETCDF3_CLASSIC", "NETCDF4"])
@pytest.mark.parametrize("times", [0, 3])
def test_a_lone_record_variable_of_odd_size(paths, format, times):
    source, output = paths
    dataset = history()[["lat", "lon"]]
    dataset["CODE"] = ("time", "ncol"), np.arange(times, dtype="i1")[:, None].repeat(488, 1)
    dataset.encoding["unlimited_dims"] = {"time"}
    remapgpu.convert(write(source, dataset, format), output, lat=[0, 10, 20], lon=[5, 15, 25])
    np.testing.assert_array_equal(load(output)["CODE"], np.arange(times).repeat(9).reshape(times, 3, 3))


@pytest.mark.parametrize(("method", "stored"), [("bounded", "i2"), ("spectral", "f")])
def test_a_packed_variable_never_overflows(paths, method, stored):
    source, output = paths
    dataset = history()[["lat", "lon", "LANDFRAC"]]
    dataset["LANDFRAC"].encoding = {"dtype": "i2", "scale_factor": 1 / 65532, "add_offset": 0.5, "_FillValue": -32768}
    remapgpu.convert(write(source, dataset), output, method=method)
    expected = load(source).remap.to_grid(method=method)["LANDFRAC"]
    assert (expected.max() > 1.01) == (method == "spectral")
    np.testing.assert_allclose(load(output)["LANDFRAC"], expected, rtol=0, atol=0.51 / 65532)
    with raw(output) as after:
        assert after["LANDFRAC"].dtype.str[1:].startswith(stored)


@pytest.mark.parametrize("method", ["bounded", "nearest"])
def test_a_fill_value_that_packed_numbers_cannot_hold_hides_nothing(paths, tmp_path, method):
    """ncpdq leaves 1e20 on the shorts that it makes. Cast to a short it is 0, the middle of their range."""
    source, output = paths
    data = history()[["lat", "lon"]]
    packing = {"scale_factor": np.float32(0.5), "add_offset": np.float32(280), "_FillValuX": np.float32(1e20)}
    data["TS"], data["profile"] = (("ncol", np.zeros(488, "i2"), packing), ("lev", np.zeros(5, "i2"), packing))
    # The library itself refuses to write such a file.
    source.write_bytes(write(source, data).read_bytes().replace(b"_FillValuX", b"_FillValue"))
    with pytest.warns(UserWarning, match="as ncpdq leaves"):
        remapgpu.convert(source, output, format="netcdf4", method=method)
        load(source)[["lat", "lon", "TS"]].remap.to_grid(method=method).to_netcdf(tmp_path / "saved.nc")
    assert (load(output)[["TS", "profile"]].to_dataarray() == 280).all()
    assert (load(tmp_path / "saved.nc")["TS"] == 280).all()


def test_rounded_coordinates_can_be_excluded_in_favour_of_a_source(paths):
    source, output = paths
    write(source, history().assign(lat=history()["lat"].round(1)))
    with pytest.raises(remapgpu.ConversionError, match="exclude"):
        remapgpu.convert(source, output, source="ne3np4:equiangular")
    remapgpu.convert(source, output, source="ne3np4:equiangular", exclude=["lat", "lon"])
    np.testing.assert_allclose(load(output)["T"], history().remap.to_grid()["T"], rtol=1e-6)


def test_unusual_fill_values_and_masked_integers(paths):
    source, output = paths
    dataset = history()
    dataset["SST"].encoding = {"_FillValue": None, "missing_value": np.float32(-999)}
    dataset["FLAG"].attrs["_FillValue"] = np.int32(4)
    remapgpu.convert(write(source, dataset), output)
    assert_matches_accessor(source, output)
    with raw(output) as after:
        assert after["SST"][:].min() == -999 and "_FillValue" not in after["SST"].ncattrs()
        assert after["FLAG"].dtype == "i4" and after["FLAG"]._FillValue == 4


@pytest.mark.parametrize("digits", [2, 4])
def test_significant_digits_bound_the_error_and_keep_the_mask(paths, tmp_path, digits):
    source, output = paths
    remapgpu.convert(write(source), tmp_path / "exact.nc", 2, deflate=1)
    remapgpu.convert(source, output, 2, significant_digits=digits)
    exact, rounded = load(tmp_path / "exact.nc"), load(output)
    for name in ("T", "U", "SST"):
        np.testing.assert_allclose(rounded[name], exact[name], rtol=0.5 * 10.0**-digits)
    xr.testing.assert_equal(rounded[["hyam", "area", "FLAG"]], exact[["hyam", "area", "FLAG"]])
    assert output.stat().st_size < 0.8 * (tmp_path / "exact.nc").stat().st_size


def test_groups_inherit_coordinates_or_have_their_own(paths):
    source, output = paths
    dataset, finer = history(), history(ne=4)[["lat", "lon", "PHIS"]]
    dataset[["lat", "lon", "time", "PS"]].to_netcdf(source)
    finer.to_netcdf(source, mode="a", group="finer", unlimited_dims=())
    with netCDF4.Dataset(source, "a") as file:
        file.createGroup("physics/moist").createVariable("TS", "f4", ("time", "ncol"))[:] = dataset["TS"].values
        notes = file.createGroup("notes")
        notes.createDimension("n", 2)
        notes.createVariable("words", str, "n")[:] = np.array(["α", "beta"], object)
        notes.createVariable("word", str)[...] = "alone"
        notes.createVariable("state", notes.createEnumType("u1", "switch", {"off": 0, "on": 1}), "n")[:] = [1, 0]
        pair = notes.createCompoundType(np.dtype([("a", "f8"), ("b", "i8")]), "pair")
        notes.createVariable("pairs", pair, "n")[:] = np.array([(1.5, 2), (3.5, 4)], pair.dtype)
        ragged = notes.createVariable("ragged", notes.createVLType("i4", "run"), "n")
        ragged[0], ragged[1] = np.int32([1]), np.int32([2, 3])
        notes.createVariable("matrix", "f4", ("n", "n"))[:] = np.eye(2)
    remapgpu.convert(source, output)
    assert_same_values(load(output, group="finer"), finer.remap.to_grid())
    with netCDF4.Dataset(output) as after:
        np.testing.assert_allclose(after["physics/moist/TS"][:], dataset.remap.to_grid()["TS"], rtol=1e-6)
        assert not after["physics/moist"].dimensions and list(after["physics/moist"].variables) == ["TS"]
        notes = after["notes"]
        assert list(notes["words"][:]) == ["α", "beta"] and notes["word"][...] == "alone"
        assert notes["state"].datatype.enum_dict == {"off": 0, "on": 1} and list(notes["state"][:]) == [1, 0]
        assert notes["pairs"][:].tolist() == [(1.5, 2), (3.5, 4)] and list(notes["ragged"][1]) == [2, 3]
        np.testing.assert_array_equal(notes["matrix"][:], np.eye(2))
    with pytest.raises(remapgpu.ConversionError, match="classic format can't hold the result: it has groups"):
        remapgpu.convert(source, output, format="classic", overwrite=True)


def test_a_format_is_changed_on_request(paths):
    source, output = paths
    remapgpu.convert(write(source, format="NETCDF4", zlib=True), output, format="64bit-data")
    assert_matches_accessor(source, output)
    assert output.read_bytes()[:4] == b"CDF\x05"


@pytest.mark.parametrize(
    ("gibibytes", "holding"),
    [([1, 0.5], FORMATS[:3]), ([1, 1, 1], FORMATS[1:3]), ([3], FORMATS[1:3]), ([5], FORMATS[2:3])],
)
def test_the_limits_of_the_classic_formats(gibibytes, holding):
    dims = {f"n{n}": int(size * 2**28) for n, size in enumerate(gibibytes)}
    variables = {f"v{dim}": Stored((dim,), (size,), np.dtype("f4"), {}) for dim, size in dims.items()}
    groups = [Group("/", dims, set(), {}, variables)]
    assert [each for each in FORMATS[:3] if classic.obstacle(groups, each) is None] == holding


def test_a_result_that_outgrows_its_format_gets_the_next(paths):
    source = write(paths[0], history(levels=50, times=1), "NETCDF3_CLASSIC")
    (outcome,) = remapgpu.convert(source, paths[1], 0.1, dry_run=True, exclude="FLAG")
    assert outcome.notes == ("Written as NETCDF3_64BIT_OFFSET: NETCDF3_CLASSIC can't hold the result.",)


def test_a_damaged_chunk_is_reported(paths):
    source, output = paths
    with h5py.File(write(source, format="NETCDF4", zlib=True)) as file:
        chunk = file["T"].id.get_chunk_info(1)
    with source.open("r+b") as file:
        file.seek(chunk.byte_offset + chunk.size // 2)
        file.write(b"damage")
    with pytest.raises(remapgpu.ConversionError, match=r"in\.nc: The file is damaged"):
        remapgpu.convert(source, output)
    assert list(source.parent.iterdir()) == [source]


@pytest.mark.parametrize(
    "name",
    [
        "models/ihesp14.TS.12mon.nc",
        "models/homme26x3458.t.3.nc",
        "models/spa_file_unified_and_complete_ne4_scream.nc",
        "models/USGS-gtopo30_ne30np4_16xdel2-PFC-consistentSGH.nc",
        "models/USGS-topo_ne30-np4_smoothedx6t_20260403.nc",
        "models/seam.nc",
        "tempest/hist_ne4np4.nc",
    ],
)
def test_real_files_convert_with_no_option(tmp_path, name):
    remapgpu.convert(shared_file(name), tmp_path / "out.nc")
    expected = load(shared_file(name), decode_times=False).remap.to_grid()
    assert_same_values(load(tmp_path / "out.nc", decode_times=False), expected)


def test_a_checkpoint_becomes_a_netcdf_file(tmp_path):
    from remapgpu.formats.climacore import ClimaCoreBackend

    path = shared_file("climacore/checkpoint_topo_deep.hdf5")
    remapgpu.convert(path, tmp_path)
    with xr.open_dataset(path, engine=ClimaCoreBackend) as checkpoint:
        expected = checkpoint.remap.to_grid()
    result = load(tmp_path / "checkpoint_topo_deep.nc")
    assert_same_values(result, expected)
    assert set(result.coords) == set(expected.coords)


def test_coordinates_that_gained_a_time_axis_and_a_second_grid(paths, small_slabs):
    source, output = paths
    dataset = history()
    dataset["T_d"] = ("time", "lev", "ncol_d"), dataset["T"].values[..., ::-1]
    for name in ("lat", "lon"):
        dataset[f"{name}_d"] = "ncol_d", dataset[name].values[::-1]
        dataset[name] = dataset[name].expand_dims(time=dataset["time"])
    remapgpu.convert(write(source, dataset), output)
    assert_matches_accessor(source, output)
    np.testing.assert_allclose(load(output)["T_d"], load(output)["T"], rtol=1e-6)


def test_a_file_without_coordinates_takes_a_named_grid(paths, small_slabs):
    source, output = paths
    remapgpu.convert(write(source, history().drop_vars(["lat", "lon"])), output, source="ne3np4:equiangular")
    assert_same_values(load(output), history().remap.to_grid())


def test_a_netcdf4_classic_output_is_what_the_library_calls_one(paths):
    source, output = paths
    with netCDF4.Dataset(write(source, format="NETCDF4"), "a") as file:
        file["TS"].setncattr_string("string", "text")
        file["TS"].count = np.int64(3)
    remapgpu.convert(source, output, format="netcdf4-classic", vars="TS")
    with netCDF4.Dataset(output, "a") as after:
        assert (after.data_model, after["TS"].string, after["TS"].count.dtype) == ("NETCDF4_CLASSIC", "text", "i4")
        with pytest.raises(RuntimeError, match="strict nc3"):
            after.createGroup("forbidden")
