"""Refuse what can't fit. Linux grants a huge allocation and kills the process later, with no message."""

import sys
from contextlib import suppress
from functools import cache

import psutil

from remapgpu.errors import TooLargeError


def total_bytes() -> int:
    """The machine's memory or, in a task on a Dask worker, that worker's limit."""
    return _worker_limit() or _machine_bytes()


def _worker_limit() -> int | None:
    # A worker has loaded the module, and nothing else should pay for loading it.
    if get_worker := getattr(sys.modules.get("distributed"), "get_worker", None):
        with suppress(ValueError):
            return get_worker().memory_manager.memory_limit
    return None


@cache
def _machine_bytes() -> int:
    return psutil.virtual_memory().total


def require(needed: float, what: str, cure: str) -> None:
    if needed > (total := total_bytes()):
        holder = "this Dask worker is limited to" if _worker_limit() else "this machine has"
        raise TooLargeError(
            f"{what} is too large: it needs {needed / 1e9:,.1f} GB of memory, "
            f"and {holder} {total / 1e9:,.1f} GB. {cure}"
        )
