"""The three netCDF-3 formats: where their values lie, what each can hold, and how to lay out a new file.

The header is written here because netCDF4 leaves define mode after every variable and attribute, and each time
the library moves all the data that follows the header.
"""

import math
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from remapgpu.formats.netcdf.extents import Extent, write_from
from remapgpu.formats.netcdf.header import read_header
from remapgpu.formats.netcdf.model import Group, Sinks, Stored

VERSIONS = {"NETCDF3_CLASSIC": 1, "NETCDF3_64BIT_OFFSET": 2, "NETCDF3_64BIT_DATA": 5}

_TYPES = ("i1", "S1", "i2", "i4", "f4", "f8", "u1", "u2", "u4", "i8", "u8")
_DIMENSIONS, _VARIABLES, _ATTRIBUTES = 10, 11, 12


def extents(descriptor: int, group: Group, starts: list[int] | None = None) -> dict[str, Extent]:
    """Where each variable lies. Without `starts`, they are read from the file's header."""
    if starts is None:
        with open(descriptor, "rb", closefd=False) as file:
            header = read_header(file)
        assert header is not None
        starts = [each.start for each in header.placements]
    record_bytes = _record_bytes(group)
    return {
        name: Extent(
            descriptor,
            start,
            variable.shape,
            variable.dtype.newbyteorder(">"),
            record_bytes=record_bytes if _in_records(variable, group) else None,
        )
        for (name, variable), start in zip(group.variables.items(), starts, strict=True)
    }


def obstacle(groups: list[Group], data_model: str) -> str | None:
    """Why a format other than NETCDF4 can't hold these groups, if it can't."""
    root, types = groups[0], _TYPES if data_model == "NETCDF3_64BIT_DATA" else _TYPES[:6]
    if len(groups) > 1:
        return "it has groups"
    if len(root.unlimited) > 1:
        return "it has more than one unlimited axis"
    for name, variable in root.variables.items():
        if variable.dtype.str[1:] not in types or variable.user_type is not None:
            return f"{name} is of type {'string' if variable.dtype == object else variable.dtype}"
        if root.unlimited & set(variable.dims[1:]):
            return f"the unlimited axis is not the first of {name}"
    attrs_by_owner = {"": root.attrs} | {name: each.attrs for name, each in root.variables.items()}
    for owner, attrs in attrs_by_owner.items():
        for name, value in attrs.items():
            if attribute_values(value, "i8" in types).dtype.str[1:] not in types:
                kind = np.asarray(value).dtype
                return (
                    f"the attribute {owner}:{name} is {'a list of strings' if kind.kind in 'US' else f'of type {kind}'}"
                )
    if data_model in ("NETCDF3_CLASSIC", "NETCDF3_64BIT_OFFSET"):
        version = VERSIONS[data_model]
        if max((_stored_bytes(each, root) for each in root.variables.values()), default=0) > (version << 31) - 4:
            return f"a variable is larger than {2 * version} GiB"
        if version == 1 and max(_Encoder(root, version).layout()[0], default=0) >= 1 << 31:
            return "a variable would start past 2 GiB"
    return None


@contextmanager
def create(path: Path, groups: list[Group], data_model: str) -> Iterator[Sinks]:
    root, encoder = groups[0], _Encoder(groups[0], VERSIONS[data_model])
    starts, size = encoder.layout()
    with path.open("r+b", buffering=0) as file:
        os.ftruncate(file.fileno(), size)
        write_from(file.fileno(), np.frombuffer(encoder.header(starts), np.uint8), 0)
        places = extents(file.fileno(), root, starts)
        for name, variable in root.variables.items():
            variable.copy_to(places[name].write)
        yield {(root.path, name): extent.write for name, extent in places.items()}


def _in_records(variable: Stored, group: Group) -> bool:
    return bool(variable.dims) and variable.dims[0] in group.unlimited


def _stored_bytes(variable: Stored, group: Group, padded: bool = True) -> int:
    """Of the whole variable, or of one record of it."""
    size = variable.dtype.itemsize * math.prod(variable.shape[_in_records(variable, group) :])
    return size + -size % 4 * padded


def _record_bytes(group: Group) -> int:
    variables = [variable for variable in group.variables.values() if _in_records(variable, group)]
    return sum(_stored_bytes(variable, group, padded=len(variables) > 1) for variable in variables)


def attribute_values(value: Any, has_int64: bool) -> np.ndarray:
    """An attribute as the classic formats store it. Python's integers are narrowed where they fit."""
    if isinstance(value, str | bytes):
        return np.frombuffer(value.encode() if isinstance(value, str) else value, "S1")
    values = np.ravel(value)
    narrow = values.dtype == np.int64 and not has_int64 and (values.astype("i4") == values).all()
    return values.astype("i4") if narrow else values


class _Encoder:
    def __init__(self, root: Group, version: int) -> None:
        self.root, self.version = root, version
        ids = {name: self._count(n) for n, name in enumerate(root.dims)}
        self._variables = {
            name: self._count(len(variable.dims))
            + b"".join(ids[dim] for dim in variable.dims)
            + self._attributes(variable.attrs)
            + self._type(variable.dtype)
            + self._count(_stored_bytes(variable, root))
            for name, variable in root.variables.items()
        }

    def layout(self) -> tuple[list[int], int]:
        """Where each variable starts, and the size of the file."""
        root = self.root
        end, starts = len(self.header([0] * len(root.variables))), {}
        size = end + _record_bytes(root) * sum(root.dims[dim] for dim in root.unlimited)
        for name, variable in sorted(root.variables.items(), key=lambda item: _in_records(item[1], root)):
            starts[name] = end
            end += _stored_bytes(variable, root)
            size += 0 if _in_records(variable, root) else _stored_bytes(variable, root)
        return [starts[name] for name in root.variables], size

    def header(self, starts: list[int]) -> bytes:
        root = self.root
        dims = {name: self._count(0 if name in root.unlimited else size) for name, size in root.dims.items()}
        variables = {
            name: described + start.to_bytes(4 if self.version == 1 else 8)
            for (name, described), start in zip(self._variables.items(), starts, strict=True)
        }
        return (
            b"CDF"
            + bytes([self.version])
            + self._count(sum(root.dims[dim] for dim in root.unlimited))
            + self._list(_DIMENSIONS, dims)
            + self._attributes(root.attrs)
            + self._list(_VARIABLES, variables)
        )

    def _count(self, count: int) -> bytes:
        return count.to_bytes(8 if self.version == 5 else 4)

    def _counted(self, count: int, data: bytes) -> bytes:
        return self._count(count) + data + bytes(-len(data) % 4)

    def _type(self, dtype: np.dtype) -> bytes:
        return (_TYPES.index(dtype.str[1:]) + 1).to_bytes(4)

    def _list(self, tag: int, items: Mapping[str, bytes]) -> bytes:
        named = (self._counted(len(name.encode()), name.encode()) + item for name, item in items.items())
        return (tag if items else 0).to_bytes(4) + self._count(len(items)) + b"".join(named)

    def _attributes(self, attrs: Mapping[str, Any]) -> bytes:
        items = {}
        for name, value in attrs.items():
            values = attribute_values(value, has_int64=self.version == 5)
            data = values.astype(values.dtype.newbyteorder(">")).tobytes()
            items[name] = self._type(values.dtype) + self._counted(values.size, data)
        return self._list(_ATTRIBUTES, items)
