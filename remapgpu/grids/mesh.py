"""What every mesh offers: elements, their corners, and a map each way between reference and real positions."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np


class Location(NamedTuple):
    """For each point: its element (-1 outside the mesh) and its reference coordinates there."""

    element: np.ndarray
    xi: np.ndarray
    eta: np.ndarray

    @classmethod
    def empty(cls, count: int) -> "Location":
        return cls(np.empty(count, np.int32), np.empty(count), np.empty(count))


class Mesh(ABC):
    """Quadrilateral elements. Positions are rows of three numbers: unit vectors, on a sphere."""

    @property
    @abstractmethod
    def token(self) -> str:
        """Equal for equal meshes, in every process."""

    @property
    @abstractmethod
    def n_elements(self) -> int: ...

    @property
    @abstractmethod
    def elements_per_meridian(self) -> int:
        """Elements from pole to pole, at the mesh's finest."""

    @abstractmethod
    def corner_ids(self) -> np.ndarray:
        """(element, 4) int32 vertex numbers, at reference (-1, -1), (1, -1), (-1, 1) and (1, 1)."""

    @abstractmethod
    def positions(self, reference: np.ndarray, elements: slice = slice(None)) -> np.ndarray:
        """The points at `reference` x `reference` of each element, as (element, j, i, 3). i follows xi."""

    @abstractmethod
    def jacobians(self, reference: np.ndarray, elements: slice = slice(None)) -> np.ndarray:
        """Area for each unit of reference area at the same points, as (element, j, i)."""

    @abstractmethod
    def locate(self, positions: np.ndarray) -> Location:
        """The inverse of `positions`, for C-ordered float64 points shaped (n, 3)."""

    @abstractmethod
    def name(self, nodes: str) -> str:
        """The name of this mesh with the given nodes (such as "np4") on it."""
