"""Find the axes that a map file reads."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from remapgpu.discover.horizontal import axes, bundles, coordinates, rectilinear, refusals, sources
from remapgpu.discover.horizontal.axes import Dims, Horizontal
from remapgpu.discover.horizontal.find import Stated
from remapgpu.discover.variables import Variables, host_values
from remapgpu.errors import GridError
from remapgpu.formats.maps.bare import BareWeights
from remapgpu.grids.detection import unlocated
from remapgpu.grids.frames import pole_meridians
from remapgpu.grids.protocols import Target
from remapgpu.grids.targets import Points
from remapgpu.weights.offline import LooseColumns, MapSource


def find(variables: Variables, source: MapSource) -> tuple[Horizontal, ...]:
    """Find the axes that a map's source lies along.

    The data needs no coordinates, but any that it has on the map's axes must be the map's.
    """
    misfits = []
    for located in _located(variables, source.size):
        for each in _in_either_order(located, source.shape):
            try:
                source.check(*each.source.coordinates())
            except GridError as misfit:
                misfits.append(misfit)
            else:
                found = [replace(each, source=source)]
                return (*found, *bundles.on_domains(variables, found))
    if misfits:
        raise misfits[0]
    if len(fits := _axes_that_fit(variables, source)) != 1:
        raise GridError(
            f"The map {source.name} is for a source of {' x '.join(f'{n:,}' for n in source.shape)} columns, but the "
            f"data has no one axis, or pair of axes, of that size: its axes are {variables.sizes}. Use a map made for "
            "this grid, or leave out weights=."
        )
    return (axes.without_coordinates(variables, fits.pop(), source),)


def for_bare_weights(variables: Variables, stated: Sequence[Stated]) -> Sequence[Horizontal]:
    """The sources that weights with no grids may be for. Coordinates are enough, even of a grid that we don't know."""
    try:
        return sources.find(variables, stated)
    except GridError:
        located = [each for each in _located(variables) if not np.isnan(each.source.coordinates()[0]).any()]
        if stated or not located:
            raise
        return located


def under_bare_weights(found: Sequence[Horizontal], weights: BareWeights, target: Target) -> Horizontal:
    """The first of the sources that the weights fit, as the source of their map."""
    misfits = []
    for each in found:
        try:
            return replace(each, source=weights.between(each.source, each.shape, target))
        except GridError as misfit:
            misfits.append(misfit)
    raise misfits[0]


def _located(variables: Variables, size: int | None = None) -> Iterator[Horizontal]:
    """A source of loose points for each set of the data's coordinates, or for each set with `size` columns."""
    for names in coordinates.on_sphere(variables):
        located = coordinates.without_repeats([variables.read(name) for name in names])
        if size in (None, located[0].size):
            lat, lon = unlocated.without_fills(*(host_values(each).ravel() for each in located))
            points = LooseColumns("the data", located[0].shape, Points(lat, lon), None)
            yield axes.on_axes(variables, located[0].dims, points, names, poles=pole_meridians(lat, lon))
    # Axes that make no grid of cells, such as those of a few diagnostics, may lie beside the map's own.
    with suppress(GridError):
        yield from (each for each in rectilinear.find(variables) if size in (None, each.source.size))


def _in_either_order(located: Horizontal, shape: tuple[int, ...]) -> list[Horizontal]:
    """The same columns, with their two axes in both orders, since a map may run along either first.

    The order that has the map's `shape` is likelier, and comes first.
    """
    if len(located.dims) != 2 or 1 in located.shape:
        return [located]
    lat, lon = (each.reshape(located.shape).T.ravel() for each in located.source.coordinates())
    points = LooseColumns("the data", located.shape[::-1], Points(lat, lon), None)
    turned = replace(
        located, dims=located.dims[::-1], shape=points.shape, source=points, poles=pole_meridians(lat, lon)
    )
    return sorted([located, turned], key=lambda each: each.shape != shape)


def _axes_that_fit(variables: Variables, source: MapSource) -> set[Dims]:
    """Single axes with as many columns as the source or, if there is none, neighbouring axes with its shape."""
    sizes = variables.sizes
    if single := {(dim,) for dim in sizes if sizes[dim] == source.size}:
        return set(single)
    pairs = {each.dims[n : n + 2] for each in variables.values() for n in range(len(each.dims) - 1)}
    return {
        dims
        for dims in pairs
        if tuple(sizes[dim] for dim in dims) == source.shape and all(map(refusals.may_be_horizontal, dims))
    }
