"""Open a netCDF file or a ClimaCore checkpoint as groups of raw variables."""

import os
import posixpath
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import netCDF4
import numpy as np
import xarray as xr

from remapgpu.errors import RemapError
from remapgpu.formats import climacore, opening
from remapgpu.formats.netcdf import classic
from remapgpu.formats.netcdf.model import Group, Slab, Stored, String, shape_of
from remapgpu.runtime import upstream
from remapgpu.runtime.upstream.locks import LIBRARY_LOCK


@dataclass(frozen=True)
class Input:
    data_model: str
    groups: list[Group]
    """Parents before their children."""


def require_positioned_io() -> None:
    """Many threads read and write one file at once, each at its own place, with calls that Windows lacks."""
    if not (hasattr(os, "preadv") and hasattr(os, "pwrite")):
        raise RemapError(
            "remapgpu's file commands need Linux or macOS. On Windows, run them in WSL, or use "
            "xr.open_dataset(path).remap.to_grid().to_netcdf(output)."
        )


@contextmanager
def open_input(path: Path) -> Iterator[Input]:
    require_positioned_io()
    with path.open("rb", buffering=0) as raw:
        if raw.read(3) == b"CDF":
            yield _classic(path, raw.fileno())
        elif climacore.is_checkpoint(path):
            yield from _open_checkpoint(path)
        else:
            yield from _open_hdf5(path, raw.fileno())


def _classic(path: Path, descriptor: int) -> Input:
    with _library_file(path) as file, LIBRARY_LOCK:
        data_model, (root,) = file.data_model, _groups(file, {})
    for name, extent in classic.extents(descriptor, root).items():
        root.variables[name] = replace(root.variables[name], read=extent.read)
    return Input(data_model, [root])


def _open_hdf5(path: Path, descriptor: int) -> Iterator[Input]:
    from remapgpu.formats.netcdf import hdf5

    survey = hdf5.survey(path, descriptor)
    with _library_file(path) as file:
        with LIBRARY_LOCK:
            opened = Input(file.data_model, list(_groups(file, survey.unreadable)))
        for group in opened.groups:
            _mark_strings(group.attrs, survey.strings.get(group.path, []))
            for name, variable in group.variables.items():
                _mark_strings(variable.attrs, survey.strings.get(posixpath.join(group.path, name), []))
                place = survey.places.get(posixpath.join(group.path, name))
                # A variable may be shorter than its unlimited axis, and the library then fills in the rest.
                if place is not None and place.shape == variable.shape:
                    group.variables[name] = replace(variable, read=place.read)
        yield opened


def _mark_strings(attrs: dict[str, Any], names: list[str]) -> None:
    attrs |= {name: String(attrs[name]) for name in names if isinstance(attrs.get(name), str)}


def _open_checkpoint(path: Path) -> Iterator[Input]:
    with climacore.ClimaCoreBackend().open_dataset(path) as dataset:
        variables, attrs = upstream.encode_dataset_coordinates(dataset)
        stored = {str(name): from_variable(each) for name, each in variables.items()}
        sizes = {str(dim): size for dim, size in dataset.sizes.items()}
        yield Input("NETCDF4", [Group("/", sizes, set(), attrs, stored)])


def from_variable(variable: xr.Variable) -> Stored:
    """netCDF has no booleans and no text of fixed width. xarray's mark brings the booleans back."""
    if variable.dtype.kind in "mM" or (variable.dtype == object and hasattr(next(variable.values.flat, 0), "calendar")):
        variable = upstream.encode_cf_variable(
            xr.Variable(variable.dims, variable.data, variable.attrs, {"dtype": "f8"})
        )
    dtype = np.dtype({"b": np.int8, "U": object}.get(variable.dtype.kind, variable.dtype))
    attrs = variable.attrs | ({"dtype": "bool"} if variable.dtype == bool else {})

    def read(slab: Slab) -> np.ndarray:
        return variable[slab].values.astype(dtype, copy=False)

    return Stored(tuple(map(str, variable.dims)), variable.shape, dtype, attrs, read)


@contextmanager
def _library_file(path: Path) -> Iterator[netCDF4.Dataset]:
    with ExitStack() as stack:
        try:
            file = stack.enter_context(opening.reading(path))
        except OSError as error:
            raise RemapError(f"The file is damaged, or is not netCDF ({error.strerror}). Copy it again.") from None
        file.set_auto_maskandscale(False)
        file.set_auto_chartostring(False)
        yield file


def _groups(node: netCDF4.Dataset, unreadable: dict[str, str], parent: Group | None = None) -> Iterator[Group]:
    """A group and its descendants. `unreadable` gives the cause for each variable that the library can't read."""
    # The library finds the length of an unlimited axis by visiting every variable, so each axis is asked only once.
    dims = {name: len(dim) for name, dim in node.dimensions.items()}
    unlimited = {name for name, dim in node.dimensions.items() if dim.isunlimited()}
    group = Group(node.path, dims, unlimited, _attributes(node), variables={}, parent=parent)
    for name, variable in node.variables.items():
        shape = tuple(
            next(each.dims[dim] for each in group.lineage() if dim in each.dims) for dim in variable.dimensions
        )
        if cause := unreadable.get(posixpath.join(node.path, name)):
            refuse = partial(_refuse, name, cause)
            group.variables[name] = Stored(variable.dimensions, shape, np.dtype("f4"), attrs={}, read=refuse)
        else:
            group.variables[name] = _stored(variable, shape)
    yield group
    for child in node.groups.values():
        yield from _groups(child, unreadable, group)


def _refuse(name: str, cause: str, slab: Slab) -> np.ndarray:
    raise RemapError(f"The variable {name!r} can't be read: {cause}. Leave it out with --exclude.")


def _stored(variable: netCDF4.Variable, shape: tuple[int, ...]) -> Stored:
    ragged, chunks = isinstance(variable.datatype, netCDF4.VLType), variable.chunking()
    dtype = np.dtype(object) if ragged else variable.dtype.newbyteorder("=")
    return Stored(
        variable.dimensions,
        shape,
        dtype,
        _attributes(variable),
        read=partial(_read_through_library, variable, dtype),
        filters=_filters(dict(variable.filters() or {})),
        chunks=tuple(chunks) if isinstance(chunks, list) else None,
        user_type=None if variable.dtype is str or isinstance(variable.datatype, np.dtype) else variable.datatype,
    )


def _read_through_library(variable: netCDF4.Variable, dtype: np.dtype, slab: Slab) -> np.ndarray:
    values = np.empty(shape_of(slab), dtype)
    with LIBRARY_LOCK:
        try:
            # Slabs follow the chunks, so the cache would only hold on to megabytes of every variable.
            if values.nbytes > 1 << 16 and variable.get_var_chunk_cache()[0] > 1:
                variable.set_var_chunk_cache(1)
            values[slab and ...] = variable[slab or ...]
        except RuntimeError as error:
            cause = "the file is damaged" if "HDF error" in str(error) else "the netCDF library can't decode it"
            _refuse(variable.name, f"{cause} ({error})", slab)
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


def lazy_variable(stored: Stored) -> xr.Variable:
    """A variable that is read whole, and only once, if any of its values are asked for."""

    @cache
    def whole() -> np.ndarray:
        assert stored.read is not None
        return stored.read(tuple(slice(0, length) for length in stored.shape))

    array = upstream.lazy_array(stored.shape, stored.dtype, lambda index: np.asarray(whole()[index]))
    return upstream.new_variable(stored.dims, array, stored.attrs, {})
