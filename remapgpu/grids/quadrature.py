"""Where values stand along one reference coordinate of an element, on [-1, 1]."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.polynomial.legendre import Legendre, leggauss

from remapgpu.errors import GridError

Kind = Literal["gll", "gauss", "cells"]
MAX_NODES = 8
PREFIXES: dict[Kind, str] = {"gll": "np", "gauss": "gl", "cells": "pg"}


@dataclass(frozen=True)
class Quadrature:
    """Where the values stand in each element, which has `count` of them along each side.

    `kind` is `"gll"` for Gauss-Lobatto-Legendre nodes, `"gauss"` for Gauss-Legendre nodes, or `"cells"` for equal
    cells that hold means.
    """

    kind: Kind
    count: int

    def __post_init__(self) -> None:
        if self.kind not in PREFIXES:
            raise GridError(f"The kind of nodes must be one of {tuple(PREFIXES)}, not {self.kind!r:.40}.")
        least = 1 + (self.kind == "gll")
        if self.count not in range(least, MAX_NODES + 1):
            raise GridError(
                f"An element can have {least} to {MAX_NODES} {self.kind!r} nodes a side, not {self.count!r:.40}."
            )
        # A NumPy integer would change the token.
        object.__setattr__(self, "count", int(self.count))

    @property
    def name(self) -> str:
        return f"{PREFIXES[self.kind]}{self.count}"

    @property
    def cell_edges(self) -> np.ndarray:
        return np.linspace(-1, 1, self.count + 1)

    @cached_property
    def points(self) -> np.ndarray:
        if self.kind == "gauss":
            return leggauss(self.count)[0]
        if self.kind == "cells":
            return (2 * np.arange(self.count) + 1) / self.count - 1
        slope = Legendre.basis(self.count - 1).deriv()
        inner = slope.roots().real
        inner -= slope(inner) / slope.deriv()(inner)
        return np.concatenate([[-1.0], (inner - inner[::-1]) / 2, [1.0]])

    @cached_property
    def weights(self) -> np.ndarray:
        if self.kind == "gauss":
            return leggauss(self.count)[1]
        if self.kind == "cells":
            return np.full(self.count, 2 / self.count)
        return 2 / (self.count * (self.count - 1) * Legendre.basis(self.count - 1)(self.points) ** 2)

    @property
    def intervals(self) -> int:
        """How many node spacings an element is wide."""
        return self.count - (self.kind == "gll")

    def nearest(self, reference: np.ndarray) -> np.ndarray:
        """The index of the point nearest to each reference coordinate."""
        index = np.zeros(reference.shape, np.int8)
        for midpoint in (self.points[1:] + self.points[:-1]) / 2:
            index += reference > midpoint
        return index


PHYSICS_GRIDS = tuple(Quadrature("cells", count) for count in (2, 3, 4))
LOBATTO = tuple(Quadrature("gll", count) for count in range(2, MAX_NODES + 1))
GAUSS = tuple(Quadrature("gauss", count) for count in range(1, MAX_NODES + 1))
NP4 = Quadrature("gll", 4)
