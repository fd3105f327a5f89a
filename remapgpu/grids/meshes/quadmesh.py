"""Any mesh of convex quadrilaterals on the sphere, with the bilinear element map: refined or conformal.

Edges are great circles, which are straight on the panels of a gnomonic cube. So the box round an element's
corners there holds all of it, and a point needs testing only against the elements whose boxes meet its bin.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from remapgpu.errors import GridError
from remapgpu.grids import sphere
from remapgpu.grids.meshes.cube import PANELS, to_element, to_panel
from remapgpu.grids.meshes.mesh import RING, Elements, Location, Mesh
from remapgpu.runtime import cache, threads
from remapgpu.runtime.jit import kernel

# How far outside every element a point may be, in radians, and still be taken for a point on an edge.
_SLACK = 1e-12


@dataclass(frozen=True, eq=False, repr=False)
class QuadMesh(Mesh):
    """Any mesh of convex quadrilaterals on the sphere. It need not cover the sphere.

    `vertices` holds unit vectors, and `elements` holds the numbers of each element's four vertices. The corners go by
    rows, not round the element: from a mesh file's counter-clockwise corners, take `[:, [0, 1, 3, 2]]`.
    """

    vertices: np.ndarray
    """Unit vectors, shaped (vertex, 3)."""
    elements: np.ndarray
    """(element, 4) int32 vertex numbers, at reference (-1, -1), (1, -1), (-1, 1) and (1, 1)."""
    element_map = "bilinear"

    def __post_init__(self) -> None:
        bad = ~is_convex(self.corners())
        if bad.any():
            raise GridError(
                f"{np.count_nonzero(bad):,} of the mesh's {len(bad):,} elements aren't convex and counter-"
                f"clockwise, the first being element {bad.argmax()}. Corners go by rows, so those of a mesh "
                "file, which go round the element, need reordering: elements[:, [0, 1, 3, 2]]."
            )

    @classmethod
    def from_corners(cls, corners: np.ndarray) -> "QuadMesh":
        """From (element, 4, 3) vectors in the order of `elements`. Coincident corners become one vertex."""
        from scipy.spatial import KDTree

        corners = np.asarray(corners, np.float64)
        if corners.shape[1:] != (4, 3) or not corners.size or not np.isfinite(corners).all():
            raise GridError(f"Corners must be finite and shaped (element, 4, 3), not {corners.shape}.")
        points = sphere.normalised(corners).reshape(-1, 3)
        tree = KDTree(points, balanced_tree=False, compact_nodes=False)
        lower, higher = tree.query_pairs(4 * sphere.TOLERANCE, output_type="ndarray").T
        first = np.arange(len(points))
        np.minimum.at(first, higher, lower)
        elements = np.unique(first, return_inverse=True)[1]
        vertices = np.stack([np.bincount(elements, component) for component in points.T], axis=-1)
        return cls(sphere.normalised(vertices), elements.astype(np.int32).reshape(-1, 4))

    @cached_property
    def token(self) -> str:
        return cache.token("quadmesh", self.vertices, self.elements)

    @property
    def n_elements(self) -> int:
        return len(self.elements)

    @cached_property
    def is_closed(self) -> bool:
        return bool((self.twins() >= 0).all())

    @cached_property
    def extent(self) -> tuple[int, ...]:
        areas = 4 * self.jacobians(np.zeros(1)).ravel()
        # Not the very smallest: those are the distorted elements between two levels of refinement.
        ne = max(round(math.sqrt(4 * math.pi / 6 / np.quantile(areas, 0.1))), 1)
        return 2 * ne, 4 * ne

    def name(self, nodes: str) -> str:
        return f"{nodes} on a mesh of {self.n_elements:,} elements"

    def corner_ids(self) -> np.ndarray:
        return self.elements

    def corners(self, elements: Elements = slice(None)) -> np.ndarray:
        return self.vertices[self.elements[elements]]

    def positions(self, reference: np.ndarray, elements: Elements = slice(None)) -> np.ndarray:
        return sphere.blend_corners(self.corners(elements), reference)

    def jacobians(self, reference: np.ndarray, elements: Elements = slice(None)) -> np.ndarray:
        return sphere.blend_jacobians(self.corners(elements), reference)

    def locate(self, positions: np.ndarray) -> Location:
        found = Location.empty(len(positions))
        index = cache.shared.get(("element bins", self.token), self._index)
        threads.for_spans(
            lambda span: _locate(positions[span], *index, *(part[span] for part in found)), len(positions)
        )
        return found

    def _index(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, int, np.ndarray, np.ndarray]:
        corners = self.corners()
        ring = corners[:, RING]
        inward = sphere.normalised(np.cross(ring, np.roll(ring, -1, axis=1) - ring))
        side = min(self.extent[0], 4 * math.isqrt(self.n_elements // 6 + 1))
        return self.vertices, self.elements, inward.reshape(-1, 3), side, *_bins(corners, side)

    def __repr__(self) -> str:
        return f"<QuadMesh of {self.n_elements:,} elements>"


def is_convex(corners: np.ndarray) -> np.ndarray:
    """Whether each element turns left at every corner. Mesh generators leave a few corners straight."""
    turns = sphere.blend_jacobians(corners, np.array([-1.0, 1.0])).reshape(-1, 4)
    return turns.min(axis=1) > -1e-4 * turns.max(axis=1)


def _bins(corners: np.ndarray, side: int) -> tuple[np.ndarray, np.ndarray]:
    """Where each of 6 x side x side bins starts in a list of the elements that may meet it, and that list."""
    by_corner = np.ascontiguousarray(corners.transpose(1, 2, 0))
    diameter = np.linalg.norm(by_corner - by_corner[0], axis=1).max(axis=0)
    bins, members = [], []
    for panel, axes in enumerate(PANELS):
        local = axes.astype(np.float64) @ by_corner
        # No point of a panel is less deep than its corners, at 0.577.
        near = np.flatnonzero(local[:, 0].max(axis=0) + 2 * diameter > 0.57)
        depth, across = local[:, :1, near], local[:, 1:, near]
        tangents, in_front = across / np.maximum(depth, 1e-9), depth.min(axis=0) > 1e-9
        low = np.where(in_front, tangents.min(axis=0) - 1e-9, -1)
        high = np.where(in_front, tangents.max(axis=0) + 1e-9, 1)
        first, last = np.clip((np.stack([low, high]) + 1) / 2 * side, 0, side - 1).astype(np.int64)
        width, height = np.where((low <= 1) & (high >= -1), last - first + 1, 0)
        counts = width * height
        owner = np.repeat(np.arange(len(near)), counts)
        j, i = np.divmod(np.arange(len(owner)) - (np.cumsum(counts) - counts)[owner], width[owner])
        bins.append((panel * side + first[1, owner] + j) * side + first[0, owner] + i)
        members.append(near[owner])
    keys = np.sort(np.concatenate(bins) << 32 | np.concatenate(members))
    return np.searchsorted(keys >> 32, np.arange(6 * side**2 + 1)), (keys & 0xFFFFFFFF).astype(np.int32)


@kernel
def _locate(
    points: np.ndarray,
    vertices: np.ndarray,
    elements: np.ndarray,
    inward: np.ndarray,
    side: int,
    starts: np.ndarray,
    members: np.ndarray,
    element: np.ndarray,
    xi: np.ndarray,
    eta: np.ndarray,
) -> None:
    for n in range(len(points)):
        point = sphere.row(points, n)
        panel, q = to_panel(point[0], point[1], point[2])
        i, j = to_element(q[1] / q[0], side, False)[0], to_element(q[2] / q[0], side, False)[0]
        at = (panel * side + j) * side + i
        best, deepest = -1, -_SLACK
        for k in range(starts[at], starts[at + 1]):
            e, depth = members[k], 1.0
            for edge in range(4):
                depth = min(depth, sphere.dot(sphere.row(inward, 4 * e + edge), point))
            if depth > deepest:
                best, deepest = e, depth
                if depth >= 0:
                    break
        element[n], xi[n], eta[n] = best, 0.0, 0.0
        if best >= 0:
            xi[n], eta[n] = sphere.invert_bilinear(
                point,
                sphere.row(vertices, elements[best, 0]),
                sphere.row(vertices, elements[best, 1]),
                sphere.row(vertices, elements[best, 2]),
                sphere.row(vertices, elements[best, 3]),
            )
