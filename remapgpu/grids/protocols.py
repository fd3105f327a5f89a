"""What the rest of the package may ask of any source and of any target.

A new kind of source or target implements these, and the methods in `weights/methods.py` say how to weigh it. Nothing
above the weights tests for a class.
"""

import math
from typing import Protocol

import numpy as np


class Source(Protocol):
    """The columns that values are read from."""

    @property
    def name(self) -> str:
        """How messages and attributes refer to it, such as "ne30pg2:bilinear"."""

    @property
    def size(self) -> int:
        """The number of stored columns."""

    @property
    def token(self) -> str:
        """A digest that is equal for equal sources, in every process."""

    @property
    def covers_globe(self) -> bool:
        """True if it is known to cover any target, with no need to build weights."""

    @property
    def may_leave_gaps(self) -> bool:
        """True if a target inside its own domain can come out missing, as at the rim of a region."""

    @property
    def on_sphere(self) -> bool:
        """False for a plane or a single column."""

    @property
    def holds_means(self) -> bool:
        """True if its values are known to be means over cells, and not samples at points."""

    @property
    def spacing(self) -> float:
        """The typical distance between its columns in degrees, or 0 if that isn't known."""

    def coordinates(self) -> tuple[np.ndarray, np.ndarray]:
        """The latitude and longitude of each column, in degrees. On a plane, its y and x."""

    def positions(self) -> np.ndarray:
        """The position of each column, shaped (size, 3). On a sphere these are unit vectors."""

    def areas(self) -> np.ndarray | None:
        """The area that each column stands for, in steradians, or None if that isn't known."""


class Target(Protocol):
    """The places where results are wanted."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def token(self) -> str:
        """A digest that is equal for equal targets, in every process."""

    @property
    def has_cells(self) -> bool:
        """True if each place stands for an area, so that it can take a mean."""

    @property
    def on_sphere(self) -> bool:
        """True if east and north turn from place to place, so that vectors must be turned."""

    @property
    def spacing(self) -> float:
        """How wide a typical cell is in degrees, or 0 if it has no cells."""

    def coordinates(self) -> tuple[np.ndarray, np.ndarray]:
        """Latitude and longitude in degrees, or y and x on a plane, as arrays that broadcast to `shape`."""

    def positions(self) -> np.ndarray:
        """The position of each place in C order, shaped (size, 3)."""

    def areas(self) -> np.ndarray | None:
        """The area of each cell in steradians, shaped like the target, or None if it has no cells."""


def typical_spacing(source: Source) -> float:
    """The source's spacing in degrees or, if that isn't known, that of as many columns over the whole globe."""
    return source.spacing or math.degrees(math.sqrt(4 * math.pi / source.size))


def cell_areas(target: Target) -> np.ndarray:
    """The areas of a target that has cells, as a flat array."""
    areas = target.areas()
    assert areas is not None
    return areas.ravel()
