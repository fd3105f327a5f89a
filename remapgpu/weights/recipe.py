"""What it takes to build a set of weights, in a form that is small to send and cheap to compare."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from remapgpu.grids.grid import Grid
from remapgpu.grids.targets import Target
from remapgpu.runtime import cache
from remapgpu.weights import interpolation, nearest
from remapgpu.weights.conservative.build import conservative
from remapgpu.weights.model import Weights

BUILDERS: dict[str, Callable[[Grid, Target, np.dtype], Weights]] = {
    "bounded": interpolation.bounded,
    "spectral": interpolation.spectral,
    "bilinear": interpolation.bilinear,
    "nearest": nearest.nearest,
    "conservative": conservative,
}


class Recipe(Protocol):
    @property
    def token(self) -> str: ...

    @property
    def method(self) -> str: ...

    @property
    def n_source(self) -> int: ...

    @property
    def target(self) -> Target: ...

    @property
    def has_whole_globe(self) -> bool:
        """Whether the source is known to cover any target, with no need to build the weights."""

    def build(self, dtype: np.dtype) -> Weights:
        """The weights, with values of `dtype`. Engines cache what they make of them."""


@dataclass(frozen=True, eq=False)
class MethodRecipe:
    grid: Grid
    target: Target
    method: str

    @cached_property
    def token(self) -> str:
        return cache.token(self.grid.token, self.target.token, self.method)

    @property
    def n_source(self) -> int:
        return self.grid.size

    @property
    def has_whole_globe(self) -> bool:
        return self.grid.mesh.is_closed and not self.grid.is_regional

    def build(self, dtype: np.dtype) -> Weights:
        return BUILDERS[self.method](self.grid, self.target, dtype)
