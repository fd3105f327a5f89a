"""What a person does next with a result: look at it, plot it and average it."""

import inspect
from dataclasses import fields

import cf_xarray  # noqa: F401
import numpy as np
import pytest
from matplotlib.figure import Figure

import remapgpu
from remapgpu.grids import CubedSphere, Grid, Plane, Quadrature
from remapgpu.plan import targets
from remapgpu.plan.options import Options
from tests.support import cube, on_grid


@pytest.fixture(scope="module")
def ds():
    return remapgpu.sample_dataset(ne=8, levels=6)


@pytest.fixture(scope="module")
def result(ds):
    return ds.remap.to_grid()


def test_a_remapper_says_what_it_will_do(ds):
    shown = repr(remapgpu.Remapper(ds, 2, backend="cpu"))
    for fact in ("ne8np4", "90", "180", "bounded", "cpu"):
        assert fact in shown
    assert "conservative" in repr(remapgpu.Remapper(ds, 20))
    assert "2 points" in repr(remapgpu.Remapper.for_points(ds, lat=[0, 10], lon=[0, 10]))
    assert "1 point x 2 plev," in repr(remapgpu.Remapper.for_points(ds, lat=[0], lon=[0], plev=[85000, 50000]))


@pytest.mark.parametrize(
    ("grid", "facts"),
    [
        (Grid.from_name("ne30pg2"), ["ne30pg2", "5,400 elements", "21,600 columns"]),
        (Grid(Plane([0, 1, 2, 3], [0, 1, 2]), Quadrature("gll", 4)), ["6 elements", "96 columns"]),
        (CubedSphere(30), ["CubedSphere", "30", "bilinear"]),
    ],
)
def test_a_grid_says_what_it_is_in_one_line(grid, facts):
    assert all(fact in repr(grid) for fact in facts)
    assert "\n" not in repr(grid)


@pytest.mark.parametrize("keyword", ["grid", *targets.KEYWORDS, *(field.name for field in fields(Options))])
def test_the_docstring_gives_every_keyword_with_an_example(ds, keyword):
    described, examples = inspect.getdoc(ds.remap.to_grid).split("\nExamples\n")
    assert keyword in [name for line in described.splitlines() for name in line.partition(" : ")[0].split(", ")]
    assert keyword == "grid" or f"{keyword}=" in examples


def test_a_map_plots_with_its_labels(result):
    axes = Figure().subplots()
    mesh = result.T.isel(time=0, lev=-1).plot(ax=axes)
    assert (axes.get_xlim(), axes.get_ylim()) == ((0, 360), (-90, 90))
    assert "longitude" in axes.get_xlabel().lower()
    assert "latitude" in axes.get_ylabel().lower()
    assert mesh.colorbar.ax.get_ylabel() == "Temperature [K]"


def test_cf_xarray_finds_the_axes_and_their_bounds(result):
    for key, name in {"X": "lon", "longitude": "lon", "Y": "lat", "latitude": "lat"}.items():
        assert result.cf[key].name == result["TS"].cf[key].name == name
    assert result.cf.get_bounds("latitude").name == "lat_bnds"
    assert result.cf.get_bounds("longitude").name == "lon_bnds"


def test_cf_xarray_finds_new_levels(ds):
    result = ds.remap.to_grid(plev=[85000, 50000])
    assert result["T"].cf["vertical"].name == result["T"].cf["Z"].name == "plev"


@pytest.mark.parametrize("weight", ["gw", "area"])
def test_weighted_means_are_means_over_the_sphere(weight):
    """The mean of z² is a third. The midpoint rule at 1 degree is off by h²/36, or 8.5e-6."""
    grid = cube(8)
    result = on_grid(grid, f=("ncol", np.sin(np.radians(grid.coordinates()[0])) ** 2)).remap.to_grid(1)
    assert result["f"].weighted(result[weight]).mean().item() == pytest.approx(1 / 3, abs=2e-5)
