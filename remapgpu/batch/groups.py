"""The conversion of one group of a file: its Plan, and the variables that its output will hold."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np
import xarray as xr

from remapgpu.batch.settings import Settings
from remapgpu.discover.horizontal import coordinates, refusals
from remapgpu.discover.variables import Variables
from remapgpu.errors import GridError, RemapError
from remapgpu.execute.files import FileJob
from remapgpu.execute.pieces import Piece
from remapgpu.formats.netcdf.inputs import from_variable, lazy_variable
from remapgpu.formats.netcdf.model import Group, Sinks, Stored
from remapgpu.plan.build import Selection
from remapgpu.plan.planner import Planner, Request
from remapgpu.plan.vertical import borrowing


class GroupContents:
    """A group's own variables, and those of its ancestors whose names and axes mean the same in it."""

    def __init__(self, group: Group) -> None:
        self.group = group
        self.stored: dict[Hashable, Stored] = {}
        self.adopted: list[str] = []
        """Those variables of another file that the output is to hold."""
        hidden: set[str] = set()
        for each in group.lineage():
            self.stored |= {
                k: v for k, v in each.variables.items() if k not in self.stored and hidden.isdisjoint(v.dims)
            }
            hidden |= each.dims.keys()

    @cached_property
    def variables(self) -> Variables:
        """Without any variable that has an axis twice. xarray can't handle one, so it can only be copied."""
        usable = {name: each for name, each in self.stored.items() if len(set(each.dims)) == len(each.dims)}
        named = {name for each in usable.values() for name in (*each.dims, *_coordinates_of(each))}
        return Variables({name: lazy_variable(each) for name, each in usable.items()}, named.intersection(usable))

    @property
    def may_hold_fields(self) -> bool:
        return bool(coordinates.all_sets(self.variables)) or refusals.likeliest_axis(self.variables) is not None

    def add(self, borrowed: Mapping[Hashable, xr.Variable]) -> None:
        """Variables of another file, which are read as inherited ones are."""
        self.stored |= {name: from_variable(each) for name, each in borrowed.items()}
        del self.variables

    def forget(self, names: set[Hashable]) -> None:
        self.stored = {name: each for name, each in self.stored.items() if name not in names}
        del self.variables


def planner_for(contents: GroupContents, settings: Settings) -> Planner | GridError:
    """The sources in a group and their target or, if it has no grid that we know, why not."""
    keywords, borrowed = borrowing.borrow(contents.variables, settings.keywords)
    if borrowed:
        contents.add(borrowed)
        contents.adopted = [str(name) for name in borrowed.keys() - borrowing.only_read(borrowed, keywords)]
    if isinstance(ways := keywords.get("extrapolate"), Mapping):
        keywords["extrapolate"] = {name: each for name, each in ways.items() if name in contents.variables}
    if isinstance(method := keywords.get("method"), Mapping):
        keywords["method"] = {name: each for name, each in method.items() if name in contents.variables}
    if isinstance(fraction := keywords.get("fraction"), Mapping):
        keywords["fraction"] = {name: each for name, each in fraction.items() if name in contents.variables}
    request = Request.from_keywords(keywords, settings.points)
    found = _attempt(request, contents.variables)
    if isinstance(found, GridError) and request.options.source is not None:
        # Excluded coordinates still give the columns' order, unless they fit no grid and one has been named.
        placing = {name for names in coordinates.on_sphere(contents.variables) for name in names}
        if excluded := placing.intersection(settings.exclude):
            contents.forget(excluded)
            return _attempt(request, contents.variables)
    return found


def _attempt(request: Request, variables: Variables) -> Planner | GridError:
    try:
        return request.for_data(variables)
    except GridError as refusal:
        return refusal


class GroupPlan:
    def __init__(self, contents: GroupContents, planner: Planner, settings: Settings) -> None:
        self.group, self.variables, self.planner = contents.group, contents.variables, planner
        kept = settings.kept(self.group) + [name for name in contents.adopted if name not in settings.exclude]
        self.plan = plan = planner.plan(self.variables, self._selection(kept, settings))
        repeating = [name for name in kept if name not in self.variables]
        for name in repeating:
            if any(each.dims and each.holds(contents.stored[name].dims) for each in plan.horizontals):
                raise RemapError(f"{name!r} has an axis twice, so it can't be remapped. Exclude it.")
        self._job = FileJob(plan, contents.stored, settings.significant_digits)
        self.results = self._job.results
        self.copied = {str(name): contents.stored[name] for name in (*plan.copied, *repeating)}
        for key, changes in plan.edited.items():
            stored = contents.stored[key]
            self.copied[str(key)] = replace(stored, attrs=changes.attrs.applied_to(stored.attrs))
        added = {**plan.cell_variables, **plan.new_coordinates}
        if settings.format not in (None, "netcdf4"):
            added = {name: _in_classic_types(name, each) for name, each in added.items()}
        self.added = {str(name): from_variable(each) for name, each in added.items()}
        self.added |= {name: each for name, each in (self.copied | self.results).items() if name in contents.adopted}

    def _selection(self, kept: list[str], settings: Settings) -> Selection:
        """What a group inherits is read where it is needed, but written only in its own group."""
        excluded = frozenset(self.variables).difference(kept)
        if settings.variables is None:
            return Selection(excluded=excluded)
        chosen = (name for name in kept if not self.group.spellings(name).isdisjoint(settings.variables))
        return Selection(frozenset(chosen), excluded)

    def pieces(self) -> list[Piece]:
        return self._job.pieces()

    def run(self, piece: Piece, sinks: Sinks) -> None:
        self._job.run(piece, lambda name: sinks[self.group.path, name])


def _in_classic_types(name: Hashable, label: xr.Variable) -> xr.Variable:
    """The classic formats hold text as rows of characters, and have no integers of 64 bits."""
    if label.dtype == np.int64 and (label.values == label.values.astype(np.int32)).all():
        return label.astype(np.int32)
    if label.dtype.kind not in "OU" or not any(isinstance(each, str) for each in label.values.flat):
        return label
    text = np.char.encode(label.to_base_variable().fillna("").values.astype(str), "utf-8")
    characters = np.ascontiguousarray(text)[..., None].view("S1")
    return xr.Variable((*label.dims, f"{name}_length"), characters, label.attrs | {"_Encoding": "utf-8"})


def _coordinates_of(variable: Stored) -> list[str]:
    return str(variable.attrs.get("coordinates", "")).split()
