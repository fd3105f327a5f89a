"""New levels are the same however the work is cut up: in slabs, under Dask and on a GPU."""

import cloudpickle
import dask
import numpy as np
import pytest
import xarray as xr

from remapgpu.execute import blocks, pieces
from remapgpu.steps.levels import LocateLevels
from tests.labeled.hybrid import GRID, PLEV, assert_exact, history


def refusing_to_compute():
    return dask.config.set(scheduler=lambda *args, **keywords: pytest.fail("A field was computed."))


@pytest.mark.parametrize("decode", [True, False])
def test_slabs_from_a_packed_file_search_each_column_once(tmp_path, monkeypatch, decode):
    data = history().drop_vars("FLUX")
    packing = {"dtype": "i4", "scale_factor": 1e-4, "_FillValue": -1}
    data.to_netcdf(tmp_path / "h.nc", encoding={"PS": packing, "T": packing})
    searches, locate = [], LocateLevels.compute
    monkeypatch.setattr(LocateLevels, "compute", lambda *args: searches.append(1) or locate(*args))
    monkeypatch.setattr(pieces, "_USUAL_BYTES", 1)
    monkeypatch.setattr(pieces, "_ROWS_A_VECTOR", 1)
    with xr.open_dataset(tmp_path / "h.nc", mask_and_scale=decode) as opened:
        result = opened.remap.to_grid(GRID, plev=[*PLEV, 110000])
        assert not opened["T"].variable._in_memory
    assert len(searches) == data.sizes["time"]
    result.to_netcdf(tmp_path / "out.nc")
    expected = data.remap.to_grid(GRID, plev=[*PLEV, 110000])
    xr.testing.assert_allclose(xr.load_dataset(tmp_path / "out.nc"), expected, rtol=1e-7, atol=1e-4)


def test_blocks_are_cut_to_fit_the_cache(monkeypatch):
    monkeypatch.setattr(blocks, "_BETWEEN_BYTES", 1)
    assert_exact(history(times=12).remap.to_grid(GRID, plev=PLEV))


@pytest.mark.parametrize("chunks", [{"time": 1}, {"time": 2, "lev": 3, "ncol": 50}])
def test_dask_computes_nothing_and_shares_each_search(chunks):
    data = history()
    lazy = data.chunk(chunks).assign(lat=data["lat"], lon=data["lon"])
    with refusing_to_compute():
        result = lazy.remap.to_grid(GRID, plev=PLEV)
    searches = [key for key in result[["T", "Q", "Z3"]].__dask_graph__() if str(key[0]).startswith("locate-")]
    assert len(searches) == len(result.chunksizes["time"])
    xr.testing.assert_allclose(result.compute(), data.remap.to_grid(GRID, plev=PLEV), rtol=1e-14)


def test_only_the_pressure_is_lazy():
    data = history()
    result = data.assign(PS=data["PS"].chunk(time=1)).remap.to_grid(GRID, plev=PLEV)
    assert result["T"].chunks is not None
    assert_exact(result)


def test_tasks_survive_pickling():
    result = history().chunk(time=2).remap.to_grid(GRID, plev=PLEV)
    assert_exact(cloudpickle.loads(cloudpickle.dumps(result)))


@pytest.mark.filterwarnings("ignore:invalid value encountered")
@pytest.mark.parametrize("where", ["host", "device", "dask"])
def test_cuda_keeps_the_intermediate_on_the_device(cupy, where, monkeypatch):
    from remapgpu.engines.cuda import pipeline

    data = history(ne=1, times=1)[["T", "PS", "PHIS", "hyam", "hybm", "lat", "lon"]]
    keywords = {"plev": [50000, 105000], "extrapolate": "ecmwf", "method": "bilinear"}
    expected, given = data.remap.to_grid((3, 6), **keywords), data.chunk() if where == "dask" else data
    if where == "device":
        given = data.assign({name: data[name].copy(data=cupy.asarray(data[name].values)) for name in ("T", "PS")})
    downloads, download = [], pipeline.download
    monkeypatch.setattr(pipeline, "download", lambda array, out: downloads.append(out.size) or download(array, out))
    result = given.remap.to_grid((3, 6), backend="cuda", **keywords)["T"].compute(scheduler="sync").data
    np.testing.assert_allclose(result.get() if where == "device" else result, expected["T"], rtol=1e-12)
    assert downloads == ([] if where == "device" else [expected["T"].size])
