"""A source grid, a target and options, bound together for repeated use."""

import os
from collections.abc import Callable, Mapping
from typing import Any, Self, TypeVar

import numpy as np
import xarray as xr
from numpy.lib.array_utils import normalize_axis_index

from remapgpu.engines import choice, dispatch
from remapgpu.engines.arrays import as_array, is_on_device, module_of
from remapgpu.errors import GridError, RemapError
from remapgpu.formats import packing
from remapgpu.grids.grid import Grid
from remapgpu.labeled import datasets, horizontal, maps, methods, needs, targets
from remapgpu.labeled.coordinates import is_chunked
from remapgpu.labeled.datasets import Parts
from remapgpu.labeled.horizontal import Horizontal
from remapgpu.labeled.options import Options
from remapgpu.weights.recipe import Recipe

Labeled = TypeVar("Labeled", xr.Dataset, xr.DataArray)


class Remapper:
    """Remaps anything on one source grid to one target.

    Parameters
    ----------
    data
        A Dataset or DataArray whose coordinates give the source grid, or the grid itself.
    grid, **keywords
        The target and the options, as for `ds.remap.to_grid`.

    Examples
    --------
    >>> remapper = remapgpu.Remapper(ds, 0.5, method="spectral")
    >>> remapper(other_ds)
    >>> remapper.apply(ds["T"].values).shape[-2:]
    (360, 720)
    """

    def __init__(self, data: Any, grid: Any = None, **keywords: Any) -> None:
        self._bind(data, targets.grid_target, {"grid": grid}, keywords)

    @classmethod
    def for_points(cls, data: Any, **keywords: Any) -> Self:
        """A Remapper onto points, with the keywords of `ds.remap.to_points`."""
        remapper = cls.__new__(cls)
        remapper._bind(data, targets.point_target, {}, keywords)
        return remapper

    @classmethod
    def run_once(cls, data: Labeled, points: bool, **keywords: Any) -> Labeled:
        """Build and call, reading the coordinates only once. This is what the accessor does."""
        remapper, parts = cls.__new__(cls), Parts.of(data)
        where: dict[str, Any] = {} if points else {"grid": keywords.pop("grid", None)}
        try:
            remapper._bind(parts, targets.point_target if points else targets.grid_target, where, keywords)
        except GridError:
            placed = [*where.values(), remapper.options.source, remapper.options.weights]
            if any(each is not None for each in placed) or not datasets.is_single_column(parts, remapper.options):
                raise
            return datasets.remap_column(parts, remapper.options)
        datasets.require_levels(parts, remapper.options)
        return remapper._remap(parts, remapper.horizontals)

    def _bind(
        self,
        data: Any,
        make_target: Callable[..., targets.LabeledTarget],
        where: dict[str, Any],
        keywords: dict[str, Any],
    ) -> None:
        where |= {name: keywords.pop(name) for name in targets.KEYWORDS if name in keywords}
        self.options = Options.from_keywords(keywords)
        self._map = offline = maps.load(self.options, where)
        parts = Parts.of(data) if isinstance(data, xr.Dataset | xr.DataArray) else data
        arrays = []
        if isinstance(parts, Parts):
            methods.check(self.options.method, None if parts.lone else set(parts.variables))
            needs.check_names(parts.variables, self.options)
            self.horizontals = (
                maps.find(offline.source, parts.variables)
                if offline
                else horizontal.find(parts.variables, self.options.source, parts.lone)
            )
            arrays = [variable._data for variable in parts.variables.values()]
        else:
            methods.check(self.options.method)
            self.horizontals = maps.of_source(offline.source, data) if offline else horizontal.of_source(data)
        self._target = maps.MapTarget.of(offline) if offline else make_target(self.source, **where)
        self._recipes: dict[tuple[str, str, bool], Recipe] = {}
        self._choose_backend(arrays)

    @property
    def source(self) -> Grid:
        """The source grid: the main one, where the data holds several."""
        return self.horizontals[0].grid

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the target."""
        return self._target.target.shape

    def __call__(self, data: Labeled) -> Labeled:
        """Remap a Dataset or a DataArray on the source grid. It needs no coordinates, but any it has must agree."""
        parts = Parts.of(data)
        self._choose_backend([variable._data for variable in parts.variables.values()])
        return self._remap(parts, self._find_again(parts))

    def apply(self, array: Any, axis: int = -1, out: Any = None) -> Any:
        """Remap a NumPy or a device array: (..., ncol) gives (..., nlat, nlon).

        Parameters
        ----------
        array
            Values in the column order of the data that the Remapper was built from.
        axis
            The axis of the columns. The target's axes take its place.
        out
            An array of the result's shape and dtype to write into.

        Device arrays are remapped on CuPy's current stream, and the call returns without waiting for it.
        """
        if self.options.levels:
            raise RemapError(
                f"This Remapper has {self.options.levels.name}=, but a bare array doesn't say where its levels are. "
                "Call the Remapper on a Dataset, or build one without levels."
            )
        array = as_array(packing.decoded(array.variable).data if isinstance(array, xr.DataArray) else array)
        if not -array.ndim <= axis < array.ndim:
            raise RemapError(f"An array of shape {array.shape} has no horizontal axis {axis}. Pass the columns' axis.")
        if out is not None and not (is_on_device(out) or hasattr(out, "__array_interface__")):
            raise RemapError(f"`out` must be a NumPy or a device array, not {type(out).__name__}.")
        continuous = array.dtype.kind == "f"
        recipe = self._recipe(
            self.horizontals[0], methods.requested(self.options.method, None, continuous, True), continuous
        )
        self._choose_backend([array])
        job = dispatch.Job(
            array, normalize_axis_index(axis, array.ndim), None if out is None else module_of(out).asarray(out)
        )
        result = dispatch.remap(recipe, [job], self.options.backend, self.options.min_valid)[0]
        if isinstance(out, np.ma.MaskedArray):
            out.mask = result != result
        return result if out is None else out

    def methods_for(self, data: xr.Dataset | xr.DataArray) -> dict[Any, str]:
        """The method that each variable of `data` would get. Nothing but its coordinates is read."""
        parts = Parts.of(data)
        horizontals = self._find_again(parts)
        planned = datasets.plan_fields(parts, horizontals, self._recipe, self.options)
        return {parts.name_of(field.name): field.recipe.method.name for field in planned}

    def to_netcdf(self, path: str | os.PathLike) -> None:
        """Write the weights for floats on the main grid as an offline map, for `ncremap -m` or `weights=`.

        The method must be linear, which "bounded" isn't. A file at `path` is replaced once the new one is whole.
        """
        if isinstance(self.options.method, Mapping):
            raise RemapError("A map file holds one method, not one for each variable. Pass a single method=.")
        recipe = self._recipe(self.horizontals[0], self.options.method, True)
        maps.export(path, self.source, recipe, self._map, self.options.min_valid)

    def _find_again(self, parts: Parts) -> list[Horizontal]:
        if self._map:
            return maps.find(self._map.source, parts.variables)
        return horizontal.find_again(parts.variables, self.horizontals, parts.lone)

    def _choose_backend(self, arrays: list[Any]) -> None:
        # Dask chunks are remapped on workers, which may have a GPU where this process has none.
        on_workers = any(map(is_chunked, arrays))
        self.backend: str = self.options.backend if on_workers else choice.choose(self.options.backend, arrays)

    def _recipe(self, on: Horizontal, method: str, continuous: bool) -> Recipe:
        key = on.grid.token, method, continuous
        if key not in self._recipes:
            self._recipes[key] = methods.recipe(on.grid, self._target.target, method, continuous)
        return self._recipes[key]

    def _remap(self, parts: Parts, horizontals: list[Horizontal]) -> Any:
        return datasets.remap(parts, horizontals, self._target, self._recipe, self.options)

    def __repr__(self) -> str:
        method = self.options.method
        if not isinstance(method, Mapping):
            method = self._recipe(self.horizontals[0], method, True).method.name
        chosen = " (auto)" if self.options.backend != self.backend else ""
        levels = self.options.levels
        target = f"{self._target} x {len(levels.values)} {levels.name}" if levels else self._target
        return f"<Remapper {self.source.name} -> {target}, method {method}, backend {self.backend}{chosen}>"
