"""The manual's examples run, and its links lead somewhere."""

import doctest
import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from markdown_it import MarkdownIt

import remapgpu
from remapgpu import accessor, cli, remapper, sample
from remapgpu.batch import run as batch
from remapgpu.grids import Grid, Plane, Quadrature
from tests.support import ROOT, has_gpu

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
NOTEBOOKS = sorted(ROOT.glob("notebooks/*.ipynb"))
CHECKPOINT = Path("tests/data/climacore/checkpoint_topo_deep.hdf5")
DOCSTRINGS = [
    docstring
    for module in (accessor, batch, remapper, sample)
    for docstring in doctest.DocTestFinder().find(module)
    if docstring.examples
]
NEEDS_GPU = re.compile(r"""cupy|backend(="|='| )cuda""")
NEEDS_CLUSTER = re.compile(r"dask_cuda|dask_jobqueue|tcp://|--scheduler|scheduler_file")


def parse(page):
    if page.suffix == ".md":
        return MarkdownIt().enable("table").parse(page.read_text("utf-8"))
    cells = json.loads(page.read_text("utf-8"))["cells"]
    return MarkdownIt().parse("\n\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "markdown"))


def blocks(page, *languages):
    return [token for token in parse(page) if token.type == "fence" and token.info in languages]


def runs_here(example):
    return not NEEDS_CLUSTER.search(example) and (not NEEDS_GPU.search(example) or has_gpu())


def commands():
    lines = (line for page in PAGES for block in blocks(page, "sh", "bash") for line in block.content.splitlines())
    return sorted({line for line in lines if line.startswith("remapgpu ")})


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


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_python_examples_run(page, among_samples):
    """A page's examples share their names. Those that can't run here must still compile."""
    names = {"__name__": "__main__"}
    for block in blocks(page, "python"):
        # Padded, so that a traceback gives the line in the page.
        code = compile("\n" * (block.map[0] + 1) + block.content, page, "exec")
        if runs_here(block.content):
            exec(code, names)


@pytest.mark.parametrize("line", commands())
def test_commands_run(line, among_samples, capsys):
    if not runs_here(line):
        pytest.skip("needs a GPU or a cluster")
    if "-o map.nc" in line:
        Path("map.nc").unlink()
    with pytest.raises(SystemExit) as caught:
        cli.run(shlex.split(line, comments=True)[1:])
    assert caught.value.code == 0, capsys.readouterr().err


@pytest.mark.parametrize("docstring", DOCSTRINGS, ids=lambda docstring: docstring.name)
def test_docstring_examples_run(docstring, docstring_names):
    """Most examples show no result, since a Dataset's repr is long. Those that show one must give it."""
    for example in docstring.examples:
        if example.want:
            assert repr(eval(example.source, docstring_names)) == example.want.strip()
        elif runs_here(example.source):
            exec(example.source, docstring_names)


@pytest.mark.parametrize("page", PAGES + NOTEBOOKS, ids=lambda page: page.name)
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
