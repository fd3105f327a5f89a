"""The conversion of many inputs to one store: what comes before and after the conversion of each."""

import json
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from remapgpu.batch import resuming
from remapgpu.batch.conversion import FileRequest, Outcome, explain
from remapgpu.batch.outputs import plan_file
from remapgpu.batch.settings import named_files
from remapgpu.batch.stores import existing, joining
from remapgpu.batch.stores.contents import Contents, describe, sharing_outlines
from remapgpu.batch.stores.shares import Share
from remapgpu.errors import RemapError
from remapgpu.formats import atomic
from remapgpu.formats.zarr import draft, folders, layout
from remapgpu.formats.zarr.inputs import open_file_or_store
from remapgpu.runtime import threads
from remapgpu.runtime.cache import token
from remapgpu.runtime.text import one_line
from remapgpu.version import VERSION

Result = TypeVar("Result")
RunAll = Callable[[list[FileRequest], dict[Path, Outcome]], list[Outcome]]
"""Converts the requests, but for those whose inputs already have an outcome."""


class _BadInputs(Exception):
    """Some inputs failed their own checks, before anything was written."""

    def __init__(self, causes: dict[Path, str]) -> None:
        self.causes = causes

    def outcome(self, request: FileRequest) -> Outcome:
        if request.input in self.causes:
            return Outcome(request.input, request.output, "failed", self.causes[request.input])
        return Outcome(request.input, request.output, "planned", "not converted, because another input failed")


def convert(requests: list[FileRequest], skip_existing: bool, jobs: int, run_all: RunAll) -> list[Outcome]:
    """The requests differ only in their inputs. If any fails, the others' work is kept for the next run."""
    try:
        return _convert(requests, skip_existing, jobs, run_all)
    except _BadInputs as bad:
        return run_all(requests, {each.input: bad.outcome(each) for each in requests})
    except OSError as error:
        raise RemapError(one_line(f"The store {requests[0].output} wasn't written. {explain(error)}")) from None
    except RemapError as error:
        # The names of files and variables may hold control characters.
        error.args = (one_line(error),)
        raise


def _convert(requests: list[FileRequest], skip_existing: bool, jobs: int, run_all: RunAll) -> list[Outcome]:
    job = StoreJob(requests, skip_existing, jobs)
    if not job.is_up_to_date:
        with job.noting_replacement():
            job.lay_out()
    if job.is_up_to_date or requests[0].dry_run:
        return run_all(list(job.requests.values()), job.settled)
    outcomes = run_all(job.start(), job.settled)
    if not any(each.status == "failed" for each in outcomes):
        job.finish()
        return outcomes
    note = "The store isn't written until every input is. --skip-existing keeps the work that is done."
    return [
        replace(each, message=f"{each.message.rstrip('.')}. {note}") if each.status == "failed" else each
        for each in outcomes
    ]


class StoreJob:
    def __init__(self, requests: list[FileRequest], skip_existing: bool, jobs: int) -> None:
        self._first = first = requests[0]
        # Of netCDF's formats, only this one puts no limit on what is planned.
        self._settings = replace(first.settings, format="netcdf4")
        self.requests = {each.input: replace(each, settings=self._settings) for each in requests}
        self._skip_existing, self._jobs = skip_existing, jobs
        self._final = atomic.destination(first.output)
        existing.protect(self._final, [*self.requests, *named_files(first.settings.keywords).values()])
        if not first.dry_run:
            draft.restore_replaced(self._final)
        self._replaces = folders.is_store(self._final)
        self._note = draft.replacement_note(self._final)
        found = self._store_to_keep()
        self._old = found if isinstance(found, Contents) else None
        self._objection = f"The output {first.output} {found}." if isinstance(found, str) else None
        """Why a store that was to be brought up to date can't be kept."""
        self._records = self._for_each(self._record, list(self.requests))
        self.settled: dict[Path, Outcome] = {}
        """The outcomes of the inputs that needn't be converted."""
        held = {token(each) for each in self._old.identities} if self._old else set()
        self._keys = {path: token(json.loads(made_from)["input"]) for path, made_from in self._records.items()}
        for path, key in self._keys.items():
            if key in held:
                self.settled[path] = Outcome(path, first.output, "skipped", "the store holds it")

    @property
    def is_up_to_date(self) -> bool:
        return len(self.settled) == len(self.requests)

    def _record(self, path: Path) -> str:
        return resuming.record(path, self._first.recorded_options)

    def _store_to_keep(self) -> Contents | str | None:
        """The old store, or why it can't be kept. None if there is none, or the user has chosen to be rid of it."""
        if not self._replaces or (self._first.overwrite and not self._skip_existing):
            return None
        if not self._skip_existing:
            raise RemapError(
                f"The output {self._first.output} exists. "
                "Pass --overwrite to replace it, or --skip-existing to add new inputs."
            )
        if not self._note.exists():
            return existing.contents(self._final, self._first.recorded_options)
        noted = set(self._note.read_text().split())
        if self._first.overwrite and noted and noted <= self._replacement():
            return None
        return (
            "was being replaced by a job that didn't finish. To finish it, run its command with --overwrite and "
            f"--skip-existing. To keep the old store and add to it, delete {self._note}"
        )

    def _replacement(self) -> set[str]:
        """Leave to drop a store holds only for that store, and for a job that has all of these inputs."""
        return {token(folders.identity(self._final)), *(token(str(path.resolve())) for path in self.requests)}

    @contextmanager
    def noting_replacement(self) -> Iterator[None]:
        """Tell the job that resumes this one not to extend the old store. A job that is refused leaves no note."""
        if not self._replaces or self._skip_existing or self._first.dry_run:
            yield
            return
        earlier = self._note.read_text() if self._note.exists() else None
        self._note.write_text("\n".join(sorted(self._replacement())))
        try:
            yield
        except Exception:
            if earlier is None:
                self._note.unlink(missing_ok=True)
            else:
                self._note.write_text(earlier)
            raise

    def lay_out(self) -> None:
        """Check every input against the others, and describe the store. Nothing is written."""
        inputs = self._describe([path for path in self.requests if path not in self.settled])
        if self._old:
            try:
                existing.require_new(self._old, inputs, set(self._keys.values()))
                self._join = self._joined(inputs, self._old)
            except RemapError as misfit:
                self._objection = f"The inputs can't be added to {self._first.output}. {misfit}"
                inputs += self._describe(list(self.settled))
                self._old, self.settled = None, {}
        if not self._old:
            # If the inputs don't even fit each other, the store isn't the cause.
            self._join = self._joined(inputs, None)
        if self._objection:
            self._require_leave_to_remake(inputs)
        ordered = list(self._join.starts)
        groups = (self._old or ordered[0]).groups
        root = groups[""] | {resuming.ATTRIBUTE: existing.record(ordered, self._first.recorded_options)}
        if self._old:
            history = inputs[0].groups[""]["history"]
            command = (history.decode("latin-1") if isinstance(history, bytes) else history).partition("\n")[0]
            root["history"] = f"{command}\n{root.get('history', '')}"
        self._metadata = layout.metadata(groups | {"": root}, self._join.arrays)

    def _require_leave_to_remake(self, inputs: list[Contents]) -> None:
        """A job that brings a store up to date mustn't drop the times of inputs that have been archived since."""
        if loss := existing.loss(self._final, inputs):
            raise RemapError(
                f"{self._objection} {loss} Bring back any inputs that were archived, or choose another output. "
                "To replace the store and lose what only it holds, use --overwrite without --skip-existing."
            )
        if not self._first.overwrite:
            raise RemapError(f"{self._objection} Add --overwrite to make it again. These inputs hold all of its times.")

    def _joined(self, inputs: list[Contents], old: Contents | None) -> joining.Join:
        everything = [old, *inputs] if old else inputs
        return joining.join(everything, inputs[0].outline, self._settings.chunks or {}, self._settings.deflate)

    def _describe(self, paths: Sequence[Path]) -> list[Contents]:
        def described(path: Path) -> Contents:
            with open_file_or_store(path) as opened:
                plan = plan_file(opened, self._settings)
                for recipe in {task.recipe for group in plan.plans for task in group.plan.tasks}:
                    recipe.require_room()
                identity = json.loads(self._records[path])["input"]
                return shared(describe(path, identity, plan, self._settings.significant_digits))

        shared = sharing_outlines()
        return list(self._for_each(described, paths).values())

    def _for_each(self, check: Callable[[Path], Result], paths: Sequence[Path]) -> dict[Path, Result]:
        """Every input is tried, so that one run names all the bad ones."""
        results: dict[Path, Result] = {}
        causes: dict[Path, str] = {}

        def attempt(path: Path) -> None:
            try:
                results[path] = check(path)
            except Exception as error:
                causes[path] = explain(error)

        with ThreadPoolExecutor(self._jobs, thread_name_prefix="remapgpu-check") as pool:
            # The first finds the grid and makes the plan, which the others then share.
            list(map(attempt, paths[:1]))
            list(pool.map(attempt, paths[1:]))
        if causes:
            raise _BadInputs(causes)
        return {path: results[path] for path in paths}

    def start(self) -> list[FileRequest]:
        """Open the draft, and give each input its share of it."""
        join, options = self._join, self._first.recorded_options
        self._draft = draft.Draft.beside(self._final, join.arrays)
        with_constants = self._old or next(iter(join.starts))
        shares = {
            each.path: Share(
                self._draft,
                name=token(each.identities, start, each is with_constants),
                contents=each,
                made_from=self._records.get(each.path, ""),
                start=start,
                time_axes=join.time_axes,
                date_units=join.date_units,
                has_constants=each is with_constants,
            )
            for each, start in join.starts.items()
        }
        kept = {share.name for share in shares.values()} if self._skip_existing else set()
        self._draft.start(self._final, token(join.token, options, VERSION), kept)
        for path, share in shares.items():
            if share.contents is self._old:
                if not self._draft.is_done(share.name):
                    share.carry_over(self._final)
            elif self._draft.is_done(share.name):
                self.settled[path] = Outcome(path, self._first.output, "skipped", "an earlier run converted it")
        return [replace(request, share=shares.get(path)) for path, request in self.requests.items()]

    def finish(self) -> None:
        if folders.is_store(self._final) and not (self._replaces or self._first.overwrite):
            atomic.require_absent(self._first.output)
        with threads.limit(self._jobs):
            self._draft.publish(self._final, self._metadata)
