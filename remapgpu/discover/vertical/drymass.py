"""Recognise CAM-SE's dry-mass coordinate, and find what it takes to rebuild the true pressure from it."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from remapgpu.discover.models.table import Role
from remapgpu.discover.variables import Variables

REFERENCE_PRESSURE = 1e5
# Coefficients may have been stored in single precision, and a hundred roundings may add up.
_TOLERANCE = 2e-5


class Coefficients(NamedTuple):
    """Hybrid coefficients along one axis. Both are pure numbers."""

    a: np.ndarray
    b: np.ndarray

    @property
    def nominal(self) -> np.ndarray:
        return self.a + self.b

    def top_first(self) -> "Coefficients":
        order = np.argsort(self.nominal)
        return Coefficients(self.a[order], self.b[order])


def is_marked(variables: Variables, dim: Hashable, surface_name: Hashable) -> bool:
    """CAM marks a dry coordinate by what it leaves out: P0, and the level axis's formula and standard name.

    A file that has only lost its P0 still has the formula. EAMxx may lack all three, but writes `ps` in lower case.
    """
    if dim not in variables or not str(surface_name).startswith("PS") or variables.with_role(Role.REFERENCE_PRESSURE):
        return False
    axis = variables[dim]
    is_labelled_by_cam = axis.text("long_name").startswith("hybrid level at") and axis.text("units") == "hPa"
    return is_labelled_by_cam and not (axis.text("formula_terms") or axis.text("standard_name"))


def interfaces_round(midpoints: Coefficients, stated: Coefficients | None) -> Coefficients | None:
    """The interfaces of these layers from the top down, or None if the layers aren't a whole column.

    Levels of pure pressure may be absent from the top: the water above them weighs less than a pascal.
    """
    midpoints = midpoints.top_first()
    implied = Coefficients(_up_from_ground(midpoints.a, 0.0), _up_from_ground(midpoints.b, 1.0))
    for candidate in [stated.top_first(), implied] if stated else [implied]:
        faces, centres = candidate.nominal, midpoints.nominal
        if len(faces) == len(centres) + 1 and ((faces[:-1] < centres) & (centres < faces[1:])).all():
            ends = candidate.b[0], candidate.b[-1] - 1, candidate.a[-1], min(faces[0], 0)
            if max(map(abs, ends)) < _TOLERANCE:
                return candidate
    return None


def places_among(interfaces: Coefficients, levels: Coefficients) -> np.ndarray | None:
    """The number of the interface that each of `levels` is, or None if one of them is none."""
    distances = abs(levels.nominal[:, None] - interfaces.nominal)
    return distances.argmin(axis=1).astype("f8") if (distances.min(axis=1) < _TOLERANCE).all() else None


def _up_from_ground(midpoints: np.ndarray, ground: float) -> np.ndarray:
    """Rebuild the interfaces from the ground up, since CAM puts each midpoint halfway between two of them."""
    faces = [ground]
    for midpoint in midpoints[::-1]:
        faces.append(2 * midpoint - faces[-1])
    return np.array(faces[::-1])
