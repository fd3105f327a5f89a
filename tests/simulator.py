"""Run the CUDA engine without a GPU: kernels in Numba's simulator, with NumPy standing in for CuPy.

The simulator checks neither types nor races, so each kernel that it runs is also compiled for real.
"""

import ctypes
import inspect
import sys
import threading
from contextlib import ExitStack, nullcontext
from types import MappingProxyType, ModuleType, SimpleNamespace
from unittest import mock

import numpy as np
import pytest
from numpy.lib.mixins import NDArrayOperatorsMixin

CAPABILITY = (9, 0)


def _unwrapped(value):
    if isinstance(value, tuple | list):
        return type(value)(map(_unwrapped, value))
    return value.host if isinstance(value, DeviceArray) else value


def _wrapped(value):
    if isinstance(value, tuple):
        return tuple(map(_wrapped, value))
    return DeviceArray(np.asarray(value)) if isinstance(value, np.ndarray | np.generic) else value


def _on_device(function):
    def call(*args, **keywords):
        return _wrapped(function(*_unwrapped(args), **{key: _unwrapped(value) for key, value in keywords.items()}))

    return call


class _Inert(nullcontext):
    """A device, a stream or an event. All work here is done by the time it is queued."""

    ptr = id = 0
    compute_capability = "{}{}".format(*CAPABILITY)
    attributes = MappingProxyType(
        {"MaxSharedMemoryPerMultiprocessor": 64 << 10, "MaxSharedMemoryPerBlockOptin": 32 << 10}
    )

    def __init__(self, *args, **keywords):
        super().__init__()

    def synchronize(self, *args):
        pass

    record = free_all_blocks = synchronize


class DeviceArray(NDArrayOperatorsMixin):
    """Like CuPy's array, it never turns into NumPy's by itself."""

    __module__ = "cupy"
    __cuda_array_interface__ = None
    device = _Inert()

    def __init__(self, host):
        self.host = host

    def get(self):
        return self.host.copy()

    @property
    def data(self):
        return SimpleNamespace(ptr=self.host.ctypes.data)

    def __getattr__(self, name):
        if name.startswith("_") or name == "host":
            raise AttributeError(name)
        member = getattr(self.host, name)
        return _on_device(member) if callable(member) else _wrapped(member)

    def __len__(self):
        return len(self.host)

    def __bool__(self):
        return bool(self.host)

    def __getitem__(self, index):
        return _wrapped(self.host[_unwrapped(index)])

    def __setitem__(self, index, value):
        self.host[_unwrapped(index)] = _unwrapped(value)

    def __array__(self, *args, **keywords):
        raise TypeError("A device array was copied to the host without .get().")

    def __array_ufunc__(self, ufunc, method, *args, **keywords):
        if any(isinstance(each, np.ndarray) and each.ndim for each in args):
            raise TypeError("Host and device arrays were mixed.")
        return _on_device(getattr(ufunc, method))(*args, **keywords)

    def __array_function__(self, function, types, args, keywords):
        return _on_device(function)(*args, **keywords)


def _module(name, **members):
    module = ModuleType(name)
    vars(module).update(members)
    return module


def _stand_ins():
    runtime = SimpleNamespace(
        getDevice=lambda: 0,
        memGetInfo=lambda: (0, 0),
        setDevice=_Inert,
        CUDARuntimeError=RuntimeError,
    )
    inert = dict.fromkeys(["Device", "Stream", "Event", "using_allocator", "get_current_stream"], _Inert)
    nvtx = SimpleNamespace(RangePush=_Inert, RangePop=_Inert)
    cuda = _module("cupy.cuda", runtime=runtime, nvtx=nvtx, **inert)
    cupy = _module(
        "cupy",
        cuda=cuda,
        ndarray=DeviceArray,
        get_default_memory_pool=_Inert,
        __version__="14.0",
        __getattr__=lambda name: _on_device(getattr(np, name)) if name[0] != "_" else getattr(object(), name),
    )
    return {"cupy": cupy, "cupy.cuda": cuda, "cupyx": _module("cupyx", empty_pinned=np.empty)}


def _c_function(function, arguments):
    return ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_int64] * arguments)(function)


_DRIVER = (
    _c_function(lambda to, source, size, stream: not ctypes.memmove(to, source, size), 4),
    _c_function(lambda event, stream: 0, 2),
    _c_function(lambda event: 0, 1),
)
_STAND_INS = _stand_ins()
_one_launch_at_a_time = threading.Lock()
_compiled = set()


def compile_without_gpu(kernel):
    """Numba asks the device for its capability when it compiles a helper function."""
    device = SimpleNamespace(compute_capability=CAPABILITY)
    with mock.patch("numba.cuda.dispatcher.get_current_device", lambda: device):
        return kernel._machine_code(CAPABILITY)


def _quads_as_arrays():
    """Patches that make a thread's `Quad` of rows a small NumPy array, since the real one exists only when compiled."""
    from remapgpu.engines import ops
    from remapgpu.engines.cpu import lanes
    from remapgpu.engines.reduction import sums
    from remapgpu.engines.smooth import cuda_kernel, cuda_moves, elements, quadratics, quads, slots
    from remapgpu.weights.smooth import fit

    def load(array, index, like):
        assert index % len(like) == 0 and 0 <= index <= len(array) - len(like)
        return np.array(array[index : index + len(like)])

    def store(array, index, value):
        assert index % len(value) == 0 and 0 <= index <= len(array) - len(value)
        array[index : index + len(value)] = value

    def gather(array, firsts, shift, like):
        return np.array([array[first + shift] for first in firsts[: len(like)]], like.dtype)

    def scatter(array, firsts, shift, value):
        for first, number in zip(firsts, value, strict=False):
            array[first + shift] = number

    def load_four(array, index):
        assert index % 4 == 0
        return tuple(array[index + n] for n in range(4))

    def copy(array, index, to, place, later):
        store(to, place, load(array, index, range(lanes.QUAD_BYTES // array.dtype.itemsize)))

    def advanced(counter, step):
        return int(counter) + int(step)

    def splat(number):
        return np.full(lanes.QUAD_BYTES // number.itemsize, number)

    return [
        mock.patch.multiple(quads, load=load, store=store, gather=gather, scatter=scatter, splat=splat),
        mock.patch.multiple(quads, load_four=load_four, copy=copy, finish_copies=lambda: None),
        mock.patch.object(quads, "short_index", lambda first, count, step: int(first) + int(count) * int(step)),
        mock.patch.multiple(
            slots, read=quads.read_slot, write=quads.write_slot, four=quads.four_entries, advanced=advanced
        ),
        *(mock.patch.object(each, "advanced", advanced) for each in (cuda_kernel, cuda_moves)),
        mock.patch.object(quads, "moved", lambda array, count: array[count:]),
        mock.patch.object(quads, "splat_like", lambda number, rows: np.full(len(rows), number)),
        mock.patch.multiple(lanes, every=np.all, converted=lambda vector, like: vector.astype(like.dtype)),
        mock.patch.object(ops, "where", lambda *arguments: np.where(*arguments)[()]),
        *(
            mock.patch.multiple(each, min=np.fmin, max=np.fmax, create=True)
            for each in (ops, fit, elements, quadratics, sums)
        ),
    ]


def _launch(kernel, blocks, *arguments, shared_bytes=0):
    from numba import cuda
    from numba.cuda.simulator import kernelapi
    from numba.cuda.simulator.kernel import FakeCUDAKernel

    def as_passed(parameter, value):
        if not parameter.startswith("*"):
            return np.dtype(parameter).type(value)
        assert value.flags.c_contiguous and value.dtype in (parameter[1:], np.uint8), (parameter, value.dtype)
        raw = value.host.reshape(-1).view(np.uint8)
        return raw[: len(raw) - len(raw) % np.dtype(parameter[1:]).itemsize].view(parameter[1:])

    def allocate(memory, shape, dtype, alignment=None):
        """Like the simulator's own, but with `alignment`. The threads of a block share what one call asks for."""
        if shape == 0:
            return np.frombuffer(memory._dynshared.data, dtype, memory._dynshared_size // np.dtype(dtype).itemsize)
        caller = inspect.currentframe().f_back
        return memory._allocations.setdefault((caller.f_code, caller.f_lasti), np.empty(shape, dtype))

    passed = [as_passed(*pair) for pair in zip(kernel.parameters, arguments, strict=True)]
    with (
        _one_launch_at_a_time,
        mock.patch.object(kernelapi.FakeCUDAShared, "array", allocate),
        mock.patch.object(kernelapi.FakeCUDALocal, "array", lambda _, shape, dtype, **__: np.empty(shape, dtype)),
    ):
        if kernel not in _compiled:
            assert compile_without_gpu(kernel)
            _compiled.add(kernel)
        kernel.function.__globals__["cuda"] = cuda
        with ExitStack() as patches:
            for patch in _quads_as_arrays() if "quads" in kernel.function.__globals__ else []:
                patches.enter_context(patch)
            FakeCUDAKernel(kernel.function, device=False)[blocks, kernel.threads, 0, shared_bytes](*passed)


def simulate(monkeypatch):
    """Until the test ends, `backend="cuda"` and `import cupy` lead here. Gives the stand-in for CuPy."""
    pytest.importorskip("numba_cuda", reason="numba-cuda is not installed")
    from remapgpu.engines.cuda import compiler, device, transfer
    from tests.support import has_gpu

    if has_gpu():
        pytest.skip("there is a real GPU, and the tests marked gpu use it")
    for name, module in _STAND_INS.items():
        monkeypatch.setitem(sys.modules, name, module)
    monkeypatch.setattr(device, "problem", lambda: None)
    addresses = transfer.Driver(*(ctypes.cast(function, ctypes.c_void_p).value for function in _DRIVER))
    monkeypatch.setattr(transfer, "driver", lambda: addresses)
    monkeypatch.setattr(compiler.Kernel, "launch", _launch)
    return _STAND_INS["cupy"]
