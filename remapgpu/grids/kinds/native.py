"""A model's own grid as a target: its elements' nodes or cells, or its mesh of polygons."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from remapgpu.grids.frames import PoleMeridians
from remapgpu.grids.grid import Grid
from remapgpu.grids.kinds.polygons import Polygons
from remapgpu.runtime import cache


@dataclass(frozen=True, eq=False)
class NativeTarget:
    """The stored columns of a grid, in their order.

    On a sphere, nodes can take means as cells do: each stands for its share of its elements' area.
    """

    grid: Grid | Polygons
    shape: tuple[int, ...]
    """The axes that hold the columns, such as (ncol,) or (element, j, i)."""
    poles: PoleMeridians = ()
    """Where a Dataset gives a column on a pole another longitude than 0, its winds are measured by that."""

    @classmethod
    def of(cls, grid: Grid | Polygons) -> "NativeTarget":
        return cls(grid, grid.shape if isinstance(grid, Polygons) else (grid.size,))

    @cached_property
    def token(self) -> str:
        return cache.token("native", self.grid.token, self.shape, [each for each in self.poles if each[1]])

    @property
    def on_sphere(self) -> bool:
        return self.grid.on_sphere

    @property
    def has_cells(self) -> bool:
        return self.on_sphere

    @property
    def spacing(self) -> float:
        return self.grid.spacing

    def coordinates(self) -> tuple[np.ndarray, np.ndarray]:
        north, east = self.grid.coordinates()
        east = east.copy()
        for column, meridian in self.poles:
            east[column] = meridian
        return north.reshape(self.shape), east.reshape(self.shape)

    def positions(self) -> np.ndarray:
        return self.grid.positions()

    def areas(self) -> np.ndarray | None:
        return self.grid.areas().reshape(self.shape) if self.has_cells else None
