"""The manual's examples run and print what it shows, and its links lead somewhere."""

import doctest
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from matplotlib import pyplot

import remapgpu
from remapgpu import accessor, remapper
from remapgpu.batch import run as batch
from remapgpu.grids import Grid, Plane, Quadrature
from remapgpu.sample import clima, e3sm, observations, smooth
from tests.manual import GUIDES, NOTEBOOKS, SHELLS, commands_in, examples, parse, run_command, runs_here
from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
CHECKPOINT = Path("tests/data/climacore/checkpoint_topo_deep.hdf5")
DOCSTRINGS = [
    docstring
    for module in (accessor, batch, remapper, clima, e3sm, observations, smooth)
    for docstring in doctest.DocTestFinder().find(module)
    if docstring.examples
]


def commands():
    tokens = (token for page in PAGES if page not in GUIDES for token in parse(page))
    return sorted({line for token in tokens if token.info in SHELLS for line in commands_in(token)})


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def anchors(page):
    tokens = parse(page)
    titles = [tokens[i + 1].content for i, token in enumerate(tokens) if token.type == "heading_open"]
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    folder = tmp_path_factory.mktemp("samples")
    ds = remapgpu.sample_dataset(ne=8)
    ds.to_netcdf(folder / "eam.h0.nc")
    (folder / "run").mkdir()
    for day, stream in enumerate(["h0", "h1"]):
        ds.isel(time=[day]).to_netcdf(folder / f"run/case.eam.{stream}.2000-01.nc")
    remapgpu.Remapper(ds, 5, method="conservative").to_netcdf(folder / "map.nc")
    (folder / CHECKPOINT).parent.mkdir(parents=True)
    shutil.copy(ROOT / CHECKPOINT, folder / CHECKPOINT)
    return folder


@pytest.fixture
def among_samples(samples, tmp_path, monkeypatch):
    shutil.copytree(samples, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def docstring_names(among_samples):
    """What the docstrings take for granted."""
    ds = remapgpu.sample_dataset(ne=8, times=1)
    ds = ds.assign(PMID=ds["hyam"] * ds["P0"] + ds["hybm"] * ds["PS"], flux_e=ds["U"], flux_n=ds["V"])
    shutil.copy("map.nc", "map_ne30np4_to_180x360.nc")
    plane = Grid(Plane(np.linspace(0, 1e4, 5), np.linspace(0, 5e3, 4)), Quadrature("gll", 4))
    y, x = (xr.Variable(("elem", "j", "i"), values.reshape(-1, 4, 4)) for values in plane.coordinates())
    with xr.open_dataset(CHECKPOINT, engine="climacore") as checkpoint:
        yield {
            "np": np,
            "remapgpu": remapgpu,
            "ds": ds,
            "other_ds": ds,
            "box": xr.Dataset({"w": x + y}, {"x": x, "y": y}),
            "without_coordinates": xr.DataArray(np.ones(Grid.from_name("ne30pg2").size), dims="ncol"),
            "checkpoint": checkpoint,
            "stations": xr.Dataset(coords={"lat": ("station", [51.5, 40.7]), "lon": ("station", [-0.1, -74.0])}),
        }


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=name_of)
def test_examples_give_what_the_page_shows(page, request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if page not in GUIDES:
        request.getfixturevalue("among_samples")
    names = {"__name__": "__main__"}
    for example in examples(page):
        pyplot.close("all")
        printed = example.run(names)
        place = f"{name_of(page)}:{example.block.map[0] + 1}"
        assert example.shows(printed), f"{place} prints\n{printed}"
        if page in GUIDES:
            assert bool(pyplot.get_fignums()) == bool(example.picture), f"{place} and its picture don't go together"
    pyplot.close("all")


@pytest.mark.parametrize("line", commands())
def test_commands_run(line, among_samples):
    if not runs_here(line):
        pytest.skip("needs a GPU or a cluster")
    if "-o map.nc" in line:
        Path("map.nc").unlink()
    run_command(line)


@pytest.mark.parametrize("docstring", DOCSTRINGS, ids=lambda docstring: docstring.name)
def test_docstring_examples_run(docstring, docstring_names):
    """Most examples show no result, since a Dataset's repr is long. Those that show one must give it."""
    for example in docstring.examples:
        if example.want:
            assert repr(eval(example.source, docstring_names)) == example.want.strip()
        elif runs_here(example.source):
            exec(example.source, docstring_names)


@pytest.mark.parametrize("page", PAGES + NOTEBOOKS, ids=name_of)
def test_relative_links_resolve(page):
    spans = [span for token in parse(page) for span in token.children or []]
    for link in (span.attrs.get("href") or span.attrs["src"] for span in spans if span.type in ("link_open", "image")):
        if "://" not in link:
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            assert target.exists(), link
            assert not anchor or anchor in anchors(target), link


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.name)
def test_notebooks_are_stored_with_plots_and_without_complaints(path):
    outputs = [output for cell in json.loads(path.read_text("utf-8"))["cells"] for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)
    assert not any(output["output_type"] == "error" or output.get("name") == "stderr" for output in outputs)
    assert path.stat().st_size < 500_000
