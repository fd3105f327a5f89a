"""A least-recently-used cache, bounded in bytes and keyed by content, for grids, weights and tiles."""

import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from typing import Any, TypeVar

import numpy as np
import xxhash

from remapgpu.runtime import memory

Value = TypeVar("Value")

_ENTRY_OVERHEAD = 1024


def token(*parts: object) -> str:
    """A digest of arrays and plain values that is the same in every process."""
    digest = xxhash.xxh3_128()
    for part in parts:
        if isinstance(part, np.ndarray):
            digest.update(f"<{part.dtype.str}{part.shape}>".encode())
            digest.update(np.ascontiguousarray(part).reshape(-1).view(np.uint8).data)
        else:
            digest.update(f"<{part!r}>".encode())
    return digest.hexdigest()


def _bytes_held(value: Any) -> int:
    if hasattr(value, "nbytes"):
        return int(value.nbytes)
    members = value if isinstance(value, tuple | list) else getattr(value, "__dict__", {}).values()
    return sum(_bytes_held(member) for member in members if not isinstance(member, type))


class Cache:
    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.clear()

    def clear(self) -> None:
        self._lock = threading.Lock()
        self._entries: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()
        self._building: dict[Hashable, Future[Any]] = {}
        self.held = 0

    def get(self, key: Hashable, build: Callable[[], Value]) -> Value:
        """The value under `key`. Of many threads that ask at once, one builds and the rest wait."""
        with self._lock:
            if key in self._entries:
                self._entries.move_to_end(key)
                return self._entries[key][0]
            mine: Future[Value] = Future()
            promised = self._building.setdefault(key, mine)
        if promised is not mine:
            return promised.result()
        try:
            value = build()
            self._store(key, value)
            mine.set_result(value)
            return value
        except BaseException as error:
            mine.set_exception(error)
            raise
        finally:
            self._building.pop(key, None)

    def _store(self, key: Hashable, value: object) -> None:
        size = _bytes_held(value) + _ENTRY_OVERHEAD
        if size > self.capacity:
            return
        with self._lock:
            self._entries[key] = value, size
            self.held += size
            while self.held > self.capacity:
                self.held -= self._entries.popitem(last=False)[1][1]


shared = Cache(int(os.environ.get("REMAPGPU_CACHE_BYTES", memory.total_bytes() // 4)))
