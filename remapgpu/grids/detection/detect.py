"""Recognise a grid from the coordinates of its columns.

The column count only proposes candidates. A sample of the columns ranks them, and the winner must then
account for every column and every node, one to one. Where no cubed sphere fits, the mesh is rebuilt.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NoReturn

import numpy as np

from remapgpu.errors import GridError
from remapgpu.grids import names, sphere
from remapgpu.grids.detection import recover
from remapgpu.grids.detection.match import SourcePoints, match, snap
from remapgpu.grids.grid import Grid
from remapgpu.grids.meshes import cube
from remapgpu.grids.meshes.cube import CubedSphere
from remapgpu.grids.meshes.mesh import Mesh
from remapgpu.grids.meshes.plane import Plane
from remapgpu.grids.quadrature import GAUSS, LOBATTO, NP4, PHYSICS_GRIDS, Quadrature
from remapgpu.runtime import cache

GridHint = str | Mesh | Grid
"""What a user may say of a grid: its name, its mesh alone, or all of it."""

_SAMPLE = 1024
AS_COORDINATES = 'Arithmetic and masks change data variables: call ds.set_coords(["lat", "lon"]) before them.'
_RULES = (*PHYSICS_GRIDS, *LOBATTO, *GAUSS)
_USUAL_RULES = (NP4, *PHYSICS_GRIDS)
_USUAL_NE = (4, 5, 8, 11, 16, 30, 32, 45, 60, 64, 120, 128, 240, 256, 512, 1024)


def detect(lat: np.ndarray, lon: np.ndarray, source: GridHint | None = None) -> Grid:
    """The grid whose nodes these are, stored in their C order. With `source`, they may be only some nodes."""
    key = "detect", cache.token(lat, lon, getattr(source, "token", source))
    return cache.shared.get(key, lambda: _detect(lat, lon, source))


def detect_plane(x: np.ndarray, y: np.ndarray | None, periodic: str = "", source: GridHint | None = None) -> Grid:
    """The same on a plane, or without `y` on a slice."""
    key = "detect plane", cache.token(x, y, periodic, getattr(source, "token", source))
    return cache.shared.get(key, lambda: _detect_plane(x, y, periodic, source))


def _detect_plane(x: np.ndarray, y: np.ndarray | None, periodic: str, source: GridHint | None) -> Grid:
    _check_values("x or y", x, x if y is None else y)
    columns = SourcePoints(np.zeros(x.size) if y is None else y.ravel(), x.ravel(), x.shape, on_sphere=False)
    dimensions, wraps = (1, periodic.replace("y", "")) if y is None else (2, periodic)
    rules = [rule for rule in (*LOBATTO, *GAUSS) if columns.size % rule.count**dimensions == 0]
    if source is None:
        meshes = ((recover.plane_of_elements(columns, rule, dimensions, wraps), rule) for rule in rules)
        grids: Iterable[Grid] = (Grid(mesh, rule) for mesh, rule in meshes if mesh)
    else:
        mesh = source.mesh if isinstance(source, Grid) else source
        if not isinstance(mesh, Plane) or mesh.dimensions != dimensions:
            raise GridError(f"The data lies along {'x and y' if y is not None else 'x'}, but source= is {source!r}.")
        if isinstance(source, Grid):
            return match(source, columns)
        grids = (Grid(mesh, rule) for rule in rules)
    for grid in grids:
        if grid.size == columns.size:
            with suppress(GridError):
                return match(grid, columns)
    raise GridError(
        f"The {columns.size:,} points in x and y aren't the Lobatto or Gauss nodes of a full rectangle of "
        "elements, stored element by element. Pass the whole domain, or source=Grid(Plane(...), ...)."
    )


def of_size(size: int, source: GridHint, per_element: bool = False) -> Grid | None:
    """The grid of columns that have no coordinates, if any. `per_element` says that they have an axis of elements."""
    return next((grid for grid in _meant_by(source, per_element) if grid.size == size), None)


def size_mismatch(size: int, source: GridHint) -> GridError | None:
    """Why `source` can't be the grid of that many columns without coordinates, if it can't."""
    if not (grids := _meant_by(source, per_element=False)):
        return GridError("Without coordinates, a mesh doesn't tell the nodes. Pass source=Grid(mesh, nodes).")
    cure = "Check source=. A selection of columns needs its own coordinates."
    return None if of_size(size, source) else _size_mismatch(size, grids, cure)


def _meant_by(source: GridHint, per_element: bool) -> list[Grid]:
    if isinstance(source, Mesh):
        rules = (*PHYSICS_GRIDS, *LOBATTO, Quadrature("cells", 1))
        return [Grid(source, rule) for rule in rules if source.on_sphere and not per_element]
    grid = Grid.from_name(source) if isinstance(source, str) else source
    return [replace(grid, per_element=True) if per_element and grid.columns is None else grid]


def candidates(size: int) -> Iterator[Grid]:
    """Every cubed sphere with this many columns."""
    for rule in _RULES:
        for per_element in (False, True)[: 1 + (rule.kind == "gll")]:
            ne = math.isqrt(size // 6) // (rule.count if per_element else rule.intervals)
            for mesh in cube.variants(ne) if 0 < ne <= cube.MAX_NE else ():
                grid = Grid(mesh, rule, per_element=per_element)
                if grid.size == size and (rule.kind != "cells" or mesh.spacing == "equiangular"):
                    yield grid


def _detect(lat: np.ndarray, lon: np.ndarray, source: GridHint | None) -> Grid:
    _check_values("latitude or longitude", lat, lon)
    readings = readings_of(lat.ravel(), lon.ravel(), lat.shape)
    offered = [] if source is None else offered_by(source)
    grids = with_room(offered, lat.size) if offered else list(candidates(lat.size))
    for columns in readings:
        if fits := best_fits(grids, columns):
            grid = match(_choose(fits, columns), columns)
            if grid.is_regional:
                _check_regional(grid, columns)
            return grid
    if source is None:
        return _rebuilt(readings[0]) or _refuse(readings)
    if whole := [grid for grid in grids if grid.size == lat.size]:
        return match(_ranked(whole, readings[0])[0][0], readings[0])
    raise _size_mismatch(lat.size, offered, "Nor are they a region of it. Check source=.")


def _check_values(what: str, north: np.ndarray, east: np.ndarray) -> None:
    if north.size == 0:
        raise GridError("The source has no columns. Check the selection that it was cut with.")
    if bad := np.count_nonzero(~(np.isfinite(north) & np.isfinite(east))):
        raise GridError(
            f"The source's {what} is NaN or infinite in {bad:,} of {north.size:,} columns. "
            f"{AS_COORDINATES} Otherwise take them from an undamaged file of the same grid."
        )
    if north.size > 3 and not (np.ptp(north) or np.ptp(east)):
        raise GridError(f"The source's {what} is the same in all {north.size:,} columns. {AS_COORDINATES}")


def readings_of(lat: np.ndarray, lon: np.ndarray, shape: tuple[int, ...]) -> list[SourcePoints]:
    """Units attributes are often absent or wrong. Small angles are radians, or a region near 0N 0E."""
    furthest = np.abs(lat).max()
    if furthest > 90 + math.degrees(sphere.TOLERANCE):
        raise GridError(
            f"The source's latitude reaches {lat[np.abs(lat).argmax()]:g}, past 90 degrees. "
            "Check that latitude and longitude aren't swapped and hold no fill values."
        )
    if furthest < np.pi / 2 + 1e-5 and np.abs(lon).max() < 2 * np.pi + 1e-5:
        return [
            SourcePoints(np.degrees(lat, dtype=float), np.degrees(lon, dtype=float), shape),
            SourcePoints(lat, lon, shape),
        ]
    return [SourcePoints(lat, lon, shape)]


def offered_by(source: GridHint) -> list[Grid]:
    """The grids that `source` leaves open."""
    meshes: Sequence[Mesh]
    if isinstance(source, str):
        meshes, rule = names.meshes(source)
        rules: Sequence[Quadrature] = [rule]
    elif isinstance(source, Grid):
        meshes, rules = [source.mesh], [source.quadrature]
    else:
        meshes, rules = _with_other_maps(source), _RULES
    if not meshes[0].on_sphere:
        raise GridError(f"The data has latitude and longitude, but source= is {source!r}.")
    return [Grid(mesh, rule) for rule in rules for mesh in meshes]


def with_room(offered: list[Grid], size: int) -> list[Grid]:
    """Those that the columns can be all of, or a region of: where there is a choice, only the models' own."""
    grids = [replace(grid, per_element=True) if grid.shares_nodes and grid.size < size else grid for grid in offered]
    regional = _USUAL_RULES if len({grid.quadrature for grid in grids}) > 1 else [grids[0].quadrature]
    return [grid for grid in grids if grid.size == size or (grid.size > size and grid.quadrature in regional)]


def _with_other_maps(mesh: Mesh) -> list[Mesh]:
    """A mesh file holds corners alone. If they are a cubed sphere's, the nodes may follow its other map."""
    ne = math.isqrt(mesh.n_elements // 6)
    if isinstance(mesh, CubedSphere) or not mesh.on_sphere or 6 * ne**2 != mesh.n_elements:
        return [mesh]
    corners = SourcePoints(*sphere.to_degrees(mesh.positions(np.array([-1.0])).reshape(-1, 3)))
    cubes = [Grid(other, LOBATTO[0]) for other in cube.variants(ne) if other.element_map != "bilinear"]
    return [mesh, *(grid.mesh for grid in best_fits(cubes, corners))]


def _size_mismatch(size: int, grids: Sequence[Grid], cure: str) -> GridError:
    shown = [grid for grid in grids if grid.mesh == grids[0].mesh and grid.quadrature in _USUAL_RULES]
    sizes = ", and ".join(f"{grid.name} has {grid.size:,}" for grid in shown or grids[:1])
    return GridError(f"The data has {size:,} columns, but {sizes}. {cure}")


def _sample(columns: SourcePoints) -> np.ndarray:
    if columns.size <= _SAMPLE:
        return np.arange(columns.size)
    return np.random.default_rng(0).integers(columns.size, size=_SAMPLE)


def _ranked(grids: Sequence[Grid], columns: SourcePoints) -> list[tuple[Grid, float]]:
    """The grids, closest first, each with its distance from the furthest of a sample of the columns."""
    points = columns.positions(_sample(columns))
    misfit = {grid: snap(grid, points)[1] for grid in grids}
    # Ties, such as both maps with two nodes a side, keep the order of the candidates, whatever the rounding.
    tied = 1.25 * min((distances.mean() for distances in misfit.values()), default=0) + 1e-12
    ranked = sorted(grids, key=lambda grid: max(misfit[grid].mean(), tied))
    return [(grid, float(misfit[grid].max())) for grid in ranked]


def best_fits(grids: Sequence[Grid], columns: SourcePoints) -> list[Grid]:
    """Of the grids that fit a sample of the columns, the best for each kind of element."""
    best: dict[Quadrature, Grid] = {}
    for grid, distance in _ranked(grids, columns):
        if distance < sphere.TOLERANCE:
            best.setdefault(grid.quadrature, grid)
    return list(best.values())


def _is_in_native_order(grid: Grid, columns: SourcePoints) -> bool:
    sample = _sample(columns)
    return np.array_equal(grid.native_table().ravel()[snap(grid, columns.positions(sample))[0]], sample)


def _choose(fits: list[Grid], columns: SourcePoints) -> Grid:
    """Among grids with the same nodes, the one that the size, the axes or the column order speaks for."""
    for test in (
        lambda grid: grid.size == columns.size,
        lambda grid: len(columns.shape) > 1 and grid.mesh.n_elements in columns.shape,
        lambda grid: _is_in_native_order(grid, columns),
    ):
        if len(fits) > 1:
            fits = list(filter(test, fits)) or fits
    if len(fits) > 1:
        raise GridError(
            f"{' and '.join(grid.name for grid in fits)} have the same nodes, and the column order doesn't "
            f"tell which this is. Pass one of them, as in source={fits[0].name!r}."
        )
    return fits[0]


def _check_regional(grid: Grid, columns: SourcePoints) -> None:
    """A coarse grid's nodes can all be among a finer one's, and that is no region of it."""
    for whole in best_fits(list(candidates(columns.size)), columns):
        raise _size_mismatch(
            columns.size, [replace(grid, columns=None)], f"It is the whole of {whole.name}: leave source= out."
        )


def _rebuilt(columns: SourcePoints) -> Grid | None:
    """A refined, conformal or rotated mesh, with the bilinear map."""
    if columns.size % 9 == 2 and columns.size > 6 * 9 and (mesh := recover.mesh_of_np4(columns)):
        return match(Grid(mesh, NP4), columns)
    for rule in _RULES:
        elements, left_over = divmod(columns.size, rule.count**2)
        fits = rule.count > 1 and elements >= 6 and not left_over
        if fits and (mesh := recover.mesh_of_elements(columns, rule)):
            try:
                return match(Grid(mesh, rule, per_element=rule.kind == "gll"), columns)
            except GridError as error:
                raise GridError(
                    f"The {elements:,} elements cover the sphere, but the nodes in them follow neither the "
                    "bilinear map nor a cubed sphere's own. A conformal mesh with ClimaCore's IntrinsicMap "
                    "is like this, and isn't supported: use its default, NormalizedBilinearMap."
                ) from error
    return None


def _refuse(readings: list[SourcePoints]) -> NoReturn:
    size = readings[0].size
    for columns in readings:
        usual = (Grid(mesh, rule) for ne in _USUAL_NE for rule in _USUAL_RULES for mesh in cube.variants(ne)[:2])
        for grid in usual:
            if grid.size > size and best_fits([grid], columns):
                name = grid.name.partition(":")[0]
                raise GridError(
                    f"The {size:,} columns are a regional subset of a grid, and lie on the nodes of {name}. "
                    f"Pass source={name!r}, if that is the whole grid. Results are NaN outside the region."
                )
    # Without its coordinates, a grid that only has the same size, or has another order, would scramble the data.
    closest = "".join(
        f" The closest of that size is {grid.name}, up to {math.degrees(distance):.2g} degrees away."
        for grid, distance in _ranked(list(candidates(size)), readings[0])[:1]
        if _is_in_native_order(grid, readings[0])
    )
    if_rounded = " If the coordinates were rounded or packed, drop or exclude them, and pass that name as source=."
    raise GridError(
        f"The {size:,} columns fit no known grid: not a cubed sphere's GLL nodes, Gauss nodes or pg cells, nor "
        f"a refined mesh in the model's own order.{closest and closest + if_rounded} "
        "If they are a regional subset or a reordered "
        "refined mesh, pass source= with the whole grid's name or mesh file. "
        "Other grids, such as MPAS and FV3, need their cells' bounds, their mesh file as source=, or weights=."
    )
