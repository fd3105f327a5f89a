"""Runs of several files for the tests of Zarr stores, and what xarray makes of them."""

import itertools

import numpy as np
import xarray as xr

from tests.files.histories import assert_same_values, history, write

DAYS = 7
GRID = 15


def days(start, stop):
    return history(times=DAYS).isel(time=slice(start, stop))


def write_run(folder, edges=(0, 2, 5, 7), change=lambda number, dataset: None, format="NETCDF4"):
    """A file from each edge to the next. `change` may alter each one's Dataset, or return another."""
    paths = []
    for number, (start, stop) in enumerate(itertools.pairwise(edges)):
        dataset = days(start, stop)
        changed = change(number, dataset)
        paths.append(write(folder / f"h{start}.nc", dataset if changed is None else changed, format))
    return paths


def load_store(path):
    return xr.open_zarr(path, chunks=None).load()


def assert_store_matches(store, paths, grid=GRID, **keywords):
    """The store is what the accessor makes of the files that xarray has joined. Returns both."""
    with xr.open_mfdataset(paths, data_vars="minimal", coords="minimal", compat="override") as joined:
        expected = joined.load().remap.to_grid(grid, **keywords)
    result = load_store(store)
    assert_same_values(result, expected)
    assert set(result.coords) == set(expected.coords)
    return result, expected


def assert_same_attributes(result, expected):
    assert result.keys() == expected.keys()
    for key, value in expected.items():
        np.testing.assert_array_equal(result[key], value, err_msg=key)


def files_of(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def statuses(outcomes):
    return [each.status for each in outcomes]
