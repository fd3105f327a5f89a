"""From a Schema, a target and the options to a Plan."""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import xarray as xr

from remapgpu.discover.horizontal import leftovers, polygons
from remapgpu.discover.horizontal.axes import Dims, Horizontal
from remapgpu.discover.models.table import Role
from remapgpu.discover.schema import Schema
from remapgpu.discover.variables import LONE
from remapgpu.discover.vertical.coordinates import formula_terms
from remapgpu.errors import RemapError
from remapgpu.formats import packing, uxgrids
from remapgpu.formats.units import square_metres_in
from remapgpu.grids.kinds.latlon import LatLon
from remapgpu.grids.kinds.polygons import Polygons
from remapgpu.plan import metadata, tasks
from remapgpu.plan.fields import Field
from remapgpu.plan.metadata import Surroundings
from remapgpu.plan.model import NOT_WANTED, Metadata, Output, Plan, Task
from remapgpu.plan.options import Options
from remapgpu.plan.steps import StepPlanner
from remapgpu.plan.surfaces import areas
from remapgpu.plan.targets import LabeledTarget, bands
from remapgpu.plan.tracks.tables import POINTS
from remapgpu.plan.vertical.routes import SURFACE_ATTRIBUTE

_LEFT_AS_THEY_WERE = " Remap such fields apart from the others, with their own source= or weights=, or leave them out."


@dataclass(frozen=True)
class Selection:
    """Which variables the result is to hold. The others are still read where those need them."""

    fields: frozenset[Hashable] | None = None
    """The only fields, if not all are wanted. What they rest on stays, and so does whatever has no horizontal axis."""
    excluded: frozenset[Hashable] = frozenset()


class _Obstacle(NamedTuple):
    """Why a variable can be neither remapped nor copied, and what the user can do about it."""

    cause: str
    cure: str


def build(schema: Schema, target: LabeledTarget, options: Options, selection: Selection) -> Plan:
    return _Builder(schema, target, options, selection).plan()


class _Builder:
    def __init__(self, schema: Schema, target: LabeledTarget, options: Options, selection: Selection) -> None:
        self._schema, self._variables, self._target, self._options = schema, schema.variables, target, options
        self._selection, self._steps = selection, StepPlanner(schema, target.target, options, target.dims == (POINTS,))
        self._outdated = self._outdated_variables()

    def plan(self) -> Plan:
        variables, dropped = self._variables, dict.fromkeys(self._selection.excluded, NOT_WANTED) | self._outdated
        placed = {key: self._schema.horizontal_of(key) for key in variables if key not in dropped}
        meaningless = self._without_a_mean(placed)
        unfit = self._staggered(placed) | self._along_replaced_axes(placed)
        dropped |= dict.fromkeys(meaningless, bands.NO_MEAN) | {key: each.cause for key, each in unfit.items()}
        placed = {key: on for key, on in placed.items() if key not in dropped}
        fields = self._fields({key: on for key, on in placed.items() if on})
        others = [key for key, on in placed.items() if not on]
        unplaced, is_selective = self._unplaced(others, has_fields=bool(fields)), self._selection.fields is not None
        unwanted = [key for key, on in placed.items() if on and key not in fields]
        unwanted += [key for key in unplaced if is_selective and key not in (self._selection.fields or ())]
        dropped |= dict.fromkeys(unwanted, NOT_WANTED)
        unplaced = {key: dims for key, dims in unplaced.items() if key not in dropped}
        has_columns = bool(self._schema.horizontals[0].dims)
        if is_selective and not has_columns:
            dropped |= dict.fromkeys(self._unchosen_surfaces(others, fields), NOT_WANTED)
        copied = {
            key: "it has no horizontal axis" if has_columns else "it has no levels"
            for key in others
            if key not in dropped
        }
        copied |= dict.fromkeys(unplaced, "no grid is known along its horizontal axis")
        left = [leftovers.report(variables, unplaced) + _LEFT_AS_THEY_WERE] if unplaced else []
        # A profile with no horizontal axis comes through, and keeps its levels' labels.
        for dim in {dim for key in copied for dim in variables[key].dims} & self._level_labels():
            del dropped[dim]
            copied[dim] = "a variable that is copied lies along it"

        coordinates, cells = self._added_variables({*fields, *copied}, fields)
        has_cell_measure = "area" in cells and square_metres_in(str(cells["area"].attrs.get("units"))) is not None
        around = Surroundings(dropped, has_cell_measure, self._target.grid_mapping)
        planned = tuple(self._tasks(fields, around))
        outputs = {each.name: each for task in planned for each in task.outputs if each.name in fields}
        self._check_names(coordinates.keys() | set(self._target.dims), fields, copied)
        return Plan(
            horizontals=self._schema.horizontals,
            target=self._target,
            tasks=planned,
            outputs={key: outputs[key] for key in fields},
            copied={key: copied[key] for key in variables if key in copied},
            dropped={key: dropped[key] for key in variables if key in dropped},
            edited=self._edited(copied, dropped.keys() - coordinates.keys() - cells.keys(), coordinates),
            new_coordinates=coordinates,
            cell_variables=cells,
            sizes=self._result_sizes(outputs, copied, coordinates | cells),
            has_new_levels=any(field.new_axes for field in fields.values()),
            backend=self._options.backend,
            min_valid=self._options.min_valid,
            warnings=(*self._warnings(planned), *left, *meaningless.values(), *self._reports(unfit)),
            leftovers="".join(left),
        )

    def _outdated_variables(self) -> dict[Hashable, str]:
        """What describes the source or its levels, each with the reason for dropping it."""
        schema, reasons = self._schema, {}
        for key in schema.vertical.describing if schema.vertical else ():
            reasons[key] = "it describes the old levels"
        for horizontal in (*schema.horizontals, *schema.memberships):
            reasons |= dict.fromkeys(horizontal.own_variables, "it describes the source grid")
        reasons |= {key: "it describes the source grid" for key in uxgrids.NAMES if key in self._variables}
        return reasons | dict.fromkeys(schema.area_weights, "it is worked out anew for the target's cells")

    def _without_a_mean(self, placed: Mapping[Hashable, Horizontal | None]) -> dict[Hashable, str]:
        """The fields that a zonal or a global mean must leave out, each with what the user is told."""
        if not isinstance(self._target, bands.LabeledBands):
            return {}
        chosen, variables = self._selection.fields, self._variables
        wanted = (key for key, on in placed.items() if on and (chosen is None or key in chosen))
        found = bands.without_a_mean(variables, wanted)
        for key in found:
            if chosen is not None or key == LONE:
                raise RemapError(f"{variables.name_of(key)!r} can't be averaged: {bands.NO_MEAN}. Leave it out.")
        return {key: f"{key!r} was left out: {bands.NO_MEAN}." for key in found}

    def _staggered(self, placed: Mapping[Hashable, Horizontal | None]) -> dict[Hashable, _Obstacle]:
        """The fields that would be shifted if they were remapped from the cells. A map file is taken at its word."""
        on_cells = {key for key, on in placed.items() if on and isinstance(on.source, LatLon | Polygons)}
        causes = polygons.staggered_fields(self._variables) if on_cells else {}
        cure = "Remap it in a Dataset without the grid's other fields, with the bounds of its own coordinates."
        return {key: _Obstacle(cause, cure) for key, cause in causes.items() if key in on_cells}

    def _along_replaced_axes(self, placed: Mapping[Hashable, Horizontal | None]) -> dict[Hashable, _Obstacle]:
        """What lies along just one of the source's axes, as a zonal mean does, if the target takes that axis's name."""
        needed = {*self._target.labels, *self._target.dims}
        replaced = [dim for each in self._schema.horizontals for dim in each.dims if dim in needed]
        return {
            key: _Obstacle(
                f"it lies along only a part of the source's axes, and the target takes the name {dim!r}",
                f"To keep it, first use ds.rename({{{dim!r}: 'source_{dim}'}}).",
            )
            for key, on in placed.items()
            for dim in replaced
            if not on and dim in self._variables[key].dims
        }

    def _reports(self, unfit: Mapping[Hashable, _Obstacle]) -> Iterator[str]:
        """A warning for each obstacle. It is an error if a variable that it stops was asked for by name."""
        chosen, names = self._selection.fields, dict[_Obstacle, list[str]]()
        for key, obstacle in unfit.items():
            name = repr(self._variables.name_of(key))
            if key == LONE or key in (chosen or ()):
                raise RemapError(f"{name} can't be remapped: {obstacle.cause}. {obstacle.cure}")
            if chosen is None and key not in self._variables.sizes:
                names.setdefault(obstacle, []).append(name)
        for obstacle, each in names.items():
            subject = each[0] if len(each) == 1 else f"Each of {', '.join(each)}"
            yield f"{subject} was left out: {obstacle.cause}. {obstacle.cure}"

    def _unchosen_surfaces(self, others: list[Hashable], fields: dict[Hashable, Field]) -> list[Hashable]:
        """Where only the levels change, the other fields are copied. What places the columns is kept with any."""
        variables, vertical = self._variables, self._schema.vertical
        kept = {*(self._selection.fields or ()), *variables.coordinate_names}
        kept.update(name for field in fields.values() for name in self._companions(field))
        kept.update(variables.with_role(Role.LATITUDE, Role.LONGITUDE, Role.OUTLINE, Role.CELL_AREA, Role.AREA_WEIGHT))
        columns = vertical.horizontal_axes if vertical else set()
        return [key for key in others if key not in kept and not columns.isdisjoint(variables[key].dims)]

    def _level_labels(self) -> set[Hashable]:
        axes = self._schema.vertical.axes if self._schema.vertical else set()
        return axes.intersection(self._variables) - self._selection.excluded

    def _unplaced(self, others: list[Hashable], has_fields: bool) -> dict[Hashable, Dims]:
        """Those of the variables on no source that look like fields, each with its horizontal axes."""
        variables, horizontals = self._variables, self._schema.horizontals
        found = leftovers.find(variables, horizontals)
        if not has_fields and self._selection.fields is None:
            found |= leftovers.fields_along(variables, leftovers.long_axes(variables), horizontals)
        return {key: found[key] for key in others if key in found}

    def _fields(self, placed: dict[Hashable, Horizontal]) -> dict[Hashable, Field]:
        """Those that are wanted, with the fields that they can't be understood without."""
        chosen = self._selection.fields
        fields = {key: self._steps.field(key, on) for key, on in placed.items() if chosen is None or key in chosen}
        needed = {name for field in fields.values() for name in self._companions(field)} if chosen else set()
        fields |= {key: self._steps.field(key, placed[key]) for key in needed.intersection(placed) - fields.keys()}
        return {key: fields[key] for key in placed if key in fields}

    def _companions(self, field: Field) -> Iterator[Hashable]:
        """Its coordinates, the fraction that it is weighted by, and the surface pressure under its hybrid levels."""
        yield from field.decoded.text("coordinates").split()
        yield field.recorded.get("remap_fraction")
        yield field.recorded.get(SURFACE_ATTRIBUTE)
        own_axes = field.sizes.keys() - field.new_axes.keys()
        for dim in own_axes:
            if dim in self._variables:
                yield from formula_terms(self._variables[dim].text("formula_terms")).values()
        # EAMxx and CAM's dry-mass levels have coefficients, but no formula that names the surface pressure.
        coefficients = self._variables.with_role(Role.HYBRID_COEFFICIENT)
        if any(not own_axes.isdisjoint(self._level_axes_of(name)) for name in coefficients):
            yield from self._variables.with_role(Role.SURFACE_PRESSURE, Role.DRY_SURFACE_PRESSURE)

    def _level_axes_of(self, coefficient: Hashable) -> list[Hashable]:
        return [dim for dim in self._variables[coefficient].dims if not self._variables.is_time(dim)]

    def _tasks(self, fields: dict[Hashable, Field], around: Surroundings) -> Iterator[Task]:
        done: set[Hashable] = set()
        for key, field in fields.items():
            if key in done:
                continue
            vector, members = self._schema.vectors.get(key), [field]
            if vector and self._outdated.keys().isdisjoint(vector.names):
                members = [fields.get(each) or self._steps.field(each, field.horizontal) for each in vector.names]
            if len(members) < len(vector.names if vector else ()) or not (vector and tasks.can_turn(members)):
                vector, members = None, [field]
            done.update(each.key for each in members)
            yield tasks.task_of(members, vector, self._variables, self._target, around)

    def _added_variables(
        self, taken: set[Hashable], fields: dict[Hashable, Field]
    ) -> tuple[dict[Hashable, xr.Variable], dict[Hashable, xr.Variable]]:
        """The new coordinates, and what describes the target's cells. A DataArray has no room for most of that."""
        coordinates, levels = self._target.coordinates(), self._options.new_levels
        cells = self._target.cell_variables("nbnd" if self._variables.sizes.get("nbnd", 2) == 2 else "cell_nbnd")
        if (area := cells.get("area")) is not None and not self._variables.is_lone:
            measured = self._target.solid_angles() if "area" in self._target.own_cells else None
            solid_angles = area if measured is None else measured
            cells["area"] = areas.in_source_units(self._schema, area, solid_angles)
            weights = areas.weights(self._schema, solid_angles)
            cells |= {name: each for name, each in weights if name not in self._selection.excluded}
        cells = {k: v for k, v in cells.items() if k not in taken and (k == "gw" or not self._variables.is_lone)}
        for name, coordinate in coordinates.items():
            if f"{name}_bnds" in cells:
                coordinate.attrs["bounds"] = f"{name}_bnds"
        if levels and any(field.new_axes for field in fields.values()):
            if levels.dim in {*coordinates, *self._target.dims}:
                raise RemapError(f"The points have a coordinate {levels.dim!r}, as the levels will. Drop theirs.")
            surface = next((each.recorded.get(SURFACE_ATTRIBUTE) for each in fields.values() if each.new_axes), None)
            for name, variable in levels.variables(surface).items():
                if name == levels.dim or not self._variables.is_lone:
                    (coordinates if variable.dims == (name,) else cells)[name] = variable
        return coordinates, cells

    def _edited(
        self, copied: Iterable[Hashable], absent: set[Hashable], coordinates: dict[Hashable, xr.Variable]
    ) -> dict[Hashable, Metadata]:
        axes = {each.attrs.get("axis") for each in coordinates.values()} & {"X", "Y"}
        changes = {key: metadata.of_copy(key, self._variables[key], absent, axes) for key in copied}
        return {key: each for key, each in changes.items() if each}

    def _check_names(
        self, needed: set[Hashable], fields: dict[Hashable, Field], copied: Mapping[Hashable, str]
    ) -> None:
        for key in *fields, *copied:
            dims = (
                fields[key].sizes.keys() - fields[key].new_axes.keys() if key in fields else self._variables[key].dims
            )
            for name in needed.intersection((key, *dims)):
                raise RemapError(
                    f"The target needs the name {name!r}, but the data's {key!r} already uses it. "
                    f"Rename one of them first, as in ds.rename({{{name!r}: 'source_{name}'}})."
                )

    def _result_sizes(
        self, outputs: dict[Hashable, Output], copied: Mapping[Hashable, str], added: dict[Hashable, xr.Variable]
    ) -> dict[Hashable, int]:
        kept = [outputs.get(key) or self._variables[key] for key in self._variables if key in outputs or key in copied]
        return {dim: size for each in (*kept, *added.values()) for dim, size in zip(each.dims, each.shape, strict=True)}

    def _warnings(self, planned: tuple[Task, ...]) -> tuple[str, ...]:
        read = (self._variables[key] for key in frozenset().union(*(task.input_names for task in planned)))
        is_doubtful = any(packing.lost_gaps_in_packing(each.attrs, each.encoding, each.dtype) for each in read)
        return *([packing.FOREIGN_FILL] if is_doubtful else []), *self._steps.warnings
