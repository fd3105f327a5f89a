"""Write the reference's generated tables: `make reference`.

A page marks the place of each with a pair of comments, `<!-- generated: NAME -->` and `<!-- end -->`. The tables are
stored in the pages, so that they can be read without building the site. A test fails when one is out of date.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import typer

from remapgpu.cli import flags
from remapgpu.cli.commands import app
from remapgpu.discover.models import TABLES
from remapgpu.discover.models.table import Axis, Patterns, Role
from tools.patterns import Spelling, components, spell

REFERENCE = Path(__file__).parents[1] / "docs" / "reference"
PAGES = (REFERENCE / "defaults.md", REFERENCE / "command-line.md")

_PLACE = re.compile(r"<!-- generated: (?P<name>[\w ]+) -->\n.*?<!-- end -->", re.DOTALL)
_SHARED_FLAGS = flags.TARGET | flags.OPTIONS


def regenerated(page: str) -> str:
    """The text of a page, with each of its generated tables as the code now has it."""
    return _PLACE.sub(
        lambda place: f"<!-- generated: {place['name']} -->\n\n{_WRITERS[place['name']]()}\n\n<!-- end -->", page
    )


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in (headings, *rows)]
    return "\n".join([lines[0], "|---" * len(headings) + "|", *lines[1:]])


def _code(names: Iterable[str], last_joint: str = ", ") -> str:
    *others, last = (f"`{name}`" for name in names)
    return ", ".join(others) + last_joint + last if others else last


def _names(patterns: Patterns, show: Callable[[Iterable[str]], str] = _code) -> str:
    """One cell of a table. Names that take the same beginnings and endings are listed together."""
    groups: dict[Spelling, list[str]] = defaultdict(list)
    for spelling in map(spell, patterns):
        groups[spelling._replace(names=())] += spelling.names
    phrases = []
    for affixes, names in groups.items():
        extras = [f"preceded by {_code(affixes.beginnings, ' or ')}"] if affixes.beginnings else []
        extras += [f"followed by {_code(affixes.endings, ' or ')}"] if affixes.endings else []
        phrases.append(show(dict.fromkeys(names)) + (f", perhaps {' and perhaps '.join(extras)}" if extras else ""))
    return "; ".join(phrases)


def _recognised(section: str, kinds: Iterable[Role | Axis], heading: str) -> str:
    rows = []
    for kind in kinds:
        meaning = kind.value[0].upper() + kind.value[1:]
        for table in TABLES:
            own: Mapping[Role | Axis, Patterns] = getattr(table, section)
            if kind in own:
                rows.append((meaning, _names(own[kind]), table.model))
                meaning = ""
    return _table(("Taken for", heading, "Written by"), rows)


def _pairs(names: Iterable[str]) -> str:
    return ", ".join("/".join(f"`{each}`" for each in components(name)) for name in names)


def _vectors() -> str:
    rows = [(table.model, _names(table.vectors, _pairs)) for table in TABLES if table.vectors]
    prefixes = _names(tuple(each for table in TABLES for each in table.prefixes))
    suffixes = _names(tuple(each for table in TABLES for each in table.suffixes))
    return (
        f"{_table(('Written by', 'East and north'), rows)}\n\n"
        f"Both names of any pair may begin with one of {prefixes}. They may end in one of {suffixes}."
    )


def _members() -> str:
    rows = [(f"`{each.axis}`", f"`{each.prefix}*`") for table in TABLES for each in table.members]
    return _table(("Axis", "The variables that place its members in their cells"), rows)


def _options(command: str) -> list[Any]:
    """Typer doesn't export the type of a command's options."""
    parameters = typer.main.get_command(app).commands[command].params  # type: ignore[attr-defined]
    return [each for each in parameters if each.param_type_name == "option"]


def _flag_table(options: Iterable[Any]) -> str:
    rows = []
    for option in options:
        value = "" if option.is_flag else _code((option.metavar or "NUMBER").split("|"), " or ")
        meaning = re.sub(r"(?<!\w)--[a-z-]+", r"`\g<0>`", option.help)
        rows.append((_code(option.opts), value, meaning))
    return _table(("Flag", "Value", "Meaning"), rows)


def _own_flags(command: str) -> str:
    return _flag_table(each for each in _options(command) if each.name not in _SHARED_FLAGS)


def _shared_flags() -> str:
    everything = [each for each in _options("convert") if each.name in _SHARED_FLAGS]
    notes = []
    for command in ("convert", "info", "plot", "weights"):
        own = {each.name for each in _options(command)}
        taken = [each.opts[0] for each in everything if each.name in own]
        lacking = [each.opts[0] for each in everything if each.name not in own]
        if len(lacking) > len(taken):
            notes.append(f"`{command}` takes only {_code(taken, ' and ')}.")
        elif lacking:
            notes.append(f"`{command}` takes all of these except {_code(lacking, ' and ')}.")
    return f"{_flag_table(everything)}\n\n{' '.join(notes)}"


_WRITERS: dict[str, Callable[[], str]] = {
    "variable names": partial(_recognised, "names", Role, "Names"),
    "standard names": partial(_recognised, "standard_names", Role, "`standard_name`"),
    "units": partial(_recognised, "units", Role, "`units`"),
    "axis names": partial(_recognised, "axes", Axis, "Names"),
    "vectors": _vectors,
    "members": _members,
    "shared flags": _shared_flags,
    **{f"flags of {command}": partial(_own_flags, command) for command in ("convert", "plot", "weights")},
}

if __name__ == "__main__":
    for path in PAGES:
        path.write_text(regenerated(path.read_text("utf-8")), "utf-8")
