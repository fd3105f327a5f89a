"""Which fields `extrapolate="ecmwf"` treats specially, and what it needs for them."""

from collections.abc import Hashable
from typing import NamedTuple

import xarray as xr

from remapgpu.errors import RemapError
from remapgpu.formats import packing
from remapgpu.labeled.columns import SURFACE_HEIGHT, SURFACE_PRESSURE, Column, Columns, Term, matches
from remapgpu.steps.vertical.ecmwf import Quantity

_TEMPERATURE = r"t(_d|_\d.*)?|t_mid|ta|state_t|temp(erature)?", "air_temperature"
_HEIGHT = r"z3(_d|_\d.*)?|z_(c|f|mid|int)|zg?|(phi|geopotential)_(mid|int)", "altitude|geopotential(_height)?"


class Underground(NamedTuple):
    quantity: Quantity
    terms: tuple[Term, ...]
    """The arguments of `ecmwf.Ground.under`."""


def find(columns: Columns, key: Hashable, name: Hashable, column: Column) -> Underground | None:
    """For the variable `key`, which users call `name`. Any other than temperature and height holds its lowest value."""
    variable = columns.variables[key]
    if columns.options.extrapolate != "ecmwf" or not (
        _is(_TEMPERATURE, name, variable) or _is(_HEIGHT, name, variable)
    ):
        return None
    is_temperature = _is(_TEMPERATURE, name, variable)
    around = set(variable.dims) - columns.axes
    temperatures = [
        each
        for each in ([key] if is_temperature else columns.named(_TEMPERATURE))
        if around >= set(columns.variables[each].dims) - columns.axes != set(columns.variables[each].dims)
    ]
    pressure, height = (columns.surface(patterns, variable.dims) for patterns in (SURFACE_PRESSURE, SURFACE_HEIGHT))
    if not (temperatures and pressure and height):
        lacking = "the temperature (T)" if not temperatures else "PHIS" if pressure else "the surface pressure (PS)"
        raise RemapError(
            f"extrapolate='ecmwf' needs {lacking} for {name!r}, and the data has none on that grid. "
            "Add it to the Dataset, or pass extrapolate='nearest'."
        )
    temperature = columns.variables[temperatures[0]]
    if not matches(r"k|kelvins?|deg(rees?)?[ _]?k", temperature.attrs.get("units") or "K"):
        raise RemapError(
            f"extrapolate='ecmwf' needs the temperature in K, not {temperature.attrs['units']!r}. Convert it first."
        )
    its = columns.of(temperatures[0], temperature.dims)
    assert its is not None
    terms = Term(temperatures[0], packing.decoded(temperature)).ends(its.dim), pressure, height
    unit = 1.0 if is_temperature else columns.term(key, pressure=False).factor
    return Underground(
        Quantity(
            "temperature" if is_temperature else "height",
            tuple(column.levels.values.tolist()),
            unit,
            its.dim != column.dim,
        ),
        (*terms, *(term.ends(its.source.dim) for term in its.source.terms)),
    )


def _is(patterns: tuple[str, str], name: Hashable, variable: xr.Variable) -> bool:
    return matches(patterns[0], name) or matches(patterns[1], variable.attrs.get("standard_name"))
