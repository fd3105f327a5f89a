"""A source grid: a mesh, the nodes in each element, and where each node's value is stored."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from remapgpu.errors import GridError
from remapgpu.grids import names, sphere
from remapgpu.grids.meshes.mesh import Elements, Mesh
from remapgpu.grids.meshes.numbering import number_shared_nodes
from remapgpu.grids.quadrature import Quadrature
from remapgpu.runtime import cache, memory, threads

# Three coordinates, and the column's place in the table of nodes.
_BYTES_A_POSITION = 28


@dataclass(frozen=True, eq=False, repr=False)
class Grid:
    """A model's own grid: a mesh of elements, and the nodes or cells in each of them.

    Make one from a `mesh` and a `quadrature`, or with `Grid.from_name`. It serves as a source or as a target.
    It is small enough to travel in a Dask graph, because its tables are rebuilt wherever they are needed.
    """

    mesh: Mesh
    quadrature: Quadrature
    columns: np.ndarray | None = None
    """The stored column of each node of the native order, or -1 if absent. None if the orders agree."""
    per_element: bool = False
    """Whether each element keeps its own copy of the Lobatto nodes on its edges."""
    stored_size: int | None = None
    """The number of stored columns, if `columns` leaves some of them out. Those are never read."""

    def __post_init__(self) -> None:
        if self.quadrature.kind == "cells" and self.mesh.dimensions == 1:
            raise GridError("A slice holds values on Lobatto or Gauss nodes, not means on cells.")

    @classmethod
    def from_name(cls, name: str) -> "Grid":
        """Make a cubed sphere in HOMME's order from a name such as `"ne30pg2"` or `"ne30np4:equiangular"`."""
        return cls(*names.one_grid(name))

    @property
    def shares_nodes(self) -> bool:
        return self.quadrature.kind == "gll" and not self.per_element and self.mesh.on_sphere

    @property
    def holds_means(self) -> bool:
        return self.quadrature.kind == "cells"

    @property
    def on_sphere(self) -> bool:
        return self.mesh.on_sphere

    @cached_property
    def token(self) -> str:
        return cache.token(self.mesh.token, self.quadrature, self.columns, self.shares_nodes, self.stored_size)

    @property
    def name(self) -> str:
        """The grid's name, such as `"ne30pg2:bilinear"`."""
        return self.mesh.name(self.quadrature.name)

    @cached_property
    def size(self) -> int:
        """The number of stored columns."""
        if self.stored_size is not None:
            return self.stored_size
        return self.native_size if self.columns is None else int(self.columns.max()) + 1

    @property
    def native_size(self) -> int:
        """The number of columns that the whole grid has."""
        if not self.shares_nodes:
            return self.mesh.n_elements * self.quadrature.count**self.mesh.dimensions
        if self.mesh.is_closed:
            # By Euler's formula.
            return self.mesh.n_elements * self.quadrature.intervals**2 + 2
        return int(self.native_table().max()) + 1

    @cached_property
    def is_regional(self) -> bool:
        # A periodic plane may store one column for several nodes, and lack none.
        return self.columns is not None and self.size < self.native_size and bool(self.columns.min() < 0)

    @property
    def covers_globe(self) -> bool:
        return self.mesh.is_closed and not self.may_leave_gaps

    @property
    def may_leave_gaps(self) -> bool:
        return self.is_regional or self.stored_size is not None

    @property
    def spacing(self) -> float:
        """The mean distance between nodes, in degrees."""
        return math.degrees(math.sqrt(4 * math.pi / self.mesh.n_elements)) / self.quadrature.intervals

    @property
    def default_shape(self) -> tuple[int, ...]:
        """The target of matching resolution: 1 degree for ne30np4, and by custom for ne30pg2."""
        across = max(self.quadrature.intervals, 3 if self.holds_means and self.on_sphere else 1)
        return tuple(elements * across for elements in self.mesh.extent)

    def native_table(self) -> np.ndarray:
        if not self.shares_nodes:
            table = np.arange(self.native_size, dtype=np.int32).reshape(self.mesh.n_elements, -1)
            # Every row of a slice's element is its one line of nodes, so that slices need no code of their own.
            return table if self.mesh.dimensions == 2 else np.tile(table, self.quadrature.count)
        return cache.shared.get(
            ("native table", self.mesh.token, self.quadrature),
            lambda: number_shared_nodes(self.mesh.corner_ids(), self.quadrature.count),
        )

    def table(self) -> np.ndarray:
        """The stored column of each (element, node), with i fastest among an element's nodes."""
        return self.native_table() if self.columns is None else self.columns[self.native_table()]

    def node_positions(self, elements: Elements = slice(None)) -> np.ndarray:
        """Where the nodes, or the cells' centres, of some elements stand, shaped (element, node, 3)."""
        rule = self.quadrature
        if rule.kind == "cells" and self.mesh.element_map == "bilinear":
            positions = sphere.cell_centres(self.mesh.positions(rule.cell_edges, elements))
        else:
            positions = self.mesh.positions(rule.points, elements)
        return positions.reshape(len(positions), rule.count**2, 3)

    def positions(self) -> np.ndarray:
        """The position of each stored column, shaped (size, 3)."""
        memory.require(self.size * _BYTES_A_POSITION, f"The grid {self.name}", "Use a job with more memory.")
        # The extra row takes the absent nodes.
        table, positions = self.table(), np.empty((self.size + 1, 3))
        if self.stored_size is not None:
            # Columns that are never read borrow a place, so that they don't widen a region.
            element, node = np.unravel_index(table.argmax(), table.shape)
            positions[:] = self.node_positions(np.array([element]))[0, node]
        # In order, not in threads: elements round a shared node differ in its last digit.
        for span in threads.spans(len(table), 1 << 12):
            positions[table[span].ravel()] = self.node_positions(span).reshape(-1, 3)
        return positions[:-1]

    def coordinates(self) -> tuple[np.ndarray, np.ndarray]:
        """The latitude and longitude of each stored column, in degrees. On a plane, its y and x."""
        positions = self.positions()
        return sphere.to_degrees(positions) if self.mesh.on_sphere else (positions[:, 1], positions[:, 0])

    def areas(self) -> np.ndarray:
        """The area that each stored column stands for, by the rules of the models' own `area` variable."""
        from remapgpu.grids.areas import column_areas

        return column_areas(self)

    def __repr__(self) -> str:
        order = "native" if self.columns is None else "custom"
        held = f"of {self.native_size:,} columns" if self.is_regional else f"columns in {order} order"
        return f"<Grid {self.name}: {self.mesh.n_elements:,} elements, {self.size:,} {held}>"
