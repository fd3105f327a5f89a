"""The graph: what it holds, what it reads, and that chunks don't change the answer."""

import pickle
import subprocess
import sys

import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr

import remapgpu
from remapgpu.discover.horizontal import coordinates
from remapgpu.engines.arrays import is_on_device
from remapgpu.runtime import cache, threads
from remapgpu.weights.recipe import Recipe
from tests.files.histories import assert_same_values
from tests.labeled.jobs import KINDS, Watched, history, job
from tests.support import ROOT, cube, has_gpu, noise, on_grid

DIMS = ("time", "lev", "ncol")


def zeros(ne, fields=3, times=6, levels=2, chunk=1):
    grid = cube(ne)
    shape, chunks = (times, levels, grid.size), (chunk, -1, -1)
    arrays = {f"F{n}": (DIMS, da.zeros(shape, dtype="f4", chunks=chunks, name=f"zeros-{n}")) for n in range(fields)}
    return on_grid(grid, **arrays)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", range(2))
def test_chunks_do_not_change_the_result(kind, seed, tmp_path):
    ds, remap = job(kind, tmp_path)
    random = np.random.default_rng(seed)
    cuts = {dim: np.unique([0, *random.integers(1, ds.sizes[dim], 2), ds.sizes[dim]]) for dim in DIMS}
    lazy = remap(ds.chunk({dim: tuple(np.diff(each).tolist()) for dim, each in cuts.items()}))
    assert lazy["T"].chunksizes["time"] == tuple(np.diff(cuts["time"]))
    assert_same_values(lazy.compute(), remap(ds))


@pytest.mark.parametrize("order", [("ncol", "time", "lev"), ("time", "ncol", "lev")])
def test_the_horizontal_axis_may_be_anywhere_and_chunked(order):
    ds = history().transpose(*order, ...)
    assert_same_values(ds.chunk(ncol=300, time=3).remap.to_grid().compute(), ds.remap.to_grid())


def test_empty_leading_axes_give_an_empty_result():
    result = history().isel(time=slice(0)).chunk().remap.to_grid()
    assert result["T"].compute().shape == (0, 5, 24, 48)


@pytest.mark.parametrize("kind", KINDS)
def test_nothing_is_computed_but_the_coordinates(kind, tmp_path):
    ds, remap = job(kind, tmp_path)
    watched = {name: Watched(each.values) for name, each in ds.data_vars.items() if "ncol" in each.dims}
    remap(ds.assign({name: each.variable(ds[name].dims, -1) for name, each in watched.items()}))
    assert {name for name, each in watched.items() if each.reads} == {"lat", "lon"}


def test_one_field_at_one_time_reads_only_that():
    grid = cube(4)
    first, second = (Watched(noise(6, 2, grid.size, dtype="f4", seed=seed)) for seed in (0, 1))
    ds = on_grid(grid, A=first.variable(DIMS, (1, -1, -1)), B=second.variable(DIMS, (1, -1, -1)))
    ds.remap.to_grid()["B"].isel(time=4).compute()
    assert first.reads == []
    assert [index[0] for index in second.reads] == [slice(4, 5)]


@pytest.mark.parametrize(("ne", "resolution"), [(4, 10), (30, 0.25)])
def test_a_task_for_each_chunk_and_no_weights_in_the_graph(ne, resolution):
    ds = zeros(ne)
    result = ds.remap.to_grid(resolution)
    result["F0"][0].compute()
    graph = dict(result.__dask_graph__())
    assert len(graph) - len(ds.__dask_graph__()) == 3 * 6 + 1
    # The target's axes and their bounds, and some room for each task.
    assert len(pickle.dumps(graph)) < 24 * (result.sizes["lat"] + result.sizes["lon"]) + 500 * len(graph)


@pytest.mark.parametrize("kind", ["map", "refined", "track"])
def test_geometry_travels_once_however_many_tasks_there_are(kind, tmp_path):
    ds, remap = job(kind, tmp_path)
    (result,) = dask.optimize(remap(ds.chunk(time=1))["T"].data)
    assert sum(b"Recipe" in pickle.dumps(task) for task in dict(result.dask).values()) == 1


@pytest.mark.parametrize(("chunk", "expected"), [(10, (2,) * 11 + (1,)), (23, (4,) * 5 + (3,)), (4, (4,) * 5 + (3,))])
def test_chunks_that_would_grow_too_large_are_split_evenly(chunk, expected):
    with dask.config.set({"array.chunk-size": 4 * 2 * 180 * 360 * 4}):
        result = zeros(4, times=23, chunk=chunk).remap.to_grid(1)
    assert result["F0"].chunks == (expected, (2,), (180,), (360,))


def test_a_chunked_horizontal_axis_is_joined_within_the_chunk_size():
    ds = zeros(8, times=24, chunk=24).chunk(ncol=100)
    with dask.config.set({"array.chunk-size": "100kB"}):
        result = ds.remap.to_grid()["F0"].data
    assert np.prod(result.chunksize) * 4 <= 100_000
    assert not result.compute().any()


def test_tokens_are_the_same_in_another_process(tmp_path):
    code = (
        "import pathlib, sys\n"
        "from tests.labeled.jobs import KINDS, job\n"
        "for ds, remap in (job(kind, pathlib.Path(sys.argv[1])) for kind in KINDS):\n"
        "    print(remap(ds.chunk(time=2))['T'].data.name, remap(ds.chunk(time=2)).get('U', ds['T'].chunk()).data.name)"
    )
    ours = []
    for ds, remap in (job(kind, tmp_path) for kind in KINDS):
        result = remap(ds.chunk(time=2))
        ours += [result["T"].data.name, result.get("U", ds["T"].chunk()).data.name]
    theirs = subprocess.run([sys.executable, "-c", code, tmp_path], cwd=ROOT, capture_output=True, check=True)
    assert theirs.stdout.decode().split() == ours


def test_tokens_are_the_same_each_time_a_file_is_opened(tmp_path):
    history().to_netcdf(tmp_path / "h0.nc")
    with xr.open_dataset(tmp_path / "h0.nc", chunks={}) as one, xr.open_dataset(tmp_path / "h0.nc", chunks={}) as two:
        assert len({each.remap.to_grid(plev=[50_000])["T"].data.name for each in (one, two)}) == 1


def test_tokens_differ_when_any_option_does():
    ds, plev = history().chunk(time=2), {"plev": [85_000]}
    options = [
        *({}, {"grid": 5}, {"method": "spectral"}, {"backend": "cpu"}, {"backend": "cuda"}, {"min_valid": 0.9}),
        *(
            {"vectors": False},
            {"vectors": [("V", "U")]},
            {"lat": [0, 1], "lon": [0, 1]},
            {"lat": [0, 1], "lon": [0, 2]},
        ),
        *(plev, {"plev": [50_000]}, {"z": [85_000]}, plev | {"vertical_method": "linear"}),
        *(plev | {"extrapolate": rule} for rule in ("nearest", "linear", "ecmwf")),
    ]
    results = [ds.remap.to_grid(**each) for each in options]
    assert len({(each["U"].data.name, each["T"].data.name) for each in results}) == len(options)


def test_many_threads_build_the_weights_once_and_start_no_more_threads(monkeypatch):
    build, allowed = Recipe.build, []
    monkeypatch.setattr(Recipe, "build", lambda *given: allowed.append(threads.count()) or build(*given))
    cache.shared.clear()
    result = zeros(8).remap.to_grid(1)
    assert allowed == []
    result.compute(scheduler="threads", num_workers=8)
    assert allowed == [1]


def test_coordinates_that_gained_a_time_axis_are_compared_once_a_chunk():
    lat = cube(4).coordinates()[0]
    # A full comparison would need terabytes.
    repeated = da.broadcast_to(da.from_array(lat), (3 * 10**9, len(lat)), chunks=(10**9, len(lat)))
    variable = on_grid(cube(4), lat=(("time", "ncol"), repeated))["lat"].variable
    assert coordinates._is_constant(variable, "time")


@pytest.mark.parametrize("chunks", [{"time": 2}, {"time": 5, "ncol": 300}])
def test_coordinates_that_change_in_the_middle_are_refused(chunks):
    ds = history(times=5)
    ds = ds.assign({name: ds[name].expand_dims(time=ds.time).copy() for name in ("lat", "lon")})
    assert ds.chunk(chunks).remap.to_grid()["TS"].shape == (5, 24, 48)
    ds["lon"][3] = ds["lon"].values[3, ::-1]
    with pytest.raises(remapgpu.GridError):
        ds.chunk(chunks).remap.to_grid()


@pytest.mark.skipif(has_gpu(), reason="there is a GPU")
@pytest.mark.parametrize("keywords", [{}, {"plev": [50_000]}])
def test_a_client_with_no_gpu_builds_a_cuda_graph_which_never_falls_back(keywords):
    result = history().chunk(time=2).remap.to_grid(backend="cuda", **keywords)
    with pytest.raises(remapgpu.BackendError, match="backend='cuda' can't run"):
        result["T"].compute()


def test_the_size_of_the_cache_comes_from_the_environment(monkeypatch):
    monkeypatch.setenv("REMAPGPU_CACHE_BYTES", "4e9")
    assert cache._chosen_capacity() == 4 * 10**9
    monkeypatch.setenv("REMAPGPU_CACHE_BYTES", "plenty")
    with pytest.raises(remapgpu.RemapError, match="REMAPGPU_CACHE_BYTES is 'plenty'"):
        cache._chosen_capacity()


def tiny():
    return remapgpu.sample_dataset(1, levels=3, times=2)[["T", "PS", "hyam", "hybm", "P0", "lat", "lon"]]


@pytest.mark.parametrize("keywords", [{}, {"plev": [50_000]}])
def test_cupy_chunks_stay_on_the_device(cupy, keywords):
    ds = tiny()
    lazy = ds.chunk(time=1)
    for name in ("T", "PS"):
        meta = cupy.empty((0,) * ds[name].ndim, "f4")
        lazy[name] = lazy[name].copy(data=lazy[name].data.map_blocks(cupy.asarray, meta=meta, name=f"up-{name}"))
    result = lazy.remap.to_grid((4, 8), method="bounded", **keywords)["T"].data
    chunks = dask.get(dict(result.dask), list(dask.core.flatten(result.__dask_keys__())))
    assert is_on_device(result._meta) and all(map(is_on_device, chunks))
    expected = ds.remap.to_grid((4, 8), method="bounded", backend="cpu", **keywords)["T"]
    np.testing.assert_allclose(np.concatenate([each.get() for each in chunks]), expected, rtol=2e-6)


def test_host_chunks_leave_nothing_on_the_device_to_be_pickled(cupy):
    ds, keywords = tiny(), {"method": "bounded", "plev": [50_000]}
    remapper = remapgpu.Remapper(ds, (4, 8), backend="cuda", **keywords)
    result = remapper(ds.chunk(time=1))["T"].data
    graph = dict(result.dask)
    # Any task's result may be sent to another worker, or spilled to disk.
    assert not any(map(is_on_device, dask.get(graph, list(graph))))
    for pickled in map(pickle.dumps, (remapper, graph)):
        assert b"cupy" not in pickled and b"DeviceArray" not in pickled
    expected = ds.remap.to_grid((4, 8), backend="cpu", **keywords)["T"]
    np.testing.assert_allclose(result.compute(scheduler="sync"), expected, rtol=2e-6)
