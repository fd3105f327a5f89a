"""The netCDF-4 formats. The library defines a file; plain and deflated values then go in and out directly."""

import itertools
import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import netCDF4
import numpy as np

from remapgpu.errors import RemapError
from remapgpu.formats import opening
from remapgpu.formats.netcdf import classic
from remapgpu.formats.netcdf.chunks import Chunked, Codec
from remapgpu.formats.netcdf.extents import Extent
from remapgpu.formats.netcdf.model import Group, Sinks, Slab, Stored, String
from remapgpu.formats.packing import has_foreign_fill
from remapgpu.runtime.upstream.locks import LIBRARY_LOCK

# netCDF's prefix for a variable that has the name of an axis and is not its coordinate.
_NOT_A_COORDINATE = "_nc4_non_coord_"
# The hidden attribute that is all that sets a NETCDF4_CLASSIC file apart.
_CLASSIC_MARK = "_nc3_strict"
_STRING_BYTES = 16
_SHUFFLE, _DEFLATE = h5py.h5z.FILTER_SHUFFLE, h5py.h5z.FILTER_DEFLATE


class Survey(NamedTuple):
    """What the netCDF library doesn't tell of a file. The keys are full names."""

    places: dict[str, Extent | Chunked]
    """Of the variables that can be read without the library."""
    strings: dict[str, list[str]]
    """The attributes of each variable and group that are one netCDF-4 string."""
    unreadable: dict[str, str]
    """Why the library can't read a variable, for each that it can't."""


def survey(path: Path, descriptor: int) -> Survey:
    found = Survey(places={}, strings={}, unreadable={})

    def visit(name: str, item: Any) -> None:
        name = "/" + name.replace(_NOT_A_COORDINATE, "")
        found.strings[name] = _strings(item.id)
        if not isinstance(item, h5py.Dataset):
            return
        if item.dtype.kind == "f" and item.dtype.itemsize not in (4, 8):
            # The library takes such numbers for strings, and crashes on reading them.
            found.unreadable[name] = f"it is of type {item.dtype.name}, which netCDF doesn't have"
        # Whether a chunk's address counts the user block depends on HDF5's version.
        elif not has_user_block and (place := _place(item, descriptor)):
            found.places[name] = place

    with LIBRARY_LOCK:
        if not h5py.is_hdf5(path):
            raise RemapError("The file is not netCDF, nor a ClimaCore checkpoint. Leave it out.")
        try:
            with opening.hdf5_file(path) as file:
                has_user_block = file.userblock_size
                visit("", file["/"])
                file.visititems(visit)
        except (OSError, RuntimeError, KeyError) as error:
            raise RemapError(
                f"The file is truncated, damaged or still being written: {error}. Copy it again, or wait."
            ) from None
    return found


def _strings(owner: Any) -> list[str]:
    names = []

    def note(name: bytes, info: Any) -> None:
        # Opening every attribute would double the time to open a file.
        if info.data_size == _STRING_BYTES and h5py.h5a.open(owner, name).dtype == object:
            names.append(name.decode(errors="replace"))

    h5py.h5a.iterate(owner, note, info=True)
    return names


def _place(dataset: Any, descriptor: int) -> Extent | Chunked | None:
    shape, dtype = dataset.shape, dataset.dtype
    if not shape or dtype.kind not in "fiu":
        return None
    if dataset.chunks is None:
        offset = dataset.id.get_offset()
        return None if offset is None else Extent(descriptor, offset, shape, dtype)
    if (codec := _codec(dataset)) is None:
        return None
    if dataset.maxshape.count(None) == 1 and dataset.maxshape[0] is not None:
        # In its newer formats, HDF5 lists the chunks of such an array with their corners mixed up.
        return None
    stored: list[Any] = []
    dataset.id.chunk_iter(stored.append)
    # The library knows what to make of chunks that were never written, or that skipped a filter.
    plain = {chunk.chunk_offset: (chunk.byte_offset, chunk.size) for chunk in stored if not chunk.filter_mask}
    axes = [range(0, length, step) for length, step in zip(shape, codec.shape, strict=True)]
    is_complete = len(stored) == math.prod(map(len, axes)) and all(map(plain.__contains__, itertools.product(*axes)))
    return Chunked(descriptor, shape, codec, plain) if is_complete else None


def _codec(dataset: Any) -> Codec | None:
    properties = dataset.id.get_create_plist()
    filters = {each[0]: each[2] for each in map(properties.get_filter, range(properties.get_nfilters()))}
    if list(filters) not in ([], [_SHUFFLE], [_DEFLATE], [_SHUFFLE, _DEFLATE]):
        return None
    return Codec(dataset.chunks, dataset.dtype, _SHUFFLE in filters, filters.get(_DEFLATE, [None])[0])


@contextmanager
def create(path: Path, groups: list[Group], data_model: str) -> Iterator[Sinks]:
    """Write a file's description and the variables that are copied, and give a writer for each result.

    Twice the netCDF library's time would grow with the square of the number of variables. For every write it finds
    the length of an unlimited axis by visiting them all, so it is left only what HDF5 by itself can't write. And it
    flushes a NETCDF4_CLASSIC file after each definition, so such a file is defined as NETCDF4, and marked afterwards.
    """
    is_classic = data_model == "NETCDF4_CLASSIC"
    variables = {(group.path, name): each for group in groups for name, each in group.variables.items()}
    results = {key: each for key, each in variables.items() if each.read is None}
    is_direct = all(map(_can_write_directly, results.values()))
    unlimited = {dim for group in groups for dim in group.unlimited}
    plain_copies = {key: each for key, each in variables.items() if _is_plain_copy(each, unlimited)}
    with opening.creating(path, "NETCDF4") as file:
        with LIBRARY_LOCK:
            defined = _define(file, groups, is_classic)
        for key, variable in variables.items():
            if key not in plain_copies:
                variable.copy_to(partial(_write_through_library, defined[key]))
        if not is_direct:
            yield {key: partial(_write_through_library, defined[key]) for key in results}
    with opening.closed_under_lock(opening.hdf5_file(path, "r+")) as file:
        if is_classic:
            with LIBRARY_LOCK:
                file.attrs[_CLASSIC_MARK] = np.int32(1)
        for key, variable in plain_copies.items():
            variable.copy_to(partial(_write_through_hdf5, file, key, variable.shape))
        if is_direct:
            with LIBRARY_LOCK:
                datasets = {key: _at_full_size(file, key, variable.shape) for key, variable in results.items()}
                sinks: Sinks = {key: partial(_write_chunks, each.id, _codec(each)) for key, each in datasets.items()}
            yield sinks


def _can_write_directly(variable: Stored) -> bool:
    plain = variable.filters.get("compression") in (None, "zlib") and not variable.filters.get("fletcher32")
    # A single number has no chunks.
    return plain and variable.dtype.kind in "fiu" and bool(variable.dims)


def _is_plain_copy(variable: Stored, unlimited: set[str]) -> bool:
    """True for copied numbers along an unlimited axis, which are the ones that the library is slow to write."""
    is_copied = variable.read is not None and variable.user_type is None
    return is_copied and not unlimited.isdisjoint(variable.dims) and _can_write_directly(variable)


def _define(file: netCDF4.Dataset, groups: list[Group], is_classic: bool) -> dict[tuple[str, str], netCDF4.Variable]:
    """Create everything before any value is written, because the first write ends define mode."""
    created = {}
    for group in groups:
        node = file if group.parent is None else file.createGroup(group.path)
        for name, size in group.dims.items():
            node.createDimension(name, None if name in group.unlimited else size)
        _set_attributes(node, group.attrs, is_classic)
        for name, variable in group.variables.items():
            created[group.path, name] = _create_variable(node, name, variable, is_classic)
    return created


def _create_variable(node: Any, name: str, variable: Stored, is_classic: bool) -> netCDF4.Variable:
    attrs = dict(variable.attrs)
    if has_foreign_fill({"_FillValue": attrs.get("_FillValue", ())}, variable.dtype):
        del attrs["_FillValue"]
    created = node.createVariable(
        name,
        _datatype(node, variable),
        variable.dims,
        fill_value=attrs.pop("_FillValue", None),
        chunksizes=variable.chunks,
        # Results are written a whole chunk at a time. The default cache would keep megabytes of each.
        chunk_cache=1 if variable.read is None else None,
        **{"shuffle": False} | variable.filters,
    )
    created.set_auto_maskandscale(False)
    created.set_auto_chartostring(False)
    _set_attributes(created, attrs, is_classic)
    return created


def _datatype(node: Any, variable: Stored) -> Any:
    kind = variable.user_type
    if kind is None:
        return str if variable.dtype == object else variable.dtype
    if known := (node.enumtypes | node.cmptypes | node.vltypes).get(kind.name):
        return known
    if isinstance(kind, netCDF4.EnumType):
        return node.createEnumType(kind.dtype, kind.name, dict(kind.enum_dict))
    return (node.createVLType if isinstance(kind, netCDF4.VLType) else node.createCompoundType)(kind.dtype, kind.name)


def _set_attributes(node: netCDF4.Dataset | netCDF4.Variable, attrs: dict[str, Any], is_classic: bool) -> None:
    for name, value in attrs.items():
        if isinstance(value, String) and not is_classic:
            node.setncattr_string(name, str(value))
        elif isinstance(value, str | bytes):
            # As bytes, text that isn't ASCII stays an array of characters, which is all that older programs can read.
            node.setncatts({name: value.encode() if isinstance(value, str) else value})
        else:
            node.setncatts({name: classic.attribute_values(value, has_int64=False) if is_classic else value})


def _write_through_library(variable: Any, slab: Slab, values: np.ndarray) -> None:
    with LIBRARY_LOCK:
        if isinstance(variable.datatype, netCDF4.EnumType):
            # What was never written holds a fill value that has no name. netCDF4 checks values against its own copy
            # of the names, so adding to that copy lets them through, and leaves the file's type as it is.
            names: Any = variable.datatype.enum_dict
            names.update({f" {value}": value for value in np.unique(values).tolist()})
        if slab:
            variable[slab] = values
        else:
            variable[...] = values[()]


def _at_full_size(file: h5py.File, key: tuple[str, str], shape: tuple[int, ...]) -> h5py.Dataset:
    """The dataset of a variable, by its group's path and its name, with its unlimited axes grown."""
    path, name = key
    group = file[path]
    dataset = group[_NOT_A_COORDINATE + name if _NOT_A_COORDINATE + name in group else name]
    if dataset.shape != shape:
        dataset.resize(shape)
    return dataset


def _write_through_hdf5(
    file: h5py.File, key: tuple[str, str], shape: tuple[int, ...], slab: Slab, values: np.ndarray
) -> None:
    with LIBRARY_LOCK:
        _at_full_size(file, key, shape)[slab] = values


def _write_chunks(dataset: Any, codec: Any, slab: Slab, values: np.ndarray) -> None:
    """`slab` is made of whole chunks."""
    for corner, _, in_slab in codec.overlaps(slab):
        data = codec.encode(values[in_slab])
        with LIBRARY_LOCK:
            dataset.write_direct_chunk(corner, data)
