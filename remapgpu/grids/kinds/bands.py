"""The targets of zonal and global means: bands of latitude that go all round the globe, or the whole source."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from remapgpu.grids.targets import Rectilinear
from remapgpu.runtime import cache


@dataclass(frozen=True, eq=False)
class Bands:
    cells: Rectilinear | None
    """The bands, as a grid that is one cell wide. Without them there is one mean, over all that the source covers."""
    on_sphere: bool = True
    whole_area: float = 4 * np.pi
    """What that one mean stands for."""
    has_cells = True
    spacing = 360.0

    @classmethod
    def between(cls, lat: np.ndarray, bounds: np.ndarray) -> "Bands":
        return cls(Rectilinear(lat, np.array([180.0]), bounds, np.array([[0.0, 360.0]])))

    @property
    def shape(self) -> tuple[int, ...]:
        return () if self.cells is None else self.cells.shape[:1]

    @cached_property
    def token(self) -> str:
        return cache.token("bands", self.cells and self.cells.token, self.on_sphere, self.whole_area)

    def coordinates(self) -> tuple[np.ndarray, np.ndarray]:
        return np.zeros(()) if self.cells is None else self.cells.lat, np.full((), 180.0)

    def positions(self) -> np.ndarray:
        return np.array([[-1.0, 0, 0]]) if self.cells is None else self.cells.positions()

    def areas(self) -> np.ndarray:
        return np.array(self.whole_area) if self.cells is None else 2 * np.pi * self.cells.latitude_weights()
