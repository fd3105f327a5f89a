"""The kernels' disk cache, and each undocumented name of Numba's that remapgpu uses."""

import errno
import gc
import os
import stat
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import numba
import numpy as np
import pytest
from numba.core import codegen, event
from numba.extending import intrinsic

from remapgpu.runtime import jit
from remapgpu.runtime.upstream import compiler as upstream_numba
from tests.support import ROOT

# The kernel allocates, and calls a function from the module of Numba's that imports SciPy.
LOADING = """
import sys, numba, numpy as np
from remapgpu.runtime.upstream import compiler

@numba.njit(**compiler.kernel_options(allocates=True))
def greatest(values):
    copy = np.empty(2)
    copy[0], copy[1] = values[0], values[1]
    return copy.argmax()

compiler.keep_on_disk(greatest)
print(greatest(np.array([1.0, 2.0])), "numba.np.arraymath" in sys.modules)
"""


def double(number):
    return 2 * number


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    return tmp_path


def compiles():
    """Call a kernel as a new process would, and say whether it had to be compiled."""
    kernel = numba.njit(double)
    upstream_numba.keep_on_disk(kernel)
    assert kernel(21) == 42
    return bool(kernel.stats.cache_misses)


def files(folder):
    return sorted(path for path in folder.rglob("*") if path.is_file())


DAMAGE = {
    "empty": lambda content: b"",
    "cut": lambda content: content[: len(content) // 2],
    "with a hole": lambda content: content[:500] + bytes(500) + content[1000:],
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_file_is_compiled_again_and_mended(folder, damage):
    assert compiles()
    # With Numba's own files there would be two.
    (path,) = files(folder)
    path.write_bytes(DAMAGE[damage](path.read_bytes()))
    assert [compiles(), compiles()] == [True, False]


@pytest.mark.parametrize("number", [errno.EDQUOT, errno.EACCES], ids=errno.errorcode.get)
def test_a_cache_that_cannot_be_written_is_done_without(folder, monkeypatch, number):
    def refuse(*arguments):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(os, "replace", refuse)
    assert compiles()
    assert files(folder) == []


def test_a_folder_that_is_lost_after_the_import_is_done_without(folder):
    kernel = numba.njit(double)
    upstream_numba.keep_on_disk(kernel)
    Path(kernel.stats.cache_path).rmdir()
    Path(kernel.stats.cache_path).touch()
    assert kernel(21) == 42


def test_each_kind_of_processor_has_files_of_its_own(folder, monkeypatch):
    """Two nodes start at once, so neither sees the other's files. They must not then write to the same name."""
    names = []
    for features in ("+avx2", "+avx2,+avx512f"):
        monkeypatch.setattr(codegen.CPUCodegen, "magic_tuple", lambda self, each=features: ("x86_64", "cpu", each))
        assert compiles()
        names.append({path.name for path in files(folder)})
        for path in files(folder):
            path.unlink()
    assert all(names) and names[0].isdisjoint(names[1])


def test_an_intrinsic_sees_the_processors_features():
    seen = []

    @intrinsic
    def look(typing):
        def generate(context, builder, signature, arguments):
            seen.extend(upstream_numba.cpu_features(context))

        return numba.types.void(), generate

    numba.njit(lambda: look())()
    assert seen == (numba.config.CPU_FEATURES or codegen.get_host_cpu_features()).split(",")


def test_the_helpers_for_intrinsics_are_there():
    for name in ("get_or_insert_function", "unpack_tuple", "raw_memcpy", "voidptr_t"):
        assert hasattr(upstream_numba.cgutils, name), name


def test_the_compiler_holds_the_lock_that_forks_wait_for():
    held = []

    @intrinsic
    def look(typing):
        held.append(upstream_numba.global_compiler_lock.is_locked())
        return numba.types.void(), lambda *arguments: None

    numba.njit(lambda: look())()
    assert held and all(held)


def lean(function, allocates=False):
    """Compiled as `jit.kernel` does it, but apart from the disk cache."""
    return numba.njit(nogil=True, error_model="numpy", **upstream_numba.kernel_options(allocates))(function)


def test_a_helper_is_compiled_once_for_all_its_callers_and_gets_no_machine_code():
    @jit.helper
    def tripled(number):
        total = 0.0
        for _ in range(3):
            total += number
        return total

    @jit.helper
    def ninefold(number):
        return tripled(tripled(number))

    with event.install_recorder("numba:compile") as recorded:
        assert lean(lambda number: ninefold(number) + tripled(number))(2.0) == 24
    started = [each.data["dispatcher"] for _, each in recorded.buffer if each.is_start]
    assert [each.py_func.__name__ for each in started] == ["<lambda>", "ninefold", "tripled"]
    (compiled,) = started[-1].overloads.values()
    assert compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name) == 0
    assert "alloca" in compiled.library.get_llvm_str(), "any optimisation would have removed these"
    assert "cfunc" not in compiled.library.get_llvm_str()


def test_a_kernel_is_optimised_with_its_helpers_in_it():
    @jit.helper
    def sum_of_two(values, n):
        return values[n] + values[n + 1]

    def add(values):
        values[0] = sum_of_two(values, 1)

    kernel, values = lean(add), np.array([0.0, 2.0, 5.0])
    kernel(values)
    assert values[0] == 7
    (compiled,) = kernel.overloads.values()
    body = str(compiled.library.get_function(compiled.fndesc.llvm_func_name))
    assert "fadd" in body and "call" not in body and "alloca" not in body


def test_the_passes_that_are_left_out_are_among_numbas():
    def passes(compile_function):
        with event.install_recorder("numba:run_pass") as recorded:
            compile_function(lambda: 1)()
        return {each.data["name"].split()[0] for _, each in recorded.buffer}

    left_out = passes(numba.njit) - passes(lean)
    assert left_out == {*upstream_numba._UNNEEDED_PASSES, upstream_numba._PASS_THAT_FREES}


def test_only_a_kernel_that_allocates_counts_references_and_it_leaves_none_behind():
    def through_scratch(values):
        scratch = np.empty(1)
        scratch[0] = values[1:][0]
        return scratch[0]

    values = np.array([1.0, 2.0])
    with pytest.raises(numba.NumbaError, match="Only accept returning of array"):
        lean(through_scratch)(values)
    kernel = lean(through_scratch, allocates=True)
    kernel(values)
    gc.collect()
    references = sys.getrefcount(values)
    assert kernel(values) == 2
    assert sys.getrefcount(values) == references


@pytest.mark.parametrize("fails", [False, True])
def test_what_is_changed_for_a_compilation_is_put_back(fails):
    seen = []

    def state(typing):
        return gc.isenabled(), typing.resolve_function_type.__name__

    @intrinsic
    def look(typing):
        seen.append((typing, state(typing)))
        return None if fails else (numba.types.void(), lambda *arguments: None)

    with pytest.raises(numba.TypingError) if fails else nullcontext():
        lean(lambda: look())()
    typing, during = seen[0]
    assert during == (False, "remembered")
    assert state(typing) == (True, "resolve_function_type")


def test_a_kernel_that_is_loaded_needs_none_of_numbas_library(tmp_path):
    (tmp_path / "script.py").write_text(LOADING)
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path), "PYTHONPATH": str(ROOT)}
    command = [sys.executable, tmp_path / "script.py"]
    printed = [subprocess.check_output(command, env=environment, text=True).split() for _ in range(2)]
    assert printed == [["1", "True"], ["1", "False"]]


@pytest.fixture
def cubins(folder, monkeypatch):
    """Fetches a CUDA kernel's code as a new process would. Gives the list that counts compilations, too."""
    pytest.importorskip("numba_cuda", reason="numba-cuda is not installed")
    from remapgpu.engines.cuda import compiler

    compiled = []
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder / "home"))
    monkeypatch.setattr(compiler.Kernel, "compile", lambda self, capability: compiled.append(1) or b"machine code")

    def count_after_fetching():
        assert compiler.Kernel(compiler.check, [], 1, None)._machine_code((9, 0)) == b"machine code"
        return len(compiled)

    return count_after_fetching


def test_a_cubin_is_kept_for_its_toolkit_alone(cubins, monkeypatch):
    from remapgpu.engines.cuda import compiler

    assert [cubins(), cubins()] == [1, 1]
    monkeypatch.setattr(compiler, "compiler_versions", lambda: ("0", "0", "99.0"))
    assert cubins() == 2


def test_a_cut_cubin_is_compiled_again(cubins, folder):
    cubins()
    (path,) = files(folder)
    path.write_bytes(path.read_bytes()[:-1])
    assert [cubins(), cubins()] == [2, 2]


def test_other_users_can_read_a_cubin(cubins, folder):
    before = os.umask(0o022)
    try:
        cubins()
    finally:
        os.umask(before)
    assert [stat.S_IMODE(path.stat().st_mode) for path in files(folder)] == [0o644]


def test_cubins_go_to_the_users_own_folder_if_the_shared_one_is_closed(cubins, folder):
    (folder / "remapgpu").touch()
    assert [cubins(), cubins()] == [1, 1]
    assert [path.parent for path in folder.rglob("*.cubin")] == [folder / "home" / "numba" / "remapgpu"]
