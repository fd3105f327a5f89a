"""The weights of zonal and global means."""

from dataclasses import replace

import numpy as np

from remapgpu.grids.kinds.bands import Bands
from remapgpu.grids.protocols import Source
from remapgpu.weights.model import Operation, Weights
from remapgpu.weights.overlaps import means


def build(source: Source, target: Bands, dtype: np.dtype) -> Weights:
    if target.cells is not None:
        return replace(means.conservative(source, target.cells, dtype), target_shape=target.shape)
    areas = source.areas()
    assert areas is not None
    shares = (areas / areas.sum()).astype(dtype).reshape(1, -1)
    return Weights.fixed_width(source.size, (), Operation.CLIPPED_SUM, np.arange(source.size)[None], shares)
