"""How the CPU kernel brings a tile's columns into vectors of rows, mixes a pair's there, and writes them out."""

from typing import Any

import numpy as np

from remapgpu.engines import ops
from remapgpu.engines.cpu import lanes
from remapgpu.engines.cpu.lanes import load, size_of, store
from remapgpu.engines.pairs import mixed
from remapgpu.runtime.jit import helper

_ROWS_A_TURN = 8
_BURST = 8
# One spare line for each row keeps the rows in different cache sets.
BURST_BYTES = (_BURST + 1) * lanes.LINE_BYTES
"""For each row of a vector."""


@helper
def stage_blocks(at: int, sources: np.ndarray, rows: int, step: int, vector: Any) -> Any:
    """Stage each run, and return the sum of the magnitudes: one test on it screens the whole tile."""
    magnitude = vector
    for run in range(len(sources)):
        of_run = vector
        for value in lanes.transposed(rows, sources[run] * step, vector):
            store(at, value)
            of_run = of_run + abs(value)
            at += size_of(vector)
        magnitude = magnitude + of_run
    return magnitude


@helper
def stage_columns(at: int, sources: np.ndarray, run_length: int, rows: int, step: int, vector: Any, piece: Any) -> Any:
    """Like `stage_blocks`, moving a `piece` of the vector at a time: all of it, or one number."""
    magnitude = vector
    for run in range(len(sources)):
        for column in range(run_length):
            offset = (sources[run] + column) * step
            for n in range(size_of(vector) // size_of(piece)):
                store(at + n * size_of(piece), load(load(rows + 8 * n, at) + offset, piece))
            magnitude = magnitude + abs(load(at, vector))
            at += size_of(vector)
    return magnitude


@helper
def write_blocks(at: int, targets: np.ndarray, rows: int, step: int, vector: Any, line: Any) -> None:
    """Whole cache lines at a time, since rows a power of two apart would evict each other's halves."""
    for run in range(len(targets)):
        row = rows
        for quad in range(0, size_of(vector), lanes.QUAD_BYTES):
            for value in lanes.transposed_evenly(at + quad, size_of(vector), line):
                store(load(row, at) + targets[run] * step, value)
                row += 8
        at += size_of(vector) * size_of(line) // step


@helper
def stream_blocks(at: int, targets: np.ndarray, rows: int, step: int, vector: Any, line: Any, buffer: int) -> None:
    """Like `write_blocks`, but past the cache, and through a buffer so that each row gets a burst of lines.

    A line to each row in turn took 40% longer on Zen 3, where rows were a multiple of 2 kB apart.
    """
    n_rows = size_of(vector) // step
    for first in range(0, len(targets), _BURST):
        count = min(_BURST, len(targets) - first)
        for run in range(count):
            to = buffer + run * lanes.LINE_BYTES
            for quad in range(0, size_of(vector), lanes.QUAD_BYTES):
                for value in lanes.transposed_evenly(at + quad, size_of(vector), line):
                    store(to, value)
                    to += BURST_BYTES
            at += n_rows * lanes.LINE_BYTES
        for row in range(n_rows):
            start = load(rows + 8 * row, at)
            for run in range(count):
                value = load(buffer + row * BURST_BYTES + run * lanes.LINE_BYTES, line)
                lanes.stream(start + targets[np.uint64(first + run)] * step, value)


@helper
def write_columns(at: int, targets: np.ndarray, run_length: int, rows: int, step: int, vector: Any, piece: Any) -> None:
    for run in range(len(targets)):
        for column in range(run_length):
            offset = (targets[run] + column) * step
            for n in range(size_of(vector) // size_of(piece)):
                store(load(rows + 8 * n, at) + offset, load(at + n * size_of(piece), piece))
            at += size_of(vector)


@helper
def fetch_ahead(done: int, progress: int, lines: np.ndarray, rows: int, step: int, n_rows: int) -> int:
    """Prefetch `lines` of some rows, a few rows at a turn, up to `progress` / 2^20 of the turns. Gives those done."""
    turns_a_line = max(n_rows // _ROWS_A_TURN, 1)
    while done < progress * turns_a_line * len(lines) >> 20:
        offset = lines[np.uint64(done) // np.uint64(turns_a_line)] * step
        first = rows + 8 * _ROWS_A_TURN * (done & turns_a_line - 1)
        for row in range(min(_ROWS_A_TURN, n_rows)):
            lanes.prefetch(load(first + 8 * row, done) + offset)
        done += 1
    return done


@helper
def screen(at: int, n_slots: int, vector: Any, fills: Any, nan: Any) -> None:
    """Turn the fill values in some slots into NaN."""
    for _ in range(n_slots):
        store(at, ops.without_fills(load(at, vector), fills, nan))
        at += size_of(vector)


@helper
def empty_rows(at: int, n_slots: int, vector: Any, nan: Any) -> Any:
    """True for the rows that are NaN in all of some slots, such as a level above the model's top."""
    any_value = vector + nan
    for _ in range(n_slots):
        value = load(at, vector)
        any_value = ops.where(value == value, value, any_value)
        at += size_of(vector)
        if lanes.every(any_value == any_value):
            break
    return any_value != any_value


@helper
def mix(parts: tuple[int, int], runs: np.ndarray, run_length: int, matrices: Any, flags: Any, nan: Any) -> None:
    """In place. `parts` has the first's address and the step, and `matrices` is (address, columns, rows, size)."""
    (at, apart), (first, n_columns, n_results, size) = parts, matrices
    for run in range(len(runs)):
        for column in range(runs[run], runs[run] + run_length):
            one, two = load(at, flags), load(at + apart, flags)
            values = one, two, two if n_results == 3 else load(at + 2 * apart, flags)
            for k in range(n_results):
                entry, step = first + (3 * k * n_columns + column) * size, n_columns * size
                entries = load(entry, nan), load(entry + step, nan), load(entry + 2 * step, nan)
                store(at + k * apart, mixed(entries, values, two if k else one, flags))
            at += size_of(flags)
