import numpy as np
import pytest

from remapgpu import RemapError, TooLargeError
from remapgpu.grids import targets


@pytest.mark.parametrize("resolution", [30, 30.0, (6, 12), [6, 12]])
def test_global_cells_are_centred_and_fill_the_sphere(resolution):
    grid = targets.global_grid(resolution)
    np.testing.assert_array_equal(grid.lat, np.arange(-75, 90, 30))
    np.testing.assert_array_equal(grid.lon, np.arange(15, 360, 30))
    assert grid.areas().sum() == pytest.approx(4 * np.pi, rel=1e-14)


@pytest.mark.parametrize(
    "lon", [np.arange(0, 360, 30), np.arange(-180, 181, 30), np.arange(330, -1, -30), np.arange(180, 540, 30) % 360]
)
@pytest.mark.parametrize("lat", [np.arange(-90, 91, 30), np.arange(80, -90, -20)])
def test_any_global_axes_count_the_sphere_once(lat, lon):
    assert targets.rectilinear(lat, lon).areas().sum() == pytest.approx(4 * np.pi, rel=1e-14)


def test_given_bounds_are_brought_to_their_centres():
    grid = targets.rectilinear([0, 10], [0, 10], [-1, 3, 12], [[355, 5], [5, 15]])
    np.testing.assert_array_equal(grid.lat_bounds, [[-1, 3], [3, 12]])
    np.testing.assert_array_equal(grid.lon_bounds, [[-5, 5], [5, 15]])


@pytest.mark.parametrize("lat", [[10], [10, 30, 20]])
def test_an_axis_without_order_has_no_cells(lat):
    assert not targets.rectilinear(lat, [0, 10]).has_cells


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: targets.global_grid(0.7), r"\(257, 514\)"),
        (lambda: targets.global_grid(-1), "above 0"),
        (lambda: targets.global_grid((180, 0)), "two positive whole numbers"),
        (lambda: targets.points([100], [0]), "past 90"),
        (lambda: targets.points([0], [1e36]), "fill value"),
        (lambda: targets.points([0, 1], [0, 1, 2]), "one lon for each lat"),
        (lambda: targets.points(["north"], [0]), "must be numbers"),
        (lambda: targets.rectilinear([], [0]), "empty"),
        (lambda: targets.rectilinear([[0]], [[0]]), "to_points"),
        (lambda: targets.plane_points([np.nan], [0]), "NaN"),
    ],
)
def test_bad_targets_are_named(build, message):
    with pytest.raises(RemapError, match=message):
        build()


def test_a_huge_target_is_refused_before_it_is_built():
    with pytest.raises(TooLargeError):
        targets.global_grid(1e-6)


@pytest.mark.parametrize(
    ("lat", "lon", "first", "last"),
    [([0, 12], [100, 131], 95, 135), ([0, 12], [341, 19], -25, 25), ([80, 88], [10, 20], 5, 355)],
    ids=["plain", "across 0E", "by a pole"],
)
def test_a_box_holds_its_points_and_their_margin(lat, lon, first, last):
    box = targets.around(targets.global_grid(10), np.array(lat), np.array(lon), margin=8)
    np.testing.assert_array_equal(box.lon, np.arange(first, last + 1, 10))
    np.testing.assert_array_equal(box.lon_bounds.mean(axis=1), box.lon)
    assert box.lat_bounds.min() == (lat[0] - 8) // 10 * 10 and box.lat_bounds.max() == min(lat[1] + 8, 90)
