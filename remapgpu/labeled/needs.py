"""What each variable's result depends on, for callers that remap a file a piece at a time."""

from collections.abc import Callable, Hashable, Iterable, Set
from functools import cache
from typing import NamedTuple

from remapgpu.errors import RemapError
from remapgpu.labeled import underground, vectors
from remapgpu.labeled.columns import Columns
from remapgpu.labeled.coordinates import Variables
from remapgpu.labeled.options import Options


class Needs(NamedTuple):
    variables: frozenset[Hashable] = frozenset()
    """The others that must be beside it, with whatever they need in turn. The grid's lat and lon aren't listed."""
    whole_dims: frozenset[Hashable] = frozenset()
    """The axes that may not be cut, in it or in those, apart from the horizontal ones."""
    vector: tuple[Hashable, ...] = ()
    """The (east, north) pair that it is in, or its own name alone if it holds both."""


def needs(variables: Variables, options: Options, names: Iterable[Hashable]) -> dict[Hashable, Needs]:
    """The needs of some variables. No field is read, and one that they don't need can't stop them by its own fault."""
    check_names(variables, options)
    in_vector = {name: vector for vector in vectors.find(variables, options) for name in vector.names}
    columns = Columns(variables, options) if options.levels else None

    @cache
    def direct(name: Hashable) -> Needs:
        pair, dim, _ = in_vector.get(name, vectors.Vector(()))
        others, whole = _of_levels(columns, name) if columns else (set(), set())
        return Needs(frozenset({*pair, *others}), frozenset({dim, *whole} - {None}), pair)

    return {name: _closed(name, direct) for name in names}


def _of_levels(columns: Columns, name: Hashable) -> tuple[Set[Hashable], Set[Hashable]]:
    dims = columns.variables[name].dims
    is_field = name not in columns.describing and (columns.is_single or columns.horizontal_axes & set(dims))
    if not (is_field and (column := columns.of(name, dims))):
        return set(), set()
    below = underground.find(columns, name, name, column)
    names = column.names | {term.name for term in (below.terms if below else ())} - {None}
    return names, {dim for each in (name, *names) for dim in columns.variables[each].dims} & columns.axes


def check_names(variables: Variables, options: Options) -> None:
    """A misspelt name would quietly leave a wind as two scalars, or fall back on another pressure."""
    named = [("pressure", options.pressure), ("height", options.height)]
    for keyword, name in named + [("vectors", name) for pair in options.pairs or () for name in pair]:
        if name is not None and name not in variables:
            raise RemapError(f"{keyword}= names {name!r}, which the data doesn't hold. Check the name.")


def _closed(name: Hashable, direct: Callable[[Hashable], Needs]) -> Needs:
    reached = {name}
    while more := {other for each in reached for other in direct(each).variables} - reached:
        reached |= more
    whole = frozenset().union(*(direct(each).whole_dims for each in reached))
    return Needs(frozenset(reached - {name}), whole, direct(name).vector)
