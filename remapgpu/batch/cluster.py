"""Convert files on a Dask cluster, one file a task, and stop the workers when the job is stopped."""

import secrets
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Generator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from remapgpu.batch.conversion import Converter, FileRequest, Outcome, explain
from remapgpu.errors import RemapError
from remapgpu.formats import atomic

if TYPE_CHECKING:
    import distributed

# These three live on each worker. Their keys name batches, since a cluster may serve several at once.
_lock = threading.Lock()
_stopping: defaultdict[str, threading.Event] = defaultdict(threading.Event)
_running: Counter[str] = Counter()


def convert_all(requests: Sequence[FileRequest], address: str) -> Generator[Outcome, None, None]:
    """If this is closed early, it returns only when no worker is writing for it any more."""
    try:
        import distributed
    except ImportError:
        raise RemapError('A scheduler needs the distributed package: pip install ".[distributed]".') from None
    try:
        client = distributed.Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise RemapError(f"No Dask scheduler answers at {address} ({error}). Check the address.") from None
    batch = secrets.token_hex(8)
    # Workers have their own working folders.
    sent = [replace(each, input=each.input.absolute(), output=each.output.absolute()) for each in requests]
    with client:
        futures = client.map(_convert_on_worker, sent, [batch] * len(sent), pure=False)
        request_of = dict(zip(futures, requests, strict=True))
        try:
            for future in distributed.as_completed(futures, loop=client.loop):
                request = request_of[future]
                try:
                    yield replace(future.result(), input=request.input, output=request.output)
                except Exception as error:
                    yield Outcome(request.input, request.output, "failed", explain(error))
        except BaseException:
            _stop(client, futures, batch)
            raise
    # A worker that was killed leaves its file behind, and another has since done the work.
    atomic.clear_leftovers(request.output for request in requests if not request.dry_run)


def _stop(client: "distributed.Client", futures: list["distributed.Future"], batch: str) -> None:
    """Dask cancels only the tasks that haven't started, so the others are told directly."""
    with suppress(OSError):
        client.cancel(futures)
        while any(client.run(_stop_on_worker, batch, on_error="ignore").values()):
            time.sleep(0.05)


def _stop_on_worker(batch: str) -> int:
    """Tell the batch's conversions to stop, and any that start later. Returns the number that still run."""
    with _lock:
        _stopping[batch].set()
        return _running[batch]


def _convert_on_worker(request: FileRequest, batch: str) -> Outcome:
    with _lock:
        _running[batch] += 1
        stopping = _stopping[batch]
    try:
        # The worker has a thread of its own for each core.
        return Converter(jobs=1, stopping=stopping).convert(request)
    finally:
        with _lock:
            _running[batch] -= 1
