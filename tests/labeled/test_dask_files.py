"""Many files in, and netCDF or Zarr out."""

import os

import dask
import numpy as np
import pytest
import xarray as xr

import remapgpu
from remapgpu.execute import pieces
from tests.files.histories import assert_same_values, write
from tests.labeled.jobs import history

pytestmark = pytest.mark.filterwarnings("ignore:In a future version of xarray", "ignore:Consolidated metadata")

COMPRESSED = {"format": "NETCDF4", "zlib": True, "chunksizes": (1, 2, 500)}


def write_run(folder, each=3, **encoding):
    whole = history(times=3 * each)
    parts = (whole.isel(time=slice(n * each, (n + 1) * each)).copy() for n in range(3))
    return whole, [write(folder / f"h{n}.nc", part, **encoding) for n, part in enumerate(parts)]


def assert_same_fields(result, expected):
    fields = ["T", "U", "V", "SST", "time_bnds"]
    assert_same_values(result[fields], expected[fields])
    assert result["time"].dt.calendar == "noleap"


@pytest.mark.parametrize("keywords", [{}, {"plev": [85_000, 50_000]}])
@pytest.mark.parametrize("encoding", [{}, COMPRESSED], ids=["classic", "compressed"])
def test_many_files_to_netcdf_and_zarr(tmp_path, encoding, keywords):
    whole, paths = write_run(tmp_path, **encoding)
    with xr.open_mfdataset(paths) as ds:
        result = ds.remap.to_grid(**keywords)
        result.to_netcdf(tmp_path / "out.nc")
        result.to_zarr(tmp_path / "out.zarr")
    expected = whole.remap.to_grid(**keywords)
    assert_same_fields(xr.load_dataset(tmp_path / "out.nc"), expected)
    assert_same_fields(xr.load_dataset(tmp_path / "out.zarr", engine="zarr"), expected)


def test_split_chunks_still_suit_zarr(tmp_path):
    whole, paths = write_run(tmp_path)
    with xr.open_mfdataset(paths) as ds, dask.config.set({"array.chunk-size": 2 * 5 * 36 * 72 * 4}):
        result = ds.remap.to_grid(5)
        assert result["T"].data.chunksize[0] < 3
        result.to_zarr(tmp_path / "out.zarr")
    assert_same_fields(xr.load_dataset(tmp_path / "out.zarr", engine="zarr"), whole.remap.to_grid(5))


def test_zarr_to_zarr_drops_stale_chunks(tmp_path):
    whole = history()
    whole.chunk(time=2, lev=2, ncol=500).to_zarr(tmp_path / "in.zarr")
    xr.open_zarr(tmp_path / "in.zarr").remap.to_grid().to_zarr(tmp_path / "out.zarr")
    assert_same_fields(xr.load_dataset(tmp_path / "out.zarr", engine="zarr"), whole.remap.to_grid())


@pytest.mark.parametrize("keywords", [{}, {"chunks": {"time": 1}, "decode_cf": False}])
@pytest.mark.parametrize("cut", range(3))
def test_a_truncated_file_is_refused_wherever_it_stands(tmp_path, cut, keywords):
    _, paths = write_run(tmp_path)
    os.truncate(paths[cut], paths[cut].stat().st_size - 100)
    with (
        xr.open_mfdataset(paths, combine="nested", concat_dim="time", **keywords) as ds,
        pytest.raises(remapgpu.RemapError, match=rf"h{cut}\.nc is truncated"),
    ):
        (ds.set_coords(["lat", "lon"])["SST"] * 2).remap.to_grid()


def test_a_file_opened_without_chunks_is_read_in_slabs(tmp_path, monkeypatch):
    whole, read, sizes = history(), pieces.SlabRunner._array, []
    monkeypatch.setattr(pieces, "_USUAL_BYTES", 8000)
    monkeypatch.setattr(pieces, "_MOST_BYTES", 16000)
    with xr.open_dataset(write(tmp_path / "h.nc", whole)) as ds:
        expected = whole.remap.to_grid()
        monkeypatch.setattr(
            pieces.SlabRunner, "_array", lambda *given: sizes.append((got := read(*given)).nbytes) or got
        )
        result = ds.remap.to_grid()
        assert not ds["T"].variable._in_memory
    assert 0 < max(sizes) <= 8000
    assert isinstance(result["T"].data, np.ndarray)
    assert_same_fields(result, expected)
