"""Refuse what can't fit. Linux grants a huge allocation and kills the process later, with no message."""

import math
import sys
from contextlib import suppress
from functools import cache
from typing import NamedTuple

import psutil

from remapgpu.errors import TooLargeError
from remapgpu.runtime import limits

# Python itself takes more. Asking the system for its limits would be a fair part of a small call.
_ALWAYS_FITS = 1 << 16


class _Limit(NamedTuple):
    nbytes: float
    wording: str


def total_bytes() -> int:
    """The least of the machine's memory, the job's limits and, in a task on a Dask worker, that worker's limit."""
    return int(_tightest().nbytes)


def require(needed: float, what: str, cure: str) -> None:
    """Raise TooLargeError unless `needed` bytes fit."""
    if needed < _ALWAYS_FITS:
        return
    limit = _tightest()
    if needed > limit.nbytes:
        raise TooLargeError(
            f"{what} is too large: it needs {needed / 1e9:,.1f} GB of memory, "
            f"and {limit.wording} {limit.nbytes / 1e9:,.1f} GB. {cure}"
        )


def _tightest() -> _Limit:
    worker = _Limit(_worker_limit() or math.inf, "this Dask worker is limited to")
    return min(worker, _fixed_limit(), _Limit(_usable_address_space(), "`ulimit` leaves this process"))


@cache
def _fixed_limit() -> _Limit:
    machine = _Limit(_machine_bytes(), "this machine has")
    return min(machine, _Limit(limits.memory_bytes(), "this job is limited to"))


def _machine_bytes() -> int:
    return psutil.virtual_memory().total


def _worker_limit() -> int | None:
    # A worker has loaded the module, and nothing else should pay for loading it.
    if get_worker := getattr(sys.modules.get("distributed"), "get_worker", None):
        with suppress(ValueError):
            return get_worker().memory_manager.memory_limit
    return None


def _usable_address_space() -> float:
    """Libraries and threads reserve a gigabyte or so that they never use, and arrays can't have that."""
    allowed = limits.address_space()
    if allowed == math.inf:
        return allowed
    used = psutil.Process().memory_info()
    # `ulimit -d` doesn't count every reservation, so the difference alone could leave nothing.
    return max(allowed - (used.vms - used.rss), allowed / 4)
