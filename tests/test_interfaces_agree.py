"""One job gives one result: through the accessor, under Dask, through a Remapper and from file to file.

To cover a new keyword, target or kind of input, add it to the table that it belongs in.
REMAPGPU_TEST_JOBS=500 draws that many jobs, and runs them with every shape of kernel, which takes minutes to compile.
"""

import os
from dataclasses import dataclass
from functools import cache

import numpy as np
import pytest
import xarray as xr
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import remapgpu
from remapgpu.engines.cpu import engine
from remapgpu.execute import pieces
from remapgpu.grids import Grid
from tests.files.histories import assert_same_values, history, load
from tests.support import on_grid

MANY_JOBS = int(os.environ.get("REMAPGPU_TEST_JOBS", 0))

SOURCES = ["ne3np4:equiangular", "ne3np4:bilinear", "ne4pg2"]
LAYOUTS = [("time", "lev", "ncol"), ("time", "ncol", "lev")]
DTYPES = ["float32", "float64"]
MASKS = ["none", "fixed", "changing"]
FILL_VALUES = [np.nan, 1e20, -999.0]
FORMATS = ["NETCDF3_64BIT", "NETCDF4"]
METHODS = [{}, {"method": "bilinear"}, {"method": "nearest"}, {"method": "conservative"}]
LEVELS = [{}, {"plev": [95000, 50000, 20000]}, {"plev": [100000, 70000], "extrapolate": "nearest"}]
FRACTIONS = [{}, {"fraction": "OCNFRAC"}, {"fraction": {"TS": "OCNFRAC", "T": "OCNFRAC"}}, {"fraction": False}]
TARGETS = [
    {},
    {"grid": 20},
    {"grid": (7, 12)},
    {"grid": "ne2pg2"},
    {"grid": "healpix:2"},
    {"lat": [60.0, 40.0, 20.0], "lon": [-30.0, 0.0, 30.0, 60.0]},
    {"lat": [90.0, 12.5, -45.0], "lon": [0.0, 359.0, 180.0], "points": True},
]


@dataclass
class Job:
    source: str
    layout: tuple[str, ...]
    dtype: str
    mask: str
    fill_value: float
    format: str
    keywords: dict
    chunks: dict
    seed: int


@st.composite
def jobs(draw):
    def one_of(choices):
        return draw(st.sampled_from(choices))

    target = one_of(TARGETS)
    # Points have no cells to conserve anything over.
    method = one_of(METHODS[:3] if "points" in target else METHODS)
    return Job(
        source=one_of(SOURCES),
        layout=one_of(LAYOUTS),
        dtype=one_of(DTYPES),
        mask=one_of(MASKS),
        fill_value=one_of(FILL_VALUES),
        format=one_of(FORMATS),
        keywords=target | method | one_of(LEVELS) | one_of(FRACTIONS),
        chunks={"time": one_of([1, 2, -1]), "lev": one_of([2, -1]), "ncol": one_of([200, -1])},
        seed=draw(st.integers(0, 99)),
    )


@cache
def coordinates(source):
    hybrid = history()[["hyam", "hybm", "P0", "time"]]
    return on_grid(Grid.from_name(source)).merge(hybrid)


def write_input(job, path):
    """A scalar and a wind on hybrid levels, a surface field, a fraction and flags. Noise hides no wrong index."""
    data, random = coordinates(job.source).copy(), np.random.default_rng(job.seed)

    def field(dims, mean, spread, can_be_missing=True):
        values = xr.DataArray(mean + spread * random.uniform(-1, 1, [data.sizes[dim] for dim in dims]), dims=dims)
        if can_be_missing and job.mask != "none":
            varying = ["ncol"] if job.mask == "fixed" else dims
            values = values.where(xr.DataArray(random.random([data.sizes[d] for d in varying]) > 0.2, dims=varying))
        values = values.astype(job.dtype)
        values.encoding["_FillValue"] = job.fill_value
        return values

    data["PS"] = field(("time", "ncol"), 95000, 5000, can_be_missing=False).assign_attrs(units="Pa")
    data["TS"] = field(("time", "ncol"), 280, 20)
    data["T"] = field(job.layout, 250, 30)
    for name in ("U", "V"):
        data[name] = field(job.layout, 0, 30).assign_attrs(units="m/s")
    # Nothing is ocean in about a quarter of the columns.
    data["OCNFRAC"] = field(("time", "ncol"), 0.5, 1, can_be_missing=False).clip(0, 1)
    data["FLAG"] = "ncol", random.integers(0, 5, data.sizes["ncol"], dtype="int32")
    data.to_netcdf(path, format=job.format, engine="netcdf4", unlimited_dims=["time"])


@pytest.fixture
def small_slabs(monkeypatch):
    monkeypatch.setattr(pieces, "_USUAL_BYTES", 20_000)
    monkeypatch.setattr(pieces, "_MOST_BYTES", 40_000)


@pytest.fixture
def few_kernels(monkeypatch):
    """Give the engine one row at a time. Those kernels serve every layout, and other tests have compiled them."""
    if not MANY_JOBS:
        monkeypatch.setattr(engine, "_levels", lambda addresses, size: 1)
        monkeypatch.setattr(engine, "_into_vectors", lambda rows, levels, most: np.arange(rows).reshape(-1, 1, 1))


@settings(
    max_examples=MANY_JOBS or 25,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(job=jobs())
def test_every_interface_gives_the_same_result(job, tmp_path, small_slabs, few_kernels):
    source, output = tmp_path / "in.nc", tmp_path / "out.nc"
    write_input(job, source)
    keywords = dict(job.keywords)
    to_points = keywords.pop("points", False)
    remap = remapgpu.to_points if to_points else remapgpu.to_grid
    make_remapper = remapgpu.Remapper.for_points if to_points else remapgpu.Remapper

    expected = remap(load(source), **keywords)
    assert all(expected[name].notnull().any() for name in ("T", "U", "TS"))

    with xr.open_dataset(source) as opened:
        assert_same_values(make_remapper(opened, **keywords)(opened), expected)
        lazy = remap(opened.chunk(job.chunks), **keywords)
        assert lazy["T"].chunks is not None
        assert_same_values(lazy.compute(), expected)
    remapgpu.convert(source, output, overwrite=True, **job.keywords)
    assert_same_values(load(output), expected)
