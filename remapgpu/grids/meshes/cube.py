"""The gnomonic cubed sphere, in HOMME's element order: panel, then y, then x.

A point on a panel is centre + tan(a) x_axis + tan(b) y_axis, normalised. Element edges are lines of constant
a or b, which are great circles. Both element maps share those edges, so two arctangents find the element.
Edges are evenly spaced in a and b on an equiangular mesh, and in tan(a) and tan(b) on an equidistant one.
"""

import math
from dataclasses import dataclass
from numbers import Integral
from typing import Literal

import numpy as np

from remapgpu.errors import GridError
from remapgpu.grids import sphere
from remapgpu.grids.meshes.mesh import Elements, Location, Mesh
from remapgpu.runtime import threads
from remapgpu.runtime.jit import helper, kernel

ElementMap = Literal["bilinear", "equiangular"]
ELEMENT_MAPS: tuple[ElementMap, ...] = ("bilinear", "equiangular")
Spacing = Literal["equiangular", "equidistant"]
SPACINGS: tuple[Spacing, ...] = ("equiangular", "equidistant")
MAX_NE = 4096

_X, _Y, _Z = np.eye(3, dtype=np.int64)
# Each panel's centre, x axis and y axis: four round the equator from 0E, then south, then north.
PANELS = np.array([(_X, _Y, _Z), (_Y, -_X, _Z), (-_X, -_Y, _Z), (-_Y, _X, _Z), (-_Z, _Y, _X), (_Z, _Y, -_X)])


@dataclass(frozen=True)
class CubedSphere(Mesh):
    """A mesh with `ne` x `ne` elements on each of a cube's six panels.

    `spacing` places the elements' edges, and is `"equiangular"` or `"equidistant"`. `element_map` places the nodes
    inside each element, and is `"bilinear"` or `"equiangular"`.
    """

    ne: int
    element_map: ElementMap = "bilinear"
    """ClimaCore's IntrinsicMap is called "equiangular" here, on either spacing."""
    spacing: Spacing = "equiangular"

    def __post_init__(self) -> None:
        if not (isinstance(self.ne, Integral) and 0 < self.ne <= MAX_NE):
            raise GridError(f"ne must be a whole number from 1 to {MAX_NE}, not {self.ne!r:.40}.")
        if self.element_map not in ELEMENT_MAPS or self.spacing not in SPACINGS:
            raise GridError(
                f"A cubed sphere's element_map is one of {ELEMENT_MAPS} and its spacing one of {SPACINGS}, "
                f"not {self.element_map!r:.40} and {self.spacing!r:.40}."
            )
        # A NumPy integer would change the token, and could overflow.
        object.__setattr__(self, "ne", int(self.ne))

    @property
    def token(self) -> str:
        return repr(self)

    @property
    def n_elements(self) -> int:
        return 6 * self.ne**2

    @property
    def extent(self) -> tuple[int, ...]:
        return 2 * self.ne, 4 * self.ne

    def name(self, nodes: str) -> str:
        if self.spacing == "equiangular":
            return f"ne{self.ne}{nodes}:{self.element_map}"
        return f"ne{self.ne}{nodes}:equidistant:{'bilinear' if self.element_map == 'bilinear' else 'intrinsic'}"

    def corner_ids(self) -> np.ndarray:
        ne = self.ne
        ids = np.arange(6 * (ne + 1) ** 2, dtype=np.int32).reshape(6, ne + 1, ne + 1)
        rim = np.ones(ids.shape, bool)
        rim[:, 1:-1, 1:-1] = False
        panel, j, i = np.nonzero(rim)
        # On a cube with whole-number vertices, panels that share a vertex compute the very same point.
        local = np.stack([np.full_like(i, ne), 2 * i - ne, 2 * j - ne], axis=-1)
        point = np.einsum("nk,nkd->nd", local, PANELS[panel]) + ne
        key = np.ravel_multi_index(tuple(point.T), (2 * ne + 1,) * 3)
        _, first, same_as = np.unique(key, return_index=True, return_inverse=True)
        ids[rim] = ids[rim][first][same_as]
        corners = [ids[:, dj : dj + ne, di : di + ne] for dj in (0, 1) for di in (0, 1)]
        return np.stack(corners, axis=-1).reshape(-1, 4)

    def positions(self, reference: np.ndarray, elements: Elements = slice(None)) -> np.ndarray:
        if self.element_map == "equiangular":
            return self._on_panels(reference, elements)
        return sphere.blend_corners(self._corners(elements), reference)

    def jacobians(self, reference: np.ndarray, elements: Elements = slice(None)) -> np.ndarray:
        if self.element_map == "bilinear":
            return sphere.blend_jacobians(self._corners(elements), reference)
        _, a, b = self._panel_coordinates(reference, elements)
        if self.spacing == "equidistant":
            return (1 + a * a + b * b) ** -1.5 / self.ne**2
        return (1 + a * a) * (1 + b * b) / (1 + a * a + b * b) ** 1.5 * (np.pi / 4 / self.ne) ** 2

    def locate(self, positions: np.ndarray) -> Location:
        found = Location.empty(len(positions))
        edges = self._tangents(np.arange(self.ne + 1))
        style = self.element_map == "bilinear", self.spacing == "equiangular"
        threads.for_spans(
            lambda span: _locate(positions[span], edges, *style, *(part[span] for part in found)),
            len(positions),
        )
        return found

    def _tangents(self, elements_from_edge: np.ndarray) -> np.ndarray:
        if self.spacing == "equidistant":
            return (2 * elements_from_edge - self.ne) / self.ne
        return np.tan((2 * elements_from_edge - self.ne) * (np.pi / 4 / self.ne))

    def _corners(self, elements: Elements) -> np.ndarray:
        return self._on_panels(np.array([-1.0, 1.0]), elements).reshape(-1, 4, 3)

    def _panel_coordinates(self, reference: np.ndarray, elements: Elements) -> tuple[np.ndarray, ...]:
        """Each element's panel, and tan(a) and tan(b), which broadcast to (element, j, i)."""
        numbers = np.arange(*elements.indices(self.n_elements)) if isinstance(elements, slice) else elements
        panel, row, column = np.unravel_index(numbers, (6, self.ne, self.ne))
        tangents = self._tangents(np.arange(self.ne)[:, None] + (reference + 1) / 2)
        return panel, tangents[column][:, None, :], tangents[row][:, :, None]

    def _on_panels(self, reference: np.ndarray, elements: Elements) -> np.ndarray:
        panel, a, b = self._panel_coordinates(reference, elements)
        centre, x_axis, y_axis = np.moveaxis(PANELS[panel], 1, 0)[:, :, None, None]
        return sphere.normalised(centre + a[..., None] * x_axis + b[..., None] * y_axis)


def variants(ne: int) -> list[CubedSphere]:
    """Every cubed sphere of this resolution, the commonest first."""
    return [CubedSphere(ne, element_map, spacing) for spacing in SPACINGS for element_map in ELEMENT_MAPS]


@helper
def to_panel(x: float, y: float, z: float) -> tuple[int, sphere.Vector]:
    """The panel that holds a point, and the point in that panel's frame."""
    if abs(z) > max(abs(x), abs(y)):
        panel = 5 if z > 0 else 4
    elif abs(x) >= abs(y):
        panel = 0 if x > 0 else 2
    else:
        panel = 1 if y > 0 else 3
    return panel, (_along(panel, 0, x, y, z), _along(panel, 1, x, y, z), _along(panel, 2, x, y, z))


@helper
def _along(panel: int, axis: int, x: float, y: float, z: float) -> float:
    return PANELS[panel, axis, 0] * x + PANELS[panel, axis, 1] * y + PANELS[panel, axis, 2] * z


@helper
def to_element(tangent: float, ne: int, equiangular: bool) -> tuple[int, float]:
    from_edge = ((math.atan(tangent) * (2 / math.pi) if equiangular else tangent / 2) + 0.5) * ne
    index = min(max(int(from_edge), 0), ne - 1)
    return index, 2 * (from_edge - index) - 1


@helper
def _corner(a: float, b: float) -> sphere.Vector:
    scale = 1 / math.sqrt(1 + a * a + b * b)
    return scale, a * scale, b * scale


@kernel
def _locate(
    points: np.ndarray,
    edges: np.ndarray,
    bilinear: bool,
    equiangular: bool,
    element: np.ndarray,
    xi: np.ndarray,
    eta: np.ndarray,
) -> None:
    ne = len(edges) - 1
    for n in range(len(points)):
        panel, q = to_panel(points[n, 0], points[n, 1], points[n, 2])
        i, xi[n] = to_element(q[1] / q[0], ne, equiangular)
        j, eta[n] = to_element(q[2] / q[0], ne, equiangular)
        element[n] = (panel * ne + j) * ne + i
        if bilinear:
            left, right, low, high = edges[i], edges[i + 1], edges[j], edges[j + 1]
            xi[n], eta[n] = sphere.invert_bilinear(
                q, _corner(left, low), _corner(right, low), _corner(left, high), _corner(right, high)
            )
