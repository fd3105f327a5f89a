"""Tell someone who is waiting why a call is slow. Each reason is given once, and only in a terminal or a notebook."""

import multiprocessing
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

PATIENCE_SECONDS = 1.0

_COMPILING = "remapgpu: compiling for this machine. The code is kept on disk, so later runs start without this wait."
_SETTING_UP = "remapgpu: preparing weights for these grids. Later calls in this process reuse them."


@dataclass
class _History:
    unsaid: set[str] = field(default_factory=lambda: {_COMPILING, _SETTING_UP})
    compilations: int = 0
    seconds_compiling: float = 0.0


_history = _History()


def silence() -> None:
    """Say nothing more in this process."""
    _history.unsaid.clear()


@contextmanager
def compiling() -> Iterator[None]:
    """Kernels are compiled one after another, and most take under a second. So their times are added up."""
    start = time.monotonic()
    _history.compilations += 1
    try:
        with _timer(PATIENCE_SECONDS - _history.seconds_compiling, _COMPILING):
            yield
    finally:
        _history.seconds_compiling += time.monotonic() - start


@contextmanager
def setting_up() -> Iterator[None]:
    """For the building of grids, weights and tiles."""
    with _timer(PATIENCE_SECONDS, _SETTING_UP):
        yield


@contextmanager
def _timer(seconds: float, notice: str) -> Iterator[None]:
    """Give the notice if the block is still running after so long."""
    if notice not in _history.unsaid or not _is_watched():
        yield
        return
    compilations = _history.compilations

    def give() -> None:
        # A set-up that has had to compile may be slow for that reason alone.
        if notice == _COMPILING or _history.compilations == compilations:
            # Of several threads that wait at once, only one finds the notice still there.
            with suppress(KeyError, OSError):
                _history.unsaid.remove(notice)
                print(notice, file=sys.stderr, flush=True)

    timer = threading.Timer(seconds, give)
    timer.daemon = True
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        timer.join()


def _is_watched() -> bool:
    """The workers of a local cluster share their parent's terminal, and would each repeat the notice."""
    if multiprocessing.parent_process() is not None:
        return False
    is_notebook = type(sys.stderr).__module__.startswith("ipykernel")
    with suppress(AttributeError, ValueError):
        # A program may have closed the stream, or put None or a bare writer in its place.
        return is_notebook or sys.stderr.isatty()
    return False
