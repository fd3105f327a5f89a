"""A field on its way to becoming a task: each part of the planner adds the steps that it is responsible for."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from remapgpu.discover.horizontal.axes import Dims, Horizontal
from remapgpu.discover.variables import Description
from remapgpu.plan.operands import Auxiliary, Operand
from remapgpu.steps.markers import Marker
from remapgpu.steps.model import Step
from remapgpu.weights.recipe import Recipe


class PlannedStep(NamedTuple):
    step: Step
    auxiliaries: tuple[Auxiliary, ...] = ()


class NewAxis(NamedTuple):
    name: Hashable
    size: int


@dataclass(eq=False)
class Field:
    key: Hashable
    decoded: Description
    operand: Operand
    recipe: Recipe
    sizes: dict[Hashable, int]
    """The axes on which the steps see it. These may include a time that only its surface pressure has."""
    marker: Marker | None = None
    """A value that may stand for a gap. It is masked before any other step."""
    before: list[PlannedStep] = field(default_factory=list)
    after: list[PlannedStep] = field(default_factory=list)
    whole_dims: set[Hashable] = field(default_factory=set)
    new_axes: dict[Hashable, NewAxis] = field(default_factory=dict)
    """The axes that a step replaces."""
    recorded: dict[Hashable, Any] = field(default_factory=dict)
    """The attributes in which its result records the steps."""
    may_gain_gaps: bool = False

    @property
    def horizontal(self) -> Horizontal:
        return self.operand.horizontal

    @property
    def dims(self) -> Dims:
        return tuple(self.sizes)
