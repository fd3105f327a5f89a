import itertools

import numpy as np
import pytest

from remapgpu.steps.vertical.columns import Coordinate, Search, locate, sample
from tests.support import noise


def places_of(coordinate, targets, axis=0, place=np.asarray, limits=None, **rule):
    coordinate = np.asarray(coordinate, float)
    one = np.ones((1,) * coordinate.ndim)
    search = Search(np.array(targets, float), **{"rises": True} | rule)
    return locate(search, Coordinate(place(coordinate), 0 * one, one, limits), axis)


def by_numpy(values, heights, targets, axis):
    values, heights = (np.moveaxis(each, axis, -1) for each in np.broadcast_arrays(values, heights))
    result = np.empty((*values.shape[:-1], len(targets)))
    for column in np.ndindex(values.shape[:-1]):
        order = np.argsort(heights[column])
        result[column] = np.interp(targets, heights[column][order], values[column][order], np.nan, np.nan)
    return np.moveaxis(result, -1, axis)


def case(shape, axis, varying, n_targets, dtype="float64"):
    """Values, heights that vary along the axes `varying`, and unsorted targets with some outside."""
    lengths = [length if n in (axis, *varying) else 1 for n, length in enumerate(shape)]
    heights = np.cumsum(0.1 + np.abs(noise(*lengths, seed=1)), axis)
    return noise(*shape, dtype=dtype), heights, np.random.default_rng(2).uniform(0, heights.max(), n_targets)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("n_targets", [1, 5, 19, 70])
@pytest.mark.parametrize(
    ("shape", "axis", "varying"),
    [
        ((2, 40, 37), 1, (0, 2)),
        ((2, 37, 40), 2, (0, 1)),
        ((101, 63), 1, ()),
        ((12, 1100), 0, ()),
        ((2, 5, 3, 7), 3, (0, 1)),
        ((2, 3, 2, 4, 2, 3), 3, (0, 2, 5)),
        ((9, 1), 0, ()),
        ((2,), 0, ()),
    ],
)
def test_every_layout_agrees_with_numpy(shape, axis, varying, n_targets, dtype):
    values, heights, targets = case(shape, axis, varying, n_targets, dtype)
    expected = by_numpy(values, heights, targets, axis)
    for flip, order in itertools.product([(), axis], "CF"):
        given = np.flip(np.asarray(values, order=order), flip)
        result = sample(given, places_of(np.flip(heights, flip), targets, axis), axis, 0.5)
        assert result.dtype == dtype
        np.testing.assert_allclose(result, expected, rtol=0, atol=1e-13 if dtype == "float64" else 1e-6)


@pytest.mark.filterwarnings("ignore:invalid value encountered")
@pytest.mark.parametrize(
    ("shape", "axis", "varying", "dtype"),
    [((2, 6, 9), 1, (0, 2), "float32"), ((2, 9, 6), 2, (), "float32"), ((2, 3, 2, 5), 3, (0, 1), "float64")],
)
def test_the_device_agrees_with_the_host(cupy, shape, axis, varying, dtype):
    values, heights, targets = case(shape, axis, varying, 5, dtype)
    values.flat[::7] = 1e20
    places = places_of(heights, targets, axis, cupy.asarray, method="log", rises=True)
    np.testing.assert_allclose(places.get(), places_of(heights, targets, axis, method="log"), atol=1e-13)
    result = sample(cupy.asarray(values), places, axis, 0.5).get()
    np.testing.assert_allclose(result, sample(values, places.get(), axis, 0.5), rtol=0, atol=9 * np.finfo(dtype).eps)


def test_a_shared_coordinate_is_located_once():
    assert places_of([[0, 1, 2]], [0.5, 1.5], axis=1).shape == (1, 2)


def test_a_level_gives_its_own_value_bit_for_bit():
    values, pressures = noise(9, dtype="float32"), np.linspace(1e3, 1e5, 9)
    assert np.array_equal(sample(values, places_of(pressures, pressures, rises=False, method="log"), 0, 0.5), values)


def test_log_is_linear_in_the_logarithm_except_in_a_layer_that_ends_at_zero():
    places = places_of([0, 100, 10000], [1000, 25], rises=False, method="log")
    np.testing.assert_allclose(places, [1.5, 0.25])


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ({}, [np.nan, np.nan, np.nan, np.nan]),
        ({"limits": np.array([0.0])}, [np.nan, 0, np.nan, np.nan]),
        ({"limits": np.array([40.0, 0.0])}, [np.nan, 0, 2, np.nan]),
        ({"extrapolate": "nearest"}, [0, 0, 2, 2]),
        ({"extrapolate": "linear"}, [-1.5, -0.5, 2.5, 3.5]),
    ],
)
def test_outside_the_levels(rule, expected):
    np.testing.assert_allclose(places_of([10, 20, 30], [-5, 5, 35, 45], **rule), expected)


def test_an_inversion_counts_as_standing_still():
    np.testing.assert_allclose(places_of([900, 700, 800, 500], [750, 600], rises=False), [0.75, 2.5])


def test_equal_end_levels_have_no_slope_to_extend():
    np.testing.assert_allclose(places_of([900, 950, 500], [1000], rises=False, extrapolate="linear"), [0])


def test_one_level():
    np.testing.assert_allclose(sample(np.array([7.0]), places_of([10], [5, 10, 15]), 0, 0.5), [np.nan, 7, np.nan])


def test_missing_coordinates_shorten_a_column_or_void_it():
    heights = [[np.nan, 20, 30, 1e36], [10, np.nan, 30, 40], [np.nan] * 4]
    places = places_of(heights, [15, 25], axis=1, extrapolate="nearest")
    np.testing.assert_allclose(places, [[1, 1.5], [np.nan, np.nan], [np.nan, np.nan]])


@pytest.mark.parametrize("fill", [np.nan, 1e20, 9.969209968386869e36])
@pytest.mark.parametrize(
    ("min_valid", "expected"), [(0.5, [np.nan, 1, 1, 1, np.nan, np.nan, 3, 3]), (1, [np.nan, 1, *[np.nan] * 5, 3])]
)
def test_a_fill_value_never_enters_a_sum(fill, min_valid, expected):
    places = np.array([-0.5, 0, 0.25, 0.5, 0.75, 1, 1.75, 2])
    np.testing.assert_array_equal(sample(np.array([1, fill, 3], "f4"), places, 0, min_valid), expected)
