"""Cut a group's fields into pieces of work that fit in memory, and small ones together so that they share vectors."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from remapgpu.formats.netcdf.model import Slab, Stored
from remapgpu.labeled.values import SLAB_BYTES
from remapgpu.runtime.slabs import slab_shape

# Input and output together. Below glibc's 32 MB, freed memory is reused and costs no page faults.
_USUAL_BYTES = 32 << 20
_MOST_BYTES = 256 << 20
_ROWS_A_VECTOR = 16
_SMALLEST_CHUNK, _LARGEST_CHUNK = 64 << 10, 4 << 20


@dataclass(frozen=True)
class Unit:
    """Fields that are remapped together, such as a pair of winds."""

    outputs: tuple[str, ...]
    inputs: frozenset[str]
    block: dict[str, int]
    """The length of a slab on each axis that may be cut."""
    nbytes: int
    """Of one slab's input and output."""
    streamed_bytes: int
    """Of the input, if it goes to new levels. Many fields share the search, so each is read only in its turn."""


@dataclass(frozen=True)
class Piece:
    outputs: tuple[str, ...]
    inputs: frozenset[str]
    streamed: frozenset[str]
    cuts: dict[str, slice]
    nbytes: int

    def slab(self, variable: Stored) -> Slab:
        axes = zip(variable.dims, variable.shape, strict=True)
        return tuple(self.cuts.get(dim, slice(0, length)) for dim, length in axes)


def unit(
    sources: Mapping[str, Stored],
    results: Mapping[str, Stored],
    inputs: frozenset[str],
    whole: set[str],
    searches: bool,
) -> Unit:
    """Only axes before the first of `whole` are cut: any other slab would be scattered through the file."""
    first = next(iter(sources.values()))
    free = list(itertools.takewhile(lambda dim: dim not in whole, first.dims))
    shape = first.shape[: len(free)]
    row_bytes = max(sum(each.nbytes for each in (*sources.values(), *results.values())) // max(math.prod(shape), 1), 1)
    # A wind pair is remapped as three Cartesian components, which take memory and vector lanes of their own.
    spread = 3 if len(sources) == 2 else 1
    rows = max(_USUAL_BYTES // row_bytes, min(_ROWS_A_VECTOR // spread, _MOST_BYTES // 2 // row_bytes))
    block = slab_shape(shape, rows)
    if first.chunks and first.filters:
        # A chunk that two slabs share is decoded twice.
        aligned = [min(max(b // c, 1) * c, length) for b, c, length in zip(block, first.chunks, shape, strict=False)]
        fitting = slab_shape(aligned, _MOST_BYTES // spread // row_bytes)
        block = aligned if fitting == aligned else fitting
    block = [max(length, 1) for length in block]
    read = sum(each.nbytes for each in sources.values()) * math.prod(block) // max(math.prod(shape), 1)
    # The labelled layer would cut a larger one, and it would be read again for each part.
    streamed = read if searches and read <= SLAB_BYTES else 0
    return Unit(tuple(results), inputs, dict(zip(free, block, strict=True)), row_bytes * math.prod(block), streamed)


def pieces(units: Sequence[Unit], sizes: Mapping[Any, int]) -> Iterator[Piece]:
    by_cut: dict[tuple[tuple[str, int], ...], list[Unit]] = {}
    for each in units:
        by_cut.setdefault(tuple(item for item in each.block.items() if item[1] < sizes[item[0]]), []).append(each)
    for block, alike in by_cut.items():
        packs = list(_packs(alike))
        for starts in itertools.product(*(range(0, sizes[dim], step) for dim, step in block)):
            cuts = {dim: slice(at, min(at + step, sizes[dim])) for (dim, step), at in zip(block, starts, strict=True)}
            for pack in packs:
                outputs = tuple(name for each in pack for name in each.outputs)
                inputs = frozenset().union(*(each.inputs for each in pack))
                streamed = {name for each in pack if each.streamed_bytes for name in each.outputs}
                # One that others rest on, such as a pressure, would be read for each of them.
                streamed -= {name for each in pack for name in each.inputs.difference(each.outputs)}
                yield Piece(outputs, inputs, frozenset(streamed), cuts, sum(each.nbytes for each in pack))


def _packs(units: Sequence[Unit]) -> Iterator[list[Unit]]:
    pack: list[Unit] = []
    held = total = 0
    for each in sorted(units, key=lambda each: not each.streamed_bytes):
        held, total = held + each.nbytes - each.streamed_bytes, total + each.nbytes
        # Streaming is serial, so even it has a limit.
        if pack and (held > (_MOST_BYTES // 2 if each.streamed_bytes else _USUAL_BYTES) or total > 2 * _MOST_BYTES):
            yield pack
            pack, held, total = [], each.nbytes - each.streamed_bytes, each.nbytes
        pack.append(each)
    yield pack


def chunk_shape(result: Stored, block: Mapping[str, int], n_targets: int) -> tuple[int, ...]:
    """One map a chunk, which is how most tools read, within limits. Every slab is made of whole chunks."""
    size = result.dtype.itemsize
    slab = [block.get(dim, length) for dim, length in zip(result.dims, result.shape, strict=True)]
    chunk = slab_shape(slab, min(max(n_targets * size, _SMALLEST_CHUNK), _LARGEST_CHUNK) // size)
    return tuple(
        most if step >= length else max(n for n in range(1, most + 1) if step % n == 0)
        for most, step, length in zip(chunk, slab, result.shape, strict=True)
    )
