"""An offline map in memory, and how it becomes weights for the engines."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from remapgpu.errors import GridError
from remapgpu.grids import sphere
from remapgpu.grids.protocols import Target
from remapgpu.grids.targets import Points, Rectilinear
from remapgpu.runtime import cache
from remapgpu.weights.model import ABSENT, Operation, Weights, heaviest_entries

# In node spacings. The two element maps, and the conventions for a cell's centre, differ by less.
_SAME_PLACE = 0.25
_SINGLE_ROUNDING = 1e-7


@dataclass(frozen=True, eq=False, repr=False)
class LooseColumns:
    """Columns that need not be a grid that we know. Only a map can remap them."""

    name: str
    shape: tuple[int, ...]
    """The axes that hold its columns, such as (ncol,) or (lat, lon)."""
    centres: Points | None
    column_areas: np.ndarray | None
    covers_globe = holds_means = False
    may_leave_gaps = on_sphere = True
    spacing = 0.0

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def token(self) -> str:
        return cache.token("loose columns", self.shape, self.centres and self.centres.token)

    def areas(self) -> np.ndarray | None:
        return self.column_areas

    def coordinates(self) -> tuple[np.ndarray, np.ndarray]:
        if self.centres is None:
            raise GridError(f"{self.name} doesn't say where its source's columns are. Use a map with xc_a and yc_a.")
        return self.centres.lat, self.centres.lon

    def positions(self) -> np.ndarray:
        return sphere.to_vectors(*self.coordinates())


@dataclass(frozen=True, eq=False, repr=False)
class MapSource(LooseColumns):
    """The columns that a map reads, and its weights for them."""

    matrix: Any
    """The map's weights, as a SciPy CSR matrix of (target, source)."""
    is_partial: bool = False
    """True if it is known that what a row lacks of 1 is the part of its target that the source doesn't cover."""

    @cached_property
    def token(self) -> str:
        matrix, centres = self.matrix, self.centres and self.centres.token
        return cache.token(self.shape, centres, matrix.data, matrix.indices, matrix.indptr, self.is_partial)

    def check(self, lat: np.ndarray, lon: np.ndarray) -> None:
        """Refuse data whose columns stand elsewhere than the map's. Those at NaN aren't checked."""
        if self.centres is None:
            return
        own = self.positions()
        # Units attributes are often absent or wrong, so only the size of the numbers tells radians.
        if np.nanmax(np.abs([lat, lon]), initial=0) < 6.3 < np.abs(self.coordinates()).max():
            lat, lon = np.degrees(lat), np.degrees(lon)
        steps = np.linalg.norm(np.diff(own, axis=0), axis=1)
        spacing = min(math.sqrt(4 * math.pi / self.size), np.median(steps) if len(steps) else 1.0)
        apart = np.linalg.norm(sphere.to_vectors(lat, lon) - own, axis=1)
        wrong = np.flatnonzero(~(apart <= max(_SAME_PLACE * spacing, sphere.TOLERANCE)) & ~np.isnan(lat))
        if len(wrong):
            n = wrong[0]
            raise GridError(
                f"The coordinates in {self.name} aren't the data's: {len(wrong):,} of {self.size:,} columns differ. "
                f"Column {n} is at lat {lat[n]:g}, lon {lon[n]:g} in the data, and at lat {self.centres.lat[n]:g}, "
                f"lon {self.centres.lon[n]:g} in the map. Use a map made for this grid in this order, "
                "or leave out weights=."
            )

    def __repr__(self) -> str:
        return f"<Source of {self.name}: {self.size:,} columns>"


@dataclass(frozen=True, eq=False)
class MapFile:
    source: MapSource
    target: Points | Rectilinear
    target_areas: np.ndarray | None
    cover: np.ndarray | None = None
    """The share of each target that the source covers, if the map states it and some target is covered in part."""


def as_given(source: MapSource, target: Target, dtype: np.dtype) -> Weights:
    """The map's own weights."""
    matrix, sums = source.matrix, source.matrix.sum(axis=1)
    # A map with masks or a regional source has rows that are far short of 1. In any other, a short row is
    # the price of conservation, and stays as it is.
    uncovered = np.where((source.is_partial or sums.min() < 0.9) & (sums < 1 - _SINGLE_ROUNDING), 1 - sums, 0)
    is_mean = matrix.data.min() >= -_SINGLE_ROUNDING and np.abs(sums + uncovered - 1).max() <= _SINGLE_ROUNDING
    # Single precision's rounding mustn't leave the range. Doubles get the map's own answer.
    operation = Operation.MEAN if is_mean and dtype == np.float32 else Operation.SUM
    return Weights.from_matrix(matrix.astype(dtype, copy=False), target.shape, operation, uncovered)


def heaviest_column(source: MapSource, target: Target, dtype: np.dtype) -> Weights:
    """Each target takes the column to which the map gives the greatest weight."""
    matrix = source.matrix
    is_covered = np.diff(matrix.indptr) > 0
    columns = np.full((len(is_covered), 1), ABSENT, np.int32)
    # An empty row repeats the start of the next.
    columns[is_covered, 0] = matrix.indices[heaviest_entries(np.unique(matrix.indptr), matrix.data)]
    return Weights.fixed_width(source.size, target.shape, Operation.PICK, columns, np.ones(columns.shape, dtype))
