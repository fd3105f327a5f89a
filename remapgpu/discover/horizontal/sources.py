"""Find the sources in some data, of whatever kind: a model's elements, a lat-lon grid or a mesh of polygons.

Elements are tried before the others, because they allow every method.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from remapgpu.discover.conventions import is_axis
from remapgpu.discover.horizontal import coordinates, polygons, rectilinear, refusals
from remapgpu.discover.horizontal import find as elements
from remapgpu.discover.horizontal.axes import Horizontal
from remapgpu.discover.horizontal.find import Stated
from remapgpu.discover.models.table import Axis
from remapgpu.discover.variables import Variables
from remapgpu.errors import GridError
from remapgpu.formats import meshfiles
from remapgpu.grids import sphere
from remapgpu.grids.frames import pole_meridians
from remapgpu.grids.grid import Grid
from remapgpu.grids.kinds.latlon import SAME_EDGE, LatLon
from remapgpu.grids.kinds.polygons import Polygons
from remapgpu.grids.quadrature import Quadrature


def find(variables: Variables, stated: Sequence[Stated] = ()) -> tuple[Horizontal, ...]:
    """Every source in `variables`, the main one first."""
    if known := [each for each in stated if isinstance(each, Horizontal) and _is_of_cells(each)]:
        return _placed(variables, known, [each for each in stated if each not in known])
    if stated:
        return elements.find(variables, stated)
    if own := polygons.described(variables, grid_files=False):
        return _on_own_mesh(variables, own)
    try:
        return elements.find(variables)
    except GridError:
        if mesh := polygons.described(variables) or polygons.from_bounds(variables):
            return (mesh,)
        if any(each.text("grid_mapping_name") == "healpix" for each in variables.values()):
            raise refusals.healpix() from None
        # Beside a model's columns, a latitude and a longitude axis are those of a few regional diagnostics.
        if any(is_axis(dim, Axis.MODEL_COLUMN) for dim in variables.sizes) or not (
            grids := rectilinear.find(variables)
        ):
            if true_names := rectilinear.overruling(variables):
                raise refusals.nominal_axes(true_names) from None
            raise
    return tuple(grids)


def find_again(variables: Variables, known: Sequence[Horizontal]) -> tuple[Horizontal, ...]:
    """Where sources that are already known lie in other data. Its coordinates, if it has any, must agree."""
    if any(map(_is_of_cells, known)):
        return find(variables, known)
    source = known[0].source
    is_of_faces = isinstance(source, Grid) and source.quadrature == Quadrature("cells", 1)
    if not (is_of_faces and (own := polygons.described(variables, grid_files=False))):
        return elements.find_again(variables, known)
    if own.source.size != source.size or np.abs(own.source.positions() - source.positions()).max() > sphere.TOLERANCE:
        raise GridError(
            f"This Remapper is for {source.name}, but the data's own mesh has other faces, or has them in another "
            "order. Build a Remapper for this data."
        )
    return (replace(own, source=source),)


def are_described(variables: Variables) -> bool:
    """True if the variables hold any coordinates or mesh that could give a source."""
    attributes = {name: each.attrs for name, each in variables.items()}
    return bool(coordinates.all_sets(variables) or meshfiles.needed(attributes) or rectilinear.main_lines(variables))


def of_cells(source: LatLon | Polygons) -> Horizontal:
    """Put a lat-lon grid or a mesh on the axes that data on it usually has."""
    dims = ("lat", "lon") if isinstance(source, LatLon) else ("y", "x") if len(source.shape) == 2 else ("ncol",)
    return Horizontal(dims, source.shape, source, poles=pole_meridians(*source.coordinates()))


def _is_of_cells(horizontal: Horizontal) -> bool:
    return isinstance(horizontal.source, LatLon | Polygons)


def _on_own_mesh(variables: Variables, faces: Horizontal) -> tuple[Horizontal, ...]:
    """The sources of data that carries its own mesh.

    A UGRID mesh of quadrilaterals is a grid of elements, and may have fields on its nodes as well as its faces.
    """
    found = [faces]
    if isinstance(faces.source, Polygons) and (grid := faces.source.as_elements()):
        found = [replace(faces, source=grid)]
    with suppress(GridError):
        found += [each for each in elements.find(variables) if each.dims != faces.dims]
    fields = [each.dims for name, each in variables.items() if name not in faces.own_variables]
    in_use = [each for each in found if any(map(each.holds, fields))] or found
    return tuple(replace(each, own_variables=each.own_variables | faces.own_variables) for each in in_use)


def _placed(variables: Variables, known: list[Horizontal], others: list[Stated]) -> tuple[Horizontal, ...]:
    if isinstance(known[0].source, LatLon) and (own := rectilinear.find(variables)):
        return tuple(_same_axes(each, known) for each in own)
    try:
        return (polygons.placed(variables, known[0]),)
    except GridError:
        if not others:
            raise
    return elements.find(variables, others)


def _same_axes(found: Horizontal, known: list[Horizontal]) -> Horizontal:
    """Replace the lat-lon grid that was found by the known one with the same axes, or raise if there is none.

    The known grid's bounds then serve for data that has lost its own, as a DataArray does.
    """
    for each in known:
        if each.shape == found.shape and isinstance(each.source, LatLon) and isinstance(found.source, LatLon):
            ours, theirs = each.source.cells, found.source.cells
            apart = np.append(ours.lat - theirs.lat, (ours.lon - theirs.lon + 180) % 360 - 180)
            if np.abs(apart).max() < SAME_EDGE:
                return replace(found, source=each.source)
    raise GridError(
        f"The data is on {found.source.name}, whose axes aren't those of the source that was given, "
        f"{known[0].source.name}, or are in another order. Leave out source=, or build a Remapper for this data."
    )
