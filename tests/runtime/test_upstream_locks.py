"""remapgpu and xarray never call netCDF-C or HDF5 at the same time."""

import pickle
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import h5py
import netCDF4
import numpy as np
import pytest
import xarray as xr
from xarray.backends import locks

import remapgpu
from remapgpu.runtime.upstream import locks as upstream_locks
from remapgpu.runtime.upstream.locks import LIBRARY_LOCK
from tests.files.histories import assert_matches_accessor, history, write
from tests.support import ROOT


def test_xarray_waits_while_we_hold_the_lock(tmp_path):
    """This fails if xarray takes other locks than those that we share."""
    with xr.open_dataset(write(tmp_path / "in.nc", format="NETCDF4")) as dataset, ThreadPoolExecutor(1) as pool:
        with LIBRARY_LOCK, LIBRARY_LOCK:
            reading = pool.submit(dataset["TS"].load)
            with pytest.raises(TimeoutError):
                reading.result(0.2)
        assert reading.result(20).shape == (3, 488)


@pytest.mark.parametrize("writes", [False, True], ids=["open_dataset", "to_netcdf"])
def test_xarray_touches_a_file_only_in_its_turn(tmp_path, writes):
    """This fails if xarray gains a method that calls the library with no lock, or renames one that we know."""
    path, unguarded, guarded = write(tmp_path / "in.nc", format="NETCDF4"), set(), set()
    acquire = xr.backends.NetCDF4DataStore._acquire

    def watched(store, *arguments):
        is_guarded = LIBRARY_LOCK._owner._is_owned() or locks.HDF5_LOCK.locked()
        (guarded if is_guarded else unguarded).add(sys._getframe(2).f_code.co_name)
        return acquire(store, *arguments)

    with mock.patch.object(xr.backends.NetCDF4DataStore, "_acquire", watched):
        write(path, format="NETCDF4") if writes else xr.load_dataset(path)
    assert guarded and not unguarded
    assert all(hasattr(xr.backends.NetCDF4DataStore, name) for name in upstream_locks._UNLOCKED_METHODS)


def test_a_worker_gets_its_own_lock():
    assert pickle.loads(pickle.dumps(LIBRARY_LOCK)) is LIBRARY_LOCK


def test_every_kind_of_file_is_opened_under_xarrays_locks(tmp_path, monkeypatch):
    source = write(tmp_path / "in.nc", format="NETCDF4")
    was_locked = []

    def watch(module, name):
        real = getattr(module, name)

        class Watcher(type):
            """Stands in for the class. A subclass of netCDF4's would crash Python when it is collected."""

            def __call__(cls, *arguments, **keywords):
                was_locked.append(locks.HDF5_LOCK.locked() and locks.NETCDFC_LOCK.locked())
                return real(*arguments, **keywords)

            def __instancecheck__(cls, instance):
                return isinstance(instance, real)

        monkeypatch.setattr(module, name, Watcher(name, (), {}))

    watch(netCDF4, "Dataset")
    watch(h5py, "File")
    # xarray's own way of opening reads a file's description after it has let go of the lock.
    monkeypatch.delattr(xr.backends.NetCDF4DataStore, "open")
    remapgpu.convert(source, tmp_path / "out.nc", vars="TS", source=source)
    remapgpu.convert(source, tmp_path / "out.nc", vars="TS", source=source, skip_existing=True)
    remapgpu.Remapper(history(), method="bilinear").to_netcdf(tmp_path / "map.nc")
    remapgpu.Remapper(history(), weights=tmp_path / "map.nc")
    xr.load_dataset(ROOT / "tests/data/climacore/checkpoint_topo_deep.hdf5", engine="climacore")
    assert len(was_locked) >= 9 and all(was_locked)


def test_files_are_converted_while_xarray_reads_in_another_thread(tmp_path):
    source = write(tmp_path / "in.nc", format="NETCDF4", zlib=True, fletcher32=True)
    other = write(tmp_path / "other.nc", format="NETCDF4", zlib=True)
    done = threading.Event()

    def keep_reading(dataset):
        while not done.is_set():
            np.testing.assert_array_equal(dataset["T"].values, history()["T"].values)
            xr.open_dataset(other).close()

    with xr.open_dataset(other, cache=False) as dataset, ThreadPoolExecutor(1) as pool:
        reading = pool.submit(keep_reading, dataset)
        try:
            for _ in range(4):
                remapgpu.convert(source, tmp_path / "out.nc", vars="T", overwrite=True)
        finally:
            done.set()
        reading.result()
    remapgpu.convert(source, tmp_path / "out.nc", overwrite=True)
    assert_matches_accessor(source, tmp_path / "out.nc")


def test_a_target_that_xarray_has_yet_to_read_causes_no_deadlock(tmp_path):
    source = write(tmp_path / "in.nc")
    remapgpu.convert(source, tmp_path / "first.nc", vars="TS")
    with xr.open_dataset(tmp_path / "first.nc") as target, xr.open_dataset(source) as grid:
        remapgpu.convert(source, tmp_path / "second.nc", target, source=grid)
    assert_matches_accessor(source, tmp_path / "second.nc")
