"""The pieces into which any target cuts a source's cells, with the integrals of a quadratic's terms over each."""

from typing import Any, NamedTuple

import numpy as np

from remapgpu.grids import areas
from remapgpu.grids.protocols import Target
from remapgpu.grids.sphere import minus, row
from remapgpu.grids.targets import Rectilinear
from remapgpu.runtime import threads
from remapgpu.runtime.jit import kernel
from remapgpu.weights.conservative import overlap
from remapgpu.weights.conservative.graticule import Graticule
from remapgpu.weights.model import ABSENT
from remapgpu.weights.overlaps import clipping, tilings, tree
from remapgpu.weights.overlaps.tilings import Lattices
from remapgpu.weights.overlaps.tree import Tree, convex_part
from remapgpu.weights.smooth import boxes
from remapgpu.weights.smooth.shapes import NOTHING, Shapes, combined, projected, with_side

_MEASURES = 1 + len(NOTHING)


class Pieces(NamedTuple):
    """In order of their quads. A quad may share more than one piece with a column."""

    quads: np.ndarray
    columns: np.ndarray
    """The target's column."""
    measures: np.ndarray
    """(piece, 7): the true area, and then the `Integrals` on the quad's plane."""


def cut(source: Lattices, shapes: Shapes, target: Target) -> Pieces:
    """`shapes` are those of the source's quads."""
    parts = in_parts(source, shapes, target)
    nothing = Pieces(np.empty(0, np.int32), np.empty(0, np.int32), np.empty((0, _MEASURES)))
    quads, columns, measures = (np.concatenate(each) for each in zip(nothing, *parts, strict=True))
    parts.clear()
    order = np.argsort(quads, kind="stable")
    return Pieces(quads[order], columns[order], measures.take(order, axis=0))


def in_parts(source: Lattices, shapes: Shapes, target: Target) -> list[Pieces]:
    """The same in parts, each of which has at most one piece for a quad and a column."""
    if isinstance(target, Rectilinear):
        return _by_graticule(source, shapes, target)
    return _clipped(source, shapes, target)


def _clipped(source: Lattices, shapes: Shapes, target: Target) -> list[Pieces]:
    from scipy.sparse import csr_array

    quads = tree.grow(source.vertices)

    def measure(lattices: Lattices) -> Pieces:
        rings = lattices.rings()
        shared = clipping.overlaps(rings, quads, len(shapes.frames))
        measures = np.empty((shared.nnz, _MEASURES))
        measures[:, 0] = shared.data
        starts, overlapped = shared.indptr.astype(np.int64), shared.indices.astype(np.int32)
        _integrate(rings, quads, shapes.frames, starts, overlapped, clipping.workspace(rings.shape[1]), measures)
        each_alone = csr_array((np.ones(shared.nnz), np.arange(shared.nnz), shared.indptr), (len(rings), shared.nnz))
        shares = lattices.by_value(each_alone).tocoo()
        return _merged(shared.indices[shares.col], lattices.columns.ravel()[shares.row], shares, measures)

    return tilings.of_target(target).in_parts(measure, None)


def _by_graticule(source: Lattices, shapes: Shapes, target: Rectilinear) -> list[Pieces]:
    """For a source of one quad a lattice."""
    graticule = Graticule.of(target)
    lines, to_cells, parts = overlap.Lines.of(graticule), graticule.boxes_to_cells().T.tocsr(), {}

    def measure(span: slice) -> None:
        some = Lattices(source.vertices[span], source.columns[span])
        shared = overlap.overlaps(some.vertices, areas.quad_areas(some.vertices), lines)
        measures = np.column_stack([shared.data, boxes.integrals(shapes.take(span), some.rings(), shared, lines)])
        shares = to_cells[shared.indices].T.tocoo()
        quads = np.repeat(np.arange(span.start, span.stop), np.diff(shared.indptr))
        parts[span.start] = _merged(quads[shares.col], shares.row, shares, measures)

    threads.for_spans(measure, len(source.vertices), 1 << 14)
    return [parts.pop(start) for start in sorted(parts)]


def _merged(quads: np.ndarray, columns: np.ndarray, shares: Any, measures: np.ndarray) -> Pieces:
    """One piece for each pair of a quad and a column. Each entry of the COO matrix `shares` has such a pair.

    The matrix's columns are the rows of `measures`.
    """
    from scipy.sparse import csr_array

    keys = quads.astype(np.int64) << 32 | columns.astype(np.int64)
    order = np.argsort(keys)[np.count_nonzero(columns == ABSENT) :]
    firsts = np.flatnonzero(np.diff(keys[order], prepend=-1))
    sums = csr_array(
        (shares.data[order], shares.col[order], np.append(firsts, len(order))), (len(firsts), len(measures))
    )
    return Pieces(quads[order[firsts]].astype(np.int32), columns[order[firsts]].astype(np.int32), sums @ measures)


@kernel
def _integrate(
    rings: np.ndarray,
    tree: Tree,
    frames: np.ndarray,
    starts: np.ndarray,
    quads: np.ndarray,
    work: np.ndarray,
    measures: np.ndarray,
) -> None:
    """Clip again the pairs that are known to overlap."""
    n_corners = rings.shape[1]
    for polygon in range(len(rings)):
        origin = row(rings[polygon], 0)
        for k in range(n_corners):
            work[0, k, 0], work[0, k, 1], work[0, k, 2] = minus(row(rings[polygon], k), origin)
        for entry in range(starts[polygon], starts[polygon + 1]):
            quad, total = quads[entry], NOTHING
            frame = frames[quad]
            for part in range(1 if tree.dents[quad] < 0 else 2):
                n = clipping.clip(work, n_corners, origin, convex_part(tree, quad, part))
                # The first side is from the origin, and encloses nothing.
                start = (0.0, 0.0)
                for k in range(-1, n if n > 2 else -1):
                    at = k + n * (k < 0)
                    end = projected(frame, combined(origin, 1.0, (work[4, at, 0], work[4, at, 1], work[4, at, 2]), 1.0))
                    total, start = with_side(total, start, end), end
            for k, integral in enumerate(total):
                measures[entry, 1 + k] = integral
