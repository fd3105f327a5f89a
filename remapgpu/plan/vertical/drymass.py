"""Plan the rebuilding of the true pressure on CAM-SE's dry-mass levels, or say what the data lacks for it."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from remapgpu.discover.horizontal.axes import Dims
from remapgpu.discover.models.table import Role
from remapgpu.discover.variables import Variables
from remapgpu.discover.vertical import drymass, units
from remapgpu.discover.vertical.coordinates import Term, Vertical, VerticalCoordinate
from remapgpu.discover.vertical.drymass import Coefficients
from remapgpu.steps.vertical.drymass import MoistPressure

ATTRIBUTE = "remap_source_pressure"


@dataclass(frozen=True, eq=False)
class Rebuilt:
    terms: tuple[Term, ...]
    """The surface pressure, and then each kind of water."""
    surface_is_dry: bool
    interfaces: Coefficients
    layers: np.ndarray
    places: np.ndarray

    @property
    def record(self) -> str:
        return f"rebuilt on dry-mass levels from {', '.join(str(term.name) for term in self.terms)}"

    def derivation(self, axis: int, stride: int) -> MoistPressure:
        """The step that rebuilds the pressure on every `stride`th level."""
        a = self.interfaces.a * drymass.REFERENCE_PRESSURE
        return MoistPressure(axis, a, self.interfaces.b, self.layers, self.places[::stride], self.surface_is_dry)


@dataclass(frozen=True)
class Estimated:
    lacking: str

    @property
    def record(self) -> str:
        return f"estimated on dry-mass levels by the hybrid formula, for lack of {self.lacking}"

    @property
    def warning(self) -> str:
        return (
            f"The levels are CAM-SE's, which count dry air alone, and the data lacks {self.lacking} to rebuild the "
            "true pressure from. The hybrid formula was used, which is out by up to 2 hPa in the tropics. "
            "For the true pressure, keep PMID, or PS with Q on every level."
        )


def plan(variables: Variables, vertical: Vertical, coordinate: VerticalCoordinate, dims: Dims) -> Rebuilt | Estimated:
    """Say how to get the true pressure of a dry-mass `coordinate` under a field on `dims`, or what is lacking."""
    vapours = _water(variables, vertical, Role.WATER_VAPOUR, dims)
    if not vapours:
        return Estimated("Q in kg/kg or g/kg")
    (layer_dim,) = vertical.axes.intersection(variables[vapours[0].name].dims)
    midpoints = _coefficients(variables, vertical, layer_dim)
    others = (_coefficients(variables, vertical, dim) for dim in sorted(vertical.axes - {layer_dim}, key=str))
    interfaces = midpoints and drymass.interfaces_round(midpoints, next(filter(None, others), None))
    if not (midpoints and interfaces):
        return Estimated("a whole column of Q")
    layers = np.argsort(midpoints.nominal)
    places: np.ndarray | None = np.argsort(layers) + 0.5
    if coordinate.dim != layer_dim:
        own = _coefficients(variables, vertical, coordinate.dim)
        places = drymass.places_among(interfaces, own) if own else None
    if places is None:
        return Estimated("a whole column of Q")
    condensates = _water(variables, vertical, Role.CONDENSATE, dims)
    water = vapours[0], *(each for each in condensates if layer_dim in variables[each.name].dims)
    dry_surface = vertical.surface(Role.DRY_SURFACE_PRESSURE, dims)
    return Rebuilt((dry_surface or coordinate.field, *water), dry_surface is not None, interfaces, layers, places)


def _water(variables: Variables, vertical: Vertical, role: Role, dims: Dims) -> list[Term]:
    """One variable for each kind of water that has this role, and lies over the same columns as a field on `dims`."""
    kinds: dict[str, Term] = {}
    for name in variables.with_role(role):
        axes = vertical.axes.intersection(variables[name].dims)
        factor = units.factor(variables[name].text("units"), units.Quantity.MASS_FRACTION)
        if len(axes) == 1 and factor and vertical.lie_within([Term(name)], (*dims, *axes)):
            kinds.setdefault(str(name).upper().split("_")[0], Term(name, factor))
    return list(kinds.values())


def _coefficients(variables: Variables, vertical: Vertical, dim: Hashable) -> Coefficients | None:
    """The hybrid coefficients along `dim`, in the order in which the steps see the levels.

    Joining files may have repeated them along time, so only the first set is taken.
    """
    if not (names := vertical.coefficient_names(dim)):
        return None
    sorter = vertical.orders[dim].sorter
    a, b = (np.moveaxis(variables.read_numbers(name), variables[name].dims.index(dim), -1) for name in names)
    if not (a.size and b.size):
        return None
    chosen = slice(None) if sorter is None else sorter
    return Coefficients(*(each.reshape(-1, each.shape[-1])[0, chosen].astype("f8") for each in (a, b)))
