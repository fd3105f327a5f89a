"""Other processes: Dask's own pool, and a cluster with real workers."""

import os

import dask
import numpy as np
import pytest
import xarray as xr

import remapgpu
from remapgpu.runtime import cache
from remapgpu.weights.recipe import Recipe
from tests.files.histories import assert_same_values, write
from tests.labeled.jobs import KINDS, history, job

distributed = pytest.importorskip("distributed")

LIMIT = 2_000_000_000


def local_cluster(threads=4, **keywords):
    return distributed.LocalCluster(
        host="127.0.0.1", dashboard_address="127.0.0.1:0", threads_per_worker=threads, silence_logs=50, **keywords
    )


@pytest.fixture(scope="module")
def client():
    with (
        local_cluster(n_workers=2, memory_limit=LIMIT) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.mark.parametrize("scheduler", ["processes", "distributed"])
def test_every_scheduler_gives_the_threaded_result(scheduler, request, tmp_path):
    lazy = [remap(ds.chunk(time=2)) for ds, remap in (job(kind, tmp_path) for kind in KINDS)]
    expected = dask.compute(*lazy, scheduler="threads")
    how = {"scheduler": request.getfixturevalue("client")} if scheduler == "distributed" else {"num_workers": 1}
    for result, each in zip(dask.compute(*lazy, **{"scheduler": scheduler} | how), expected, strict=True):
        xr.testing.assert_identical(result, each)


def test_each_worker_builds_the_weights_once(client, tmp_path):
    def note_builds():
        build = Recipe.build

        def noted(recipe, dtype):
            if recipe.target.shape == (77, 154) and recipe.method.name == "bounded":
                with (tmp_path / "builds").open("a") as file:
                    print(os.getpid(), file=file)
            return build(recipe, dtype)

        Recipe.build = noted

    client.run(note_builds)
    result = history(times=8).chunk(time=1).remap.to_grid((77, 154))
    for worker in client.nthreads():
        client.compute(result, workers=[worker], sync=True)
        result = history(times=9).chunk(time=1).remap.to_grid((77, 154))
    assert sorted(map(int, (tmp_path / "builds").read_text().split())) == sorted(client.run(os.getpid).values())


def test_many_files_to_netcdf_and_zarr(tmp_path):
    whole = history(times=2)[["T", "lat", "lon"]]
    paths = [write(tmp_path / f"h{n}.nc", whole.isel(time=[n]).copy()) for n in range(2)]
    # xarray's own to_netcdf can deadlock on workers that have several threads.
    with (
        local_cluster(threads=1, n_workers=2) as cluster,
        distributed.Client(cluster),
        xr.open_mfdataset(paths, data_vars="all") as ds,
    ):
        result = ds.remap.to_grid()
        result.to_netcdf(tmp_path / "out.nc")
        result.to_zarr(tmp_path / "out.zarr", consolidated=False)
    for written in (xr.load_dataset(tmp_path / "out.nc"), xr.open_zarr(tmp_path / "out.zarr", consolidated=False)):
        assert_same_values(written[["T"]], whole.remap.to_grid()[["T"]])


def test_the_cache_keeps_to_a_quarter_of_a_workers_limit(client):
    def fill():
        own = cache.Cache()
        for key in range(10):
            own.get(key, lambda: np.broadcast_to(np.uint8(0), LIMIT // 10))
        with pytest.warns(RuntimeWarning, match="REMAPGPU_CACHE_BYTES"):
            own.get("large", lambda: np.broadcast_to(np.uint8(0), LIMIT // 3))
        return own.held

    assert LIMIT // 5 <= client.submit(fill).result() <= LIMIT // 4


def test_weights_that_would_kill_a_worker_are_refused(client):
    result = history(times=1).chunk().remap.to_grid((2000, 4000))["TS"]
    with pytest.raises(remapgpu.TooLargeError, match=r"this Dask worker is limited to 2\.0 GB"):
        result.compute(scheduler=client)


def test_a_killed_worker_costs_only_time(client, tmp_path):
    def die_once(block, block_id):
        if block_id[0] == 5 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os._exit(1)
        return block

    _, remap = job("levels", tmp_path)
    ds = history(times=8)
    result = remap(ds.chunk(time=1))["T"].data
    survived = result.map_blocks(die_once, meta=result._meta).compute(scheduler=client)
    assert (tmp_path / "died").exists()
    np.testing.assert_array_equal(survived, result.compute(scheduler="threads"))
    client.wait_for_workers(2)


@pytest.mark.gpu
def test_workers_with_and_without_a_gpu(tmp_path):
    def starts_cuda():
        from remapgpu.engines.cuda import device

        return device.problem() is None

    with local_cluster(n_workers=1) as cluster, distributed.Client(cluster, set_as_default=False) as client:
        for kind in KINDS:
            ds, remap = job(kind, tmp_path)
            result = remap(ds.chunk(time=1), backend="cuda").compute(scheduler=client)
            assert_close(result, remap(ds, backend="cpu"))
        options = cluster.new_spec["options"] | {"env": {"CUDA_VISIBLE_DEVICES": ""}}
        cluster.new_spec = cluster.new_spec | {"options": options}
        cluster.scale(2)
        client.wait_for_workers(2)
        assert sorted(client.run(starts_cuda).values()) == [False, True]
        # Chunks this large go to a GPU that has been started.
        large = remapgpu.sample_dataset(30, levels=72, times=4)
        for keywords in ({}, {"plev": np.linspace(10_000, 70_000, 40)}):
            result = large.chunk(time=1).remap.to_grid(**keywords).compute(scheduler=client)
            assert_close(result, large.remap.to_grid(backend="cpu", **keywords))


def assert_close(result, expected):
    for name in {"T", "U", "V", "SST"} & set(expected):
        np.testing.assert_allclose(result[name], expected[name], rtol=0, atol=1e-5 * float(abs(expected[name]).max()))
