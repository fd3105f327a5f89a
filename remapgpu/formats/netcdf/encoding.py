"""From a result, in which NaN is missing, to the raw values that a file stores."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import xarray as xr
from netCDF4 import default_fillvals

from remapgpu.formats.packing import FILL_KEYS, Attributes, is_packed
from remapgpu.runtime import upstream
from remapgpu.runtime.jit import kernel


@dataclass(frozen=True, eq=False)
class Encoding:
    dtype: np.dtype
    attrs: dict[str, Any]
    """As they stand in the file."""
    recoding: Attributes | None = None
    """xarray's encoding, if the values are stored as other numbers: scaled, or as the integers of flags."""
    significant_digits: int | None = None

    @classmethod
    def of(
        cls,
        result: xr.Variable,
        source_attrs: Attributes,
        may_gain_gaps: bool,
        significant_digits: int | None,
    ) -> "Encoding":
        """`result` has the result's type, attributes and encoding, and needs no values."""
        recoding = None
        if is_packed(result.encoding) or result.encoding.get("dtype", result.dtype) != result.dtype:
            recoding = {"_FillValue": None} | result.encoding
            packed = _recoded(result.values, result.attrs, recoding)
            dtype, attrs = packed.dtype, dict(packed.attrs)
        else:
            fills = {key: result.encoding[key] for key in FILL_KEYS if result.encoding.get(key) is not None}
            dtype, attrs = result.dtype, fills | result.attrs
        attrs |= {key: source_attrs[key] for key in FILL_KEYS if key in attrs and key in source_attrs}
        had_fill = any(key in source_attrs for key in FILL_KEYS)
        if dtype.kind == "f" and (had_fill or may_gain_gaps) and not any(key in attrs for key in FILL_KEYS):
            attrs["_FillValue"] = dtype.type(default_fillvals[dtype.str[1:]])
        digits = significant_digits if dtype.kind == "f" else None
        if digits is not None:
            attrs["remap_significant_digits"] = np.int32(digits)
        in_source_order = {key: attrs[key] for key in (*source_attrs, *attrs) if key in attrs}
        return cls(dtype, in_source_order, recoding, digits)

    def raw(self, values: np.ndarray) -> np.ndarray:
        """The values to store. This may overwrite the result's."""
        if self.recoding:
            values = _recoded(values, {}, self.recoding).values
        if values.dtype.kind != "f" or not values.size:
            return values
        if self.significant_digits is not None:
            _round_bits(values, self.significant_digits)
        fill = next((np.ravel(self.attrs[key])[0] for key in FILL_KEYS if key in self.attrs), None)
        if not isinstance(fill, np.number) or self.recoding:
            return values
        values = np.require(values, requirements=["C", "W"])
        words = np.dtype(f"u{values.itemsize}")
        fill_bits, infinity_bits = np.array([fill, np.inf], values.dtype).view(words)
        _gap_filler(words)(values.reshape(-1).view(words), fill_bits, infinity_bits)
        return values


@cache
def _gap_filler(words: np.dtype) -> Callable[..., None]:
    """NumPy needs three passes to replace NaN. This works on the bits, since Numba has no half precision."""
    word = words.type
    all_but_sign = word(np.iinfo(words).max >> 1)

    def fill_gaps(bits: np.ndarray, fill: Any, infinity: Any) -> None:
        for n in range(len(bits)):
            bits[n] = fill if word(bits[n] & all_but_sign) > infinity else bits[n]

    return kernel(fill_gaps, words)


def _recoded(values: np.ndarray, attrs: Attributes, encoding: Attributes) -> xr.Variable:
    with warnings.catch_warnings():
        # A plan keeps packing without a fill value only where no NaN can arise.
        warnings.filterwarnings("ignore", "saving variable .* without any _FillValue")
        return upstream.encode_cf_variable(xr.Variable(tuple(range(values.ndim)), values, attrs, dict(encoding)))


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
