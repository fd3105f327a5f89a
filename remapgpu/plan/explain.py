"""A Plan as a table, in plain text and in HTML."""

import textwrap
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from html import escape
from typing import NamedTuple

from remapgpu.discover.horizontal.axes import Horizontal
from remapgpu.discover.variables import Variables
from remapgpu.plan.model import NOT_WANTED, Plan
from remapgpu.runtime.text import one_line


class Row(NamedTuple):
    variable: str
    axes: str
    grid: str
    method: str
    steps: str
    """Those besides the horizontal one, or why the variable is copied or dropped."""

    @property
    def is_passed_over(self) -> bool:
        """Whether the variable is copied or dropped, and not remapped."""
        return self.steps.startswith(("copied: ", "dropped: "))


_HEADINGS = Row("Variable", "Axes", "Grid", "Method", "Steps")
_LINE_WIDTH = 100
_MOST_UNWANTED_NAMES = 8


@dataclass(frozen=True, repr=False)
class Explanation:
    """What would happen to each variable, and why. Print it, or let a notebook show it."""

    summary: tuple[tuple[str, str], ...]
    """Labels such as "Grid" and "Target", each with its text."""
    rows: tuple[Row, ...] = ()

    def __getitem__(self, variable: Hashable) -> Row:
        """The row of one variable."""
        return {row.variable: row for row in self.rows}[str(variable)]

    def __repr__(self) -> str:
        lines = [f"{label + ':':<8}{one_line(text)}" for label, text in self.summary]
        if rows := self._tabulated():
            table = [[one_line(cell) for cell in row] for row in (_HEADINGS, *rows)]
            widths = [max(map(len, column)) for column in zip(*table, strict=True)]
            lines += ["", *("  ".join(map(str.ljust, row, widths)).rstrip() for row in table)]
        wrapper = textwrap.TextWrapper(_LINE_WIDTH, subsequent_indent="  ", break_long_words=False)
        if groups := [wrapper.fill(one_line(f"{label}: {names}")) for label, names in self._grouped()]:
            lines += ["", *groups]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        body = "".join(_html_row("td", row) for row in self._tabulated())
        table = f"<table><thead>{_html_row('th', _HEADINGS)}</thead><tbody>{body}</tbody></table>" if body else ""
        return f"<div>{_html_paragraph(self.summary)}{table}{_html_paragraph(self._grouped())}</div>"

    def _tabulated(self) -> list[Row]:
        return [row for row in self.rows if not row.is_passed_over]

    def _grouped(self) -> Iterator[tuple[str, str]]:
        """Each reason for copying or dropping, with its variables. A history has hundreds, too many for a row each."""
        groups = defaultdict(list)
        for row in self.rows:
            if row.is_passed_over:
                groups[row.steps].append(row.variable)
        for steps, names in sorted(groups.items()):
            fate, reason = steps.split(": ", 1)
            # Only what the caller chose to leave out can go unnamed.
            counted = reason == NOT_WANTED and len(names) > _MOST_UNWANTED_NAMES
            yield (
                f"{fate.capitalize()} ({reason})",
                f"{len(names):,} variables" if counted else ", ".join(sorted(names)),
            )


def _html_paragraph(entries: Iterable[tuple[str, str]]) -> str:
    lines = "<br>".join(f"<b>{escape(label)}:</b> {escape(text)}" for label, text in entries)
    return f"<p>{lines}</p>" if lines else ""


def _html_row(tag: str, cells: Iterable[str]) -> str:
    return "<tr>" + "".join(f'<{tag} style="text-align: left">{escape(cell)}</{tag}>' for cell in cells) + "</tr>"


def explain(plan: Plan, variables: Variables) -> Explanation:
    summary = [
        *grids(plan.horizontals),
        ("Target", str(plan.target) if plan.horizontals[0].dims else "the same columns"),
    ]
    summary += [("Note", warning) for warning in plan.warnings]
    return Explanation(tuple(summary), tuple(_rows(plan, variables)))


def grids(horizontals: Iterable[Horizontal]) -> Iterator[tuple[str, str]]:
    for each in horizontals:
        along = f", {each.source.size:,} columns along {', '.join(map(str, each.dims))}" if each.dims else ""
        yield "Grid", each.source.name + along


def _rows(plan: Plan, variables: Variables) -> Iterator[Row]:
    def row(key: Hashable, grid: str, method: str, steps: str) -> Row:
        return Row(str(variables.name_of(key)), ", ".join(map(str, variables[key].dims)), grid, method, steps)

    tasks = {output.name: task for task in plan.tasks for output in task.outputs}
    for key in plan.outputs:
        task = tasks[key]
        yield row(key, task.recipe.source.name, task.recipe.method.name, "; ".join(task.steps.descriptions()))
    yield from (row(key, "", "", f"copied: {reason}") for key, reason in plan.copied.items())
    yield from (row(key, "", "", f"dropped: {reason}") for key, reason in plan.dropped.items())
