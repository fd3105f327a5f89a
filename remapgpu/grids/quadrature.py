"""Where values stand along one reference coordinate of an element, on [-1, 1]."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.polynomial.legendre import Legendre, leggauss

MAX_NODES = 8


@dataclass(frozen=True)
class Quadrature:
    """`count` Gauss-Lobatto-Legendre nodes, Gauss-Legendre nodes, or equal cells that hold means."""

    kind: Literal["gll", "gauss", "cells"]
    count: int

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
