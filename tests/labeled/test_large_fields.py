"""Fields that are cut along their columns give what the uncut call gives, through every interface."""

import errno
import threading
from pathlib import Path

import cloudpickle
import numpy as np
import pytest
import xarray as xr
from dask.callbacks import Callback

import remapgpu
from remapgpu.batch.conversion import Converter
from remapgpu.errors import RemapError
from remapgpu.execute.large import cutting
from remapgpu.formats.netcdf import chunks, extents
from remapgpu.grids.grid import Grid
from remapgpu.grids.kinds.pixels import Healpix
from remapgpu.runtime import cache
from remapgpu.weights.methods import METHODS
from remapgpu.weights.patches import Patch
from remapgpu.weights.recipe import Recipe
from tests.support import BACKENDS, noise, on_grid, y22

DIMS = ("time", "ncol", "lev")
# As many as there are old levels, so that the same kernels serve.
PLEV = np.linspace(20000, 99000, 16).tolist()


def eamxx(name="ne8pg2", times=2, levels=16):
    grid = Grid.from_name(name)
    lat, lon = grid.coordinates()
    shape = times, grid.size, levels
    ps = 1e5 - 2e4 * np.abs(noise(times, grid.size, seed=1)).clip(max=1)
    sigma = np.linspace(0.1, 0.99, levels)
    # Smooth peaks are where a patch's own range would limit a quadratic more than the row's does.
    temperature = 100 * y22(lat, lon)[:, None] + 20 * (np.sin(np.radians(lat))[:, None] + sigma) + noise(*shape)
    wind = noise(times, grid.size, 2, levels, seed=2) + 10 * np.cos(np.radians(lat))[:, None, None]
    ds = on_grid(
        grid,
        T_mid=(DIMS, temperature.astype("f4"), {"units": "K"}),
        p_mid=(DIMS, (ps[..., None] * sigma).astype("f4"), {"units": "Pa"}),
        horiz_winds=(("time", "ncol", "dim2", "lev"), wind.astype("f4"), {"units": "m/s"}),
    )
    return ds.assign_coords(time=("time", np.arange(times, dtype="f8"), {"units": "days since 2000-01-01"}))


def with_gaps():
    ds = eamxx()
    ds["T_mid"].values[:, ds.lat.values > 50, 8:] = np.nan
    ds["T_mid"].values[:, ::7, :4] = 3.4028236e33
    ds["T_mid"].values[0, :, 5] = np.nan
    return ds


def with_fraction():
    ds = with_gaps().drop_vars("horiz_winds")
    return ds.assign(cover=("ncol", (np.sin(np.radians(ds.lon.values))).clip(0).astype("f4")))


def with_flags():
    ds = eamxx()
    return ds[["lat", "lon"]].assign(flag=(ds.T_mid % 7).astype("i4").drop_attrs())


def hybrid():
    ds = eamxx().drop_vars("p_mid")
    return ds.assign(
        ps=(("time", "ncol"), (9e4 + 3e3 * noise(2, ds.sizes["ncol"])).astype("f4"), {"units": "Pa"}),
        hyam=("lev", np.linspace(0.1, 0, 16)),
        hybm=("lev", np.linspace(0, 0.99, 16)),
    )


def named_winds(name="ne8pg2"):
    """The second time holds a maximum, which isn't turned. Only the columns round the poles tell."""
    ds = eamxx(name)
    wind = ds.horiz_winds.values.copy()
    wind[1] = np.abs(wind[1]) + 5
    return ds[["lat", "lon"]].assign(U=(DIMS, wind[:, :, 0]), V=(DIMS, wind[:, :, 1]))


def turned_poles():
    ds = named_winds("ne4np4:equiangular")
    return ds.assign(lon=ds.lon.where(abs(ds.lat) < 89.9, 40.0))


def region():
    ds = with_fraction()
    return ds.isel(ncol=(ds.lat.values > 10) & (ds.lon.values < 200))


def shuffled():
    return eamxx().isel(ncol=np.random.default_rng(0).permutation(1536))


def levels_first():
    return eamxx().drop_vars("horiz_winds").transpose("time", "lev", "ncol")


CASES = {
    "smooth": (with_gaps, {"grid": 4}),
    "smooth on new levels": (eamxx, {"grid": 4, "plev": PLEV}),
    "smooth on nodes": (lambda: eamxx("ne4np4:equiangular"), {"grid": 6, "method": "conservative_smooth"}),
    "smooth to fine cells": (lambda: eamxx("ne4pg2", 1)[["lat", "lon", "T_mid"]], {"grid": 2}),
    "conservative": (with_gaps, {"grid": "healpix:3", "method": "conservative"}),
    "coarse": (with_gaps, {"grid": "3x7"}),
    "bounded": (turned_poles, {"grid": 6}),
    "nearest": (with_flags, {"grid": 6}),
    "statistics of winds": (named_winds, {"grid": 4}),
    "hybrid levels": (hybrid, {"grid": 6, "plev": PLEV, "method": "conservative"}),
    "levels first": (levels_first, {"grid": 6, "plev": PLEV, "method": "conservative"}),
    "fraction": (with_fraction, {"grid": 6, "fraction": {"T_mid": "cover"}}),
    "region": (lambda: region().drop_vars("cover"), {"grid": "30x60", "source": "ne8pg2"}),
    "fraction of a region": (region, {"grid": "30x60", "source": "ne8pg2", "fraction": {"T_mid": "cover"}}),
    "shuffled": (shuffled, {"grid": "ne5pg2", "method": "conservative"}),
    "zonal mean": (with_gaps, {"zonal_mean": True, "grid": 10}),
    "zonal mean on new levels": (eamxx, {"zonal_mean": True, "grid": 10, "plev": PLEV, "min_valid": 0.05}),
    "zonal mean of a region": (region, {"zonal_mean": True, "source": "ne8pg2", "fraction": {"T_mid": "cover"}}),
    "global mean": (with_fraction, {"global_mean": True, "fraction": {"T_mid": "cover"}}),
}


def call(ds, **keywords):
    if keywords.pop("zonal_mean", False):
        return ds.remap.zonal_mean(keywords.pop("grid", None), **keywords)
    return ds.remap.global_mean(**keywords) if keywords.pop("global_mean", False) else ds.remap.to_grid(**keywords)


@pytest.fixture
def make_large(monkeypatch, tmp_path):
    """Once this is called, a few kilobytes count as large. It gives a list of the fields that have been cut."""
    monkeypatch.chdir(tmp_path)

    def make(most_bytes=90_000):
        names, slab_spans = [], cutting.Splitter.slab_spans
        summary = cutting.Splitter.summary
        monkeypatch.setattr(cutting, "_MOST_WHOLE_BYTES", most_bytes)
        monkeypatch.setattr(cutting.Splitter, "slab_spans", lambda own: names.append(own.tasks) or slab_spans(own))
        monkeypatch.setattr(cutting.Splitter, "summary", lambda *given: names.append(given[1]) or summary(*given))
        return names

    return make


def assert_same(result, whole):
    """To rounding, which in the engines depends on which targets are summed together."""
    for name, field in whole.data_vars.items():
        assert result[name].dims == field.dims
        assert result[name].dtype == field.dtype
        rounding = np.finfo("f4").eps * float(abs(field).max())
        np.testing.assert_allclose(result[name], field, rtol=0, atol=2 * rounding, err_msg=name)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("case", CASES)
def test_every_interface_gives_the_uncut_result(case, backend, make_large):
    make, keywords = CASES[case][0], CASES[case][1] | {"backend": backend}
    ds = make()
    whole = call(ds, **keywords)
    ds.to_netcdf("in.nc", format="NETCDF3_64BIT_DATA", engine="netcdf4")
    cut = make_large(min(180_000, max(each.nbytes // len(ds.time) for each in ds.values()) * 3 // 2))

    remapgpu.convert("in.nc", "out.nc", **keywords)
    assert cut
    assert_same(xr.load_dataset("out.nc", decode_times=False), whole)

    cut.clear()
    with xr.open_dataset("in.nc", decode_times=False) as opened:
        assert_same(call(opened, **keywords), whole)
    assert cut

    cut.clear()
    assert_same(call(ds.chunk(ncol=ds.sizes["ncol"] // 3 + 1), **keywords).compute(scheduler="sync"), whole)
    assert cut


@pytest.mark.parametrize("method", ["spectral", "bilinear", "nearest", "conservative"])
def test_a_patch_has_the_whole_weights_of_its_targets(method):
    grid, target = Grid.from_name("ne8np4:bilinear"), Healpix(4)
    whole, dtype = Recipe(grid, target, METHODS[method]), np.dtype("f8")
    patch = Patch.of(whole, (slice(1024, 1280),), dtype, also=np.empty(0, int))
    values = noise(grid.size)
    expected = (whole.build(dtype).to_matrix() @ values)[1024:1280]
    np.testing.assert_array_equal(patch.build(dtype).to_matrix() @ values[patch.source.runs.indices()], expected)
    assert patch.n_source < grid.size / 6


def test_a_patch_over_dense_columns_is_halved(make_large, monkeypatch):
    """All the columns of this region lie in one patch of the globe."""
    ds = eamxx("ne16pg2", times=1)[["lat", "lon", "T_mid"]]
    ds = ds.isel(ncol=(abs(ds.lat.values - 20) < 18) & (ds.lon.values < 170))
    keywords = {"grid": "healpix:2", "source": "ne16pg2", "method": "conservative"}
    whole, sizes, on_patch = call(ds, **keywords), [], cutting.Splitter._on_patch
    ds.to_netcdf("in.nc")
    make_large(ds.T_mid.nbytes)
    monkeypatch.setattr(cutting.Splitter, "_on_patch", lambda *given: sizes.append(given[2]) or on_patch(*given))
    monkeypatch.setattr(cutting, "slab_shape", lambda shape, most: shape)
    remapgpu.convert("in.nc", "out.nc", **keywords)
    assert_same(xr.load_dataset("out.nc"), whole)
    assert_same(call(ds.chunk(ncol=100), **keywords).compute(scheduler="sync"), whole)
    assert max(patch.n_source for patch in sizes) <= ds.sizes["ncol"] / 2


@pytest.mark.parametrize("output", ["out.nc", "out.zarr"])
def test_compressed_chunks_are_decoded_once(output, make_large, monkeypatch):
    ds, keywords = eamxx(), {"grid": 4, "plev": PLEV}
    whole, decoded, decode = call(ds, **keywords), [], chunks.Codec.decode
    ds = ds.drop_vars("horiz_winds")
    ds.to_netcdf("in.nc", encoding={name: {"zlib": True, "chunksizes": (1, 100, 5)} for name in ("T_mid", "p_mid")})
    cut = make_large(20_000)
    monkeypatch.setattr(chunks.Codec, "decode", lambda *given: decoded.append(given[0].shape) or decode(*given))
    remapgpu.convert("in.nc", output, **keywords)
    assert cut
    assert decoded.count((1, 100, 5)) == 2 * 2 * 16 * 4
    with xr.open_dataset(output) as result:
        assert_same(result, whole.drop_vars("horiz_winds"))
    with xr.open_dataset("in.nc") as opened:
        assert_same(call(opened, **keywords), whole.drop_vars("horiz_winds"))


def test_a_full_temporary_folder_is_named(make_large, monkeypatch):
    def refuse(*given):
        raise OSError(errno.ENOSPC, "No space left on device")

    eamxx().to_netcdf("in.nc", encoding={"T_mid": {"zlib": True}})
    make_large()
    monkeypatch.setattr(extents.Extent, "write", refuse)
    with pytest.raises(RemapError, match="Set TMPDIR"):
        remapgpu.convert("in.nc", "out.nc", 4, vars="T_mid")
    assert not Path("out.nc").exists()


def test_a_missing_temporary_folder_is_named(make_large, monkeypatch, tmp_path):
    """TMPDIR is read afresh, so it can be mended in a notebook."""
    ds = eamxx(times=1).drop_vars("horiz_winds")
    ds.to_netcdf("in.nc", encoding={name: {"zlib": True} for name in ("T_mid", "p_mid")})
    whole = call(ds, grid=4, plev=PLEV)
    make_large()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "absent"))
    with xr.open_dataset("in.nc") as opened:
        with pytest.raises(RemapError, match=r"absent, which .*No such file.* room for 0\.1 GB"):
            call(opened, grid=4, plev=PLEV)
        monkeypatch.setenv("TMPDIR", str(tmp_path))
        assert_same(call(opened, grid=4, plev=PLEV), whole)


SELECTIONS = {
    "one time": lambda ds: ds.isel(time=1),
    "a list of times": lambda ds: ds.isel(time=[1, 0]),
    "new chunks": lambda ds: ds.chunk(ncol=700),
    "joined times": lambda ds: xr.concat([ds.isel(time=[1]), ds.isel(time=[0])], "time", data_vars="minimal"),
}


@pytest.mark.parametrize("select", SELECTIONS.values(), ids=SELECTIONS)
def test_the_smooth_method_takes_dask_arrays_that_were_selected_from(select, make_large):
    """Each chunk is made twice: once for the range of its rows, and once for the patches."""
    ds, made = eamxx()[["lat", "lon", "T_mid"]], []
    whole = call(select(ds).compute(), grid=6, method="conservative_smooth")
    cut = make_large()
    chunks = ds.T_mid.chunk(time=1, ncol=512).data
    noted = chunks.map_blocks(lambda chunk: made.append(chunk.size) or chunk, meta=chunks)
    lazy = select(ds.assign(T_mid=ds.T_mid.copy(data=noted)))
    assert_same(call(lazy, grid=6, method="conservative_smooth").compute(scheduler="sync"), whole)
    assert cut
    assert sum(made) == 2 * lazy.T_mid.size


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_infinities_in_different_strips(make_large):
    ds = eamxx(times=1)[["lat", "lon", "T_mid"]]
    ds["T_mid"].values[:] = 3
    ds["T_mid"].values[0, 0, :2], ds["T_mid"].values[0, -1, 1:3] = np.inf, -np.inf
    cut = make_large()
    means = ds.chunk(ncol=400).remap.global_mean().T_mid.compute(scheduler="sync")
    assert cut
    np.testing.assert_array_equal(means[0, :4], [np.inf, np.nan, -np.inf, 3])


def test_high_ground_under_one_patch_gives_no_warning(make_large, recwarn):
    ds = eamxx().drop_vars("horiz_winds")
    ds["p_mid"].values[:, ds.lat.values < -30] /= 10
    ds.to_netcdf("in.nc")
    make_large(30_000)
    with xr.open_dataset("in.nc") as opened:
        assert opened.remap.to_grid(4, plev=PLEV).T_mid.sel(lat=slice(None, -40)).isnull().all()
        assert not [each for each in recwarn if "new levels" in str(each.message)]
        with pytest.warns(UserWarning, match="None of the new levels"):
            opened.remap.to_grid(4, plev=np.add(PLEV, 85000))


def test_progress_is_shown_and_a_stop_is_heeded_between_patches(make_large, tmp_path):
    eamxx(times=1).to_netcdf("in.nc")
    make_large()
    shares, stopping, convert = [], threading.Event(), Converter.__init__

    def on_progress(path, share):
        shares.append(share)
        if sum(shares) > 0.3:
            stopping.set()

    with pytest.MonkeyPatch.context() as patched:
        patched.setattr(Converter, "__init__", lambda own, *given, **more: convert(own, 1, on_progress, stopping))
        with pytest.raises(RemapError):
            remapgpu.convert("in.nc", "out.nc", 4, vars="T_mid")
    assert 0.3 < sum(shares) < 0.6
    assert [each.name for each in tmp_path.iterdir()] == ["in.nc"]


def test_fields_share_one_reading_of_the_pressure(make_large, monkeypatch):
    ds = eamxx("ne30pg2", times=1).drop_vars("horiz_winds")
    ds.assign(qv=ds.T_mid).to_netcdf("in.nc", format="NETCDF3_64BIT_DATA", engine="netcdf4")
    make_large(ds.T_mid.nbytes)
    sizes, read_into = [], extents.read_into
    monkeypatch.setattr(extents, "read_into", lambda *given: sizes.append(given[1].nbytes) or read_into(*given))
    remapgpu.convert("in.nc", "out.nc", 4, vars=["T_mid", "qv"], plev=PLEV, method="conservative")
    assert max(sizes) < ds.T_mid.nbytes / 2
    assert 3 <= sum(sizes) / ds.T_mid.nbytes < 4


@pytest.mark.parametrize("method", ["conservative", "conservative_smooth"])
def test_dask_never_holds_all_the_columns(method, make_large):
    ds, held = eamxx("ne30pg2", times=1)[["lat", "lon", "T_mid"]], []
    make_large(ds.T_mid.nbytes // 4)
    # Unlike an array that is in memory already, these chunks are made by tasks.
    lazy = ds.assign(T_mid=ds.T_mid.chunk(ncol=400) + 1).remap.to_grid("healpix:4", method=method).T_mid

    def note(key, result, graph, state, worker):
        made = (each for name, each in state["cache"].items() if str(name[0]).startswith(("add", "some", "columns")))
        held.append(sum(getattr(each, "nbytes", 0) for each in made))

    with Callback(posttask=note):
        lazy.sum().compute(scheduler="sync")
    assert 0 < max(held) < ds.T_mid.nbytes / 2


@pytest.mark.parametrize("keywords", [{"grid": 4}, {"zonal_mean": True}], ids=str)
def test_the_graph_of_a_file_can_travel_to_workers(keywords, make_large):
    """The pressure isn't in chunks, and the field's levels are."""
    ds, keywords = eamxx().drop_vars("horiz_winds"), keywords | {"plev": PLEV}
    whole = call(ds, **keywords)
    ds.to_netcdf("in.nc")
    cut = make_large()
    with xr.open_dataset("in.nc", decode_times=False) as opened:
        lazy = call(opened.assign(T_mid=opened.T_mid.chunk(time=1, ncol=400, lev=6)), **keywords)
        assert cut
        sent = cloudpickle.dumps(lazy)
        cache.shared.clear()
        assert_same(cloudpickle.loads(sent).compute(), whole)


@pytest.mark.parametrize(
    "keywords", [{"grid": (2, 3), "method": "conservative_smooth"}, {"global_mean": True}], ids=str
)
def test_cuda(keywords, cupy, make_large, monkeypatch):
    """Two strips, and two patches. With a GPU, every case above runs on it too."""
    ds = eamxx("ne2pg2", times=1, levels=4)[["lat", "lon", "T_mid"]]
    ds.to_netcdf("in.nc")
    on_device = ds.assign(T_mid=ds.T_mid.copy(data=cupy.asarray(ds.T_mid.values)))
    whole = call(on_device, **keywords)[["T_mid"]]
    whole = whole.copy(data={"T_mid": whole.T_mid.data.get()})
    cut = make_large(ds.T_mid.nbytes // 2)
    monkeypatch.setattr(cutting, "_PATCHES_IN_THAT", 1)
    remapgpu.convert("in.nc", "out.nc", jobs=1, backend="cuda", **keywords)
    assert cut
    assert_same(xr.load_dataset("out.nc"), whole)
