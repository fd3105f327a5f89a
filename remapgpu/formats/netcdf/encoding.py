"""From the labelled layer's results, where NaN is missing, to the raw values that a file stores."""

import math
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from netCDF4 import default_fillvals

from remapgpu.formats.packing import FILL_KEYS, is_packed


@dataclass(frozen=True, eq=False)
class Encoding:
    dtype: np.dtype
    attrs: dict[str, Any]
    significant_digits: int | None = None

    @classmethod
    def of(
        cls, result: xr.Variable, source_attrs: dict[str, Any], may_gain_gaps: bool, significant_digits: int | None
    ) -> "Encoding":
        """For a result, which may be empty. Its attributes keep the source's order."""
        if _is_recoded(result):
            packed = _packed(result)
            dtype, attrs = packed.dtype, dict(packed.attrs)
        else:
            dtype, attrs = result.dtype, result.attrs | {k: result.encoding.get(k) for k in FILL_KEYS}
            attrs = {key: value for key, value in attrs.items() if value is not None} | result.attrs
        attrs |= {key: source_attrs[key] for key in FILL_KEYS if key in attrs and key in source_attrs}
        had_fill = any(key in source_attrs for key in FILL_KEYS)
        if dtype.kind == "f" and (had_fill or may_gain_gaps) and not any(key in attrs for key in FILL_KEYS):
            attrs["_FillValue"] = dtype.type(default_fillvals[dtype.str[1:]])
        if dtype.kind != "f" or significant_digits is None:
            significant_digits = None
        else:
            attrs["remap_significant_digits"] = np.int32(significant_digits)
        return cls(dtype, {key: attrs[key] for key in (*source_attrs, *attrs) if key in attrs}, significant_digits)

    def raw(self, result: xr.Variable) -> np.ndarray:
        """The values to store. This may overwrite the result's."""
        values = _packed(result).values if _is_recoded(result) else result.values
        if values.dtype.kind != "f" or not values.size:
            return values
        if self.significant_digits is not None:
            _round_bits(values, self.significant_digits)
        fill = next((np.ravel(self.attrs[key])[0] for key in FILL_KEYS if key in self.attrs), None)
        # The least value is NaN if any is, and finding it needs no temporary array.
        if isinstance(fill, np.number) and not _is_recoded(result) and np.isnan(values.min()):
            np.copyto(values, fill, where=np.isnan(values))
        return values


def _is_recoded(result: xr.Variable) -> bool:
    """Whether the values are stored as other numbers: scaled, or as the integers that they were picked from."""
    return is_packed(result.encoding) or result.encoding.get("dtype", result.dtype) != result.dtype


def _packed(result: xr.Variable) -> xr.Variable:
    result = result.copy(deep=False)
    result.encoding = {"_FillValue": None} | result.encoding
    with warnings.catch_warnings():
        # The labelled layer keeps packing without a fill value only where no NaN can arise.
        warnings.filterwarnings("ignore", "saving variable .* without any _FillValue")
        return xr.conventions.encode_cf_variable(result)


def _round_bits(values: np.ndarray, digits: int) -> None:
    """Round to the bits that hold `digits` decimal digits, ties to even. The zeros that remain compress well."""
    dropped = np.finfo(values.dtype).nmant - math.ceil(digits * math.log2(10))
    if dropped <= 0:
        return
    bits = values.view(f"u{values.itemsize}")
    rounded = bits >> dropped
    rounded &= 1
    rounded += bits
    rounded += (1 << dropped - 1) - 1
    rounded >>= dropped
    rounded <<= dropped
    np.copyto(bits, rounded, where=np.isfinite(values) & np.isfinite(rounded.view(values.dtype)))
