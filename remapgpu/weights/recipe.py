"""What it takes to build a set of weights, in a form that is small to send and cheap to compare."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from remapgpu.grids.grid import Grid
from remapgpu.grids.kinds.native import NativeTarget
from remapgpu.grids.kinds.pixels import Healpix
from remapgpu.grids.protocols import Source, Target
from remapgpu.runtime import cache
from remapgpu.weights import identity, sizes
from remapgpu.weights.methods import Method
from remapgpu.weights.model import ABSENT, Operation, Weights


@dataclass(frozen=True, eq=False)
class Recipe:
    source: Source
    target: Target
    method: Method
    absent_is_zero: bool = False
    """True if the part of a target that the source doesn't cover holds zero, as it does of a fraction."""

    @cached_property
    def token(self) -> str:
        return cache.token(self.source.token, self.target.token, self.method.name, self.absent_is_zero)

    @cached_property
    def n_source(self) -> int:
        return self.source.size

    def require_room(self) -> None:
        """Raise TooLargeError at once if the weights can't be built in the memory that there is."""
        sizes.require_room(self.source, self.target, self.method)

    @cached_property
    def copies(self) -> bool:
        """True if the target is the source's own grid, so that every value stays as it is."""
        return cache.shared.get(
            ("copies", self.token), lambda: identity.same_columns(self.source, self.target) is not None
        )

    @cached_property
    def n_target(self) -> int:
        return math.prod(self.target.shape)

    def build(self, dtype: np.dtype) -> Weights:
        """The weights, with values of `dtype`. Engines cache what they make of them."""
        self.require_room()
        weights = self._build(dtype)
        if is_in_compact_order(self.target):
            # As one long row, the engines take the columns in their own order and write whole runs of them.
            return replace(weights, target_shape=(1, weights.n_target))
        return weights

    def _build(self, dtype: np.dtype) -> Weights:
        if (columns := identity.same_columns(self.source, self.target)) is not None:
            return identity.copying(self.source, self.target, columns, dtype)
        weights = self.method.build(self.source, self.target, dtype)
        if self.absent_is_zero and weights.columns.min() == ABSENT:
            return Weights.from_matrix(weights.to_matrix(), weights.target_shape, Operation.SUM)
        return weights


def is_in_compact_order(target: Target) -> bool:
    """True if columns that follow each other make patches on the sphere, as elements and nested pixels do."""
    if isinstance(target, NativeTarget):
        return isinstance(target.grid, Grid) and target.grid.columns is None
    return isinstance(target, Healpix) and target.nested
