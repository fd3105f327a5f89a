"""A target, with the axes, coordinates and cell variables that a result on it has."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from remapgpu.grids.kinds.native import NativeTarget
from remapgpu.grids.kinds.pixels import Healpix
from remapgpu.grids.protocols import Target
from remapgpu.grids.targets import Rectilinear
from remapgpu.runtime import cache

_ATTRIBUTES = {
    "lat": {"long_name": "latitude", "standard_name": "latitude", "units": "degrees_north"},
    "lon": {"long_name": "longitude", "standard_name": "longitude", "units": "degrees_east"},
    "gw": {"long_name": "latitude quadrature weights (normalized to sum to 2.0 on global grids)", "units": "1"},
    "frac_b": {"long_name": "fraction of the cell that the source covers", "units": "1"},
    "area": {"long_name": "solid angle subtended by grid cell", "units": "steradian"},
}


@dataclass(frozen=True, eq=False)
class LabeledTarget:
    target: Target
    dims: tuple[Hashable, ...]
    labels: dict[Hashable, xr.Variable]
    """Its own coordinates, with latitude and longitude first, and any that came with it, such as station names."""
    stated_areas: np.ndarray | None = None
    """The areas that a map file conserves, which stand in for the cells' own."""
    own_cells: Mapping[Hashable, xr.Variable] = field(default_factory=dict)
    """The corners of polygons, and the `area` of the Dataset that gave the target, in that Dataset's units."""
    grid_mapping: Hashable = None
    """The name of the coordinate that holds the target's CF grid mapping, if it has one."""

    @cached_property
    def token(self) -> str:
        labels = (
            part
            for name, label in {**self.labels, **self.own_cells}.items()
            for part in (name, label.dims, label.attrs, label.encoding, _as_token_part(label.values))
        )
        return cache.token(self.target.token, self.dims, self.stated_areas, *labels)

    @property
    def nbytes(self) -> int:
        """The memory that the labels take, which the cache counts."""
        return sum(each.nbytes for each in (*self.labels.values(), *self.own_cells.values()))

    def areas(self) -> np.ndarray | None:
        return self.target.areas() if self.stated_areas is None else self.stated_areas.reshape(self.target.shape)

    def solid_angles(self) -> xr.Variable | None:
        """The cells' areas in steradians, whatever `area` the Dataset that gave the target has."""
        return None if (areas := self.areas()) is None else described("area", self.dims, areas)

    def without_doubtful_cells(self) -> "LabeledTarget":
        """This target or, if it is only a few far-apart latitudes or longitudes, the same positions as points."""
        if isinstance(self.target, Rectilinear) and any(self.target.sections):
            return replace(self, target=Rectilinear(self.target.lat, self.target.lon, None, None))
        return self

    def coordinates(self) -> dict[Hashable, xr.Variable]:
        return {name: label.copy() for name, label in self.labels.items()}

    def cell_variables(self, bounds_dim: Hashable) -> dict[Hashable, xr.Variable]:
        """Bounds and weights, under the names that ncremap gives them."""
        target, cells = self.target, dict(self.own_cells)
        if isinstance(target, Rectilinear) and target.has_cells:
            for name, dim, bounds in zip(self.labels, self.dims, (target.lat_bounds, target.lon_bounds), strict=False):
                cells[f"{name}_bnds"] = described("bounds", (dim, bounds_dim), bounds)
            cells["gw"] = described("gw", self.dims[0], target.latitude_weights())
        if "area" not in cells and (solid_angles := self.solid_angles()) is not None:
            cells["area"] = solid_angles
        return cells

    @property
    def name(self) -> str:
        """The target's name in an output's attributes, such as "ne30pg2:bilinear" or "180x360"."""
        return str(self) if isinstance(self.target, NativeTarget | Healpix) else "x".join(map(str, self.target.shape))

    def __str__(self) -> str:
        target = self.target
        if isinstance(target, NativeTarget):
            return target.grid.name
        if isinstance(target, Healpix):
            return f"healpix:{target.level}{'' if target.nested else ':ring'}"
        kind = "cell" if target.has_cells else "point"
        return f"{' x '.join(map(str, target.shape))} {kind}{'' if target.shape == (1,) else 's'}"


def _as_token_part(values: np.ndarray) -> object:
    """Values in a form that can be hashed by content. An array of Python objects holds only their addresses."""
    return values if values.dtype.kind in "biufcmMSU" else values.tolist()


def described(quantity: str, dims: Any, values: Any, **more: Any) -> xr.Variable:
    return xr.Variable(dims, np.array(values), _ATTRIBUTES.get(quantity, {}) | more, {"_FillValue": None})
