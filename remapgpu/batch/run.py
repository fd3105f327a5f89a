"""`remapgpu.convert`: many files, on this machine's threads or on a Dask cluster."""

import os
import reprlib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

from remapgpu.batch import cluster, paths, resuming
from remapgpu.batch.conversion import Converter, FileRequest, Outcome, explain
from remapgpu.batch.paths import PathLike
from remapgpu.batch.settings import Settings, check_range, named_files, resolved
from remapgpu.engines import choice
from remapgpu.errors import RemapError
from remapgpu.formats import atomic
from remapgpu.formats.netcdf.inputs import require_positioned_io
from remapgpu.runtime import threads
from remapgpu.runtime.text import one_line


class ConversionError(RemapError):
    """Some files failed, and `outcomes` tells of them all. The others were converted, unless they share a store."""

    def __init__(self, message: str, outcomes: Sequence[Outcome] = ()) -> None:
        super().__init__(message)
        self.outcomes = list(outcomes)


class Observer:
    """Is told how a batch is going. This one says nothing."""

    def started(self, inputs: list[Path]) -> None:
        """The batch has passed its checks."""

    def advanced(self, path: Path, share: float) -> None:
        """A further share of a file is written. This comes from any thread."""

    def finished(self, outcome: Outcome) -> None:
        """A file is done with."""


def convert(
    inputs: PathLike | Iterable[PathLike],
    output: PathLike,
    grid: Any = None,
    *,
    points: bool = False,
    vars: str | Iterable[str] | None = None,
    exclude: str | Iterable[str] = (),
    format: str | None = None,
    deflate: int | None = None,
    significant_digits: int | None = None,
    chunks: Mapping[str, int] | None = None,
    jobs: int | None = None,
    overwrite: bool = False,
    skip_existing: bool = False,
    dry_run: bool = False,
    scheduler: str | None = None,
    observer: Observer | None = None,
    command: str | None = None,
    **keywords: Any,
) -> list[Outcome]:
    """Remap files to files, as the command `remapgpu convert` does.

    Parameters
    ----------
    inputs : path or list of paths
        Files, folders and patterns. They may be netCDF files, Zarr stores or ClimaCore checkpoints.
    output : path
        A file, or a folder in which each output takes its input's name. A name that ends in `.zarr` is one Zarr
        store, in which the inputs are joined along time.
    grid : optional
        The target, as for `ds.remap.to_grid`.
    points : bool
        Take `lat` and `lon` as points, as `ds.remap.to_points` does.
    vars : str or list of str, optional
        The only fields to write.
    exclude : str or list of str, optional
        Variables to leave out.
    format : str, optional
        The kind of netCDF to write: `"netcdf4"`, `"netcdf4-classic"`, `"classic"`, `"64bit-offset"` or `"64bit-data"`.
        By default it is the input's.
    deflate : int, optional
        The level of compression, from 0 for none to 9. By default it is the input's.
    significant_digits : int, optional
        Round the fields to this many digits, so that they compress better. This loses information.
    chunks : dict, optional
        For a Zarr store, the length of the fields' chunks along some axes, such as `{"time": 8, "lev": -1}`.
    jobs : int, optional
        The number of threads. By default there is one for each core that the job may use.
    overwrite : bool
        Replace outputs that exist. By default, a file whose output exists fails.
    skip_existing : bool
        Keep each output that is whole, and was made from the same input with the same options. Together with
        `overwrite`, the others are made again.
    dry_run : bool
        Check and plan every file, and write nothing.
    scheduler : str, optional
        The address of a Dask scheduler, whose workers then take a file each.
    observer : Observer, optional
        An object that is told of progress. The command's progress bar is one.
    command : str, optional
        The line to add to each output's `history` attribute.
    **keywords
        The other keywords of `ds.remap.to_grid`. `zonal_mean=True`, `global_mean=True` and `levels_only=True` ask for
        what `zonal_mean`, `global_mean` and `to_levels` do, and `track` gives a table of points.

    Returns
    -------
    list of Outcome
        One for each input, in their order. Each has `input`, `output`, `message`, `notes`, `seconds`, and a `status`
        that is `"converted"`, `"skipped"`, `"planned"` or `"failed"`.

    Raises
    ------
    ConversionError
        If any file failed, once the rest are done. Its `outcomes` tells of them all.

    Examples
    --------
    >>> remapgpu.convert("run/*.eam.h0.*.nc", "latlon/", 0.5, deflate=1, skip_existing=True)
    """
    require_positioned_io()
    check_range("jobs", jobs, 1, 4096)
    keywords = keywords if grid is None else {"grid": grid} | keywords
    settings = Settings(
        resolved(keywords),
        points=points,
        variables=None if vars is None else _names(vars),
        exclude=_names(exclude),
        format=format,
        deflate=deflate,
        significant_digits=significant_digits,
        chunks=chunks or None,
        command=command or f"remapgpu.convert({', '.join(f'{k}={reprlib.repr(v)}' for k, v in keywords.items())})",
    )
    if scheduler is None:
        choice.choose(keywords.get("backend", "auto"))
    found = paths.find_inputs([inputs] if isinstance(inputs, str | os.PathLike) else inputs)
    if to_store := paths.names_a_store(output):
        if "://" in os.fspath(output):
            raise RemapError(
                f"A store is written to a folder, not to an address such as {output}. Upload it afterwards."
            )
        if format is not None:
            raise RemapError(f"{output} is a Zarr store, and {format} is a format of netCDF. Leave out the format.")
        pairs = [(source, Path(output).expanduser()) for source in found]
    elif chunks:
        raise RemapError("Only a Zarr store takes chunks. Give the output a name that ends in .zarr.")
    else:
        pairs = paths.pair(found, output, named_files(keywords).values())
    recorded = resuming.recorded_options(settings)
    requests = [FileRequest(source, target, settings, overwrite, dry_run, recorded) for source, target in pairs]
    jobs = jobs or threads.count()
    run_all = partial(_run, jobs=jobs, scheduler=scheduler, observer=observer or Observer())
    if to_store:
        from remapgpu.batch.stores import job

        outcomes = job.convert(requests, skip_existing, jobs, run_all)
    else:
        if not dry_run:
            atomic.clear_leftovers(request.output for request in requests)
        settled = {each.input: outcome for each in requests if (outcome := _settled(each, skip_existing))}
        outcomes = run_all(requests, settled)
    if failures := [one_line(f"{each.input}: {each.message}") for each in outcomes if each.status == "failed"]:
        raise ConversionError("\n".join([f"{len(failures)} of {len(outcomes)} files failed.", *failures]), outcomes)
    return outcomes


def _names(names: str | Iterable[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


def _run(
    requests: list[FileRequest], settled: dict[Path, Outcome], jobs: int, scheduler: str | None, observer: Observer
) -> list[Outcome]:
    """Convert the files whose outcome isn't `settled` already."""
    outcomes = dict(settled)
    pending = [request for request in requests if request.input not in outcomes]
    observer.started([request.input for request in pending])
    for outcome in outcomes.values():
        observer.finished(outcome)
    run = (
        Converter(jobs, observer.advanced).convert_all(pending)
        if scheduler is None
        else cluster.convert_all(pending, scheduler)
    )
    with closing(run):
        for outcome in run:
            outcomes[outcome.input] = outcome
            observer.finished(outcome)
    return [outcomes[request.input] for request in requests]


def _settled(request: FileRequest, skip_existing: bool) -> Outcome | None:
    """The outcome of a file whose output is in the way, or None if the file is to be converted."""
    source, output = request.input, request.output
    if not os.path.lexists(output):
        return None
    if skip_existing:
        try:
            # An output without a record may be stale. Where replacing it is allowed, it isn't given the benefit.
            objection = resuming.objection(source, output, request.recorded_options, needs_record=request.overwrite)
        except OSError as error:
            return Outcome(source, output, "failed", explain(error))
        if objection is None:
            return Outcome(source, output, "skipped", "the output exists")
        message = f"The output {output} {objection}. Add --overwrite to make it again."
    else:
        message = f"The output {output} exists. Pass --overwrite to replace it, or --skip-existing to resume a job."
    return None if request.overwrite else Outcome(source, output, "failed", message)
