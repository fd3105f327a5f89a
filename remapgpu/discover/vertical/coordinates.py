"""Find the pressure or the height along each level axis, as the models write them."""

import re
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from remapgpu.discover import conventions
from remapgpu.discover.conventions import is_axis
from remapgpu.discover.horizontal import coordinates
from remapgpu.discover.horizontal.axes import Dims
from remapgpu.discover.models.table import Axis, Role
from remapgpu.discover.variables import Variables
from remapgpu.discover.vertical import drymass
from remapgpu.discover.vertical.order import LevelOrder
from remapgpu.discover.vertical.units import Quantity, factor, required_factor, stated
from remapgpu.errors import RemapError


class LevelKind(NamedTuple):
    """A kind of vertical coordinate that users can ask for."""

    keyword: str
    quantity: Quantity
    roles: tuple[Role, ...]
    """Those of the variables that hold it."""
    words: str
    examples: str
    naming_keyword: str
    """The keyword by which users name such a variable themselves."""


PRESSURE = LevelKind(
    keyword="plev",
    quantity=Quantity.PRESSURE,
    roles=(Role.PRESSURE, Role.DOUBTFUL_PRESSURE, Role.PRESSURE_BY_UNITS),
    words="pressure",
    examples="PMID, p_mid, or hyam and hybm with PS",
    naming_keyword="pressure",
)
ALTITUDE = LevelKind(
    keyword="z",
    quantity=Quantity.HEIGHT,
    roles=(Role.ALTITUDE, Role.HEIGHT_ABOVE_SURFACE),
    words="altitude",
    examples="Z3, z_mid, z_c, or height_mid with phis",
    naming_keyword="height",
)
REFERENCE_HEIGHT = LevelKind(
    keyword="z_reference",
    quantity=Quantity.HEIGHT,
    roles=(Role.REFERENCE_HEIGHT, Role.HEIGHT_ABOVE_SURFACE),
    words="reference height",
    examples="zref_c, zref_f or height_mid",
    naming_keyword="height",
)
KINDS = {kind.keyword: kind for kind in (PRESSURE, ALTITUDE, REFERENCE_HEIGHT)}


class Term(NamedTuple):
    """A variable times a factor, which brings it to Pa or m. Without a name, it is the factor alone."""

    name: Hashable = None
    factor: float = 1.0


ZERO = Term(factor=0.0)


@dataclass(frozen=True)
class VerticalCoordinate:
    """Pressure or height along `dim`, as field * scale + offset * unit. With hybrid levels, that is PS b + a P0."""

    dim: Hashable
    field: Term
    scale: Term
    offset: Term = ZERO
    unit: Term = ZERO
    is_dry: bool = False
    """True if the formula gives the pressure of the dry air alone."""

    @property
    def terms(self) -> tuple[Term, ...]:
        return self.field, self.scale, self.offset, self.unit

    @property
    def is_hybrid(self) -> bool:
        return self.scale.name is not None


class Vertical:
    """The level axes of some variables, and their coordinates of one kind. Only 1-D labels are read."""

    def __init__(self, variables: Variables, kind: LevelKind, named: str | None = None) -> None:
        """`named` is the variable that the user says holds the coordinate."""
        self._variables, self._kind, self._named = variables, kind, named
        self._declared_axes = {dim for dim in variables.sizes if is_axis(dim, Axis.LEVEL) or self._formula(dim)}
        for name in variables.with_role(Role.HYBRID_COEFFICIENT):
            if len(dims := variables[name].dims) == 1 and not variables.is_time(dims[0]):
                self._declared_axes.add(dims[0])
        hybrids = self._hybrids() if kind is PRESSURE else ()
        self.coordinates = sorted([*self._fields(), *hybrids], key=self._is_doubtful)
        """The most trustworthy first."""
        self.axes = self._declared_axes | {each.dim for each in self.coordinates}

    @cached_property
    def orders(self) -> dict[Hashable, LevelOrder]:
        heights = self._variables.with_role(Role.REFERENCE_HEIGHT)
        return {
            dim: LevelOrder(self._variables, dim, [dim, *heights], self.coefficient_names(dim)) for dim in self.axes
        }

    @cached_property
    def is_single_column(self) -> bool:
        """True if the fields are one column, perhaps at many times."""
        variables = self._variables
        dims = {dim for each in variables.values() if not self.axes.isdisjoint(each.dims) for dim in each.dims}
        others = (dims | self.horizontal_axes) - self.axes
        wide = (dim for dim in others if variables.sizes[dim] > 1 and not variables.is_time(dim))
        return bool(dims) and all(is_axis(dim, Axis.AUXILIARY) for dim in wide)

    @cached_property
    def describing(self) -> frozenset[Hashable]:
        """The names of the variables that describe the old levels, and so have no place in the result."""
        variables = self._variables
        roles = Role.HYBRID_COEFFICIENT, Role.HYBRID_BOUNDS, Role.REFERENCE_PRESSURE, Role.REFERENCE_HEIGHT
        names = {*variables.with_role(*roles), *self.axes}
        names.update(name for name in variables.with_role(Role.LEVEL_LABEL) if len(variables[name].dims) == 1)
        for dim in self.axes.intersection(variables):
            names |= {name for term, name in self._formula(dim).items() if term in ("a", "ap", "b", "p0")}
            names.add(variables[dim].text("bounds"))
        # A pressure that is a coordinate of the data is no field to put on the new levels.
        held = {each.field.name for each in self.coordinates if not each.is_hybrid}
        names |= held & {self._kind.keyword, *variables.coordinate_names}
        if not self.is_single_column:
            names.update(name for name in held if len(variables[name].dims) == 1)
        return frozenset(names.intersection(variables))

    def coordinates_for(self, dims: Dims) -> list[VerticalCoordinate]:
        """The vertical coordinates that lie over the same columns as a field on `dims` does."""
        return [each for each in self.coordinates if self.lie_within(each.terms, (*dims, each.dim))]

    def surface(self, role: Role, dims: Dims) -> Term | None:
        """The surface pressure, or the surface height, under a field on `dims`."""
        quantity = Quantity.HEIGHT if role is Role.SURFACE_HEIGHT else Quantity.PRESSURE
        for name in self._variables.with_role(role):
            if self.axes.isdisjoint(self._variables[name].dims) and self.lie_within([Term(name)], dims):
                return self.term(name, quantity)
        return None

    def term(self, name: Hashable, quantity: Quantity) -> Term:
        assumed = "m2/s2" if self._variables.has_role(name, Role.GEOPOTENTIAL) else None
        units = stated(self._variables[name].text("units")) or assumed
        return Term(name, required_factor(units, quantity, repr(name)))

    @cached_property
    def horizontal_axes(self) -> set[Hashable]:
        variables = self._variables
        located = [name for role in (Role.LATITUDE, Role.LONGITUDE) for name in coordinates.named(variables, role)]
        located += coordinates.on_plane(variables)
        dims = {dim for name in located for dim in variables[name].dims if not variables.is_time(dim)}
        return dims | {dim for dim in variables.sizes if is_axis(dim, Axis.COLUMN, Axis.NODE)}

    def lie_within(self, terms: Iterable[Term], dims: Dims) -> bool:
        """True if the terms have no axes but these and time. A field that is fixed in time can gain that one."""
        used = {dim for term in terms if term.name is not None for dim in self._variables[term.name].dims}
        return all(map(self._variables.is_time, used.difference(dims)))

    def _is_doubtful(self, coordinate: VerticalCoordinate) -> bool:
        """True for a pressure that should give way to hybrid coefficients, if the data has those.

        An axis's own pressures are then only nominal, and a bare "p" may be anything.
        """
        name = coordinate.field.name
        return name != self._named and (
            name == coordinate.dim or Role.DOUBTFUL_PRESSURE in conventions.roles_by_name(name)
        )

    def _formula(self, dim: Hashable) -> dict[str, str]:
        return formula_terms(self._variables[dim].text("formula_terms")) if dim in self._variables else {}

    def _fields(self) -> Iterator[VerticalCoordinate]:
        """The coordinates that a variable holds in full."""
        usual = self._variables.with_role(*self._kind.roles)
        if self._kind is PRESSURE:
            # The "level" of a reanalysis says what it is in its long name alone.
            labelled = sorted(self._declared_axes.intersection(self._variables), key=str)
            usual += [dim for dim in labelled if self._is_said_to_be_pressure(dim)]
        for name in dict.fromkeys([self._named, *usual] if self._named in self._variables else usual):
            variable, axes = self._variables[name], self._level_axes_of(name)
            if name == self._named and (len(axes) != 1 or not variable.is_numeric):
                raise RemapError(
                    f"{name!r} must hold numbers along one level axis, but it is {variable.dtype} on "
                    f"{variable.dims}. Name another variable, or rename its level axis to 'lev'."
                )
            # CDO calls any axis in hPa an air_pressure, but leaves its long name.
            is_nominal = len(variable.dims) == 1 and re.search("hybrid|sigma", variable.text("long_name").lower())
            has_units = factor(variable.text("units"), self._kind.quantity)
            if Role.PRESSURE_BY_UNITS in conventions.roles_by_name(name) and not stated(variable.text("units")):
                has_units = None
            is_usable = name == self._named or (has_units and not (is_nominal and self._kind is PRESSURE))
            if len(axes) == 1 and is_usable:
                # The search applies the scale as it goes, which saves a pass over the field.
                scale = Term(factor=self.term(name, self._kind.quantity).factor)
                if not (self._kind is ALTITUDE and self._variables.has_role(name, Role.HEIGHT_ABOVE_SURFACE)):
                    yield VerticalCoordinate(axes[0], Term(name), scale)
                elif ground := self._ground_under(name, axes[0]):
                    yield VerticalCoordinate(axes[0], Term(name), scale, offset=ground, unit=Term())

    def _is_said_to_be_pressure(self, dim: Hashable) -> bool:
        axis = self._variables[dim]
        is_named = re.fullmatch(r"(air[ _])?pressure([ _]levels?)?", axis.text("long_name").lower())
        return bool(is_named and axis.is_numeric and stated(axis.text("units")))

    def _ground_under(self, name: Hashable, dim: Hashable) -> Term | None:
        columns = tuple(each for each in self._variables[name].dims if each != dim)
        heights = self._variables.with_role(Role.SURFACE_HEIGHT)
        found = next((each for each in heights if self.lie_within([Term(each)], columns)), None)
        return None if found is None else self.term(found, Quantity.HEIGHT)

    def _level_axes_of(self, name: Hashable) -> list[Hashable]:
        """A variable's level axes. If none is named like one, any axis that is neither time nor horizontal will do."""
        variables = self._variables
        axes = [dim for dim in variables[name].dims if dim in self._declared_axes]
        if axes or (name != self._named and self._declared_axes):
            return axes
        others = (dim for dim in variables[name].dims if dim not in self.horizontal_axes)
        return [dim for dim in others if not variables.is_time(dim) and variables.sizes[dim]]

    def coefficient_names(self, dim: Hashable) -> tuple[Hashable, ...]:
        """The names of the hybrid a and b along `dim`, or nothing."""
        formula = self._formula(dim)
        stems = [(case(a), case(b)) for a, b in conventions.HYBRID_PAIRS for case in (str.lower, str.upper)]
        names = sorted(map(str, self._variables.with_role(Role.HYBRID_COEFFICIENT)), key=len)
        usual = [(name, b + name.removeprefix(a)) for a, b in stems for name in names if name.startswith(a)]
        for pair in (formula.get("a", formula.get("ap")), formula.get("b")), *usual:
            if all(name in self._variables and dim in self._variables[name].dims for name in pair):
                return pair
        return ()

    def _hybrids(self) -> Iterator[VerticalCoordinate]:
        variables = self._variables
        for dim in sorted(self._declared_axes, key=str):
            if pair := self.coefficient_names(dim):
                formula = self._formula(dim)
                dry = variables.with_role(Role.DRY_SURFACE_PRESSURE)
                dry = [name for name in dry if drymass.is_marked(variables, dim, name)]
                for name in dict.fromkeys([formula.get("ps"), *variables.with_role(Role.SURFACE_PRESSURE), *dry]):
                    if name in variables and dim not in variables[name].dims:
                        surface = self.term(name, Quantity.PRESSURE)
                        offset, unit = self.hybrid_offset(dim, surface)
                        is_dry = unit != Term() and drymass.is_marked(variables, dim, name)
                        yield VerticalCoordinate(dim, surface, Term(pair[1]), offset, unit, is_dry)

    def hybrid_offset(self, dim: Hashable, surface: Term) -> tuple[Term, Term]:
        """The hybrid coefficient a and the pressure P0. Where a is itself a pressure, 1 stands in for P0."""
        a, formula = self.coefficient_names(dim)[0], self._formula(dim)
        units = stated(self._variables[a].text("units"))
        if units and factor(units, Quantity.PRESSURE):
            return self.term(a, Quantity.PRESSURE), Term()
        if formula.get("ap") == a:
            return self.term(a, Quantity.PRESSURE) if units else Term(a, surface.factor), Term()
        candidates = formula.get("p0"), *self._variables.with_role(Role.REFERENCE_PRESSURE)
        name = next((name for name in candidates if name in self._variables), None)
        return Term(a), Term(factor=1e5) if name is None else self.term(name, Quantity.PRESSURE)


def formula_terms(text: str) -> dict[str, str]:
    """From a text such as "a: hyam b: hybm", the variable that each term of a formula is."""
    return dict(re.findall(r"(\w+):\s+(\S+)", text))
