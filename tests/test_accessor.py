"""What is always true of a result, and what bad input is told."""

import subprocess
import sys

import netCDF4
import numpy as np
import pytest
import xarray as xr

import remapgpu
from remapgpu import GridError, RemapError, TooLargeError
from remapgpu.engines import dispatch
from remapgpu.engines.cuda import device
from remapgpu.runtime import threads
from remapgpu.weights.recipe import Recipe
from tests.support import ROOT, cube, has_gpu, noise, on_grid

GRID = cube(3)


@pytest.fixture
def ds():
    time = {"units": "days since 0001-01-01", "calendar": "noleap", "bounds": "time_bnds"}
    raw = on_grid(
        GRID,
        T=(("time", "lev", "ncol"), 280 + noise(2, 3, GRID.size, dtype="f4"), {"units": "K"}),
        Q=(("time", "ncol", "lev"), noise(2, GRID.size, 3)),
        flag=("ncol", np.arange(GRID.size, dtype="i2") % 3 * 10),
        area=("ncol", np.ones(GRID.size)),
        time=("time", [31.0, 59.0], time),
        time_bnds=(("time", "nbnd"), [[0.0, 31], [31, 59]]),
        P0=((), 1e5),
        date_written=("time", np.array([b"01/01/27", b"01/02/27"])),
    )
    return xr.decode_cf(raw.assign_attrs(case="test")).load()


def saved(ds, path, **opening):
    ds.to_netcdf(path)
    return xr.load_dataset(path, **opening)


def test_axes_types_and_metadata_come_through(ds, tmp_path):
    before = ds.copy(deep=True)
    result = ds.remap.to_grid()
    xr.testing.assert_identical(ds, before)
    assert result["T"].dims == ("time", "lev", "lat", "lon") and result.Q.dims == ("time", "lat", "lon", "lev")
    assert [result[name].dtype for name in ("T", "Q", "flag")] == ["f4", "f8", "i2"]
    assert result["T"].attrs == {"units": "K", "remap_method": "bounded"}
    assert result.flag.remap_method == "nearest" and set(np.unique(result.flag)) == {0, 10, 20}
    xr.testing.assert_identical(result[["time_bnds", "P0", "date_written"]], ds[["time_bnds", "P0", "date_written"]])
    time = saved(result, tmp_path / "result.nc", decode_times=False).time
    assert time.values.tolist() == [31, 59] and time.calendar == "noleap"


def test_default_cells(ds):
    result = ds.remap.to_grid()
    np.testing.assert_array_equal(result.lat, np.arange(-85, 90, 10))
    np.testing.assert_array_equal(result.lon_bnds[[0, -1]], [[0, 10], [350, 360]])
    assert result.lat.bounds == "lat_bnds" and result.lon.units == "degrees_east"
    assert float(result.gw.sum()) == pytest.approx(2, rel=1e-14)
    assert float(result.area.sum()) == pytest.approx(4 * np.pi, rel=1e-14)


def test_every_interface_agrees(ds):
    whole, remapper = ds.remap.to_grid(5), remapgpu.Remapper(ds, 5)
    xr.testing.assert_identical(remapgpu.to_grid(ds, 5), whole)
    xr.testing.assert_identical(remapper(ds), whole)
    xr.testing.assert_identical(remapper(ds.drop_vars(["lat", "lon"])), whole)
    alone = ds.set_coords(["lat", "lon"])["T"].remap.to_grid(5)
    assert alone.name == "T" and alone.units == "K"
    for values in (alone, remapper(ds["T"]), remapper.apply(ds["T"].values)):
        np.testing.assert_array_equal(values, whole["T"])
    np.testing.assert_array_equal(remapper.apply(ds.Q.values, axis=1), whole.Q)


@pytest.mark.parametrize("order", ["C", "F"])
def test_out_is_filled_and_returned(ds, order):
    remapper, out = remapgpu.Remapper(ds), np.empty((2, 3, 18, 36), "f4", order)
    assert remapper.apply(ds["T"].values, out=out) is out
    np.testing.assert_array_equal(out, remapper(ds)["T"])


def test_out_may_overlap_the_input():
    remapper, memory = remapgpu.Remapper(GRID), noise(40 * 648)
    values = memory[: 40 * GRID.size].reshape(40, -1)
    wanted = remapper.apply(values)
    np.testing.assert_array_equal(remapper.apply(values, out=memory.reshape(40, 18, 36)), wanted)


def test_target_angles_in_radians(ds):
    lat, lon = (xr.DataArray(np.radians([10.0, 50]), dims="site", attrs={"units": "radians"}) for _ in range(2))
    plain = ds.remap.to_points(lat=[10, 50], lon=[10, 50])
    np.testing.assert_allclose(ds.remap.to_points(lat=lat, lon=lon).Q, plain.Q, rtol=0, atol=1e-13)


def test_a_repeated_meridian_repeats_its_values(ds):
    result = ds.remap.to_grid(lat=np.arange(-90, 91, 30), lon=np.arange(0, 361, 30))
    assert result.Q.remap_method == "conservative"
    np.testing.assert_allclose(result.Q.sel(lon=0), result.Q.sel(lon=360), rtol=0, atol=1e-13)


def test_masked_values_are_missing():
    values, remapper = noise(GRID.size), remapgpu.Remapper(GRID)
    masked = remapper.apply(np.ma.masked_greater(values, 0))
    np.testing.assert_array_equal(masked, remapper.apply(np.where(values > 0, np.nan, values)))


@pytest.mark.parametrize("chunks", [None, {}])
def test_empty_leading_axes_give_an_empty_result(ds, chunks):
    empty = ds.isel(time=slice(0, 0))
    result = (empty if chunks is None else empty.chunk(chunks)).remap.to_grid().compute()
    assert result["T"].shape == (0, 3, 18, 36) and result.Q.shape == (0, 18, 36, 3)


@pytest.mark.parametrize("fill", [1e20, -999.0, 0.0])
@pytest.mark.parametrize("key", ["_FillValue", "missing_value"])
def test_a_declared_fill_is_missing_decoded_or_not(ds, tmp_path, key, fill):
    ds["T"] = ds["T"].where(ds.lat > 0)
    ds["T"].encoding = {"_FillValue": None, key: np.float32(fill)}
    result = saved(ds, tmp_path / "source.nc", decode_cf=False).remap.to_grid()
    np.testing.assert_array_equal(result["T"], ds.remap.to_grid()["T"])
    np.testing.assert_array_equal(saved(result, tmp_path / "result.nc")["T"], result["T"])
    raw = xr.load_dataset(tmp_path / "source.nc", decode_cf=False)["T"]
    np.testing.assert_array_equal(remapgpu.Remapper(ds).apply(raw), result["T"])


@pytest.mark.parametrize("decode", [True, False])
@pytest.mark.parametrize(("method", "stored"), [("bounded", "int16"), ("spectral", "float64")])
def test_packing_is_kept_only_where_it_cannot_overflow(tmp_path, decode, method, stored):
    ds = on_grid(GRID, step=("ncol", np.sign(noise(GRID.size))))
    ds.step.encoding = {"dtype": "int16", "scale_factor": 1 / 32767, "_FillValue": np.int16(-32768)}
    result = saved(ds, tmp_path / "source.nc", decode_cf=decode).remap.to_grid(method=method)
    again = saved(result, tmp_path / "result.nc")
    assert again.step.encoding["dtype"] == stored
    np.testing.assert_allclose(again.step, ds.remap.to_grid(method=method).step, rtol=0, atol=0.51 / 32767)


@pytest.mark.parametrize("decode", [True, False])
def test_the_default_fill_of_packed_integers_is_missing(tmp_path, decode):
    raw = np.where(GRID.coordinates()[0] > 0, 100, -32767).astype("i2")
    ds = on_grid(GRID, p=("ncol", raw, {"scale_factor": np.float32(0.3), "add_offset": np.float32(7)}))
    result = saved(saved(ds, tmp_path / "source.nc", decode_cf=decode).remap.to_grid(), tmp_path / "result.nc")
    assert result.p.sel(lat=-45).isnull().all() and result.p.min() == result.p.max() == pytest.approx(37)


def test_only_the_grids_own_area_is_dropped(ds):
    result = ds.assign(area_burned=ds.area, AREA_ICE=ds.area).remap.to_grid()
    assert (result.area_burned == 1).all() and (result.AREA_ICE == 1).all()


def test_flags_that_decoding_made_floats_are_not_averaged(ds, tmp_path):
    ds.flag.encoding["_FillValue"] = 10
    result = saved(ds, tmp_path / "source.nc").remap.to_grid()
    assert result.flag.remap_method == "nearest"
    assert set(np.unique(saved(result, tmp_path / "result.nc", decode_cf=False).flag)) == {0, 10, 20}


def test_weights_are_reused_by_content(ds, monkeypatch):
    ds.remap.to_grid((7, 16))
    monkeypatch.setattr(Recipe, "build", lambda *_: pytest.fail("the weights were built again"))
    assert ds.copy(deep=True).remap.to_grid((7, 16)).sizes["lat"] == 7


def test_coordinates_changed_in_place_are_noticed(ds):
    ds.remap.to_grid()
    ds.lon.values[5] += 1
    with pytest.raises(GridError, match="fit no known grid"):
        ds.remap.to_grid()


BAD = {
    "no horizontal axis": (lambda ds: ds[["time_bnds"]].remap.to_grid(), GridError),
    "no coordinates": (lambda ds: ds[["T"]].remap.to_grid(), GridError),
    "set_coords": (lambda ds: ds["T"].remap.to_grid(), GridError),
    "already on a lat-lon grid": (lambda ds: ds.remap.to_grid().remap.to_grid(), GridError),
    "source's latitude reaches": (lambda ds: ds.assign(lat=ds.lat * 2).remap.to_grid(), GridError),
    "is NaN": (lambda ds: ds.assign(lat=ds.lat * np.nan).remap.to_grid(), GridError),
    "the same in all 488 columns.*set_coords": (lambda ds: (ds[["T", "lat", "lon"]] * 0).remap.to_grid(), GridError),
    "longitude -175 lies outside its bounds": (
        lambda ds: ds.remap.to_grid((like := ds.remap.to_grid()).assign_coords(lon=like.lon - 180)),
        RemapError,
    ),
    "latitude -80 lies outside its bounds": (
        lambda ds: ds.remap.to_grid((like := ds.remap.to_grid(5)).assign_coords(lat=like.lat * 80 / 87.5)),
        RemapError,
    ),
    "past 90": (lambda ds: ds.remap.to_grid(lat=[0, 100], lon=[0, 1]), RemapError),
    "None of the points can be placed": (lambda ds: ds.remap.to_points(lat=[np.nan], lon=[0]), RemapError),
    "target of .* is too large": (lambda ds: ds.remap.to_grid(1e-4), TooLargeError),
    "result is too large": (
        lambda ds: remapgpu.Remapper(ds).apply(np.broadcast_to(1.0, (10**10, GRID.size))),
        TooLargeError,
    ),
    "shape .18, 36.": (lambda ds: remapgpu.Remapper(ds).apply(noise(GRID.size), out=np.empty(648)), RemapError),
    "dtype float32": (
        lambda ds: remapgpu.Remapper(ds).apply(noise(GRID.size), out=np.empty((18, 36), "f4")),
        RemapError,
    ),
    "Pass axis=0": (lambda ds: remapgpu.Remapper(ds).apply(noise(GRID.size, 2)), RemapError),
    "backend='gpu' is not known": (lambda ds: ds.remap.to_grid(backend="gpu"), RemapError),
    "from 0 to 1": (lambda ds: ds.remap.to_grid(min_valid=50), RemapError),
    "Did you mean 'method'": (lambda ds: ds.remap.to_grid(methods="nearest"), TypeError),
    "866": (lambda ds: remapgpu.Remapper(ds)(on_grid(cube(4), f=("ncol", noise(866)))), GridError),
}


@pytest.mark.parametrize("message", BAD)
def test_bad_input_is_named(ds, message):
    call, error = BAD[message]
    with pytest.raises(error, match=message):
        call(ds)


def test_a_change_to_the_result_reaches_neither_the_input_nor_a_later_result(ds):
    ds = ds.assign_coords(day=("time", [1.0, 2.0]))
    before, remapper = ds.copy(deep=True), remapgpu.Remapper(ds)
    first, expected = remapper(ds), remapper(ds).copy(deep=True)
    for name in "T", "P0", "day", "area", "lat_bnds":
        first[name].values[...] = -1
    for variable in first.variables.values():
        variable.attrs["changed"] = 1
    xr.testing.assert_identical(ds, before)
    xr.testing.assert_identical(remapper(ds), expected)


def test_stacked_points_can_be_unstacked(ds):
    lat = xr.DataArray([[10.0, 20.0], [30.0, 40.0]], {"a": [1, 2], "b": ["x", "y"]})
    stacked = lat.stack(point=("a", "b"))
    result = ds[["T", "lat", "lon"]].remap.to_points(lat=stacked, lon=2 * stacked)
    xr.testing.assert_equal(result.unstack("point")["T"], ds.remap.to_points(lat=lat, lon=2 * lat)["T"])


def test_cuda_never_falls_back(ds):
    if has_gpu():
        pytest.skip("CUDA works here")
    with pytest.raises(remapgpu.BackendError, match=r"(Install|Check).*Or pass backend='cpu'"):
        ds.remap.to_grid(backend="cuda")


@pytest.mark.parametrize(
    ("started", "rows", "backend"), [(False, 10**5, "cpu"), (True, 10**5, "cuda"), (True, 1, "cpu")]
)
def test_auto_counts_the_cost_of_starting_cuda(monkeypatch, started, rows, backend):
    monkeypatch.setattr(device, "problem", lambda: None)
    monkeypatch.setattr(device, "was_asked", lambda: started)
    ran = []
    monkeypatch.setattr(
        dispatch, "remap", lambda recipe, jobs, engine, _: ran.append(engine) or [j.array for j in jobs]
    )
    data = on_grid(GRID, f=(("row", "ncol"), np.broadcast_to(1.0, (rows, GRID.size))))
    with threads.limit(1):
        remapper = remapgpu.Remapper(data)
        assert f"backend {backend} (auto)" in repr(remapper)
        remapper(data), remapper.apply(data["f"].values)
        assert ran == [backend] * 2 and remapper.backend == backend
        remapper(data.isel(row=[0]))
        assert ran[-1] == remapper.backend == "cpu"


@pytest.mark.parametrize("kind", ["NETCDF3_CLASSIC", "NETCDF3_64BIT_OFFSET", "NETCDF3_64BIT_DATA"])
@pytest.mark.parametrize("records", [None, 3])
def test_a_netcdf3_file_one_byte_short_is_refused(tmp_path, kind, records):
    path = tmp_path / "history.nc"
    with netCDF4.Dataset(path, "w", format=kind) as file:
        file.createDimension("time", records), file.createDimension("ncol", GRID.size)
        file.title = "odd"
        for name, values in zip(("lat", "lon"), GRID.coordinates(), strict=True):
            file.createVariable(name, "f8", "ncol")[:] = values
        file.createVariable("step", "i2", "time")[:] = [1, 2, 3]
        file.createVariable("T", "f4", ("time", "ncol"))[:] = np.ones((3, GRID.size))
    with xr.open_dataset(path) as whole:
        assert (whole.remap.to_grid()["T"] == 1).all()
    path.write_bytes(path.read_bytes()[:-1])
    with xr.open_dataset(path) as short, pytest.raises(RemapError, match="truncated"):
        short.remap.to_grid()


def test_importing_is_light_and_the_cpu_needs_no_cuda():
    code = """
import sys, xarray
before = set(sys.modules)
import remapgpu
assert not {"numba", "scipy", "dask", "h5py", "cupy"} & (set(sys.modules) - before)
remapgpu.Remapper("ne3np4:bilinear").apply([1.0] * 488)
assert not {"numba.cuda", "cupy"} & set(sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=False).returncode == 0
