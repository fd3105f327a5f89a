"""Turn a vector's or a tensor's stored components into components east, north and up, at the nodes.

With rows east, north and up, and a column for each reference coordinate, the Jacobian is

    J = | r T   0 |     T: the horizontal tangents   r: (R + z) / R in a deep atmosphere, else 1
        |  g    h |     g: the level's slopes        h: the level's thickness

Contravariant components become local ones by J, and covariant ones by the inverse of its transpose.
Components that aren't stored count as zero. The bubble correction changes areas only, and so plays no part.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import product
from typing import Any

import numpy as np
from numpy.polynomial import legendre

from remapgpu.formats.climacore.arrays import Blocks, FieldArray
from remapgpu.formats.climacore.eltypes import Axis, Basis, Part
from remapgpu.formats.climacore.spaces import Space

_UP = 2
_NAMES = {"local": ("east", "north", "up"), "covariant": ("u₁", "u₂", "u₃"), "contravariant": ("u¹", "u²", "u³")}


@dataclass
class _Jacobian:
    """Its terms in one block of a space, each computed if it is needed."""

    space: Space
    elements: slice
    levels: slice

    @cached_property
    def tangents(self) -> np.ndarray:
        horizontal = self.space.horizontal
        return horizontal.tangents(self.elements)[:, :, :, None] if horizontal else np.eye(2)

    @cached_property
    def dual_tangents(self) -> np.ndarray:
        # LAPACK is slow over matrices this small.
        t = self.tangents
        determinant = t[..., 0, 0] * t[..., 1, 1] - t[..., 0, 1] * t[..., 1, 0]
        return t[..., ::-1, ::-1] * [[1, -1], [-1, 1]] / determinant[..., None, None]

    @cached_property
    def widening(self) -> Any:
        horizontal, levels = self.space.horizontal, self.space.levels
        if not (levels and levels.deep and horizontal and horizontal.mesh.radius):
            return 1.0
        return 1 + levels.altitude(self.space.level_dim, self.elements, self.levels) / horizontal.mesh.radius

    @cached_property
    def thickness(self) -> Any:
        levels = self.space.levels
        return levels.thickness(self.space.level_dim, self.elements, self.levels) if levels else 1.0

    def slope(self, coordinate: int) -> Any:
        horizontal, levels = self.space.horizontal, self.space.levels
        if not (horizontal and levels and levels.surface) or (coordinate == 1 and "j" not in horizontal.sizes):
            return 0.0
        rule = "nm,ejmv->ejnv" if coordinate == 0 else "nm,emiv->eniv"
        ground = np.einsum(rule, _differentiation(horizontal.rule.points), levels.surface_height(self.elements))
        return ground * levels.decay_at(self.space.level_dim, self.levels)

    def factor(self, basis: Basis, direction: int, stored: int) -> Any:
        """With `scale`, what the component `stored` is multiplied by on its way to the one along `direction`."""
        if basis == "contravariant":
            if direction == _UP:
                return self.thickness if stored == _UP else self.slope(stored)
            return self.tangents[..., direction, stored]
        if basis == "local" or direction == _UP:
            return 1.0
        if stored == _UP:
            return -sum(self.factor(basis, direction, k) * self.slope(k) for k in (0, 1)) / self.thickness
        return self.dual_tangents[..., direction, stored]

    def scale(self, basis: Basis, direction: int) -> Any:
        """The factor that all of a direction's terms share. It changes with the level, so is applied once."""
        if basis == "covariant":
            return 1 / (self.thickness if direction == _UP else self.widening)
        return self.widening if basis == "contravariant" and direction != _UP else 1.0


def _differentiation(points: np.ndarray) -> np.ndarray:
    """Takes values at `points` to their polynomial's slopes there."""
    coefficients = np.linalg.inv(legendre.legvander(points, len(points) - 1))
    return legendre.legval(points, legendre.legder(coefficients)).T


def _contributes(basis: Basis, direction: int, stored: int) -> bool:
    """False for the zeros that every Jacobian has, which must not spread a NaN."""
    if basis == "local":
        return direction == stored
    if basis == "covariant":
        return direction != _UP or stored == _UP
    return direction == _UP or stored != _UP


def _stored_indices(axes: tuple[Axis, ...]) -> Iterator[tuple[int, ...]]:
    return (indices[::-1] for indices in product(*(axis.directions for axis in axes[::-1])))


def _local_block(
    stored: FieldArray,
    first: int,
    axes: tuple[Axis, ...],
    space: Space,
    directions: tuple[int, ...],
    elements: slice,
    levels: slice,
) -> np.ndarray:
    level = space.only_level
    jacobian = _Jacobian(space, elements, levels if level is None else slice(level, level + 1))
    total: Any = 0.0
    for component, indices in enumerate(_stored_indices(axes), first):
        terms = list(zip((axis.basis for axis in axes), directions, indices, strict=True))
        if all(_contributes(*term) for term in terms):
            factor = math.prod(jacobian.factor(*term) for term in terms)
            total += factor * stored.read(component, elements, levels)
    for axis, direction in zip(axes, directions, strict=True):
        total *= jacobian.scale(axis.basis, direction)
    return total


def local_components(stored: FieldArray, first: int, part: Part, space: Space) -> dict[str, Blocks]:
    """By name, such as "east" or "up_north", for the part whose numbers start at the component `first`."""
    on_sphere = bool(space.horizontal and space.horizontal.mesh.radius)

    def spanned(axis: Axis) -> list[int]:
        # On a sphere, either horizontal reference coordinate leads both east and north.
        mixes = on_sphere and axis.basis != "local" and min(axis.directions) < _UP
        return sorted({*axis.directions, *((0, 1) if mixes else ())})

    return {
        "_".join(_NAMES["local"][k] for k in directions): partial(
            _local_block, stored, first, part.axes, space, directions
        )
        for directions in product(*map(spanned, part.axes))
    }


def stored_components(stored: FieldArray, first: int, part: Part) -> dict[str, Blocks]:
    """By ClimaCore's names, such as "u₁". A scalar's name is empty."""
    return {
        "_".join(_NAMES[axis.basis][k] for axis, k in zip(part.axes, indices, strict=True)): partial(
            stored.read, component
        )
        for component, indices in enumerate(_stored_indices(part.axes), first)
    }
