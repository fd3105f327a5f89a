"""The lock round netCDF-C and HDF5, which remapgpu shares with xarray. xarray doesn't document its own.

Neither library is thread-safe, even between different files, and in some builds they share their state.
"""

import threading
from collections.abc import Callable
from functools import wraps
from typing import Any

from xarray.backends import NetCDF4DataStore
from xarray.backends.locks import HDF5_LOCK, NETCDFC_LOCK, combine_locks

from remapgpu.runtime import forks

# xarray locks the libraries to read and write values, but not in these methods, which handle a file's description.
_UNLOCKED_METHODS = (
    "__init__",
    "get_variables",
    "get_attrs",
    "get_dimensions",
    "get_parent_dimensions",
    "get_encoding",
    "set_dimension",
    "set_attribute",
    "prepare_variable",
    "sync",
)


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

    def taking_turns(self, method: Callable[..., Any]) -> Callable[..., Any]:
        """One of xarray's methods, made to take turns with remapgpu. It remains free to take xarray's own locks."""

        @wraps(method)
        def in_turn(*arguments: Any, **keywords: Any) -> Any:
            with self._owner:
                return method(*arguments, **keywords)

        return in_turn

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

# Without this, `xr.open_dataset` or `to_netcdf` in another thread can crash a conversion.
for _name in _UNLOCKED_METHODS:
    if hasattr(NetCDF4DataStore, _name):
        setattr(NetCDF4DataStore, _name, LIBRARY_LOCK.taking_turns(getattr(NetCDF4DataStore, _name)))
