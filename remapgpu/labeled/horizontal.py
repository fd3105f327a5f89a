"""Find the horizontal axes of a Dataset, and the grid on each."""

import math
import os
import re
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import xarray as xr

from remapgpu.engines.arrays import to_host
from remapgpu.errors import GridError
from remapgpu.formats import gridfiles, packing
from remapgpu.grids import names
from remapgpu.grids.detection import detect
from remapgpu.grids.detection.detect import Source
from remapgpu.grids.grid import Grid
from remapgpu.grids.meshes.mesh import Mesh
from remapgpu.labeled import coordinates
from remapgpu.labeled.coordinates import Variables, named

_MODEL_AXES = re.compile(r"ncol(_.*)?", re.IGNORECASE)
_COLUMN_AXES = re.compile(r"ncol.*|n_face|n_node|grid_size|num_dof|elem(ent)?s?", re.IGNORECASE)
_OTHER_AXES = re.compile(r".*time.*|.*lev.*|z(_.*)?|height.*|.*bnds?|.*band", re.IGNORECASE)


class NoHorizontalAxisError(GridError):
    """The data is a single column, or holds no field at all."""


@dataclass(frozen=True, eq=False)
class Horizontal:
    dims: tuple[Hashable, ...]
    """Flattened in this order, they give the grid's columns."""
    shape: tuple[int, ...]
    grid: Grid
    own_variables: frozenset[Hashable] = frozenset()
    """What describes the source grid, and so has no place in the result."""
    label_order: tuple[str, ...] = ()


def find(variables: Variables, source: Any = None, lone: bool = False) -> list[Horizontal]:
    """Every grid in `variables`, the main one first. `lone` says that they are a DataArray's."""
    return _find(variables, [] if source is None else _resolve(source), lone)


def find_again(variables: Variables, known: list[Horizontal], lone: bool = False) -> list[Horizontal]:
    """Where grids that are already known lie in other data. Coordinates, if it has any, must agree."""
    if _coordinate_names(variables):
        return _find(variables, known, lone)
    if found := _placed(variables, known):
        return found
    raise GridError(
        f"This Remapper is for {known[0].grid.name}, with {known[0].grid.size:,} columns, but the data has "
        f"no one horizontal axis of that length: its axes are {coordinates.sizes(variables)}. "
        "Build a Remapper for this data."
    )


def of_source(source: Any) -> list[Horizontal]:
    """For a Remapper that is built from a grid, its name or its file alone."""
    if not isinstance(source, Grid | Mesh | str | os.PathLike):
        raise GridError(f"A Remapper needs a Dataset, a DataArray or a grid, not {type(source).__name__}.")
    found = []
    for each in _resolve(source):
        if isinstance(each, Mesh):
            raise GridError("A mesh alone doesn't say what nodes it has. Pass the data, and it as source=.")
        grid = Grid.from_name(each) if isinstance(each, str) else each
        found.append(grid if isinstance(grid, Horizontal) else Horizontal(("ncol",), (grid.size,), grid))
    return found


def _resolve(source: Any) -> Sequence[Source | Horizontal]:
    if isinstance(source, Grid | Mesh) or (isinstance(source, str) and names.is_name(source)):
        return [source]
    if not isinstance(source, xr.Dataset | xr.DataArray | str | os.PathLike):
        raise GridError(
            f"source= must be a grid's name, a grid, a Dataset or a grid file's path, not {type(source).__name__}."
        )
    with gridfiles.opened(source) as variables:
        if mesh := gridfiles.exodus_mesh(variables):
            return [mesh]
        if not _coordinate_names(variables):
            raise GridError(
                "source= holds neither a mesh nor the latitude and longitude of columns. Pass an Exodus, "
                "SCRIP or ESMF mesh file, a HOMME template, or a model file with lat and lon."
            )
        try:
            return find(variables)
        except GridError as error:
            raise GridError(f"In source=: {error}") from None


def _coordinate_names(variables: Variables) -> list[tuple[Hashable, ...]]:
    return coordinates.on_sphere(variables) or list(filter(None, [coordinates.on_plane(variables)]))


def _find(variables: Variables, sources: Sequence[Source | Horizontal], lone: bool) -> list[Horizontal]:
    pairs = _coordinate_names(variables)
    if pairs:
        found = _with_coordinates(variables, pairs, sources)
    elif not sources:
        raise _no_coordinates(variables, lone)
    elif not (found := _placed(variables, sources)):
        raise _unplaced(variables, _plain(sources[0]))
    taken = {dim for horizontal in found for dim in horizontal.dims}
    others = [
        _beside(variables, dim, size, found[0].grid)
        for dim, size in coordinates.sizes(variables).items()
        if dim not in taken and _MODEL_AXES.fullmatch(str(dim))
    ]
    # The models keep "ncol" for the grid of most of their fields.
    return sorted(found + others, key=lambda horizontal: horizontal.dims != ("ncol",))


def _plain(source: Source | Horizontal) -> Source:
    return source.grid if isinstance(source, Horizontal) else source


def _is_on_model_axis(variable: xr.Variable) -> bool:
    return any(_MODEL_AXES.fullmatch(str(dim)) for dim in variable.dims)


def _with_coordinates(
    variables: Variables, pairs: list[tuple[Hashable, ...]], sources: Sequence[Source | Horizontal]
) -> list[Horizontal]:
    try:
        return _by_coordinates(variables, pairs, [_plain(source) for source in sources])
    except GridError:
        # The source may be meant for an axis without coordinates, beside another grid or a few stations.
        located = {dim for pair in pairs for dim in variables[pair[0]].dims}
        bare = {name: each for name, each in variables.items() if located.isdisjoint(each.dims)}
        placed = _placed({name: each for name, each in bare.items() if _is_on_model_axis(each)}, sources)
        if not placed:
            raise
    grids = [pair for pair in pairs if _is_on_model_axis(variables[pair[0]])]
    return placed + (_by_coordinates(variables, grids, []) if grids else [])


def _by_coordinates(variables: Variables, pairs: list[tuple[Hashable, ...]], sources: list[Source]) -> list[Horizontal]:
    """`sources` must account for one set of coordinates. The others may be on its mesh, or on their own."""
    found: dict[tuple[Hashable, ...], Horizontal] = {}
    errors: dict[tuple[Hashable, ...], GridError] = {}

    def attempt(pair: tuple[Hashable, ...], options: Sequence[Source | None]) -> None:
        for source in options:
            if pair not in found:
                try:
                    found[pair] = _detected(variables, pair, source)
                except GridError as error:
                    errors.setdefault(pair, error)

    for pair in pairs:
        attempt(pair, sources or [None])
    if not found:
        raise errors[pairs[0]]
    mesh = next(iter(found.values())).grid.mesh
    for pair in pairs:
        is_model_axis = _is_on_model_axis(variables[pair[0]])
        attempt(pair, [mesh, None] if is_model_axis else [None])
        # A few stations or a track may lie beside the model's grid, and pass through.
        if pair not in found and (is_model_axis or pair == pairs[0]):
            raise errors[pair]
    return list(found.values())


def _detected(variables: Variables, pair: tuple[Hashable, ...], source: Source | None) -> Horizontal:
    whole = [packing.decoded(variables[name]) for name in pair]
    axes = coordinates.without_repeats(whole)
    singles = [
        dim
        for dim, size in whole[0].sizes.items()
        if size == 1 and dim not in (*axes[0].dims, *variables) and not _OTHER_AXES.fullmatch(str(dim))
    ]
    on_plane = pair == coordinates.on_plane(variables)
    # One node an element, or one element, leaves axes of length 1 that are horizontal all the same.
    if on_plane or len(singles) == 2:
        axes = [each.set_dims((*each.dims, *singles)) for each in axes]
    values = [to_host(each.compute().data) for each in axes]
    if on_plane:
        periodic = "".join(axis for axis, each in zip("xy", whole, strict=False) if coordinates.is_periodic(each))
        has_y = len(values) == 2 and (values[1] != values[1].flat[:1]).any()
        grid = detect.detect_plane(values[0], values[1] if has_y else None, periodic, source)
    else:
        grid = detect.detect(values[0], values[1], source)
    dims = axes[0].dims
    own, order = coordinates.describing(variables, pair, dims), coordinates.label_order(variables, dims)
    return Horizontal(dims, axes[0].shape, grid, own, order)


def _horizontal(
    variables: Variables, dims: tuple[Hashable, ...], grid: Grid, order: tuple[str, ...] = ()
) -> Horizontal:
    coordinates.check_order(variables, dims, order)
    shape = tuple(coordinates.sizes(variables)[dim] for dim in dims)
    return Horizontal(dims, shape, grid, coordinates.describing(variables, (), dims), order)


def _placed(variables: Variables, sources: Sequence[Source | Horizontal]) -> list[Horizontal]:
    """The axes that each source fits, in data without coordinates."""
    sizes = coordinates.sizes(variables)
    found: dict[tuple[Hashable, ...], Horizontal] = {}
    for source in sources:
        if isinstance(source, Horizontal) and tuple(map(sizes.get, source.dims)) == source.shape:
            fits = {source.dims: source.grid}
        else:
            fits = _fitting(variables, _plain(source))
        if len(fits) > 1:
            fits = {dims: grid for dims, grid in fits.items() if _COLUMN_AXES.fullmatch(str(dims[0]))}
        order = source.label_order if isinstance(source, Horizontal) else ()
        found |= {dims: _horizontal(variables, dims, grid, order) for dims, grid in fits.items() if dims not in found}
    return list(found.values())


def _fitting(variables: Variables, source: Source) -> dict[tuple[Hashable, ...], Grid]:
    """Single axes, and runs such as (element, j, i), that have as many columns as `source` can."""
    sizes, fits = coordinates.sizes(variables), {}
    runs = {
        variable.dims[start : start + length]
        for variable in variables.values()
        for start in range(variable.ndim)
        for length in (1, 2, 3)
    }
    for dims in sorted(runs, key=str):
        shape = [sizes[dim] for dim in dims]
        if not any(_OTHER_AXES.fullmatch(str(dim)) for dim in dims):
            with suppress(GridError):
                grid = detect.assume(math.prod(shape), source, per_element=len(dims) > 1)
                count, elements = grid.quadrature.count, grid.mesh.n_elements
                if len(dims) == 1 or shape in ([elements, count], [elements, count**2], [elements, count, count]):
                    fits[dims] = grid
    return {dims: grid for dims, grid in fits.items() if not any(set(dims) < set(other) for other in fits)}


def _beside(variables: Variables, dim: Hashable, size: int, first: Grid) -> Horizontal:
    """A second grid without coordinates. It has the first one's elements, if their order is known."""
    try:
        if first.columns is not None:
            raise GridError(f"The order of its elements can't be told from {first!r}.")
        return _horizontal(variables, (dim,), detect.assume(size, first.mesh))
    except GridError as error:
        raise GridError(
            f"The axis {dim!r} has no coordinates, and can't take its mesh from the data's other grid. "
            f"{error} Add its lat and lon, or leave it out with ds.drop_dims({dim!r})."
        ) from None


def _likeliest_axis(variables: Variables) -> tuple[Hashable, int]:
    sizes = coordinates.sizes(variables)
    axes = [dim for dim in sizes if _COLUMN_AXES.fullmatch(str(dim))] or sorted(
        (dim for dim in sizes if sizes[dim] >= 24 and not _OTHER_AXES.fullmatch(str(dim))),
        key=lambda dim: -sizes[dim],
    )
    if not axes:
        raise NoHorizontalAxisError(
            f"The data has no horizontal axis: its axes are {sizes}. Pass data that has the model's column "
            "axis, such as ncol, with its lat and lon."
        )
    return axes[0], sizes[axes[0]]


def _unplaced(variables: Variables, source: Source) -> GridError:
    detect.assume(_likeliest_axis(variables)[1], source)
    return GridError(
        f"Several of the axes {coordinates.sizes(variables)} are as long as source= is. "
        "Rename the horizontal one to 'ncol'."
    )


def _no_coordinates(variables: Variables, lone: bool) -> GridError:
    lats, lons = named(variables, "latitude"), named(variables, "longitude")
    if lats and lons and variables[lats[0]].ndim == variables[lons[0]].ndim == 1:
        return GridError(
            f"The data is already on a lat-lon grid: {lats[0]!r} and {lons[0]!r} are separate axes. "
            "To change its resolution, use xarray's interp or coarsen."
        )
    dim, size = _likeliest_axis(variables)
    could_be = " or ".join(map(repr, detect.possible_names(size)))
    by_source = "pass source= a file of the same grid" + (
        could_be and f", or its name: {size:,} columns could be {could_be}"
    )
    if lone:
        return GridError(
            f"This DataArray has no coordinates along {dim!r}: lat and lon may have stayed behind as data "
            'variables of its Dataset. Use ds.set_coords(["lat", "lon"])[name].remap.to_grid(), '
            f"or {by_source}."
        )
    return GridError(
        f"The data has no coordinates along {dim!r}: no latitude and longitude were found. Keep them when "
        f"you select variables, or {by_source}."
    )
