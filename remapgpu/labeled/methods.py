"""Which method each variable gets."""

from collections.abc import Hashable, Mapping
from dataclasses import replace

import numpy as np
import xarray as xr

from remapgpu.errors import RemapError
from remapgpu.grids.grid import Grid
from remapgpu.grids.targets import Rectilinear, Target
from remapgpu.labeled.conventions import is_packed
from remapgpu.labeled.options import check_choice
from remapgpu.weights.conservative.build import cell_size, require_cells
from remapgpu.weights.interpolation import check_method
from remapgpu.weights.mapfile.model import MapRecipe
from remapgpu.weights.recipe import BUILDERS, MethodRecipe, Recipe

Method = str | Mapping[Hashable, str]


def check(method: Method, names: set[Hashable] | None = None) -> None:
    """`names` are the variables that a dict may name: a misspelt one would quietly get another method."""
    for each in method.values() if isinstance(method, Mapping) else [method]:
        check_choice("method", each, ("auto", *BUILDERS))
    if isinstance(method, Mapping) and names is not None and (unknown := method.keys() - names):
        raise RemapError(
            f"method names {', '.join(sorted(map(repr, unknown)))}, which the data doesn't hold. "
            "Use the names of its variables."
        )


def is_continuous(variable: xr.Variable) -> bool:
    """Whether a mean of its values means anything. Decoding turns flags with a fill value into floats."""
    if is_packed(variable.attrs) or is_packed(variable.encoding):
        return variable.dtype.kind in "iuf"
    return variable.dtype.kind == "f" and np.dtype(variable.encoding.get("dtype", "f")).kind == "f"


def requested(method: Method, name: Hashable, continuous: bool, alone: bool) -> str:
    """One method for a whole Dataset leaves its flags alone. Naming a variable, or passing it alone, doesn't."""
    if isinstance(method, Mapping):
        return method.get(name, "auto")
    return method if continuous or alone else "auto"


def recipe(grid: Grid, target: Target, method: str, continuous: bool) -> Recipe:
    if method == "auto":
        method = _automatic(grid, target) if continuous else "nearest"
    # Checked now, because a Dask graph builds its weights only when it is computed.
    check_method(grid, method)
    if method == "conservative":
        require_cells(target)
    return MethodRecipe(grid, target, method)


def from_map(recipe: MapRecipe, method: str, continuous: bool) -> Recipe:
    return recipe if continuous and method == "auto" else replace(recipe, method="nearest")


def _automatic(grid: Grid, target: Target) -> str:
    holds_means = grid.quadrature.kind == "cells"
    if isinstance(target, Rectilinear) and target.has_cells and (holds_means or _would_alias(grid, target)):
        return "conservative"
    return "bilinear" if holds_means else "bounded"


def _would_alias(grid: Grid, cells: Rectilinear) -> bool:
    """Whether a typical cell is over two node spacings across, either way, in the row nearest the equator."""
    height, width = cell_size(cells)
    return max(height, width * np.cos(np.radians(cells.lat)).max()) > 2 * grid.spacing
