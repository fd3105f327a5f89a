"""Spell out the regular expressions of the models' tables as names that anyone can read.

In a spelt name, `*` stands for any text, `#` for a number and `?` for one letter. Where the names would be too many to
list, square brackets hold what may be left out. The tables use only a small part of the syntax of regular expressions,
and anything beyond it is an error here, so that no name is shown wrongly.
"""

import itertools
import math
import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

_WILDCARDS = {".*": ["*"], ".+": ["*"], r"\d": ["#"], r"\d+": ["#"], r"\d*": ["", "#"], "[a-z]": ["?"]}
_TOKEN = re.compile(r"\(\?!|\.[*+]|\\d[*+]?|\[[^\]]+\]|<\w+\|\w+>|.")
_SLOT = re.compile(r"<(\w+)\|(\w+)>")
_MOST_SPELT_OUT = 8

Part = list[str]
"""The ways to write one part of a name. The empty text is among them if the part may be left out."""


class Spelling(NamedTuple):
    """The names that a pattern matches. Where they are many, an optional beginning and ending are set apart."""

    names: tuple[str, ...]
    beginnings: tuple[str, ...] = ()
    endings: tuple[str, ...] = ()


def spell(pattern: str) -> Spelling:
    parts = _parts(pattern)
    beginnings: Part = []
    endings: Part = []
    if _is_affix(parts[-1], str.startswith) and (len(parts[-1]) > 2 or _count(parts) > _MOST_SPELT_OUT):
        endings = parts.pop()
    if _is_affix(parts[0], str.endswith) and _count(parts) > _MOST_SPELT_OUT // 2:
        beginnings = parts.pop(0)
    if _count(parts) > _MOST_SPELT_OUT:
        parts = [[f"[{','.join(filter(None, part))}]"] if "" in part else part for part in parts]
    return Spelling(tuple(_joined(parts)), tuple(filter(None, beginnings)), tuple(filter(None, endings)))


def components(name: str) -> tuple[str, str]:
    """The east and the north name, from a spelt name that has a slot such as <U|V>."""
    return _SLOT.sub(r"\1", name), _SLOT.sub(r"\2", name)


def _is_affix(part: Part, has_at_joint: Callable[[str, str], bool]) -> bool:
    """True for a part that may be left out, and that an underscore may join to the rest of the name."""
    return "" in part and any(has_at_joint(way, "_") for way in part)


def _count(parts: Sequence[Part]) -> int:
    return math.prod(map(len, parts))


def _joined(parts: Sequence[Part]) -> Part:
    return list(dict.fromkeys("".join(choice) for choice in itertools.product(*parts)))


def _parts(pattern: str) -> list[Part]:
    alternatives = _alternatives(iter(_TOKEN.findall(pattern)))
    return alternatives[0] if len(alternatives) == 1 else [_either(alternatives)]


def _either(alternatives: Sequence[Sequence[Part]]) -> Part:
    return [name for parts in alternatives for name in _joined(parts)]


def _alternatives(tokens: Iterator[str]) -> list[list[Part]]:
    """Read as far as the end of a group. Each of its alternatives is a list of parts."""
    alternatives: list[list[Part]] = [[]]
    for token in tokens:
        parts = alternatives[-1]
        if token == ")":
            break
        if token == "|":
            alternatives.append([])
        elif token == "(":
            parts.append(_either(_alternatives(tokens)))
        elif token == "(?!":
            # An exception can't be shown in a name. The page's own text tells of it.
            _alternatives(tokens)
        elif token == "?":
            parts[-1] = ["", *parts[-1]]
        elif token in _WILDCARDS:
            parts.append(_WILDCARDS[token])
        elif token.startswith("["):
            parts.append(_characters(token[1:-1]))
        elif re.fullmatch(r"[\w&]", token) or _SLOT.fullmatch(token):
            parts.append([token])
        elif token == "{":
            repeats = int("".join(itertools.takewhile(lambda digit: digit != "}", tokens)))
            parts[-1] = ["?" * repeats]
        else:
            raise ValueError(f"{token!r} in a model's table can't be spelt out. Teach it to {__name__}.")
    return alternatives


def _characters(listed: str) -> Part:
    if span := re.fullmatch(r"(\d)-(\d)", listed):
        return [str(digit) for digit in range(int(span[1]), int(span[2]) + 1)]
    return list(listed.replace(r"\d", "#"))
