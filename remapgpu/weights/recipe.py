"""What it takes to build a set of weights, in a form that is small to send and cheap to compare."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from remapgpu.grids.protocols import Source, Target
from remapgpu.runtime import cache
from remapgpu.weights import identity, sizes
from remapgpu.weights.methods import Method
from remapgpu.weights.model import Weights


@dataclass(frozen=True, eq=False)
class Recipe:
    source: Source
    target: Target
    method: Method

    @cached_property
    def token(self) -> str:
        return cache.token(self.source.token, self.target.token, self.method.name)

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

    def build(self, dtype: np.dtype) -> Weights:
        """The weights, with values of `dtype`. Engines cache what they make of them."""
        self.require_room()
        if (columns := identity.same_columns(self.source, self.target)) is not None:
            return identity.copying(self.source, self.target, columns, dtype)
        return self.method.build(self.source, self.target, dtype)
