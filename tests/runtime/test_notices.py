"""A long wait is explained once, to someone who is watching."""

import io
import multiprocessing
import sys
import threading
import time

import numba
import pytest

from remapgpu import sample_dataset
from remapgpu.runtime import cache, notices
from remapgpu.runtime.upstream import compiler as upstream_numba


class Terminal(io.StringIO):
    def isatty(self):
        return True


class Notebook(io.StringIO):
    __module__ = "ipykernel.iostream"


class Writer:
    """The least that a program may put in place of stderr."""

    def __init__(self):
        self.written = []
        self.write = self.written.append

    def getvalue(self):
        return "".join(self.written)


@pytest.fixture
def shown_on(monkeypatch):
    """Gives a new process's first notices to a stream of the chosen kind. The timers' delays are noted, not awaited."""
    delays = []

    class Timer(threading.Thread):
        def __init__(self, seconds, give):
            super().__init__(target=give if seconds <= 0 else None)
            delays.append(seconds)

        def cancel(self):
            pass

    def install(kind, patience=0.0):
        stream = kind()
        stream.delays = delays
        monkeypatch.setattr(threading, "Timer", Timer)
        monkeypatch.setattr(notices, "_history", notices._History())
        monkeypatch.setattr(notices, "PATIENCE_SECONDS", patience)
        monkeypatch.setattr(sys, "stderr", stream)
        return stream

    return install


def wait_for_both():
    for waiting in (notices.compiling, notices.setting_up) * 2:
        with waiting():
            pass


@pytest.mark.parametrize("kind", [Terminal, Notebook])
def test_each_reason_is_given_once(shown_on, kind):
    stream = shown_on(kind)
    wait_for_both()
    first, second = stream.getvalue().splitlines()
    assert "compiling" in first and "preparing weights" in second


@pytest.mark.parametrize("kind", [io.StringIO, Writer])
def test_logs_and_pipes_get_nothing(shown_on, kind):
    stream = shown_on(kind)
    wait_for_both()
    assert stream.getvalue() == ""


def test_a_worker_process_says_nothing(shown_on, monkeypatch):
    stream = shown_on(Terminal)
    monkeypatch.setattr(multiprocessing, "parent_process", object)
    wait_for_both()
    assert stream.getvalue() == ""


def test_nothing_is_said_after_silence(shown_on):
    stream = shown_on(Terminal)
    notices.silence()
    wait_for_both()
    assert stream.getvalue() == ""


def test_short_compilations_add_up_and_short_set_ups_do_not(shown_on, monkeypatch):
    stream, clock = shown_on(Terminal, patience=1.0), [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: clock[0])
    for waiting in [notices.setting_up] * 3 + [notices.compiling] * 3:
        with waiting():
            clock[0] += 0.5
    assert stream.delays == [1, 1, 1, 1, 0.5, 0]
    assert stream.getvalue().count("remapgpu:") == 1


def test_a_set_up_that_compiles_is_not_blamed_for_the_wait(shown_on, monkeypatch):
    stream, due = shown_on(Terminal), []
    timer = threading.Timer
    monkeypatch.setattr(threading, "Timer", lambda seconds, give: due.append(give) or timer(1, give))
    with notices.setting_up(), notices.compiling():
        for give in due:
            give()
    assert "compiling" in stream.getvalue() and "preparing" not in stream.getvalue()


def test_a_wait_that_ends_in_time_says_nothing_and_leaves_no_thread(monkeypatch):
    monkeypatch.setattr(notices, "_history", notices._History())
    monkeypatch.setattr(notices, "PATIENCE_SECONDS", 1000.0)
    monkeypatch.setattr(sys, "stderr", stream := Terminal())
    wait_for_both()
    assert stream.getvalue() == ""
    assert not any(isinstance(thread, threading.Timer) for thread in threading.enumerate())


def test_compiling_a_kernel_is_announced(shown_on):
    stream = shown_on(Terminal)
    numba.njit(**upstream_numba.kernel_options(allocates=False))(lambda: 1)()
    assert "compiling" in stream.getvalue()


def test_building_weights_is_announced(shown_on):
    data = sample_dataset(ne=4)[["lat", "lon", "T"]]
    data.remap.to_grid()
    cache.shared.clear()
    stream = shown_on(Terminal)
    data.remap.to_grid()
    assert stream.getvalue().count("preparing weights") == 1
