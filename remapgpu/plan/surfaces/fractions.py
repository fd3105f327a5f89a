"""Plan the weighting of fields by a fraction of each cell."""

from collections.abc import Hashable, Mapping
from difflib import get_close_matches

from remapgpu.discover import surfaces
from remapgpu.discover.horizontal.axes import Horizontal
from remapgpu.discover.models.table import Role
from remapgpu.discover.schema import Schema
from remapgpu.engines.arrays import working_dtype
from remapgpu.errors import RemapError
from remapgpu.plan.fields import Field, PlannedStep
from remapgpu.plan.operands import COLUMNS, Derived, operand_of
from remapgpu.plan.options import FractionArgument
from remapgpu.steps.fractions import CleanFraction, GapsAsZero, OverFraction, RemappedFraction, Rounded, TimesFraction

NO_LAND_FRACTION = (
    "This land model's data has no landfrac, so a coastal cell counts as if it were all land, and totals aren't kept. "
    "Keep landfrac beside the fields, or pass fraction=False if that is what you want."
)


class FractionPlanner:
    def __init__(self, schema: Schema, asked: FractionArgument) -> None:
        self._schema, self._variables = schema, schema.variables
        self._by_field = asked if isinstance(asked, Mapping) else {}
        self._for_all = asked if isinstance(asked, str) else None
        land = () if asked is False or self._for_all is not None else schema.land
        self._of_land = {each: surfaces.land_fraction(self._variables, each) for each in land}
        named = self._for_all, *self._by_field.values(), *self._of_land.values()
        self.fractions = {name for name in named if isinstance(name, str)}
        """The variables that weight others."""
        for name in self.fractions:
            self._placed(name)
        self.warnings: set[str] = set()
        self._derived: dict[tuple[Hashable, ...], tuple[Derived, Derived]] = {}

    def fraction_of(self, key: Hashable, cells: Horizontal) -> Hashable | None:
        """The variable that weights a field, if any does. A fraction isn't weighted, and nor are most flags."""
        name = self._variables.name_of(key)
        is_land_mask = self._of_land.get(cells) is not None and self._variables.has_role(key, Role.LAND_MASK)
        can_be_weighted = self._variables[key].is_continuous or self._by_field.get(name) or is_land_mask
        if key in self.fractions or not cells.dims or not can_be_weighted:
            return None
        if name in self._by_field:
            return self._by_field[name] or None
        if self._for_all is not None:
            return self._for_all if self._placed(self._for_all).source.token == cells.source.token else None
        if cells in self._of_land and self._of_land[cells] is None:
            self.warnings.add(NO_LAND_FRACTION)
        return self._of_land.get(cells)

    def widen(self, field: Field, fraction: Hashable) -> None:
        """Give a field the time along which its fraction varies. This comes before any step counts its axes."""
        placed, name = self._placed(fraction), self._variables.name_of(field.key)
        extra = [dim for dim in self._variables[fraction].dims if dim not in (*placed.dims, *field.sizes)]
        if placed.source.token != field.recipe.source.token or not all(map(self._variables.is_time, extra)):
            raise RemapError(
                f"{fraction!r}, on {self._variables[fraction].dims}, can't weight {name!r}, on {field.decoded.dims}. "
                "A fraction must lie on the field's grid, and have no other axes but the field's own and time."
            )
        field.sizes = {dim: self._variables.sizes[dim] for dim in extra} | field.sizes

    def add_steps(self, field: Field, fraction: Hashable) -> None:
        if not field.new_axes.keys().isdisjoint(self._variables[fraction].dims):
            raise RemapError(
                f"{fraction!r} lies on the old levels, so it can't weight fields on the new ones. Go to the new "
                "levels first, with ds.remap.to_levels(), and then remap."
            )
        clean, remapped = self._weights(fraction, field)
        found = str(fraction) if fraction in self._of_land.values() else None
        field.before.append(PlannedStep(TimesFraction(f"weighted by {fraction}", found), (clean,)))
        field.after.append(PlannedStep(OverFraction(), (remapped,)))
        if self._variables.has_role(field.key, Role.LAND_MASK):
            field.after.append(PlannedStep(Rounded()))
        field.recorded["remap_fraction"] = str(fraction)
        field.may_gain_gaps = True

    def add_own_step(self, field: Field) -> None:
        field.before.append(PlannedStep(GapsAsZero()))

    def _weights(self, fraction: Hashable, field: Field) -> tuple[Derived, Derived]:
        """The fraction on the source, and on the target."""
        key = fraction, working_dtype(field.decoded.dtype).name, field.recipe.token
        if key not in self._derived:
            stored = operand_of(self._variables, fraction, self._placed(fraction))
            clean = Derived(CleanFraction(key[1]), (stored,), stored.dims)
            remapped = Derived(
                derivation=RemappedFraction(stored.dims.index(COLUMNS)),
                inputs=(clean,),
                dims=stored.dims,
                new_sizes={COLUMNS: field.recipe.n_target},
                recipe=field.recipe,
            )
            self._derived[key] = clean, remapped
        return self._derived[key]

    def _placed(self, fraction: Hashable) -> Horizontal:
        if fraction not in self._variables:
            hint = get_close_matches(str(fraction), map(str, self._variables), n=1)
            cure = f"Did you mean {hint[0]!r}?" if hint else "Keep it beside the fields that it weights."
            raise RemapError(f"fraction= names {fraction!r}, which the data doesn't hold. {cure}")
        placed = self._schema.horizontal_of(fraction)
        if placed not in self._schema.horizontals or self._variables[fraction].dtype.kind not in "fiub":
            raise RemapError(f"fraction= names {fraction!r}, which isn't a field of numbers on the source grid.")
        assert placed is not None
        return placed
