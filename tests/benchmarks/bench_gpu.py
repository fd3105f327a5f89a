"""Device arrays through `Remapper.apply`, against a copy, cuSPARSE and the plain kernel."""

import warnings

import cupy
import numpy as np
from cupyx.scipy.sparse import csr_matrix
from numba import cuda

from remapgpu.weights.methods import METHODS
from remapgpu.weights.recipe import Recipe
from tests.benchmarks.cases import main_case
from tests.benchmarks.harness import LEVELS, WORKLOADS, device_copy_seconds, device_seconds, faster, within


@cuda.jit
def plain(result, nodes, element, weights):
    """A thread a point, the field loop outermost, and sums in the output: the obvious port."""
    point = cuda.grid(1)
    if point < result.shape[2]:
        for field in range(result.shape[0]):
            for level in range(result.shape[1]):
                result[field, level, point] = 0
                for k in range(16):
                    result[field, level, point] += weights[k, point] * nodes[field, element[point], k, level]


def plain_seconds(remapper, case, values):
    weights = Recipe(remapper.source, case.target, METHODS["spectral"]).build(np.dtype("float32"))
    nodes = values[:, :, cupy.asarray(weights.columns.reshape(-1, 16))].transpose(0, 2, 3, 1).copy()
    result = cupy.empty((len(values), LEVELS, weights.n_target), "float32")
    arrays = result, nodes, cupy.asarray(weights.stencil), cupy.asarray(weights.values.reshape(-1, 16).T.copy())
    arguments = [cuda.as_cuda_array(array, sync=False) for array in arrays]
    return device_seconds(lambda: plain[-(-weights.n_target // 256), 256](*arguments), repeats=3)


def best_cusparse_seconds(matrix, values):
    """Rows fastest in memory on both sides, transposes not counted. PyTorch reaches that layout; CuPy doesn't."""
    import torch

    parts = (torch.as_tensor(part, device="cuda") for part in (matrix.indptr, matrix.indices, matrix.data))
    with warnings.catch_warnings(action="ignore"):
        sparse = torch.sparse_csr_tensor(*parts, size=matrix.shape)
    dense = torch.as_tensor(values.reshape(-1, values.shape[-1]).T.copy(), device="cuda")
    return device_seconds(lambda: sparse @ dense)


def time_method(name, method):
    remapper, host, matrix = (case := main_case(WORKLOADS[name], method)).prepare("cuda")
    values = cupy.asarray(host)
    result = remapper.apply(values)
    case.check(result[-1:].get(), matrix, host)
    ours, label = device_seconds(lambda: remapper.apply(values)), f"GPU, {name}, {method}"
    limit = 1.2 if name == "D" else 1.6 if method == "spectral" else 2.0
    within(label, ours, "copy", device_copy_seconds(values.nbytes + result.nbytes), limit)
    if method == "bounded":
        on_device = csr_matrix(matrix)
        faster(label, ours, "cuSPARSE, users' layout", device_seconds(lambda: case.product(on_device, values)))
        faster(label, ours, "cuSPARSE, best layout", best_cusparse_seconds(matrix, values), None if name == "D" else 2)
        faster(label, ours, "plain kernel", plain_seconds(remapper, case, values), 10 if name in "AB" else None)


def run():
    for name in WORKLOADS:
        for method in ("spectral", "bounded"):
            time_method(name, method)
