"""The step to new levels: a search of each column, which fields share, and then the sampling of each field."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from remapgpu.engines.arrays import Array, is_on_device, module_of, moved_to
from remapgpu.engines.choice import Engine
from remapgpu.steps.model import Workspace
from remapgpu.steps.vertical import checks, columns, ecmwf
from remapgpu.steps.vertical.columns import Coordinate, Search
from remapgpu.weights.recipe import Recipe

_ALL_OUTSIDE = (
    "None of the new levels lies within any column of the data, or of one chunk of it, so fields are all NaN there. "
    "Check the levels, and that the source's pressures or heights are absolute values with the right units attribute."
)


@dataclass(frozen=True)
class LocateLevels:
    """Gives the place of each new level in each column, as a fractional level number."""

    search: Search
    axis: int
    warns: bool = True
    """False for a part of a field, which may well lie wholly above a new level."""

    @property
    def token(self) -> str:
        return f"locate-{self.search.token}-{self.axis}"

    def compute(self, inputs: Sequence[Array], engine: Engine, recipe: Recipe | None) -> Array:
        """`inputs` are the terms of the coordinate, field * scale + offset * unit, and then any limits."""
        axis, is_on_host = self.axis, not any(map(is_on_device, inputs))
        self.check(inputs)
        is_one_column = is_on_host and all(each.size == each.shape[axis] for each in inputs)
        field, scale, offset, unit, *limits = inputs
        searcher: Engine = "cpu" if is_one_column else engine
        if searcher == "cpu" or is_on_device(offset) or is_on_device(unit):
            scale, offset, unit, *limits = (moved_to(searcher, each) for each in inputs[1:])
        field = moved_to(searcher, field)
        places = columns.locate(self.search, Coordinate(field, offset * unit, scale, *limits), axis)
        may_warn = self.warns and not is_on_device(places) and places.size
        if may_warn and np.isnan(places.flat[-1]) and np.isnan(places).all():
            warnings.warn(_ALL_OUTSIDE, stacklevel=2)
        return moved_to(engine, places)

    def check(self, inputs: Sequence[Array]) -> None:
        """These checks are skipped for CuPy arrays, because reading the values would stall the GPU."""
        if any(map(is_on_device, inputs)):
            return
        if not self.search.rises:
            checks.check_pressures(self.axis, *inputs[:4])
        if self.search.slopes is not None:
            checks.check_surface(inputs[4], self.search.targets, np.ones(1))
        checks.check_order(self.axis, inputs[0])


@dataclass(frozen=True)
class NewLevels:
    """Its auxiliaries are the places from `LocateLevels`, and then any arguments of `ecmwf.Ground.under`."""

    axis: int
    description: str
    picks: bool = False
    """True for flags, which take the nearest level."""
    underground: ecmwf.Quantity | None = None
    least_min_valid: float = 0.0
    """A mean takes any share of valid data, but one valid level shouldn't therefore reach all the way to the next."""

    def apply(self, arrays: list[Array], auxiliaries: Sequence[Array], workspace: Workspace) -> list[Array]:
        places, *surface = auxiliaries
        if self.picks:
            places = module_of(places).rint(places).clip(0, arrays[0].shape[self.axis] - 1)
        min_valid = workspace.min_valid or self.least_min_valid
        results = [columns.sample(each, places, self.axis, min_valid, workspace.empty) for each in arrays]
        if self.underground:
            self.underground.fill(results[0], ecmwf.Ground.under(self.axis, *surface), self.axis)
        return results
