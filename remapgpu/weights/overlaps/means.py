"""First-order conservative weights for any pair of grids: the shared areas, with each row scaled to sum to 1.

No share and no area is negative, so no new extreme appears.
"""

import numpy as np

from remapgpu.grids.protocols import Source, Target
from remapgpu.weights.conservative.build import from_areas
from remapgpu.weights.model import Weights
from remapgpu.weights.overlaps.shared import shared_areas


def conservative(source: Source, target: Target, dtype: np.dtype) -> Weights:
    return from_areas(shared_areas(source, target), target, dtype, source.covers_globe)
