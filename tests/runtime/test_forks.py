"""A child that is forked while another thread is busy gets on with its own work."""

import multiprocessing
import threading
import time
from contextlib import contextmanager

import numba
import pytest

from remapgpu.runtime import cache
from remapgpu.runtime.upstream import compiler as upstream_numba
from remapgpu.runtime.upstream.locks import LIBRARY_LOCK
from remapgpu.weights import recipe

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


def succeeds_in_a_child(work):
    child = multiprocessing.get_context("fork").Process(target=work)
    child.start()
    child.join(20)
    child.kill()
    return child.exitcode == 0


@contextmanager
def stuck_in(work):
    """Another thread stays inside `work`, at the point where that calls its argument."""
    inside, go_on = threading.Event(), threading.Event()
    thread = threading.Thread(target=work, args=[lambda: inside.set() or go_on.wait()])
    thread.start()
    assert inside.wait(20)
    try:
        yield
    finally:
        go_on.set()
        thread.join()


def test_a_child_builds_what_another_thread_was_building():
    key = object()
    with stuck_in(lambda pause: cache.shared.get(key, pause)):
        assert succeeds_in_a_child(lambda: cache.shared.get(key, int))


def test_a_child_computes_a_property_that_another_thread_was_computing(monkeypatch):
    monkeypatch.setattr(recipe.Recipe.token, "func", lambda self: vars(self)["compute"]())

    def token(compute):
        blank = object.__new__(recipe.Recipe)
        vars(blank)["compute"] = compute
        return blank.token

    with stuck_in(token):
        assert succeeds_in_a_child(lambda: token(int))


@pytest.mark.parametrize("lock", [upstream_numba.global_compiler_lock, LIBRARY_LOCK], ids=["compiler", "netCDF"])
def test_a_fork_waits_until_the_libraries_are_left(lock):
    inside = threading.Event()

    def hold():
        with lock:
            inside.set()
            time.sleep(0.1)

    def use_both():
        with LIBRARY_LOCK:
            assert numba.njit(lambda: 7)() == 7

    threading.Thread(target=hold).start()
    inside.wait()
    assert succeeds_in_a_child(use_both)
