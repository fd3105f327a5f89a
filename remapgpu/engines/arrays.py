"""What is asked of host and device arrays alike, without importing CuPy."""

import importlib
import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from remapgpu.runtime import cache

Array = np.ndarray
"""An array in host or device memory. CuPy's have the same interface as NumPy's, so one type stands for both."""

SINGLE, DOUBLE = np.dtype("f4"), np.dtype("f8")

_SMALL_BYTES = 1 << 20
_HOST = nullcontext()


def is_on_device(array: object) -> bool:
    # CuPy would build the interface anew each time that it was asked.
    if type(array).__module__ == "cupy":
        return True
    return not isinstance(array, np.ndarray) and hasattr(array, "__cuda_array_interface__")


def is_bare(array: object) -> bool:
    """True for NumPy's or CuPy's own array, which needs no conversion."""
    return type(array) is np.ndarray or type(array).__module__ == "cupy"


def module_of(array: object) -> Any:
    """NumPy or CuPy, whichever holds `array`."""
    if type(array).__module__ == "cupy":
        return sys.modules["cupy"]
    return importlib.import_module("cupy") if is_on_device(array) else np


def as_array(values: Any) -> Array:
    """A NumPy or CuPy view of `values`. Masked numbers become NaN."""
    if is_bare(values):
        return values
    if isinstance(values, list | tuple):
        values = np.ma.array(values)
    if np.ma.is_masked(values):
        return values.astype(np.result_type(values.dtype, np.float32)).filled(np.nan)
    return module_of(values).asarray(values)


def to_host(array: Any) -> np.ndarray:
    return array.get() if is_on_device(array) else array


def moved_to(engine: str, array: Array) -> Array:
    """The array in the memory that this engine works in. What goes to the device is made real numbers first."""
    if engine == "cpu":
        return to_host(array)
    if is_on_device(array):
        return array
    import cupy

    from remapgpu.engines.cuda import pipeline

    array = array.astype(working_dtype(array.dtype), copy=False)
    return cupy.asarray(array) if array.nbytes < _SMALL_BYTES else pipeline.upload(array)


def constant_beside(like: Array, table: np.ndarray) -> Array:
    """A small table in the memory that `like` is in. The same values are sent to a device only once."""
    if not is_on_device(like):
        return table
    from remapgpu.engines.cuda.arena import kept_on_device

    key = "constant", table.tobytes(), table.dtype, table.shape, like.device.id  # type: ignore[attr-defined]
    return cache.shared.get(key, lambda: kept_on_device([table]))[0]


def device_of(array: Any) -> AbstractContextManager:
    """A context in which the array's device is the current one. For a host array it does nothing."""
    return array.device if is_on_device(array) else _HOST


def copy_into(out: Array, result: Array) -> None:
    if is_on_device(result) and not is_on_device(out):
        from remapgpu.engines.cuda import pipeline

        pipeline.download(result.astype(out.dtype, copy=False), out)
    elif result is not out:
        out[...] = module_of(out).asarray(result)


def working_dtype(dtype: np.dtype) -> np.dtype:
    """What the kernels compute in."""
    return SINGLE if dtype.kind == "f" and dtype.itemsize <= 4 else DOUBLE


def memory_order(array: Array) -> list[int]:
    """The axes, slowest first. A broadcast axis has no place in memory, so then they stay as they are."""
    if array.flags.c_contiguous or 0 in array.strides:
        return list(range(array.ndim))
    return sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis]))


def empty_in_order(empty: Callable[..., Array], shape: Sequence[int], dtype: np.dtype, order: list[int]) -> Array:
    """An array from `empty` whose axes lie in memory in `order`, so that a transposed input costs nothing."""
    if order == sorted(order):
        return empty(tuple(shape), dtype)
    return empty(tuple(shape[n] for n in order), dtype).transpose([order.index(n) for n in range(len(order))])
