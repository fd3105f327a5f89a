"""Numba compilation with a disk cache that is safe to share between processes."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import xxhash
from numba.extending import register_jitable

from remapgpu.runtime.upstream import compiler as upstream_numba

Function = TypeVar("Function", bound=Callable[..., Any])


_LAYERS = "runtime", "grids", "weights", "engines", "steps", "formats"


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
    """A serial CPU loop that releases the GIL. Call each variant with one set of argument types."""
    function.__qualname__ = cache_name(function, *variant)
    compiled = numba.njit(nogil=True, error_model="numpy")(function)
    if not numba.config.DISABLE_JIT:
        upstream_numba.keep_on_disk(compiled)
    return cast(Function, compiled)


def helper(function: Function) -> Function:
    """A function that CPU kernels, CUDA kernels and plain Python can all call."""
    return cast(Function, register_jitable(error_model="numpy", forceinline=True)(function))
