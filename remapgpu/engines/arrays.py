"""Tell host arrays from device arrays without importing CuPy."""

from typing import Any

import numpy as np


def is_on_device(array: Any) -> bool:
    return not isinstance(array, np.ndarray) and hasattr(array, "__cuda_array_interface__")


def module_of(array: Any) -> Any:
    """NumPy or CuPy, whichever holds `array`."""
    if not is_on_device(array):
        return np
    import cupy

    return cupy


def as_array(values: Any) -> Any:
    """A NumPy or CuPy view of `values`. Masked numbers become NaN."""
    if np.ma.is_masked(values):
        return values.astype(np.result_type(values.dtype, np.float32)).filled(np.nan)
    return module_of(values).asarray(values)


def to_host(array: Any) -> np.ndarray:
    return array.get() if is_on_device(array) else array
