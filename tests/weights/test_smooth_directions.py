"""conservative_smooth from lat-lon grids, and onto meshes and HEALPix."""

from dataclasses import replace

import numpy as np
import pytest

from remapgpu.engines import dispatch
from remapgpu.engines.arrays import to_host
from remapgpu.errors import RemapError
from remapgpu.grids import CubedSphere, Grid, Quadrature, targets
from remapgpu.grids.kinds.latlon import LatLon
from remapgpu.grids.kinds.native import NativeTarget
from remapgpu.grids.kinds.pixels import Healpix
from remapgpu.grids.kinds.polygons import Polygons
from remapgpu.weights.methods import CONSERVATIVE, CONSERVATIVE_SMOOTH
from remapgpu.weights.recipe import Recipe
from tests.grids.meshes import refined
from tests.grids.polygons import curvilinear, like_era5, voronoi
from tests.support import BACKENDS, noise, relative_l2

SOURCES = {
    "pg2": lambda: Grid.from_name("ne3pg2"),
    "np4": lambda: Grid.from_name("ne2np4:equiangular"),
    "refined": lambda: Grid(refined(4), Quadrature("cells", 2)),
    "poles": lambda: like_era5(15),
    "repeated": lambda: LatLon.from_axes(np.arange(-80, 90, 20), np.arange(-180, 181, 24)),
    "too coarse": lambda: like_era5(60),
}
TARGETS = {
    "pg3": lambda: NativeTarget.of(Grid.from_name("ne5pg3")),
    "np4": lambda: NativeTarget.of(Grid.from_name("ne3np4:bilinear")),
    "voronoi": lambda: NativeTarget.of(voronoi(500)),
    "healpix": lambda: Healpix(1),
    "fine": lambda: targets.global_grid(2.5),
}


def remapped(source, target, values, method=CONSERVATIVE_SMOOTH, backend="cpu"):
    method.check(source, target)
    result = dispatch.remap(Recipe(source, target, method), [dispatch.Job(np.atleast_2d(values), 1)], backend, 0.5)
    return to_host(result[0]).reshape(len(result[0]), -1)


def field(positions):
    return 2 + np.sin(positions @ [1.0, 2.0, 1.5])


def means(target):
    """From so fine a source that its own error doesn't count."""
    fine = like_era5(0.5)
    return CONSERVATIVE.build(fine, target, np.dtype("f8")).to_matrix() @ field(fine.positions())


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("source", SOURCES)
def test_keeps_constants_integral_and_range(source, target, backend):
    source, target = SOURCES[source](), TARGETS[target]()
    where = source.positions()
    # A function of position is the same on both copies of a repeated longitude.
    rough = np.sin(np.round(where, 9) @ (300 * noise(3, 8))).T
    values = np.vstack([field(where), where @ [0.6, 0.1, 0.8] > 0.31, np.maximum(rough, 0), np.full(source.size, 0.1)])
    result = remapped(source, target, values, backend=backend)
    np.testing.assert_allclose(result @ target.areas().ravel(), values @ source.areas(), rtol=1e-12)
    assert (result.min(axis=1) >= values.min(axis=1)).all() and (result.max(axis=1) <= values.max(axis=1)).all()


@pytest.mark.parametrize("target", [NativeTarget.of(Grid.from_name("ne12pg3")), targets.global_grid(2.25), Healpix(3)])
@pytest.mark.parametrize("source", [Grid.from_name("ne8pg2"), like_era5(6)], ids=repr)
def test_is_far_closer_than_first_order(source, target):
    given, exact = means(source.cells if isinstance(source, LatLon) else NativeTarget.of(source)), means(target)
    first, smooth = (remapped(source, target, given, method)[0] for method in (CONSERVATIVE, CONSERVATIVE_SMOOTH))
    assert relative_l2(smooth, exact, target.areas().ravel()) < relative_l2(first, exact, target.areas().ravel()) / 10


def test_regional_sources_and_targets():
    region = NativeTarget.of(Polygons.from_bounds(*curvilinear(centre=(20, 0))))
    pg2 = Grid(CubedSphere(16), Quadrature("cells", 2))
    held = pg2.positions()[:, 0] > 0
    part = replace(pg2, columns=np.where(held, np.cumsum(held) - 1, -1).astype("int32"))
    box = LatLon.from_axes(np.arange(60, -21, -3), np.r_[0:61:3, 300:360:3])
    for whole, some in (pg2, part), (like_era5(3), box):
        expected, result = (remapped(each, region, each.positions()[:, 1]) for each in (whole, some))
        np.testing.assert_allclose(result, expected, atol=1e-12)
        far = remapped(some, Healpix(1), some.positions()[:, 1])[0]
        assert np.isnan(far[Healpix(1).positions()[:, 0] < -0.5]).all() and np.isfinite(far).any()
        assert np.isnan(
            remapped(some, NativeTarget.of(Polygons.from_bounds(*curvilinear(centre=(0, 180)))), some.positions()[:, 1])
        ).all()


def test_loose_polygons_are_refused():
    with pytest.raises(RemapError, match="Use 'conservative' or 'nearest'"):
        CONSERVATIVE_SMOOTH.check(voronoi(20), Healpix(1))
