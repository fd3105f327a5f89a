import numpy as np
import pytest

from remapgpu.engines import dispatch
from remapgpu.weights.model import Operation
from tests.engines.reference import check, check_pair, expected, interpolation, ragged, signed, with_one_wide_stencil

# Between them these take every branch of the template.
TINY = {
    "held": (interpolation("spectral", 1, 4, (6, 12)), (5,), (), "float32"),
    "clipped, with fallback weights": (interpolation("bounded", 1, 4, (6, 12)), (2,), (), "float32"),
    "level-last, double": (interpolation("bounded", 1, 3, (3, 6)), (2,), (5,), "float64"),
    "two components last": (interpolation("bilinear", 1, 4, (3, 9)), (), (2,), "float32"),
    "pick": (interpolation("nearest", 1, 4, (3, 9)), (3,), (), "float64"),
    "too wide to hold": (interpolation("spectral", 1, 8, (4, 8)), (), (), "float32"),
    "ragged points": (ragged(40, (20,), 0.2, Operation.MEAN), (3,), (), "float32"),
    "short means, levels in whole lines": (ragged(40, (20,), 0.08, Operation.MEAN), (), (32,), "float32"),
    "one wide stencil": (with_one_wide_stencil(60, 200, Operation.MEAN), (2,), (), "float32"),
    "one stencil for a team": (with_one_wide_stencil(300, 30, Operation.MEAN, 290), (9,), (), "float32"),
    "all for teams": (ragged(320, (3,), 0.8, Operation.MEAN), (2,), (3,), "float64"),
    "too wide to stage": (signed(ragged(2500, (4,), 0.95)), (), (), "float64"),
}


@pytest.mark.filterwarnings("ignore:invalid value encountered")
@pytest.mark.parametrize("case", TINY)
def test_tiny_case_with_missing_values(cupy, case):
    check(*TINY[case], "cuda", holes=True, place=cupy.asarray)


@pytest.mark.filterwarnings("ignore:invalid value encountered")
@pytest.mark.parametrize("case", ["level-last, double", "ragged points", "all for teams", "too wide to stage"])
def test_tiny_pair(cupy, case):
    """Its values are as large as fill values, which only the exact list tells apart."""
    check_pair(*TINY[case], place=cupy.asarray, scale=2e20)


def test_wide_stencils_on_host_arrays(cupy):
    check(*TINY["one stencil for a team"], "cuda", holes=True)


def test_whole_numbers_are_picked_on_the_device(cupy):
    recipe = TINY["pick"][0]
    values = np.arange(2 * recipe.n_source * 3).reshape(2, -1, 3)
    result = dispatch.remap(recipe, [dispatch.Job(cupy.asarray(values), 1)], "cuda", 0.5)[0]
    assert result.dtype == values.dtype
    np.testing.assert_array_equal(result.get(), expected(recipe, values, 1))
