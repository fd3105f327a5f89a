"""Compile Python kernels with Numba, keep the machine code on disk, and launch it through CuPy.

This is the only module that imports `numba.cuda`, and only when a kernel isn't on disk. Launching through CuPy takes a
tenth of the time of Numba's dispatcher, and leaves one library in charge of devices, streams and memory.
"""

import re
import threading
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from importlib import metadata
from pathlib import Path
from typing import Any

import numba
import numpy as np

from remapgpu.runtime import diskcache, jit, notices
from remapgpu.runtime.upstream import compiler as upstream_numba

__all__ = ["Kernel", "cuda"]

cuda: Any = None
"""Kernels import this name. `numba.cuda` takes its place in their modules when they are compiled."""

_compiling = threading.Lock()


class Kernel:
    """A kernel with one signature. It is compiled at its first launch.

    `parameters` has a NumPy dtype name for each argument, with a "*" in front for an array. An array arrives as a
    bare pointer, so the kernel indexes it with one non-negative number and must be told any lengths.
    """

    def __init__(
        self, function: Callable[..., None], parameters: Sequence[str], threads: int, variant: object, resident: int = 1
    ) -> None:
        """`variant` is all that `function` closes over. Registers are rationed to fit `resident` blocks at once."""
        self.function, self.parameters, self.threads, self.resident = function, parameters, threads, resident
        self._identity = function, variant, parameters, threads, resident
        self._casts = [(n, _remembered_cast(name)) for n, name in enumerate(parameters) if not name.startswith("*")]
        self._loaded: dict[int, Any] = {}

    def launch(self, blocks: int, *arguments: Any, shared_bytes: int = 0) -> None:
        """Queue a 1-D launch on CuPy's current device and stream."""
        typed = list(arguments)
        for n, cast in self._casts:
            typed[n] = cast(typed[n])
        self._load()((blocks,), (self.threads,), tuple(typed), shared_mem=shared_bytes)

    def compile(self, capability: tuple[int, int]) -> bytes:
        """The machine code for a compute capability."""
        from cuda.core import Linker, LinkerOptions, ObjectCode
        from numba import cuda
        from numba.cuda import types

        self.function.__globals__["cuda"] = cuda
        signature = tuple(
            types.CPointer(getattr(types, name[1:])) if name.startswith("*") else getattr(types, name)
            for name in self.parameters
        )
        ptx, _ = cuda.compile_ptx(self.function, signature, cc=capability, launch_bounds=(self.threads, self.resident))
        ptx = ptx.replace(re.findall(r"\.entry (\w+)", ptx)[0], "kernel")
        # Linking here, not in the driver, lets the toolkit be newer than the driver.
        options = LinkerOptions(arch="sm_{}{}".format(*capability))
        return bytes(Linker(ObjectCode.from_ptx(ptx.encode()), options=options).link("cubin").code)

    def _load(self) -> Any:
        import cupy

        device = cupy.cuda.runtime.getDevice()
        if device not in self._loaded:
            with _compiling:
                if device not in self._loaded:
                    capability = divmod(int(cupy.cuda.Device(device).compute_capability), 10)
                    module = cupy.cuda.Module()
                    module.load(self._machine_code(capability))
                    self._loaded[device] = module.get_function("kernel")
        return self._loaded[device]

    def _machine_code(self, capability: tuple[int, int]) -> bytes:
        name = f"{jit.cache_name(*self._identity, capability, compiler_versions())}.cubin"
        paths = [folder / "remapgpu" / name for folder in _cache_folders()]
        for path in paths:
            if code := diskcache.load(path):
                return code
        with notices.compiling():
            code = self.compile(capability)
        for path in paths:
            if diskcache.save(path, code):
                break
        return code


@cache
def _remembered_cast(dtype: str) -> Callable[[Any], np.generic]:
    """The same sizes come again and again, and making a NumPy number takes longer than finding it."""
    return lru_cache(np.dtype(dtype).type)


@cache
def compiler_versions() -> tuple[str, ...]:
    """Environments that share a home folder may have different toolkits, whose code not every driver can load."""
    return numba.__version__, metadata.version("numba-cuda"), metadata.version("cuda-bindings")


def _cache_folders() -> list[Path]:
    """The folder that NUMBA_CACHE_DIR names may belong to another user, so the user's own comes after it."""
    chosen = [Path(numba.config.CACHE_DIR)] if numba.config.CACHE_DIR else []
    return [*chosen, upstream_numba.user_cache_folder()]


def check() -> None:
    """Raise whatever is wrong with the compiler or with loading its code."""

    def nothing(flag: Any) -> None:
        pass

    Kernel(nothing, ["int32"], 1, np.__version__).launch(1, 0)
