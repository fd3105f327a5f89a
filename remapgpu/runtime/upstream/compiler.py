"""Every name that remapgpu takes from Numba and that Numba doesn't document.

tests/runtime/test_upstream_numba.py has a test for each, which fails if a release of Numba changes it.
"""

import pickle
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
import xxhash
from numba.core import caching, cgutils, serialize
from numba.core.compiler_lock import global_compiler_lock
from numba.misc.appdirs import user_cache_dir

from remapgpu.runtime import diskcache, forks

__all__ = ["cgutils", "cpu_features", "keep_on_disk", "user_cache_folder"]

# LLVM's state is whole only between compilations.
forks.wait_for(global_compiler_lock)


def cpu_features(context: Any) -> list[str]:
    """The features of the processor that an intrinsic is being compiled for, such as "+avx2"."""
    return str(context.codegen().magic_tuple()[2]).split(",")


def user_cache_folder() -> Path:
    """Where Numba keeps compiled code if it is told of no other place."""
    return Path(user_cache_dir("numba"))


def keep_on_disk(dispatcher: Any) -> None:
    """Do what `cache=True` does, in the same folders, but with files that are safe to share and to lose."""
    # Numba raises this if neither the installation nor the home folder is writable, as in many containers.
    with suppress(RuntimeError):
        dispatcher._cache = _KernelCache(dispatcher.py_func)


class _KernelCache(caching.FunctionCache):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        stem = Path(self.cache_path) / self._impl.filename_base
        self._cache_file = _KernelFiles(stem, self._impl.locator.get_source_stamp())

    def save_overload(self, signature: object, compiled: object) -> None:
        # Numba first tries out the folder, which may have filled up or gone since the kernel was defined.
        with suppress(OSError):
            super().save_overload(signature, compiled)


class _KernelFiles:
    """One file for each compiled form of a kernel, named after everything that the code depends on.

    Numba's own files are numbered, and listed in an index that it doesn't lock. When two kinds of node compile at
    once, the index can give one of them the other's code, with instructions that its processor lacks.
    """

    def __init__(self, stem: Path, source_stamp: object) -> None:
        self._stem, self._source_stamp = stem, source_stamp

    def load(self, key: tuple[object, ...]) -> object | None:
        if (content := diskcache.load(self._path(key))) is None:
            return None
        saved_key, code = pickle.loads(content)
        return code if saved_key == key else None

    def save(self, key: tuple[object, ...], code: object) -> None:
        diskcache.save(self._path(key), serialize.dumps((key, code)))

    def _path(self, key: tuple[object, ...]) -> Path:
        """Numba's key holds the arguments' types, the processor's name and features, and the function's bytecode."""
        digest = xxhash.xxh3_64_hexdigest(repr((numba.__version__, self._source_stamp, key)).encode())
        return self._stem.with_name(f"{self._stem.name}.{digest}.nbc")
