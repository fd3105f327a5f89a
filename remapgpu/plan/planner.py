"""Sources, a target and options, bound together. Every interface makes its plans here."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from remapgpu.discover.horizontal import maps, sources, stated
from remapgpu.discover.horizontal.axes import Horizontal
from remapgpu.discover.horizontal.stated import SourceArgument
from remapgpu.discover.schema import Schema
from remapgpu.discover.variables import LONE, Variables
from remapgpu.discover.vertical.coordinates import Vertical
from remapgpu.errors import RemapError
from remapgpu.formats.maps.bare import BareWeights
from remapgpu.formats.maps.read import read_map
from remapgpu.formats.netcdf import truncation
from remapgpu.grids.column import OwnColumns, SingleColumn
from remapgpu.grids.protocols import Source
from remapgpu.plan import targets
from remapgpu.plan.build import Selection, build
from remapgpu.plan.model import Plan
from remapgpu.plan.options import Options
from remapgpu.plan.targets import LabeledTarget, bands
from remapgpu.plan.tracks import tables
from remapgpu.plan.tracks.build import along
from remapgpu.plan.tracks.tables import Track
from remapgpu.weights import methods
from remapgpu.weights.offline import MapFile, MapSource

EVERYTHING = Selection()

ANALYSES = ("zonal_mean", "global_mean", "levels_only")
"""Keywords that take True, and ask for something else than a grid or points."""

_MEANS: Mapping[str | None, Callable[..., LabeledTarget]] = {
    "zonal_mean": bands.zonal_target,
    "global_mean": bands.global_target,
}
_SINGLE_COLUMN = Horizontal((), (), SingleColumn())
# With no horizontal axes named, every column stays where it is, however many there are.
_OWN_COLUMNS = Horizontal((), (), OwnColumns())


@dataclass(frozen=True, eq=False)
class Request:
    """What the user asked for, checked as far as it can be without the data."""

    options: Options
    where: Mapping[str, Any]
    """Those of the keywords that give the target, and were passed."""
    to_points: bool = False
    analysis: str | None = None
    """One of `ANALYSES`."""
    track: Track | None = None

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any], to_points: bool = False) -> "Request":
        to_points = to_points or keywords.get("track") is not None
        keywords, analysis = _with_analysis(keywords, to_points)
        keywords, track = tables.split(keywords) if to_points else (keywords, None)
        about_target = targets.KEYWORDS if to_points else ("grid", *targets.KEYWORDS)
        where = {name: keywords[name] for name in about_target if keywords.get(name) is not None}
        options = Options.from_keywords({name: value for name, value in keywords.items() if name not in about_target})
        request = cls(options, where, to_points, analysis, track)
        request._check_analysis()
        return request

    def for_data(self, variables: Variables) -> "Planner":
        """Find the sources in the data, and the target that goes with them."""
        self._check_named_variables(variables)
        offline = self._map_file()
        if isinstance(offline, MapFile):
            return Planner(self.options, _on_map(variables, offline.source), targets.map_target(offline))
        if self.analysis == "levels_only":
            return Planner(self.options, (_OWN_COLUMNS,), LabeledTarget(OwnColumns(), (), {}))
        if self._is_for_single_column(variables):
            return Planner(self.options, (_SINGLE_COLUMN,), LabeledTarget(SingleColumn(), (), {}))
        known = stated.read(self.options.source)
        find = maps.for_bare_weights if offline else sources.find
        question = "find", stated.token(known), offline is None
        return self._for_sources(variables.remembered(question, lambda: tuple(find(variables, known))), offline)

    def for_grid(self, grid: SourceArgument) -> "Planner":
        """The same from a grid, its name or its file."""
        offline, horizontals = self._map_file(), stated.without_data(grid, self.options.source)
        if not isinstance(offline, MapFile):
            return self._for_sources(horizontals, offline)
        variables = stated.as_variables(horizontals[0].source, horizontals[0].shape)
        return Planner(self.options, _on_map(variables, offline.source), targets.map_target(offline))

    def _for_sources(self, horizontals: tuple[Horizontal, ...], bare: BareWeights | None) -> "Planner":
        source, *others = (each.source for each in horizontals)
        if self.analysis in _MEANS:
            target = _MEANS[self.analysis](horizontals[0], **self.where)
        elif self.to_points:
            target = targets.point_target(source, **self.where)
        else:
            target = targets.grid_target(source, others=others, **self.where)
        if bare:
            horizontals = (maps.under_bare_weights(horizontals, bare, target.target),)
            self._check_methods(horizontals[0].source)
        elif not any(methods.METHODS[name].needs_cells for name in self._named_methods()):
            target = target.without_doubtful_cells()
        return Planner(self.options, horizontals, target, self.track)

    def _named_methods(self) -> set[str]:
        method = self.options.method
        return set(method.values() if isinstance(method, Mapping) else [method]) - {"auto"}

    def _check_methods(self, source: Source) -> None:
        for name in self._named_methods():
            methods.named(name, source)

    def _check_analysis(self) -> None:
        options = self.options
        if self.track and options.weights is not None:
            raise RemapError("A map file has its own target, so it can't follow a track. Leave out weights=.")
        if self.analysis and options.weights is not None:
            raise RemapError(f"A map file has its own target. Leave out either weights= or {self.analysis}=.")
        if self.analysis != "levels_only":
            return
        if options.new_levels is None:
            raise RemapError("No new levels were given. Pass plev=, z=, z_reference= or levels=.")
        horizontal = {"source": options.source, "fraction": options.fraction or None, **self.where}
        horizontal["method"] = None if options.method == "auto" else options.method
        for name in (name for name, value in horizontal.items() if value is not None):
            raise RemapError(f"{name}= is for the horizontal step, and only the levels are to change. Leave it out.")

    def _is_for_single_column(self, variables: Variables) -> bool:
        kind, named = self.options.hints.level_kind, self.options.hints.level_coordinate
        if kind is None or self.analysis or self.where or self.to_points or self.options.source is not None:
            return False
        return variables.remembered(("single", kind, named), lambda: Vertical(variables, kind, named).is_single_column)

    def _check_named_variables(self, variables: Variables) -> None:
        """A misspelt name would quietly give another method, leave a wind as two scalars, or take another pressure."""
        method = self.options.method
        if isinstance(method, Mapping) and not variables.is_lone and (unknown := method.keys() - variables.keys()):
            raise RemapError(
                f"method names {', '.join(sorted(map(repr, unknown)))}, which the data doesn't hold. "
                "Use the names of its variables."
            )
        for keyword, name in self.options.named_variables():
            if keyword in ("pressure", "height") and not isinstance(name, str):
                raise RemapError(
                    f"A Remapper serves many Datasets, so {keyword}= must name a variable that each holds."
                )
            if name not in variables and name != variables.name_of(LONE):
                raise RemapError(f"{keyword}= names {name!r}, which the data doesn't hold. Check the name.")

    def _map_file(self) -> MapFile | BareWeights | None:
        weights = self.options.weights
        if weights is None:
            return None
        if not isinstance(weights, str | os.PathLike):
            raise RemapError(f"weights= is the path of a map file, not {type(weights).__name__}.")
        path = Path(weights).expanduser()
        if not path.is_file():
            raise RemapError(f"There is no map file {path}. Check the path in weights=.")
        truncation.check_file(path)
        offline = read_map(path)
        if isinstance(offline, BareWeights):
            if not self.where:
                raise RemapError(
                    f"The map {path} holds weights and no grids, as xESMF's files do. Pass the target that they were "
                    "made for as well: its Dataset or file as grid=, or lat= and lon=."
                )
            return offline
        for name in *self.where, *(["source"] if self.options.source is not None else []):
            raise RemapError(f"This map file has its own source and target. Leave out either weights= or {name}=.")
        self._check_methods(offline.source)
        return offline


@dataclass(frozen=True, eq=False)
class Planner:
    options: Options
    horizontals: tuple[Horizontal, ...]
    """The sources, as they lie in the data that they were found in. The main one comes first."""
    target: LabeledTarget
    track: Track | None = None

    def plan(self, variables: Variables, selection: Selection = EVERYTHING) -> Plan:
        """The plan for the data that the sources were found in."""
        return self._plan(variables, self.horizontals, selection)

    def plan_again(self, variables: Variables) -> Plan:
        """The plan for other data on the same sources. It needs no coordinates, but any that it has must agree."""
        if isinstance(source := self.horizontals[0].source, MapSource):
            horizontals = _on_map(variables, source)
        elif self.horizontals[0] in (_SINGLE_COLUMN, _OWN_COLUMNS):
            horizontals = self.horizontals
        else:
            question = "find again", stated.token(self.horizontals)
            horizontals = variables.remembered(question, lambda: sources.find_again(variables, self.horizontals))
        return self._plan(variables, horizontals, EVERYTHING)

    def _plan(self, variables: Variables, horizontals: tuple[Horizontal, ...], selection: Selection) -> Plan:
        def decide() -> Plan:
            return build(Schema.of(variables, horizontals, self.options.hints), self.target, self.options, selection)

        question = "plan", stated.token(horizontals), self.target.token, self.options.token, selection
        plan = variables.remembered(question, decide)
        return along(self.track, plan, variables) if self.track else plan


def _with_analysis(keywords: Mapping[str, Any], to_points: bool) -> tuple[dict[str, Any], str | None]:
    """The other keywords, with the defaults that the analysis has, and the analysis."""
    asked = [name for name in ANALYSES if keywords.get(name)]
    if len(asked) + to_points > 1:
        raise RemapError(f"{asked[0]}= can't go with {asked[1] + '=' if asked[1:] else 'points'}. Choose one of them.")
    others = {name: value for name, value in keywords.items() if name not in ANALYSES}
    if asked and asked[0] in _MEANS:
        # The mean temperature of the sea at 45N is wanted, though less than half of that band is sea.
        others.setdefault("min_valid", 0.0)
    return others, next(iter(asked), None)


def _on_map(variables: Variables, source: MapSource) -> tuple[Horizontal, ...]:
    return variables.remembered(("map", source.token), lambda: maps.find(variables, source))
