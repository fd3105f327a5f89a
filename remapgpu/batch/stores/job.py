"""The conversion of many inputs to one store: what comes before and after the conversion of each."""

import json
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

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
from remapgpu.version import VERSION

RunAll = Callable[[list[FileRequest], dict[Path, Outcome]], list[Outcome]]
"""Converts the requests, but for those whose inputs already have an outcome."""


def convert(requests: list[FileRequest], skip_existing: bool, jobs: int, run_all: RunAll) -> list[Outcome]:
    """The requests differ only in their inputs. If any fails, the others' work is kept for the next run."""
    job = StoreJob(requests, skip_existing, jobs)
    if not job.is_up_to_date:
        job.lay_out()
    if job.is_up_to_date or requests[0].dry_run:
        return run_all(list(job.requests.values()), job.settled)
    try:
        outcomes = run_all(job.start(), job.settled)
        if not any(each.status == "failed" for each in outcomes):
            job.finish()
            return outcomes
    except OSError as error:
        raise RemapError(f"The store {requests[0].output} wasn't written. {explain(error)}") from None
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
        self._old = self._store_to_keep()
        self._records = {path: self._record(path) for path in self.requests}
        self.settled: dict[Path, Outcome] = {}
        """The outcomes of the inputs that needn't be converted."""
        held = {token(each) for each in self._old.identities} if self._old else set()
        for path, made_from in self._records.items():
            if token(json.loads(made_from)["input"]) in held:
                self.settled[path] = Outcome(path, first.output, "skipped", "the store holds it")

    @property
    def is_up_to_date(self) -> bool:
        return len(self.settled) == len(self.requests)

    def _record(self, path: Path) -> str:
        try:
            return resuming.record(path, self._first.recorded_options)
        except OSError as error:
            raise RemapError(f"{path}: {explain(error)}") from None

    def _store_to_keep(self) -> Contents | None:
        output = self._first.output
        if not self._replaces or (self._first.overwrite and not self._skip_existing):
            return None
        if not self._skip_existing:
            raise RemapError(
                f"The output {output} exists. Pass --overwrite to replace it, or --skip-existing to add new inputs."
            )
        found = existing.contents(self._final, self._first.recorded_options)
        if isinstance(found, str) and not self._first.overwrite:
            raise RemapError(f"The output {output} {found}. Add --overwrite to make it again.")
        return None if isinstance(found, str) else found

    def lay_out(self) -> None:
        """Check every input against the others, and describe the store. Nothing is written."""
        inputs = self._describe([path for path in self.requests if path not in self.settled])
        try:
            self._join = self._joined(inputs, self._old)
        except RemapError as misfit:
            if self._old is None:
                raise
            # If the new inputs don't even fit each other, the store isn't the cause.
            self._joined(inputs, None)
            if not self._first.overwrite:
                raise RemapError(
                    f"The new or changed inputs can't be added to {self._first.output}. "
                    f"Add --overwrite to make it again. {misfit}"
                ) from None
            inputs += self._describe(list(self.settled)) if self.settled else []
            self._join = self._joined(inputs, None)
            existing.require_no_loss(self._old, inputs)
            self._old, self.settled = None, {}
        ordered = list(self._join.starts)
        groups = (self._old or ordered[0]).groups
        root = groups[""] | {resuming.ATTRIBUTE: existing.record(ordered, self._first.recorded_options)}
        if self._old:
            history = inputs[0].groups[""]["history"]
            command = (history.decode("latin-1") if isinstance(history, bytes) else history).partition("\n")[0]
            root["history"] = f"{command}\n{root.get('history', '')}"
        self._metadata = layout.metadata(groups | {"": root}, self._join.arrays)

    def _joined(self, inputs: list[Contents], old: Contents | None) -> joining.Join:
        everything = [old, *inputs] if old else inputs
        return joining.join(everything, inputs[0].outline, self._settings.chunks or {}, self._settings.deflate)

    def _describe(self, paths: Sequence[Path]) -> list[Contents]:
        def described(path: Path) -> Contents:
            try:
                with open_file_or_store(path) as opened:
                    plan = plan_file(opened, self._settings)
                    for recipe in {task.recipe for group in plan.plans for task in group.plan.tasks}:
                        recipe.require_room()
                    identity = json.loads(self._records[path])["input"]
                    return shared(describe(path, identity, plan, self._settings.significant_digits))
            except Exception as error:
                raise RemapError(f"{path}: {explain(error)}") from None

        # The first finds the grid and makes the plan, which the others then share.
        shared = sharing_outlines()
        first = described(paths[0])
        with ThreadPoolExecutor(self._jobs, thread_name_prefix="remapgpu-check") as pool:
            return [first, *pool.map(described, paths[1:])]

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
