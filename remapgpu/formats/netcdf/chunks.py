"""HDF5 chunks, shuffled and deflated outside the library, so that every core can work on them."""

import itertools
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from isal import isal_zlib

from remapgpu.errors import RemapError
from remapgpu.formats.netcdf.extents import read_into
from remapgpu.formats.netcdf.model import Slab, shape_of
from remapgpu.runtime.jit import kernel

Corner = tuple[int, ...]

# ISA-L is several times faster than zlib's low levels, at about their size. It has no match for the high ones.
_ISAL_LEVELS = {1: 1, 2: 2, 3: 2, 4: 2}


@cache
def _shuffler(size: int) -> Callable[[np.ndarray, np.ndarray], None]:
    def shuffle(words: np.ndarray, planes: np.ndarray) -> None:
        for byte in range(size):
            plane = planes[byte]
            for n in range(words.size):
                plane[n] = words[n] >> np.uint8(8 * byte)

    return kernel(shuffle, size)


@cache
def _unshuffler(size: int) -> Callable[[np.ndarray, np.ndarray], None]:
    def unshuffle(planes: np.ndarray, words: np.ndarray) -> None:
        for n in range(words.size):
            word = np.uint64(0)
            for byte in range(size):
                word |= np.uint64(planes[byte, n]) << np.uint64(8 * byte)
            words[n] = word

    return kernel(unshuffle, size)


@dataclass(frozen=True)
class Codec:
    shape: tuple[int, ...]
    """Of one chunk. Those at an array's edge are stored whole too."""
    dtype: np.dtype
    shuffle: bool
    level: int | None
    """None where the chunks aren't deflated."""

    def encode(self, values: np.ndarray) -> Any:
        if values.shape != self.shape:
            values = np.pad(values, [(0, whole - part) for whole, part in zip(self.shape, values.shape, strict=True)])
        size = self.dtype.itemsize
        data = np.require(values, self.dtype, ["C", "W"]).reshape(-1).view(f"u{size}")
        if self.shuffle and size > 1:
            words, data = data, np.empty((size, data.size), np.uint8)
            _shuffler(size)(words, data)
        buffer = data.reshape(-1).view(np.uint8).data
        if self.level is None:
            return buffer
        if self.level in _ISAL_LEVELS:
            return isal_zlib.compress(buffer, _ISAL_LEVELS[self.level])
        return zlib.compress(buffer, self.level)

    def decode(self, data: np.ndarray, out: np.ndarray) -> None:
        """Fill `out`, a contiguous array of the chunk's shape and dtype."""
        size = self.dtype.itemsize
        try:
            if self.level is not None:
                data = np.frombuffer(isal_zlib.decompress(data.data, bufsize=out.nbytes + 1), np.uint8)
            planes = data.reshape(size, out.size)
        except (isal_zlib.error, ValueError) as error:  # type: ignore[misc]
            raise RemapError(f"The file is damaged: a chunk can't be decoded ({error}). Copy it again.") from None
        if self.shuffle and size > 1:
            planes.flags.writeable = False  # One signature for the kernel, wherever the bytes came from.
            _unshuffler(size)(planes, out.reshape(-1).view(f"u{size}"))
        else:
            out.reshape(-1).view(np.uint8)[:] = data

    def overlaps(self, slab: Slab) -> Iterator[tuple[Corner, Slab, Slab]]:
        """Each chunk that `slab` touches, and where their overlap lies in the chunk and in the slab."""
        axes = list(zip(slab, self.shape, strict=True))
        for corner in itertools.product(*(range(each.start // step * step, each.stop, step) for each, step in axes)):
            in_chunk, in_slab = [], []
            for start, (each, step) in zip(corner, axes, strict=True):
                low, high = max(start, each.start), min(start + step, each.stop)
                in_chunk.append(slice(low - start, high - start))
                in_slab.append(slice(low - each.start, high - each.start))
            yield corner, tuple(in_chunk), tuple(in_slab)


@dataclass(frozen=True)
class Chunked:
    """An array whose chunks lie at known places in a file."""

    descriptor: int
    shape: tuple[int, ...]
    codec: Codec
    places: dict[Corner, tuple[int, int]]
    """The offset and the length of each chunk."""

    def read(self, slab: Slab) -> np.ndarray:
        codec = self.codec
        values = np.empty(shape_of(slab), codec.dtype)
        chunk = np.empty(codec.shape, codec.dtype)
        for corner, in_chunk, in_slab in codec.overlaps(slab):
            offset, length = self.places[corner]
            data, part = np.empty(length, np.uint8), values[in_slab]
            read_into(self.descriptor, data, offset)
            if part.shape == codec.shape and part.flags.c_contiguous:
                codec.decode(data, part)
            else:
                codec.decode(data, chunk)
                part[...] = chunk[in_chunk]
        return values.astype(codec.dtype.newbyteorder("="), copy=False)
