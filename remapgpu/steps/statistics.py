"""Tell a flow from a statistic of one, such as its maximum, that has kept the names U and V.

East and north turn through a full circle round a pole. So the zonal means of a true flow's components go to zero
there, and those of a maximum, a minimum, a quantile or a spread don't. Turning such a pair would tear it at the poles.

For each level and time, the values on the columns nearest each pole are fitted by least squares with a smooth flow plus
a constant in each component. The flow's Cartesian components are quadratics, and it has cubic terms of pure rotation
and divergence too. The pair is a statistic if the constants are a fair part of the values and stand clear of what the
fit leaves over. On a coarse grid the fit is poor, so it is also enough that the northward values lean one way round
both poles, which no flow that keeps its mass can do. Squares give themselves away by never changing sign.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from remapgpu.engines import ops
from remapgpu.engines.arrays import Array, is_on_device, module_of
from remapgpu.grids import sphere
from remapgpu.grids.protocols import Source, typical_spacing
from remapgpu.runtime.jit import helper

COLUMNS = 48
"""In the sample round each pole."""
TERMS = 16
"""Those of the fit."""
# The ratio of variances that the constants must reach. Real winds on ne4pg2 and ne8np4 gave at most 3.9, white noise
# passes it once in 2,000 rows, and maxima and minima of real winds over three times gave at least 7.3.
_LEAST_VARIANCE_RATIO = 5.0
# As a share of the root mean square. Constants that are smaller do less harm turned than the flow beside them unturned.
_LEAST_CONSTANT = 0.08
# Where the northward values don't lean. Waves that a coarse grid aliases gave smooth flows constants of up to 0.12.
_LARGE_CONSTANT = 0.25
# The mean northward value over its root mean square. Those winds gave at most 0.3, and their extremes and quantiles
# over levels at least 0.63.
_LEAST_LEAN = 0.55
# A mean of squares less a squared mean can be a little below zero.
_ROUNDING_OF_VARIANCES = 0.01


class PolarSample(NamedTuple):
    """For each pole that the source surrounds, if any."""

    columns: Array
    """(pole, column)."""
    projections: Array
    """(pole, term, value), for the east values and then the north ones. The first rows are an orthonormal basis of
    the fit, with the constants last. Two more give the constants themselves."""

    @classmethod
    def of(cls, source: Source, lat: np.ndarray, lon: np.ndarray) -> "PolarSample":
        """`lon` is the meridian by which each column measures east."""
        spacing = typical_spacing(source)
        samples = {sign: _round_pole(sign * lat, lon, spacing) for sign in (1, -1)}
        columns = {sign: each for sign, each in samples.items() if each is not None}
        projections = [_projections(lat[each], lon[each], sign) for sign, each in columns.items()]
        return cls(
            columns=np.array(list(columns.values()), np.int64).reshape(-1, COLUMNS),
            projections=np.array(projections).reshape(-1, TERMS + 2, 2 * COLUMNS),
        )


def near_poles(source: Source, positions: np.ndarray) -> np.ndarray:
    """Columns among which the whole `PolarSample` lies."""
    return np.flatnonzero(np.abs(positions[:, 2]) > math.sin(math.radians(_rim(typical_spacing(source)))) - 1e-12)


def _rim(spacing: float) -> float:
    """The latitude beyond which columns may be in the sample."""
    return max(90 - 16 * spacing, 30)


class Summary(NamedTuple):
    """Of a row's values round the poles, or of each row's. A pole with a gap in its sample counts as all zeros."""

    squares: Any
    """The sum of the squares of all the values. The next two are the parts of it that the fit explains."""
    by_fit: Any
    by_constants: Any
    constants: Any
    """The sum of the squares of the constants themselves."""
    north_sum: Any
    north_squares: Any
    whole_poles: Any
    east_peak: Any
    north_peak: Any
    trough: Any


@helper
def is_statistic(row: Summary, n_poles: int) -> Any:
    stand_clear = row.by_constants / 2 > _LEAST_VARIANCE_RATIO * (row.squares - row.by_fit) / (2 * COLUMNS - TERMS)
    leans = row.north_sum * row.north_sum > _LEAST_LEAN**2 * n_poles * COLUMNS * row.north_squares
    are_fair = row.constants * COLUMNS > _LEAST_CONSTANT**2 * row.squares
    are_large = row.constants * COLUMNS > _LARGE_CONSTANT**2 * row.squares
    are_offset = (stand_clear & are_large) | (leans & are_fair & (stand_clear | (row.whole_poles == 2)))

    below_zero = -row.trough * (row.trough < 0) / _ROUNDING_OF_VARIANCES
    return are_offset | ((row.east_peak > below_zero) & (row.north_peak > below_zero))


def are_statistics(pair: Sequence[Array], axis: int, sample: PolarSample) -> Array:
    """A flag for each row of the pair, whose columns lie along `axis`. A pole with a gap in its sample has no say."""
    shape = pair[0].shape
    if not len(sample.columns) or not pair[0].size:
        return module_of(pair[0]).zeros(shape[:axis] + shape[axis + 1 :], bool)
    if is_on_device(pair[0]):
        from remapgpu.steps import statistics_cuda

        return statistics_cuda.are_statistics(pair, axis, sample)
    seen = np.concatenate([np.moveaxis(each, axis, -1)[..., sample.columns] for each in pair], axis=-1, dtype="f8")
    is_whole = (abs(seen) < ops.LEAST_FILL).all(axis=-1)
    seen[~is_whole] = 0
    fitted = np.square(np.einsum("...pv,ptv->...pt", seen, sample.projections)).sum(axis=-2)
    east, north, over_sample = seen[..., :COLUMNS], seen[..., COLUMNS:], (-1, -2)
    summary = Summary(
        squares=np.square(seen).sum(over_sample),
        by_fit=fitted[..., :TERMS].sum(axis=-1),
        by_constants=fitted[..., TERMS - 2 : TERMS].sum(axis=-1),
        constants=fitted[..., TERMS:].sum(axis=-1),
        north_sum=north.sum(over_sample),
        north_squares=np.square(north).sum(over_sample),
        whole_poles=is_whole.sum(axis=-1),
        east_peak=east.max(over_sample),
        north_peak=north.max(over_sample),
        trough=seen.min(over_sample),
    )
    return np.ascontiguousarray(is_statistic(summary, len(sample.columns)))


def _round_pole(lat: np.ndarray, lon: np.ndarray, spacing: float) -> np.ndarray | None:
    """The columns nearest the north pole, or None if they don't surround it.

    They are kept apart, because a lat-lon grid's would otherwise all lie on its last row.
    """
    candidates = np.flatnonzero(lat > _rim(spacing))
    candidates = candidates[np.argsort(-lat[candidates], kind="stable")]
    positions = sphere.to_vectors(lat[candidates], lon[candidates])
    chosen: list[int] = []
    while len(candidates) and len(chosen) < COLUMNS:
        chosen.append(candidates[0])
        is_apart = np.linalg.norm(positions - positions[0], axis=1) > 0.7 * math.radians(spacing)
        candidates, positions = candidates[is_apart], positions[is_apart]
    quarters = set(lon[chosen[: COLUMNS // 3]] % 360 // 90)
    return np.array(chosen) if len(chosen) == COLUMNS and len(quarters) == 4 else None


def _projections(lat: np.ndarray, lon: np.ndarray, sign: int) -> np.ndarray:
    radius, cos, sin = np.cos(np.radians(lat)), np.cos(np.radians(lon)), np.sin(np.radians(lon))
    radius /= radius.max()
    x, y, zero, one = radius * cos, radius * sin, np.zeros(len(lat)), np.ones(len(lat))
    uniform_flows = np.r_[-sin, -sign * cos], np.r_[cos, -sign * sin]
    terms = [flow * np.tile(each, 2) for each in (one, x, y, x * x, x * y, y * y) for flow in uniform_flows]
    terms += [np.r_[radius**3, zero], np.r_[zero, radius**3], np.r_[one, zero], np.r_[zero, one]]
    design = np.array(terms).T
    return np.vstack([np.linalg.qr(design)[0].T, np.linalg.pinv(design)[-2:]])
