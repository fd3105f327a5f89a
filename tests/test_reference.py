"""The reference agrees with the code: its tables of names and flags, its quoted messages and its keywords."""

import ast
import dataclasses
import inspect
import itertools
import re
from functools import cache
from types import SimpleNamespace

import pytest

import remapgpu
from remapgpu.accessor import RemapAccessor
from remapgpu.discover import conventions
from remapgpu.discover.models import TABLES
from remapgpu.plan.options import Options
from tests.support import ROOT
from tools import patterns, reference_tables, site_links

REFERENCE = ROOT / "docs/reference"
QUOTATIONS = re.findall(r"^> (.+)$", (REFERENCE / "troubleshooting.md").read_text("utf-8"), re.MULTILINE)


@pytest.mark.parametrize("page", reference_tables.PAGES, ids=lambda page: page.name)
def test_generated_tables_are_up_to_date(page):
    text = page.read_text("utf-8")
    assert "<!-- generated:" in text
    assert text == reference_tables.regenerated(text), "Run `make reference`."


@pytest.mark.parametrize(
    ("pattern", "spelling"),
    [
        ("hy[ab][mi]", (("hyam", "hyai", "hybm", "hybi"), (), ())),
        ("sft(l|gi)f|zg?", (("sftlf", "sftgif", "z", "zg"), (), ())),
        (r"p(mid|int)(_(d|\d.*))?", (("pmid", "pint"), (), ("_d", "_#*"))),
        ("(.*_)?F[aloirgwx]{3}_lat", (("F???_lat", "*_F???_lat"), (), ())),
        ("(.*_)?[cx]?lat(itude)?s?", (("[c,x]lat[itude][s]",), ("*_",), ())),
        ("TAU.*<X|Y>", (("TAU*<X|Y>",), (), ())),
    ],
)
def test_patterns_are_spelt_as_names(pattern, spelling):
    assert patterns.spell(pattern) == spelling


def test_a_pattern_that_cannot_be_spelt_is_refused():
    with pytest.raises(ValueError, match="can't be spelt out"):
        patterns.spell(r"lat\s+")


def examples_of(pattern):
    spelling = patterns.spell(pattern)
    for parts in itertools.product(("", *spelling.beginnings), spelling.names, ("", *spelling.endings)):
        name = "".join(parts).translate(str.maketrans("*#?", "k7a"))
        yield re.sub(r"\[.*?\]", "", name)
        yield re.sub(r"\[(\w+).*?\]", r"\1", name)


@pytest.mark.parametrize("table", TABLES, ids=lambda table: table.model)
def test_every_name_that_the_page_shows_is_recognised(table):
    for section in (table.names, table.standard_names, table.units, table.axes):
        for pattern in itertools.chain(*section.values()):
            assert all(re.fullmatch(pattern, name) for name in examples_of(pattern)), pattern
    for pattern in table.vectors:
        for east, north in map(patterns.components, examples_of(pattern)):
            assert north in conventions.north_names(east)


@cache
def texts_in_the_package():
    """Every string of the source, with an ellipsis for each value that is put into it."""

    def text_of(node):
        if isinstance(node, ast.JoinedStr):
            return "".join(part.value if isinstance(part, ast.Constant) else "…" for part in node.values)
        return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""

    trees = (ast.parse(path.read_text("utf-8")) for path in (ROOT / "remapgpu").rglob("*.py"))
    return {text_of(node) for tree in trees for node in ast.walk(tree)}


@pytest.mark.parametrize("quotation", QUOTATIONS, ids=lambda quotation: quotation[:40])
def test_quoted_messages_still_exist(quotation):
    pattern = re.compile(".+".join(map(re.escape, quotation.removeprefix("… ").split("…"))))
    assert any(map(pattern.search, texts_in_the_package()))


def explained_in(function):
    """The names that head the entries of a docstring's list of parameters."""
    entries = re.findall(r"^([\w, ]+) : ", inspect.getdoc(function), re.MULTILINE)
    return [name for entry in entries for name in entry.split(", ")]


def test_every_keyword_is_explained_once_and_is_on_the_api_page():
    keywords = ["grid", "lat", "lon", "x", "y", "vars", *(field.name for field in dataclasses.fields(Options))]
    assert sorted(explained_in(RemapAccessor.to_grid)) == sorted(keywords)
    section = (REFERENCE / "api.md").read_text("utf-8").split("## Keywords")[1].split("\n## ")[0]
    assert set(keywords) <= set(re.findall(r"`(\w+)`", section))
    assert [*explained_in(remapgpu.convert), "keywords"] == list(inspect.signature(remapgpu.convert).parameters)


def test_on_the_site_only_links_that_leave_the_manual_become_text():
    page = SimpleNamespace(file=SimpleNamespace(src_uri="reference/api.md"))
    markdown = "[source](../../remapgpu/accessor.py#L1), [speed](../performance.md#method) and [levels](levels.md)"
    expected = "source, [speed](../performance.md#method) and [levels](levels.md)"
    assert site_links.on_page_markdown(markdown, page) == expected
