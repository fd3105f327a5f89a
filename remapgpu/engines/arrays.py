"""What is asked of host and device arrays alike, without importing CuPy."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np


def is_on_device(array: Any) -> bool:
    if isinstance(array, np.ndarray):
        return False
    # CuPy would build the interface anew each time that it was asked.
    return type(array).__module__ == "cupy" or hasattr(array, "__cuda_array_interface__")


def module_of(array: Any) -> Any:
    """NumPy or CuPy, whichever holds `array`."""
    if not is_on_device(array):
        return np
    import cupy

    return cupy


def as_array(values: Any) -> Any:
    """A NumPy or CuPy view of `values`. Masked numbers become NaN."""
    if isinstance(values, list | tuple):
        values = np.ma.array(values)
    if np.ma.is_masked(values):
        return values.astype(np.result_type(values.dtype, np.float32)).filled(np.nan)
    return module_of(values).asarray(values)


def to_host(array: Any) -> np.ndarray:
    return array.get() if is_on_device(array) else array


def copy_into(out: Any, result: Any) -> None:
    if is_on_device(result) and not is_on_device(out):
        from remapgpu.engines.cuda import pipeline

        pipeline.download(result.astype(out.dtype, copy=False), out)
    elif result is not out:
        out[...] = module_of(out).asarray(result)


def working_dtype(dtype: np.dtype) -> np.dtype:
    """What the kernels compute in."""
    return np.dtype("f4" if dtype.kind == "f" and dtype.itemsize <= 4 else "f8")


def memory_order(array: Any) -> list[int]:
    """The axes, slowest first. A broadcast axis has no place in memory, so then they stay as they are."""
    if array.flags.c_contiguous or 0 in array.strides:
        return list(range(array.ndim))
    return sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis]))


def empty_in_order(empty: Callable[..., Any], shape: Sequence[int], dtype: np.dtype, order: list[int]) -> Any:
    """An array from `empty` whose axes lie in memory in `order`, so that a transposed input costs nothing."""
    if order == sorted(order):
        return empty(tuple(shape), dtype)
    return empty(tuple(shape[n] for n in order), dtype).transpose([order.index(n) for n in range(len(order))])
