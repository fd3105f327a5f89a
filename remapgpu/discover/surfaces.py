"""Find the fraction of each cell that a land model's fields stand for."""

from collections.abc import Hashable

from remapgpu.discover.conventions import is_axis
from remapgpu.discover.horizontal.axes import Horizontal
from remapgpu.discover.models.table import Axis, Role
from remapgpu.discover.variables import Variables


def land_sources(variables: Variables, horizontals: tuple[Horizontal, ...]) -> list[Horizontal]:
    """The sources on which fields are per unit of land. An atmosphere's fields are per unit of the whole cell."""
    by_axis = [each for each in horizontals if any(is_axis(dim, Axis.LAND_HISTORY) for dim in each.dims)]
    # A land model that runs on a lat-lon grid, or whose axis was renamed, is known by what only it writes.
    has_marks = variables.with_role(Role.LAND_MODEL_MASK) or any(
        is_axis(dim, Axis.LAND_LAYER) for dim in variables.sizes
    )
    marked = horizontals[:1] if has_marks and land_fraction(variables, horizontals[0]) is not None else ()
    return by_axis or list(marked)


def land_fraction(variables: Variables, horizontal: Horizontal) -> Hashable | None:
    candidates = variables.with_role(Role.LAND_FRACTION)
    return next((name for name in candidates if horizontal.dims and horizontal.holds(variables[name].dims)), None)
