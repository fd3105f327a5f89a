"""What the benchmarks share: workloads, timers and the table."""

import ctypes
import os
import statistics
import subprocess
import sys
import time
from typing import NamedTuple

import numpy as np

from tests.support import ROOT, cube, on_grid

LEVELS = 72
_LIBC = ctypes.CDLL(None)


class Workload(NamedTuple):
    ne: int
    target: tuple[int, int]
    fields: int

    @property
    def rows(self):
        return self.fields * LEVELS


WORKLOADS = {
    "A": Workload(30, (180, 360), 20),
    "B": Workload(120, (720, 1440), 4),
    "C": Workload(30, (720, 1440), 4),
    "D": Workload(120, (180, 360), 4),
}


def random_values(*shape, dtype="float32"):
    return np.random.default_rng(0).random(shape, dtype)


def dataset(workload):
    """The workload as a model writes it: a variable a field, on (time, lev, ncol)."""
    grid = cube(workload.ne)
    values = random_values(workload.fields, 1, LEVELS, grid.size)
    return on_grid(grid, **{f"F{n}": (("time", "lev", "ncol"), field) for n, field in enumerate(values)})


def csr_matrix(recipe, dtype="float32"):
    """The weights as the peers like them best: sorted, with 32-bit indices."""
    matrix = recipe.build(np.dtype(dtype)).to_matrix()
    matrix.indices, matrix.indptr = matrix.indices.astype("int32"), matrix.indptr.astype("int32")
    return matrix


def seconds(*calls, repeats=5):
    """The median wall time of each call after a warm-up. They take turns, so that drift hits all alike."""
    times = [[] for _ in calls]
    for _ in range(repeats + 1):
        for call, taken in zip(calls, times, strict=True):
            start = time.perf_counter()
            result = call()
            taken.append(time.perf_counter() - start)
            del result
            # Or glibc would hand some calls, and not others, pages that are already mapped.
            _LIBC.malloc_trim(0)
    medians = [statistics.median(taken[1:]) for taken in times]
    return medians if len(calls) > 1 else medians[0]


def device_seconds(call, repeats=7):
    """The median time of a call on the device, by events round three queued calls."""
    import cupy

    times = []
    for _ in range(repeats):
        start, end = cupy.cuda.Event(), cupy.cuda.Event()
        call()
        start.record()
        for _ in range(3):
            call()
        end.record()
        end.synchronize()
        times.append(cupy.cuda.get_elapsed_time(start, end) / 3e3)
    return statistics.median(times)


def device_copy_seconds(total_bytes):
    """A plain copy that reads and writes this many bytes in all."""
    import cupy

    source = cupy.random.rand(total_bytes // 8, dtype="float32")
    copy = cupy.empty_like(source)
    return device_seconds(lambda: cupy.copyto(copy, source))


def in_new_process(code, python=sys.executable, **environment):
    """The numbers that a fresh interpreter prints on its last line."""
    done = subprocess.run(
        [python, "-c", code], env=os.environ | environment, cwd=ROOT, stdout=subprocess.PIPE, check=True
    )
    return [float(number) for number in done.stdout.splitlines()[-1].split()]


def _shown(time_taken):
    return f"{time_taken:.2f} s" if time_taken >= 1 else f"{time_taken * 1e3:.3g} ms"


def row(case, ours, against, ratio, target, met):
    verdict = "" if not target else "met" if met else "MISSED"
    print(f"| {case} | {ours} | {against} | {ratio} | {target} | {verdict} |", flush=True)


def faster(case, ours, peer, peer_time, at_least=None):
    """A row for "so many times faster than the peer"."""
    ratio = peer_time / ours
    row(
        case,
        _shown(ours),
        f"{peer} {_shown(peer_time)}",
        f"{ratio:.1f}x faster",
        f"{at_least}x" if at_least else "",
        ratio >= (at_least or 0),
    )


def within(case, ours, floor, floor_time, at_most=None):
    """A row for "within so many times a floor"."""
    ratio = ours / floor_time
    row(
        case,
        _shown(ours),
        f"{floor} {_shown(floor_time)}",
        f"{ratio:.2f}x as long",
        f"{at_most}x" if at_most else "",
        ratio <= (at_most or 0),
    )


def under(case, value, unit, limit):
    """A row for a figure with a ceiling."""
    row(case, f"{value:.3g} {unit}", "", "", f"{limit:.3g} {unit}", value <= limit)


def skipped(case, reason):
    row(case, f"skipped: {reason}", "", "", "", False)
