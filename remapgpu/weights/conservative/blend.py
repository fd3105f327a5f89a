"""A field on nodes as constants on sub-cells, with the same integral and no new extremes.

Each sub-cell takes a non-negative blend of the nodes near it. Along one coordinate, the blend passes from one
node to the next on a ramp that is centred where the quadrature weights so far run out, and that passes
neither node. A node's share then integrates to its quadrature weight, which a hat's doesn't.

On the sphere the shares must add up to the node's area instead. Changing share w_sj, of node j in sub-cell s,
to w_sj (1 + l_j - sum_k w_sk l_k) keeps each blend's sum at 1, and changes the nodes' areas by L l, where L is
the graph Laplacian with links sum_s area_s w_sj w_sk. So one small solve an element makes the areas exact.
"""

from typing import Any

import numpy as np

from remapgpu.errors import GridError
from remapgpu.grids.quadrature import Quadrature
from remapgpu.runtime.jit import helper, kernel

# A step takes at most this part of any share away, so none turns negative. Only a distorted element needs two.
_MOST_SHRINKAGE = 0.9
_MOST_STEPS = 60


def flat_blend(rule: Quadrature, side: int) -> Any:
    """A CSR matrix of (sub-cell, node) for a flat element that is cut into `side` x `side` equal parts."""
    from scipy.sparse import csr_array

    shares = line_blend(rule, side)
    return csr_array(np.kron(shares, shares))


def line_blend(rule: Quadrature, side: int) -> np.ndarray:
    """The same along one coordinate, as a dense matrix of (part, node)."""
    middles = np.cumsum(rule.weights)[:-1] - 1
    # No wider than the mean node spacing. A third wider, the error on smooth fields measured a sixth greater.
    reach = np.minimum(middles - rule.points[:-1], rule.points[1:] - middles).clip(max=1 / rule.intervals)
    offset = np.linspace(-1, 1, side + 1)[:, None] - middles
    ramp_integral = (np.clip(offset, -reach, reach) + reach) ** 2 / (4 * reach) + np.maximum(offset - reach, 0)
    risen = np.diff(ramp_integral, axis=0) * side / 2
    shares = -np.diff(risen, prepend=1, append=0)
    # A share this small would widen stencils for no gain. The solve gives its area back.
    shares[shares < 0.01] = 0
    return shares / shares.sum(axis=1, keepdims=True)


def fitted(flat: Any, sub_areas: np.ndarray, node_areas: np.ndarray) -> Any:
    """`flat` for each element, fitted to its areas, as a block-diagonal CSR matrix of (sub-cell, node)."""
    from scipy.sparse import csr_array

    n_elements, count = node_areas.shape
    shares = np.tile(flat.data, (n_elements, 1))
    starts, nodes = flat.indptr.astype(np.uint32), flat.indices.astype(np.uint32)
    system, means = np.empty((count, count + 1)), np.empty(sub_areas.shape[1])
    if not _fit(starts, nodes, sub_areas, node_areas, shares, system, means):
        raise GridError(
            "The mesh has an element so distorted that its nodes' areas can't be laid out inside it. "
            "Check the mesh, or use method='bounded'."
        )
    element = np.arange(n_elements, dtype=np.int32)[:, None]
    all_starts = np.append(flat.indptr[:-1] + element * flat.nnz, np.int32(shares.size))
    all_nodes = flat.indices + element * count
    return csr_array((shares.ravel(), all_nodes.ravel(), all_starts), (sub_areas.size, node_areas.size))


@helper
def _solve(system: np.ndarray) -> None:
    """Solve a positive definite system, given by its upper triangle, in place of its last column."""
    count = len(system)
    for pivot in range(count):
        for row in range(pivot + 1, count):
            if system[pivot, row] != 0:
                factor = system[pivot, row] / system[pivot, pivot]
                for column in range(np.uint32(row), np.uint32(count + 1)):
                    system[row, np.uint32(column)] -= factor * system[pivot, np.uint32(column)]
    for row in range(count - 1, -1, -1):
        rest = system[row, count]
        for column in range(row + 1, count):
            rest -= system[row, column] * system[column, count]
        system[row, count] = rest / system[row, row]


@helper
def _assemble(
    starts: np.ndarray,
    nodes: np.ndarray,
    areas: np.ndarray,
    wanted: np.ndarray,
    shares: np.ndarray,
    system: np.ndarray,
) -> float:
    """Write L and the nodes' missing areas into `system`. Returns the worst of those, as part of the whole."""
    count, whole, all_wanted, largest = len(system), 0.0, 0.0, 0
    # Numba would compile `sum` and `argmax` for longer than all the rest.
    for cell in range(len(areas)):
        whole += areas[cell]
    for node in range(count):
        all_wanted += wanted[node]
        largest = node if wanted[node] > wanted[largest] else largest
    scale = whole / all_wanted
    for node in range(count):
        for other in range(count):
            system[node, other] = 0
        system[node, count] = wanted[node] * scale
    for cell in range(len(areas)):
        for entry in range(starts[cell], starts[cell + 1]):
            node, area = nodes[entry], areas[cell] * shares[entry]
            system[node, count] -= area
            system[node, node] += area
            for later in range(entry, starts[cell + 1]):
                system[node, nodes[later]] -= area * shares[later]
    # L leaves a constant free. Tying one node down settles it.
    system[largest, largest] += whole
    worst = 0.0
    for node in range(count):
        worst = max(worst, abs(system[node, count]))
    return worst / whole


@helper
def _mean_change(starts: np.ndarray, nodes: np.ndarray, shares: np.ndarray, system: np.ndarray, cell: int) -> float:
    mean = 0.0
    for entry in range(starts[cell], starts[cell + 1]):
        mean += shares[entry] * system[nodes[entry], len(system)]
    return mean


@kernel
def _fit(
    starts: np.ndarray,
    nodes: np.ndarray,
    sub_areas: np.ndarray,
    node_areas: np.ndarray,
    all_shares: np.ndarray,
    system: np.ndarray,
    means: np.ndarray,
) -> bool:
    count, n_cells = len(system), sub_areas.shape[1]
    for element in range(len(all_shares)):
        shares = all_shares[element]
        for _ in range(_MOST_STEPS):
            if _assemble(starts, nodes, sub_areas[element], node_areas[element], shares, system) < 1e-15:
                break
            _solve(system)
            shrinkage = _MOST_SHRINKAGE
            for cell in range(n_cells):
                means[cell] = _mean_change(starts, nodes, shares, system, cell)
                for entry in range(starts[cell], starts[cell + 1]):
                    shrinkage = max(shrinkage, means[cell] - system[nodes[entry], count])
            step = _MOST_SHRINKAGE / shrinkage
            for cell in range(n_cells):
                for entry in range(starts[cell], starts[cell + 1]):
                    shares[entry] *= 1 + step * (system[nodes[entry], count] - means[cell])
            if step == 1 and means[0] == means[0]:
                break
        else:
            return False
    return True
