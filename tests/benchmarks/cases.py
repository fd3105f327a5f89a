"""The cases that both engines are timed on, away from the main workloads."""

from typing import NamedTuple

import numpy as np

import remapgpu
from remapgpu.grids import targets
from remapgpu.weights.methods import METHODS
from remapgpu.weights.recipe import Recipe
from tests.benchmarks.harness import LEVELS, csr_matrix, random_values, row
from tests.support import cube


class Case(NamedTuple):
    """Workload A, but for what is given."""

    ne: int = 30
    nq: int = 4
    target: object = targets.global_grid((180, 360))
    before: tuple = (20, LEVELS)
    after: tuple = ()
    dtype: str = "float32"
    missing: float | None = None
    method: str = "spectral"

    def prepare(self, backend):
        """A Remapper, its input, and the spectral weights for a peer."""
        grid, where = cube(self.ne, self.nq), {"lat": self.target.lat, "lon": self.target.lon}
        make = remapgpu.Remapper.for_points if isinstance(self.target, targets.Points) else remapgpu.Remapper
        values = random_values(*self.before, grid.size, *self.after, dtype=self.dtype)
        if self.missing is not None:
            values[np.random.default_rng(1).random(values.shape, "float32") < 0.1] = self.missing
        linear = "spectral" if self.method == "bounded" else self.method
        matrix = csr_matrix(Recipe(grid, self.target, METHODS[linear]), self.dtype)
        return make(grid, method=self.method, backend=backend, **where), values, matrix

    @property
    def axis(self):
        return len(self.before)

    def product(self, matrix, values):
        """A peer's sparse product, with no transposes beyond those that it makes itself."""
        if self.after:
            return [matrix @ field for field in values]
        return matrix @ values.reshape(-1, values.shape[-1]).T

    def check(self, result, matrix, values):
        """The last row against the peer. Bounded differs only where it clips, which is in a minority of noise."""
        last = (-1,) * self.axis + (Ellipsis,) + (-1,) * len(self.after)
        screened = np.where(values[last] < 1e19, values[last], np.nan)
        exact = matrix @ screened
        agrees = np.abs(result[last].ravel() - exact)[~np.isnan(exact)] < 1e-4
        assert agrees.mean() > 0.7 if self.method == "bounded" else agrees.all()


_random = np.random.default_rng(0)
_scattered = targets.points(np.degrees(np.arcsin(_random.uniform(-1, 1, 60000))), _random.uniform(0, 360, 60000))

VARIATIONS = {
    "level-last": Case(before=(20,), after=(LEVELS,)),
    "level-last, 30 levels, bounded": Case(before=(48,), after=(30,), method="bounded"),
    "float64": Case(dtype="float64", before=(10, LEVELS)),
    "10% NaN, spectral": Case(missing=np.nan),
    "10% 1e20, bounded": Case(missing=1e20, method="bounded"),
    "bilinear": Case(method="bilinear"),
    "nearest": Case(method="nearest"),
    **{f"Nq {nq}": Case(ne=90 // (nq - 1), nq=nq) for nq in (3, 5, 6, 7, 8)},
    "one row of B": Case(120, target=targets.global_grid((720, 1440)), before=()),
    "5 rows of B": Case(120, target=targets.global_grid((720, 1440)), before=(5,)),
    "19 rows of B": Case(120, target=targets.global_grid((720, 1440)), before=(19,)),
    "ne16 to 97 x 193": Case(16, target=targets.global_grid((97, 193)), before=(60, LEVELS)),
    "ne45 to 256 x 512": Case(45, target=targets.global_grid((256, 512)), before=(10, LEVELS)),
    "ne256 to 1/8 degree": Case(256, target=targets.global_grid(0.125), before=(48,)),
    "the Arctic at 0.25": Case(target=targets.rectilinear(np.arange(75, 90, 0.25), np.arange(0, 360, 0.25))),
    "Europe at 0.2": Case(target=targets.rectilinear(np.arange(30, 72.1, 0.2), np.arange(-25, 45.1, 0.2))),
    "60,000 scattered points": Case(target=_scattered),
}


def main_case(workload, method):
    return Case(workload.ne, 4, targets.global_grid(workload.target), (workload.fields, LEVELS), method=method)


def report_variation(name, ours, bytes_moved, main_rate, peer, peer_time):
    """Within twice the main case's time for each byte of input, output and weights, or twice as fast as the peer."""
    relative, ahead = ours / bytes_moved / main_rate, peer_time / ours
    ratio = f"{relative:.2f}x A a byte, {ahead:.1f}x faster"
    row(
        name,
        f"{ours * 1e3:.3g} ms",
        f"{peer} {peer_time * 1e3:.3g} ms",
        ratio,
        "either 2x",
        relative <= 2 or ahead >= 2,
    )
