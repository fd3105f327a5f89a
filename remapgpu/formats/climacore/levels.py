"""Rebuild a checkpoint's levels. Over terrain, altitude = reference height + decay x surface height."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import xarray as xr

from remapgpu.formats.climacore.arrays import FieldArray, lazy_variable
from remapgpu.formats.climacore.horizontal import read_interval
from remapgpu.formats.climacore.records import Record
from remapgpu.runtime import cache

CENTRES, FACES = "level_c", "level_f"


@dataclass(frozen=True, eq=False)
class Levels:
    """`reference` and `decay` hold faces and centres in turn, from the bottom face to the top one."""

    reference: np.ndarray
    decay: np.ndarray
    dtype: np.dtype
    surface: FieldArray | None = None
    deep: bool = False

    @cached_property
    def token(self) -> str:
        return cache.token(self.reference, self.decay, self.surface and self.surface.path, self.deep)

    def count(self, dim: str) -> int:
        return len(self.reference) // 2 + (dim == FACES)

    def surface_height(self, elements: slice) -> np.ndarray:
        if self.surface is None:
            return np.zeros((1, 1, 1, 1))
        return self.surface.read(0, elements, slice(None)).astype(np.float64)

    def altitude(self, dim: str, elements: slice, levels: slice) -> np.ndarray:
        return _at(dim, self.reference)[levels] + self.decay_at(dim, levels) * self.surface_height(elements)

    def decay_at(self, dim: str, levels: slice) -> np.ndarray:
        return _at(dim, self.decay)[levels]

    def thickness(self, dim: str, elements: slice, levels: slice) -> np.ndarray:
        """Metres for a unit of the vertical reference coordinate."""
        flat, terrain = (_at(dim, _spans(profile))[levels] for profile in (self.reference, self.decay))
        return flat + terrain * self.surface_height(elements)

    def _ground(self, elements: slice, _: slice) -> np.ndarray:
        return self.altitude(FACES, elements, slice(1))

    def coordinates(self, horizontal_sizes: dict[str, int]) -> dict[str, xr.Variable]:
        found, upward = {}, {"units": "m", "positive": "up"}
        for suffix, dim, what in (("c", CENTRES, "cell centres"), ("f", FACES, "cell faces")):
            heights = _at(dim, self.reference).astype(self.dtype)
            found[f"zref_{suffix}"] = xr.Variable(dim, heights, {"long_name": f"reference height of {what}"} | upward)
            sizes, attrs = horizontal_sizes | {dim: self.count(dim)}, {"long_name": f"altitude of {what}"} | upward
            found[f"z_{suffix}"] = lazy_variable(partial(self.altitude, dim), sizes, self.dtype, attrs)
        attrs = {"standard_name": "surface_altitude", "units": "m"}
        return found | {"z_surface": lazy_variable(self._ground, horizontal_sizes, self.dtype, attrs)}


def _at(dim: str, profile: np.ndarray) -> np.ndarray:
    return profile[dim == CENTRES :: 2]


def _spans(profile: np.ndarray) -> np.ndarray:
    """The rise from the half level below to the one above. An outer face takes its own cell's."""
    return np.pad(profile[2:] - profile[:-2], 1, mode="edge")


def read_column(grid: Record) -> Levels:
    """The flat levels of a FiniteDifferenceGrid."""
    mesh = grid.link("topology", "topologies", "IntervalTopology").link("mesh", "meshes", "IntervalMesh")
    faces, periodic = read_interval(mesh, "ZPoint")
    if periodic:
        raise mesh.error("is periodic in the vertical, which isn't supported.")
    reference = np.repeat(faces.astype(np.float64), 2)
    reference = (reference[1:] + reference[:-1]) / 2
    return Levels(reference, np.zeros_like(reference), faces.dtype)


def read_decay(grid: Record, reference: np.ndarray) -> np.ndarray:
    """The share of the surface height that each of an extruded grid's levels rises by."""
    fraction = reference / reference[-1]
    if grid.choice("hypsography_type", ("LinearAdaption", "SLEVEAdaption")) == "LinearAdaption":
        return 1 - fraction
    flat_above, scale = grid.positive("hypsography_ηₕ"), grid.positive("hypsography_s")
    return np.sinh(np.maximum(flat_above - fraction, 0) / scale / flat_above) / np.sinh(1 / scale)
