"""Keep a forked child from hanging. It inherits every lock as it stood, but none of the threads that held them."""

import os
import sys
import threading
from collections.abc import Callable
from functools import cached_property
from typing import Protocol


class Lock(Protocol):
    def acquire(self) -> object: ...

    def release(self) -> None: ...


def wait_for(lock: Lock) -> None:
    """Make every fork wait until no other thread holds this re-entrant lock. Locks that are named later go first."""
    if sys.platform != "win32":
        os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)


def in_child(repair: Callable[[], object]) -> None:
    """Call `repair` in every forked child, before anything else runs there."""
    if sys.platform != "win32":
        os.register_at_fork(after_in_child=repair)


def _unlock_cached_properties() -> None:
    modules = [module for name, module in list(sys.modules.items()) if name.startswith("remapgpu.") and module]
    classes = {each for module in modules for each in vars(module).values() if isinstance(each, type)}
    for member in (member for each in classes for member in vars(each).values()):
        if isinstance(member, cached_property):
            vars(member)["lock"] = threading.RLock()


if sys.version_info < (3, 12):
    # While a cached property is being computed, Python 3.11 holds one lock for all the instances of its class.
    in_child(_unlock_cached_properties)
