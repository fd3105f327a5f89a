"""Tell a Zarr store from any other folder."""

import os
from pathlib import Path

from remapgpu.runtime.cache import token

SUFFIX = ".zarr"

_GROUP_FILES = (".zgroup", "zarr.json")
_NODE_FILES = (*_GROUP_FILES, ".zarray")
_OWN_FILES = (*_GROUP_FILES, ".zattrs", ".zmetadata", ".DS_Store")


def is_store(path: Path) -> bool:
    return any(os.path.isfile(path / name) for name in _GROUP_FILES)  # noqa: PTH113 (it never raises)


def foreign_entry(folder: Path) -> Path | None:
    """Something in the folder that is no part of a store, and would be lost with it. None if there is nothing."""
    for entry in sorted(folder.iterdir()):
        is_part = entry.name in _OWN_FILES or (entry.is_dir() and any((entry / name).is_file() for name in _NODE_FILES))
        if not (is_part and is_store(folder)):
            return entry
        if (entry / ".zgroup").is_file() and (inner := foreign_entry(entry)):
            return inner
    return None


def identity(store: Path) -> dict[str, int | str]:
    """What changes when the store does, and stays when it is moved."""
    files = {str(path.relative_to(store)): path.stat() for path in sorted(store.rglob("*")) if path.is_file()}
    return {
        "bytes": sum(status.st_size for status in files.values()),
        "files": token([(name, status.st_size, status.st_mtime_ns) for name, status in files.items()]),
    }
