"""Fill values, packing and CF attributes, on the way in and on the way out."""

import warnings
from collections.abc import Collection, Hashable
from typing import Any

import numpy as np
import xarray as xr
from xarray.core.indexing import ExplicitlyIndexed

from remapgpu.engines import dispatch, ops
from remapgpu.weights.recipe import Recipe

FILL_KEYS = ("_FillValue", "missing_value")
_PACKING_KEYS = ("scale_factor", "add_offset", "_Unsigned")
_VALID_KEYS = ("valid_range", "valid_min", "valid_max")
# These describe the source's shape or place, and would break or mislead a writer.
_STALE_KEYS = frozenset(
    ("chunksizes", "chunks", "shards", "preferred_chunks", "original_shape", "contiguous", "coordinates", "source")
)
_FOREIGN_FILL = (
    "A packed variable has a fill value that its integers can't hold, as ncpdq leaves 1e20. If it had missing values, "
    "packing turned them into ordinary ones. Set _FillValue to -32767 before packing, or remap the unpacked file."
)


def decoded(variable: xr.Variable, recipe: Recipe | None = None) -> xr.Variable:
    """The variable as if it had been opened with `mask_and_scale`. Integers that `recipe` picks stay as they are."""
    declared = {key: variable.attrs[key] for key in (*FILL_KEYS, *_PACKING_KEYS) if key in variable.attrs}
    packed = is_packed(declared)
    stated = variable.encoding | declared
    if is_packed(stated) and has_foreign_fill(stated, stated.get("dtype", variable.dtype)):
        warnings.warn(_FOREIGN_FILL, stacklevel=2)
    if not declared or (not packed and recipe and dispatch.result_dtype(recipe, variable.dtype).kind != "f"):
        return _without_default_fill(variable)
    variable = variable.to_base_variable()
    if variable.dtype.kind == "f" and not packed and _engines_know(declared, variable.dtype):
        variable.attrs = {key: value for key, value in variable.attrs.items() if key not in declared}
        variable.encoding = variable.encoding | declared
        return variable
    variable.encoding = {key: value for key, value in variable.encoding.items() if key not in declared}
    return _without_default_fill(_masked_and_scaled(variable))


def is_packed(attributes: dict[Any, Any]) -> bool:
    return "scale_factor" in attributes or "add_offset" in attributes


def _fills(attributes: dict[Any, Any]) -> list[Any]:
    """Every fill value that they declare. xarray writes None for having none."""
    return [fill for key in FILL_KEYS if attributes.get(key) is not None for fill in np.ravel(attributes[key])]


def has_foreign_fill(attributes: dict[Any, Any], stored: Any) -> bool:
    """Whether whole numbers declare a fill value that their type can't hold. Cast to it, that would hide real data."""
    if np.dtype(stored).kind not in "iu" or "_Unsigned" in attributes:
        return False
    fills = [fill for fill in _fills(attributes) if isinstance(fill, np.number)]
    return not all(np.iinfo(stored).min <= fill <= np.iinfo(stored).max for fill in fills)


def _masked_and_scaled(variable: xr.Variable) -> xr.Variable:
    """Values that are still in a file stay there."""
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


def _without_default_fill(variable: xr.Variable) -> xr.Variable:
    """Unpacking turns netCDF's default fill into a number that the engines can't tell from data."""
    encoding = variable.encoding
    if not is_packed(encoding) or any(encoding.get(key) is not None for key in (*FILL_KEYS, "_Unsigned")):
        return variable
    stored = np.dtype(encoding.get("dtype", variable.dtype))
    if stored.kind not in "iu" or stored.itemsize not in (2, 4) or variable.dtype.kind != "f":
        return variable
    fill = stored.type(np.iinfo(stored).max if stored.kind == "u" else np.iinfo(stored).min + 1)
    packing = {key: encoding[key] for key in _PACKING_KEYS if key in encoding}
    unpacked_fill = _masked_and_scaled(xr.Variable("one", np.array([fill]), packing)).values[0]
    marked = variable.to_base_variable()
    marked.attrs, marked.encoding = variable.attrs | {"_FillValue": unpacked_fill}, {}
    masked = _masked_and_scaled(marked)
    masked.encoding = encoding | {"_FillValue": fill}
    return masked


def _engines_know(declared: dict[str, Any], dtype: np.dtype) -> bool:
    """The engines screen for the usual fill values at no cost, which saves a pass over the data."""
    fills, known = _fills(declared), ops.fill_values(dtype)
    return all(fill.dtype.kind == "f" and (fill != fill or fill in known) for fill in fills)


def result_metadata(
    variable: xr.Variable, recipe: Recipe, dropped: Collection[Hashable], has_area: bool, keeps_range: bool
) -> tuple[dict[Any, Any], dict[Any, Any]]:
    """The attributes and the encoding of a decoded variable's result. `keeps_range` is as far as its storage goes."""
    attrs = variable.attrs | {"remap_method": recipe.method.name}
    encoding = {key: value for key, value in variable.encoding.items() if key not in _STALE_KEYS}
    if kept := [name for name in str(attrs.pop("coordinates", "")).split() if name not in dropped]:
        attrs["coordinates"] = " ".join(kept)
    encoding.pop("cell_measures", None)
    # Only the cells' area has a counterpart on the target.
    if attrs.pop("cell_measures", None) and has_area:
        attrs["cell_measures"] = "area: area"
    if all(key in encoding for key in FILL_KEYS) and encoding["_FillValue"] is not None:
        # Both now stand for NaN, and xarray refuses to write two that differ.
        encoding["missing_value"] = encoding["_FillValue"]
    elif np.size(encoding.get("missing_value", 0)) > 1:
        encoding["missing_value"] = encoding["missing_value"][0]
    stored = np.dtype(encoding.get("dtype", variable.dtype))
    if (
        stored.kind in "iub"
        and variable.dtype.kind in "iubf"
        and not (keeps_range and _still_fits(variable, recipe, stored))
    ):
        if is_packed(encoding):
            attrs = {key: _unpacked(value, encoding) if key in _VALID_KEYS else value for key, value in attrs.items()}
        # xarray's mark for booleans would make it read NaN as True.
        attrs.pop("dtype", None)
        encoding = {key: value for key, value in encoding.items() if key not in ("dtype", *FILL_KEYS, *_PACKING_KEYS)}
    return attrs, encoding


def is_within_packing(given: xr.Variable) -> bool:
    """Joining files keeps the packing of the first alone, and the others' values would wrap round in it."""
    encoding = given.encoding
    if not is_packed(encoding) or is_packed(given.attrs) or isinstance(given._data, ExplicitlyIndexed):
        return True
    stored = np.dtype(encoding.get("dtype", given.dtype))
    # Dask's values, and the device's, can't be looked at without a wait.
    if not isinstance(given._data, np.ndarray) or stored.kind not in "iu" or "_Unsigned" in encoding:
        return False
    ends = [extreme.reduce(given._data, None, float, initial=np.nan) for extreme in (np.fmin, np.fmax)]
    codes = np.rint((np.array(ends) - encoding.get("add_offset", 0)) / encoding.get("scale_factor", 1))
    (low, high), fills = np.sort(codes), _fills(encoding)
    return not (low < np.iinfo(stored).min or high > np.iinfo(stored).max or any(low <= each <= high for each in fills))


def _still_fits(variable: xr.Variable, recipe: Recipe, stored: np.dtype) -> bool:
    """Whether the result can be stored as the same integers as the source was."""
    encoding = variable.encoding
    packed = is_packed(encoding)
    if not (recipe.method.keeps_range if packed else recipe.method.picks) or has_foreign_fill(encoding, stored):
        return False
    fill = next(iter(_fills(encoding)), None)
    if fill is None or stored.kind == "b":
        return dispatch.covers_target(recipe)
    # A mean of valid numbers could land on a fill value that lies among them.
    limits = np.iinfo(stored)
    return recipe.method.picks or ("_Unsigned" not in encoding and not limits.min + 1 < fill < limits.max)


def _unpacked(limit: Any, encoding: dict[Any, Any]) -> Any:
    if np.asarray(limit).dtype.kind not in "iu":
        return limit
    return np.asarray(limit) * encoding.get("scale_factor", 1) + encoding.get("add_offset", 0)
