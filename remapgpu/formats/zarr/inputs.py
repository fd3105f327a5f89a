"""Open a Zarr store as groups of raw variables, in the types that netCDF has."""

import json
import posixpath
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from remapgpu.errors import RemapError
from remapgpu.formats.netcdf.inputs import Input, from_variable, open_input
from remapgpu.formats.netcdf.model import Group, Slab, Stored
from remapgpu.formats.packing import FILL_KEYS, has_foreign_fill
from remapgpu.formats.zarr import folders, seals
from remapgpu.runtime import upstream

# `open_groups` takes no notice of decode_cf=False for a store.
_DECODERS = ("mask_and_scale", "decode_times", "decode_timedelta", "concat_characters", "decode_coords")
_UNDECODED: dict[str, Any] = dict.fromkeys(_DECODERS, False)


def open_file_or_store(path: Path) -> AbstractContextManager[Input]:
    return open_store(path) if folders.is_store(path) else open_input(path)


@contextmanager
def open_store(path: Path, consolidated: bool | None = None) -> Iterator[Input]:
    # Given a name, zarr would take some, such as those with "::" in them, for addresses.
    from zarr.storage import LocalStore

    files: Any = LocalStore(path.absolute(), read_only=True)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Failed to open Zarr store with consolidated metadata")
            datasets = xr.open_groups(
                files, engine="zarr", consolidated=consolidated, create_default_indexes=False, **_UNDECODED
            )
    except (KeyError, ValueError, TypeError) as error:
        raise RemapError(f"The Zarr store is damaged, or doesn't name its axes as xarray does ({error}).") from None
    groups: dict[str, Group] = {}
    for name, dataset in sorted(datasets.items()):
        parent = groups.get(posixpath.dirname(name))
        variables = {
            str(key): _stored(path / name.strip("/") / str(key), each) for key, each in dataset.variables.items()
        }
        sizes = {dim: size for each in variables.values() for dim, size in zip(each.dims, each.shape, strict=True)}
        inherited = {item for each in (parent.lineage() if parent else ()) for item in each.dims.items()}
        dims = {dim: size for dim, size in sizes.items() if (dim, size) not in inherited}
        groups[name] = Group(name, dims, {"time"} & dims.keys(), _attributes(dataset.attrs), variables, parent)
    yield Input("NETCDF4", list(groups.values()))


def _stored(folder: Path, variable: xr.Variable) -> Stored:
    _require_as_listed(folder, variable.shape)
    chunks, is_compressed = variable.encoding["chunks"], bool(variable.encoding["compressors"])

    @cache
    def missing_chunk() -> str | None:
        return seals.missing_chunk(folder, variable.shape, chunks) if seals.is_sealed(folder) else None

    stored = from_variable(_in_netcdf_type(variable))
    attrs = _attributes(stored.attrs)
    if stored.dtype.kind in "iuf" and not has_foreign_fill(attrs, stored.dtype):
        # JSON has lost their type, and 1e20 isn't the same number in single precision.
        typed = (key for key in (*FILL_KEYS, "flag_values", "flag_masks") if key in attrs)
        attrs |= {key: attrs[key].astype(stored.dtype) for key in typed if hasattr(attrs[key], "astype")}
    is_regular = len(chunks) == len(stored.shape) and all(isinstance(length, int) for length in chunks)
    can_deflate = is_compressed and stored.dims and stored.dtype != object
    return replace(
        stored,
        dtype=stored.dtype.newbyteorder("="),
        attrs=attrs,
        read=partial(_read, folder.name, stored, missing_chunk),
        chunks=tuple(chunks) if chunks and is_regular else None,
        filters={"compression": "zlib", "complevel": 1, "shuffle": True} if can_deflate else {},
    )


def _require_as_listed(folder: Path, shape: tuple[int, ...]) -> None:
    """The consolidated metadata is only a copy, and a program that appends times needn't renew it."""
    import zarr

    try:
        actual = zarr.open_array(zarr.storage.LocalStore(folder, read_only=True), mode="r").shape
    except (FileNotFoundError, ValueError):
        raise RemapError(f"The store is damaged: it has lost the array {folder.name!r}, or its metadata.") from None
    if actual != shape:
        raise RemapError(
            f"The store's consolidated metadata is out of date: {folder.name!r} has the shape {actual}, not {shape}. "
            "Renew it with zarr.consolidate_metadata."
        )


def _in_netcdf_type(variable: xr.Variable) -> xr.Variable:
    kind, size = variable.dtype.kind, variable.dtype.itemsize
    if kind == "S" and size > 1:
        characters = np.ascontiguousarray(variable.values).view("S1").reshape(*variable.shape, size)
        return xr.Variable((*variable.dims, f"string{size}"), characters, variable.attrs)
    if kind == "T":
        return xr.Variable(variable.dims, variable.values.astype(object), variable.attrs)
    if kind in "Mm":
        attrs = {key: value for key, value in variable.attrs.items() if key not in FILL_KEYS}
        return upstream.encode_cf_variable(xr.Variable(variable.dims, variable.values, attrs))
    if kind == "f" and size == 2:
        widened = upstream.lazy_array(variable.shape, np.dtype("f4"), lambda index: variable[index].values.astype("f4"))
        return upstream.new_variable(variable.dims, widened, variable.attrs, {})
    return variable


def _read(name: str, stored: Stored, missing_chunk: Callable[[], str | None], slab: Slab) -> np.ndarray:
    assert stored.read is not None
    if absent := missing_chunk():
        raise RemapError(f"The store is damaged: it has lost the chunk {name}/{absent}. Restore it, or exclude {name}.")
    try:
        return stored.read(slab).astype(stored.dtype.newbyteorder("="), copy=False)
    except (RuntimeError, ValueError) as error:
        raise RemapError(f"The store is damaged: a chunk of {name!r} can't be decoded ({error}).") from None


def _attributes(attrs: dict[Any, Any]) -> dict[str, Any]:
    return {key: _attribute(value) for key, value in attrs.items()}


def _attribute(value: Any) -> Any:
    """netCDF's attributes are text or numbers. Anything else stays JSON."""
    if isinstance(value, str | bytes | np.generic):
        return value
    items = value if isinstance(value, list) else [value]
    if items and all(isinstance(each, str) for each in items):
        return value
    if all(isinstance(each, int | float) for each in items) and (numbers := np.array(value)).dtype != object:
        is_small = numbers.dtype.kind in "bi" and (numbers.astype(np.int32) == numbers).all()
        return (numbers.astype(np.int32) if is_small else numbers)[()]
    return json.dumps(value)
