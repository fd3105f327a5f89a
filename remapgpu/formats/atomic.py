"""Write a file under a hidden name, and give it its own only when it is whole."""

import errno
import os
import re
import secrets
import shutil
import socket
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import xxhash

from remapgpu.errors import RemapError

_PARTIAL_NAME = re.compile(r"\.remapgpu-(?P<output>\w{16})-(?P<host>\w{16})-(?P<process>\d{1,9})-\w+\.part")
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_TRIAL_BYTES = 4 << 20


def destination(output: Path) -> Path:
    """The file that is really written for `output`, which may be a symbolic link or lie behind one."""
    try:
        output.stat()
    except OSError as error:
        if error.errno == errno.ELOOP:
            raise RemapError(f"The output {output} is behind a loop of symbolic links. Mend the links.") from None
    return Path(os.path.realpath(output))


def require_absent(output: Path) -> None:
    if os.path.lexists(output):
        raise RemapError(f"The output {output} exists. Pass --overwrite to replace it.")


@contextmanager
def whole_or_nothing(output: Path, overwrite: bool) -> Iterator[Path]:
    """A new, empty file beside `output`, which takes its place if the block ends well.

    A file that is replaced hands on its mode and its group, and a symbolic link keeps pointing to the result.
    """
    final = destination(output)
    final.parent.mkdir(parents=True, exist_ok=True)
    owner = f"{_digest(final.name)}-{_digest(socket.gethostname())}-{os.getpid()}-{secrets.token_hex(4)}"
    partial = final.with_name(f".remapgpu-{owner}.part")
    try:
        # The successor of a private file is private from the start.
        partial.touch(stat.S_IMODE(final.stat().st_mode) | 0o600 if final.exists() else 0o666, exist_ok=False)
        with _naming_a_full_disk(partial, output):
            yield partial
        if not overwrite:
            require_absent(output)
        _copy_permissions(final, partial)
        partial.replace(final)
    finally:
        _discard(partial)


@contextmanager
def _naming_a_full_disk(partial: Path, output: Path) -> Iterator[None]:
    """netCDF reports a full disk or quota as "HDF error" or "Permission denied". A write of our own gets the cause."""
    try:
        yield
    except (OSError, RuntimeError) as error:
        cause = getattr(error, "errno", None)
        if cause not in _NO_ROOM:
            cause = _errno_of_a_trial_write(partial)
        if cause in _NO_ROOM:
            raise OSError(cause, os.strerror(cause), str(output)) from error
        if "HDF error" in str(error):
            # Another writer that failed has removed its file, so by now there may be room again.
            raise RemapError(
                f"The netCDF library failed to write {output}. The usual cause is a full disk or quota."
            ) from error
        raise


def _errno_of_a_trial_write(path: Path) -> int | None:
    try:
        with path.open("ab") as file:
            file.write(os.urandom(_TRIAL_BYTES))
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        return error.errno
    return None


def _copy_permissions(old: Path, new: Path) -> None:
    """There may be no old file, only a member of its group may choose that group, and not every disk has modes."""
    with suppress(OSError, AttributeError):
        os.chown(new, -1, old.stat().st_gid)
    with suppress(OSError):
        shutil.copymode(old, new)


def _discard(partial: Path) -> None:
    # HDF5 keeps hold of a file that it failed to close, and the space would stay taken.
    with suppress(OSError):
        os.truncate(partial, 0)
    partial.unlink(missing_ok=True)


def clear_leftovers(outputs: Iterable[Path]) -> None:
    """Remove what killed runs left of these outputs. Those of other outputs may belong to a job on another node."""
    by_folder: dict[Path, set[str]] = {}
    for final in map(destination, outputs):
        by_folder.setdefault(final.parent, set()).add(_digest(final.name))
    for folder, ours in by_folder.items():
        for path in folder.glob(".remapgpu-*.part"):
            if (match := _PARTIAL_NAME.fullmatch(path.name)) and match["output"] in ours and not _is_running(match):
                path.unlink(missing_ok=True)


def _is_running(owner: re.Match[str]) -> bool:
    process = int(owner["process"])
    # In containers every run may get the same process id.
    return owner["host"] == _digest(socket.gethostname()) and process != os.getpid() and psutil.pid_exists(process)


def _digest(name: str) -> str:
    return xxhash.xxh3_64_hexdigest(os.fsencode(name))
