"""Runs the examples on a page of the manual, in order and with shared names.

A `text` block straight after an example is what the example prints, with `...` for whatever varies. A picture straight
after either is the figure that the example draws. `pycon` blocks are doctests.

    python -m tests.manual [PAGE...]

redraws the pictures of the tutorial, the recipes and the notebooks, and rewrites any output that has changed.
"""

import contextlib
import doctest
import io
import json
import re
import shlex
import sys
import tempfile
from base64 import b64decode, b64encode
from dataclasses import dataclass
from pathlib import Path

import matplotlib
import pytest
from markdown_it import MarkdownIt
from markdown_it.token import Token
from matplotlib import pyplot
from PIL import Image

from remapgpu import cli
from tests.support import ROOT, has_gpu

# These make their own data, so they start in an empty folder, and their commands run in turn with their Python.
GUIDES = [*ROOT.glob("docs/tutorial.md"), *sorted(ROOT.glob("docs/recipes/*.md"))]
NOTEBOOKS = sorted(ROOT.glob("notebooks/*.ipynb"))
SHELLS = "sh", "bash"
NEEDS_GPU = re.compile(r"""cupy|backend(="|='| )cuda""")
NEEDS_CLUSTER = re.compile(r"dask_cuda|dask_jobqueue|tcp://|--scheduler|scheduler_file")
LOOSELY = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE


@dataclass
class Example:
    page: Path
    block: Token
    output: Token | None
    picture: Path | None

    def run(self, names):
        """What it prints. Python that can't run here must still compile, and gives None."""
        source, first_line = self.block.content, self.block.map[0] + 1
        if self.block.info == "python":
            # Padded, so that a traceback gives the line in the page.
            code = compile("\n" * first_line + source, self.page, "exec")
        if not runs_here(source):
            return None
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            if self.block.info == "python":
                exec(code, names)
            elif self.block.info == "pycon":
                test = doctest.DocTestParser().get_doctest(source, names, self.page.name, str(self.page), first_line)
                result = doctest.DocTestRunner(verbose=False, optionflags=LOOSELY).run(test, clear_globs=False)
                assert not result.failed, printed.getvalue()
                names.update(test.globs)
            else:
                for line in commands_in(self.block):
                    run_command(line)
        return printed.getvalue()

    def shows(self, printed):
        if self.output is None or printed is None:
            return True
        return doctest.OutputChecker().check_output(self.output.content, printed, LOOSELY)


def parse(page):
    if page.suffix == ".md":
        return MarkdownIt().enable("table").parse(page.read_text("utf-8"))
    cells = json.loads(page.read_text("utf-8"))["cells"]
    return MarkdownIt().parse("\n\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "markdown"))


def examples(page):
    languages = ("python", "pycon", *SHELLS) if page in GUIDES else ("python", "pycon")
    found, latest = [], None
    for token in parse(page):
        if token.type == "fence" and token.info in languages:
            latest = Example(page, token, output=None, picture=None)
            found.append(latest)
        elif latest and token.type == "fence" and token.info == "text" and latest.output is None:
            latest.output = token
        elif latest and token.type == "inline" and [span.type for span in token.children] == ["image"]:
            latest.picture = page.parent / token.children[0].attrs["src"]
        elif token.type != "paragraph_open":
            latest = None
    return found


def runs_here(source):
    return not NEEDS_CLUSTER.search(source) and (not NEEDS_GPU.search(source) or has_gpu())


def commands_in(block):
    return [line for line in block.content.replace("\\\n", " ").splitlines() if line.startswith("remapgpu ")]


def run_command(line):
    with pytest.raises(SystemExit) as caught:
        cli.run(shlex.split(line, comments=True)[1:])
    assert caught.value.code == 0, line


def with_palette(png):
    """The same picture in about a third of the bytes."""
    picture, smaller = Image.open(io.BytesIO(png)).convert("RGB"), io.BytesIO()
    picture.quantize(256, Image.Quantize.MAXCOVERAGE, kmeans=1).save(smaller, "png", optimize=True)
    return smaller.getvalue()


def save_picture(path):
    drawn = io.BytesIO()
    pyplot.gcf().savefig(drawn, dpi=100, bbox_inches="tight")
    path.write_bytes(with_palette(drawn.getvalue()))


def refresh_notebook(path):
    import nbclient
    import nbformat

    notebook = nbformat.read(path, as_version=4)
    nbclient.execute(notebook, cwd=path.parent, record_timing=False, coalesce_streams=True)
    for data in (output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", [])):
        if "image/png" in data:
            data["image/png"] = b64encode(with_palette(b64decode(data["image/png"]))).decode()
    notebook.metadata.language_info = {"name": "python"}
    nbformat.write(notebook, path)


def refresh_page(page):
    names, changed = {"__name__": "__main__"}, []
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for example in examples(page):
            printed = example.run(names)
            if not example.shows(printed):
                changed.append((example.output, printed))
            if example.picture:
                save_picture(example.picture)
            pyplot.close("all")
    lines = page.read_text("utf-8").splitlines()
    for output, printed in reversed(changed):
        start, end = output.map
        lines[start + 1 : end - 1] = [line.rstrip() for line in printed.splitlines()]
    page.write_text("\n".join(lines) + "\n", "utf-8")
    print(f"{page.relative_to(ROOT)}: {len(changed)} outputs changed")


if __name__ == "__main__":
    matplotlib.use("agg")
    for path in [Path(name).resolve() for name in sys.argv[1:]] or GUIDES + NOTEBOOKS:
        if path.suffix == ".ipynb":
            refresh_notebook(path)
        else:
            refresh_page(path)
