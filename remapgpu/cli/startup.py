"""Settings that change the whole process, so that only the command uses them.

Start-up takes several times as long as converting a 300 MB file. These save a third of it, and a tenth of the rest.
"""

import ctypes
import gc
import os
import platform
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from remapgpu.runtime import filelocks

# xarray imports these to check types against. The command reads its files as NumPy arrays.
_UNNEEDED = ("dask.array", "cupy", "pint", "sparse")
_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD = -1, -2, -3


def collect_less() -> None:
    """Run the garbage collector less often.

    Imports make many objects and no garbage. Arrays are freed without the collector.
    """
    gc.set_threshold(100_000)


def quieten_blas() -> None:
    """Give NumPy's linear algebra one thread. This must come before NumPy is imported.

    Its threads spin as they wait, and our matrices are too small to gain from them.
    """
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def do_without_file_locks() -> None:
    """Turn off HDF5's file locks if the temporary folder has none.

    Where an output's folder has no locks, netCDF writes in the temporary folder, so that is the last resort.
    """
    with suppress(OSError):
        if filelocks.are_unsupported(Path(tempfile.gettempdir())):
            os.environ.setdefault("HDF5_USE_FILE_LOCKING", "FALSE")


def keep_freed_memory() -> None:
    """Keep freed memory for the next slab.

    glibc would hand back each slab's memory, and the next slab would fault it in again a page at a time.
    """
    if platform.libc_ver()[0] == "glibc":
        for option, size in (_M_TRIM_THRESHOLD, 128 << 20), (_M_TOP_PAD, 64 << 20), (_M_MMAP_THRESHOLD, 32 << 20):
            ctypes.CDLL(None).mallopt(option, size)


def skip_optional_imports() -> None:
    """Stop xarray from importing optional packages that the command never uses.

    It looks once, and remembers what it didn't find. Everything can still be imported afterwards.
    """
    import numpy as np
    import xarray as xr

    hidden = [name for name in _UNNEEDED if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        xr.Variable("x", np.zeros(1)).to_numpy()
    finally:
        for name in hidden:
            del sys.modules[name]
