"""What every mesh offers: elements, their corners, and maps between reference and real positions."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from remapgpu.grids import sphere

Elements = slice | np.ndarray
"""Some of a mesh's elements: a slice, or their numbers."""

RING = [0, 1, 3, 2]
"""Turns corners in order round an element, as mesh files list them, into a mesh's order, and back."""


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

    element_map: str
    on_sphere = True

    @property
    def dimensions(self) -> int:
        return 2

    @property
    def is_closed(self) -> bool:
        """Whether the elements cover a whole sphere."""
        return True

    @property
    def tolerance(self) -> float:
        """How far a file's coordinates may be from the nodes that they stand for."""
        return sphere.TOLERANCE

    @property
    @abstractmethod
    def token(self) -> str:
        """Equal for equal meshes, in every process."""

    @property
    @abstractmethod
    def n_elements(self) -> int: ...

    @property
    @abstractmethod
    def extent(self) -> tuple[int, ...]:
        """How many of the mesh's finer elements would span each axis of a target that covers it."""

    @abstractmethod
    def corner_ids(self) -> np.ndarray:
        """(element, 4) int32 vertex numbers, at reference (-1, -1), (1, -1), (-1, 1) and (1, 1)."""

    @abstractmethod
    def positions(self, reference: np.ndarray, elements: Elements = slice(None)) -> np.ndarray:
        """The points at `reference` x `reference` of each element, as (element, j, i, 3). i follows xi."""

    @abstractmethod
    def jacobians(self, reference: np.ndarray, elements: Elements = slice(None)) -> np.ndarray:
        """Area for each unit of reference area at the same points, as (element, j, i)."""

    @abstractmethod
    def locate(self, positions: np.ndarray) -> Location:
        """The inverse of `positions`, for C-ordered float64 points shaped (n, 3)."""

    @abstractmethod
    def name(self, nodes: str) -> str:
        """The name of this mesh with the given nodes (such as "np4") on it."""

    def twins(self) -> np.ndarray:
        """For each (element, side), 4 * element + side as seen from across it, or -1 at a boundary.

        Sides run counter-clockwise from eta = -1, so a side's twin joins the same vertices the other way.
        """
        ring = self.corner_ids()[:, RING]
        start, end = ring.ravel(), np.roll(ring, -1, axis=1).ravel()
        keys = (np.minimum(start, end).astype(np.int64) << 32) | np.maximum(start, end)
        order = np.argsort(keys).astype(np.int32)
        pairs = np.flatnonzero(np.diff(keys[order]) == 0)
        twins = np.full(len(keys), -1, np.int32)
        twins[order[pairs]], twins[order[pairs + 1]] = order[pairs + 1], order[pairs]
        return twins.reshape(-1, 4)
