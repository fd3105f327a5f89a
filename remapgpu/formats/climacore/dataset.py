"""Assemble a checkpoint's Dataset. Only the description of its grids is read at once."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import xarray as xr
from xarray.backends import CachingFileManager

from remapgpu.errors import RemapError
from remapgpu.formats import opening
from remapgpu.formats.climacore import vectors
from remapgpu.formats.climacore.arrays import FieldArray, lazy_variable
from remapgpu.formats.climacore.backend import VERSION_ATTRIBUTE
from remapgpu.formats.climacore.eltypes import Part, parts_of
from remapgpu.formats.climacore.records import Record, plain
from remapgpu.formats.climacore.spaces import Space, Spaces
from remapgpu.runtime.upstream.locks import LIBRARY_LOCK

# A checkpoint records no units, but these are the CliMA models' names for velocities.
_VELOCITY = re.compile(r"[ᶜᶠ]?[uvw][ₕᵥ₃³]?")


def open_checkpoint(path: Path, dropped: list[str], raw_components: bool) -> xr.Dataset:
    manager = CachingFileManager(opening.hdf5_file, path, mode="r", lock=LIBRARY_LOCK)
    try:
        with LIBRARY_LOCK, manager.acquire_context() as file:
            dataset = _assemble(manager, file, dropped, raw_components)
    except RemapError as error:
        raise RemapError(f"Can't read {path}: {error}") from None
    except (OSError, KeyError, RuntimeError) as error:
        # HDF5's own complaints about a file's bytes have no errno.
        if getattr(error, "errno", None):
            raise
        raise RemapError(f"Can't read {path}: {_fault(path, error)}") from error
    dataset.set_close(manager.close)
    return dataset


def _fault(path: Path, error: Exception) -> str:
    with LIBRARY_LOCK:
        is_hdf5 = h5py.is_hdf5(path)
    if not is_hdf5:
        return "it isn't an HDF5 file, so it is no ClimaCore checkpoint."
    state = "truncated" if "truncated" in str(error) else "damaged"
    return f"the file is {state}. Copy it again, or wait until it has been written. HDF5 says: {error}"


def _assemble(manager: CachingFileManager, file: Any, dropped: list[str], raw_components: bool) -> xr.Dataset:
    attrs = _attributes(file)
    reader, spaces = Spaces(manager), {}
    variables: dict[str, xr.Variable] = {}
    for name, field in _fields(file):
        if _is_among(name, dropped):
            continue
        try:
            spaces[name] = reader.of(field)
            variables |= dict(_variables(manager, name, field, spaces[name], raw_components))
        except RemapError as error:
            raise RemapError(
                f"{error} ClimaCore {attrs['climacore_version']!r:.40} wrote it. "
                f"To read the other fields, pass drop_variables={name!r:.200}."
            ) from None
    coordinates = _coordinates(spaces)
    kept = {name: each for name, each in variables.items() if not _is_among(name, dropped)}
    # A field may be called as a coordinate or an axis is.
    taken = {*coordinates, *(dim for each in coordinates.values() for dim in each.dims)}
    kept = {f"fields.{name}" if name in taken else name: each for name, each in kept.items()}
    return xr.Dataset(kept, {name: each for name, each in coordinates.items() if name not in dropped}, attrs)


def _is_among(name: str, paths: list[str]) -> bool:
    return any(name == path or name.startswith(f"{path}.") for path in paths)


def _attributes(file: Any) -> dict[str, Any]:
    """The root's numbers and text. The version is renamed, or a converted file would pass for a checkpoint."""
    attrs = {key: plain(value) for key, value in file.attrs.items()}
    if VERSION_ATTRIBUTE not in attrs:
        raise RemapError(f"it has no attribute {VERSION_ATTRIBUTE!r}, so it is no checkpoint. Use another engine.")
    version = str(attrs.pop(VERSION_ATTRIBUTE))
    if "spaces" in file and "grids" not in file:
        raise RemapError(
            f"ClimaCore {version!r:.40} wrote it in the layout from before 0.11, which has spaces in place of grids. "
            "Read it and write it again with a later ClimaCore."
        )
    usable = {key: value for key, value in attrs.items() if np.asarray(value).dtype.kind in "fiuU"}
    return usable | {"climacore_version": version}


def _fields(file: Any) -> list[tuple[str, Record]]:
    """Each field with its dotted path, but for the terrain, which belongs to a grid."""
    paths: list[str] = []
    if "fields" in file:
        file["fields"].visit(paths.append)
    nodes = {path: file["fields"][path] for path in paths if not path.startswith("_z_surface/")}
    found = [(path.replace("/", "."), Record(node)) for path, node in nodes.items() if isinstance(node, h5py.Dataset)]
    if not found:
        raise RemapError("it holds no fields. Write them with InputOutput.write!.")
    return found


def _parts(field: Record) -> list[Part]:
    # The attribute was renamed in 0.14.27.
    eltype = field.text("value_type" if "value_type" in field else "field_eltype")
    try:
        parts = parts_of(eltype)
    except RemapError as error:
        raise field.error(f"can't be read: {error}.") from None
    stored = field.node.dtype.newbyteorder("=")
    for part in parts:
        if part.dtype != stored and (part.dtype, stored) != (bool, np.uint8):
            raise field.error(f"packs {part.dtype} values into an array of {stored}, which isn't supported.")
    return parts


def _variables(
    manager: CachingFileManager, name: str, field: Record, space: Space, raw_components: bool
) -> Iterator[tuple[str, xr.Variable]]:
    parts = _parts(field)
    stored = FieldArray.checked(manager, field, space.sizes, sum(part.size for part in parts))
    active, first = space.horizontal.active if space.horizontal else None, 0
    for part in parts:
        path = ".".join((name, *part.path))
        converted = any(axis.basis != "local" for axis in part.axes)
        local = vectors.local_components(stored, first, part, space) if converted else {}
        raw = vectors.stored_components(stored, first, part) if raw_components or not converted else {}
        is_velocity = len(part.axes) == 1 and _VELOCITY.fullmatch(path.rpartition(".")[2])
        for suffix, blocks in (local | raw).items():
            attrs = {"units": "m s-1"} if is_velocity and (suffix in local or not converted) else {}
            variable = lazy_variable(blocks, space.sizes, part.dtype, attrs, active)
            yield f"{path}.{suffix}" if suffix else path, variable
        first += part.size


def _coordinates(spaces: dict[str, Space]) -> dict[str, xr.Variable]:
    horizontal = _the_one({name: space.horizontal for name, space in spaces.items()}, "horizontal grids")
    layered = {name: space for name, space in spaces.items() if space.has_level_axis}
    levels = _the_one({name: space.levels for name, space in layered.items()}, "levels")
    coordinates = horizontal.coordinates() if horizontal else {}
    if levels:
        extruded = any(space.horizontal for space in layered.values())
        coordinates |= levels.coordinates(horizontal.sizes if extruded else {})
    return coordinates


def _the_one(grids: dict[str, Any], what: str) -> Any:
    """The grid that all the fields with one share, if there is any."""
    names = list({grid.token: name for name, grid in grids.items() if grid}.values())
    if len(names) > 1:
        raise RemapError(
            f"the fields {names[0]!r:.200} and {names[1]!r:.200} have different {what}, and a Dataset has room for "
            "one kind. Leave the fields of the others out with drop_variables=."
        )
    return grids[names[0]] if names else None
