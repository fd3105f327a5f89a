"""The CPU's vector kernels hold nothing that only x86 can run: LLVM turns them into code for ARM."""

import re

import numba
import numpy as np
import pytest
from llvmlite import binding

from remapgpu.engines.cpu import engine
from remapgpu.steps.vertical import cpu, windows
from tests.files.histories import history

TRIPLE = "aarch64-unknown-linux-gnu"


def assembly_for_arm(kernel):
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    try:
        machine = binding.Target.from_triple(TRIPLE).create_target_machine(cpu="neoverse-n1")
    except RuntimeError:
        pytest.skip("this build of LLVM has no aarch64 target")
    # Unlike `inspect_llvm`, this also works for a kernel that came from the disk cache.
    code = str(kernel.overloads[kernel.signatures[0]].library._get_module_for_linking())
    # Numba's own reference counting has been fitted to this machine already.
    code = re.sub(r"define [^\n]*@NRT_decref\(.*?\n}", "declare void @NRT_decref(ptr)", code, flags=re.DOTALL)
    assert not re.search(r"call .*@llvm\.x86", code)
    module = binding.parse_assembly(re.sub(r'"target-(cpu|features)"="[^"]*"', "", code))
    module.triple, module.data_layout = TRIPLE, str(machine.target_data)
    return machine.emit_assembly(module)


def multiplies_vectors(assembly):
    return re.search(r"(fmla|fmul)\s+v\d+\.4s", assembly) is not None


@pytest.mark.parametrize("order", [("time", "lev", "ncol"), ("time", "ncol", "lev")])
def test_the_horizontal_kernel(monkeypatch, order):
    used, specialised = [], engine.specialised
    monkeypatch.setattr(engine, "specialised", lambda variant: used.append(specialised(variant)) or used[-1])
    data = history(levels=7, times=5)[["lat", "lon", "T"]].transpose(*order)
    data["T"].values = np.ascontiguousarray(data["T"])
    data.remap.to_grid()
    assert multiplies_vectors(assembly_for_arm(used[0]))


def test_the_vertical_kernel_without_its_avx2_instruction(monkeypatch):
    monkeypatch.setattr(windows, "cpu_features", lambda context: ["+neon"])
    # Compiled apart from the disk cache, which must get no code for another processor.
    kernel = numba.njit(error_model="numpy")(cpu._level_last_sampler("float32").py_func)
    monkeypatch.setattr(cpu, "_level_last_sampler", lambda dtype: kernel)
    data = history()[["lat", "lon", "T", "PS", "hyam", "hybm", "P0"]]
    last = data.transpose("time", "ncol", "lev")
    last["T"].values = np.ascontiguousarray(last["T"])
    result, expected = (each.remap.to_grid(plev=[70000, 50000])["T"] for each in (last, data))
    np.testing.assert_allclose(result.transpose(*expected.dims), expected, rtol=1e-6)
    assert multiplies_vectors(assembly_for_arm(kernel))
