"""The conversion of one group of a file. The labelled layer gives both the output's structure and its values."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from remapgpu.files import slabs
from remapgpu.files.encoding import Encoding
from remapgpu.files.inputs import from_variable, lazy_variable
from remapgpu.files.model import Group, Sinks, Stored
from remapgpu.files.settings import Settings
from remapgpu.labeled.remapper import Remapper

_NO_ROWS = "<no rows>"
_MAKES_GAPS = ("plev", "z", "z_reference", "weights")


def visible_variables(group: Group) -> dict[str, Stored]:
    """Its own variables, and those of its ancestors whose names and axes mean the same here."""
    visible: dict[str, Stored] = {}
    hidden: set[str] = set()
    for each in group.lineage():
        visible |= {k: v for k, v in each.variables.items() if k not in visible and hidden.isdisjoint(v.dims)}
        hidden |= each.dims.keys()
    return visible


class GroupPlan:
    """Raises GridError for a group that has no grid that we know."""

    def __init__(self, group: Group, selected: set[str], settings: Settings) -> None:
        self.group, self._settings = group, settings
        self._sources = visible_variables(group)
        # A variable that has an axis twice is only copied: xarray can't handle one.
        usable = {name: each for name, each in self._sources.items() if len(set(each.dims)) == len(each.dims)}
        self._lazy = {name: lazy_variable(each) for name, each in usable.items()}
        self.dataset = self._dataset(self._lazy)
        self.remapper = self._build_remapper()
        horizontals = self.remapper._horizontals
        self.horizontal_dims = {str(dim) for each in horizontals for dim in each.dims}
        self.grid_variables = {str(name) for each in horizontals for name in each.own_variables}
        on_grid = [
            name
            for name, each in self._sources.items()
            if any(set(on.dims) <= set(each.dims) for on in horizontals) and name not in self.grid_variables
        ]
        wanted = settings.variables
        self._fields = [
            name for name in on_grid if name in selected and (wanted is None or group.spellings(name) & set(wanted))
        ]
        self._copied = [name for name in group.variables if name in selected - {*on_grid, *self.grid_variables}]
        self._learn_structure(on_grid)

    def _dataset(self, variables: Mapping[str, xr.Variable]) -> xr.Dataset:
        # Indexes would be built again for every slab, and nothing here selects by label.
        coordinates = {name: each for name, each in variables.items() if name in each.dims}
        data = {name: each for name, each in variables.items() if name not in coordinates}
        return xr.Dataset(data, xr.Coordinates(coordinates, indexes={}), self.group.attrs)

    def _build_remapper(self) -> Remapper:
        keywords = dict(self._settings.keywords)
        if isinstance(method := keywords.get("method"), Mapping):
            keywords["method"] = {name: each for name, each in method.items() if name in self._lazy}
        return (Remapper.for_points if self._settings.points else Remapper)(self.dataset, **keywords)

    def _learn_structure(self, on_grid: list[str]) -> None:
        """Remap fields that have one more axis, of length 0: that costs nothing, and gives every shape in full."""
        needed = {name: self._needs(name) for name in self._fields}
        probe = {name: each for name, each in self._lazy.items() if name not in on_grid}
        for name in {*self._fields, *(each for names in needed.values() for each in names)} & set(on_grid):
            each = self._sources[name]
            probe[name] = xr.Variable((_NO_ROWS, *each.dims), np.empty((0, *each.shape), each.dtype), each.attrs)
        remapped = self.remapper(self._dataset(probe))
        results: Mapping[Any, xr.Variable] = xr.conventions.encode_dataset_coordinates(remapped)[0]
        self._encodings = {name: self._encoding(name, results[name]) for name in self._fields}
        self.results = {name: self._stored(name, results[name]) for name in self._fields}
        self.added = {
            name: from_variable(each)
            for name, each in results.items()
            if name in self.grid_variables or name not in probe
        }
        self.copied = {name: self._sources[name] for name in self._copied if name in results or name not in probe}
        self._units = list(self._plan_units(needed))

    def _needs(self, name: str) -> frozenset[str]:
        return frozenset()

    def _encoding(self, name: str, result: xr.Variable) -> Encoding:
        gaps = any(self._settings.keywords.get(keyword) is not None for keyword in _MAKES_GAPS)
        return Encoding.of(result, self._sources[name].attrs, gaps, self._settings.significant_digits)

    def _stored(self, name: str, result: xr.Variable) -> Stored:
        source, encoding = self._sources[name], self._encodings[name]
        return Stored(
            *(tuple(map(str, result.dims[1:])), result.shape[1:], encoding.dtype, encoding.attrs),
            filters=source.filters,
            user_type=source.user_type if encoding.dtype == source.dtype else None,
        )

    def _plan_units(self, needed: dict[str, frozenset[str]]) -> Iterable[slabs.Unit]:
        done: set[str] = set()
        for name in self._fields:
            if name in done:
                continue
            names = [name, *(other for other in needed[name] - done - {name} if name in needed.get(other, ()))]
            done.update(names)
            sources, results = ({each: kind[each] for each in names} for kind in (self._sources, self.results))
            inputs = frozenset(names).union(*(needed[each] for each in names))
            unit = slabs.unit(sources, results, inputs, self.horizontal_dims)
            for each in names:
                chunks = slabs.chunk_shape(results[each], unit.block, int(np.prod(self.remapper.shape)))
                self.results[each] = replace(results[each], chunks=chunks)
            if all(each.nbytes for each in results.values()):
                yield unit

    def pieces(self) -> list[slabs.Piece]:
        return list(slabs.pieces(self._units, {str(dim): size for dim, size in self.dataset.sizes.items()}))

    def run(self, piece: slabs.Piece, sinks: Sinks) -> None:
        """Read, remap, encode and write. Each step releases the GIL for most of its time."""
        variables = {name: self._lazy[name] for name in self._lazy if name in self.grid_variables}
        variables = {name: each.isel(piece.cuts, missing_dims="ignore") for name, each in variables.items()}
        for name in piece.inputs - variables.keys():
            source = self._sources[name]
            assert source.read is not None
            variables[name] = xr.Variable(source.dims, source.read(piece.slab(source)), source.attrs)
        results = self.remapper(self._dataset(variables)).variables
        del variables
        for name in piece.outputs:
            sinks[self.group.path, name](piece.slab(self.results[name]), self._encodings[name].raw(results[name]))
