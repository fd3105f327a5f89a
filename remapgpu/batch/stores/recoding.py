"""One array of a store has one type and one fill value, whatever those of its inputs are."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from remapgpu.formats import packing
from remapgpu.formats.netcdf.model import Stored
from remapgpu.formats.zarr.layout import ArrayLayout
from remapgpu.plan.model import Metadata, Output

_CODING_KEYS = (*packing.FILL_KEYS, *packing.PACKING_KEYS)
_VALID_KEYS = ("valid_range", "valid_min", "valid_max")


def coding(variable: Stored | ArrayLayout) -> str:
    """Equal for variables whose raw values mean the same."""
    stated = {key: np.ravel(variable.attrs[key]).tolist() for key in _CODING_KEYS if key in variable.attrs}
    return f"{variable.dtype} {stated}"


def decoded(raw: np.ndarray, attrs: dict[str, Any]) -> np.ndarray:
    """Unpacked, and with NaN where a value is missing."""
    stated = {key: attrs[key] for key in _CODING_KEYS if key in attrs}
    if not stated or raw.dtype.kind not in "iuf":
        return raw
    if raw.dtype.kind == "f":
        fills = [fill for fill in packing.declared_fills(stated) if isinstance(fill, np.number)]
        raw = np.where(np.isin(raw, np.array(fills, raw.dtype)), raw.dtype.type(np.nan), raw)
        stated = {key: value for key, value in stated.items() if key not in packing.FILL_KEYS}
    return packing.decoded(xr.Variable(tuple(map(str, range(raw.ndim))), raw, stated)).values


def unpacked(output: Output) -> Output:
    """A result that would be packed as its input is, as floats instead. Its valid range was in packed numbers."""
    attrs, encoding = output.metadata
    if not packing.is_packed(encoding.changed):
        return output
    kept = {key: value for key, value in encoding.changed.items() if key not in packing.STORAGE_KEYS}
    metadata = Metadata(attrs._replace(removed=attrs.removed.union(_VALID_KEYS)), encoding._replace(changed=kept))
    return replace(output, metadata=metadata)


def joined(variables: Sequence[Stored], as_double: bool = False) -> Stored:
    """The first variable, in a type that holds the values of them all. If they are alike, that is its own.

    Packed numbers are unpacked even then. A store's attributes can't say that a scale is in single precision.
    """
    first, distinct = variables[0], {coding(each): each for each in variables}
    is_packed = packing.is_packed(first.attrs)
    if first.dtype.kind not in "iuf" or (len(distinct) == 1 and not is_packed and not as_double):
        return first
    dtypes = [decoded(np.zeros(1, each.dtype), each.attrs).dtype for each in distinct.values()]
    dtype = np.dtype(float) if as_double else np.result_type(*dtypes)
    stale = (*_CODING_KEYS, *_VALID_KEYS) if is_packed or as_double else _CODING_KEYS
    attrs = {key: value for key, value in first.attrs.items() if key not in stale}
    if dtype.kind == "f":
        attrs["_FillValue"] = dtype.type(np.nan)
    return Stored(first.dims, first.shape, dtype, attrs)
