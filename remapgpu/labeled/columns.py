"""Find the pressure or the height of each field's levels, as EAM, CAM, EAMxx and ClimaCore write them."""

import re
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import xarray as xr

from remapgpu.engines.arrays import to_host
from remapgpu.errors import RemapError
from remapgpu.formats import packing
from remapgpu.labeled import coordinates
from remapgpu.labeled.coordinates import Variables
from remapgpu.labeled.level_order import LevelOrder
from remapgpu.labeled.levels import Levels, factor, required_factor
from remapgpu.labeled.options import Options
from remapgpu.steps.vertical.columns import Search

_LEVEL_AXES = r"[inp]?lev(el)?s?(_[cf]|p1?)?"
_FACE_AXES = r"ilev.*|.*_f|.*p1?"
_HORIZONTAL_AXES = r"ncol.*|n_face|n_node|elem(ent)?s?|node|[ij]"
# For each keyword: the usual names, the standard names, and the words for an error.
_FIELDS = {
    "plev": (r"(state_)?p_?(mid|int)(_d|_\d.*)?|p(full|half|lev|res(sure)?)?", "air_pressure", "pressure"),
    "z": (r"z3(_d|_\d.*)?|z_(c|f|mid|int)|zg?|altitude", "altitude|geopotential_height", "altitude"),
    "z_reference": (r"zref(_[cf])?", None, "reference height"),
}
_USUAL = {"plev": "PMID, p_mid, or hyam and hybm with PS", "z": "Z3, z_mid or z_c", "z_reference": "zref_c or zref_f"}
SURFACE_PRESSURE = r"(state_)?ps(_(d|dyn|gll|\d.*))?", "surface_air_pressure"
SURFACE_HEIGHT = r"z_surface|phis(_(d|dyn|gll|\d.*))?|orog", "surface_altitude|surface_geopotential"
_DESCRIBING = r"hy[ab][mi](_bnds)?|p0|zref(_[cf])?"
_LEAST_SURFACE_PRESSURE = 3e4


class Term(NamedTuple):
    """A variable, and what it is multiplied by once it has been read."""

    name: Hashable
    variable: xr.Variable
    factor: float = 1.0

    @classmethod
    def constant(cls, value: float) -> "Term":
        return cls(None, xr.Variable((), value))

    def stepped(self, dim: Hashable, step: int) -> "Term":
        if dim not in self.variable.dims:
            return self
        return self._replace(variable=self.variable.isel({dim: slice(None, None, step)}))

    def ends(self, dim: Hashable) -> "Term":
        """The first and the last level alone."""
        return self.stepped(dim, max(self.variable.sizes.get(dim, 1) - 1, 1))


@dataclass(frozen=True, eq=False)
class Source:
    """A coordinate along `dim`, in Pa or m: field * scale + offset * unit."""

    dim: Hashable
    terms: tuple[Term, ...]


@dataclass(frozen=True, eq=False)
class Column:
    """How fields on the level axis `dim` reach the new levels. Fields with the same one share its search."""

    dim: Hashable
    levels: Levels
    search: Search
    source: Source
    terms: tuple[Term, ...]
    """The source's, then any that says where the ground and the lid are."""
    names: frozenset[Hashable]
    """The variables that it rests on."""


def matches(pattern: str | None, text: Any) -> bool:
    return pattern is not None and _matches(pattern, str(text))


@lru_cache(maxsize=1 << 14)
def _matches(pattern: str, text: str) -> bool:
    return re.fullmatch(pattern, text, re.IGNORECASE) is not None


def is_time(variables: Variables, dim: Hashable) -> bool:
    return matches(".*time.*|t", dim) or (dim in variables and variables[dim].dtype.kind in "mM")


class Columns:
    """The vertical coordinates in some variables. Nothing is read but 1-D coordinates."""

    def __init__(self, variables: Variables, options: Options) -> None:
        assert options.levels is not None
        self.variables, self.options, self.levels = variables, options, options.levels
        self._sizes = coordinates.sizes(variables)
        self._known_axes = {dim for dim in self._sizes if matches(_LEVEL_AXES, dim) or self._formula(dim)}
        self._known_axes |= {
            each.dims[-1]
            for name, each in variables.items()
            if matches("hy[ab][mi]", name) and each.ndim == 1 and not is_time(variables, each.dims[0])
        }
        self._find_sources()
        self.axes = self._known_axes | {source.dim for source in self.sources}
        heights = self.named(_FIELDS["z_reference"][:2])
        self._orders = {dim: LevelOrder(variables, dim, [dim, *heights], self._coefficients(dim)) for dim in self.axes}
        self._sorters = {dim: order.sorter for dim, order in self._orders.items() if order.sorter is not None}
        if self._sorters:
            self.variables = {name: self.in_order(each) for name, each in variables.items()}
            self._sizes = coordinates.sizes(self.variables)
            self._find_sources()
        self._found: dict[tuple[Any, ...], Column] = {}

    def in_order(self, variable: xr.Variable) -> xr.Variable:
        """With any shuffled levels sorted. The search would take those for inversions."""
        return variable.isel(self._sorters, missing_dims="ignore") if self._sorters else variable

    @cached_property
    def horizontal_axes(self) -> set[Hashable]:
        placed = [*coordinates.named(self.variables, "latitude"), *coordinates.on_plane(self.variables)]
        dims = {dim for name in placed for dim in self.variables[name].dims if not is_time(self.variables, dim)}
        return dims | {dim for dim in self._sizes if matches(_HORIZONTAL_AXES, dim)}

    @cached_property
    def is_single(self) -> bool:
        """Whether the fields are one column, perhaps at many times."""
        dims = {dim for each in self.variables.values() if self.axes.intersection(each.dims) for dim in each.dims}
        wide = {
            dim
            for dim in (dims | self.horizontal_axes) - self.axes
            if self._sizes[dim] > 1 and not is_time(self.variables, dim)
        }
        return bool(dims) and all(matches(r".*(bnds?|bounds|band)|dim\d", dim) for dim in wide)

    @cached_property
    def describing(self) -> frozenset[Hashable]:
        """What is about the old levels, and so has no place in the result."""
        names = {name for name in self.variables if matches(_DESCRIBING, name)} | self.axes
        for dim in self.axes & self.variables.keys():
            names |= {value for term, value in self._formula(dim).items() if term in ("a", "ap", "b", "p0")}
            names.add((self.variables[dim].attrs | self.variables[dim].encoding).get("bounds"))
        names |= {source.terms[0].name for source in self.sources} & {self.levels.name}
        return frozenset(names.intersection(self.variables))

    def of(self, name: Hashable, dims: tuple[Hashable, ...]) -> Column | None:
        """The column of the variable `name`, if it has a level axis."""
        axes = [dim for dim in dims if dim in self.axes]
        if not axes:
            return None
        if len(axes) > 1 or not self._sizes[axes[0]]:
            raise RemapError(f"{name!r} needs one level axis with levels on it, but has {axes}. Drop it first.")
        fitting = tuple(source for source in self.sources if self._fits(source.terms, dims, source.dim))
        surface = self.surface(SURFACE_HEIGHT, dims) if self.levels.name == "z" else None
        key = axes[0], fitting, surface and surface.name
        if key not in self._found:
            self._found[key] = self._column(name, axes[0], fitting, surface)
        return self._found[key]

    def named(self, patterns: tuple[str, str | None]) -> list[Hashable]:
        """The numeric variables with such a name, then those with such a standard name."""
        numeric = {name: each for name, each in self.variables.items() if each.dtype.kind in "fiu"}
        by_name = [name for name in numeric if matches(patterns[0], name)]
        return by_name + [
            name for name, each in numeric.items() if matches(patterns[1], each.attrs.get("standard_name"))
        ]

    def surface(self, patterns: tuple[str, str], dims: tuple[Hashable, ...]) -> Term | None:
        """The surface pressure or height under a field on `dims`."""
        for name in self._surfaces[patterns]:
            if self._fits([Term(name, self.variables[name])], dims, None):
                return self.term(name, pressure=patterns is SURFACE_PRESSURE)
        return None

    def term(self, name: Hashable, pressure: bool) -> Term:
        """A variable in Pa or m."""
        variable = self.variables[name]
        is_geopotential = matches("phi.*", name) or matches(".*geopotential", variable.attrs.get("standard_name"))
        units = variable.attrs.get("units") or ("m2/s2" if is_geopotential else None)
        return Term(name, packing.decoded(variable), required_factor(units, pressure, repr(name)))

    @cached_property
    def _surfaces(self) -> dict[tuple[str, str], list[Hashable]]:
        return {
            patterns: [name for name in self.named(patterns) if self.axes.isdisjoint(self.variables[name].dims)]
            for patterns in (SURFACE_PRESSURE, SURFACE_HEIGHT)
        }

    def _find_sources(self) -> None:
        self.fields = list(self._fields())
        self.sources = [*self.fields, *(self._hybrids() if self.levels.are_pressures else ())]
        self.sources.sort(key=self._is_doubtful)

    def _is_doubtful(self, source: Source) -> bool:
        """Beside hybrid coefficients, an axis's own pressures are only nominal, and a bare "p" may be anything."""
        name = source.terms[0].name
        return name != self.options.pressure and (name == source.dim or matches("p", name))

    def _fits(self, terms: Sequence[Term], dims: tuple[Hashable, ...], along: Hashable) -> bool:
        beyond = {dim for term in terms for dim in term.variable.dims} - {*dims, along}
        return all(is_time(self.variables, dim) for dim in beyond)

    def _formula(self, dim: Hashable) -> dict[str, str]:
        axis = self.variables.get(dim)
        text = "" if axis is None else str((axis.attrs | axis.encoding).get("formula_terms", ""))
        return dict(re.findall(r"(\w+):\s+(\S+)", text))

    def _fields(self) -> Iterator[Source]:
        given = self.options.pressure or self.options.height
        usual = self.named(_FIELDS[self.levels.name][:2])
        for name in dict.fromkeys([given, *usual] if given in self.variables else usual):
            variable = self.variables[name]
            axes = [dim for dim in variable.dims if dim in self._known_axes]
            if not axes and (name == given or not self._known_axes):
                axes = [
                    dim
                    for dim in variable.dims
                    if dim not in self.horizontal_axes and not is_time(self.variables, dim) and self._sizes[dim]
                ]
            if name == given and (len(axes) != 1 or variable.dtype.kind not in "fiu"):
                raise RemapError(
                    f"{given!r} must hold numbers along one level axis, but it is {variable.dtype} on "
                    f"{variable.dims}. Name another variable, or rename its level axis to 'lev'."
                )
            # CDO calls any axis in hPa an air_pressure, but leaves its long name.
            is_nominal = variable.ndim == 1 and matches(".*(hybrid|sigma).*", variable.attrs.get("long_name"))
            has_units = factor(variable.attrs.get("units"), self.levels.are_pressures)
            is_usable = name == given or (has_units and not (is_nominal and self.levels.are_pressures))
            if len(axes) == 1 and is_usable:
                term = self.term(name, self.levels.are_pressures)
                yield Source(axes[0], (term._replace(factor=1.0), *map(Term.constant, (term.factor, 0.0, 0.0))))

    def _coefficients(self, dim: Hashable) -> tuple[Hashable, ...]:
        """The names of the hybrid a and b along `dim`, or of nothing."""
        formula = self._formula(dim)
        usual = [(case(f"hya{at}"), case(f"hyb{at}")) for at in "mi" for case in (str.lower, str.upper)]
        for pair in (formula.get("a", formula.get("ap")), formula.get("b")), *usual:
            if all(name in self.variables and dim in self.variables[name].dims for name in pair):
                return pair
        return ()

    def _hybrids(self) -> Iterator[Source]:
        for dim in sorted(self._known_axes, key=str):
            if pair := self._coefficients(dim):
                formula, scale = self._formula(dim), Term(pair[1], packing.decoded(self.variables[pair[1]]))
                for name in dict.fromkeys([formula.get("ps"), *self.named(SURFACE_PRESSURE)]):
                    if name in self.variables and dim not in self.variables[name].dims:
                        surface = self.term(name, pressure=True)
                        yield Source(dim, (surface, scale, *self._hybrid_offset(pair[0], formula, surface)))

    def _hybrid_offset(self, a: Hashable, formula: dict[str, str], surface: Term) -> tuple[Term, Term]:
        """The coefficient, and P0. That is 1 where the coefficient is a pressure itself."""
        units = self.variables[a].attrs.get("units")
        if (units and factor(units, pressure=True)) or formula.get("ap") == a:
            term = self.term(a, pressure=True)
            return term if units else term._replace(factor=surface.factor), Term.constant(1.0)
        name = next((name for name in (formula.get("p0"), "P0", "p0") if name in self.variables), None)
        unit = Term.constant(1e5) if name is None else self.term(name, pressure=True)
        return Term(a, packing.decoded(self.variables[a])), unit

    def _column(self, name: Hashable, dim: Hashable, fitting: tuple[Source, ...], surface: Term | None) -> Column:
        own, faces, centres = (
            next((each for each in fitting if self._is_offset(each.dim, dim, more)), None) for more in (0, 1, -1)
        )
        method, rises = self._method(name, dim, own, faces, centres), not self.levels.are_pressures
        source = faces if method == "cell" else own or centres
        if source is None:
            raise self._not_found(name, dim)
        if self.levels.may_be_hectopascals:
            self._check_top(source)
        staggered, dims = source is centres, {dim, source.dim, faces.dim if faces and rises else dim}
        names = dims.union(*(self._orders[each].names for each in dims))
        if self._orders[dim].opposes(self._orders[source.dim]):
            source = replace(source, terms=tuple(term.stepped(source.dim, -1) for term in source.terms))
        limit = self.term(faces.terms[0].name, False).ends(faces.dim) if faces and rises else surface
        terms = (*source.terms, limit) if limit else source.terms
        extrapolate = "nearest" if self.options.extrapolate == "ecmwf" else self.options.extrapolate
        search = Search(self.levels.values, rises, method, extrapolate, staggered)
        names = (names | {term.name for term in terms}) & self.variables.keys()
        return Column(dim, self.levels, search, source, terms, frozenset(names))

    def _method(
        self, name: Hashable, dim: Hashable, own: Source | None, faces: Source | None, centres: Source | None
    ) -> str:
        """The cell rule is for centres: faces themselves are linear."""
        method = self.options.vertical_method or ("log" if self.levels.are_pressures else "linear")
        if method != "cell" or faces:
            return method
        if own and not centres and not matches(_FACE_AXES, dim):
            raise RemapError(
                f"vertical_method='cell' needs the faces round the levels of {name!r}, such as zref_f, and the "
                "data has none. Remap the whole Dataset, or pass vertical_method='linear'."
            )
        return "linear"

    def _is_offset(self, other: Hashable, dim: Hashable, more: int) -> bool:
        """Whether `other` is `dim` itself, its faces (one more), or its centres (one fewer)."""
        if not more or self._sizes[other] != self._sizes[dim] + more:
            return not more and other == dim
        faces, centres = (other, dim) if more > 0 else (dim, other)
        return self._orders[faces].encloses(self._orders[centres])

    def _check_top(self, source: Source) -> None:
        """Only hybrid coefficients tell where the top is without a field being read."""
        terms = source.terms[1:]
        if terms[0].name is None or any(coordinates.is_chunked(term.variable) for term in terms):
            return
        b, a, unit = (term.variable.compute() for term in terms)
        top = to_host((a * unit * terms[1].factor * terms[2].factor + b * _LEAST_SURFACE_PRESSURE).min().data)
        if self.levels.values.max() < top:
            raise RemapError(self.levels.about_hectopascals("are all above the model's top, so can only be in hPa"))

    def _not_found(self, name: Hashable, dim: Hashable) -> RemapError:
        keyword = self.levels.name
        return RemapError(
            f"{keyword}= needs the {_FIELDS[keyword][2]} of {name!r} along {dim!r}, such as {_USUAL[keyword]}, and the "
            "data has none on that grid. Remap a Dataset that holds it, name it with "
            f"{'pressure' if keyword == 'plev' else 'height'}=, or drop the variable."
        )
