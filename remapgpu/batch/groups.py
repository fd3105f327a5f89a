"""The conversion of one group of a file. The labelled layer gives both the output's structure and its values."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, cast

import numpy as np
import xarray as xr

from remapgpu.batch import slabs
from remapgpu.batch.settings import Settings
from remapgpu.errors import GridError, RemapError
from remapgpu.formats.netcdf.encoding import Encoding
from remapgpu.formats.netcdf.inputs import from_variable, lazy_variable
from remapgpu.formats.netcdf.model import Group, Sinks, Stored
from remapgpu.labeled.coordinates import Variables, on_sphere
from remapgpu.labeled.datasets import assembled
from remapgpu.labeled.needs import needs
from remapgpu.remapper import Remapper

# Named as a time, so that nothing takes it for a level.
_NO_TIMES = "<no times>"
_FROM_THE_FILE = {"from_the_file": True}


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

    results: dict[str, Stored]
    """The fields that will be written."""
    added: dict[str, Stored]
    """What describes the target."""
    copied: dict[str, Stored]

    def __init__(self, group: Group, settings: Settings) -> None:
        self.group, self._settings = group, settings
        self._sources = visible_variables(group)
        # A variable that has an axis twice is only copied: xarray can't handle one.
        usable = {name: each for name, each in self._sources.items() if len(set(each.dims)) == len(each.dims)}
        self._lazy = {name: lazy_variable(each, _FROM_THE_FILE) for name, each in usable.items()}
        self._coordinates = {name for each in usable.values() for name in (*each.dims, *_coordinates_of(each))}
        self.remapper = self._build_remapper()
        self.horizontals = self.remapper.horizontals
        self.horizontal_dims = {str(dim) for each in self.horizontals for dim in each.dims}
        self.grid_variables = {str(name) for each in self.horizontals for name in each.own_variables}
        self._on_grid = {
            name
            for name, each in self._sources.items()
            if any(set(on.dims) <= set(each.dims) for on in self.horizontals) and name not in self.grid_variables
        }
        selected = self._selection()
        self.needs = needs(cast(Variables, self._lazy), self.remapper.options, self._lazy.keys() & selected)
        self._learn_structure(selected)
        self._units = list(self._plan_units())

    def _dataset(self, variables: Mapping[str, xr.Variable]) -> xr.Dataset:
        # Indexes would be built again for every slab, and nothing here selects by label.
        return assembled(dict(variables), self._coordinates & variables.keys(), {}, self.group.attrs)

    def _build_remapper(self) -> Remapper:
        keywords = dict(self._settings.keywords)
        if isinstance(method := keywords.get("method"), Mapping):
            keywords["method"] = {name: each for name, each in method.items() if name in self._lazy}
        make = Remapper.for_points if self._settings.points else Remapper
        try:
            return make(self._dataset(self._lazy), **keywords)
        except GridError:
            # Excluded coordinates still give the columns' order, unless they fit no grid and one has been named.
            placing = {str(name) for pair in on_sphere(cast(Variables, self._lazy)) for name in pair}
            if "source" not in keywords or placing.isdisjoint(self._settings.exclude):
                raise
        for name in placing.intersection(self._settings.exclude):
            del self._lazy[name], self._sources[name]
        return make(self._dataset(self._lazy), **keywords)

    def _selection(self) -> list[str]:
        """Naming fields leaves out other fields, but not their coordinates, nor anything that is off the grid."""
        names = [name for name in self._settings.kept(self.group) if name not in self.grid_variables]
        if (wanted := self._settings.variables) is None:
            return names
        chosen = {name for name in names if not self.group.spellings(name).isdisjoint(wanted)}
        chosen |= {other for name in chosen for other in _coordinates_of(self._sources[name])}
        return [name for name in names if name in chosen or name not in self._on_grid]

    def _inputs(self, names: Iterable[str]) -> frozenset[str]:
        return frozenset(str(each) for name in names for each in (name, *self.needs[name].variables))

    def _learn_structure(self, selected: list[str]) -> None:
        """Remap fields that have one more axis, of length 0: that costs nothing, and gives every shape in full."""
        if twice := self._on_grid.intersection(selected) - self._lazy.keys():
            raise RemapError(f"{twice.pop()!r} has an axis twice, so it can't be remapped. Exclude it.")
        wanted = self._inputs(name for name in selected if name in self._lazy) | self.grid_variables
        probe = {k: _empty(v) if k in self._on_grid else v for k, v in self._lazy.items() if k in wanted}
        remapped = self.remapper(self._dataset(probe))
        results: Mapping[Any, xr.Variable] = remapped.variables
        fields = {name for name, each in results.items() if _NO_TIMES in each.dims}
        # A name alone wouldn't tell the source's lat or plev from the target's.
        through = {name for name, each in results.items() if _FROM_THE_FILE.keys() <= each.encoding.keys()}
        through |= set(selected) - probe.keys()
        self.added = {k: from_variable(v) for k, v in results.items() if k not in fields and k not in through}
        self.copied = {name: self._sources[name] for name in selected if name in through}
        labels = [name for name in self.added if name in remapped.coords and name not in remapped.dims]
        absent = self.group.variables.keys() - fields.intersection(selected) - self.copied.keys()
        self._encodings = {
            name: self._encoding(name, results[name], absent, labels) for name in selected if name in fields
        }
        self.results = {name: self._stored(name, results[name]) for name in self._encodings}

    def _encoding(self, name: str, result: xr.Variable, absent: set[str], labels: list[str]) -> Encoding:
        result = result.copy(deep=False)
        named = [each for each in _coordinates_of(result) if each not in absent] + labels
        result.attrs.pop("coordinates", None)
        result.attrs |= {"coordinates": " ".join(named)} if named else {}
        may_be_uncovered = self.remapper.source.may_leave_gaps
        may_gain_gaps = "remap_vertical_method" in result.attrs or may_be_uncovered
        return Encoding.of(result, self._sources[name].attrs, may_gain_gaps, self._settings.significant_digits)

    def _stored(self, name: str, result: xr.Variable) -> Stored:
        source, encoding = self._sources[name], self._encodings[name]
        return Stored(
            *(tuple(map(str, result.dims[1:])), result.shape[1:], encoding.dtype, encoding.attrs),
            filters=source.filters,
            user_type=source.user_type if encoding.dtype == source.dtype else None,
        )

    def _plan_units(self) -> Iterator[slabs.Unit]:
        # Winds last: the allocator keeps much of what they use, which would add to the others' peak.
        for together in sorted(dict.fromkeys(self.needs[name].vector or (name,) for name in self.results), key=len):
            names = [str(name) for name in together if name in self.results]
            sources = {str(name): self._sources[str(name)] for name in together}
            results = {name: self.results[name] for name in names}
            columns = {str(dim) for name in names for dim in self.needs[name].whole_dims}
            unit = slabs.unit(sources, results, self._inputs(names), self.horizontal_dims | columns, bool(columns))
            for name, result in results.items():
                chunks = slabs.chunk_shape(result, unit.block, math.prod(self.remapper.shape))
                self.results[name] = replace(result, chunks=chunks)
            if all(each.nbytes for each in results.values()):
                yield unit

    def pieces(self) -> list[slabs.Piece]:
        sizes = {dim: size for each in self._lazy.values() for dim, size in each.sizes.items()}
        return list(slabs.pieces(self._units, sizes))

    def run(self, piece: slabs.Piece, sinks: Sinks) -> None:
        """Read, remap, encode and write. Each step releases the GIL for most of its time."""
        results = self.remapper(self._dataset(dict(self._read(piece)))).variables
        for name in piece.outputs:
            sinks[self.group.path, name](piece.slab(self.results[name]), self._encodings[name].raw(results[name]))

    def _read(self, piece: slabs.Piece) -> Iterator[tuple[str, xr.Variable]]:
        """In the file's order, which settles what is taken where several variables would do."""
        for name, lazy in self._lazy.items():
            source = self._sources[name]
            if name in piece.streamed:
                yield name, lazy_variable(source, {}, piece.slab(source))
            elif name in piece.inputs and name in self._on_grid:
                assert source.read is not None
                yield name, xr.Variable(source.dims, source.read(piece.slab(source)), source.attrs)
            elif name in piece.inputs or name in self.grid_variables:
                yield name, lazy.isel(piece.cuts, missing_dims="ignore")


def _coordinates_of(variable: Stored | xr.Variable) -> list[str]:
    return str(variable.attrs.get("coordinates", "")).split()


def _empty(variable: xr.Variable) -> xr.Variable:
    values = np.empty((0, *variable.shape), variable.dtype)
    return xr.Variable((_NO_TIMES, *variable.dims), values, variable.attrs)
