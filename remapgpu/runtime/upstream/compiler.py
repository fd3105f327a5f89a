"""Every name that remapgpu takes from Numba and that Numba doesn't document.

tests/runtime/test_upstream_numba.py has a test for each, which fails if a release of Numba changes it.
"""

import gc
import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numba
import xxhash
from numba import _dynfunc
from numba.core import caching, cgutils, codegen, compiler, serialize, targetconfig
from numba.core.compiler_lock import global_compiler_lock
from numba.core.runtime import rtsys
from numba.misc.appdirs import user_cache_dir

from remapgpu.runtime import diskcache, forks, notices

__all__ = ["cgutils", "cpu_features", "helper_options", "keep_on_disk", "kernel_options", "user_cache_folder"]

# LLVM's state is whole only between compilations.
forks.wait_for(global_compiler_lock)

# These serve inner functions, comprehensions, `with` blocks, array expressions and `inspect_types`. Kernels are plain
# loops, and would pay for each pass with another analysis of all their variables.
_UNNEEDED_PASSES = {"annotate_types", "inline_closure_likes", "inline_overloads", "nopython_rewrites", "with_lifting"}
# This one marks the last use of each variable, where a reference to an array is given up.
_PASS_THAT_FREES = "ir_legalization"


def cpu_features(context: Any) -> list[str]:
    """The features of the processor that an intrinsic is being compiled for, such as "+avx2"."""
    return str(context.codegen().magic_tuple()[2]).split(",")


def user_cache_folder() -> Path:
    """Where Numba keeps compiled code if it is told of no other place."""
    return Path(user_cache_dir("numba"))


def kernel_options(allocates: bool) -> dict[str, Any]:
    """Options for `numba.njit`. Only a kernel that allocates needs to count references, and its helpers follow it."""
    return {"pipeline_class": _KernelCompiler, "no_cfunc_wrapper": True, "_nrt": allocates}


def helper_options() -> dict[str, Any]:
    """Options for a function that only CPU kernels call."""
    return {"pipeline_class": _HelperCompiler, "no_cfunc_wrapper": True, "no_cpython_wrapper": True}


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

    def load_overload(self, signature: object, context: Any) -> Any:
        """Numba would first import all that it can compile, and SciPy's linear algebra. Machine code needs neither."""
        rtsys.initialize(context)
        return self._load_overload(signature, context)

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

    def save(self, key: tuple[object, ...], code: tuple[object, ...]) -> None:
        diskcache.save(self._path(key), serialize.dumps((key, _without_callees_modules(code))))

    def _path(self, key: tuple[object, ...]) -> Path:
        """Numba's key holds the arguments' types, the processor's name and features, and the function's bytecode."""
        digest = xxhash.xxh3_64_hexdigest(repr((numba.__version__, self._source_stamp, key)).encode())
        return self._stem.with_name(f"{self._stem.name}.{digest}.nbc")


def _without_callees_modules(code: tuple[object, ...]) -> tuple[object, ...]:
    """Numba ends with the modules of all that a kernel calls, and imports each on loading, in case one should print."""
    return *code[:-1], ()


class _KernelLibrary(codegen.JITCodeLibrary):
    """Optimises a kernel once, with its helpers in it. Numba would also optimise each function by itself first."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self.codegen._data_layout


class _HelperLibrary(_KernelLibrary):
    """Holds a helper's code for kernels to take in. It never runs by itself, so it needs no machine code."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _LeanCompiler(compiler.Compiler):
    library_class = _KernelLibrary

    def define_pipelines(self) -> list[Any]:
        state = self.state
        state.library = self.library_class(state.targetctx.codegen(), state.func_id.func_qualname)
        state.library.enable_object_caching()
        # A helper is compiled again for each set of flags that its callers have. So all callers show the same.
        shown = targetconfig.ConfigStack().top()
        shown.release_gil, shown.forceinline, shown.no_cpython_wrapper = False, True, True
        unneeded = _UNNEEDED_PASSES if state.flags.nrt else {*_UNNEEDED_PASSES, _PASS_THAT_FREES}
        (pipeline,) = super().define_pipelines()
        pipeline.passes = [(step, purpose) for step, purpose in pipeline.passes if step.name() not in unneeded]
        return [pipeline]


class _KernelCompiler(_LeanCompiler):
    def compile_extra(self, function: Callable[..., Any]) -> Any:
        with notices.compiling(), _collector_paused(), _calls_remembered(self.state.typingctx):
            return super().compile_extra(function)


class _HelperCompiler(_LeanCompiler):
    library_class = _HelperLibrary

    def define_pipelines(self) -> list[Any]:
        # Each compilation has its own copy of this context.
        self.state.targetctx.get_executable = _handle_without_code
        return super().define_pipelines()


def _handle_without_code(library: Any, description: Any, environment: Any) -> Any:
    """What Numba knows a compiled function by. Its address is null, as it is for any that Python can't call."""
    return _dynfunc.make_function(description.lookup_module(), description.qualname, "", 0, environment, (library,))


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Numba makes millions of small objects, which Python's garbage collector would search again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextmanager
def _calls_remembered(context: Any) -> Iterator[None]:
    """Work out the type of a call such as `int64 + int64` once for a kernel, not at each use in each round of typing.

    The compiler's lock is held throughout, so nobody else's function is typed in the meantime.
    """
    resolve, known = context.resolve_function_type, {}

    def remembered(function: Any, arguments: Any, keywords: Any) -> Any:
        # Numba names some operations by a string, and gives them values such as slices in place of types.
        if keywords or isinstance(function, str):
            return resolve(function, arguments, keywords)
        key = function, tuple(arguments)
        if key not in known:
            known[key] = resolve(function, arguments, keywords)
        return known[key]

    context.resolve_function_type = remembered
    try:
        yield
    finally:
        vars(context).pop("resolve_function_type", None)
