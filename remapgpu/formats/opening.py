"""The one place where netCDF-C and HDF5 open files: beside xarray's threads, under any name, on any file system.

Files are opened and closed under `LIBRARY_LOCK`. Whoever uses one in between must hold that lock too.
The libraries are imported at first use, because the accessor needs neither.
"""

import mmap
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

import xarray as xr
from xarray.backends import DummyFileManager, NetCDF4DataStore

from remapgpu.errors import RemapError
from remapgpu.formats.netcdf import truncation
from remapgpu.formats.netcdf.header import read_header
from remapgpu.runtime import filelocks
from remapgpu.runtime.upstream.locks import LIBRARY_LOCK

if TYPE_CHECKING:
    import h5py
    import netCDF4


@contextmanager
def closed_under_lock(file: Any) -> Iterator[Any]:
    try:
        yield file
    finally:
        with LIBRARY_LOCK:
            file.close()


def hdf5_file(path: Path, mode: str = "r") -> "h5py.File":
    """An HDF5 file, for the caller to close."""
    # If chunks wait in its cache when the disk fills up, HDF5 can't close the file, and crashes as Python exits.
    options = {} if mode == "r" else {"rdcc_nbytes": 0}
    with LIBRARY_LOCK:
        try:
            return _h5py().File(path, mode, **options)
        except OSError:
            if not filelocks.are_unsupported(path):
                raise
        return _h5py().File(path, mode, locking=False, **options)


@cache
def _h5py() -> ModuleType:
    import h5py

    # h5py takes a lock of its own for a fork. Taken before ours, it would stop the thread that the fork waits for.
    LIBRARY_LOCK.delay_forks()
    return h5py


def dataset(path: Path, **decoding: Any) -> AbstractContextManager[xr.Dataset]:
    """A netCDF file as a lazy Dataset without indexes, for use in a `with` block. `decoding` is passed to xarray.

    `xr.open_dataset` by itself would read the file's description without taking any lock.
    """
    with ExitStack() as stack, LIBRARY_LOCK:
        file = stack.enter_context(reading(path))
        store = NetCDF4DataStore(DummyFileManager(file), lock=LIBRARY_LOCK)
        opened = xr.open_dataset(store, create_default_indexes=False, **decoding)
        return _until_closed(opened, stack.pop_all())


@contextmanager
def _until_closed(opened: xr.Dataset, closing: ExitStack) -> Iterator[xr.Dataset]:
    # The Dataset and its copies would close the file without the lock.
    opened.set_close(None)
    with closing:
        yield opened


@contextmanager
def reading(path: Path) -> Iterator["netCDF4.Dataset"]:
    """A netCDF file that is whole. Raises RemapError for a truncated netCDF-3 file, and OSError for other faults."""
    import netCDF4

    truncation.check_file(path)
    image = _with_records_counted(path)
    if image is None:
        try:
            with _plain_name(path) as name, LIBRARY_LOCK:
                file = netCDF4.Dataset(name)
        except OSError:
            if not (path.stat().st_size and filelocks.are_unsupported(path)):
                raise
            # netCDF can't be told not to lock, but it has no file to lock if it is handed the bytes.
            image = _mapped(path, mmap.ACCESS_READ)
    if image is not None:
        with LIBRARY_LOCK:
            file = netCDF4.Dataset("mapped", memory=image)
    with closed_under_lock(file):
        yield file


def _with_records_counted(path: Path) -> mmap.mmap | None:
    """A netCDF-3 stream with its count of records filled in. The library would take the marker for four billion."""
    with path.open("rb") as file:
        # The marker is all ones. Looking for it first spares other files a second reading of their header.
        header = read_header(file) if file.read(8)[4:] == b"\xff" * 4 else None
    if header is None or header.stated_records is not None:
        return None
    image = _mapped(path, mmap.ACCESS_COPY)
    image[4 : 4 + header.count_bytes] = header.records(len(image)).to_bytes(header.count_bytes)
    return image


def _mapped(path: Path, access: int) -> mmap.mmap:
    with path.open("rb") as file:
        return mmap.mmap(file.fileno(), 0, access=access)


@contextmanager
def creating(path: Path, data_model: str) -> Iterator["netCDF4.Dataset"]:
    """A new netCDF-4 file in place of the empty file at `path`."""
    try:
        file = _created(path, data_model)
    except OSError:
        if not filelocks.are_unsupported(path):
            raise
    else:
        with closed_under_lock(file):
            yield file
        return
    # One that netCDF makes in memory can never be changed again, so this one is made in the temporary folder.
    with tempfile.TemporaryDirectory(prefix="remapgpu-") as folder:
        if filelocks.are_unsupported(Path(folder)):
            raise RemapError(
                "netCDF-4 needs file locks, and neither the output's folder nor the temporary one has them. "
                "Set HDF5_USE_FILE_LOCKING=FALSE before Python starts."
            )
        scratch = Path(folder) / "scratch.nc"
        with closed_under_lock(_created(scratch, data_model)) as file:
            yield file
        shutil.copyfile(scratch, path)


def _created(path: Path, data_model: Any) -> "netCDF4.Dataset":
    import netCDF4

    with _plain_name(path) as name, LIBRARY_LOCK:
        return netCDF4.Dataset(name, "w", format=data_model)


@contextmanager
def _plain_name(path: Path) -> Iterator[str]:
    """A name by which netCDF finds the file. It takes a backslash for a slash, and fails on bytes that aren't text."""
    # An absolute path is never taken for a URL.
    name = str(path.absolute())
    if os.sep != "/" or (name.isprintable() and "\\" not in name):
        yield name
        return
    with tempfile.TemporaryDirectory(prefix="remapgpu-") as folder:
        link = Path(folder) / "link.nc"
        link.symlink_to(name)
        yield str(link)
