"""Fill values and packing, as the CF conventions and netCDF define them."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from remapgpu.engines import ops
from remapgpu.runtime import upstream

Attributes = Mapping[Any, Any]

FILL_KEYS = ("_FillValue", "missing_value")
PACKING_KEYS = ("scale_factor", "add_offset", "_Unsigned")
STORAGE_KEYS = ("dtype", *FILL_KEYS, *PACKING_KEYS)

FOREIGN_FILL = (
    "A packed variable has a fill value that its integers can't hold, as ncpdq leaves 1e20. If it had missing values, "
    "packing turned them into ordinary ones. Set _FillValue to -32767 before packing, or remap the unpacked file."
)


def decoded(variable: xr.Variable) -> xr.Variable:
    """The variable as if it had been opened with `mask_and_scale`. Values that are still in a file stay there."""
    declared = {key: variable.attrs[key] for key in (*FILL_KEYS, *PACKING_KEYS) if key in variable.attrs}
    if not declared:
        return variable
    variable = variable.to_base_variable()
    if variable.dtype.kind == "f" and not is_packed(declared) and _engines_know(declared, variable.dtype):
        variable.attrs = {key: value for key, value in variable.attrs.items() if key not in declared}
        variable.encoding = variable.encoding | declared
        return variable
    variable.encoding = {key: value for key, value in variable.encoding.items() if key not in declared}
    return _masked_and_scaled(variable)


def lost_gaps_in_packing(attrs: Attributes, encoding: Attributes, dtype: np.dtype) -> bool:
    """True if the user should be told of `FOREIGN_FILL`."""
    stated = {**encoding, **attrs}
    return is_packed(stated) and has_foreign_fill(stated, encoding.get("dtype", dtype))


def is_packed(attributes: Attributes) -> bool:
    return "scale_factor" in attributes or "add_offset" in attributes


def declared_fills(attributes: Attributes) -> list[Any]:
    """Every fill value that they declare. xarray writes None for having none."""
    return [fill for key in FILL_KEYS if attributes.get(key) is not None for fill in np.ravel(attributes[key])]


def has_foreign_fill(attributes: Attributes, stored: np.dtype) -> bool:
    """True if whole numbers declare a fill value that their type can't hold. Cast to it, that would hide real data."""
    if np.dtype(stored).kind not in "iu" or "_Unsigned" in attributes:
        return False
    fills = [fill for fill in declared_fills(attributes) if isinstance(fill, np.number)]
    return not all(np.iinfo(stored).min <= fill <= np.iinfo(stored).max for fill in fills)


def _masked_and_scaled(variable: xr.Variable) -> xr.Variable:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*multiple fill values")
        dataset = xr.decode_cf(
            xr.Dataset({"field": variable}),
            decode_times=False,
            decode_timedelta=False,
            decode_coords=False,
            concat_characters=False,
        )
    return dataset.variables["field"]


def unpacked_default_fill(encoding: Attributes) -> tuple[float, float] | None:
    """For packed numbers with no declared fill value: what netCDF's default, and the range's other end, unpack to."""
    if not is_packed(encoding) or any(encoding.get(key) is not None for key in (*FILL_KEYS, "_Unsigned")):
        return None
    stored: np.dtype = np.dtype(encoding.get("dtype", "f"))
    if stored.kind not in "iu" or stored.itemsize not in (2, 4):
        return None
    limits = np.iinfo(stored)
    codes = np.array([limits.max, limits.min] if stored.kind == "u" else [limits.min + 1, limits.max], stored)
    packing = {key: encoding[key] for key in PACKING_KEYS if key in encoding}
    fill, other_end = _masked_and_scaled(xr.Variable("two", codes, packing)).values.tolist()
    return (fill, other_end) if fill != other_end else None


def _engines_know(declared: Attributes, dtype: np.dtype) -> bool:
    """The engines screen for the usual fill values at no cost, which saves a pass over the data."""
    return all(fill.dtype.kind == "f" and ops.is_missing(fill.astype(dtype)) for fill in declared_fills(declared))


def is_within_packing(given: xr.Variable) -> bool:
    """Joining files keeps the packing of the first alone, and the others' values would wrap round in it."""
    encoding = given.encoding
    if not is_packed(encoding) or is_packed(given.attrs) or upstream.is_as_opened(given):
        return True
    stored, values = np.dtype(encoding.get("dtype", given.dtype)), upstream.held_array(given)
    # Dask's values, and the device's, can't be looked at without a wait.
    if not isinstance(values, np.ndarray) or stored.kind not in "iu" or "_Unsigned" in encoding:
        return False
    ends = [extreme.reduce(values, None, float, initial=np.nan) for extreme in (np.fmin, np.fmax)]
    codes = np.rint((np.array(ends) - encoding.get("add_offset", 0)) / encoding.get("scale_factor", 1))
    (low, high), fills = np.sort(codes), declared_fills(encoding)
    return not (low < np.iinfo(stored).min or high > np.iinfo(stored).max or any(low <= each <= high for each in fills))
