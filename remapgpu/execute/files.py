"""Carry out a Plan from file to file. Each piece is read, remapped, encoded and written by one thread."""

import itertools
import math
import warnings
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial

import numpy as np
import xarray as xr

from remapgpu.engines import choice
from remapgpu.engines.arrays import Array
from remapgpu.execute import pieces, tracks
from remapgpu.execute.large import reading
from remapgpu.execute.pieces import CutTask, Piece, SlabRunner, slab_of
from remapgpu.formats.netcdf.encoding import Encoding
from remapgpu.formats.netcdf.model import Slab, Stored, Write
from remapgpu.plan.model import Output, Plan, Task
from remapgpu.plan.operands import aligned
from remapgpu.runtime.slabs import slab_shape

_SMALLEST_CHUNK, _LARGEST_CHUNK = 64 << 10, 4 << 20


class FileJob:
    """The fields of one group of a file."""

    def __init__(self, plan: Plan, inputs: Mapping[Hashable, Stored], significant_digits: int | None) -> None:
        self._plan, self._inputs, self._read = plan, inputs, partial(pieces.read_stored, inputs)
        # Winds go last: the allocator keeps much of what they use, which would add to the others' peak.
        self._cut_tasks = [self._cut(task) for task in sorted(plan.tasks, key=lambda task: len(task.fields))]
        self._encodings = {name: self._encoding(output, significant_digits) for name, output in plan.outputs.items()}
        lengths = {
            output.name: {} if plan.itinerary else self._slab_lengths(each)
            for each in self._cut_tasks
            for output in each.task.outputs
        }
        self.results = {str(name): self._stored(output, lengths[name]) for name, output in plan.outputs.items()}
        """What the output file must hold for each field."""

    def pieces(self, output_chunks: Mapping[str, tuple[int, ...]] | None = None) -> list[Piece]:
        """Given the chunks of each result, slabs are made of whole ones as far as memory allows."""
        for message in self._plan.warnings:
            # A file's leftovers are a note on its own outcome.
            if message != self._plan.leftovers:
                warnings.warn(message, stacklevel=2)
        if self._plan.itinerary:
            tasks = self._plan.tasks
            return [Piece({}, [tasks], sum(each.nbytes for each in self.results.values()))] if tasks else []
        cut_tasks = [each for each in self._cut_tasks if each.task.result_bytes]
        if output_chunks:
            cut_tasks = [self._cut(each.task, output_chunks) if each.cut_axes() else each for each in cut_tasks]
        return list(pieces.pieces(cut_tasks))

    def run(self, piece: Piece, writer_of: Callable[[str], Write]) -> None:
        """Each step releases the GIL for most of its time."""
        engine = choice.choose(self._plan.backend, nbytes=piece.nbytes)
        if self._plan.itinerary:
            self._follow_track(piece, writer_of)
            return

        def write(task: Task, patch: Slab, arrays: Sequence[Array]) -> None:
            cuts = {**piece.cuts, **dict(zip(self._plan.target.dims, patch, strict=False))}
            for output, array in zip(task.outputs, arrays, strict=True):
                if encoding := self._encodings.get(output.name):
                    values = encoding.raw(aligned(array, task.result_dims, output.dims))
                    writer_of(str(output.name))(slab_of(output, cuts), values)

        if piece.large:
            reading.run(piece, self._inputs, engine, self._plan.min_valid, write)
            return
        runner = SlabRunner(self._read, piece.cuts, engine, self._plan.min_valid)
        for batch in piece.batches:
            for task, arrays in runner.run(batch):
                write(task, (), arrays)

    def _slab_lengths(self, cut: CutTask) -> dict[Hashable, int]:
        """Of what is written at once, on the result's axes that are cut."""
        return cut.lengths | (
            dict(zip(self._plan.target.dims, cut.large.patch_shape, strict=True)) if cut.large else {}
        )

    def _follow_track(self, piece: Piece, writer_of: Callable[[str], Write]) -> None:
        """The results are no larger than the points, so each is written whole."""
        engine = choice.choose(self._plan.backend)
        for task, arrays in tracks.run(self._plan, piece.batches[0], self._read, engine).items():
            for name, array in zip((each.name for each in task.outputs), arrays, strict=True):
                if encoding := self._encodings.get(name):
                    writer_of(str(name))(slab_of(self._plan.outputs[name], {}), encoding.raw(array))

    def _cut(self, task: Task, output_chunks: Mapping[str, tuple[int, ...]] | None = None) -> CutTask:
        """Only axes before the first whole one are cut: any other slab would be scattered through the file."""
        stored = self._inputs[task.fields[0].name]
        leading = itertools.takewhile(task.free_sizes.__contains__, task.dims)
        chunks = zip(stored.dims, stored.chunks, strict=True) if stored.chunks and stored.filters else ()
        steps: dict[Hashable, int] = dict(chunks)
        for output in task.outputs:
            if output_chunks and (lengths := output_chunks.get(str(output.name))):
                for dim, length in zip(output.dims, lengths, strict=True):
                    steps[dim] = math.ceil(steps.get(dim, 1) / length) * length
        cut = pieces.cut(task, list(leading), steps)
        if cut.large and self._plan.itinerary:
            # A track takes each time whole.
            pieces.require_room(cut.nbytes)
        return cut

    def _encoding(self, output: Output, significant_digits: int | None) -> Encoding:
        source_attrs = self._inputs[output.name].attrs
        attrs, encoding = output.metadata.attrs.applied_to(source_attrs), output.metadata.encoding.applied_to({})
        # In a file, a field names its coordinates that aren't axes.
        labels = [str(name) for name, each in self._plan.new_coordinates.items() if each.dims != (name,)]
        if named := [*str(attrs.pop("coordinates", "")).split(), *labels]:
            attrs["coordinates"] = " ".join(named)
        result = xr.Variable("none", np.empty(0, output.dtype), attrs, encoding)
        return Encoding.of(result, source_attrs, output.may_gain_gaps, significant_digits)

    def _stored(self, output: Output, slab_lengths: Mapping[Hashable, int]) -> Stored:
        source, encoding = self._inputs[output.name], self._encodings[output.name]
        map_bytes = math.prod(self._plan.target.target.shape) * encoding.dtype.itemsize
        chunk_size = min(max(map_bytes, _SMALLEST_CHUNK), _LARGEST_CHUNK) // encoding.dtype.itemsize
        return Stored(
            dims=tuple(map(str, output.dims)),
            shape=output.shape,
            dtype=encoding.dtype,
            attrs=encoding.attrs,
            filters=source.filters if output.dims else {},
            chunks=_chunk_shape(output, slab_lengths, chunk_size),
            user_type=source.user_type if encoding.dtype == source.dtype else None,
        )


def _chunk_shape(output: Output, slab_lengths: Mapping[Hashable, int], most_values: int) -> tuple[int, ...]:
    """One map a chunk, which is how most tools read, within limits. Every slab is made of whole chunks."""
    slab = [slab_lengths.get(dim, length) for dim, length in zip(output.dims, output.shape, strict=True)]
    return tuple(
        most if step >= length else max(n for n in range(1, most + 1) if step % n == 0)
        for most, step, length in zip(slab_shape(slab, most_values), slab, output.shape, strict=True)
    )
