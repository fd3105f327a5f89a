"""Read the Julia type of a field's values, which is the only record of what its components are.

A value is stored as its numbers in order, one along the array's F axis each. The text is parsed, never evaluated.
"""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Literal, NamedTuple

import numpy as np

from remapgpu.errors import RemapError

Basis = Literal["covariant", "contravariant", "local"]

MAX_TOKENS = 100_000
MAX_DEPTH = 32
MAX_PARTS = 10_000

_TOKEN = re.compile(r'::|(?:var)?"[^"]*"|:?[^\s{}(),:"]+|\S')
_NUMBERS = {
    **{f"Float{bits}": np.dtype(f"float{bits}") for bits in (32, 64)},
    **{f"{kind}{bits}": np.dtype(f"{kind.lower()}{bits}") for kind in ("Int", "UInt") for bits in (8, 16, 32, 64)},
    "Bool": np.dtype(bool),
}
_BASES: dict[str, Basis] = {
    "Covariant": "covariant",
    "Contravariant": "contravariant",
    "Local": "local",
    "Orthonormal": "local",
}
_SHORT_NAME = re.compile(r"(?:(Covariant|Contravariant)(?=\d)(1?2?3?)|(?=[UVW])(U?V?W?))(?:Vector|Axis)")
_POINT = re.compile(r"(X?Y?|Lat|Long|LatLong)Z?Point")


class Axis(NamedTuple):
    basis: Basis
    directions: tuple[int, ...]
    """Which of the three directions, counted from 0, have a stored component."""


@dataclass(frozen=True)
class Part:
    """A scalar, or a vector or tensor with its `axes`. The first axis is the fastest in storage."""

    path: tuple[str, ...]
    dtype: np.dtype
    axes: tuple[Axis, ...] = ()

    @property
    def size(self) -> int:
        return math.prod(len(axis.directions) for axis in self.axes)


class _Term(NamedTuple):
    """`label::name{arguments}`. A tuple in round brackets has no name."""

    name: str
    arguments: tuple["_Term", ...] = ()
    label: str = ""

    @property
    def kind(self) -> str:
        return self.name.rpartition(".")[2]


def parts_of(eltype: str) -> list[Part]:
    """The scalars, vectors and tensors in a value of this type, in the order of storage."""
    tokens = [token.group() for token in islice(_TOKEN.finditer(eltype), MAX_TOKENS)][::-1]
    try:
        term = _parse(tokens, 0)
        if tokens:
            raise ValueError
        parts = list(islice(_parts(term, ()), MAX_PARTS + 1))
    except RemapError:
        raise
    except (IndexError, KeyError, ValueError):
        raise RemapError(f"the type {eltype!r:.200} is malformed") from None
    if len(parts) > MAX_PARTS:
        raise RemapError(f"the type {eltype!r:.200} has over {MAX_PARTS:,} members")
    return [part for part in parts if part.size]


def _parse(tokens: list[str], depth: int) -> _Term:
    """Take one term off the end of the reversed `tokens`."""
    name = tokens.pop()
    if depth > MAX_DEPTH or name in ("::", "{", "}", ")", ","):
        raise ValueError
    if name == "(":
        return _Term("", _parse_list(tokens, ")", depth))
    if name == "Symbol" and tokens[-1:] == ["("]:
        return _parse(tokens, depth + 1).arguments[0]
    name = name.split('"')[1] if '"' in name else name.removeprefix(":")
    if tokens[-1:] == ["::"]:
        tokens.pop()
        return _parse(tokens, depth + 1)._replace(label=name)
    if tokens[-1:] == ["{"]:
        tokens.pop()
        return _Term(name, _parse_list(tokens, "}", depth))
    return _Term(name)


def _parse_list(tokens: list[str], closing: str, depth: int) -> tuple[_Term, ...]:
    terms = []
    while tokens[-1] != closing:
        terms.append(_parse(tokens, depth + 1))
        if tokens[-1] != closing and tokens.pop() != ",":
            raise ValueError
    tokens.pop()
    return tuple(terms)


def _parts(term: _Term, path: tuple[str, ...]) -> Iterator[Part]:
    members = _members(term)
    if members is None:
        yield _leaf(term, path)
    elif not members:
        # An empty member counts towards the limit too.
        yield Part(path, np.dtype(bool), (Axis("local", ()),))
    for label, member in members or ():
        yield from _parts(member, (*path, label) if label else path)


def _members(term: _Term) -> list[tuple[str, _Term]] | None:
    """The named members of a composite type, or None for any other. Tuples count from 1, as in Julia."""
    match term.kind, term.arguments:
        case "@NamedTuple", members:
            return [(member.label, member) for member in members]
        case "NamedTuple", (names, types):
            return list(
                zip((name.name for name in names.arguments), (m for _, m in _members(types) or ()), strict=True)
            )
        case "Tuple" | "Nothing", members:
            return [(str(number), member) for number, member in enumerate(members, 1)]
        case "NTuple" | "SVector", (count, member):
            return [(str(number), member) for number in range(1, min(int(count.name), MAX_PARTS + 1) + 1)]
        case kind, (number,) if _POINT.fullmatch(kind):
            words = re.findall("[A-Z][a-z]*", kind.removesuffix("Point"))
            return [(word.lower() if len(words) > 1 else "", number) for word in words]
    return None


def _leaf(term: _Term, path: tuple[str, ...]) -> Part:
    axes: tuple[_Term, ...]
    match term.kind, term.arguments:
        case kind, () if kind in _NUMBERS:
            return Part(path, _NUMBERS[kind])
        case kind, (number,) if _SHORT_NAME.fullmatch(kind):
            axes, storage = (term,), _Term("SVector")
        case "CovariantVector" | "ContravariantVector" | "LocalVector", (number, directions, storage):
            axes = (_Term(term.kind.replace("Vector", "Axis"), (directions,)),)
        case "AxisVector", (number, axis, storage):
            axes = (axis,)
        case (
            ("AxisTensor", (number, _, listed, storage))
            | ("Tensor", (_, number, listed, storage))
            | ("Axis2Tensor", (number, listed, storage))
        ) if len(listed.arguments) in (1, 2):
            axes = listed.arguments
        case _:
            raise _unknown(term)
    # Any other storage, such as an adjoint, may hold the components in another order.
    if storage.kind not in ("SVector", "SMatrix", "SArray"):
        raise _unknown(storage)
    if number.kind not in ("Float32", "Float64"):
        raise _unknown(term._replace(name=f"{term.name} of {number.name}"))
    return Part(path, _NUMBERS[number.kind], tuple(_axis(axis) for axis in axes))


def _axis(term: _Term) -> Axis:
    if short := _SHORT_NAME.fullmatch(term.kind):
        basis, digits, letters = short.groups()
        if letters:
            return Axis("local", tuple("UVW".index(letter) for letter in letters))
        return Axis(_BASES[basis], tuple(int(digit) - 1 for digit in digits))
    match term.kind, term.arguments:
        case "Components" | "Basis", (named, listed) if named.kind in _BASES:
            basis = named.kind
        case kind, (listed,) if kind.removesuffix("Axis") in _BASES:
            basis = kind.removesuffix("Axis")
        case _:
            raise _unknown(term)
    directions = tuple(("1", "2", "3").index(number.name) for number in listed.arguments)
    if len(set(directions)) < len(directions):
        raise ValueError
    return Axis(_BASES[basis], directions)


def _unknown(term: _Term) -> RemapError:
    return RemapError(f"the type {term.name!r:.200} isn't supported")
