"""Uncompressed arrays at known places in a file, read and written by any number of threads at once.

The netCDF library would take three times the CPU time, all of it under one lock.
"""

import itertools
import math
import os
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from remapgpu.errors import RemapError
from remapgpu.formats.netcdf.model import Slab, shape_of
from remapgpu.runtime.jit import kernel

# Bytes are swapped in pieces that stay in the cache.
_PIECE_BYTES = 1 << 20


def read_into(descriptor: int, buffer: np.ndarray, offset: int) -> None:
    view = buffer.view(np.uint8).data
    while view:
        count = os.preadv(descriptor, [view], offset)
        if not count:
            raise RemapError("The file is truncated: it ends before its data does. Copy it again.")
        view, offset = view[count:], offset + count


def write_from(descriptor: int, buffer: np.ndarray, offset: int) -> None:
    view = buffer.view(np.uint8).data
    while view:
        count = os.pwrite(descriptor, view, offset)
        view, offset = view[count:], offset + count


@kernel
def _swap_words(words: np.ndarray, swapped: np.ndarray) -> None:
    for n in range(len(words)):
        word = words[n]
        swapped[n] = word << 24 | word << 8 & 0xFF0000 | word >> 8 & 0xFF00 | word >> 24


def _copy_swapped(values: np.ndarray, out: np.ndarray) -> None:
    # Fields are nearly all of this size. NumPy swaps a number at a time, which takes as long as the reading.
    if values.itemsize == 4:
        _swap_words(np.require(values, requirements=["W", "A"]).view(np.uint32), out.view(np.uint32))
    else:
        out[...] = values.byteswap()


@dataclass(frozen=True)
class Extent:
    descriptor: int
    start: int
    shape: tuple[int, ...]
    dtype: np.dtype
    """With the file's byte order."""
    record_bytes: int | None = None
    """The step along the first axis, where other variables lie in between."""

    def read(self, slab: Slab) -> np.ndarray:
        values = np.empty(shape_of(slab), self.dtype.newbyteorder("="))
        scratch = self._scratch(values)
        for offset, piece in self._pieces(slab, values):
            read_into(self.descriptor, piece if self.dtype.isnative else scratch[: piece.size], offset)
            if not self.dtype.isnative:
                _copy_swapped(scratch[: piece.size], piece)
        return values

    def write(self, slab: Slab, values: np.ndarray) -> None:
        values = np.ascontiguousarray(values, self.dtype.newbyteorder("="))
        scratch = self._scratch(values)
        for offset, piece in self._pieces(slab, values):
            if not self.dtype.isnative:
                _copy_swapped(piece, scratch[: piece.size])
            write_from(self.descriptor, piece if self.dtype.isnative else scratch[: piece.size], offset)

    def _scratch(self, values: np.ndarray) -> np.ndarray:
        return np.empty(min(values.size, _PIECE_BYTES // values.itemsize), values.dtype)

    def _pieces(self, slab: Slab, values: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
        """Views of `values` that are each one run of bytes in the file, with their offsets."""
        if not values.size:
            return
        size, block = self.dtype.itemsize, shape_of(slab)
        strides = [size * math.prod(self.shape[n + 1 :]) for n in range(len(self.shape))]
        outer = max((n for n, length in enumerate(block) if length != self.shape[n]), default=0)
        if self.record_bytes not in (None, *strides[:1]):
            strides[0], outer = self.record_bytes or 0, max(outer, 1)
        first = self.start + sum(each.start * stride for each, stride in zip(slab, strides, strict=True))
        runs = values.reshape(math.prod(block[:outer]), -1)
        for index, run in zip(itertools.product(*map(range, block[:outer])), runs, strict=True):
            offset = first + sum(n * stride for n, stride in zip(index, strides, strict=False))
            for start in range(0, run.size, _PIECE_BYTES // size):
                yield offset + start * size, run[start : start + _PIECE_BYTES // size]
