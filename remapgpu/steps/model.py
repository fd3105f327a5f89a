"""What a step is, and the order in which a field's steps run.

A step works on bare arrays whose horizontal axes have been made one. Besides the field, it may take auxiliary arrays,
such as the surface pressure. These have the field's axes, with length 1 along any that they don't vary on.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from remapgpu.engines.arrays import Array
from remapgpu.engines.choice import Engine
from remapgpu.steps.turning import Turning
from remapgpu.weights.recipe import Recipe


class Workspace(NamedTuple):
    engine: Engine
    min_valid: float
    empty: Callable[[tuple[int, ...], np.dtype], Array]
    """Gives memory that lasts until the field's last step is done."""
    n_fields: int = 1
    """How many of the arrays are the field's own: two for a wind's east and north."""


class Step(Protocol):
    """An operation before or after the horizontal weights. Its repr must tell it from any other step."""

    @property
    def description(self) -> str:
        """A few words for `explain`."""

    def apply(self, arrays: list[Array], auxiliaries: Sequence[Array], workspace: Workspace) -> list[Array]:
        """The field's arrays after the step: one, or a vector's two, and then any that a later step is to use."""


class Derivation(Protocol):
    """The way to an auxiliary array that several fields share, such as the places of new levels in each column."""

    @property
    def token(self) -> str:
        """A name that tells it from any other, in every process."""

    def compute(self, inputs: Sequence[Array], engine: Engine, recipe: Recipe | None) -> Array: ...


@dataclass(frozen=True)
class Steps:
    """Everything that is done to a field. The horizontal weights come between `before` and `after`."""

    axis: int
    """That of the source's columns."""
    before: tuple[Step, ...] = ()
    turning: Turning | None = None
    after: tuple[Step, ...] = ()
    whole_axes: tuple[int, ...] = ()
    """The other axes that a step needs all of, and that therefore can't be cut."""
    new_lengths: tuple[tuple[int, int], ...] = ()
    """Those of them whose length changes, each with its new length."""

    @property
    def are_horizontal_only(self) -> bool:
        """True if the field needs the weights alone: no new levels, no weighting and no turning."""
        return not (self.before or self.turning or self.after)

    def descriptions(self) -> list[str]:
        return [step.description for step in (*self.before, self.turning, *self.after) if step and step.description]
