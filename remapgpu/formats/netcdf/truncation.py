"""Refuse a netCDF-3 file that was cut short. The library reads past its end and returns stale numbers."""

import os
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

from remapgpu.errors import RemapError
from remapgpu.formats.netcdf.header import DamagedHeaderError, read_header


def check_paths(paths: Iterable[str | None]) -> None:
    """Check the files that some data came from. URLs are passed over, and so is a file that has since gone."""
    for path in {each for each in paths if isinstance(each, str)}:
        if os.path.isfile(path):  # noqa: PTH113 (Path raises on long URLs)
            check_file(Path(path))


def check_file(path: Path) -> None:
    status = path.stat()
    if fault := _fault(path, status.st_size, status.st_mtime_ns):
        raise RemapError(f"{path} is {fault}. Copy it again, or wait until the model has finished writing it.")


@lru_cache(maxsize=4096)
def _fault(path: Path, size: int, modified: int) -> str | None:
    """What is wrong with the file, if anything. The time of its last change is here to key the cache."""
    try:
        with path.open("rb") as file:
            header = read_header(file)
    except EOFError:
        return f"truncated: it has {size:,} bytes, and ends within its header"
    except DamagedHeaderError:
        return "damaged: its header names a type or an axis that doesn't exist"
    if header is not None and size < (needed := header.end_of_data(size)):
        return f"truncated: it has {size:,} bytes, and its header implies {needed:,}"
    return None
