"""Each source cell's own coordinates, and the five terms of its quadratic.

A cell is projected from the sphere's centre onto the plane that touches at its centroid, where great circles are
straight lines. The coordinates x and y on that plane run from side to opposite side, and reach at most 1 in the cell.
The terms are x, y, xy, x^2 and y^2. Each has its mean over the cell taken away, so that no coefficient changes the
cell's integral.
"""

import math
from typing import NamedTuple

import numpy as np

from remapgpu.grids.sphere import Vector, dot, row
from remapgpu.runtime import threads
from remapgpu.runtime.jit import helper, kernel

Point = tuple[float, float]
Integrals = tuple[float, float, float, float, float, float]
"""The integrals of 1, x, y, xy, x^2 and y^2 over part of a cell's plane."""

NOTHING: Integrals = (0.0, 0.0, 0.0, 0.0, 0.0, 0.0)
CENTRE, X_STEP, Y_STEP, X_AXIS, Y_AXIS = range(5)


class Shapes(NamedTuple):
    frames: np.ndarray
    """(cell, 5, 3). The point (x, y) is CENTRE + x X_STEP + y Y_STEP, and its x is its dot product with X_AXIS."""
    integrals: np.ndarray
    """(cell, 6): the `Integrals` of the whole cell."""
    stretches: np.ndarray
    """The most by which each cell's plane enlarges an area in the cell."""

    @classmethod
    def of(cls, corners: np.ndarray, counts: np.ndarray) -> "Shapes":
        """Of convex polygons. `corners` is (cell, corner, 3), counter-clockwise, and cells use the first `counts`."""
        n_cells = len(corners)
        shapes = cls(np.empty((n_cells, 5, 3)), np.empty((n_cells, 6)), np.empty(n_cells))
        corners, counts = np.ascontiguousarray(corners), np.ascontiguousarray(counts, np.int32)
        threads.for_spans(lambda span: _measure(corners[span], counts[span], *shapes.take(span)), n_cells)
        return shapes

    def take(self, cells: slice | np.ndarray) -> "Shapes":
        return Shapes(self.frames[cells], self.integrals[cells], self.stretches[cells])


@helper
def compass_side(direction: int, count: int) -> int:
    """Which side of a polygon faces south (0), east (1), north (2) or west (3). Side n begins at corner n."""
    return direction * count // 4


@helper
def projected(frame: np.ndarray, vector: Vector) -> Point:
    """The coordinates of a direction on a cell's plane."""
    scale = 1 / dot(vector, row(frame, CENTRE))
    return dot(vector, row(frame, X_AXIS)) * scale, dot(vector, row(frame, Y_AXIS)) * scale


@helper
def combined(a: Vector, s: float, b: Vector, t: float) -> Vector:
    return a[0] * s + b[0] * t, a[1] * s + b[1] * t, a[2] * s + b[2] * t


@helper
def lifted(frame: np.ndarray, point: Point) -> Vector:
    """The reverse of `projected`. The result lies on the plane, so it is a little longer than 1."""
    return combined(row(frame, CENTRE), 1.0, combined(row(frame, X_STEP), point[0], row(frame, Y_STEP), point[1]), 1.0)


@helper
def with_side(so_far: Integrals, start: Point, end: Point) -> Integrals:
    """Add the triangle between a side and the origin. Over all the sides of a polygon, these sum to the polygon."""
    (x0, y0), (x1, y1) = start, end
    area, x, y = (x0 * y1 - x1 * y0) * 0.5, x0 + x1, y0 + y1
    return (
        so_far[0] + area,
        so_far[1] + area * (1 / 3) * x,
        so_far[2] + area * (1 / 3) * y,
        so_far[3] + area * (1 / 12) * (x * y + x0 * y0 + x1 * y1),
        so_far[4] + area * (1 / 6) * (x * x - x0 * x1),
        so_far[5] + area * (1 / 6) * (y * y - y0 * y1),
    )


@helper
def _unit(vector: Vector) -> Vector:
    return combined(vector, 1 / math.sqrt(dot(vector, vector)), vector, 0.0)


@helper
def _across(corners: np.ndarray, count: int, direction: int, centre: Vector) -> Vector:
    """From the middle of the opposite side to that of the side in `direction`, along the plane at `centre`."""
    step = (0.0, 0.0, 0.0)
    for facing in (direction, (direction + 2) % 4):
        for end in range(2):
            corner = row(corners, (compass_side(facing, count) + end) % count)
            step = combined(step, 1.0, corner, 0.25 if facing == direction else -0.25)
    return combined(step, 1.0, centre, -dot(step, centre))


@kernel
def _measure(
    corners: np.ndarray, counts: np.ndarray, frames: np.ndarray, integrals: np.ndarray, stretches: np.ndarray
) -> None:
    for cell in range(len(corners)):
        ring, count, frame = corners[cell], counts[cell], frames[cell]
        centroid = (0.0, 0.0, 0.0)
        for corner in range(count):
            centroid = combined(centroid, 1.0, row(ring, corner), 1.0)
        # The first round finds the centroid, the second the cell's extent from there, and the third its integrals.
        extent = (1.0, 1.0)
        for attempt in range(3):
            if attempt < 2:
                centre = _unit(centroid)
                east, north = _across(ring, count, 1, centre), _across(ring, count, 2, centre)
            else:
                east, north = combined(east, extent[0], east, 0.0), combined(north, extent[1], north, 0.0)
            skew = dot(east, north)
            inverse = 1 / (dot(east, east) * dot(north, north) - skew * skew)
            x_axis = combined(east, dot(north, north) * inverse, north, -skew * inverse)
            y_axis = combined(north, dot(east, east) * inverse, east, -skew * inverse)
            for k in range(3):
                frame[CENTRE, k], frame[X_STEP, k], frame[Y_STEP, k] = centre[k], east[k], north[k]
                frame[X_AXIS, k], frame[Y_AXIS, k] = x_axis[k], y_axis[k]
            whole, extent, nearness = NOTHING, (0.0, 0.0), 1.0
            start = projected(frame, row(ring, count - 1))
            for corner in range(count):
                end = projected(frame, row(ring, corner))
                whole, start = with_side(whole, start, end), end
                extent = max(extent[0], abs(end[0])), max(extent[1], abs(end[1]))
                nearness = min(nearness, dot(row(ring, corner), centre))
            centroid = lifted(frame, (whole[1] / whole[0], whole[2] / whole[0]))

        stretches[cell] = 1 / (nearness * nearness * nearness)
        for k, integral in enumerate(whole):
            integrals[cell, k] = integral
