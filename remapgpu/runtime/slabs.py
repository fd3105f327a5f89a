"""Cut an array's index space into blocks that are contiguous in C order."""

import math
from collections.abc import Iterator, Sequence
from itertools import product


def slab_shape(shape: Sequence[int], most: int) -> list[int]:
    """The block of at most `most` elements, and at least one, that cuts the outermost axes first and evenly."""
    block = []
    for n, length in enumerate(shape):
        fitting = max(most // max(math.prod(shape[n + 1 :]), 1), 1)
        block.append(max(math.ceil(length / max(math.ceil(length / fitting), 1)), 1))
    return block


def slabs(shape: Sequence[int], most: int) -> Iterator[tuple[slice, ...]]:
    """The slices of each such block, in order. An empty array gives one empty block."""
    cuts = (
        [slice(start, min(start + step, length)) for start in range(0, max(length, 1), step)]
        for length, step in zip(shape, slab_shape(shape, most), strict=True)
    )
    return product(*cuts)
