"""How the arrays of a store are chunked and compressed, and the metadata that says so.

Stores are written in Zarr format 2. Every reader knows it, and format 3 has no agreed type for netCDF's characters.
"""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numcodecs
import numpy as np
import zarr
from zarr.core.buffer import Buffer
from zarr.storage import MemoryStore

from remapgpu.formats.netcdf.chunks import Codec, Corner
from remapgpu.formats.packing import has_foreign_fill

Attributes = dict[str, Any]


@dataclass(frozen=True, eq=False)
class ArrayLayout:
    dims: tuple[str, ...]
    shape: tuple[int, ...]
    dtype: np.dtype
    attrs: Attributes
    chunks: tuple[int, ...]
    deflate: int | None
    """None for Blosc with LZ4, and 0 for no compression."""

    @property
    def grid(self) -> Codec:
        """Finds the chunks that a slab touches."""
        return Codec(self.chunks, self.dtype, shuffle=False, level=None)

    @property
    def filters(self) -> list[Any]:
        if self.dtype == object:
            return [numcodecs.VLenUTF8()]
        return [numcodecs.Shuffle(self.dtype.itemsize)] if self.deflate else []

    @property
    def compressor(self) -> Any:
        if self.deflate is None:
            return numcodecs.Blosc("lz4", 5, numcodecs.Blosc.SHUFFLE)
        return numcodecs.Zlib(self.deflate) if self.deflate else None

    def corners(self) -> Iterator[Corner]:
        return itertools.product(*(range(0, size, step) for size, step in zip(self.shape, self.chunks, strict=True)))

    def key(self, corner: Corner) -> str:
        """The name of the chunk that starts there."""
        return ".".join(str(start // step) for start, step in zip(corner, self.chunks, strict=True)) or "0"

    def encode(self, values: np.ndarray) -> Any:
        """The bytes for values of any shape. This releases the GIL."""
        data = np.ascontiguousarray(values, self.dtype).reshape(-1)
        if self.deflate and self.dtype != object:
            # The same format as the filter's and the compressor's, several times sooner.
            return Codec(data.shape, self.dtype, shuffle=True, level=self.deflate).encode(data)
        for codec in filter(None, (*self.filters, self.compressor)):
            data = codec.encode(data)
        return data

    def decode(self, data: Any, shape: tuple[int, ...]) -> np.ndarray:
        for codec in filter(None, (self.compressor, *self.filters)):
            data = codec.decode(data)
        return (data if self.dtype == object else np.frombuffer(data, self.dtype)).reshape(shape)

    def blank_chunk(self) -> np.ndarray:
        return np.full(self.chunks, "", object) if self.dtype == object else np.zeros(self.chunks, self.dtype)


def metadata(groups: Mapping[str, Attributes], arrays: Mapping[str, ArrayLayout]) -> dict[str, Buffer]:
    """Every file of a store but its chunks. The keys of `groups` and `arrays` are paths, and the root's is empty."""
    files: dict[str, Buffer] = {}
    store = MemoryStore(files)
    for path, attrs in groups.items():
        zarr.create_group(store, path=path, zarr_format=2, attributes=_as_json(attrs))
    for path, array in arrays.items():
        attrs = {key: value for key, value in array.attrs.items() if key != "_FillValue"}
        # In a store of its own, an array is made without a search through all the others.
        own_files: dict[str, Buffer] = {}
        zarr.create_array(
            MemoryStore(own_files),
            shape=array.shape,
            dtype=str if array.dtype == object else array.dtype,
            chunks=array.chunks,
            filters=array.filters or None,
            compressors=array.compressor,
            fill_value=_fill_value(array),
            zarr_format=2,
            attributes=_as_json(attrs) | {"_ARRAY_DIMENSIONS": list(array.dims)},
        )
        files |= {f"{path}/{name}": content for name, content in own_files.items()}
    zarr.consolidate_metadata(store, zarr_format=2)
    return files


def _fill_value(array: ArrayLayout) -> Any:
    """In format 2, xarray takes this for `_FillValue`. So an array that declares none must have none."""
    fill = array.attrs.get("_FillValue")
    if fill is None or has_foreign_fill({"_FillValue": fill}, array.dtype):
        return None
    return np.ravel(np.array(fill, array.dtype))[0]


def _as_json(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {key: _as_json(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_as_json(each) for each in value]
    # Text that isn't UTF-8 is nearly always Latin-1.
    return value.decode("latin-1") if isinstance(value, bytes) else value
