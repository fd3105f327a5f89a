"""From a Schema, a target and the options to a Plan."""

import math
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass

import xarray as xr

from remapgpu.discover.horizontal import leftovers
from remapgpu.discover.horizontal.axes import Horizontal
from remapgpu.discover.schema import Schema
from remapgpu.discover.variables import LONE
from remapgpu.engines import dispatch
from remapgpu.errors import RemapError
from remapgpu.formats import packing
from remapgpu.plan import tasks
from remapgpu.plan.fields import Field
from remapgpu.plan.metadata import Surroundings
from remapgpu.plan.methods import Recipes
from remapgpu.plan.model import Output, Plan, Task
from remapgpu.plan.operands import COLUMNS, Operand, decoding
from remapgpu.plan.options import Options
from remapgpu.plan.targets import LabeledTarget
from remapgpu.plan.vertical.routes import LevelPlanner

_NOT_WANTED = "it was left out"
_LEFT_AS_THEY_WERE = " Remap such fields apart from the others, with their own source= or weights=, or leave them out."


@dataclass(frozen=True)
class Selection:
    """Which variables the result is to hold. The others are still read where those need them."""

    fields: frozenset[Hashable] | None = None
    """The only fields, if not all are wanted. Their coordinates stay, and so does whatever has no horizontal axis."""
    excluded: frozenset[Hashable] = frozenset()


def build(schema: Schema, target: LabeledTarget, options: Options, selection: Selection) -> Plan:
    return _Builder(schema, target, options, selection).plan()


class _Builder:
    def __init__(self, schema: Schema, target: LabeledTarget, options: Options, selection: Selection) -> None:
        self._schema, self._variables, self._target, self._options = schema, schema.variables, target, options
        self._selection, self._recipes = selection, Recipes(target.target, options)
        self._levels = None
        if schema.vertical and options.levels:
            self._levels = LevelPlanner(schema.variables, schema.vertical, options.levels, options)
        self._outdated = self._outdated_variables()

    def plan(self) -> Plan:
        variables, dropped = self._variables, dict.fromkeys(self._selection.excluded, _NOT_WANTED) | self._outdated
        placed = {key: self._schema.horizontal_of(key) for key in variables if key not in dropped}
        unplaced = leftovers.find(variables, self._schema.horizontals)
        dropped |= dict.fromkeys(self._unwanted([k for k, on in placed.items() if on or k in unplaced]), _NOT_WANTED)
        fields = {key: self._field(key, on) for key, on in placed.items() if on and key not in dropped}
        copied = {key: "it has no horizontal axis" for key, on in placed.items() if not on and key not in dropped}
        if not fields and self._selection.fields is None:
            unplaced |= leftovers.fields_along(variables, leftovers.long_axes(variables), self._schema.horizontals)
        unplaced = {key: dims for key, dims in unplaced.items() if key in copied}
        copied |= dict.fromkeys(unplaced, "no grid is known along its horizontal axis")
        left = [leftovers.report(variables, unplaced) + _LEFT_AS_THEY_WERE] if unplaced else []
        # A profile with no horizontal axis comes through, and keeps its levels' labels.
        for dim in {dim for key in copied for dim in variables[key].dims} & self._level_labels():
            del dropped[dim]
            copied[dim] = "a variable that is copied lies along it"

        coordinates, cells = self._added_variables({*fields, *copied}, fields)
        around = Surroundings(dropped, has_area="area" in cells, grid_mapping=self._target.grid_mapping)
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
            new_coordinates=coordinates,
            cell_variables=cells,
            sizes=self._result_sizes(outputs, copied, coordinates | cells),
            has_new_levels=any(field.new_axes for field in fields.values()),
            backend=self._options.backend,
            min_valid=self._options.min_valid,
            warnings=(*self._warnings(planned), *(self._levels.warnings if self._levels else ()), *left),
            leftovers="".join(left),
        )

    def _outdated_variables(self) -> dict[Hashable, str]:
        """What describes the source or its levels, each with the reason for dropping it."""
        old_levels = self._schema.vertical.describing if self._schema.vertical else ()
        old_grids = (key for horizontal in self._schema.horizontals for key in horizontal.own_variables)
        return dict.fromkeys(old_levels, "it describes the old levels") | dict.fromkeys(
            old_grids, "it describes the source grid"
        )

    def _level_labels(self) -> set[Hashable]:
        axes = self._schema.vertical.axes if self._schema.vertical else set()
        return axes.intersection(self._variables) - self._selection.excluded

    def _unwanted(self, fields: list[Hashable]) -> list[Hashable]:
        if (chosen := self._selection.fields) is None:
            return []
        described = (self._variables[key] for key in chosen if key in self._variables)
        kept = chosen.union(*(each.text("coordinates").split() for each in described))
        return [key for key in fields if key not in kept]

    def _field(self, key: Hashable, horizontal: Horizontal) -> Field:
        stored, name = self._variables[key], self._variables.name_of(key)
        recipe = self._recipes.for_field(horizontal.source, name, stored.is_continuous, is_alone=key == LONE)
        # Integers that are only picked keep their fill values as they are.
        stays_whole = not packing.is_packed(stored.attrs) and dispatch.result_dtype(recipe, stored.dtype).kind != "f"
        decoded, decodes = (stored, False) if stays_whole else decoding(stored)
        operand = Operand(key, stored.dims, horizontal, decodes)
        dims = operand.dims if horizontal.dims else (COLUMNS, *operand.dims)
        sizes = stored.sizes | {COLUMNS: math.prod(horizontal.shape)}
        field = Field(key, decoded, operand, recipe, {dim: sizes[dim] for dim in dims})
        if self._levels and (dim := self._levels.level_axis(key)) is not None:
            self._levels.add_step(field, dim)
        return field

    def _tasks(self, fields: dict[Hashable, Field], around: Surroundings) -> Iterator[Task]:
        done: set[Hashable] = set()
        for key, field in fields.items():
            if key in done:
                continue
            vector, members = self._schema.vectors.get(key), [field]
            if vector and self._outdated.keys().isdisjoint(vector.names):
                members = [fields.get(each) or self._field(each, field.horizontal) for each in vector.names]
            if len(members) < len(vector.names if vector else ()) or not (vector and tasks.can_turn(members)):
                vector, members = None, [field]
            done.update(each.key for each in members)
            yield tasks.task_of(members, vector, self._variables, self._target, around)

    def _added_variables(
        self, taken: set[Hashable], fields: dict[Hashable, Field]
    ) -> tuple[dict[Hashable, xr.Variable], dict[Hashable, xr.Variable]]:
        """The new coordinates, and what describes the target's cells. A DataArray has no room for most of that."""
        coordinates, levels = self._target.coordinates(), self._options.levels
        cells = self._target.cell_variables("nbnd" if self._variables.sizes.get("nbnd", 2) == 2 else "cell_nbnd")
        cells = {k: v for k, v in cells.items() if k not in taken and (k == "gw" or not self._variables.is_lone)}
        for name, coordinate in coordinates.items():
            if f"{name}_bnds" in cells:
                coordinate.attrs["bounds"] = f"{name}_bnds"
        if levels and any(field.new_axes for field in fields.values()):
            if levels.name in {*coordinates, *self._target.dims}:
                raise RemapError(f"The points have a coordinate {levels.name!r}, as the levels will. Drop theirs.")
            coordinates[levels.name] = levels.coordinate()
        return coordinates, cells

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
        return (packing.FOREIGN_FILL,) if is_doubtful else ()
