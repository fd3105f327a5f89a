"""The attributes and the encoding of a field's result."""

from collections.abc import Collection, Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np

from remapgpu.discover.conventions import is_axis
from remapgpu.discover.models.table import Axis
from remapgpu.discover.variables import Description
from remapgpu.discover.vertical.coordinates import formula_terms
from remapgpu.engines import dispatch
from remapgpu.formats import packing
from remapgpu.formats.packing import FILL_KEYS, STORAGE_KEYS
from remapgpu.plan.fields import Field
from remapgpu.plan.model import Edit, Metadata
from remapgpu.weights.recipe import Recipe

_VALID_KEYS = ("valid_range", "valid_min", "valid_max")
# These describe the source's shape or place, and would break or mislead a writer.
_STALE_ENCODING = frozenset(
    ("chunksizes", "chunks", "shards", "preferred_chunks", "original_shape", "contiguous", "coordinates", "source")
)


class Surroundings(NamedTuple):
    """What a field's attributes may refer to."""

    dropped: Collection[Hashable]
    has_cell_measure: bool
    """True if the result has an `area` that CF accepts, which one in steradians isn't."""
    grid_mapping: Hashable = None
    """The name of the target's, if it has one."""


def of_result(stored: Description, field: Field, around: Surroundings, keeps_range: bool) -> Metadata:
    """`keeps_range` says that nothing but the horizontal method could take the values outside their storage's range."""
    decoded = field.decoded
    attrs = {**decoded.attrs, "remap_method": field.recipe.method.name, **field.recorded}
    encoding = dict(decoded.encoding)
    if kept := [name for name in str(attrs.pop("coordinates", "")).split() if name not in around.dropped]:
        attrs["coordinates"] = " ".join(kept)
    if around.grid_mapping is not None or stored.text("grid_mapping") in around.dropped:
        encoding.pop("grid_mapping", None)
        attrs.pop("grid_mapping", None)
        attrs |= {} if around.grid_mapping is None else {"grid_mapping": around.grid_mapping}
    # Only the cells' area has a counterpart on the target.
    has_measures = field.horizontal.dims and any([each.pop("cell_measures", None) for each in (attrs, encoding)])  # noqa: C419
    if has_measures and around.has_cell_measure:
        attrs["cell_measures"] = "area: area"
    if all(key in encoding for key in FILL_KEYS) and encoding["_FillValue"] is not None:
        # Both now stand for NaN, and xarray refuses to write two that differ.
        encoding["missing_value"] = encoding["_FillValue"]
    elif np.size(encoding.get("missing_value", 0)) > 1:
        encoding["missing_value"] = encoding["missing_value"][0]
    if _is_stored_as_integers(decoded) and not (keeps_range and _still_fits(decoded, field.recipe)):
        if packing.is_packed(encoding):
            attrs |= {key: _unpacked(attrs[key], encoding) for key in _VALID_KEYS if key in attrs}
        # xarray's mark for booleans would make it read NaN as True.
        attrs.pop("dtype", None)
        encoding = {key: value for key, value in encoding.items() if key not in STORAGE_KEYS}
    return Metadata(_edit(stored.attrs, attrs), _edit(stored.encoding, encoding, _STALE_ENCODING))


def of_copy(
    key: Hashable, stored: Description, dropped: Collection[Hashable], target_axes: Collection[object]
) -> Metadata | None:
    """The changes to a variable that is copied, if any of its attributes would be untrue in the result."""
    attrs, encoding = dict(stored.attrs), dict(stored.encoding)
    if any(name in dropped for name in formula_terms(stored.text("formula_terms")).values()):
        attrs.pop("formula_terms", None)
        encoding.pop("formula_terms", None)
    # CDO takes the levels for the Y axis of a grid that has only columns, and can't read a file that has two.
    if str(attrs.get("axis")) in target_axes and stored.dims == (key,):
        del attrs["axis"]
        if "positive" in attrs or is_axis(key, Axis.LEVEL):
            attrs["axis"] = "Z"
    changes = Metadata(_edit(stored.attrs, attrs), _edit(stored.encoding, encoding))
    return changes if any(edit.removed or edit.changed for edit in changes) else None


def _edit(before: Mapping[Hashable, Any], after: Mapping[Hashable, Any], stale: frozenset = frozenset()) -> Edit:
    changed = {key: value for key, value in after.items() if key not in before or before[key] is not value}
    return Edit(stale.union(before.keys() - after.keys()), changed)


def _is_stored_as_integers(decoded: Description) -> bool:
    return decoded.dtype.kind in "iubf" and np.dtype(decoded.encoding.get("dtype", decoded.dtype)).kind in "iub"


def _still_fits(decoded: Description, recipe: Recipe) -> bool:
    """True if the result can be stored as the same integers as the source was."""
    encoding, method = decoded.encoding, recipe.method
    stored = np.dtype(encoding.get("dtype", decoded.dtype))
    stays_in_range = method.keeps_range if packing.is_packed(encoding) else method.picks
    if not stays_in_range or packing.has_foreign_fill(encoding, stored):
        return False
    fill = next(iter(packing.declared_fills(encoding)), None)
    if fill is None and "_Unsigned" in encoding:
        # xarray writes these numbers as signed ones unless they have a fill value.
        return False
    if fill is None or stored.kind == "b":
        return dispatch.covers_target(recipe)
    # A mean of valid numbers could land on a fill value that lies among them.
    limits = np.iinfo(stored)
    return method.picks or ("_Unsigned" not in encoding and not limits.min + 1 < fill < limits.max)


def _unpacked(limit: Any, encoding: Mapping[Hashable, Any]) -> Any:
    if np.asarray(limit).dtype.kind not in "iu":
        return limit
    return np.asarray(limit) * encoding.get("scale_factor", 1) + encoding.get("add_offset", 0)
