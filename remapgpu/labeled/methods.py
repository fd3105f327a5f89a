"""Which method each variable gets."""

from collections.abc import Hashable, Mapping

import numpy as np
import xarray as xr

from remapgpu.errors import RemapError
from remapgpu.formats.packing import is_packed
from remapgpu.labeled.options import check_choice
from remapgpu.weights import methods
from remapgpu.weights.recipe import Recipe

Method = str | Mapping[Hashable, str]


def check(method: Method, names: set[Hashable] | None = None) -> None:
    """`names` are the variables that a dict may name: a misspelt one would quietly get another method."""
    for each in method.values() if isinstance(method, Mapping) else [method]:
        check_choice("method", each, ("auto", *methods.METHODS))
    if isinstance(method, Mapping) and names is not None and (unknown := method.keys() - names):
        raise RemapError(
            f"method names {', '.join(sorted(map(repr, unknown)))}, which the data doesn't hold. "
            "Use the names of its variables."
        )


def is_continuous(variable: xr.Variable) -> bool:
    """Whether a mean of its values means anything. Decoding turns flags with a fill value into floats."""
    if is_packed(variable.attrs) or is_packed(variable.encoding):
        return variable.dtype.kind in "iuf"
    return variable.dtype.kind == "f" and np.dtype(variable.encoding.get("dtype", "f")).kind == "f"


def requested(method: Method, name: Hashable, continuous: bool, alone: bool) -> str:
    """One method for a whole Dataset leaves its flags alone. Naming a variable, or passing it alone, doesn't."""
    if isinstance(method, Mapping):
        return method.get(name, "auto")
    return method if continuous or alone else "auto"


def recipe(source, target, name: str, continuous: bool) -> Recipe:
    if name == "auto" and continuous:
        method = methods.automatic(source, target)
    else:
        method = methods.named("nearest" if name == "auto" else name, source)
    method.check(source, target)
    return Recipe(source, target, method)
