"""Refuse what can't fit. Linux grants a huge allocation and kills the process later, with no message."""

from functools import cache

import psutil

from remapgpu.errors import TooLargeError


@cache
def total_bytes() -> int:
    return psutil.virtual_memory().total


def require(needed: float, what: str, cure: str) -> None:
    if needed > total_bytes():
        raise TooLargeError(
            f"{what} is too large: it needs {needed / 1e9:,.1f} GB of memory, "
            f"and this machine has {total_bytes() / 1e9:,.1f} GB. {cure}"
        )
