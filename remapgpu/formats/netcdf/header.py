"""Read the header of a netCDF-3 file, for the one thing that the library doesn't tell: where the values lie."""

import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO, NamedTuple

MAGIC_NUMBERS = (b"CDF\x01", b"CDF\x02", b"CDF\x05")
_TYPE_SIZES = {1: 1, 2: 1, 3: 2, 4: 4, 5: 4, 6: 8, 7: 1, 8: 2, 9: 4, 10: 8, 11: 8}


class DamagedHeaderError(Exception):
    """The header holds a type or an axis that doesn't exist."""


class Placement(NamedTuple):
    """Where one variable lies. If it is stored in records, this describes its part of the first record."""

    start: int
    nbytes: int
    in_records: bool


@dataclass(frozen=True)
class Header:
    placements: list[Placement]
    stated_records: int | None
    """None if the file was written as a stream. Such a file has a marker in place of the count."""
    count_bytes: int
    """The width of the count of records, which follows the magic number."""

    def records(self, file_size: int) -> int:
        """The number of records. That of a stream is the number that the file's length reaches into."""
        if self.stated_records is not None:
            return self.stated_records
        first = min((each.start for each in self.placements if each.in_records), default=file_size)
        return max(-((first - file_size) // max(self._record_bytes(), 1)), 0)

    def end_of_data(self, file_size: int) -> int:
        """The least size that the file has if it is whole."""
        records = self.records(file_size)
        last_record = (records - 1) * self._record_bytes()
        ends = [each.start + each.nbytes for each in self.placements if not each.in_records]
        ends += [last_record + each.start + each.nbytes for each in self.placements if each.in_records and records]
        return max(ends, default=0)

    def _record_bytes(self) -> int:
        sizes = [each.nbytes for each in self.placements if each.in_records]
        # Each variable is padded to four bytes, unless it is the only one in the records.
        return sizes[0] if len(sizes) == 1 else sum(size + -size % 4 for size in sizes)


def read_header(file: BinaryIO) -> Header | None:
    """The header, or None if this is no netCDF-3 file. Raises EOFError if the file ends within its header."""
    file.seek(0)
    magic = file.read(4)
    return _Parser(file, version=magic[3]).header() if magic in MAGIC_NUMBERS else None


class _Parser:
    def __init__(self, file: BinaryIO, version: int) -> None:
        self._file, self._size = file, os.fstat(file.fileno()).st_size
        self._count_bytes = 8 if version == 5 else 4
        self._offset_bytes = 4 if version == 1 else 8

    def header(self) -> Header:
        records = self._count()
        lengths = [self._count() for _ in self._named_items()]
        try:
            self._skip_attributes()
            placements = [self._placement(lengths) for _ in self._named_items()]
        except LookupError:
            raise DamagedHeaderError from None
        is_stream = records == 256**self._count_bytes - 1
        return Header(placements, None if is_stream else records, self._count_bytes)

    def _placement(self, lengths: list[int]) -> Placement:
        # The unlimited axis is the one whose length is given as 0.
        shape = [lengths[self._count()] for _ in range(self._count())]
        self._skip_attributes()
        nbytes = _TYPE_SIZES[self._number(4)] * math.prod(length or 1 for length in shape)
        self._count()  # The size as it is stored, which overflows for large variables.
        return Placement(self._number(self._offset_bytes), nbytes, in_records=shape[:1] == [0])

    def _number(self, size: int) -> int:
        data = self._file.read(size)
        if len(data) < size:
            raise EOFError
        return int.from_bytes(data)

    def _count(self) -> int:
        return self._number(self._count_bytes)

    def _skip(self, size: int) -> None:
        if size > self._size:
            raise EOFError
        self._file.seek(size + -size % 4, os.SEEK_CUR)

    def _named_items(self) -> Iterator[None]:
        """Step through a list of axes, attributes or variables, stopping after the name of each."""
        self._number(4)
        for _ in range(self._count()):
            self._skip(self._count())
            yield None

    def _skip_attributes(self) -> None:
        for _ in self._named_items():
            self._skip(_TYPE_SIZES[self._number(4)] * self._count())
