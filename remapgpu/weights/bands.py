"""The weights of zonal and global means."""

from dataclasses import replace

import numpy as np

from remapgpu.grids.grid import Grid
from remapgpu.grids.kinds.bands import Bands
from remapgpu.grids.protocols import Source
from remapgpu.weights.model import ABSENT, Operation, Weights
from remapgpu.weights.overlaps import means


def build(source: Source, target: Bands, dtype: np.dtype) -> Weights:
    if target.cells is not None:
        return replace(means.conservative(source, target.cells, dtype), target_shape=target.shape)
    areas = column_areas(source)
    assert areas is not None
    shares = (areas / areas.sum()).astype(dtype).reshape(1, -1)
    return Weights.fixed_width(source.size, (), Operation.CLIPPED_SUM, np.arange(source.size)[None], shares)


def uncovered_shares(weights: Weights, covered: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From the sum of each band's weights, the share with no source that is missing, and that counts as zero."""
    uncovered, are_zero = np.maximum(1.0 - covered, 0.0), weights.operation == Operation.SUM
    return uncovered * (not are_zero), uncovered * are_zero


def column_areas(source: Source) -> np.ndarray | None:
    """In steradians or, on a plane, in its own units. Along a slice they are lengths."""
    if source.on_sphere or not isinstance(source, Grid):
        return source.areas()
    table, weights = source.table(), source.quadrature.weights / 2
    corners = source.mesh.positions(np.array([-1.0, 1.0])).reshape(len(table), -1, 3)
    sides = np.ptp(corners, axis=1)
    shares = weights if table.shape[1] == len(weights) else np.kron(weights, weights)
    areas = np.outer(sides[:, sides.any(axis=0)].prod(axis=1), shares)
    return np.bincount(table[table != ABSENT], areas[table != ABSENT], source.size)
