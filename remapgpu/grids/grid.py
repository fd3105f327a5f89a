"""A source grid: a mesh, the nodes in each element, and where each node's value is stored."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from remapgpu.grids import sphere
from remapgpu.grids.mesh import Mesh
from remapgpu.grids.numbering import number_shared_nodes
from remapgpu.grids.quadrature import Quadrature
from remapgpu.runtime import cache, threads


@dataclass(frozen=True, eq=False, repr=False)
class Grid:
    """Small enough to travel with a Dask graph: tables are rebuilt where they are needed."""

    mesh: Mesh
    quadrature: Quadrature
    columns: np.ndarray | None = None
    """The stored column of each node of the native order. None where the two orders are the same."""
    per_element: bool = False
    """Whether each element keeps its own copy of the Lobatto nodes on its edges."""

    @property
    def shares_nodes(self) -> bool:
        return self.quadrature.kind == "gll" and not self.per_element

    @cached_property
    def token(self) -> str:
        return cache.token(self.mesh.token, self.quadrature, self.columns, self.shares_nodes)

    @property
    def name(self) -> str:
        return self.mesh.name(f"np{self.quadrature.count}")

    @property
    def size(self) -> int:
        """The number of stored columns. On a closed mesh Euler's formula gives it."""
        if self.shares_nodes:
            return self.mesh.n_elements * self.quadrature.intervals**2 + 2
        return self.mesh.n_elements * self.quadrature.count**2

    @property
    def spacing(self) -> float:
        """The mean distance between nodes, in degrees."""
        return math.degrees(math.sqrt(4 * math.pi / self.mesh.n_elements)) / self.quadrature.intervals

    @property
    def default_shape(self) -> tuple[int, int]:
        """The lat-lon grid of matching resolution: 1 degree for ne30np4."""
        rows = self.mesh.elements_per_meridian * self.quadrature.intervals
        return rows, 2 * rows

    def native_table(self) -> np.ndarray:
        if not self.shares_nodes:
            return np.arange(self.mesh.n_elements * self.quadrature.count**2, dtype=np.int32).reshape(
                self.mesh.n_elements, -1
            )
        return cache.shared.get(
            ("native table", self.mesh.token, self.quadrature),
            lambda: number_shared_nodes(self.mesh.corner_ids(), self.quadrature.count),
        )

    def table(self) -> np.ndarray:
        """The stored column of each (element, node), with i fastest among an element's nodes."""
        return self.native_table() if self.columns is None else self.columns[self.native_table()]

    def positions(self) -> np.ndarray:
        """The position of each stored column, shaped (size, 3)."""
        table, positions = self.table(), np.empty((self.size, 3))
        # In order, not in threads: elements round a shared node differ in its last digit.
        for span in threads.spans(len(table), 1 << 12):
            positions[table[span].ravel()] = self.mesh.positions(self.quadrature.points, span).reshape(-1, 3)
        return positions

    def coordinates(self) -> tuple[np.ndarray, np.ndarray]:
        """The latitude and longitude of each stored column, in degrees."""
        return sphere.to_degrees(self.positions())

    def __repr__(self) -> str:
        order = "native" if self.columns is None else "custom"
        return (
            f"<Grid {self.name}: {self.mesh.n_elements:,} elements, {self.size:,} columns in {order} order>"
        )
