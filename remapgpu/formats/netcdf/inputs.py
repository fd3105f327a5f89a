"""Open a netCDF file or a ClimaCore checkpoint as groups of raw variables."""

import os
import posixpath
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import netCDF4
import numpy as np
import xarray as xr
from xarray.backends import BackendArray
from xarray.core import indexing

from remapgpu.errors import RemapError
from remapgpu.formats import climacore
from remapgpu.formats.netcdf import classic, truncation
from remapgpu.formats.netcdf.model import LIBRARY, Group, Slab, Stored, String, closed_under_lock, shape_of


@dataclass(frozen=True)
class Input:
    data_model: str
    groups: list[Group]
    """Parents before their children."""


@contextmanager
def open_input(path: Path) -> Iterator[Input]:
    with path.open("rb", buffering=0) as raw:
        magic = raw.read(3)
        raw.seek(0)
        if magic == b"CDF":
            yield from _open_classic(path, raw.fileno())
            return
        with LIBRARY:
            is_checkpoint = climacore.is_checkpoint(path)
        yield from _open_checkpoint(path) if is_checkpoint else _open_hdf5(path, raw.fileno())


def _open_classic(path: Path, descriptor: int) -> Iterator[Input]:
    truncation.check_file(path)
    with LIBRARY, _library_file(path) as file:
        data_model, (root,) = file.data_model, _groups(file)
    for name, extent in classic.extents(descriptor, root).items():
        root.variables[name] = replace(root.variables[name], read=extent.read)
    yield Input(data_model, [root])


def _open_hdf5(path: Path, descriptor: int) -> Iterator[Input]:
    from remapgpu.formats.netcdf import hdf5

    places, strings = hdf5.survey(path, descriptor)
    with closed_under_lock(_library_file, path) as file:
        with LIBRARY:
            opened = Input(file.data_model, list(_groups(file)))
        for group in opened.groups:
            _mark_strings(group.attrs, strings.get(group.path, []))
            for name, variable in group.variables.items():
                _mark_strings(variable.attrs, strings.get(posixpath.join(group.path, name), []))
                place = places.get(posixpath.join(group.path, name))
                # A variable may be shorter than its unlimited axis, and the library then fills in the rest.
                if place is not None and place.shape == variable.shape:
                    group.variables[name] = replace(variable, read=place.read)
        yield opened


def _mark_strings(attrs: dict[str, Any], names: list[str]) -> None:
    attrs |= {name: String(attrs[name]) for name in names if isinstance(attrs.get(name), str)}


def _open_checkpoint(path: Path) -> Iterator[Input]:
    with closed_under_lock(climacore.ClimaCoreBackend().open_dataset, path) as dataset:
        variables, attrs = xr.conventions.encode_dataset_coordinates(dataset)
        stored = {str(name): from_variable(each) for name, each in variables.items()}
        yield Input("NETCDF4", [Group("/", dict(dataset.sizes), set(), attrs, stored)])


def from_variable(variable: xr.Variable) -> Stored:
    """netCDF has no booleans and no text of fixed width. xarray's mark brings the booleans back."""
    dtype = np.dtype({"b": np.int8, "U": object}.get(variable.dtype.kind, variable.dtype))
    attrs = variable.attrs | ({"dtype": "bool"} if variable.dtype == bool else {})

    def read(slab: Slab) -> np.ndarray:
        with LIBRARY:
            return variable[slab].values.astype(dtype, copy=False)

    return Stored(tuple(map(str, variable.dims)), variable.shape, dtype, attrs, read)


def _library_file(path: Path) -> Any:
    try:
        # An absolute path is never taken for a URL. Latin-1 hands on its bytes, whatever their encoding.
        file = netCDF4.Dataset(os.fsencode(path.absolute()).decode("latin-1"), encoding="latin-1")
    except OSError as error:
        raise RemapError(f"The file is damaged, or is not netCDF ({error.strerror}). Copy it again.") from None
    file.set_auto_maskandscale(False)
    file.set_auto_chartostring(False)
    return file


def _groups(node: Any, parent: Group | None = None) -> Iterator[Group]:
    group = Group(
        node.path,
        dims={name: len(dim) for name, dim in node.dimensions.items()},
        unlimited={name for name, dim in node.dimensions.items() if dim.isunlimited()},
        attrs=_attributes(node),
        variables={name: _stored(variable) for name, variable in node.variables.items()},
        parent=parent,
    )
    yield group
    for child in node.groups.values():
        yield from _groups(child, group)


def _stored(variable: Any) -> Stored:
    ragged, chunks = isinstance(variable.datatype, netCDF4.VLType), variable.chunking()
    dtype = np.dtype(object) if ragged else variable.dtype.newbyteorder("=")
    return Stored(
        *(variable.dimensions, variable.shape, dtype, _attributes(variable)),
        read=partial(_read_through_library, variable, dtype),
        filters=_filters(variable.filters() or {}),
        chunks=tuple(chunks) if isinstance(chunks, list) else None,
        user_type=None if variable.dtype is str or isinstance(variable.datatype, np.dtype) else variable.datatype,
    )


def _read_through_library(variable: Any, dtype: np.dtype, slab: Slab) -> np.ndarray:
    values = np.empty(shape_of(slab), dtype)
    with LIBRARY:
        # Slabs follow the chunks, so the cache would only hold on to megabytes of every variable.
        if values.nbytes > 1 << 16 and variable.get_var_chunk_cache()[0] > 1:
            variable.set_var_chunk_cache(1)
        values[slab and ...] = variable[slab or ...]
    return values


def _attributes(node: Any) -> dict[str, Any]:
    # Latin-1 keeps every byte, where the default would replace those that aren't UTF-8.
    return {name: _text(node.getncattr(name, encoding="latin-1")) for name in node.ncattrs()}


def _text(value: Any) -> Any:
    if isinstance(value, list):
        return [_text(each) for each in value]
    if not isinstance(value, str) or value.isascii():
        return value
    try:
        return value.encode("latin-1").decode()
    except UnicodeDecodeError:
        return value.encode("latin-1")


def _filters(found: dict[str, Any]) -> dict[str, Any]:
    filters: dict[str, Any] = {name: True for name in ("shuffle", "fletcher32") if found.get(name)}
    if szip := found.get("szip"):
        return filters | {"compression": "szip"} | {f"szip_{name}": value for name, value in szip.items()}
    if blosc := found.get("blosc"):
        filters |= {"compression": blosc["compressor"], "blosc_shuffle": blosc["shuffle"]}
    for name in filter(found.get, ("zlib", "zstd", "bzip2")):
        filters["compression"] = name
    return filters | ({"complevel": found["complevel"]} if "compression" in filters else {})


class _Lazy(BackendArray):
    def __init__(self, stored: Stored, within: Slab | None) -> None:
        assert stored.read is not None
        self.dtype, self._read, self._keeps = stored.dtype, stored.read, within is None
        self._within = within or tuple(slice(0, length) for length in stored.shape)
        self.shape = shape_of(self._within)
        self._values: Any = None

    def __getitem__(self, key: Any) -> np.ndarray:
        return indexing.explicit_indexing_adapter(key, self.shape, indexing.IndexingSupport.BASIC, self._get)

    def _get(self, key: tuple[Any, ...]) -> np.ndarray:
        values = self._read(self._within) if self._values is None else self._values
        self._values = values if self._keeps else None
        return np.asarray(values[key])


def lazy_variable(stored: Stored, encoding: dict[str, Any], within: Slab | None = None) -> xr.Variable:
    """Read whole when its values are asked for. A slab of it is read anew each time, and never held."""
    data = indexing.LazilyIndexedArray(_Lazy(stored, within))
    return xr.Variable(stored.dims, data, stored.attrs, encoding)
