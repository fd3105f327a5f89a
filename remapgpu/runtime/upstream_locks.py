"""The lock round netCDF-C and HDF5, which remapgpu shares with xarray. xarray doesn't document its own.

Neither library is thread-safe, even between different files, and in some builds they share their state.
"""

import threading

from xarray.backends.locks import HDF5_LOCK, NETCDFC_LOCK, combine_locks

from remapgpu.runtime import forks


class LibraryLock:
    """xarray's two locks, made re-entrant.

    xarray's own aren't, so whoever holds this must not read a Dataset that the user opened. One that
    `formats.opening` opened may be read, because it takes this lock in place of xarray's.
    """

    def __init__(self) -> None:
        self._xarray = combine_locks([NETCDFC_LOCK, HDF5_LOCK])
        self._owner = threading.RLock()
        self._depth = 0
        self.delay_forks()

    def delay_forks(self) -> None:
        """Make a fork wait until remapgpu has left the libraries, before it takes any lock that is known by now."""
        forks.wait_for(self._owner)

    def acquire(self, blocking: bool = True) -> bool:
        if not self._owner.acquire(blocking):
            return False
        acquired = False
        try:
            acquired = self._depth > 0 or bool(self._xarray.acquire(blocking))
        finally:
            if acquired:
                self._depth += 1
            else:
                self._owner.release()
        return acquired

    def release(self) -> None:
        self._depth -= 1
        if not self._depth:
            self._xarray.release()
        self._owner.release()

    def __enter__(self) -> None:
        self.acquire()

    def __exit__(self, *error: object) -> None:
        self.release()

    def __reduce__(self) -> str:
        """A Dask worker that unpickles this gets its own process's lock."""
        return "LIBRARY_LOCK"


LIBRARY_LOCK = LibraryLock()
"""Hold this round every call into netCDF-C or HDF5."""
