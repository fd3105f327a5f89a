"""The missing-value rule, written plainly, a target at a time, for the engines to be checked against."""

from dataclasses import dataclass, replace
from types import SimpleNamespace

import numpy as np
from scipy import sparse

from remapgpu.engines import dispatch
from remapgpu.engines.arrays import to_host
from remapgpu.engines.pairs import Pair
from remapgpu.grids import targets
from remapgpu.runtime.cache import token
from remapgpu.weights.methods import MAP_FILE, METHODS
from remapgpu.weights.model import ABSENT, Operation, Weights
from remapgpu.weights.recipe import Recipe
from tests.engines.smooth_reference import overlap_means
from tests.support import cube, noise

FILLS = [1e20, 1e30, 1e36, 3.4028236e33, 9.969209968386869e36]


@dataclass
class GivenWeights:
    weights: Weights
    method = MAP_FILE
    source = SimpleNamespace(covers_globe=False)

    def __post_init__(self):
        self.n_source, self.target = self.weights.n_source, SimpleNamespace(shape=self.weights.target_shape)
        self.token = token(self.weights.values, self.weights.columns, self.weights.operation, self.target.shape)

    def build(self, dtype):
        return replace(self.weights, values=self.weights.values.astype(dtype))


def interpolation(method, ne, nq, shape):
    return Recipe(cube(ne, nq), targets.global_grid(shape), METHODS[method])


def ragged(n_source, shape, density, operation=Operation.SUM):
    """Stencils of many widths, every seventh empty."""
    n_target = int(np.prod(shape))
    dense = sparse.random_array((n_target, n_source), density=density, rng=0).toarray()
    dense[3::7] = 0
    dense /= np.maximum(dense.sum(axis=1, keepdims=True), 1e-30)
    return GivenWeights(Weights.from_matrix(sparse.csr_array(dense), shape, operation))


def with_one_wide_stencil(n_source, n_target, operation, width=45):
    """As a refined mesh gives: too few are wide for an engine to plan on them."""
    dense = sparse.random_array((n_target, n_source), density=4 / n_source, rng=0).toarray()
    dense[n_target // 2, :width] = 1
    dense /= np.maximum(dense.sum(axis=1, keepdims=True), 1e-30)
    return GivenWeights(Weights.from_matrix(sparse.csr_array(dense), (n_target,), operation))


def signed(recipe):
    """With one negative weight, so that no engine can treat the targets as means."""
    values = recipe.weights.values.copy()
    values[0] *= -1
    return GivenWeights(replace(recipe.weights, values=values))


def as_matrix(recipe):
    matrix = recipe.build(np.dtype("f8")).to_matrix()
    weights = Weights.from_matrix(matrix, recipe.target.shape, Operation.SUM)
    assert len(weights.starts) < weights.n_target / 2 and (weights.to_matrix() != matrix).nnz == 0
    return GivenWeights(weights)


def with_holes(values, share=0.1):
    """A copy in which NaN and every undeclared fill value occur."""
    random, values = np.random.default_rng(1), values.copy()
    holes = random.random(values.shape) < share
    values[holes] = random.choice([np.nan, *FILLS], holes.sum())
    return values


def is_hole(values):
    return np.isnan(values) | np.isin(values, np.array(FILLS, np.result_type(values.dtype, np.float32)))


def expected(recipe, values, axis, min_valid=0.5, limits=None):
    """A reconstruction stays within the range of each row of `limits`, which are the values unless given."""
    weights, limits = recipe.build(np.dtype("f8")), values if limits is None else limits
    rows, limits = (
        np.moveaxis(np.where(is_hole(each), np.nan, each).astype("f8"), axis, 0) for each in (values, limits)
    )
    if weights.reconstruction is not None:
        rows = overlap_means(
            weights.reconstruction, rows, np.nanmin(limits, axis=0), np.nanmax(limits, axis=0), min_valid
        )
    starts, result = weights.value_starts(), []
    for target, stencil in enumerate(weights.stencil):
        columns = weights.columns[weights.starts[stencil] : weights.starts[stencil + 1]]
        x = np.moveaxis(rows[columns], 0, -1)
        x[..., columns == ABSENT] = np.nan
        w = weights.values[starts[target] : starts[target + 1]]
        plain = x @ w
        if weights.operation in (Operation.CLIPPED_SUM, Operation.MEAN):
            plain = np.clip(plain, x.min(axis=-1), x.max(axis=-1))
        if weights.fallback is not None:
            x, w = x[..., weights.fallback.places[target]], weights.fallback.values[target]
        total, valid, lost = np.nan_to_num(x) @ w, ~np.isnan(x) @ w, np.isnan(x) @ np.abs(w)
        usable = (w > -1e-12).all() & (valid >= min_valid * w.sum() - 1e-9) & (valid > 1e-12)
        repaired = np.where(lost <= 1e-12, total, np.where(usable, total / np.where(usable, valid, 1), np.nan))
        result.append(np.where(np.isnan(plain), repaired, plain))
    return np.moveaxis(np.array(result), 0, axis).reshape(dispatch.result_shape(recipe, values.shape, axis))


def check(recipe, before, after, dtype, backend, holes, place=np.asarray, min_valid=0.5, share=0.1):
    """Remap noise shaped (*before, column, *after), and compare."""
    values = noise(*before, recipe.n_source, *after, dtype=dtype)
    values = with_holes(values, share) if holes else values
    result = dispatch.remap(recipe, [dispatch.Job(place(values), len(before))], backend, min_valid)[0]
    assert type(result) is type(place(values)) and result.dtype == dtype
    np.testing.assert_allclose(
        to_host(result),
        expected(recipe, values, len(before), min_valid),
        rtol=0,
        atol=40 * np.finfo(dtype).eps,
    )


def check_pair(recipe, before, after, dtype, place=np.asarray, scale=1):
    """Remap two arrays of noise with holes, mixed by noise in all but every third row, and compare."""
    axis, n_target = len(before), int(np.prod(recipe.target.shape))
    two = with_holes(scale * noise(2, *before, recipe.n_source, *after, dtype=dtype), share=0.03)
    forward = noise(3, 3, recipe.n_source, dtype=dtype, seed=1) * np.array([[0.3], [0.3], [0]], dtype)
    backward = noise(2, 3, n_target, dtype=dtype, seed=2) / 3
    unmixed = (np.arange(int(np.prod(before + after))) % 3 == 1).reshape(before + after)
    outs = [place(np.empty(dispatch.result_shape(recipe, each.shape, axis), dtype)) for each in two]
    dispatch.remap_pair(recipe, Pair(list(map(place, two)), axis, outs, *map(place, (forward, backward, unmixed))), 0.5)

    def across(values, limits):
        return expected(recipe, values, values.ndim - 1, limits=limits).reshape(*values.shape[:-1], n_target)

    whole = np.moveaxis(np.where(is_hole(two).any(axis=0), np.nan, two), axis + 1, -1).astype("f8")
    three = across(
        np.einsum("ijc,j...c->i...c", forward[:, :2], whole),
        limits=np.broadcast_to([-1e300, 1e300], (3, *whole.shape[1:-1], 2)),
    )
    wanted = np.where(
        unmixed[..., None],
        across(whole, limits=np.moveaxis(two, axis + 1, -1)),
        np.einsum("ijt,j...t->i...t", backward, three),
    )
    for out, each in zip(outs, np.moveaxis(wanted, -1, axis + 1), strict=True):
        tolerance = 40 * scale * np.finfo(dtype).eps
        np.testing.assert_allclose(to_host(out).reshape(each.shape), each, rtol=0, atol=tolerance)
