"""What the tests share: grids, exact fields and the way to reference data."""

from pathlib import Path

import numpy as np
import pytest
import xarray as xr

from remapgpu.grids.grid import Grid
from remapgpu.grids.meshes.cube import CubedSphere
from remapgpu.grids.quadrature import Quadrature

ROOT = Path(__file__).parents[1]
SHARED_DATA = ROOT.parent / "shared" / "data"

BACKENDS = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def has_gpu():
    from remapgpu.engines.cuda.device import problem

    return problem() is None


def shared_file(relative):
    path = SHARED_DATA / relative
    if not path.exists():
        pytest.skip(f"the reference data ../shared/data/{relative} is absent")
    return path


def cube(ne, nq=4, element_map="bilinear"):
    return Grid(CubedSphere(ne, element_map), Quadrature("gll", nq))


def y22(lat, lon):
    return 2 + np.cos(np.radians(lat)) ** 2 * np.cos(2 * np.radians(lon))


def y16_32(lat, lon):
    return 2 + np.sin(2 * np.radians(lat)) ** 16 * np.cos(16 * np.radians(lon))


def relative_l2(result, exact, weights=1.0):
    return float(np.sqrt((weights * (result - exact) ** 2).sum() / (weights * exact**2).sum()))


def on_grid(grid, **variables):
    """A Dataset laid out as the models write it, with lat and lon as data variables."""
    lat, lon = grid.coordinates()
    coordinates = {
        "lat": ("ncol", lat, {"units": "degrees_north"}),
        "lon": ("ncol", lon, {"units": "degrees_east"}),
    }
    return xr.Dataset(coordinates | variables)


def noise(*shape, dtype="float64", seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)
