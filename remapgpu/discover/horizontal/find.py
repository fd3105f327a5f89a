"""Find every source in some data: by its coordinates where it has them, and otherwise by what the user has stated."""

import math
from collections.abc import Hashable, Sequence

from remapgpu.discover.conventions import is_axis
from remapgpu.discover.horizontal import axes, bundles, coordinates, refusals
from remapgpu.discover.horizontal.axes import Dims, Horizontal
from remapgpu.discover.horizontal.coordinates import CoordinateNames
from remapgpu.discover.models.table import Axis
from remapgpu.discover.variables import Description, Variables, host_values
from remapgpu.errors import GridError
from remapgpu.grids.detection import detect, periodic, unlocated
from remapgpu.grids.detection.detect import GridHint
from remapgpu.grids.frames import PoleMeridians, pole_meridians
from remapgpu.grids.grid import Grid

Stated = GridHint | Horizontal
"""What is known of a source before the data is looked at: from `source=`, or from the data that built a Remapper."""


def find(variables: Variables, stated: Sequence[Stated] = ()) -> tuple[Horizontal, ...]:
    """Every source in `variables`, the main one first."""
    if sets := coordinates.all_sets(variables):
        found = _with_coordinates(variables, sets, stated)
    elif not stated:
        raise refusals.no_coordinates(variables)
    elif not (found := _by_size(variables, stated, list(variables.values()))):
        raise refusals.no_axis_fits(variables, _hint(stated[0]))
    found += bundles.on_domains(variables, found)
    taken = {dim for horizontal in found for dim in horizontal.dims}
    bare = [dim for dim in variables.sizes if dim not in taken and is_axis(dim, Axis.MODEL_COLUMN)]
    found += [_on_same_mesh(variables, dim, found[0]) for dim in bare]
    # The models keep "ncol" for the grid of most of their fields.
    return tuple(sorted(found, key=lambda horizontal: horizontal.dims != ("ncol",)))


def find_again(variables: Variables, known: Sequence[Horizontal]) -> tuple[Horizontal, ...]:
    """Where sources that are already known lie in other data. Its coordinates, if it has any, must agree."""
    if coordinates.all_sets(variables):
        return find(variables, known)
    if found := _by_size(variables, known, list(variables.values())):
        return tuple(found)
    source = known[0].source
    raise GridError(
        f"This Remapper is for {source.name}, with {source.size:,} columns, but the data has no one horizontal axis "
        f"of that length: its axes are {variables.sizes}. Build a Remapper for this data."
    )


def _hint(stated: Stated) -> GridHint:
    if not isinstance(stated, Horizontal):
        return stated
    assert isinstance(stated.source, Grid)
    return stated.source


def _is_on_model_axis(variable: Description) -> bool:
    return any(is_axis(dim, Axis.MODEL_COLUMN) for dim in variable.dims)


def _is_on_sides(variable: Description) -> bool:
    return any(is_axis(dim, Axis.GRID_SIDE) for dim in variable.dims)


def _with_coordinates(variables: Variables, sets: list[CoordinateNames], stated: Sequence[Stated]) -> list[Horizontal]:
    found = _by_coordinates(variables, sets, [_hint(each) for each in stated])
    if not isinstance(found, GridError):
        return found
    # What was stated may be meant for an axis without coordinates, beside another grid or a few stations.
    located = {dim for names in sets for dim in variables[names[0]].dims}
    bare = [each for each in variables.values() if located.isdisjoint(each.dims) and _is_on_model_axis(each)]
    if not (placed := _by_size(variables, stated, bare)):
        raise found
    model_sets = [names for names in sets if _is_on_model_axis(variables[names[0]])]
    others = _by_coordinates(variables, model_sets, []) if model_sets else []
    if isinstance(others, GridError):
        raise others
    return placed + others


def _by_coordinates(
    variables: Variables, sets: list[CoordinateNames], hints: list[GridHint]
) -> list[Horizontal] | GridError:
    """The source at each set of coordinates or, if none is recognised, the error that says why.

    The `hints` must account for one set. The others may lie on that set's mesh, or on meshes of their own.
    """
    verdicts = {names: _first_that_fits(variables, names, hints or [None]) for names in sets}
    found = [each for each in verdicts.values() if isinstance(each, Horizontal)]
    if not found:
        return next(each for each in verdicts.values() if isinstance(each, GridError))
    main = found[0].source
    for names, verdict in verdicts.items():
        if isinstance(verdict, GridError):
            is_model_axis = _is_on_model_axis(variables[names[0]])
            meshes = [main.mesh] if is_model_axis and isinstance(main, Grid) else []
            if isinstance(second := _first_that_fits(variables, names, [*meshes, None]), Horizontal):
                found.append(second)
            # A few stations or a track may lie beside the model's grid, and pass through.
            # So may the coupler's other components, such as an ocean on a grid that we don't know.
            elif is_model_axis or (names == sets[0] and not _is_on_sides(variables[names[0]])):
                return verdict
    return found


def _first_that_fits(
    variables: Variables, names: CoordinateNames, hints: Sequence[GridHint | None]
) -> Horizontal | GridError:
    """The source at these coordinates. If no hint leads to one, the error that the first hint gave."""
    misfits = []
    for hint in hints:
        try:
            return _detected(variables, names, hint)
        except GridError as misfit:
            misfits.append(misfit)
    return misfits[0]


def _detected(variables: Variables, names: CoordinateNames, hint: GridHint | None) -> Horizontal:
    located = coordinates.without_repeats([variables.read(name) for name in names])
    singles = [
        dim
        for dim, size in variables[names[0]].sizes.items()
        if size == 1 and dim not in located[0].dims and dim not in variables and refusals.may_be_horizontal(dim)
    ]
    is_plane = names == coordinates.on_plane(variables)
    # One node an element, or one element, leaves axes of length 1 that are horizontal all the same.
    if is_plane or len(singles) == 2:
        located = [each.set_dims((*each.dims, *singles)) for each in located]
    values, dims = [host_values(each) for each in located], located[0].dims
    poles: PoleMeridians = ()
    if is_plane:
        wraps = [axis for axis, name in zip("xy", names, strict=False) if coordinates.is_periodic(variables[name])]
        has_y = len(values) == 2 and (values[1] != values[1].flat[:1]).any()
        grid = detect.detect_plane(values[0], values[1] if has_y else None, "".join(wraps), hint)
    elif in_metres := periodic.detect_periodic(values[0], values[1], hint):
        grid = in_metres
    else:
        lat, lon = unlocated.without_fills(*values)
        grid = unlocated.detect_with_gaps(lat, lon, hint, gaps_are_empty=is_axis(dims[0], Axis.LAND_COLUMN))
        poles = pole_meridians(lat, lon)
    return axes.on_axes(variables, dims, grid, names, axes.label_order(variables, dims), poles)


def _by_size(variables: Variables, stated: Sequence[Stated], among: list[Description]) -> list[Horizontal]:
    """The axes of the variables `among` that each stated source fits, going by their lengths alone."""
    sizes = {dim: size for each in among for dim, size in each.sizes.items()}
    found: dict[Dims, Horizontal] = {}
    for each in stated:
        if isinstance(each, Horizontal) and tuple(map(sizes.get, each.dims)) == each.shape:
            fits = {each.dims: each.source}
        else:
            fits = dict(_fitting_axes(among, sizes, _hint(each)))
        if len(fits) > 1:
            fits = {dims: source for dims, source in fits.items() if is_axis(dims[0], Axis.COLUMN, Axis.GRID_SIDE)}
        order = each.label_order if isinstance(each, Horizontal) else ()
        for dims, source in fits.items():
            if not any(set(dims) <= set(other.dims) for other in found.values()):
                found[dims] = axes.without_coordinates(variables, dims, source, order)
    return list(found.values())


def _fitting_axes(among: list[Description], sizes: dict[Hashable, int], hint: GridHint) -> dict[Dims, Grid]:
    """Single axes, and runs such as (element, j, i), that have as many columns as a grid of `hint` can."""
    runs = {
        dims[start : start + length]
        for dims in {each.dims for each in among}
        for start in range(len(dims))
        for length in (1, 2, 3)
    }
    fits = {}
    for dims in sorted((run for run in runs if all(map(refusals.may_be_horizontal, run))), key=str):
        shape = [sizes[dim] for dim in dims]
        if grid := detect.of_size(math.prod(shape), hint, per_element=len(dims) > 1):
            count, elements = grid.quadrature.count, grid.mesh.n_elements
            if len(dims) == 1 or shape in ([elements, count], [elements, count**2], [elements, count, count]):
                fits[dims] = grid
    return {dims: grid for dims, grid in fits.items() if not any(set(dims) < set(other) for other in fits)}


def _on_same_mesh(variables: Variables, dim: Hashable, main: Horizontal) -> Horizontal:
    """The source along a second axis that has no coordinates.

    It takes the main grid's elements, as long as their order is known.
    """
    first, size = main.source, variables.sizes[dim]
    if not isinstance(first, Grid) or first.columns is not None:
        cause = f"The order of its elements can't be told from {first!r}."
    elif grid := detect.of_size(size, first.mesh):
        return axes.without_coordinates(variables, (dim,), grid)
    else:
        cause = f"No grid on the elements of {first.name} has {size:,} columns."
    raise GridError(
        f"The axis {dim!r} has no coordinates, and can't take its mesh from the data's other grid. "
        f"{cause} Add its lat and lon, or leave it out with ds.drop_dims({dim!r})."
    )
