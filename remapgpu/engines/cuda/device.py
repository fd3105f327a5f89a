"""Whether CUDA can run here. Asking starts CUDA, which takes seconds, so nothing asks without need."""

from functools import cache

from remapgpu.errors import BackendError

_INSTALL = 'Install the CUDA extra that suits your driver, pip install ".[cuda13]" or ".[cuda12]"'


def problem() -> str | None:
    """The cause and the cure, or None where CUDA works."""
    return _start()


def was_asked() -> bool:
    """Whether the cost of starting CUDA has been paid already."""
    return _start.cache_info().currsize > 0


@cache
def _start() -> str | None:
    try:
        import cupy
    except ImportError as error:
        return f"CuPy can't be imported ({error}). {_INSTALL}"
    try:
        cupy.cuda.Device().synchronize()
    except RuntimeError as error:
        return f"CUDA finds no usable GPU ({error}). Check nvidia-smi and CUDA_VISIBLE_DEVICES"
    try:
        from remapgpu.engines.cuda import compiler

        compiler.check()
    except Exception as error:  # A broken CUDA stack fails in ways that no list of types would cover.
        return f"numba-cuda doesn't work ({type(error).__name__}: {error}). {_INSTALL}; it needs NumPy below 2.5"
    return None


def require() -> None:
    if cause := problem():
        raise BackendError(f"backend='cuda' can't run: {cause}. Or pass backend='cpu'.")


def name() -> str:
    import cupy

    return str(cupy.cuda.runtime.getDeviceProperties(cupy.cuda.Device().id)["name"].decode())
