import os
import subprocess
import sys
import threading
from concurrent.futures import CancelledError, ThreadPoolExecutor

import numpy as np
import pytest

from remapgpu.runtime import threads
from remapgpu.runtime.cache import Cache, token
from remapgpu.runtime.slabs import slabs
from tests.support import ROOT


def test_the_cache_drops_the_least_recently_used_to_stay_within_its_bytes():
    cache, built = Cache(2_500_000), []
    for key in "abacab":
        cache.get(key, lambda key=key: built.append(key) or (np.zeros(500_000, "u1"), np.zeros(500_000, "u1")))
        assert cache.held <= cache.capacity
    assert built == list("abcb")


def test_of_many_threads_one_builds():
    cache, built, together = Cache(10**6), [], threading.Barrier(8)

    def ask(_):
        together.wait()
        return cache.get("key", lambda: built.append(np.sort(np.arange(10**6)[::-1])) or object())

    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(ask, range(8)))) == len(built) == 1


def test_a_failed_build_is_not_remembered():
    cache = Cache(10**6)
    with pytest.raises(ZeroDivisionError):
        cache.get("key", lambda: 1 / 0)
    assert cache.get("key", lambda: 2) == 2


def test_tokens_follow_content_shape_and_type():
    values = np.arange(6.0)
    assert token(values[::2]) == token(np.array([0.0, 2, 4]))
    assert len({token(values), token(values + 1), token(values.reshape(2, 3)), token(values.view("i8"))}) == 4


def test_for_each_does_everything_once_without_nesting_pools():
    seen = []
    threads.for_each(lambda n: seen.append((n, threads.count())), range(100))
    assert sorted(seen) == [(n, 1) for n in range(100)]


def test_for_each_raises_what_a_thread_raised():
    with pytest.raises(ZeroDivisionError):
        threads.for_each(lambda n: 1 / (n - 57), range(100))


@pytest.mark.parametrize("most", [1, 4, 11, 35, 1000])
def test_slabs_cover_an_array_in_order(most):
    values = np.arange(3 * 7 * 5).reshape(3, 7, 5)
    parts = [values[slab].ravel() for slab in slabs(values.shape, most)]
    assert max(map(len, parts)) <= most
    np.testing.assert_array_equal(np.concatenate(parts), values.ravel())


SMALL_KERNEL = """
from numba.core import event
from remapgpu.grids.meshes import numbering
import numpy as np
with event.install_recorder("numba:compile") as compiled:
    table = numbering.number_shared_nodes(np.array([[0, 1, 2, 3]], "int32"), 3)
print(table.max(), len(compiled.buffer) > 0)
"""


def output_of(code, **environment):
    command = [sys.executable, "-c", code]
    return subprocess.run(command, cwd=ROOT, env=os.environ | environment, capture_output=True, text=True).stdout


def test_a_second_process_compiles_nothing(tmp_path):
    assert [output_of(SMALL_KERNEL, NUMBA_CACHE_DIR=str(tmp_path)) for _ in range(2)] == ["8 True\n", "8 False\n"]


def test_kernels_run_with_nowhere_to_keep_them():
    # Permissions don't bind root, so the file system's refusal is staged.
    read_only = (
        "import tempfile\ndef refuse(*args, **keywords): raise PermissionError\ntempfile.TemporaryFile = refuse\n"
    )
    assert output_of(read_only + SMALL_KERNEL) == "8 True\n"


def test_a_build_that_is_stopped_leaves_other_jobs_to_build_for_themselves():
    store, stopping, building, done = Cache(1 << 20), threading.Event(), threading.Event(), []

    def step(number):
        building.set()
        done.append(number)
        stopping.wait()

    def stopped_job():
        with threads.stopped_by(stopping), threads.limit(1):
            return store.get("weights", lambda: threads.for_each(step, range(100)))

    with ThreadPoolExecutor(2) as pool:
        stopped = pool.submit(stopped_job)
        building.wait()
        other = pool.submit(store.get, "weights", lambda: "built")
        stopping.set()
        assert isinstance(stopped.exception(), CancelledError) and done == [0]
        assert other.result() == "built"
