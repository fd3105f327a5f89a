"""One pool of threads for all `nogil` work. Numba's own `parallel=True` aborts under Dask's threads."""

import math
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import TypeVar

from numba import config

from remapgpu.runtime import forks, limits

Item = TypeVar("Item")

# A thread's stack and its allocator's arena reserve over 70 MB, which counts against `ulimit -v`, as its slabs do.
_ADDRESS_BYTES_A_THREAD = 512 << 20

_local = threading.local()


@cache
def _most() -> int:
    """Numba counts the cores that the process may run on. A job's limits may allow fewer, unless the user chose."""
    if "NUMBA_NUM_THREADS" in os.environ:
        return int(config.NUMBA_NUM_THREADS)
    allowed = min(config.NUMBA_NUM_THREADS, limits.cpu_quota(), limits.address_space() / _ADDRESS_BYTES_A_THREAD)
    return max(math.ceil(allowed), 1)


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_most(), thread_name_prefix="remapgpu")


# A forked child inherits the pool but none of its threads.
forks.in_child(_pool.cache_clear)


def count() -> int:
    """The threads this caller may use: those that the job may, unless `limit` says less."""
    return int(getattr(_local, "limit", None) or _most())


@contextmanager
def limit(threads: int) -> Iterator[None]:
    """Cap the threads of calls made from this thread. Tasks of another pool use 1, so pools never nest."""
    before = getattr(_local, "limit", None)
    _local.limit = min(threads, count())
    try:
        yield
    finally:
        _local.limit = before


@contextmanager
def stopped_by(stopping: threading.Event) -> Iterator[None]:
    """Once the event is set, work that this thread shares out raises CancelledError, as Ctrl-C would stop it."""
    before = getattr(_local, "stopping", None)
    _local.stopping = stopping
    try:
        yield
    finally:
        _local.stopping = before


def for_each(work: Callable[[Item], object], items: Sequence[Item]) -> None:
    """Call `work` on every item, in order of starting. An error or Ctrl-C stops what hasn't started."""
    stopping = getattr(_local, "stopping", None)

    def unless_stopped(item: Item) -> None:
        if stopping is not None and stopping.is_set():
            raise CancelledError
        work(item)

    if len(items) < 2 or count() < 2:
        for item in items:
            unless_stopped(item)
        return

    def alone(item: Item) -> None:
        with limit(1):
            unless_stopped(item)

    share(alone, items, _pool(), count())


def share(work: Callable[[Item], object], items: Sequence[Item], pool: ThreadPoolExecutor, threads: int) -> None:
    """Work through the items on this thread, joined by those of `pool` as they fall idle, up to `threads` in all."""
    pending = iter(list(items))

    def drain() -> None:
        try:
            for item in pending:
                work(item)
        finally:
            list(pending)

    helpers = []
    try:
        for _ in range(min(threads, len(items)) - 1):
            helpers.append(pool.submit(drain))
        drain()
    finally:
        list(pending)
        # The work writes through raw addresses and descriptors, so none may outlive the caller's arrays and files.
        errors = [helper.exception() for helper in helpers if not helper.cancel()]
    for error in filter(None, errors):
        raise error


def spans(length: int, step: int) -> list[slice]:
    """Consecutive slices of at most `step` that cover `length`."""
    return [slice(start, min(start + step, length)) for start in range(0, length, step)]


def for_spans(work: Callable[[slice], object], length: int, step: int | None = None) -> None:
    """By default the spans suit work of about a microsecond an item, and are even where they are few."""
    for_each(work, spans(length, step or min(max(-(-length // count()), 1 << 12), 1 << 15)))
