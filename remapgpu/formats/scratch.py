"""Read scattered runs of a variable that is stored in chunks, and still read and decode each chunk only once.

A band of latitude crosses many chunks, and the next band crosses most of them again. Together they are too large for
memory, so what has been decoded is kept in a temporary file.
"""

import errno
import math
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from remapgpu.errors import RemapError
from remapgpu.formats.netcdf.chunks import Codec, Corner
from remapgpu.formats.netcdf.extents import Extent
from remapgpu.formats.netcdf.model import Slab, Stored, shape_of
from remapgpu.runtime.cache import Cache

# A block takes in more chunks along the columns only while it is this small.
_SMALL_BYTES = 16 << 20


@contextmanager
def decoded_once(stored: Stored, slab: Slab, axis: int, most_bytes: int) -> Iterator[Stored]:
    """The variable, for reading within `slab`, which is whole along the `axis` of the columns."""
    # The file has no name, so that it goes away however the process ends.
    with tempfile.TemporaryFile(buffering=0) as file:
        yield replace(stored, read=_Blocks(stored, slab, axis, most_bytes, file.fileno()).read)


class _Blocks:
    """A block is some whole chunks. It is decoded when it is first needed."""

    def __init__(self, stored: Stored, slab: Slab, axis: int, most_bytes: int, descriptor: int) -> None:
        self._stored, self._slab, self._descriptor = stored, slab, descriptor
        self._grid = Codec(_block_shape(stored, slab, axis, most_bytes), stored.dtype, shuffle=False, level=None)
        self._extents, self._end, self._lock = Cache(sys.maxsize), 0, threading.Lock()

    def read(self, slab: Slab) -> np.ndarray:
        values = np.empty(shape_of(slab), self._stored.dtype)
        within = tuple(slice(a.start - b.start, a.stop - b.start) for a, b in zip(slab, self._slab, strict=True))
        for corner, in_block, in_slab in self._grid.overlaps(within):
            values[in_slab] = self._extents.get(corner, lambda: self._decode(corner)).read(in_block)  # noqa: B023
        return values

    def _decode(self, corner: Corner) -> Extent:
        assert self._stored.read is not None
        axes = zip(self._slab, corner, self._grid.shape, strict=True)
        values = self._stored.read(
            tuple(slice(own.start + n, min(own.start + n + step, own.stop)) for own, n, step in axes)
        )
        with self._lock:
            extent = Extent(self._descriptor, self._end, values.shape, values.dtype.newbyteorder("="))
            self._end += values.nbytes
        try:
            extent.write(tuple(slice(0, length) for length in values.shape), values)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise
            needed = math.prod(shape_of(self._slab)) * values.itemsize
            raise RemapError(
                f"A field that is too large for memory is decoded into {tempfile.gettempdir()}, which has no room for "
                f"its {needed / 1e9:,.1f} GB. Set TMPDIR to a folder on a larger disk."
            ) from None
        return extent


def _block_shape(stored: Stored, slab: Slab, axis: int, most_bytes: int) -> tuple[int, ...]:
    """As long as fits on the other axes, so that a run of columns is read in few pieces."""
    assert stored.chunks is not None
    whole = shape_of(slab)
    block = [max(min(chunk, length), 1) for chunk, length in zip(stored.chunks, whole, strict=True)]
    for n in (*(n for n in reversed(range(len(block))) if n != axis), axis):
        room = (min(_SMALL_BYTES, most_bytes) if n == axis else most_bytes) // stored.dtype.itemsize
        block[n] = max(min(block[n] * max(room // math.prod(block), 1), whole[n]), 1)
    return tuple(block)
