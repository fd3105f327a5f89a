"""Doubly periodic runs, whose lat and lon hold metres."""

import numpy as np
import pytest
import xarray as xr

from remapgpu import GridError, Remapper
from remapgpu.grids.quadrature import NP4
from tests.grids.meshes import shuffled

WIDTH, HEIGHT = 48_000.0, 20_000.0


def wave(x, y):
    return np.sin(2 * np.pi * x / WIDTH + 1) * np.cos(2 * np.pi * y / HEIGHT + 2)


def run(x, y):
    """With the columns in no order."""
    x, y = (each.ravel()[shuffled(len(x) * len(y))] for each in np.meshgrid(x, y))
    return xr.Dataset({"lat": ("ncol", y.astype("f4")), "lon": ("ncol", x.astype("f4")), "w": ("ncol", wave(x, y))})


def centres(length, count):
    return (np.arange(count) + 0.5) * length / count


def cells():
    return run(centres(WIDTH, 14), centres(HEIGHT, 6))


def test_cells_come_back_as_they_are_by_default():
    result = cells().remap.to_grid()
    assert result.w.sizes == {"y": 6, "x": 14}
    np.testing.assert_allclose(result.w, wave(*np.meshgrid(centres(WIDTH, 14), centres(HEIGHT, 6))), atol=1e-6)
    assert Remapper(cells()).source.name == "pg2 on a plane of 7 x 3 elements, periodic in x and y"


def test_cells_are_interpolated_across_the_seams():
    x, y = np.linspace(-WIDTH, WIDTH, 37), np.linspace(0, HEIGHT, 11)
    own_x, own_y = centres(WIDTH, 14), centres(HEIGHT, 6)
    along_x = np.interp(x, own_x, np.sin(2 * np.pi * own_x / WIDTH + 1), period=WIDTH)
    along_y = np.interp(y, own_y, np.cos(2 * np.pi * own_y / HEIGHT + 2), period=HEIGHT)
    remapper = Remapper(cells(), x=x, y=y)
    for data in cells(), cells().isel(ncol=slice(None, None, -1)), cells()[["w"]]:
        np.testing.assert_allclose(remapper(data).w, np.outer(along_y, along_x), atol=2e-6)


def test_a_part_of_the_domain_does_not_wrap():
    result = run(centres(WIDTH, 14)[4:10], centres(HEIGHT, 6)).remap.to_grid(x=[0, WIDTH / 2], y=[0]).w
    np.testing.assert_array_equal(result.isnull(), [[True, False]])


@pytest.mark.parametrize("own", [slice(3), slice(1, 4)], ids=["the seam at 0", "the seam at the far edge"])
def test_unique_nodes(own):
    def nodes(length, count):
        return ((np.arange(count)[:, None] + (NP4.points[own] + 1) / 2) * length / count).ravel()

    x, y = np.linspace(0, WIDTH, 23), np.linspace(0, HEIGHT, 17)
    result = run(nodes(WIDTH, 12), nodes(HEIGHT, 10)).remap.to_grid(x=x, y=y, method="spectral")
    # A cubic through Lobatto nodes is out by at most (k h / 2)^4 / 120 along each axis.
    assert abs(result.w - wave(result.x, result.y)).max() < ((np.pi / 12) ** 4 + (np.pi / 10) ** 4) / 120


def test_metres_that_fit_no_plane_are_named():
    with pytest.raises(GridError, match=r"metres.*whole rectangle"):
        cells().isel(ncol=slice(1, None)).remap.to_grid()
    with pytest.raises(GridError, match=r"metres.*source= is 'ne4pg2'"):
        cells().remap.to_grid(source="ne4pg2")
