"""A source grid, a target and options, bound together for repeated use."""

import math
import os
import warnings
from collections.abc import Hashable, Mapping
from typing import Any, Self

import numpy as np
import xarray as xr
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import ArrayLike

from remapgpu.discover.horizontal.stated import SourceArgument
from remapgpu.discover.variables import Variables
from remapgpu.engines import choice, dispatch
from remapgpu.engines.arrays import Array, as_array, is_on_device, module_of
from remapgpu.errors import RemapError
from remapgpu.execute import datasets
from remapgpu.execute.datasets import Labeled
from remapgpu.formats import packing
from remapgpu.grids.protocols import Source
from remapgpu.plan import explain, export
from remapgpu.plan.methods import Recipes, Values
from remapgpu.plan.planner import Planner, Request
from remapgpu.runtime import upstream
from remapgpu.weights.recipe import Recipe


class Remapper:
    """A source grid, a target and options, bound together to be used many times, or on bare arrays.

    Parameters
    ----------
    data : Dataset, DataArray, Grid, str or path
        Data whose coordinates give the source grid, or the grid itself: a `Grid`, a name such as `"ne30pg2"`, or a file
        with coordinates. If a grid is given both here and as `source`, the two must agree.
    grid : optional
        The target, as for `ds.remap.to_grid`.
    **keywords
        The keywords of `ds.remap.to_grid`, except for `vars`. `zonal_mean=True`, `global_mean=True` and
        `levels_only=True` ask for what `zonal_mean`, `global_mean` and `to_levels` do.

    Attributes
    ----------
    backend : str
        `"cpu"` or `"cuda"`: the one that ran the last call or, before any call, the one that `data` would get. Dask's
        tasks each choose their own, so for data with chunks this is the keyword as it was given.

    Examples
    --------
    >>> remapper = remapgpu.Remapper(ds, 0.5, method="spectral")
    >>> remapper(other_ds)
    >>> remapper.apply(ds["T"].values).shape[-2:]
    (360, 720)
    """

    backend: str

    def __init__(self, data: SourceArgument, grid: Any = None, **keywords: Any) -> None:
        self._bind(data, Request.from_keywords({"grid": grid, **keywords}))

    @classmethod
    def for_points(cls, data: SourceArgument, **keywords: Any) -> Self:
        """Make a Remapper onto points, which are given as `lat` and `lon` or as `track`, as in `ds.remap.to_points`."""
        remapper = cls.__new__(cls)
        remapper._bind(data, Request.from_keywords(keywords, to_points=True))
        return remapper

    @classmethod
    def from_planner(cls, planner: Planner) -> Self:
        """Make a Remapper for sources that have been found already, as in a file that is being converted."""
        remapper = cls.__new__(cls)
        remapper._adopt(planner, Variables({}))
        return remapper

    def _bind(self, data: SourceArgument, request: Request) -> None:
        if isinstance(data, xr.Dataset | xr.DataArray):
            variables = datasets.variables_of(data)
            self._adopt(request.for_data(variables), variables)
        else:
            self._adopt(request.for_grid(data), Variables({}))

    def _adopt(self, planner: Planner, variables: Variables) -> None:
        self._planner, self._options = planner, planner.options
        self._recipes = Recipes(planner.target.target, planner.options)
        fields = [each for each in variables.live.values() if planner.horizontals[0].holds(each.dims)]
        if any(map(upstream.is_chunked, fields)):
            self.backend = self._options.backend
        else:
            self._choose_engine([upstream.held_array(each) for each in fields])

    @property
    def source(self) -> Source:
        """The source grid. If the data holds several, this is the main one."""
        return self._planner.horizontals[0].source

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the target, such as `(nlat, nlon)`."""
        return self._planner.target.target.shape

    def __call__(self, data: Labeled) -> Labeled:
        """Remap a Dataset or a DataArray. It needs no coordinates, but any that it has must fit the source grid."""
        variables = datasets.variables_of(data)
        result, self.backend = datasets.run(self._planner.plan_again(variables), data, variables)
        return result

    def apply(self, array: ArrayLike, axis: int = -1, out: Array | None = None) -> Array:
        """Remap a bare NumPy or GPU array, so that `(..., ncol)` gives `(..., nlat, nlon)`.

        The array is taken as one scalar field, with no new levels and no fraction. An array on a GPU is remapped on
        CuPy's current stream, and the call returns without waiting for the result.

        Parameters
        ----------
        array : array_like
            Values in the column order of the data that the Remapper was built from. If the source has several axes,
            such as `(lat, lon)`, the array may keep them apart, as long as they come last.
        axis : int
            The axis of the columns. The target's axes take its place.
        out : array, optional
            An array of the result's shape and dtype to write into.
        """
        if self._options.new_levels:
            raise RemapError(
                f"This Remapper has {self._options.new_levels.name}=, but a bare array doesn't say where its levels "
                "are. Call the Remapper on a Dataset, or build one without levels."
            )
        if self._options.fraction:
            raise RemapError("This Remapper has fraction=, which a bare array doesn't hold. Call it on a Dataset.")
        if isinstance(array, xr.DataArray):
            if packing.lost_gaps_in_packing(array.attrs, array.encoding, array.dtype):
                warnings.warn(packing.FOREIGN_FILL, stacklevel=2)
            array = packing.decoded(array.variable).data
        values = as_array(array)
        axes = self._planner.horizontals[0].shape
        if axis == -1 and len(axes) > 1 and values.shape[-len(axes) :] == axes:
            values = values.reshape(*values.shape[: -len(axes)], self.source.size)
        if not -values.ndim <= axis < values.ndim:
            raise RemapError(f"An array of shape {values.shape} has no horizontal axis {axis}. Pass the columns' axis.")
        if out is not None and not (is_on_device(out) or hasattr(out, "__array_interface__")):
            raise RemapError(f"`out` must be a NumPy or a device array, not {type(out).__name__}.")
        recipe = self._recipe(is_continuous=values.dtype.kind == "f")
        into = None if out is None else module_of(out).asarray(out)
        job = dispatch.Job(values, normalize_axis_index(axis, values.ndim), into)
        (result,) = dispatch.remap(recipe, [job], self._choose_engine([values]), self._options.min_valid)
        if isinstance(out, np.ma.MaskedArray):
            out.mask = result != result
        return result if out is None else out

    def methods_for(self, data: xr.Dataset | xr.DataArray) -> dict[Hashable, str]:
        """Give the name of the method that each variable of `data` would get. Only its coordinates are read."""
        variables = datasets.variables_of(data)
        tasks = self._planner.plan_again(variables).tasks
        return {variables.name_of(each.name): task.recipe.method.name for task in tasks for each in task.outputs}

    def explain(self, data: xr.Dataset | xr.DataArray) -> explain.Explanation:
        """Show what would happen to each variable of `data`, and why, as `ds.remap.explain` does."""
        variables = datasets.variables_of(data)
        return explain.explain(self._planner.plan_again(variables), variables)

    def to_netcdf(self, path: str | os.PathLike[str]) -> None:
        """Write the weights as a map file, for `ncremap -m` or `weights=`.

        They are the weights that floating-point fields on the main grid get. The method must be linear, which
        `"bounded"` and `"conservative_smooth"` are not. A file at `path` is replaced once the new one is whole.
        """
        if isinstance(self._options.method, Mapping):
            raise RemapError("A map file holds one method, not one for each variable. Pass a single method=.")
        export.write(path, self._recipes.for_map_file(self.source), self._planner.target, self._options.min_valid)

    def _describe_map(self) -> str:
        method = self._recipes.for_map_file(self.source).method.name
        return f"{self.source.name} -> {self._planner.target}, method {method}"

    def _recipe(self, is_continuous: bool) -> Recipe:
        values = Values.CONTINUOUS if is_continuous else Values.FLAGS
        return self._recipes.for_field(self.source, None, values, is_alone=True)

    def _choose_engine(self, arrays: list[Array]) -> choice.Engine:
        nbytes = sum(math.prod(each.shape) * getattr(each.dtype, "itemsize", 0) for each in arrays)
        nbytes += nbytes * math.prod(self.shape) // self.source.size
        self.backend = engine = choice.choose(self._options.backend, any(map(is_on_device, arrays)), nbytes)
        return engine

    def __repr__(self) -> str:
        method, levels, target = self._options.method, self._options.new_levels, str(self._planner.target)
        if not isinstance(method, Mapping):
            method = self._recipe(is_continuous=True).method.name
        if levels:
            target += f" x {len(levels.values)} {levels.name}"
        chosen = " (auto)" if self._options.backend != self.backend else ""
        return f"<Remapper {self.source.name} -> {target}, method {method}, backend {self.backend}{chosen}>"
