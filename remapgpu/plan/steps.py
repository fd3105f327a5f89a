"""Give each field its method and its steps, in the order in which they run."""

import math
from collections.abc import Hashable

from remapgpu.discover.horizontal.axes import Horizontal
from remapgpu.discover.members import Membership
from remapgpu.discover.models.table import Role
from remapgpu.discover.schema import Schema
from remapgpu.discover.variables import LONE
from remapgpu.engines import dispatch
from remapgpu.formats import packing
from remapgpu.grids.protocols import Target
from remapgpu.plan.fields import Field, PlannedStep
from remapgpu.plan.methods import Recipes, Values
from remapgpu.plan.operands import COLUMNS, Operand, decoding, operand_of
from remapgpu.plan.options import Options
from remapgpu.plan.surfaces.fractions import FractionPlanner
from remapgpu.plan.vertical.routes import LevelPlanner
from remapgpu.steps.markers import DefaultFill, Marker, ZeroKelvin
from remapgpu.steps.members import CellMeans


class StepPlanner:
    def __init__(self, schema: Schema, target: Target, options: Options, is_track: bool = False) -> None:
        self._is_track = is_track
        self._schema, self._variables, self._recipes = schema, schema.variables, Recipes(target, options)
        self.fractions = FractionPlanner(schema, options.fraction)
        self.levels = None
        if schema.vertical and options.new_levels:
            self.levels = LevelPlanner(schema.variables, schema.vertical, options.new_levels, options)

    @property
    def warnings(self) -> tuple[str, ...]:
        """What the user is to be told of the fields so far."""
        return *self.fractions.warnings, *(self.levels.warnings if self.levels else ())

    def field(self, key: Hashable, horizontal: Horizontal) -> Field:
        membership = self._schema.memberships.get(horizontal)
        fraction = self.fractions.fraction_of(key, membership.cells if membership else horizontal)
        field = self._unstepped(key, horizontal, self._kind_of_values(key, fraction))
        is_averaged = not field.recipe.method.picks
        if fraction is not None and is_averaged:
            self.fractions.widen(field, fraction)
        field.marker = self._marker(field)
        if self.levels and (dim := self.levels.level_axis(key)) is not None:
            self.levels.add_step(field, dim)
        if membership:
            self._add_cell_means(field, membership)
        if fraction is not None and is_averaged:
            self.fractions.add_steps(field, fraction)
        elif key in self.fractions.fractions:
            self.fractions.add_own_step(field)
        if field.recipe.method.reduces:
            over = "longitude" if field.recipe.target.shape else "area"
            field.recorded["cell_methods"] = f"{field.decoded.text('cell_methods')} {over}: mean".strip()
        return field

    def _kind_of_values(self, key: Hashable, fraction: Hashable | None) -> Values:
        if fraction is not None or key in self.fractions.fractions:
            return Values.WEIGHTED
        if not self._variables[key].is_continuous:
            return Values.FLAGS
        return Values.FRACTIONS if self._variables.has_role(key, Role.AREA_FRACTION) else Values.CONTINUOUS

    def _unstepped(self, key: Hashable, horizontal: Horizontal, values: Values) -> Field:
        stored, name = self._variables[key], self._variables.name_of(key)
        recipe = self._recipes.for_field(horizontal.source, name, values, is_alone=key == LONE)
        # Integers that are only picked keep their fill values as they are.
        stays_whole = not packing.is_packed(stored.attrs) and dispatch.result_dtype(recipe, stored.dtype).kind != "f"
        decoded, decodes = (stored, False) if stays_whole and not self._is_track else decoding(stored)
        operand = Operand(key, stored.dims, horizontal, decodes)
        dims = operand.dims if horizontal.dims else (*operand.dims, COLUMNS)
        sizes = stored.sizes | {COLUMNS: math.prod(horizontal.shape)}
        return Field(key, decoded, operand, recipe, {dim: sizes[dim] for dim in dims})

    def _marker(self, field: Field) -> Marker | None:
        """A value that may stand for a gap. One that is only picked harms no other, and stays as it is."""
        if field.decoded.dtype.kind != "f" or field.recipe.method.picks or not field.horizontal.dims:
            return None
        if ends := packing.unpacked_default_fill(field.decoded.encoding):
            return DefaultFill(*ends)
        return ZeroKelvin() if self._variables.has_role(field.key, Role.ZERO_WHERE_ABSENT) else None

    def _add_cell_means(self, field: Field, membership: Membership) -> None:
        along = membership.along
        step = CellMeans(field.dims.index(COLUMNS), membership.cells.shape, f"mean over each cell's {along.dims[0]}s")
        inputs = tuple(operand_of(self._variables, name, along) for name in (membership.share, *membership.places))
        field.before.append(PlannedStep(step, inputs))
        field.may_gain_gaps = True
