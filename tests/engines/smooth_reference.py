"""A reconstruction's limiters, written plainly in NumPy, for the engines to be checked against.

Arrays have their columns or cells first, and any rows after.
"""

import itertools

import numpy as np

from remapgpu.weights.model import ABSENT


def take(values, columns):
    taken = values[columns]
    taken[columns == ABSENT] = np.nan
    return taken


def overlap_means(reconstruction, values, least, greatest, min_valid):
    if reconstruction.elements is not None:
        values, element_slack = cell_means(reconstruction.elements, values, least, greatest, min_valid)
    means = take(values, reconstruction.stencils.T)
    own, south, east, north, west, south_east, north_east, north_west, south_west, *far = means
    lines = np.array([[far[3], west, own, east, far[1]], [far[0], south, own, north, far[2]]])
    slope, curvature, third, fourth = (
        np.einsum("k,ak...->a...", weights, lines)
        for weights in (
            np.array([11, -82, 0, 82, -11]) / 60,
            np.array([-3, 40, -74, 40, -3]) / 28,
            [-1, 2, 0, -2, 1],
            [1, -4, 6, -4, 1],
        )
    )
    measured = np.array([*slope, north_east + south_west - north_west - south_east, *curvature])
    measured = np.moveaxis(measured, 0, 1)

    smoothness = abs(curvature).max(axis=0) - 0.75 * (abs(third) + abs(fourth)).max(axis=0)
    slack = np.maximum(smoothness, abs(means[9:] - means[1:5]).min(axis=0))
    if reconstruction.elements is not None:
        slack = element_slack[reconstruction.stencils[:, 0] // reconstruction.elements.nodes.shape[1]]
    low, high = np.maximum(means[:9].min(axis=0) - slack, least), np.minimum(means[:9].max(axis=0) + slack, greatest)
    for n, (first, end) in enumerate(reconstruction.probes):
        changes = np.einsum("pt,t...->p...", reconstruction.responses[first:end], measured[n])
        with np.errstate(all="ignore"):
            factors = np.where(changes > 0, high[n] - own[n], own[n] - low[n]) / abs(changes)
        factor = np.minimum((1 - 4e-6) * np.where(changes == 0, np.inf, factors).min(axis=0, initial=np.inf), 1)
        measured[n] = np.where(np.isfinite(means[:, n]).all(axis=0), factor * measured[n], 0)
    cells = reconstruction.quadratics
    return own[cells] + np.einsum("ot,ot...->o...", reconstruction.responses[: len(cells)], measured[cells])


def cell_means(elements, values, least, greatest, min_valid):
    side, nodes = len(elements.blend), take(values, elements.nodes)
    means = np.einsum("ecn,en...->ec...", elements.matrices, nodes)
    square = (len(nodes), side, side, *values.shape[1:])

    slack = np.zeros_like(means[:, 0])
    if side >= 4:
        bends = np.array(
            [np.diff(means.reshape(square), 2, axis).reshape(len(nodes), -1, *values.shape[1:]) for axis in (1, 2)]
        )
        slack = np.maximum(abs(bends).max(axis=(0, 2)) - 0.75 * 3 * np.ptp(bends, axis=2).max(axis=0), 0)

    def total(per_cell):
        return np.einsum("ec,ec...->e...", elements.shares, per_cell)[:, None]

    wanted = total(means)
    for windows in elements.windows, [(0, side)] * side:
        near = [nodes.reshape(square)[:, slice(*j), slice(*i)] for j, i in itertools.product(windows, repeat=2)]
        low = np.maximum(np.stack([each.min(axis=(1, 2)) - slack for each in near], axis=1), least)
        high = np.minimum(np.stack([each.max(axis=(1, 2)) + slack for each in near], axis=1), greatest)
        means = np.clip(means, low, high)
        excess = wanted - total(means)
        room = np.where(excess > 0, high, low) - means
        with np.errstate(all="ignore"):
            means = means + room * np.fmin(abs(excess / total(room)), 1)

    blend = np.kron(elements.blend, elements.blend)
    summed, valid = (
        np.einsum("cn,en...->ec...", blend, each) for each in (np.nan_to_num(nodes), 1.0 * ~np.isnan(nodes))
    )
    blended = np.where(valid > max(min_valid - 1e-7, 1e-12), summed / np.maximum(valid, 1e-12), np.nan)
    means = np.where(np.isnan(nodes).any(axis=1, keepdims=True), blended, means)
    return means.reshape(-1, *values.shape[1:]), np.nan_to_num(slack)
