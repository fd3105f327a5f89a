"""Refuse a netCDF-3 file that was cut short. The library reads past its end and returns stale numbers."""

import math
import os
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import Any, BinaryIO

from remapgpu.errors import RemapError

_TYPE_SIZES = {1: 1, 2: 1, 3: 2, 4: 4, 5: 4, 6: 8, 7: 1, 8: 2, 9: 4, 10: 8, 11: 8}


def check_sources(encodings: Iterable[dict[Any, Any]]) -> None:
    """Check the files that xarray says these objects came from. One that has since gone was read while whole."""
    for source in {encoding.get("source") for encoding in encodings}:
        if isinstance(source, str) and os.path.isfile(source):  # noqa: PTH113 (Path raises on long URLs)
            check_file(Path(source))


def check_graphs(arrays: Iterable[Any]) -> None:
    """Check every file that these Dask arrays read. After `open_mfdataset`, the encodings name only the first."""
    # Dask keeps the object that it slices under a key of its own, which is also the name of its layer.
    readers = {
        name: layer for array in arrays for name, layer in array.dask.layers.items() if name.startswith("original-")
    }
    check_sources({"source": source} for source in {_file_behind(layer.get(name)) for name, layer in readers.items()})


def _file_behind(reader: Any) -> str | None:
    """xarray has no public way to ask. Its lazy wrappers each hold an `array`, and the last holds the open file."""
    while (inner := getattr(reader, "array", None)) is not None:
        reader = inner
    return getattr(getattr(reader, "datastore", None), "_filename", None)


def check_file(path: Path) -> None:
    status = path.stat()
    needed = _implied_size(path, status.st_size, status.st_mtime_ns)
    if needed is None or status.st_size < needed:
        header = "ends within its header" if needed is None else f"its header implies {needed:,}"
        raise RemapError(
            f"{path} is truncated: it has {status.st_size:,} bytes, and {header}. "
            "Copy it again, or wait until the model has finished writing it."
        )


@lru_cache(maxsize=4096)
def _implied_size(path: Path, size: int, modified: int) -> int | None:
    """The end of the last value, or None if the header has no end. The size and the time are here to key the cache."""
    with path.open("rb") as file:
        magic = file.read(4)
        if magic not in (b"CDF\x01", b"CDF\x02", b"CDF\x05"):
            return 0
        header = Header(file, version=magic[3])
        try:
            return header.end_of_data()
        except EOFError:
            return None


class Header:
    """Reads a netCDF-3 header, from just after its first four bytes."""

    def __init__(self, file: BinaryIO, version: int) -> None:
        self.file = file
        self.count_bytes, self.offset_bytes = (8 if version == 5 else 4), (4 if version == 1 else 8)

    def layout(self) -> tuple[int, list[tuple[int, int, bool]]]:
        """The number of records, and each variable's start, size (of one record) and whether it is in records."""
        records = self._count()
        lengths = [self._count() for _ in self._named_items()]
        self._skip_attributes()
        variables = []
        for _ in self._named_items():
            shape = [lengths[self._count()] for _ in range(self._count())]
            self._skip_attributes()
            size = _TYPE_SIZES[self._number(4)] * math.prod(length or 1 for length in shape)
            self._count()  # The stored size, which overflows for large variables.
            variables.append((self._number(self.offset_bytes), size, shape[:1] == [0]))
        # A file that was written as a stream doesn't say how many records it has.
        return 0 if records == 256**self.count_bytes - 1 else records, variables

    def end_of_data(self) -> int:
        records, variables = self.layout()
        ends = [0, *(start + size for start, size, in_records in variables if not in_records)]
        record_variables = [(start, size) for start, size, in_records in variables if in_records]
        # Records are padded to four bytes, unless there is only one variable in them.
        record = sum(size if len(record_variables) == 1 else size + -size % 4 for _, size in record_variables)
        return max(ends + [start + (records - 1) * record + size for start, size in record_variables if records])

    def _number(self, size: int) -> int:
        data = self.file.read(size)
        if len(data) < size:
            raise EOFError
        return int.from_bytes(data)

    def _count(self) -> int:
        return self._number(self.count_bytes)

    def _skip(self, size: int) -> None:
        self.file.seek(size + -size % 4, os.SEEK_CUR)

    def _named_items(self) -> Iterable[None]:
        self._number(4)
        for _ in range(self._count()):
            self._skip(self._count())
            yield None

    def _skip_attributes(self) -> None:
        for _ in self._named_items():
            self._skip(_TYPE_SIZES[self._number(4)] * self._count())
