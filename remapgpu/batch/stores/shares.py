"""One input's share of a store: where its values go, and what is done to them on the way."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from remapgpu.batch.outputs import FilePlan
from remapgpu.batch.stores import joining, recoding, times
from remapgpu.batch.stores.contents import Contents, GroupFields, path_of, variables_of
from remapgpu.errors import RemapError
from remapgpu.execute.pieces import Piece
from remapgpu.formats.netcdf.model import Sinks, Slab, Stored, Write
from remapgpu.formats.zarr.draft import Draft
from remapgpu.formats.zarr.inputs import open_file_or_store


@dataclass(frozen=True, eq=False)
class Share:
    """This travels to the worker of a cluster."""

    draft: Draft
    name: str
    contents: Contents
    made_from: str
    """The input's record when it was checked against the others."""
    start: int
    time_axes: Mapping[str, int]
    date_units: Mapping[str, str]
    has_constants: bool
    """True for the one share that writes the variables without time."""

    def write(
        self,
        plan: FilePlan,
        made_from: str,
        significant_digits: int | None,
        run_all: Callable[[list[tuple[GroupFields, Piece]], Sinks], None],
    ) -> None:
        if made_from != self.made_from:
            raise RemapError("The input has changed since it was checked against the others. Run again.")
        left_out = {path for path in self.draft.arrays if not self._writes(path)}
        work: list[tuple[GroupFields, Piece]] = []
        sinks: Sinks = {}
        for fields in (GroupFields(each, significant_digits, left_out) for each in plan.plans):
            paths = {name: path_of(fields.group, name) for name in fields.job.results}
            sinks |= {(fields.group.path, name): self._sink(path) for name, path in paths.items()}
            chunks = {name: self.draft.arrays[path].chunks for name, path in paths.items()}
            work += [(fields, piece) for piece in fields.job.pieces(chunks)]
        run_all(work, sinks)
        for path, variable in variables_of(plan.groups).items():
            if self._writes(path):
                variable.copy_to(self._sink(path))
        self.draft.mark_done(self.name)

    def carry_over(self, store: Path) -> None:
        """The share of a store that is being extended. Chunks that stay as they are aren't even read."""
        with open_file_or_store(store) as opened:
            for path, variable in variables_of(opened.groups).items():
                is_in_place = self.start == 0 or path not in self.time_axes
                has_same_chunks = (variable.chunks or ()) == self.draft.arrays[path].chunks
                if is_in_place and has_same_chunks and not self._is_recoded(path, variable):
                    self.draft.adopt(store, path)
                else:
                    variable.copy_to(self._sink(path))
        self.draft.mark_done(self.name)

    def _writes(self, path: str) -> bool:
        return self.has_constants or path in self.time_axes

    def _is_recoded(self, path: str, variable: Stored) -> bool:
        if path in self.date_units:
            return True
        return variable.dtype.kind in "iuf" and recoding.coding(variable) != recoding.coding(self.draft.arrays[path])

    def _sink(self, path: str) -> Write:
        return partial(self._write_slab, path, self._is_recoded(path, self.contents.outline.variables[path]))

    def _write_slab(self, path: str, is_recoded: bool, slab: Slab, values: np.ndarray) -> None:
        if is_recoded:
            values = recoding.decoded(values, self.contents.outline.variables[path].attrs)
        if path in self.date_units:
            units, calendar = joining.units_of(self.contents, path), joining.calendar_of(self.contents, path)
            values = times.converted(values, units, self.date_units[path], calendar)
        if (axis := self.time_axes.get(path)) is not None:
            moved = slice(slab[axis].start + self.start, slab[axis].stop + self.start)
            slab = (*slab[:axis], moved, *slab[axis + 1 :])
        self.draft.write(self.name, path, slab, np.asarray(values))
