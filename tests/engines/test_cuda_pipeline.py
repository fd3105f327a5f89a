"""Host data through the device: cutting, packing, lanes, streams and running out of memory."""

import importlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import remapgpu
from remapgpu.engines import dispatch
from tests.engines.reference import expected, interpolation
from tests.support import cube, noise, on_grid

TINY = interpolation("bilinear", 1, 4, (3, 9))


@pytest.fixture
def pipeline(cupy, monkeypatch):
    """With buffers so small that a few rows take many batches, and a batch many transfers."""
    arena, pipeline = (importlib.import_module(f"remapgpu.engines.cuda.{name}") for name in ("arena", "pipeline"))
    monkeypatch.setattr(arena, "BUFFER_BYTES", 200)
    monkeypatch.setattr(pipeline, "BATCH_BYTES", 1400)
    arena._arena_of.cache_clear()
    yield pipeline
    arena._arena_of.cache_clear()


def assert_right(job, result):
    np.testing.assert_allclose(result, expected(TINY, job.array, job.axis), rtol=0, atol=1e-6)


def test_large_fields_are_cut_and_small_ones_packed(pipeline):
    shapes = [((56,), 0), ((56,), 0), ((6, 56), 1), ((56, 2), 0)]
    jobs = [dispatch.Job(noise(*shape, dtype="f4", seed=seed), axis) for seed, (shape, axis) in enumerate(shapes)]
    for job, result in zip(jobs, dispatch.remap(TINY, jobs, "cuda", 0.5), strict=True):
        assert_right(job, result)


def test_many_small_device_arrays_share_one_launch(cupy, monkeypatch):
    kernel, launches = importlib.import_module("remapgpu.engines.cuda.compiler").Kernel, []
    dispatch.remap(TINY, [dispatch.Job(cupy.ones(56, "f4"), 0)], "cuda", 0.5)
    launch = kernel.launch
    monkeypatch.setattr(kernel, "launch", lambda *given, **more: launches.append(1) or launch(*given, **more))
    jobs = [dispatch.Job(noise(1, 56, dtype="f4", seed=seed), 1) for seed in range(12)]
    results = dispatch.remap(TINY, [job._replace(array=cupy.asarray(job.array)) for job in jobs], "cuda", 0.5)
    assert len(launches) == 1
    for job, result in zip(jobs, results, strict=True):
        assert_right(job, result.get())


def test_upload_and_download_keep_values_and_order(pipeline):
    values = noise(7, 90, 3)[:, ::2].T
    on_device, back = pipeline.upload(values), np.empty(values.shape, order="F")
    np.testing.assert_array_equal(on_device.get(), values)
    pipeline.download(on_device, back)
    np.testing.assert_array_equal(back, values)


def test_out_may_be_on_the_other_side(cupy):
    values = noise(56, dtype="f4")
    job = dispatch.Job(values, 0)
    assert_right(
        job, dispatch.remap(TINY, [dispatch.Job(cupy.asarray(values), 0, np.empty((3, 9), "f4"))], "cuda", 0.5)[0]
    )
    assert_right(job, dispatch.remap(TINY, [dispatch.Job(values, 0, cupy.empty((3, 9), "f4"))], "cuda", 0.5)[0].get())


def test_a_small_device_gets_smaller_slabs_or_an_error_and_then_works(pipeline, monkeypatch):
    lane, room = importlib.import_module("remapgpu.engines.cuda.arena").Lane, [0]
    reserve = lane.reserve

    def rationed(self, size):
        if size > room[0]:
            raise MemoryError
        return reserve(self, size)

    monkeypatch.setattr(lane, "reserve", rationed)
    job = dispatch.Job(noise(56, 3, dtype="f4"), 0)
    with pytest.raises(remapgpu.TooLargeError, match="GPU is out of memory"):
        dispatch.remap(TINY, [job], "cuda", 0.5)
    room[0] = 700
    assert_right(job, dispatch.remap(TINY, [job], "cuda", 0.5)[0])


def test_cupy_in_cupy_out_by_the_accessor(cupy):
    values = noise(56, dtype="f4")
    ds = on_grid(cube(1), T=("ncol", cupy.asarray(values)), flag=("ncol", cupy.asarray(np.arange(56))))
    result = ds.remap.to_grid((3, 9), method="bilinear")
    assert isinstance(result["T"].data, cupy.ndarray) and isinstance(result["flag"].data, cupy.ndarray)
    assert_right(dispatch.Job(values, 0), result["T"].data.get())
    assert "backend cuda (auto)" in repr(remapgpu.Remapper(ds))


@pytest.mark.gpu
class TestOnARealDevice:
    @pytest.fixture
    def remapper(self):
        return remapgpu.Remapper(cube(30), backend="cuda")

    def test_equals_the_cpu_from_many_threads(self, remapper):
        arrays = [noise(40 + seed, 48602, dtype="f4", seed=seed) for seed in range(24)]
        on_cpu = remapgpu.Remapper(cube(30), backend="cpu")
        with ThreadPoolExecutor(24) as pool:
            for array, result in zip(arrays, pool.map(remapper.apply, arrays), strict=True):
                np.testing.assert_allclose(result, on_cpu.apply(array), rtol=0, atol=2e-6)

    def test_work_is_queued_behind_the_callers_stream(self, remapper):
        import cupy

        values = cupy.zeros((2000, 48602), "f4")
        remapper.apply(values)
        cupy.cuda.Device().synchronize()
        with cupy.cuda.Stream(non_blocking=True):
            for _ in range(200):
                values += 1
            result = remapper.apply(values)
            assert float(result.min()) == float(result.max()) == 200

    def test_data_larger_than_the_free_memory_streams_through(self, remapper):
        import cupy

        values = noise(3, 48602, 1000, dtype="f4")
        wanted = remapper.apply(values, axis=1)
        importlib.import_module("remapgpu.engines.cuda.arena").current().release()
        hog = cupy.cuda.Memory(cupy.cuda.runtime.memGetInfo()[0] - (300 << 20))
        result = remapper.apply(values, axis=1)
        del hog
        np.testing.assert_array_equal(result, wanted)

    @pytest.mark.parametrize("levels", [1, 70])
    def test_more_than_2_to_the_32_values_are_right_to_the_last_row(self, remapper, levels):
        import cupy

        if cupy.cuda.runtime.memGetInfo()[1] < 60e9:
            pytest.skip("this needs a device with 60 GB")
        values = cupy.zeros((91000 // levels, 48602, levels), "f4")
        values[-1] = cupy.asarray(noise(48602, levels, dtype="f4"))
        assert values.size > 2**32
        result = remapper.apply(values, axis=1)
        assert float(result[:-1].min()) == float(result[:-1].max()) == 0
        np.testing.assert_array_equal(result[-1].get(), remapper.apply(values[-1], axis=0).get())
        del values, result
        cupy.get_default_memory_pool().free_all_blocks()
