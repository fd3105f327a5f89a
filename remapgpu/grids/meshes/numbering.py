"""HOMME's column order for shared nodes: elements, then nodes, each node numbered at its first use."""

import numpy as np

from remapgpu.runtime.jit import helper, kernel


def number_shared_nodes(corner_ids: np.ndarray, count: int) -> np.ndarray:
    """The (element, count * count) table of column numbers, for Lobatto nodes on any conforming mesh."""
    table = np.empty((len(corner_ids), count, count), np.int32)
    vertex_column, newest_edge = np.full((2, corner_ids.max() + 1), -1, np.int32)
    edges = np.empty((corner_ids.size, 2), np.int32)
    edge_columns = np.empty((corner_ids.size, count), np.int32)
    _number(corner_ids, table, vertex_column, newest_edge, edges, edge_columns)
    return table.reshape(len(corner_ids), -1)


@helper
def _find_edge(newest_edge: np.ndarray, edges: np.ndarray, low: int, high: int) -> int:
    """Each vertex heads a linked list of the edges to higher vertices: (the other vertex, the next edge)."""
    edge = newest_edge[low]
    while edge >= 0 and edges[edge, 0] != high:
        edge = edges[edge, 1]
    return edge


@kernel
def _number(
    corner_ids: np.ndarray,
    table: np.ndarray,
    vertex_column: np.ndarray,
    newest_edge: np.ndarray,
    edges: np.ndarray,
    edge_columns: np.ndarray,
) -> None:
    last = table.shape[1] - 1
    n_columns = n_edges = 0
    for element in range(len(table)):
        for j in range(last + 1):
            for i in range(last + 1):
                column = n_columns
                on_side, on_end = i == 0 or i == last, j == 0 or j == last
                corner = (i == last) + 2 * (j == last)
                start = corner_ids[element, corner]
                if on_side and on_end:
                    if vertex_column[start] < 0:
                        vertex_column[start] = column
                    column = vertex_column[start]
                elif on_side or on_end:
                    end = corner_ids[element, corner + (2 if on_side else 1)]
                    low, high = min(start, end), max(start, end)
                    edge = _find_edge(newest_edge, edges, low, high)
                    if edge < 0:
                        edge, n_edges = n_edges, n_edges + 1
                        edges[edge, 0], edges[edge, 1] = high, newest_edge[low]
                        newest_edge[low] = edge
                        for k in range(last):
                            edge_columns[edge, k] = -1
                    along = j if on_side else i
                    along = along if start == low else last - along
                    if edge_columns[edge, along] < 0:
                        edge_columns[edge, along] = column
                    column = edge_columns[edge, along]
                table[element, j, i] = column
                n_columns += column == n_columns
