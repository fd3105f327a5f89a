"""Rebuild a checkpoint's horizontal nodes, which it doesn't store, and the metric terms at them."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import xarray as xr

from remapgpu.formats.climacore import conformal
from remapgpu.formats.climacore.records import Record
from remapgpu.grids import sphere
from remapgpu.grids.meshes.cube import MAX_NE, CubedSphere
from remapgpu.grids.meshes.plane import Plane
from remapgpu.grids.quadrature import MAX_NODES, Quadrature
from remapgpu.runtime import cache, threads

GRID_TYPES = ("SpectralElementGrid2D", "SpectralElementGrid1D")
MAX_INTERVALS = 1 << 20

_SPHERES = ("EquiangularCubedSphere", "EquidistantCubedSphere", "ConformalCubedSphere")
_X, _Y, _Z = np.eye(3)
# Where each of ClimaCore's panels takes the first one's centre, x axis and y axis.
_PANELS = np.array([(_X, _Y, _Z), (_Y, -_X, _Z), (_Z, -_X, -_Y), (-_X, -_Z, -_Y), (-_Y, -_Z, _X), (-_Z, _Y, _X)])


class Shape(ABC):
    """A mesh. Its elements are numbered x fastest, then y, then by panel."""

    counts: tuple[int, ...]
    """Elements along x, then y, then the number of panels, as far as the mesh has them."""
    radius: float | None = None

    @abstractmethod
    def coordinates(self, rule: Quadrature, elements: np.ndarray) -> dict[str, tuple[np.ndarray, dict[str, Any]]]:
        """Each coordinate's values on (element, j, i), and its attributes."""

    @abstractmethod
    def tangents(self, rule: Quadrature, elements: np.ndarray) -> np.ndarray:
        """Metres east and north for a unit of each reference coordinate: (element, j, i, direction, coordinate)."""


@dataclass(frozen=True)
class _Sphere(Shape):
    kind: str
    ne: int
    bilinear: bool
    radius: float

    def __post_init__(self) -> None:
        object.__setattr__(self, "counts", (self.ne, self.ne, 6))

    def coordinates(self, rule: Quadrature, elements: np.ndarray) -> dict[str, tuple[np.ndarray, dict[str, Any]]]:
        lat, lon = sphere.to_degrees(self._turned(rule, elements, 0))
        return {
            "lat": (lat, {"standard_name": "latitude", "units": "degrees_north"}),
            "lon": (np.where(lon > 180, lon - 360, lon), {"standard_name": "longitude", "units": "degrees_east"}),
        }

    def tangents(self, rule: Quadrature, elements: np.ndarray) -> np.ndarray:
        up, along_xi, along_eta = (self._turned(rule, elements, term) for term in range(3))
        lon = np.radians(sphere.to_degrees(up)[1])
        east = np.stack([-np.sin(lon), np.cos(lon), np.zeros_like(lon)], axis=-1)
        return self.radius * np.stack([east, np.cross(up, east)], axis=-2) @ np.stack([along_xi, along_eta], axis=-1)

    def _turned(self, rule: Quadrature, elements: np.ndarray, term: int) -> np.ndarray:
        panel, within = np.divmod(elements, self.ne**2)
        first = cache.shared.get(("first panel", self, rule), lambda: self._first_panel(rule))
        return first[term, within] @ _PANELS[panel, None]

    def _first_panel(self, rule: Quadrature) -> np.ndarray:
        """The nodes' unit vectors and their slopes along xi and eta, as (3, element, j, i, 3).

        The element maps are analytic, so an imaginary step gives their slopes to rounding.
        """
        n, step = rule.count, 1e-20
        reference = np.concatenate([rule.points, rule.points + 1j * step])
        if self.kind == "ConformalCubedSphere":
            corners = conformal.panel_corners(self.ne)
            positions = lambda span: sphere.blend_corners(corners[span], reference)  # noqa: E731
        else:
            element_map: Any = "bilinear" if self.bilinear else "equiangular"
            spacing: Any = self.kind.removesuffix("CubedSphere").lower()
            positions = partial(CubedSphere(self.ne, element_map, spacing).positions, reference)
        terms = np.empty((3, self.ne**2, n, n, 3))
        for span in threads.spans(self.ne**2, 1 << 10):
            nodes = positions(span)
            terms[:, span] = nodes[:, :n, :n].real, nodes[:, :n, n:].imag / step, nodes[:, n:, :n].imag / step
        return terms


class _Box(Shape):
    def __init__(self, plane: Plane) -> None:
        self.plane = plane
        self.counts = plane.extent[::-1]

    def __repr__(self) -> str:
        return self.plane.token

    def coordinates(self, rule: Quadrature, elements: np.ndarray) -> dict[str, tuple[np.ndarray, dict[str, Any]]]:
        positions = self.plane.positions(rule.points, elements)
        return {
            axis: (positions[..., k], {"units": "m", "periodic": str(axis in self.plane.periodic).lower()})
            for k, axis in enumerate(self.plane.axes)
        }

    def tangents(self, rule: Quadrature, elements: np.ndarray) -> np.ndarray:
        corners = self.plane.positions(np.array([-1.0, 1.0]), elements)
        halves = (corners[:, 1, 1, :2] - corners[:, 0, 0, :2]) / 2
        # ClimaCore gives a direction that the mesh lacks a metric of 1.
        halves[:, self.plane.dimensions :] = 1
        return halves[:, None, None, None, :] * np.eye(2)


@dataclass(frozen=True, eq=False)
class Horizontal:
    mesh: Shape
    rule: Quadrature
    order: np.ndarray | None
    """The mesh's number of each stored element. None where the two orders are the same."""
    active: np.ndarray | None
    """On (element, j, i), the columns that the model computed, where the grid has a mask."""

    @cached_property
    def token(self) -> str:
        return cache.token(self.mesh, self.rule, self.order, self.active)

    @property
    def sizes(self) -> dict[str, int]:
        nodes = ("j", "i") if len(self.mesh.counts) > 1 else ("i",)
        return {"elem": math.prod(self.mesh.counts)} | dict.fromkeys(nodes, self.rule.count)

    def _elements(self, stored: slice) -> np.ndarray:
        return np.arange(*stored.indices(self.sizes["elem"])) if self.order is None else self.order[stored]

    def coordinates(self) -> dict[str, xr.Variable]:
        found = self.mesh.coordinates(self.rule, self._elements(slice(None)))
        rows = slice(None) if "j" in self.sizes else 0
        return {
            name: xr.Variable(tuple(self.sizes), np.ascontiguousarray(values[:, rows]), attrs)
            for name, (values, attrs) in found.items()
        }

    def tangents(self, stored: slice) -> np.ndarray:
        return self.mesh.tangents(self.rule, self._elements(stored))


def read_horizontal(grid: Record) -> Horizontal:
    lobatto = grid.choice("quadrature_type", ("GLL", "GL")) == "GLL"
    rule = Quadrature("gll" if lobatto else "gauss", grid.integer("quadrature_num_points", 1 + lobatto, MAX_NODES))
    if grid.text("type") == "SpectralElementGrid1D":
        mesh = grid.link("topology", "topologies", "IntervalTopology").link("mesh", "meshes", "IntervalMesh")
        return Horizontal(_read_box(x=mesh), rule, None, None)
    topology = grid.link("topology", "topologies", "Topology2D")
    mesh = topology.link("mesh", "meshes", *_SPHERES, "RectilinearMesh")
    if mesh.text("type") == "RectilinearMesh":
        x, y = (mesh.link(f"intervalmesh{number}", "meshes", "IntervalMesh") for number in (1, 2))
        shape = _read_box(x=x, y=y)
    else:
        shape = _read_sphere(mesh)
    return Horizontal(shape, rule, _read_order(topology, shape.counts), _read_mask(grid, shape, rule))


def read_interval(mesh: Record, point: str) -> tuple[np.ndarray, bool]:
    """The faces of an IntervalMesh along the coordinate `point`, in its own precision, and whether it wraps."""
    domain = mesh.link("domain", "domains", "IntervalDomain")
    domain.choice("coord_type", (point,))
    count = mesh.integer("nelements", 1, MAX_INTERVALS)
    if mesh.choice("faces_type", ("Range", "Array")) == "Array":
        faces = mesh.numbers("faces", (count + 1,))
    else:
        precision = np.result_type(domain.numbers("coord_max", ()), np.float32)
        faces = np.linspace(domain.number("coord_min"), domain.number("coord_max"), count + 1, dtype=precision)
    if not (faces[1:] > faces[:-1]).all():
        raise mesh.error(f"must have ascending faces, not {faces.tolist()!r:.80}.")
    return faces.astype(np.result_type(faces, np.float32)), "boundary_names" not in domain


def _read_box(**meshes: Record) -> Shape:
    intervals = {axis: read_interval(mesh, f"{axis.upper()}Point") for axis, mesh in meshes.items()}
    periodic = "".join(axis for axis, (_, wraps) in intervals.items() if wraps)
    return _Box(Plane(**{axis: faces for axis, (faces, _) in intervals.items()}, periodic=periodic))


def _read_sphere(mesh: Record) -> Shape:
    kind = mesh.text("type")
    bilinear = mesh.choice("localelementmap", ("NormalizedBilinearMap", "IntrinsicMap")) != "IntrinsicMap"
    if kind == "ConformalCubedSphere" and not bilinear:
        raise mesh.error("is a ConformalCubedSphere with the IntrinsicMap. Only NormalizedBilinearMap is supported.")
    radius = mesh.link("domain", "domains", "SphereDomain").positive("radius")
    return _Sphere(kind, mesh.integer("ne", 1, MAX_NE), bilinear, radius)


def _read_order(topology: Record, counts: tuple[int, ...]) -> np.ndarray | None:
    if "elemorder" not in topology.node:
        return None
    stored, total = topology.node["elemorder"], math.prod(counts)
    # Julia's array of indices may have the mesh's shape, or be a list.
    if stored.shape[-1:] == (len(counts),) and stored.size == total * len(counts) and stored.dtype.kind in "iu":
        indices = stored[()].reshape(total, -1).astype(np.int64) - 1
        if ((indices >= 0) & (indices < counts)).all():
            order = np.ravel_multi_index(tuple(indices.T), counts, order="F").astype(np.int32)
            if np.bincount(order).max() == 1:
                return order
    raise topology.error(f"has an elemorder that doesn't list each of its mesh's {total:,} elements once.")


def _read_mask(grid: Record, mesh: Shape, rule: Quadrature) -> np.ndarray | None:
    if "grid_mask" not in grid:
        return None
    mask, shape = grid.link("grid_mask", "grid_mask"), (math.prod(mesh.counts), rule.count, rule.count)
    # The second name is the one that a run under MPI writes.
    stored = mask.node.get("is_active", mask.node.get("data/is_active"))
    if stored is None or stored.size != math.prod(shape):
        raise mask.error(f"has no is_active with a value for each of its grid's {math.prod(shape):,} nodes.")
    return stored[()].reshape(shape).astype(bool)
