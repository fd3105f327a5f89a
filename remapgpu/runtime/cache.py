"""A least-recently-used cache, bounded in bytes and keyed by content, for grids, weights and tiles."""

import os
import threading
import warnings
from collections import OrderedDict
from collections.abc import Callable, Hashable
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from functools import lru_cache
from typing import Any, TypeVar

import numpy as np
import xxhash

from remapgpu.errors import RemapError
from remapgpu.runtime import forks, memory, notices

Value = TypeVar("Value")

_ENTRY_OVERHEAD = 1024


def token(*parts: object) -> str:
    """A digest of arrays and plain values that is the same in every process."""
    digest = xxhash.xxh3_128()
    for part in parts:
        if isinstance(part, np.ndarray):
            digest.update(_heading(part.dtype, part.shape))
            digest.update(np.ascontiguousarray(part).reshape(-1).view(np.uint8).data)
        else:
            digest.update(f"<{part!r}>".encode())
    return digest.hexdigest()


@lru_cache
def _heading(dtype: np.dtype, shape: tuple[int, ...]) -> bytes:
    return f"<{dtype.str}{shape}>".encode()


def _bytes_held(value: Any) -> int:
    if hasattr(value, "nbytes"):
        return int(value.nbytes)
    members = value if isinstance(value, tuple | list) else getattr(value, "__dict__", {}).values()
    return sum(_bytes_held(member) for member in members if not isinstance(member, type))


class Cache:
    def __init__(self, capacity: int | None = None) -> None:
        """With no capacity it takes a quarter of the memory, asking each time, since only a task sees its worker."""
        self.capacity = capacity
        self.clear()

    def clear(self) -> None:
        self._entries: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()
        self.abandon_builds()

    def abandon_builds(self) -> None:
        """Stop waiting for other threads. A forked child has the entries, but not the threads that were building."""
        self._lock = threading.Lock()
        self._building: dict[Hashable, Future[Any]] = {}
        self.held = sum(size for _, size in self._entries.values())

    def find(self, key: Hashable) -> Any:
        """The value under `key`, or None if there is none."""
        with self._lock:
            if key not in self._entries:
                return None
            self._entries.move_to_end(key)
            return self._entries[key][0]

    def get(self, key: Hashable, build: Callable[[], Value]) -> Value:
        """The value under `key`. Of many threads that ask at once, one builds and the rest wait."""
        with self._lock:
            if key in self._entries:
                self._entries.move_to_end(key)
                return self._entries[key][0]
            mine: Future[Value] = Future()
            promised = self._building.setdefault(key, mine)
        if promised is not mine:
            with suppress(CancelledError):
                return promised.result()
            # The job that was building it has been stopped, but this one may not have been.
            return self.get(key, build)
        try:
            with notices.setting_up():
                value = build()
            self._store(key, value)
            self._building.pop(key, None)
            mine.set_result(value)
            return value
        except BaseException as error:
            self._building.pop(key, None)
            mine.set_exception(error)
            raise

    def _store(self, key: Hashable, value: object) -> None:
        size = _bytes_held(value) + _ENTRY_OVERHEAD
        capacity = memory.total_bytes() // 4 if self.capacity is None else self.capacity
        if size > capacity:
            if self.capacity is None:
                warnings.warn(
                    f"Weights or tables of {size / 1e6:,.0f} MB don't fit remapgpu's cache of {capacity / 1e6:,.0f} "
                    "MB, so every call and every Dask task builds them again. Set REMAPGPU_CACHE_BYTES higher, "
                    "or use fewer workers with more memory each.",
                    RuntimeWarning,
                    stacklevel=1,
                )
            return
        with self._lock:
            self._entries[key] = value, size
            self.held += size
            while self.held > capacity:
                self.held -= self._entries.popitem(last=False)[1][1]


def _chosen_capacity() -> int | None:
    text = os.environ.get("REMAPGPU_CACHE_BYTES")
    try:
        return int(float(text)) if text else None
    except (ValueError, OverflowError):
        raise RemapError(f"REMAPGPU_CACHE_BYTES is {text!r:.40}. Set it to a number of bytes, such as 4e9.") from None


shared = Cache(_chosen_capacity())
forks.in_child(shared.abandon_builds)
