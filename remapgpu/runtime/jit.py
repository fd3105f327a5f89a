"""Numba compilation with a disk cache that is safe to share between processes."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import xxhash
from numba.extending import overload, register_jitable

from remapgpu.runtime.upstream import compiler as upstream_numba

Function = TypeVar("Function", bound=Callable[..., Any])

_LAYERS = "runtime", "grids", "weights", "engines", "steps", "formats"
_INLINED = {"error_model": "numpy", "forceinline": True}


@cache
def _stamp(layer: str) -> str:
    """Of the source of a layer and of those below it, which is all that its kernels can call."""
    position = _LAYERS.index(layer)
    sources = sorted((Path(__file__).parents[1] / layer).rglob("*.py"))
    below = _stamp(_LAYERS[position - 1]) if position else ""
    return xxhash.xxh3_64_hexdigest(below.encode() + b"".join(path.read_bytes() for path in sources))


def cache_name(function: Callable[..., Any], *variant: object) -> str:
    """A name that changes with the variant and with any source that the function may call.

    Numba by itself watches only the function's own file, and not those of its helpers.
    """
    stamp = _stamp(function.__module__.split(".")[1])
    return f"{function.__name__}_{xxhash.xxh3_64_hexdigest(repr((stamp, variant)).encode())}"


def kernel(function: Function, *variant: object) -> Function:
    """A serial CPU loop that releases the GIL. Call each variant with one set of argument types.

    It is written in plain loops, with no inner functions or comprehensions. Unless its own body calls `np.empty` or
    `np.zeros` it does without Numba's memory manager, and Numba then refuses any helper that makes or returns an array.
    """
    allocates = not {"empty", "zeros"}.isdisjoint(function.__code__.co_names)
    function.__qualname__ = cache_name(function, *variant)
    compiled = numba.njit(nogil=True, error_model="numpy", **upstream_numba.kernel_options(allocates))(function)
    if not numba.config.DISABLE_JIT:
        upstream_numba.keep_on_disk(compiled)
    return cast(Function, compiled)


def helper(function: Function) -> Function:
    """A function that CPU kernels, CUDA kernels and plain Python can all call."""
    cpu_overload(function)(lambda *arguments, **keywords: function)
    return cast(Function, register_jitable(**_INLINED)(function))


def cpu_overload(function: Callable[..., Any]) -> Callable[[Function], Function]:
    """Numba's `overload`, for CPU kernels. They prefer it to an overload that serves every target."""
    return overload(function, target="cpu", strict=False, jit_options=_INLINED | upstream_numba.helper_options())
