"""Find the axes that a map file reads."""

import math

from remapgpu.discover.horizontal import axes, bundles, coordinates
from remapgpu.discover.horizontal.axes import Horizontal
from remapgpu.discover.variables import Variables, host_values
from remapgpu.errors import GridError
from remapgpu.grids.detection import unlocated
from remapgpu.grids.frames import pole_meridians
from remapgpu.weights.offline import MapSource


def find(variables: Variables, source: MapSource) -> tuple[Horizontal, ...]:
    """The data needs no coordinates, but any that it has on the map's axes must be the map's."""
    for names in coordinates.on_sphere(variables):
        located = coordinates.without_repeats([variables.read(name) for name in names])
        dims, shape = located[0].dims, located[0].shape
        if math.prod(shape) == source.size:
            lat, lon = unlocated.without_fills(*(host_values(each).ravel() for each in located))
            source.check(lat, lon)
            found = [axes.on_axes(variables, dims, source, names, poles=pole_meridians(lat, lon))]
            return (*found, *bundles.on_domains(variables, found))
    dims = tuple(dim for dim, size in variables.sizes.items() if size == source.size)
    if len(dims) != 1:
        raise GridError(
            f"The map {source.name} is for a source of {source.size:,} columns, but the data has no one axis of "
            f"that size: its axes are {variables.sizes}. Use a map made for this grid, or leave out weights=."
        )
    return (axes.without_coordinates(variables, dims, source),)
