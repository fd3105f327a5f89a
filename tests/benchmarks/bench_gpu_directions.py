"""Weights between any two grids on device arrays, against cuSPARSE in the users' layout."""

import tempfile

import cupy
import numpy as np
from cupyx.scipy.sparse import csr_matrix

from tests.benchmarks.bench_directions import applications, defaults
from tests.benchmarks.harness import device_copy_seconds, device_seconds, faster, within


def against_cusparse(case, remapper, host, matrix):
    values, on_device = cupy.asarray(host), csr_matrix(matrix)
    np.testing.assert_allclose(remapper.apply(values)[-1].get().ravel(), matrix @ host[-1], atol=1e-5)
    ours, peer = device_seconds(lambda: remapper.apply(values)), device_seconds(lambda: on_device @ values.T)
    faster(f"GPU, {case}", ours, "cuSPARSE, users' layout", peer, 2)
    within(f"GPU, {case}", ours, "copy", device_copy_seconds(values.nbytes + remapper.apply(values).nbytes))


def default_against_first_order(case, default, first_order, host, matrix):
    values, on_device = cupy.asarray(host), csr_matrix(matrix)
    ours = device_seconds(lambda: default.apply(values))
    within(f"GPU, {case}", ours, "first order", device_seconds(lambda: first_order.apply(values)))
    faster(f"GPU, {case}", ours, "cuSPARSE, first order", device_seconds(lambda: on_device @ values.T))


def run():
    with tempfile.TemporaryDirectory() as folder:
        for application in applications("cuda", folder):
            against_cusparse(*application)
        for application in defaults("cuda", folder):
            default_against_first_order(*application)
