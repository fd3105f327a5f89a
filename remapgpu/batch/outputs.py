"""What the output of one file will hold, and in which format."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from difflib import get_close_matches
from typing import Any

from remapgpu.batch.groups import GroupContents, GroupPlan, planner_for
from remapgpu.batch.settings import FORMATS, Settings
from remapgpu.discover.horizontal import leftovers
from remapgpu.discover.horizontal.axes import Dims
from remapgpu.errors import GridError, RemapError
from remapgpu.formats.netcdf import classic
from remapgpu.formats.netcdf.inputs import Input
from remapgpu.formats.netcdf.model import Group, Stored
from remapgpu.version import VERSION


@dataclass(frozen=True, eq=False)
class FilePlan:
    data_model: str
    groups: list[Group]
    """Of the output."""
    plans: list[GroupPlan]
    notes: list[str]

    @property
    def summary(self) -> str:
        count = sum(len(plan.results) for plan in self.plans)
        grids = f"{_sources(self.plans)} to {_target(self.plans)}"
        return f"{count} field{'s' * (count != 1)}, {grids}, {_methods(self.plans)}"


def plan_file(opened: Input, settings: Settings) -> FilePlan:
    known = {each for group in opened.groups for name in group.variables for each in group.spellings(name)}
    _check_names(known, settings)
    plans, refusals = plan_groups(opened.groups, settings)
    outputs: dict[str, Group] = {}
    for group in opened.groups:
        plan, parent = plans.get(group.path), group.parent and outputs[group.parent.path]
        outputs[group.path] = _output_group(group, plan, parent, settings)
    groups = list(outputs.values())
    for path, dim in _used_dims(opened.groups) - _used_dims(groups):
        del outputs[path].dims[dim]
        outputs[path].unlimited.discard(dim)
    groups[0].attrs = groups[0].attrs | _provenance(groups[0].attrs, list(plans.values()), settings)
    data_model = _data_model(opened.data_model, groups, settings)
    notes = _left_over(opened.groups, plans, refusals)
    notes += [
        f"There is no {name!r} to exclude. {_hint(name, known)}" for name in settings.exclude if name not in known
    ]
    if data_model != opened.data_model and settings.format is None and not settings.deflate:
        notes.append(f"Written as {data_model}: {opened.data_model} can't hold the result.")
    levels = next(iter(plans.values())).planner.options.new_levels
    if levels and not any(each.plan.has_new_levels for each in plans.values()):
        notes.append(f"No field has levels, so none was put on {levels.name}.")
    return FilePlan(data_model, groups, list(plans.values()), notes)


def plan_groups(groups: list[Group], settings: Settings) -> tuple[dict[str, GroupPlan], dict[str, GridError]]:
    """A plan for each group that has a grid, and why the others have none, unless they plainly need none."""
    plans, refusals = {}, {}
    misfits: dict[str, GridError] = {}
    for group in groups:
        contents = GroupContents(group)
        found = planner_for(contents, settings)
        if isinstance(found, GridError):
            refusals[group.path] = found
            misfits |= {group.path: found} if contents.may_hold_fields else {}
        else:
            plans[group.path] = GroupPlan(contents, found, settings)
    if not plans:
        largest = max(groups, key=lambda group: max((each.nbytes for each in group.variables.values()), default=0))
        raise refusals[largest.path]
    return plans, misfits


def _left_over(groups: list[Group], plans: dict[str, GroupPlan], refusals: dict[str, GridError]) -> list[str]:
    """Notes that name the fields which stay on an unknown grid. If no field is remapped, that is an error."""
    notes = []
    for group in groups:
        if group.path in refusals:
            variables = GroupContents(group).variables
            fields = leftovers.fields_along(variables, leftovers.long_axes(variables))
            own: dict[Hashable, Dims] = {name: dims for name, dims in fields.items() if name in group.variables}
            named = f"{leftovers.report(variables, own)} " if own else ""
            notes.append(f"The group {group.path} was copied as it is. {named}{refusals[group.path]}")
        elif group.path in plans and (note := plans[group.path].plan.leftovers):
            notes.append(f"In the group {group.path}, {note}" if group.parent else note)
    if notes and not any(plan.results for plan in plans.values()):
        raise GridError(f"No field lies on the file's grid. {' '.join(notes)}")
    return notes


def _check_names(known: set[str], settings: Settings) -> None:
    """A misspelt name would quietly lose a variable. One to exclude may be absent from some files of a batch."""
    by_variable = (settings.keywords.get(keyword) for keyword in ("method", "fraction"))
    named = [name for each in by_variable if isinstance(each, Mapping) for name in each]
    for name in (*(settings.variables or ()), *named):
        if name not in known:
            raise RemapError(f"There is no variable {name!r}. {_hint(str(name), known)}")


def _hint(name: str, known: set[str]) -> str:
    close = get_close_matches(name.upper(), known, n=1) or get_close_matches(name, known, n=1)
    return f"Did you mean {close[0]!r}?" if close else "`remapgpu info` lists the fields."


def _output_group(group: Group, plan: GroupPlan | None, parent: Group | None, settings: Settings) -> Group:
    output = Group(group.path, dict(group.dims), set(group.unlimited), group.attrs, {}, parent)
    if plan is None:
        variables = {name: group.variables[name] for name in settings.kept(group)}
    else:
        made, horizontals = plan.copied | plan.results, plan.plan.horizontals
        inherited = {name for each in list(output.lineage())[1:] for name in each.variables}
        shares_target = any(name not in group.variables for each in horizontals for name in each.own_variables)
        added = {k: v for k, v in plan.added.items() if not (shares_target and k in inherited)}
        variables = added | {name: made[name] for name in group.variables if name in made}
        for variable in (*added.values(), *plan.results.values()):
            _declare_dims(output, variable, {str(dim) for each in horizontals for dim in each.dims})
    output.variables = {name: _with_storage(each, settings) for name, each in variables.items()}
    return output


def _declare_dims(group: Group, variable: Stored, horizontal: set[str]) -> None:
    for dim, size in zip(variable.dims, variable.shape, strict=True):
        if next((each.dims[dim] for each in group.lineage() if dim in each.dims), None) != size:
            group.dims[dim] = size
        if dim in horizontal:
            group.unlimited.discard(dim)


def _used_dims(groups: Iterable[Group]) -> set[tuple[str, str]]:
    """Each axis that a variable lies along, with the path of the group that declares it."""
    return {
        (next(each.path for each in group.lineage() if dim in each.dims), dim)
        for group in groups
        for dim in {dim for variable in group.variables.values() for dim in variable.dims}
    }


def _with_storage(variable: Stored, settings: Settings) -> Stored:
    level = settings.deflate
    if level is None and settings.significant_digits and variable.read is None:
        # Rounding saves nothing by itself.
        level = None if "compression" in variable.filters else 1
    if level is None:
        return variable
    compress = level and variable.dims and variable.dtype != object
    return replace(variable, filters={"compression": "zlib", "complevel": level, "shuffle": True} if compress else {})


def _data_model(source: str, groups: list[Group], settings: Settings) -> str:
    if settings.format is not None:
        data_model = FORMATS[settings.format]
        if data_model != "NETCDF4" and (obstacle := classic.obstacle(groups, data_model)):
            raise RemapError(f"The {settings.format} format can't hold the result: {obstacle}. Choose netcdf4.")
        return data_model
    candidates = [source]
    if source in classic.VERSIONS:
        compressed = any(variable.filters for variable in groups[0].variables.values())
        candidates = [] if compressed else [k for k, v in classic.VERSIONS.items() if v >= classic.VERSIONS[source]]
    return next((each for each in candidates if each == "NETCDF4" or not classic.obstacle(groups, each)), "NETCDF4")


def _provenance(attrs: Mapping[str, Any], plans: list[GroupPlan], settings: Settings) -> dict[str, Any]:
    line = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}: {settings.command}".encode(errors="backslashreplace").decode()
    history: Any = attrs.get("history")
    if isinstance(history, bytes):
        history = line.encode() + b"\n" + history
    else:
        history = "\n".join([line, *(history if isinstance(history, list) else [str(history)] if history else [])])
    return {
        "history": history,
        "remap_source_grid": _sources(plans),
        "remap_target_grid": _target(plans),
        "remap_method": _methods(plans),
        "remap_version": f"remapgpu {VERSION}",
    }


def _sources(plans: list[GroupPlan]) -> str:
    return _listed(on.source.name for each in plans for on in each.plan.horizontals)


def _target(plans: list[GroupPlan]) -> str:
    return _listed(each.plan.target.name or "new levels" for each in plans)


def _methods(plans: list[GroupPlan]) -> str:
    return _listed(task.recipe.method.name for each in plans for task in each.plan.tasks) or "none"


def _listed(names: Iterable[str]) -> str:
    return ", ".join(dict.fromkeys(names))
