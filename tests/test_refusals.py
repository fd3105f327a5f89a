"""A job that can't fit in memory is refused from its plan, through every interface, before much is allocated."""

import tracemalloc

import numpy as np
import pytest

import remapgpu
from remapgpu import Remapper, TooLargeError, cli
from remapgpu.execute import pieces
from remapgpu.runtime import memory
from tests.files.histories import history, write

MANY_LEVELS = np.arange(2000, 100000, 0.1)


@pytest.fixture(autouse=True)
def small_job(monkeypatch, tmp_path):
    """A job of 1 GB, in which nothing may take a fifth of that."""
    monkeypatch.setattr(memory, "_fixed_limit", lambda: memory._Limit(1e9, "this job is limited to"))
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "in.nc")
    # Imports are slow while memory is traced.
    remapgpu.convert("in.nc", "out.nc", dry_run=True)
    tracemalloc.start()
    yield
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2e8


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("weights ne4096pg2 --grid 10", "use a job with more memory"),
        ("weights ne1024np4:bilinear --grid 10 --method bilinear", "use a job with more memory"),
        ("weights in.nc --grid 1000x2000 --method spectral", "A map file of spectral weights"),
        ("convert in.nc --plev 2000:100000:0.1", "fewer levels"),
        ("convert in.nc --plev 2000:100000:0.1 --points --lat 0 --lon 0 --dry-run", "fewer levels"),
        ("convert in.nc --grid 1x50000000", "1 x 50,000,000 points"),
        ("convert in.nc --grid 1000000x1 --method conservative --dry-run", "conservative weights"),
    ],
)
def test_commands(command, cause, capsys, tmp_path):
    with pytest.raises(SystemExit, match="1"):
        cli.run([*command.split(), "-o", "out.nc"])
    message = capsys.readouterr().err
    assert "this job is limited to 1.0 GB" in message and cause in message
    assert not (tmp_path / "out.nc").exists()


CALLS = {
    "levels": lambda data: data.remap.to_grid(plev=MANY_LEVELS),
    "levels at one point": lambda data: data.remap.to_points(lat=[0], lon=[0], plev=MANY_LEVELS),
    "levels under Dask": lambda data: data.chunk().remap.to_points(lat=[0], lon=[0], plev=MANY_LEVELS),
    "a range of levels": lambda data: data.remap.to_grid(plev=range(2000, 10**9)),
    "thin cells": lambda data: data.remap.to_grid((1000000, 1), method="conservative"),
    "a fine source": lambda data: Remapper("ne2048pg2", 10).apply(np.broadcast_to(np.float32(1), 24 * 2048**2)),
}


@pytest.mark.parametrize("call", CALLS)
def test_calls(call):
    with pytest.raises(TooLargeError, match=r"this job is limited to 1\.0 GB"):
        CALLS[call](history(times=1))


def test_slabs_shrink_to_fit_the_job(monkeypatch):
    sizes, cut = [], pieces.cut
    monkeypatch.setattr(pieces, "cut", lambda *arguments: sizes.append((slab := cut(*arguments)).nbytes) or slab)
    monkeypatch.setattr(memory, "_fixed_limit", lambda: memory._Limit(4e8, "this job is limited to"))
    remapgpu.convert("in.nc", "out.nc", 0.25, vars="T", dry_run=True)
    # All 15 maps of 4 MB would otherwise go together.
    assert 0 < max(sizes) <= 4e8 / 8
