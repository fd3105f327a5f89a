"""Read scattered runs of a variable that is stored in chunks, and still read and decode each chunk only once.

A band of latitude crosses many chunks, and the next band crosses most of them again. Together they are too large for
memory, so what has been decoded is kept in a temporary file.
"""

import math
import os
import tempfile
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from remapgpu.errors import RemapError
from remapgpu.formats.netcdf.chunks import Codec, Corner
from remapgpu.formats.netcdf.extents import Extent
from remapgpu.formats.netcdf.model import Slab, Stored, shape_of

# A block takes in more chunks along the columns only while it is this small.
_SMALL_BYTES = 16 << 20


@contextmanager
def decoded_once(stored: Stored, slab: Slab, axis: int, most_bytes: int, bytes_of_all: int) -> Iterator[Stored]:
    """The variable, for reading within `slab`, which is whole along the `axis` of the columns.

    `bytes_of_all` is the size of everything that is being decoded at the same time, for the message of a full disk.
    """
    # Left to itself, tempfile reads TMPDIR only once, and passes over a wrong one for /tmp, which may be in memory.
    folder = os.environ.get("TMPDIR") or tempfile.gettempdir()

    def refusal(error: OSError) -> RemapError:
        return RemapError(
            f"A field that is too large for memory is decoded into {folder}, which can't be written to "
            f"({error.strerror}). Set TMPDIR to a folder with room for {math.ceil(bytes_of_all / 1e8) / 10:,.1f} GB."
        )

    try:
        # The file has no name, so that it goes away however the process ends.
        file = tempfile.TemporaryFile(buffering=0, dir=folder)  # noqa: SIM115
    except OSError as error:
        raise refusal(error) from None
    with file:
        shape = _block_shape(stored, slab, axis, most_bytes)
        yield replace(stored, read=_Blocks(stored, slab, shape, file.fileno(), refusal).read)


class _Blocks:
    """A block is some whole chunks. It is decoded when it is first needed."""

    def __init__(
        self,
        stored: Stored,
        slab: Slab,
        shape: tuple[int, ...],
        descriptor: int,
        refusal: Callable[[OSError], RemapError],
    ) -> None:
        self._stored, self._slab, self._descriptor, self._refusal = stored, slab, descriptor, refusal
        self._grid = Codec(shape, stored.dtype, shuffle=False, level=None)
        self._extents: dict[Corner, Extent] = {}
        self._block_locks: defaultdict[Corner, threading.Lock] = defaultdict(threading.Lock)
        self._end, self._lock = 0, threading.Lock()

    def read(self, slab: Slab) -> np.ndarray:
        values = np.empty(shape_of(slab), self._stored.dtype)
        within = tuple(slice(a.start - b.start, a.stop - b.start) for a, b in zip(slab, self._slab, strict=True))
        for corner, in_block, in_slab in self._grid.overlaps(within):
            values[in_slab] = self._extent(corner).read(in_block)
        return values

    def _extent(self, corner: Corner) -> Extent:
        """A `Cache` would do this too, but would tell the user that slow decoding is the building of weights."""
        with self._lock:
            block_lock = self._block_locks[corner]
        with block_lock:
            if corner not in self._extents:
                self._extents[corner] = self._decode(corner)
        return self._extents[corner]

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
            raise self._refusal(error) from None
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
