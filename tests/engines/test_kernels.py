"""Both engines against the plain rule, over layouts, types, stencils and awkward sizes."""

import importlib
from dataclasses import replace

import numpy as np
import pytest

from remapgpu.engines import dispatch, ops
from remapgpu.grids import Grid, targets
from remapgpu.weights.methods import METHODS
from remapgpu.weights.model import ABSENT, Operation
from remapgpu.weights.recipe import Recipe
from tests.engines.reference import (
    FILLS,
    GivenWeights,
    as_matrix,
    check,
    check_pair,
    expected,
    interpolation,
    ragged,
    signed,
    with_one_wide_stencil,
)
from tests.grids.polygons import voronoi
from tests.support import BACKENDS, cube, noise

pytestmark = pytest.mark.parametrize("backend", BACKENDS)

SPECTRAL, BOUNDED = (interpolation(method, 6, 4, (37, 75)) for method in ("spectral", "bounded"))
COARSE = interpolation("conservative", 12, 4, (10, 20))
CELLS = Recipe(Grid.from_name("ne6pg2"), targets.global_grid((37, 75)), METHODS["conservative"])
SCATTERED = targets.points(80 * np.sin(noise(500)), 200 * noise(500, seed=1))

CASES = {
    "one row": (BOUNDED, (), (), "float32"),
    "half a vector": (BOUNDED, (5,), (), "float32"),
    "rows that fill no vector": (BOUNDED, (3, 23), (), "float32"),
    "spectral": (SPECTRAL, (19,), (), "float32"),
    "double": (SPECTRAL, (19,), (), "float64"),
    "level-last": (BOUNDED, (3,), (21,), "float32"),
    "level-last, aligned": (BOUNDED, (3,), (24,), "float32"),
    "level-last, coarsening": (interpolation("bounded", 24, 4, (20, 40)), (2,), (21,), "float32"),
    "level-last, refining": (interpolation("bounded", 2, 4, (45, 90)), (2,), (21,), "float32"),
    "level-last, double": (BOUNDED, (2,), (2, 5), "float64"),
    "three components last": (BOUNDED, (7,), (3,), "float32"),
    "bilinear": (interpolation("bilinear", 6, 4, (37, 75)), (19,), (), "float32"),
    "nearest": (interpolation("nearest", 6, 4, (37, 75)), (19,), (), "float32"),
    "refining": (interpolation("bounded", 2, 4, (45, 90)), (19,), (), "float32"),
    "coarsening": (interpolation("bounded", 24, 4, (20, 40)), (19,), (), "float32"),
    "Nq 2, on eight columns": (interpolation("bounded", 1, 2, (3, 5)), (19,), (), "float64"),
    "Nq 5": (interpolation("spectral", 4, 5, (37, 75)), (19,), (), "float32"),
    "Nq 8": (interpolation("bounded", 3, 8, (37, 75)), (19,), (), "float64"),
    "Nq 7": (interpolation("bounded", 3, 7, (37, 75)), (19,), (), "float32"),
    "Nq 6, level-last": (interpolation("bounded", 3, 6, (37, 75)), (2,), (21,), "float32"),
    "scattered points": (Recipe(cube(6), SCATTERED, METHODS["bounded"]), (19,), (), "float32"),
    "ragged, with uncovered targets": (ragged(300, (20, 33), 0.03, Operation.CLIPPED_SUM), (19,), (), "float32"),
    "ragged means": (ragged(300, (20, 33), 0.03, Operation.MEAN), (19,), (), "float32"),
    "means, one of them wide": (with_one_wide_stencil(300, 700, Operation.MEAN), (19,), (), "float32"),
    "sums, one of them wide": (with_one_wide_stencil(300, 700, Operation.SUM), (2,), (21,), "float32"),
    "means that share columns": (interpolation("conservative", 2, 4, (90, 180)), (19,), (), "float32"),
    "a matrix whose rows share columns": (as_matrix(interpolation("bilinear", 2, 4, (45, 90))), (19,), (), "float32"),
    "wider than a tile": (ragged(20000, (5,), 0.9), (19,), (), "float64"),
    "signed, wider than a tile": (signed(ragged(20000, (5,), 0.9)), (19,), (), "float64"),
    "short means, level-last": (CELLS, (3,), (21,), "float32"),
    "short means, levels in whole lines": (CELLS, (3,), (32,), "float32"),
    "coarse means": (COARSE, (3, 23), (), "float32"),
    "coarse means, level-last": (COARSE, (3,), (21,), "float32"),
    "coarse means, double": (COARSE, (19,), (), "float64"),
    "a few means too wide for a tile": (with_one_wide_stencil(900, 700, Operation.MEAN, 800), (2,), (21,), "float32"),
    "three columns": (ragged(3, (2, 17), 0.9), (19,), (), "float32"),
}


def remap(recipe, values, backend, axis=-1):
    return dispatch.remap(recipe, [dispatch.Job(values, axis % values.ndim)], backend, 0.5)[0]


@pytest.mark.parametrize("holes", [False, True], ids=["whole", "holes"])
@pytest.mark.parametrize("case", CASES)
def test_follows_the_rule(backend, case, holes):
    check(*CASES[case], backend, holes)


@pytest.mark.parametrize("case", [case for case in CASES if case != "nearest"])
def test_a_pair_follows_the_rule(backend, case):
    check_pair(*CASES[case], importlib.import_module("cupy" if backend == "cuda" else "numpy").asarray)


def test_a_pair_of_huge_values_is_missing_only_at_the_fill_values(backend):
    place = importlib.import_module("cupy" if backend == "cuda" else "numpy").asarray
    check_pair(*CASES["spectral"], place, scale=2e20)


def test_arrays_are_missing_where_the_kernels_say(backend):
    place = importlib.import_module("cupy" if backend == "cuda" else "numpy").asarray
    for dtype in "float32", "float64":
        missing = ops.is_missing(place(np.array([np.nan, *FILLS, 2e20, -1e20, np.inf, 0], dtype)))
        assert missing.tolist() == [True] * 6 + [False] * 4
    assert ops.is_missing(place(np.array([np.nan, np.inf], "float16"))).tolist() == [True, False]
    assert not ops.is_missing(place(np.arange(3))).any()


@pytest.mark.parametrize("min_valid", [0, 0.9, 1])
def test_min_valid(backend, min_valid):
    check(BOUNDED, (19,), (), "float32", backend, holes=True, min_valid=min_valid)


@pytest.mark.parametrize("shape", [(121, 250), (120, 240)], ids=["odd rows", "aligned rows, which are streamed"])
def test_many_tiles_and_slabs(backend, shape):
    recipe = interpolation("spectral", 20, 4, shape)
    values = noise(130, recipe.n_source, dtype="float32")
    exact = (recipe.build(np.dtype("float64")).to_matrix() @ values.T).T
    np.testing.assert_allclose(remap(recipe, values, backend).reshape(exact.shape), exact, rtol=0, atol=5e-6)


@pytest.mark.parametrize("fill", [*FILLS, *np.array(FILLS, "float32").tolist()])
def test_a_fill_is_missing_in_doubles_even_after_single_precision(backend, fill):
    assert np.isnan(remap(SPECTRAL, np.full((19, SPECTRAL.n_source), fill), backend)).all()


@pytest.mark.parametrize("value", [2.5e25, -1e20, 1.0000001e30])
def test_huge_values_that_are_not_fills_are_data(backend, value):
    np.testing.assert_allclose(remap(SPECTRAL, np.full((19, SPECTRAL.n_source), value), backend), value, rtol=1e-14)


@pytest.mark.parametrize(
    "recipe",
    [CASES["ragged means"][0], CASES["means that share columns"][0], ragged(20000, (5,), 0.9, Operation.MEAN)],
    ids=["ragged", "shared", "too wide for rounding to be harmless"],
)
def test_a_mean_never_leaves_the_range_even_by_rounding(backend, recipe):
    low, high = np.float32([0.1, 0.7])
    shares = np.linspace(0, 1, 19)[:, None] ** 0.1
    result = remap(
        recipe, np.where(np.random.default_rng(0).random((19, recipe.n_source)) < shares, high, low), backend
    )
    assert np.nanmin(result) == low == np.nanmax(result[0]) and np.nanmax(result) == high == np.nanmin(result[-1])


def test_a_few_rows_beyond_whole_vectors_on_a_large_target(backend):
    recipe = interpolation("spectral", 20, 4, (180, 200))
    values = noise(21, recipe.n_source, dtype="float32")
    exact = (recipe.build(np.dtype("float64")).to_matrix() @ values.T).T
    np.testing.assert_allclose(remap(recipe, values, backend).reshape(exact.shape), exact, rtol=0, atol=5e-6)


@pytest.mark.parametrize(
    "recipe", [CASES["bilinear"][0], interpolation("conservative", 6, 4, (37, 75))], ids=["even", "ragged"]
)
def test_a_mean_carries_an_infinity(backend, recipe):
    values = np.ones((19, recipe.n_source), "float32")
    values[:, 100] = np.inf
    reached = recipe.build(np.dtype("f8")).to_matrix()[:, [100]].toarray().ravel() > 1e-12
    np.testing.assert_array_equal(remap(recipe, values, backend)[0].ravel(), np.where(reached, np.inf, 1))


def test_nearest_keeps_every_bit(backend):
    recipe = CASES["nearest"][0]
    odd = np.array([0x80000000, 1, 0x7FC01234, 0x7F800000, 0x3F800001], "uint32")
    bits = np.random.default_rng(0).choice(odd, (19, recipe.n_source))
    picked = bits[:, recipe.build(np.dtype("float32")).columns]
    np.testing.assert_array_equal(remap(recipe, bits.view("float32"), backend).view("uint32").reshape(19, -1), picked)


def test_a_target_with_no_source_at_all_is_nan(backend):
    weights = CASES["three columns"][0].weights
    nothing = GivenWeights(replace(weights, columns=np.full_like(weights.columns, ABSENT)))
    assert np.isnan(remap(nothing, noise(19, 3, dtype="float32"), backend)).all()


@pytest.mark.parametrize(
    "view",
    [
        lambda values: values[::2],
        lambda values: values[::-1, ::-1],
        lambda values: np.repeat(values, 2, axis=1)[:, ::2],
        lambda values: np.broadcast_to(values[:1], values.shape),
        np.asfortranarray,
        lambda values: values.astype(">f4"),
        lambda values: np.frombuffer(b"\0" + values.tobytes(), "float32", offset=1).reshape(values.shape),
    ],
    ids=["every other row", "reversed", "strided columns", "broadcast", "Fortran", "big-endian", "unaligned"],
)
def test_any_view(backend, view):
    values = view(noise(21, BOUNDED.n_source, dtype="float32"))
    np.testing.assert_allclose(remap(BOUNDED, values, backend), expected(BOUNDED, values, 1), rtol=0, atol=5e-6)


def test_jobs_of_mixed_shapes_give_what_each_gives_alone(backend):
    n = BOUNDED.n_source
    shapes = [((n,), 0), ((3, n), 1), ((2, n, 21), 1), ((n,), 0), ((0, n), 1), ((n, 21), 0)]
    jobs = [dispatch.Job(noise(*shape, dtype="float32", seed=seed), axis) for seed, (shape, axis) in enumerate(shapes)]
    for job, result in zip(jobs, dispatch.remap(BOUNDED, jobs, backend, 0.5), strict=True):
        np.testing.assert_array_equal(result, remap(BOUNDED, job.array, backend, job.axis))


def test_a_source_that_is_sorted_by_latitude(backend):
    recipe = Recipe(voronoi(6000), targets.global_grid((64, 256)), METHODS["conservative"])
    values = noise(19, recipe.n_source, dtype="float32")
    exact = (recipe.build(np.dtype("float64")).to_matrix() @ values.T).T
    np.testing.assert_allclose(remap(recipe, values, backend).reshape(exact.shape), exact, rtol=0, atol=5e-6)
