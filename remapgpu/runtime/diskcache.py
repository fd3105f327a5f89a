"""Files that keep compiled code for the next process. Such a file is never a reason to fail.

Nodes and users share these folders, disks fill up, and a node that crashes leaves files empty or cut short. So each
file holds one piece of code with its checksum, and whatever can't be read or written is simply compiled again.
"""

import secrets
from contextlib import suppress
from pathlib import Path

import xxhash

_CHECKSUM_BYTES = 16


def load(path: Path) -> bytes | None:
    """What was saved at `path`, or None if the file is absent, unreadable or damaged."""
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    checksum, content = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
    return content if checksum == xxhash.xxh3_128_digest(content) else None


def save(path: Path, content: bytes) -> bool:
    """True if the content could be kept. The file's mode follows the umask, so that other users can read it."""
    partial = path.with_name(f".{secrets.token_hex(8)}.part")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.write_bytes(xxhash.xxh3_128_digest(content) + content)
        partial.replace(path)
    except OSError:
        with suppress(OSError):
            partial.unlink()
        return False
    return True
