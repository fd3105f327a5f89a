"""Levels that are taken from elsewhere: a customary set, or another Dataset or file."""

import os
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
import xarray as xr

from remapgpu.discover.models.table import Role
from remapgpu.discover.variables import Variables
from remapgpu.discover.vertical.coordinates import PRESSURE, LevelKind, Term, Vertical
from remapgpu.errors import RemapError
from remapgpu.formats import opening
from remapgpu.runtime import cache

# In hPa, from the ground up. The first three are CMIP's.
SETS = {
    "plev8": "1000 850 700 500 250 100 50 10",
    "plev19": "1000 925 850 700 600 500 400 300 250 200 150 100 70 50 30 20 10 5 1",
    "plev39": "1000 925 850 700 600 500 400 300 250 200 170 150 130 115 100 90 80 70 50 30 20 15 10 7 5 3 2 1.5 1 "
    "0.7 0.5 0.4 0.3 0.2 0.15 0.1 0.07 0.05 0.03",
    "era5": "1000 975 950 925 900 875 850 825 800 775 750 700 650 600 550 500 450 400 350 300 250 225 200 175 150 125 "
    "100 70 50 30 20 10 7 5 3 2 1",
}

Template = xr.Dataset | xr.DataArray | str | os.PathLike[str]


@dataclass(frozen=True, eq=False)
class Hybrid:
    """Levels at the pressures `fixed_part` + `slopes` PS, in Pa."""

    dim: Hashable
    fixed_part: np.ndarray
    slopes: np.ndarray
    describing: dict[Hashable, xr.Variable]
    """The axes, the coefficients and P0."""
    formulas: dict[Hashable, str]
    """The formula terms of each axis, but for the surface pressure."""

    @property
    def token(self) -> str:
        parts = (part for name, each in self.describing.items() for part in (name, each.dims, each.attrs, each.values))
        return cache.token(self.fixed_part, self.slopes, self.formulas, *parts)

    def variables(self, surface_pressure: Hashable) -> dict[Hashable, xr.Variable]:
        variables = {name: each.copy() for name, each in self.describing.items()}
        for dim, formula in self.formulas.items():
            variables[dim].attrs["formula_terms"] = f"{formula} ps: {surface_pressure}"
        return variables


def fixed_levels(kind: LevelKind, given: Template) -> xr.DataArray:
    """The levels that a Dataset or a file is on, in Pa or m."""
    sets = f", one of {', '.join(SETS)}," if kind is PRESSURE else ""
    with _opened(given, f"{kind.keyword}= takes numbers{sets} or a file") as variables:
        terms = [
            Term(each.field.name, each.scale.factor)
            for each in Vertical(variables, kind, kind.keyword if kind.keyword in variables else None).coordinates
            if not each.is_hybrid and len(variables[each.field.name].dims) == 1
        ]
        if not terms:
            cure = " For its hybrid levels, use levels=." if variables.with_role(Role.HYBRID_COEFFICIENT) else ""
            raise RemapError(f"What {kind.keyword}= was given has no axis of {kind.words}.{cure}")
        values = variables.read_numbers(terms[0].name).astype("f8") * terms[0].factor
        units = "Pa" if kind is PRESSURE else "m"
        return xr.DataArray(values, attrs={"units": units} if variables[terms[0].name].text("units") else {})


@lru_cache
def named_set(name: str) -> np.ndarray:
    """One of `SETS`, in Pa."""
    levels = np.round(100 * np.array(SETS[name].split(), float), 6)
    levels.flags.writeable = False
    return levels


def hybrid_levels(given: Template) -> Hybrid:
    """The midpoints of another Dataset's hybrid levels. Its interfaces come along, to describe them."""
    with _opened(given, "levels= takes a Dataset or a file with hybrid coefficients") as variables:
        vertical = Vertical(variables, PRESSURE)
        axes = [dim for dim in vertical.axes if vertical.coefficient_names(dim)]
        if not axes:
            raise RemapError(
                "What levels= was given has no hybrid coefficients, such as hyam and hybm. For fixed levels, use plev=."
            )
        axes.sort(key=lambda dim: (not str(vertical.coefficient_names(dim)[0]).lower().startswith("hyam"), str(dim)))
        describing: dict[Hashable, xr.Variable] = {}
        formulas, parts = {}, {}
        for dim in axes:
            a, b = vertical.coefficient_names(dim)
            offset, unit = vertical.hybrid_offset(dim, Term())
            describing |= {name: _along(variables, name, (dim,)) for name in (a, b)}
            p0 = unit.factor * (1.0 if unit.name is None else float(_along(variables, unit.name, ()).values))
            parts[dim] = describing[a].values.astype("f8") * offset.factor * p0, describing[b].values.astype("f8")
            formulas[dim] = f"ap: {a} b: {b}" if unit == Term() else f"a: {a} b: {b} p0: P0"
            if unit != Term():
                describing["P0"] = xr.Variable((), p0, {"long_name": "reference pressure", "units": "Pa"})
            nominal = xr.Variable(dim, parts[dim][0] / 100 + 1000 * parts[dim][1], {"units": "hPa"})
            describing[dim] = _along(variables, dim, (dim,)) if dim in variables else nominal
            describing[dim].attrs |= {
                "standard_name": "atmosphere_hybrid_sigma_pressure_coordinate",
                "positive": "down",
            }
    fixed_part, slopes = parts[axes[0]]
    if not (len(slopes) and ((slopes >= 0) & (slopes < 1.001) & (fixed_part + slopes > 0) & (fixed_part < 1e9)).all()):
        raise RemapError("The hybrid coefficients that levels= was given are missing, or give no positive pressures.")
    for each in describing.values():
        each.encoding = {"_FillValue": None}
    return Hybrid(axes[0], fixed_part, slopes, describing, formulas)


def _along(variables: Variables, name: Hashable, dims: tuple[Hashable, ...]) -> xr.Variable:
    """A copy of a variable that lies along `dims` alone.

    It loses the time axis that joining files adds, and any attributes that name variables that stay behind.
    """
    variable = variables.read(name)
    values = variable.isel({dim: 0 for dim in variable.dims if dim not in dims}).values
    return xr.Variable(dims, values, {k: v for k, v in variable.attrs.items() if k in ("long_name", "units")})


@contextmanager
def _opened(given: Template, expected: str) -> Iterator[Variables]:
    if isinstance(given, xr.Dataset | xr.DataArray):
        yield Variables.of(given)
        return
    if not isinstance(given, str | os.PathLike) or not os.path.isfile(os.path.expanduser(given)):  # noqa: PTH111, PTH113
        raise RemapError(f"{expected}, not {given!r:.80}.")
    try:
        with opening.dataset(Path(given).expanduser(), decode_times=False, decode_timedelta=False) as file:
            yield Variables.of(file)
    except OSError as error:
        raise RemapError(f"{expected}, but {given} can't be read as netCDF ({error.strerror}).") from None
