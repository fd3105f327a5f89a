"""Every kind of CUDA kernel compiles for real, GPU or not. The simulator would let a type error through."""

import pytest

from remapgpu.weights.model import Operation
from tests.simulator import compile_without_gpu

pytest.importorskip("numba_cuda", reason="numba-cuda is not installed")

OPERATIONS = {
    "sum": {"operation": Operation.SUM, "held_width": 16, "members": 2, "has_fallback": False},
    "clipped, with fallback weights": {
        "operation": Operation.CLIPPED_SUM,
        "held_width": 16,
        "members": 2,
        "has_fallback": True,
    },
    "clipped, any width": {
        "operation": Operation.CLIPPED_SUM,
        "held_width": 0,
        "members": 1,
        "has_fallback": False,
        "has_tail": True,
    },
    "mean": {"operation": Operation.MEAN, "held_width": 8, "members": 2, "has_fallback": False, "is_ragged": True},
    "mean of a pair, with a tail": {
        "operation": Operation.MEAN,
        "held_width": 8,
        "members": 1,
        "has_fallback": False,
        "is_ragged": True,
        "has_tail": True,
        "is_pair": True,
    },
    "pick": {"operation": Operation.PICK, "held_width": 1, "members": 1, "has_fallback": False},
}
LAYOUTS = {
    "point-last": {"groups": 128, "team": 1, "point_last": True, "target_run": 8},
    "level-last, huge": {"groups": 16, "team": 8, "point_last": False, "target_run": 1, "huge": True},
}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("operation", OPERATIONS)
def test_compiles(operation, layout, dtype):
    from remapgpu.engines.cuda.kernel import specialised
    from remapgpu.engines.cuda.variant import Variant

    variant = Variant(dtype=dtype, loads=2, resident=1, **OPERATIONS[operation], **LAYOUTS[layout])
    assert compile_without_gpu(specialised(variant)).startswith(b"\x7fELF")
