"""Convert files on a pool of threads. Each thread takes a slab all the way from the input to the output."""

import errno
import os
import threading
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Protocol

from remapgpu.batch import resuming
from remapgpu.batch.outputs import FilePlan, plan_file
from remapgpu.batch.settings import Settings
from remapgpu.errors import RemapError
from remapgpu.execute.pieces import Piece
from remapgpu.formats import atomic
from remapgpu.formats.netcdf import classic
from remapgpu.formats.netcdf.model import Sinks
from remapgpu.formats.zarr.inputs import open_file_or_store
from remapgpu.plan.model import Plan
from remapgpu.runtime import memory, threads

if TYPE_CHECKING:
    from remapgpu.batch.stores.shares import Share


@dataclass(frozen=True)
class Outcome:
    """What became of one input."""

    input: Path
    output: Path
    status: Literal["converted", "skipped", "planned", "failed"]
    message: str = ""
    """What was done, or why it failed."""
    notes: tuple[str, ...] = ()
    seconds: float = 0.0


@dataclass(frozen=True)
class FileRequest:
    input: Path
    output: Path
    settings: Settings
    overwrite: bool
    dry_run: bool
    recorded_options: resuming.RecordedOptions
    share: "Share | None" = None
    """Its part of a Zarr store, if the output is one."""


class Fields(Protocol):
    """The fields of one group of a file, which are remapped a piece at a time."""

    plan: Plan

    def run(self, piece: Piece, sinks: Sinks) -> None: ...


class Converter:
    """A thread a file while there are files to start, since writers to one file wait for each other. Then they help."""

    def __init__(
        self,
        jobs: int,
        on_progress: Callable[[Path, float], None] = lambda path, share: None,
        stopping: threading.Event | None = None,
    ) -> None:
        """Once `stopping` is set, conversions end after the slabs in hand, and remove what they have written."""
        self._jobs, self._on_progress = jobs, on_progress
        self._pool = ThreadPoolExecutor(jobs, thread_name_prefix="remapgpu-file")
        self._stopping = stopping or threading.Event()
        self._unfinished = 1
        self._seen: set[str] = set()
        self._room, self._held = threading.Condition(), 0

    def convert_all(self, requests: Sequence[FileRequest]) -> Generator[Outcome, None, None]:
        """The outcomes in the order that they come. Closing this early stops the conversions."""
        self._unfinished = len(requests)
        try:
            for future in as_completed([self._pool.submit(self.convert, request) for request in requests]):
                self._unfinished -= 1
                yield future.result()
        finally:
            self._stopping.set()
            self._pool.shutdown(cancel_futures=True)

    def convert(self, request: FileRequest) -> Outcome:
        """One bad file never stops a batch, so every failure is an outcome."""
        start = time.perf_counter()
        try:
            made_from = resuming.record(request.input, request.recorded_options)
            with threads.stopped_by(self._stopping), open_file_or_store(request.input) as opened:
                plan = plan_file(opened, request.settings)
                plan.groups[0].attrs = plan.groups[0].attrs | {resuming.ATTRIBUTE: made_from}
                for recipe in {task.recipe for group in plan.plans for task in group.plan.tasks}:
                    recipe.require_room()
                if request.share is not None:
                    run_all = partial(self._run_all, path=request.input)
                    request.share.write(plan, made_from, request.settings.significant_digits, run_all)
                elif not request.dry_run:
                    self._write(plan, request)
        except Exception as error:
            return Outcome(request.input, request.output, "failed", explain(error))
        status: Literal["planned", "converted"] = "planned" if request.dry_run else "converted"
        return Outcome(
            request.input, request.output, status, plan.summary, tuple(plan.notes), time.perf_counter() - start
        )

    def _write(self, plan: FilePlan, request: FileRequest) -> None:
        create = classic.create
        if plan.data_model not in classic.VERSIONS:
            from remapgpu.formats.netcdf.hdf5 import create
        work = [(group, piece) for group in plan.plans for piece in group.pieces()]
        with atomic.whole_or_nothing(request.output, request.overwrite) as unfinished:
            with create(unfinished, plan.groups, plan.data_model) as sinks:
                self._run_all(work, sinks, request.input)
            if self._stopping.is_set():
                raise CancelledError

    def _run_all(self, work: Sequence[tuple[Fields, Piece]], sinks: Sinks, path: Path) -> None:
        total, count = sum(piece.nbytes for _, piece in work), len(work)

        def run(item: tuple[Fields, Piece], alone: bool = False) -> None:
            group, piece = item
            if self._stopping.is_set():
                raise CancelledError
            n_threads = self._jobs if alone else max(self._jobs // (count * self._unfinished), 1)
            with self._reserved(piece.nbytes), threads.limit(n_threads):
                group.run(piece, sinks)
            self._on_progress(path, piece.nbytes / total)

        def on_part(piece: Piece, share: float) -> None:
            if self._stopping.is_set():
                raise CancelledError
            self._on_progress(path, share * piece.nbytes / total)

        for group, piece in work:
            if piece.large:
                # Its parts take all the threads and all the room, so no other piece runs beside it.
                with self._reserved(memory.total_bytes() // 4), threads.limit(self._jobs):
                    on_part(piece, 0)
                    group.run(replace(piece, on_part=partial(on_part, piece)), sinks)
        work = [(group, piece) for group, piece in work if not piece.large]
        if work and (grid := work[0][0].plan.horizontals[0].source.token) not in self._seen:
            # The first slab on a grid builds the weights. Give it every thread, since the others would only wait.
            self._seen.add(grid)
            run(work[0], alone=True)
            work = work[1:]
        threads.share(run, work, self._pool, self._jobs)

    @contextmanager
    def _reserved(self, size: int) -> Iterator[None]:
        self._reserve(size)
        try:
            yield
        finally:
            self._reserve(-size)

    def _reserve(self, size: int) -> None:
        """Where slabs can't be made small, fewer run at once."""
        with self._room:
            self._room.wait_for(lambda: size < 0 or not self._held or self._held + size <= memory.total_bytes() // 4)
            self._held += size
            self._room.notify_all()


def explain(error: BaseException) -> str:
    """The cause of a failure, with its cure where we know one."""
    if isinstance(error, RemapError):
        return str(error)
    if isinstance(error, MemoryError):
        return f"Memory ran out. {error}".rstrip(". ") + ". Use fewer --jobs, or ask for more memory."
    if isinstance(error, OSError) and error.errno == errno.ELOOP:
        return f"{error.filename} is behind a loop of symbolic links. Mend the links."
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return f"{os.strerror(error.errno)}. Make room, and run again with --skip-existing."
    if isinstance(error, OSError) and error.errno == errno.EFBIG:
        return "The output is larger than this file system or `ulimit -f` allows. Raise the limit, or write less."
    if isinstance(error, OSError) and error.errno and error.errno > 0:
        return os.strerror(error.errno) + (f": {error.filename}" if error.filename else "")
    return f"{type(error).__name__}: {error}"
