"""HDF5 locks every file that it opens, and gives up where it can't, as on some Lustre and NFS mounts."""

import os
import sys
from pathlib import Path


def are_unsupported(path: Path) -> bool:
    """True if the file system of this file or folder has no `flock`. A lock that someone holds shows that it has."""
    if sys.platform == "win32":
        return False
    import fcntl

    descriptor = os.open(path, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return not isinstance(error, BlockingIOError)
    finally:
        os.close(descriptor)
    return False
