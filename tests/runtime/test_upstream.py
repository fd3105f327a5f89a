"""Each private name of xarray and Dask that we use still does what we take it to do."""

import dask.array as da
import numpy as np
import pytest
import xarray as xr

from remapgpu.runtime import upstream


@pytest.fixture
def paths(tmp_path):
    for day in range(2):
        xr.Dataset({"T": ("time", [280.0 + day])}, {"time": [day]}).to_netcdf(tmp_path / f"{day}.nc")
    return sorted(map(str, tmp_path.iterdir()))


def test_the_held_array_is_the_variables_own():
    values = np.arange(3.0)
    assert upstream.held_array(xr.Variable("x", values)) is values


def test_where_values_are_is_told_without_reading_them(paths):
    def state(variable):
        return upstream.is_as_opened(variable), upstream.is_loaded(variable), upstream.is_chunked(variable)

    with xr.open_dataset(paths[0]) as opened:
        variable = opened["T"].variable
        assert state(variable) == (True, False, False)
        assert state(variable.chunk()) == (False, False, True)
        assert state(variable.compute()) == (False, True, False)
        assert variable.values == 280 and upstream.is_loaded(variable)


def test_objects_that_skip_the_constructors_are_whole():
    plain = xr.Variable("x", np.arange(3.0), {"units": "K"}, {"dtype": "f4"})
    quick = upstream.new_variable(plain.dims, plain.data, plain.attrs, plain.encoding)
    slots = {slot for kind in xr.Variable.__mro__ for slot in getattr(kind, "__slots__", ())}
    assert slots == {"_dims", "_data", "_attrs", "_encoding"}
    assert quick.identical(plain) and quick.encoding == plain.encoding
    expected = xr.Dataset({"T": plain}, {"x": [5, 6, 7]}, {"case": "a"})
    variables = {"T": quick, "x": expected["x"].variable}
    dataset = upstream.new_dataset(variables, {"x"}, dict(expected.xindexes), expected.attrs, {"x": 3})
    xr.testing.assert_identical(dataset, expected)
    assert dataset["T"].sel(x=6) == 1
    assert upstream.parts_of(dataset) == (variables, {"x"})


@pytest.mark.parametrize("labels", [[3.0, 1.0], np.array([1, 2], "f4"), ["Oslo", "Lima"]])
def test_a_copied_axis_is_the_one_that_xarray_would_make(labels):
    expected = xr.Dataset(coords={"x": ("x", labels, {"units": "m"})})
    index, variable = upstream.copy_of_axis(expected.xindexes["x"], {"units": "m"}, {})
    assert set(type(upstream.held_array(variable)).__slots__) == {"_dtype", "array"}
    dataset = upstream.new_dataset({"x": variable}, {"x"}, {"x": index}, {}, {"x": 2})
    xr.testing.assert_identical(dataset, expected)
    assert dataset["x"].dtype == expected["x"].dtype and dataset["x"].sel(x=labels[1]) == labels[1]
    assert not np.shares_memory(variable.values, expected["x"].values)
    assert upstream.stated_parts(variable) == (("x",), upstream.held_array(variable), {"units": "m"}, {})


def test_numpy_values_are_had_without_a_conversion():
    data = xr.Dataset({"T": ("x", [1.0, 2.0])}, {"x": [5, 6], "name": ["a", "b"]})
    assert upstream.numpy_values(data["T"].variable) is data["T"].values
    np.testing.assert_array_equal(upstream.numpy_values(data["x"].variable), [5, 6])
    assert upstream.numpy_values(data["name"].variable) is None
    assert upstream.numpy_values(data.chunk()["T"].variable) is None


def test_a_lazy_array_reads_only_what_is_asked_for():
    values, asked = np.arange(12.0).reshape(3, 4), []
    array = upstream.lazy_array(values.shape, values.dtype, lambda index: asked.append(index) or values[index])
    part = xr.Variable(("y", "x"), array).isel(y=1, x=slice(2, 4))
    assert not asked
    assert part.values.tolist() == [6, 7] and asked == [(1, slice(2, 4, 1))]


def test_an_empty_chunk_is_of_the_chunks_kind():
    chunk = upstream.empty_chunk(da.ma.masked_array(da.ones((2, 2))))
    assert isinstance(chunk, np.ma.MaskedArray) and chunk.shape == (0, 0)


def test_every_file_behind_a_graph_is_found(paths):
    with xr.open_mfdataset(paths) as joined:
        assert upstream.files_behind([(joined["T"] * 2).data]) == set(paths)


def test_the_encoders():
    variable = xr.Variable("x", [0.5, np.nan], encoding={"dtype": "i2", "scale_factor": 0.25, "_FillValue": -1})
    assert upstream.encode_cf_variable(variable).values.tolist() == [2, -1]
    variables, _ = upstream.encode_dataset_coordinates(xr.Dataset({"T": variable}, {"lat": ("x", [0, 1])}))
    assert variables["T"].attrs["coordinates"] == "lat"
