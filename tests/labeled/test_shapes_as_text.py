"""A target such as "180x360" counts cells, but people also write "1x1" for cells of one degree."""

import numpy as np
import pytest

import remapgpu
from remapgpu import RemapError, cli


@pytest.fixture(scope="module")
def history():
    return remapgpu.sample_dataset(ne=2)[["TS", "lat", "lon"]]


@pytest.mark.parametrize(("text", "cure"), [("1x1", "180x360"), ("4x5", "45x72"), ("10X15", "18x24")])
def test_what_could_be_degrees_is_refused_and_the_cure_gives_those_degrees(history, text, cure):
    with pytest.raises(RemapError, match=f"in degrees.*pass {cure}"):
        history.remap.to_grid(text)
    result = history.remap.to_grid(cure, method="nearest")
    for axis, step in zip(["lat", "lon"], text.lower().split("x"), strict=True):
        np.testing.assert_allclose(np.diff(result[axis]), float(step))


@pytest.mark.parametrize(("grid", "cells"), [("6x12", "6 x 12"), ("10x1", "10 x 1"), ((4, 5), "4 x 5")])
def test_other_small_shapes_count_cells(history, grid, cells):
    assert f"Target: {cells} cells" in repr(history.remap.explain(grid))


def test_the_command_line_refuses_it_too(history, tmp_path, capsys):
    history.to_netcdf(tmp_path / "in.nc")
    with pytest.raises(SystemExit, match="1"):
        cli.run(["convert", str(tmp_path / "in.nc"), "-o", str(tmp_path / "out.nc"), "--grid", "1x1"])
    assert "pass 180x360" in " ".join(capsys.readouterr().err.split())
    assert not (tmp_path / "out.nc").exists()
