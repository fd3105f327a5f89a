"""Start-up takes several times as long as converting a 300 MB file. These save a third of it.

They change the whole process, so only the command uses them.
"""

import gc
import importlib
import sys

import numpy as np
import xarray as xr

# xarray imports the first four to check types against, and Numba the last for np.correlate. Files are read as NumPy.
_UNNEEDED = ("dask.array", "cupy", "pint", "sparse", "scipy.linalg")


def collect_less() -> None:
    """Imports make many objects and no garbage. Arrays are freed without the collector."""
    gc.set_threshold(100_000)


def skip_optional_imports() -> None:
    """Both libraries look once, and remember what they didn't find. Everything can still be imported afterwards."""
    hidden = [name for name in _UNNEEDED if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        xr.Variable("x", np.zeros(1)).to_numpy()
        importlib.import_module("numba.np.arraymath")
    finally:
        for name in hidden:
            del sys.modules[name]
