"""The variables of a Dataset or a file, as discovery and planning see them.

Decisions rest on what a variable states about itself, and on the values of a few coordinates. Those values can only be
had through `Variables.read`, which notes what was read. So a decision can be reused for any other data that states the
same and has the same values in those few variables, such as the next file of a run.
"""

from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, TypeVar

import numpy as np
import xarray as xr

from remapgpu.discover import conventions
from remapgpu.discover.models.table import Axis, Role
from remapgpu.engines.arrays import to_host
from remapgpu.formats import packing
from remapgpu.formats.units import is_date
from remapgpu.runtime import cache, upstream

Decision = TypeVar("Decision")

LONE = "<the DataArray's values>"
"""The key of a DataArray's own values among its coordinates, whose names it may share."""

_USUAL_FLOATS = frozenset((float, np.float32, np.float64))
# The rest of an encoding says how a file was compressed and where it is, which decides nothing.
_TELLING_ENCODING = frozenset(
    (*packing.STORAGE_KEYS, "bounds", "formula_terms", "cell_measures", "coordinates", "grid_mapping")
)


@dataclass(frozen=True, eq=False)
class Description:
    """What a variable states about itself. It holds none of the values."""

    dims: tuple[Hashable, ...]
    shape: tuple[int, ...]
    dtype: np.dtype
    attrs: Mapping[Hashable, Any]
    encoding: Mapping[Hashable, Any]
    is_chunked: bool = False

    @classmethod
    def of(cls, variable: xr.Variable) -> "Description":
        encoding = {key: value for key, value in variable.encoding.items() if key in _TELLING_ENCODING}
        attrs = dict(variable.attrs)
        # pandas's own types, such as categories, can't have two axes.
        dtype = variable.dtype if isinstance(variable.dtype, np.dtype) else np.dtype(object)
        return cls(variable.dims, variable.shape, dtype, attrs, encoding, upstream.is_chunked(variable))

    @property
    def sizes(self) -> dict[Hashable, int]:
        return dict(zip(self.dims, self.shape, strict=True))

    @property
    def is_numeric(self) -> bool:
        return self.dtype.kind in "fiu"

    @property
    def is_continuous(self) -> bool:
        """True if a mean of its values means anything. Decoding turns flags that have a fill value into floats."""
        is_time = is_date(self.text("units")) or self.text("dtype").startswith("timedelta")
        if is_time or any(key in self.attrs for key in ("flag_values", "flag_masks", "flag_meanings")):
            return False
        if packing.is_packed(self.attrs) or packing.is_packed(self.encoding):
            return self.is_numeric
        return self.dtype.kind == "f" and np.dtype(self.encoding.get("dtype", "f")).kind == "f"

    def text(self, key: str) -> str:
        """An attribute as text, or "" if there is none. xarray may have moved it to the encoding."""
        value = self.attrs.get(key, self.encoding.get(key))
        return "" if value is None else str(value)


class Variables(Mapping[Hashable, Description]):
    def __init__(
        self,
        live: Mapping[Hashable, xr.Variable],
        coordinate_names: Collection[Hashable] = (),
        lone_name: Hashable = None,
    ) -> None:
        self.live = live
        """The variables themselves, which are for the executors alone."""
        self.coordinate_names = frozenset(coordinate_names)
        self._lone_name = lone_name
        self._were_read: dict[Hashable, None] = {}
        self._digests: dict[Hashable, str] = {}

    @classmethod
    def of(cls, data: xr.Dataset | xr.DataArray) -> "Variables":
        if isinstance(data, xr.Dataset):
            return cls(*upstream.parts_of(data))
        if isinstance(data, xr.DataArray):
            return cls({**data.coords.variables, LONE: data.variable}, data.coords.keys(), data.name)
        raise TypeError(
            f"Expected an xarray Dataset or DataArray, not {type(data).__name__}. "
            "For a plain array, use Remapper(...).apply(array)."
        )

    def with_more(self, more: Mapping[Hashable, xr.Variable]) -> "Variables":
        return Variables({**self.live, **more}, self.coordinate_names, self._lone_name)

    def __getitem__(self, name: Hashable) -> Description:
        return self._descriptions[name]

    def __contains__(self, name: object) -> bool:
        return name in self.live

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self.live)

    def __len__(self) -> int:
        return len(self.live)

    @property
    def is_lone(self) -> bool:
        """True if these are a DataArray and its coordinates."""
        return LONE in self.live

    def name_of(self, key: Hashable) -> Hashable:
        """The name by which users know a variable."""
        return self._lone_name if key == LONE and self.is_lone else key

    @cached_property
    def sizes(self) -> dict[Hashable, int]:
        return {dim: size for each in self.values() for dim, size in zip(each.dims, each.shape, strict=True)}

    def has_role(self, key: Hashable, *roles: Role) -> bool:
        """True if the variable's name or standard name gives it one of these roles."""
        by_standard_name = conventions.roles_by_standard_name(self[key].text("standard_name"))
        return not (conventions.roles_by_name(self.name_of(key)) | by_standard_name).isdisjoint(roles)

    def with_role(self, *roles: Role) -> list[Hashable]:
        """The numeric variables that have one of these roles: first those named so, then the others."""
        found = [key for by in self._by_role for role in roles for key in by.get(role, ())]
        return list(dict.fromkeys(found))

    def is_time(self, dim: Hashable) -> bool:
        return conventions.is_axis(dim, Axis.TIME) or (dim in self and self[dim].dtype.kind in "mM")

    def read(self, name: Hashable) -> xr.Variable:
        """A variable with its values, masked and unpacked. Whatever is being decided now depends on them."""
        self._were_read[name] = None
        return packing.decoded(self.live[name])

    def read_numbers(self, name: Hashable) -> np.ndarray:
        return host_values(self.read(name))

    def remembered(self, question: Hashable, decide: Callable[[], Decision]) -> Decision:
        """The result of `decide`, or the one that it gave for the same question on data that is alike."""
        names = cache.shared.find((self._signature, question))
        known = None if names is None else cache.shared.find((self._signature, question, self._digests_of(names)))
        if known is not None:
            return known
        self._were_read = {}
        decision, names = decide(), tuple(self._were_read)
        cache.shared.get((self._signature, question), lambda: names)
        return cache.shared.get((self._signature, question, self._digests_of(names)), lambda: decision)

    @cached_property
    def _descriptions(self) -> dict[Hashable, Description]:
        return {name: Description.of(variable) for name, variable in self.live.items()}

    @cached_property
    def _by_role(self) -> tuple[dict[Role, list[Hashable]], dict[Role, list[Hashable]]]:
        by_name: dict[Role, list[Hashable]] = {}
        by_standard_name: dict[Role, list[Hashable]] = {}
        for key, each in self.items():
            if each.is_numeric:
                for role in conventions.roles_by_name(key):
                    by_name.setdefault(role, []).append(key)
                for role in conventions.roles_by_standard_name(each.text("standard_name")):
                    by_standard_name.setdefault(role, []).append(key)
        return by_name, by_standard_name

    @cached_property
    def _signature(self) -> object:
        """One object for all data that states the same. This runs on every call, so it builds no descriptions."""
        stated: list[object] = [self.coordinate_names, self._lone_name]
        for name, variable in self.live.items():
            dims, array, attrs, encoding = upstream.stated_parts(variable)
            stated += name, dims, array.shape, array.dtype, type(array)
            if attrs:
                stated += attrs
                stated += [value if type(value) is str else _comparable(value) for value in attrs.values()]
            stated.append(None)
            if encoding:
                for key in _TELLING_ENCODING.intersection(encoding):
                    stated += key, _comparable(encoding[key])
        return _interned(tuple(stated))

    def _digests_of(self, names: tuple[Hashable, ...]) -> tuple[Hashable, ...]:
        for name in names:
            if name not in self._digests:
                variable = self.live[name]
                # The name of a Dask array is a digest of how it is computed.
                values = variable.data.name if upstream.is_chunked(variable) else host_values(variable)
                self._digests[name] = cache.token(values)
        return tuple((name, self._digests[name]) for name in names)


def host_values(variable: xr.Variable) -> np.ndarray:
    """A variable's values, from a file, a Dask graph or a GPU if need be. The variable is left as it was."""
    if (array := upstream.numpy_values(variable)) is not None:
        return array
    return to_host((variable if upstream.is_loaded(variable) else variable.compute()).data)


def _comparable(value: object) -> Hashable:
    """An attribute's value in a form that can be hashed, and in which NaN equals NaN."""
    if (kind := type(value)) in _USUAL_FLOATS:
        return kind, value if value == value else None
    if isinstance(value, np.dtype):
        return value
    if isinstance(value, np.generic | np.ndarray) and value.dtype != object:
        return value.dtype, value.tobytes()
    return repr(value)


@lru_cache(maxsize=64)
def _interned(signature: tuple[object, ...]) -> object:
    """A stand-in that is quick to hash and to compare, which a long tuple isn't."""
    return object()
