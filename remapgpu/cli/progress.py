"""Tell how a batch is going: a bar on a terminal, a line for each file, and a closing summary."""

import sys
import time
from collections import Counter
from pathlib import Path
from typing import Any, Self

from remapgpu.batch.conversion import Outcome
from remapgpu.batch.run import ConversionError, Observer
from remapgpu.cli.flags import in_flags
from remapgpu.cli.text import counted
from remapgpu.runtime import notices
from remapgpu.runtime.text import one_line


class Report(Observer):
    def __init__(self, quiet: bool) -> None:
        self._quiet, self._start = quiet, time.perf_counter()
        self._counts: Counter[str] = Counter()
        self._bytes_read = 0
        self._sizes: dict[Path, int] = {}
        self._shown: Counter[Path] = Counter()
        self._bar: Any = None
        self._has_started = False
        if quiet:
            notices.silence()

    def __enter__(self) -> Self:
        return self

    def started(self, inputs: list[Path]) -> None:
        self._has_started = True
        self._sizes = {path: path.stat().st_size if path.is_file() else 0 for path in inputs}
        if sys.stderr.isatty() and not self._quiet:
            from rich import progress
            from rich.console import Console

            self._bar = progress.Progress(
                progress.BarColumn(),
                progress.TaskProgressColumn(),
                progress.DownloadColumn(),
                progress.TransferSpeedColumn(),
                progress.TimeRemainingColumn(),
                "left",
                console=Console(stderr=True, soft_wrap=True),
                transient=True,
                redirect_stdout=sys.stdout.isatty(),
            )
            self._task = self._bar.add_task("", total=sum(self._sizes.values()))
            self._bar.start()

    def advanced(self, path: Path, share: float) -> None:
        self._advance(path, int(share * self._sizes[path]))

    def finished(self, outcome: Outcome) -> None:
        size = self._sizes.get(outcome.input, 0)
        self._advance(outcome.input, size - self._shown[outcome.input])
        self._counts[outcome.status] += 1
        self._bytes_read += size * (outcome.status == "converted")
        if outcome.status == "failed":
            print(one_line(f"failed {outcome.input}: {in_flags(outcome.message)}"), file=sys.stderr, flush=True)
        elif not self._quiet:
            seconds = f", {outcome.seconds:.1f} s" * (outcome.status == "converted")
            line = f"{outcome.status} {outcome.input} -> {outcome.output}: {outcome.message}{seconds}"
            print("\n  ".join(map(one_line, [line, *outcome.notes])), flush=True)

    def _advance(self, path: Path, size: int) -> None:
        if self._bar is not None:
            self._shown[path] += size
            self._bar.advance(self._task, size)

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, traceback: object) -> None:
        if self._bar is not None:
            self._bar.stop()
        if self._counts and not self._quiet:
            print(self._summary(), flush=True)
        if isinstance(error, KeyboardInterrupt | SystemExit):
            # Before the start, --skip-existing might extend a store that the job was to replace.
            how = "with --skip-existing" if self._has_started else "again"
            print(f"Stopped. To finish, run the same command {how}.", file=sys.stderr)
        if isinstance(error, ConversionError):
            # Each failure has been shown already.
            sys.exit(1)

    def _summary(self) -> str:
        seconds, megabytes = time.perf_counter() - self._start, self._bytes_read / 1e6
        counts = ", ".join(f"{count:,} {status}" for status, count in sorted(self._counts.items()))
        rate = f" ({megabytes:,.1f} MB read, {megabytes / seconds:,.1f} MB/s)" if megabytes else ""
        return f"{counted(self._counts.total(), 'file')} in {seconds:.1f} s: {counts}{rate}"
