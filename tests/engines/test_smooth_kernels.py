"""Both engines against the plain limiter, over layouts, types, sources and awkward sizes."""

import importlib
from dataclasses import replace

import numpy as np
import pytest

from remapgpu.engines import dispatch
from remapgpu.engines.arrays import to_host
from remapgpu.engines.smooth.cpu import row_ranges
from remapgpu.grids import CubedSphere, Grid, targets
from remapgpu.grids.kinds.latlon import LatLon
from remapgpu.grids.kinds.native import NativeTarget
from remapgpu.grids.quadrature import Quadrature
from remapgpu.weights.methods import CONSERVATIVE, CONSERVATIVE_SMOOTH
from remapgpu.weights.recipe import Recipe
from tests.engines.reference import check, check_pair, expected, is_hole, with_holes
from tests.grids.meshes import refined
from tests.support import BACKENDS, noise


def smooth(mesh, kind, count, shape, region=False):
    grid = Grid(CubedSphere(mesh) if isinstance(mesh, int) else mesh, Quadrature(kind, count))
    if region:
        inside = grid.positions() @ [0.6, 0, 0.8] > 0
        grid = replace(grid, columns=np.where(inside, np.cumsum(inside) - 1, -1).astype(np.int32))
    return Recipe(grid, targets.global_grid(shape), CONSERVATIVE_SMOOTH)


CELLS, NODES = smooth(8, "cells", 2, (37, 75)), smooth(4, "gll", 4, (37, 75))
# Each of these cells is twice as high and as wide as their spacing, so an overlap belongs to four of them.
LAT, LON = np.arange(-60, 61, 6.0), np.arange(0, 200, 5.0)
OVERLAPPING = targets.rectilinear(LAT, LON, LAT[:, None] + [-6, 6], LON[:, None] + [-5, 5])
# The CPU compiles a kernel for each layout, type and kind of source, so these share as few as they can.
CASES = {
    "cells": (CELLS, (19,), (), "float64"),
    "crowded cells": (smooth(2, "cells", 2, (45, 90)), (19,), (), "float64"),
    "whole cells": (smooth(16, "cells", 3, (5, 18)), (19,), (), "float64"),
    "a refined mesh": (smooth(refined(), "cells", 3, (37, 75)), (19,), (), "float64"),
    "overlapping targets": (replace(CELLS, target=OVERLAPPING), (19,), (), "float64"),
    "a region": (smooth(8, "cells", 2, (37, 75), region=True), (19,), (), "float64"),
    "level-last": (CELLS, (2,), (21,), "float32"),
    "level-last, aligned": (CELLS, (3,), (24,), "float32"),
    "nodes": (NODES, (19,), (), "float64"),
    "Gauss nodes": (smooth(3, "gauss", 3, (37, 75)), (19,), (), "float64"),
    "eight nodes, in a region": (smooth(2, "gll", 8, (37, 75), region=True), (19,), (), "float64"),
}
MORE_FOR_A_GPU = {
    "single": (CELLS, (3, 23), (), "float32"),
    "one row": (CELLS, (), (), "float32"),
    "three components last": (CELLS, (7,), (3,), "float32"),
    "level-last, double": (CELLS, (2,), (2, 5), "float64"),
    "nodes, single": (NODES, (19,), (), "float32"),
    "nodes, level-last": (NODES, (2,), (20,), "float32"),
    "larger than shared memory": (smooth(16, "cells", 3, (2, 2)), (19,), (), "float64"),
}
EVERY_CASE = [
    *(pytest.param("cpu", case, id=f"cpu-{name}") for name, case in CASES.items()),
    *(
        pytest.param("cuda", case, id=f"cuda-{name}", marks=pytest.mark.gpu)
        for name, case in (CASES | MORE_FOR_A_GPU).items()
    ),
]


def placed(backend):
    return importlib.import_module("cupy" if backend == "cuda" else "numpy").asarray


def remap(recipe, values, backend, axis=-1):
    return to_host(dispatch.remap(recipe, [dispatch.Job(values, axis % values.ndim)], backend, 0.5)[0])


@pytest.mark.parametrize("backend, case", EVERY_CASE)
def test_follows_the_limiter_and_the_missing_value_rule(backend, case):
    check(*case, backend, holes=False)
    check(*case, backend, holes=True, share=0.03, min_valid=0.7)


@pytest.mark.parametrize("backend, case", EVERY_CASE)
def test_so_does_a_pair(backend, case):
    check_pair(*case, placed(backend))


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("recipe", [CELLS, NODES], ids=["cells", "nodes"])
def test_smooth_rows_with_ranges_of_their_own(backend, recipe):
    """Noise has little slack, and seldom meets the range of its row."""
    values = np.cos(3 * noise(19, 3) @ recipe.source.positions().T) * np.logspace(-60, 15, 19)[:, None]
    scale = abs(values).max(axis=1)[:, None, None]
    np.testing.assert_allclose(remap(recipe, values, backend) / scale, expected(recipe, values, 1) / scale, atol=1e-14)


@pytest.mark.parametrize("backend", BACKENDS)
def test_single_precision_never_leaves_the_range_even_by_rounding(backend):
    """The rows run from constants through steps to showers, with sizes down to the denormal numbers."""
    shares, sizes = np.linspace(0, 1, 21), np.logspace(-44, 30, 21)
    steps = np.where(np.random.default_rng(0).random((CELLS.n_source, 21)) < shares, 0.7, 0.1)
    showers = np.maximum(noise(CELLS.n_source, 21), 0) ** 20 / 1e12 * sizes
    values = np.array([steps, showers], "float32")
    result = remap(CELLS, values, backend, axis=1)
    assert (result.min(axis=(1, 2)) >= values.min(axis=1)).all() and (
        result.max(axis=(1, 2)) <= values.max(axis=1)
    ).all()


@pytest.mark.parametrize("backend", BACKENDS)
def test_an_infinity_reaches_only_the_cells_that_overlap_it(backend):
    values = np.ones((19, CELLS.n_source))
    values[:, 100] = np.inf
    first_order = replace(CELLS, method=CONSERVATIVE).build(np.dtype("f8")).to_matrix()
    reached = first_order[:, [100]].toarray().ravel() > 1e-12
    np.testing.assert_array_equal(remap(CELLS, values, backend)[0].ravel(), np.where(reached, np.inf, 1))


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_row_is_the_same_in_any_company_and_any_view(backend):
    values = noise(40, CELLS.n_source)
    whole = remap(CELLS, values, backend)
    np.testing.assert_array_equal(remap(CELLS, values[::-3], backend), whole[::-3])


@pytest.mark.parametrize(
    "view",
    [
        lambda rows: rows,
        lambda rows: rows[:, ::-2],
        np.asfortranarray,
        lambda rows: np.broadcast_to(rows[:, :1], rows.shape),
    ],
    ids=["contiguous", "strided", "level-last", "broadcast"],
)
@pytest.mark.parametrize("n_columns", [3, 50_001])
def test_the_cpu_finds_the_range_of_each_row(view, n_columns):
    rows = with_holes(noise(16, n_columns))
    rows[3], rows[4, 1], rows[5, -1], rows[6, 0] = np.nan, -np.inf, 2e20, -9
    rows = view(rows)
    addresses = rows.ctypes.data + rows.strides[0] * np.arange(16).reshape(2, 8)
    low, high = row_ranges(addresses, rows.strides[1], rows.shape[1], rows.dtype).transpose(1, 0, 2).reshape(2, 16)
    counts = np.isfinite(rows) & ~is_hole(rows)
    np.testing.assert_array_equal(low, rows.min(axis=1, initial=np.inf, where=counts))
    np.testing.assert_array_equal(high, rows.max(axis=1, initial=-np.inf, where=counts))


@pytest.mark.gpu
def test_the_poles_of_a_lat_lon_source_on_a_gpu():
    """These tiles are of all three sizes: usual ones, those that fill a multiprocessor, and those that overfill it."""
    source = LatLon.from_axes(np.arange(-89.0, 90, 2), np.arange(2160) / 6)
    recipe = Recipe(source, NativeTarget.of(Grid.from_name("ne20pg2")), CONSERVATIVE_SMOOTH)
    job = dispatch.Job(noise(19, source.size, dtype="f4"), 1)
    np.testing.assert_allclose(*(dispatch.remap(recipe, [job], each, 0.5)[0] for each in ("cuda", "cpu")), atol=1e-5)


# Between them these take every branch of the CUDA kernel. The pair's targets overfill simulated shared memory.
TINY = {
    "cells": (check, (smooth(2, "cells", 2, (6, 16)), (3,), (), "float32", "cuda", True)),
    "a pair on nodes, level-last": (check_pair, (smooth(1, "gll", 4, (3, 1)), (), (2,), "float64")),
}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("case", TINY)
def test_tiny_case_on_a_device(cupy, case, monkeypatch):
    from remapgpu.engines.smooth import cuda_plan

    # A simulated thread is a Python thread, so blocks are kept small.
    monkeypatch.setattr(cuda_plan, "_POINT_LAST", cuda_plan._POINT_LAST._replace(threads=32))
    monkeypatch.setattr(cuda_plan, "_LEVEL_LAST", cuda_plan._LEVEL_LAST._replace(threads=32, team=2))
    checker, arguments = TINY[case]
    checker(*arguments, place=cupy.asarray)
