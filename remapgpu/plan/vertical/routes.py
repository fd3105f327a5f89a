"""Plan the step to new levels: which coordinate each field goes by, and which search it shares with others."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import NamedTuple

from remapgpu.discover.conventions import is_axis
from remapgpu.discover.horizontal.axes import Dims, Horizontal
from remapgpu.discover.models.table import Axis, Role
from remapgpu.discover.variables import Variables
from remapgpu.discover.vertical.coordinates import ALTITUDE, ZERO, Term, Vertical, VerticalCoordinate
from remapgpu.discover.vertical.units import Quantity
from remapgpu.errors import RemapError
from remapgpu.plan.fields import Field, NewAxis, PlannedStep
from remapgpu.plan.operands import COLUMNS, Auxiliary, Derived, Operand, decoding
from remapgpu.plan.options import Options
from remapgpu.plan.vertical import drymass, underground
from remapgpu.plan.vertical.levels import Levels
from remapgpu.steps.levels import LocateLevels, NewLevels
from remapgpu.steps.vertical.columns import Search

SURFACE_ATTRIBUTE = "remap_surface_pressure"


@dataclass(frozen=True, eq=False)
class Route:
    """How fields on one level axis, over one source's columns, reach the new levels."""

    search: Search
    coordinate: VerticalCoordinate
    is_reversed: bool
    """True if the coordinate lies on another axis, which runs the other way."""
    limit: Term | None
    """What says where the ground is, and perhaps the lid."""
    limit_dim: Hashable
    """If the limit is a coordinate's first and last level, that coordinate's axis."""
    dry_mass: drymass.Rebuilt | drymass.Estimated | None
    surface: Term | None
    """The surface pressure, where the new levels are hybrid ones."""


class Candidates(NamedTuple):
    """The best coordinate on a field's own levels, on the faces round them, and on the centres between them."""

    own: VerticalCoordinate | None
    faces: VerticalCoordinate | None
    centres: VerticalCoordinate | None


class LevelPlanner:
    def __init__(self, variables: Variables, vertical: Vertical, levels: Levels, options: Options) -> None:
        self._variables, self._vertical, self._levels, self._options = variables, vertical, levels, options
        self._routes: dict[tuple[Dims, str | None], Route] = {}
        self._inputs: dict[tuple[Hashable, ...], tuple[Auxiliary, ...]] = {}
        self._searches: dict[tuple[Hashable, ...], Derived] = {}
        self.warnings: dict[str, None] = {}
        """What the user must be told about the steps that were added, each thing once."""

    def level_axis(self, key: Hashable) -> Hashable | None:
        axes = [dim for dim in self._variables[key].dims if dim in self._vertical.axes]
        if len(axes) > 1 or (axes and not self._variables.sizes[axes[0]]):
            name = self._variables.name_of(key)
            raise RemapError(f"{name!r} needs one level axis with levels on it, but has {axes}. Drop it first.")
        return axes[0] if axes else None

    def add_step(self, field: Field, dim: Hashable) -> None:
        """Put a field that lies along the level axis `dim` on the new levels."""
        stored, horizontal = self._variables[field.key], field.horizontal
        if stored.dtype.kind not in "fiub":
            name = self._variables.name_of(field.key)
            raise RemapError(f"{name!r} holds {stored.dtype}, which can't be put on new levels. Drop it first.")
        route = self._route(field.key, dim)
        inputs = self._search_inputs(route, dim, horizontal)
        extrapolate = self._options.extrapolation_of(self._variables.name_of(field.key))
        is_ecmwf = extrapolate == "ecmwf"
        below = underground.find(self._variables, self._vertical, field.key) if is_ecmwf else None
        ground = self._ground(below, dim, horizontal) if below else ()
        quantity = below.quantity(self._levels, self.level_axis(below.temperature) != dim) if below else None
        field.decoded = decoding(stored)[0]
        field.operand = self._operand(Term(field.key), horizontal, dim)
        # A field that is fixed in time still moves on pressure levels.
        others = (each for auxiliary in (*inputs, *ground) for each in auxiliary.dims)
        gained = {each: self._variables.sizes[each] for each in others if each not in field.sizes}
        field.sizes = gained | field.sizes | {dim: self._vertical.orders[dim].size}
        method = route.search.method if stored.is_continuous else "nearest"
        step = NewLevels(
            axis=field.dims.index(dim),
            description=f"{dim} to {self._levels.dim} ({method})",
            picks=not stored.is_continuous,
            underground=quantity,
            least_min_valid=Options.min_valid if field.recipe.method.reduces else 0.0,
        )
        field.before.append(PlannedStep(step, (self._places(route, inputs, field.dims, dim), *ground)))
        field.whole_dims.add(dim)
        field.new_axes[dim] = NewAxis(self._levels.dim, len(self._levels.values))
        field.recorded["remap_vertical_method"] = method
        field.may_gain_gaps = True
        if extrapolate:
            field.recorded["remap_extrapolation"] = extrapolate
        if route.surface:
            field.recorded[SURFACE_ATTRIBUTE] = str(route.surface.name)
        if route.dry_mass:
            field.recorded[drymass.ATTRIBUTE] = route.dry_mass.record
        if isinstance(route.dry_mass, drymass.Estimated):
            self.warnings[route.dry_mass.warning] = None

    def _places(self, route: Route, inputs: tuple[Auxiliary, ...], field_dims: Dims, dim: Hashable) -> Derived:
        used = {dim, COLUMNS}.union(*(each.dims for each in inputs))
        dims = tuple(each for each in field_dims if each in used)
        if (key := (inputs, dims, route.search.token)) not in self._searches:
            self._searches[key] = Derived(
                derivation=LocateLevels(route.search, dims.index(dim)),
                inputs=inputs,
                dims=dims,
                whole_dims=frozenset([dim]),
                new_sizes={dim: len(self._levels.values)},
            )
        return self._searches[key]

    def _search_inputs(self, route: Route, dim: Hashable, horizontal: Horizontal) -> tuple[Auxiliary, ...]:
        key = dim, horizontal, route.coordinate, route.limit, route.surface, route.dry_mass and route.dry_mass.record
        if key not in self._inputs:
            stride = -1 if route.is_reversed else 1
            inputs = self._coordinate_terms(route, dim, horizontal, stride)
            if route.surface:
                inputs.append(self._operand(route.surface, horizontal, dim))
            if route.limit:
                inputs.append(self._operand(route.limit, horizontal, dim, self._ends(route.limit_dim)))
            self._inputs[key] = tuple(inputs)
        return self._inputs[key]

    def _ground(self, below: underground.Needs, dim: Hashable, horizontal: Horizontal) -> tuple[Auxiliary, ...]:
        """The arguments of `ecmwf.Ground.under`."""
        own_dim = self.level_axis(below.temperature)
        route = self._route(below.temperature, own_dim)
        stride = self._ends(route.coordinate.dim) * (-1 if route.is_reversed else 1)
        return (
            self._operand(Term(below.temperature), horizontal, dim, self._ends(own_dim)),
            self._operand(below.surface_pressure, horizontal, dim),
            self._operand(below.surface_height, horizontal, dim),
            *self._coordinate_terms(route, dim, horizontal, stride),
        )

    def _coordinate_terms(self, route: Route, dim: Hashable, horizontal: Horizontal, stride: int) -> list[Auxiliary]:
        """The four terms of the coordinate on every `stride`th of its levels, standing at the field's axis `dim`."""
        if not isinstance(rebuilt := route.dry_mass, drymass.Rebuilt):
            return [self._operand(term, horizontal, dim, stride) for term in route.coordinate.terms]
        inputs = tuple(self._operand(term, horizontal, dim) for term in rebuilt.terms)
        dims = tuple(dict.fromkeys(each for operand in reversed(inputs) for each in operand.dims))
        derivation = rebuilt.derivation(dims.index(dim), stride)
        pressure = Derived(derivation, inputs, dims, frozenset([dim]), new_sizes={dim: len(derivation.places)})
        return [pressure, *(self._operand(term, horizontal, dim) for term in (Term(), ZERO, ZERO))]

    def _ends(self, dim: Hashable) -> int:
        """The stride that takes the first and the last level alone."""
        return 1 if dim is None else max(self._vertical.orders[dim].size - 1, 1)

    def _operand(self, term: Term, horizontal: Horizontal, dim: Hashable, stride: int = 1) -> Operand:
        """A term whose own level axis, if it has one, is put in order and stands at the field's axis `dim`."""
        if term.name is None:
            return Operand(None, (), horizontal, factor=term.factor)
        stored = self._variables[term.name]
        operand = Operand(term.name, stored.dims, horizontal, decodes=decoding(stored)[1], factor=term.factor)
        for own in self._vertical.axes.intersection(stored.dims):
            # The search would take shuffled levels for inversions.
            sorter = self._vertical.orders[own].sorter
            selection = slice(None, None, stride) if sorter is None else sorter[::stride]
            selections = {} if sorter is None and stride == 1 else {own: selection}
            operand = replace(operand, selections=selections, renamed={own: dim})
        return operand

    def _route(self, key: Hashable, dim: Hashable) -> Route:
        name, dims = self._variables.name_of(key), self._variables[key].dims
        if (alike := (dims, self._options.extrapolation_of(name))) not in self._routes:
            self._routes[alike] = self._find_route(name, dims, dim)
        return self._routes[alike]

    def _find_route(self, name: Hashable, dims: Dims, dim: Hashable) -> Route:
        fitting, rises = self._vertical.coordinates_for(dims), not self._levels.are_pressures
        found = Candidates(
            own=next((each for each in fitting if each.dim == dim), None),
            faces=next((each for each in fitting if self._are_faces(each.dim, dim)), None),
            centres=next((each for each in fitting if self._are_faces(dim, each.dim)), None),
        )
        method = self._method(name, dim, found)
        coordinate = found.faces if method == "cell" else found.own or found.centres
        if coordinate is None:
            kind = self._levels.kind
            if kind is ALTITUDE and (heights := self._variables.with_role(Role.HEIGHT_ABOVE_SURFACE)):
                raise RemapError(
                    f"z= is altitude above sea level, but {heights[0]!r} is height above the surface, and the data has "
                    "no phis to add to it. Keep phis or z_mid, or pass z_reference= for heights above the surface."
                )
            raise RemapError(
                f"{self._levels.name}= needs the {kind.words} of {name!r} along {dim!r}, such as {kind.examples}, "
                f"and the data has none on that grid. Remap a Dataset that holds it, with vars= to choose fields; pass "
                f"it as {kind.naming_keyword}=; or drop the variable."
            )
        limit, limit_dim = None, None
        if found.faces and rises and found.faces.offset == ZERO:
            limit, limit_dim = self._vertical.term(found.faces.field.name, Quantity.HEIGHT), found.faces.dim
        elif self._levels.kind is ALTITUDE:
            limit = self._vertical.surface(Role.SURFACE_HEIGHT, dims)
        elif rises and self._variables.has_role(coordinate.field.name, Role.HEIGHT_ABOVE_SURFACE):
            limit = ZERO
        extrapolate, hybrid = self._options.extrapolation_of(name), self._levels.hybrid
        search = Search(
            targets=self._levels.values,
            rises=rises,
            method=method,
            extrapolate="nearest" if extrapolate == "ecmwf" else extrapolate,
            staggered=coordinate is found.centres,
            slopes=hybrid.slopes if hybrid else None,
        )
        surface = self._vertical.surface(Role.SURFACE_PRESSURE, dims) if hybrid else None
        if hybrid and not surface:
            raise RemapError(
                f"levels= needs the surface pressure under {name!r}, such as PS or sp, and the data has none on that "
                "grid. Keep it beside the fields, or pass it as pressure=."
            )
        orders = self._vertical.orders
        dry_mass = drymass.plan(self._variables, self._vertical, coordinate, dims) if coordinate.is_dry else None
        return Route(
            search, coordinate, orders[dim].opposes(orders[coordinate.dim]), limit, limit_dim, dry_mass, surface
        )

    def _are_faces(self, faces: Hashable, centres: Hashable) -> bool:
        outer, inner = self._vertical.orders[faces], self._vertical.orders[centres]
        return outer.size == inner.size + 1 and outer.encloses(inner)

    def _method(self, name: Hashable, dim: Hashable, found: Candidates) -> str:
        """The vertical method for one field. "cell" applies only to centres, so a field on faces is linear."""
        method = self._options.vertical_method or ("log" if self._levels.are_pressures else "linear")
        if method != "cell" or found.faces:
            return method
        if found.own and not found.centres and not is_axis(dim, Axis.FACE):
            raise RemapError(
                f"vertical_method='cell' needs the faces round the levels of {name!r}, such as zref_f, and the "
                "data has none. Remap the whole Dataset, or pass vertical_method='linear'."
            )
        return "linear"
