"""What one input would put in a store. All inputs are described in this way before anything is written."""

import posixpath
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from remapgpu.batch.groups import GroupContents, GroupPlan
from remapgpu.batch.outputs import FilePlan
from remapgpu.batch.stores import recoding
from remapgpu.batch.stores.times import Times, find_times
from remapgpu.errors import RemapError
from remapgpu.execute.files import FileJob
from remapgpu.execute.pieces import Piece
from remapgpu.formats.netcdf.model import Group, Sinks, Stored
from remapgpu.formats.packing import is_packed
from remapgpu.grids.kinds.pixels import Healpix
from remapgpu.runtime.cache import token


def path_of(group: Group, name: str = "") -> str:
    """The path in the store of a group, or of one of its variables."""
    return posixpath.join(group.path, name).strip("/")


class GroupFields:
    """The remapped fields of one group. They are never packed, since the next input's packing may be another."""

    def __init__(self, planned: GroupPlan, significant_digits: int | None, left_out: Collection[str] = ()) -> None:
        self.group, plan = planned.group, planned.plan
        outputs = {
            name: recoding.unpacked(output)
            for name, output in plan.outputs.items()
            if path_of(self.group, str(name)) not in left_out
        }
        tasks = tuple(task for task in plan.tasks if any(output.name in outputs for output in task.outputs))
        self.plan = replace(plan, outputs=outputs, tasks=tasks)
        self.job = FileJob(self.plan, GroupContents(self.group).stored, significant_digits)

    def run(self, piece: Piece, sinks: Sinks) -> None:
        self.job.run(piece, lambda name: sinks[self.group.path, name])


@dataclass(frozen=True, eq=False)
class Outline:
    """What a store's arrays and groups would be, without their values."""

    variables: dict[str, Stored]
    fields: frozenset[str]
    """The paths of the variables that are remapped."""
    map_axes: frozenset[str]
    healpix_axes: frozenset[str]


@dataclass(frozen=True, eq=False)
class Contents:
    path: Path
    identities: list[Any]
    """That of the input or, for a store that is being extended, those of all that it was made from."""
    outline: Outline
    groups: dict[str, dict[str, Any]]
    """The attributes of each group."""
    times: Times | None
    grids: str
    """The names of its source grids."""
    constants: dict[str, str]
    """A digest of each variable that has no time axis."""
    names: dict[str, str]
    """The file name of each input that has times, by the token of its identity."""

    @property
    def count(self) -> int:
        return 0 if self.times is None else self.times.values.size

    def time_axis(self, path: str) -> int | None:
        return None if self.times is None else self.times.axis_of(self.outline.variables[path])


def variables_of(groups: Iterable[Group]) -> dict[str, Stored]:
    return {path_of(group, name): each for group in groups for name, each in group.variables.items()}


def without_values(variables: Mapping[str, Stored]) -> dict[str, Stored]:
    return {path: Stored(each.dims, each.shape, each.dtype, each.attrs) for path, each in variables.items()}


def describe(path: Path, identity: Any, plan: FilePlan, significant_digits: int | None) -> Contents:
    variables = variables_of(plan.groups)
    times = find_times(plan.groups)
    # A field without time is compared before it is remapped.
    sources: dict[str, Stored] = {}
    for planned in plan.plans:
        sources |= {path_of(planned.group, name): planned.group.variables[name] for name in planned.results}
        if any(is_packed(each.attrs) for each in planned.results.values()):
            unpacked = GroupFields(planned, significant_digits).job.results
            variables |= {path_of(planned.group, name): each for name, each in unpacked.items()}
    for name, variable in variables.items():
        _check_storable(name, variable)
    targets = [each.plan.target for each in plan.plans]
    outline = Outline(
        without_values(variables),
        fields=frozenset(sources),
        map_axes=frozenset(str(dim) for each in targets for dim in each.dims),
        healpix_axes=frozenset(str(each.dims[0]) for each in targets if isinstance(each.target, Healpix)),
    )
    constants = {
        name: _digest(sources.get(name, variable))
        for name, variable in variables.items()
        if times is None or times.axis_of(variable) is None
    }
    groups = {path_of(group): group.attrs for group in plan.groups}
    names = {token(identity): path.name} if times is not None and times.values.size else {}
    return Contents(path, [identity], outline, groups, times, groups[""]["remap_source_grid"], constants, names)


def sharing_outlines() -> Callable[[Contents], Contents]:
    """A run's thousands of files have the same few outlines, of which memory need hold only one each."""
    seen: dict[str, Outline] = {}

    def shared(contents: Contents) -> Contents:
        described = [
            (path, each.dims, each.shape, each.dtype, [(key, np.ravel(v).tolist()) for key, v in each.attrs.items()])
            for path, each in contents.outline.variables.items()
        ]
        return replace(contents, outline=seen.setdefault(token(described), contents.outline))

    return shared


def _check_storable(path: str, variable: Stored) -> None:
    if variable.dtype.kind == "V" or (variable.dtype == object and variable.user_type is not None):
        raise RemapError(f"{path!r} has a compound or ragged type, which a store can't hold. Pass --exclude {path}.")
    if "\\" in path:
        raise RemapError(f"Zarr would take the backslash in {path} for a slash. Leave it out with --exclude.")


def _digest(variable: Stored) -> str:
    """Of the values that it stands for, whatever its fill value."""
    digests = []

    def add(slab: object, raw: np.ndarray) -> None:
        values = recoding.decoded(raw, variable.attrs)
        digests.append(token(values.tolist() if values.dtype == object else values))

    variable.copy_to(add)
    return token(digests)[:16]
