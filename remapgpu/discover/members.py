"""Find a land model's vector history, which lists the plant types, columns or land units of every cell."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass

import numpy as np

from remapgpu.discover import conventions
from remapgpu.discover.horizontal.axes import Horizontal
from remapgpu.discover.models.table import Members
from remapgpu.discover.variables import Variables, host_values
from remapgpu.engines import ops
from remapgpu.errors import GridError
from remapgpu.grids import sphere

_CHECKED_MEMBERS = 4096


@dataclass(frozen=True, eq=False)
class Membership:
    """An axis whose entries each belong to one cell of a source."""

    along: Horizontal
    """That axis, with the source that it leads to."""
    cells: Horizontal
    places: tuple[Hashable, ...]
    """The variables that give each member's cell, counting from 1, with the fastest axis first."""
    share: Hashable
    """The variable that gives each member's share of its cell. None if a member is the whole cell."""


def find(variables: Variables, horizontals: tuple[Horizontal, ...]) -> Iterator[Membership]:
    taken = {dim for each in horizontals for dim in each.dims}
    cells = horizontals[0]
    for kind in conventions.MEMBERS:
        if kind.axis in variables.sizes and kind.axis not in taken and kind.prefix + "ixy" in variables and cells.dims:
            yield _membership(variables, kind, cells)


def _membership(variables: Variables, kind: Members, cells: Horizontal) -> Membership:
    places = (kind.prefix + "ixy", kind.prefix + "jxy")[: len(cells.dims)]
    # A grid cell has no share of itself, but the parts of one can't be averaged without theirs.
    share = None if kind.axis == "gridcell" else kind.prefix + "wtgcell"
    for name in (*places, share):
        if name is not None and name not in variables:
            raise GridError(f"The fields along {kind.axis!r} need {name!r} to become cell means. Keep it beside them.")
    _check_places(variables, kind, places, cells)
    own = frozenset(name for name in variables if str(name).startswith(kind.prefix) or name == kind.axis)
    along = Horizontal((kind.axis,), (variables.sizes[kind.axis],), cells.source, own, poles=cells.poles)
    return Membership(along, cells, places, share)


def _check_places(variables: Variables, kind: Members, places: tuple[str, ...], cells: Horizontal) -> None:
    """Refuse members that no longer point at their own cells, as after the cells were selected or reordered."""

    def some(name: str) -> np.ndarray:
        variable = variables.read(name)
        first = {dim: 0 for dim in variable.dims if dim != kind.axis}
        return host_values(variable.isel(first)).astype(np.float64)

    numbers = np.array([some(name) for name in places[::-1]]) - 1
    is_placed = (numbers >= 0).all(axis=0) & ~ops.is_missing(numbers).any(axis=0)
    fits = (numbers[:, is_placed] < np.array(cells.shape)[:, None]).all()
    if fits and all(kind.prefix + name in variables for name in ("lat", "lon")):
        sample = np.flatnonzero(is_placed)[:: len(is_placed) // _CHECKED_MEMBERS + 1]
        stated = sphere.to_vectors(some(kind.prefix + "lat")[sample], some(kind.prefix + "lon")[sample])
        columns = np.ravel_multi_index(tuple(numbers[:, sample].astype(np.int64)), cells.shape)
        apart = np.degrees(np.linalg.norm(stated - cells.source.positions()[columns], axis=1))
        fits = not (apart > (cells.source.spacing or 1) / 4).any()
    if not fits:
        raise GridError(
            f"{places[0]!r} doesn't point at the cells along {', '.join(map(repr, cells.dims))}: they were selected "
            f"or reordered after the model wrote them. Remap the whole grid, and select from the result."
        )
