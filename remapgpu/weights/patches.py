"""Parts of a set of weights, for fields that are too large to hold whole.

A patch is some targets that follow each other, with the runs of source columns that they need. A strip is one run of
the source's columns, with what it adds to each zonal or global mean. Both are recipes, so the engines take them as they
take any other. Both are cut from the whole weights, so every method has them, and their numbers are the whole's own.
"""

import math
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from remapgpu.grids.protocols import Source, Target, typical_spacing
from remapgpu.runtime import cache
from remapgpu.runtime.runs import Runs
from remapgpu.weights import bands
from remapgpu.weights.model import ABSENT, Fallback, Operation, Reconstruction, Weights
from remapgpu.weights.recipe import Recipe, is_in_compact_order

# Reading a few columns that aren't needed takes less time than starting another run.
_WIDEST_GAP = 8
_ON_THE_EQUATOR = np.array([1.0, 0.0, 0.0])


@dataclass(frozen=True, eq=False)
class SomeColumns:
    """Some runs of a source's columns, put end to end."""

    whole: Source
    runs: Runs
    n_added: int = 0
    """Columns that follow the runs. No weight applies to them, but they count towards the range of a row."""
    covers_globe = False
    may_leave_gaps = True

    @property
    def name(self) -> str:
        return self.whole.name

    @cached_property
    def size(self) -> int:
        return self.runs.size + self.n_added

    @cached_property
    def token(self) -> str:
        return cache.token(self.whole.token, self.runs.firsts, self.runs.lengths, self.n_added)

    @property
    def on_sphere(self) -> bool:
        return self.whole.on_sphere

    @property
    def holds_means(self) -> bool:
        return self.whole.holds_means

    @property
    def spacing(self) -> float:
        return typical_spacing(self.whole)

    def coordinates(self) -> tuple[np.ndarray, np.ndarray]:
        north, east = self.whole.coordinates()
        return self._own(north, 0.0), self._own(east, 0.0)

    def positions(self) -> np.ndarray:
        return self._own(shared_positions(self.whole), _ON_THE_EQUATOR)

    def areas(self) -> np.ndarray | None:
        return None if (areas := self.whole.areas()) is None else self._own(areas, 0.0)

    def _own(self, values: np.ndarray, for_added: np.ndarray | float) -> np.ndarray:
        return np.concatenate([values[self.runs.indices()], np.full((self.n_added, *values.shape[1:]), for_added)])


def shared_positions(source: Source) -> np.ndarray:
    """Those of the whole source, computed once for all its patches."""
    return cache.shared.get(("positions", source.token), source.positions)


@dataclass(frozen=True, eq=False)
class SomeTargets:
    """A slab of a target, whose places follow each other in C order."""

    whole: Target
    slab: tuple[slice, ...]

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return tuple(each.stop - each.start for each in self.slab)

    @property
    def span(self) -> slice:
        """Its place among all the targets."""
        first = sum(each.start * math.prod(self.whole.shape[n + 1 :]) for n, each in enumerate(self.slab))
        return slice(first, first + math.prod(self.shape))

    @cached_property
    def token(self) -> str:
        return cache.token(self.whole.token, self.slab)

    @property
    def has_cells(self) -> bool:
        return self.whole.has_cells

    @property
    def on_sphere(self) -> bool:
        return self.whole.on_sphere

    @property
    def spacing(self) -> float:
        return self.whole.spacing

    def coordinates(self) -> tuple[np.ndarray, np.ndarray]:
        whole = cache.shared.get(("coordinates", self.whole.token), self.whole.coordinates)
        north, east = (np.broadcast_to(each, self.whole.shape)[self.slab] for each in whole)
        return north, east

    def positions(self) -> np.ndarray:
        return self.whole.positions()[self.span]

    def areas(self) -> np.ndarray | None:
        return None if (areas := self.whole.areas()) is None else areas[self.slab]


@dataclass(frozen=True, eq=False)
class Patch(Recipe):
    source: SomeColumns
    target: SomeTargets
    _: KW_ONLY
    whole: Recipe
    precision: np.dtype
    """That of the whole weights which it is cut from. They serve for any lower precision too."""

    @classmethod
    def of(
        cls, whole: Recipe, slab: tuple[slice, ...], precision: np.dtype, also: np.ndarray, n_added: int = 0
    ) -> "Patch":
        """`also` has columns that the patch is to hold, though its weights may not need them."""
        target = SomeTargets(whole.target, slab)

        def find_runs() -> Runs:
            is_needed = np.zeros(whole.n_source + 1, bool)
            is_needed[_source_columns(_of_targets(whole, precision, target.span))] = is_needed[also] = True
            # ABSENT has marked the extra entry. The engines want a column even where no target has a source.
            is_needed[0] |= not is_needed[:-1].any()
            return Runs.covering(np.flatnonzero(is_needed[:-1]), _WIDEST_GAP)

        runs = cache.shared.get(("runs", whole.token, target.token, cache.token(also)), find_runs)
        source = SomeColumns(whole.source, runs, n_added)
        return cls(source, target, whole.method, whole.absent_is_zero, whole=whole, precision=precision)

    def build(self, dtype: np.dtype) -> Weights:
        weights = _of_targets(self.whole, max(self.precision, dtype), self.target.span)
        places = np.empty(self.whole.n_source + 1, np.int32)
        places[self.source.runs.indices()], places[ABSENT] = np.arange(self.source.runs.size), ABSENT
        return replace(
            _with_source_columns(weights, places[_source_columns(weights)]),
            n_source=self.n_source,
            target_shape=(1, self.n_target) if is_in_compact_order(self.whole.target) else self.target.shape,
            values=weights.values.astype(dtype, copy=False),
        )


@dataclass(frozen=True, eq=False)
class Strip(Recipe):
    """With `min_valid=0`, its result is the mean over the part of each target that lies in the strip."""

    source: SomeColumns
    _: KW_ONLY
    whole: Recipe

    @classmethod
    def of(cls, whole: Recipe, span: slice) -> "Strip":
        source = SomeColumns(whole.source, Runs.of_span(span))
        return cls(source, whole.target, whole.method, whole.absent_is_zero, whole=whole)

    def build(self, dtype: np.dtype) -> Weights:
        return Weights.from_matrix(self._matrix().astype(dtype), self.target.shape, Operation.CLIPPED_SUM)

    def shares(self) -> np.ndarray:
        """How much of each target lies in the strip."""
        return cache.shared.get(("shares", self.token), lambda: self._matrix().sum(axis=1))

    def _matrix(self) -> Any:
        return _by_column(self.whole)[0][:, self.source.runs.spans()[0]].tocsr()


def shares_of_zeros(recipe: Recipe) -> np.ndarray:
    """How much of each target has no source, and counts as zero and not as missing."""
    return _by_column(recipe)[1]


def _by_column(recipe: Recipe) -> tuple[Any, np.ndarray]:
    def build() -> tuple[Any, np.ndarray]:
        weights = recipe.build(np.dtype("f8"))
        matrix = weights.to_matrix()
        return matrix.tocsc(), bands.uncovered_shares(weights, matrix.sum(axis=1))[1]

    return cache.shared.get(("by column", recipe.token), build)


def _of_targets(recipe: Recipe, dtype: np.dtype, span: slice) -> Weights:
    """The weights of some targets, with the source's columns numbered as they were."""

    def build() -> tuple[Weights, np.ndarray]:
        weights = recipe.build(dtype)
        return replace(weights, whole_pattern=weights.pattern()), weights.value_starts()

    weights, value_starts = cache.shared.get(("whole", recipe.token, dtype), build)
    used, stencil = np.unique(weights.stencil[span], return_inverse=True)
    stencils = Runs(weights.starts[used], weights.starts[used + 1] - weights.starts[used])
    columns, reconstruction = weights.columns[stencils.indices()], None
    if weights.reconstruction is not None and columns.max() != ABSENT:
        reconstruction, columns = _of_overlaps(weights.reconstruction, columns)
    return replace(
        weights,
        stencil=stencil.astype(np.int32),
        starts=stencils.starts(),
        columns=columns,
        values=weights.values[value_starts[span.start] : value_starts[span.stop]],
        fallback=weights.fallback and Fallback(weights.fallback.places[span], weights.fallback.values[span]),
        reconstruction=reconstruction,
    )


def _of_overlaps(whole: Reconstruction, overlaps: np.ndarray) -> tuple[Reconstruction, np.ndarray]:
    """The quadratics that some overlaps belong to, and the new numbers of those overlaps.

    A quadratic keeps all its overlaps and probes, so that it is limited just as it is in the whole.
    """
    used = np.unique(whole.quadratics[overlaps[overlaps != ABSENT]])
    firsts = np.searchsorted(whole.quadratics, used)
    own = Runs(firsts, np.searchsorted(whole.quadratics, used, side="right") - firsts)
    probes = Runs(whole.probes[used, 0], np.diff(whole.probes[used]).ravel())
    rows = np.union1d(own.indices(), probes.indices())
    first_probes = np.searchsorted(rows, probes.firsts)
    stencils, elements = whole.stencils[used], whole.elements
    if elements is not None:
        size = elements.shares.shape[1]
        kept = np.unique(stencils[stencils != ABSENT] // size)
        renumbered = np.searchsorted(kept, stencils // size) * size + stencils % size
        stencils = np.where(stencils == ABSENT, ABSENT, renumbered).astype(np.int32)
        elements = elements._replace(
            nodes=elements.nodes[kept], matrices=elements.matrices[kept], shares=elements.shares[kept]
        )
    part = Reconstruction(
        stencils=stencils,
        quadratics=np.repeat(np.arange(len(used), dtype=np.int32), own.lengths),
        responses=whole.responses[rows],
        probes=np.stack([first_probes, first_probes + probes.lengths], axis=-1).astype(whole.probes.dtype),
        elements=elements,
    )
    return part, np.where(overlaps == ABSENT, ABSENT, np.searchsorted(rows, overlaps)).astype(np.int32)


def _source_columns(weights: Weights) -> np.ndarray:
    """The array in which the weights name the source's columns."""
    if (reconstruction := weights.reconstruction) is None:
        return weights.columns
    return reconstruction.stencils if reconstruction.elements is None else reconstruction.elements.nodes


def _with_source_columns(weights: Weights, columns: np.ndarray) -> Weights:
    if (reconstruction := weights.reconstruction) is None:
        return replace(weights, columns=columns)
    if reconstruction.elements is None:
        return replace(weights, reconstruction=reconstruction._replace(stencils=columns))
    elements = reconstruction.elements._replace(nodes=columns)
    return replace(weights, reconstruction=reconstruction._replace(elements=elements))
