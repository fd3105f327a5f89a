"""Rectangular elements on a plane, or intervals along x for a vertical slice. Positions are (x, y, 0)."""

from typing import Any

import numpy as np

from remapgpu.errors import GridError
from remapgpu.grids.meshes.mesh import Elements, Location, Mesh
from remapgpu.runtime import cache


class Plane(Mesh):
    """A flat mesh whose elements lie between the edges `x` and `y`, and are numbered along x first.

    Without `y` it is an x-z slice. `periodic` names the axes that wrap round, as in `"xy"`.
    """

    element_map = "linear"
    on_sphere = False

    def __init__(self, x: Any, y: Any = None, periodic: str = "") -> None:
        self.axes = "x" if y is None else "xy"
        if not isinstance(periodic, str) or not set(periodic) <= set(self.axes):
            raise GridError(f"periodic names the axes that wrap, of {self.axes!r}, not {periodic!r:.40}.")
        self.periodic = "".join(axis for axis in self.axes if axis in periodic)
        # A slice is one row of elements, of unit width, along y = 0.
        self.x, self.y = _edges(x, "x"), _edges([-0.5, 0.5] if y is None else y, "y")
        self._rounding = 8 * float(np.finfo(np.result_type(np.asarray(x), np.float32)).eps)

    @property
    def token(self) -> str:
        return cache.token("plane", self.axes, self.periodic, self.x, self.y, self._rounding)

    @property
    def dimensions(self) -> int:
        return len(self.axes)

    @property
    def is_closed(self) -> bool:
        return False

    @property
    def tolerance(self) -> float:
        edges = (self.x, self.y)[: self.dimensions]
        single_precision = 1e-6 * max(np.abs(axis).max() for axis in edges)
        return float(min(single_precision, 1e-2 * min(np.diff(axis).min() for axis in edges)))

    @property
    def n_elements(self) -> int:
        return (len(self.x) - 1) * (len(self.y) - 1)

    @property
    def extent(self) -> tuple[int, ...]:
        return (len(self.y) - 1, len(self.x) - 1)[-self.dimensions :]

    def name(self, nodes: str) -> str:
        counts = " x ".join(str(count) for count in self.extent[::-1])
        wraps = f", periodic in {' and '.join(self.periodic)}" if self.periodic else ""
        return f"{nodes} on a {'plane' if self.dimensions == 2 else 'slice'} of {counts} elements{wraps}"

    def corner_ids(self) -> np.ndarray:
        ids = np.arange(len(self.y) * len(self.x), dtype=np.int32).reshape(len(self.y), -1)
        return np.stack([ids[:-1, :-1], ids[:-1, 1:], ids[1:, :-1], ids[1:, 1:]], axis=-1).reshape(-1, 4)

    def twins(self) -> np.ndarray:
        twins = super().twins().reshape(len(self.y) - 1, len(self.x) - 1, 4)
        sides = np.arange(twins.size).reshape(twins.shape)
        if "x" in self.periodic:
            twins[:, 0, 3], twins[:, -1, 1] = sides[:, -1, 1], sides[:, 0, 3]
        if "y" in self.periodic:
            twins[0, :, 0], twins[-1, :, 2] = sides[-1, :, 2], sides[0, :, 0]
        return twins.reshape(-1, 4)

    def positions(self, reference: np.ndarray, elements: Elements = slice(None)) -> np.ndarray:
        row, column = np.divmod(np.arange(self.n_elements)[elements], len(self.x) - 1)
        x = _within(self.x, column, reference)
        y = _within(self.y, row, reference * (self.dimensions == 2))
        return np.stack(np.broadcast_arrays(x[:, None, :], y[:, :, None], 0.0), axis=-1)

    def jacobians(self, reference: np.ndarray, elements: Elements = slice(None)) -> np.ndarray:
        areas = np.outer(np.diff(self.y), np.diff(self.x)).ravel()[elements]
        return areas[:, None, None] / np.full((len(reference), len(reference)), 4.0)

    def locate(self, positions: np.ndarray) -> Location:
        column, xi = self._locate_along(self.x, positions[:, 0], "x" in self.periodic)
        row, eta = self._locate_along(self.y, positions[:, 1], "y" in self.periodic)
        element = np.where((row < 0) | (column < 0), -1, row * (len(self.x) - 1) + column)
        return Location(element.astype(np.int32), xi, eta)

    def _locate_along(self, edges: np.ndarray, at: np.ndarray, wraps: bool) -> tuple[np.ndarray, np.ndarray]:
        low, high, slack = edges[0], edges[-1], self._rounding * np.abs(edges).max()
        outside = (at < low - slack) | (at > high + slack)
        if wraps:
            at = np.where(outside, low + (at - low) % (high - low), at)
        index = np.searchsorted(edges[1:-1], at, side="right")
        reference = np.clip(2 * (at - edges[index]) / np.diff(edges)[index] - 1, -1, 1)
        return np.where(outside & (not wraps), -1, index), reference

    def __repr__(self) -> str:
        return f"<Plane: {self.name('').removeprefix(' on ')}>"


def _edges(values: Any, axis: str) -> np.ndarray:
    edges = np.asarray(values)
    is_axis = edges.dtype.kind in "fiu" and edges.ndim == 1 and len(edges) > 1
    if not (is_axis and np.isfinite(edges).all() and (edges[1:] > edges[:-1]).all()):
        raise GridError(f"A plane's {axis} must be its elements' edges, ascending, not {values!r:.80}.")
    return edges.astype(np.float64)


def _within(edges: np.ndarray, index: np.ndarray, reference: np.ndarray) -> np.ndarray:
    return (edges[index, None] * (1 - reference) + edges[index + 1, None] * (1 + reference)) / 2
