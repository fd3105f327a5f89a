"""Everything that we use of other libraries that they don't promise to keep. Here, that of xarray, pandas and Dask.

Each name here has a test in `tests/runtime/test_upstream.py`, which fails if a new release changes it.
"""

from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from xarray.backends import BackendArray
from xarray.conventions import encode_cf_variable, encode_dataset_coordinates
from xarray.core import indexing
from xarray.indexes import Index, PandasIndex

__all__ = ["encode_cf_variable", "encode_dataset_coordinates"]

BasicIndex = tuple[int | slice, ...]


def held_array(variable: xr.Variable) -> Any:
    """The array that a variable holds, whatever its kind. Unlike `variable.data`, this never reads a file."""
    return variable._data


def numpy_values(variable: xr.Variable) -> np.ndarray | None:
    """The NumPy array that a variable holds, or that its index of numbers does. Otherwise None."""
    array = variable._data
    if type(array) is indexing.PandasIndexingAdapter and array.array.dtype == array.dtype and array.dtype.kind in "fiu":
        array = array.array.values
    return array if type(array) is np.ndarray else None


def is_chunked(variable: xr.Variable) -> bool:
    """True if the variable holds a Dask array. `variable.chunks` takes a hundred times as long to say so."""
    return type(variable._data) is not np.ndarray and hasattr(variable._data, "dask")


def is_as_opened(variable: xr.Variable) -> bool:
    """True if the variable is still what xarray made of one file, whether or not it has since been read."""
    return isinstance(variable._data, indexing.ExplicitlyIndexed)


def is_loaded(variable: xr.Variable) -> bool:
    """True if the values are in host or device memory, so that asking for them reads and computes nothing."""
    if type(variable._data) is np.ndarray:
        return True
    return bool(variable._in_memory) or not (is_as_opened(variable) or is_chunked(variable))


def parts_of(dataset: xr.Dataset) -> tuple[dict[Hashable, xr.Variable], set[Hashable]]:
    """A Dataset's variables and the names of its coordinates. Its public views of them are slow to go through."""
    return dict(dataset._variables), dataset._coord_names


def new_variable(
    dims: tuple[Hashable, ...], array: Any, attrs: dict, encoding: dict, kind: type[xr.Variable] = xr.Variable
) -> xr.Variable:
    """A variable of parts that are known to fit, which takes a third of the time without the constructor's checks."""
    variable = kind.__new__(kind)
    variable._dims, variable._data, variable._attrs, variable._encoding = dims, array, attrs, encoding
    return variable


def copy_of_axis(index: PandasIndex, attrs: dict, encoding: dict) -> tuple[PandasIndex, xr.Variable]:
    """A copy of an index, and a variable for it. xarray's own way converts the labels three times over."""
    labels = index.index
    # pandas's own copy spends most of its time on checking the name.
    labels = (
        labels._simple_new(labels._data.copy(), labels.name) if type(labels) is pd.Index else labels.copy(deep=True)
    )
    array = indexing.PandasIndexingAdapter.__new__(indexing.PandasIndexingAdapter)
    array.array, array._dtype = labels, index.coord_dtype
    variable = new_variable((index.dim,), array, attrs, encoding, xr.IndexVariable)
    return PandasIndex(labels, index.dim, index.coord_dtype, fastpath=True), variable


def stated_parts(variable: xr.Variable) -> tuple[tuple[Hashable, ...], Any, dict | None, dict | None]:
    """A variable's axes, array, attributes and encoding. Asking its four properties takes several times as long."""
    return variable._dims, variable._data, variable._attrs, variable._encoding


def new_dataset(
    variables: dict[Hashable, xr.Variable],
    coordinate_names: set[Hashable],
    indexes: dict[Hashable, Index],
    attrs: Mapping[Hashable, Any],
    sizes: dict[Hashable, int],
) -> xr.Dataset:
    """Dataset's constructor copies each variable three times, which takes longer than a GPU does to remap it."""
    return xr.Dataset._construct_direct(variables, coordinate_names, sizes, dict(attrs), indexes)


class _OnDemand(BackendArray):
    def __init__(self, shape: tuple[int, ...], dtype: np.dtype, read: Callable[[BasicIndex], np.ndarray]) -> None:
        self.shape, self.dtype, self.read = shape, dtype, read

    def __getitem__(self, key: Any) -> np.ndarray:
        return indexing.explicit_indexing_adapter(key, self.shape, indexing.IndexingSupport.BASIC, self.read)


def lazy_array(shape: tuple[int, ...], dtype: np.dtype, read: Callable[[BasicIndex], np.ndarray]) -> Any:
    """An array for a variable to hold, which calls `read` only for the values that are asked for."""
    return indexing.LazilyIndexedArray(_OnDemand(shape, dtype, read))


def empty_chunk(dask_array: Any) -> Any:
    """An empty array of the kind that the chunks are: NumPy's or CuPy's."""
    return dask_array._meta


def files_behind(dask_arrays: Iterable[Any]) -> set[str]:
    """The netCDF files that Dask arrays read. After `open_mfdataset`, their encodings name only the first."""
    # Dask keeps the object that it slices under a key of its own, which is also the name of its layer.
    layers = {name: layer for array in dask_arrays for name, layer in array.dask.layers.items()}
    readers = (layer.get(name) for name, layer in layers.items() if name.startswith("original-"))
    return set(filter(None, map(_file_behind, readers)))


def _file_behind(reader: Any) -> str | None:
    """xarray's lazy wrappers each hold an `array`, and the innermost holds the open file."""
    while (inner := getattr(reader, "array", None)) is not None:
        reader = inner
    return getattr(getattr(reader, "datastore", None), "_filename", None)
