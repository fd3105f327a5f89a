"""What each variable and each axis of some data is."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from remapgpu.discover import members, surfaces, vectors
from remapgpu.discover.horizontal.axes import Horizontal
from remapgpu.discover.members import Membership
from remapgpu.discover.models.table import Role
from remapgpu.discover.variables import Variables
from remapgpu.discover.vectors import Components, Vector
from remapgpu.discover.vertical.coordinates import LevelKind, Vertical
from remapgpu.errors import RemapError


@dataclass(frozen=True)
class Hints:
    """What the user has said about the variables, which overrides the models' conventions."""

    level_kind: LevelKind | None = None
    """The kind of coordinate to look for along the level axes. None if the levels stay as they are."""
    level_coordinate: str | None = None
    vectors: Sequence[Components] | None = None


@dataclass(frozen=True, eq=False)
class Schema:
    variables: Variables
    horizontals: tuple[Horizontal, ...]
    """The main source first."""
    vertical: Vertical | None
    vectors: dict[Hashable, Vector]
    """By the name of each component."""
    memberships: dict[Horizontal, Membership]
    """The axes of vector history, by the `Horizontal` that its fields lie on."""
    land: list[Horizontal]
    """The sources on which fields are per unit of land."""
    area_weights: dict[Hashable, Horizontal]
    """The variables besides `area` that measure the cells, each with its source."""

    @classmethod
    def of(cls, variables: Variables, horizontals: tuple[Horizontal, ...], hints: Hints) -> "Schema":
        return cls(
            variables=variables,
            horizontals=horizontals,
            vertical=Vertical(variables, hints.level_kind, hints.level_coordinate) if hints.level_kind else None,
            vectors={name: vector for vector in vectors.find(variables, hints.vectors) for name in vector.names},
            memberships={each.along: each for each in members.find(variables, horizontals)},
            land=surfaces.land_sources(variables, horizontals),
            area_weights={
                name: horizontal
                for name in variables.with_role(Role.AREA_WEIGHT)
                for horizontal in horizontals
                if horizontal.dims and horizontal.holds(variables[name].dims)
            },
        )

    def horizontal_of(self, key: Hashable) -> Horizontal | None:
        """The source that a variable lies on. In a single column, only what has levels counts as lying on it."""
        dims = self.variables[key].dims
        has_levels = self.vertical is not None and not self.vertical.axes.isdisjoint(dims)
        found = [
            each for each in (*self.horizontals, *self.memberships) if each.holds(dims) and (each.dims or has_levels)
        ]
        if len(found) > 1 or (found and len(set(dims)) < len(dims)):
            raise RemapError(f"{key!r} has a repeated or a second horizontal axis: {dims}. Drop it first.")
        return found[0] if found else None
