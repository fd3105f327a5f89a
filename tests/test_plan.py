"""A plan is made once, is reused only where it holds, and can be read as a table."""

import numpy as np
import pytest
import xarray as xr

import remapgpu
from remapgpu.discover import conventions
from remapgpu.discover.models.table import Axis
from remapgpu.execute import pieces
from remapgpu.plan import planner
from remapgpu.runtime import cache
from tests.files.histories import assert_same_values, history, write
from tests.support import cube, noise, on_grid


@pytest.fixture
def plans(monkeypatch):
    """Every plan that is built."""
    built, build = [], planner.build
    monkeypatch.setattr(planner, "build", lambda *given: built.append(build(*given)) or built[-1])
    return built


def test_a_conversion_plans_once_however_many_slabs_and_files(tmp_path, monkeypatch, plans):
    monkeypatch.setattr(pieces, "_USUAL_BYTES", 1)
    monkeypatch.setattr(pieces, "_ROWS_A_VECTOR", 1)
    slabs, run = [], pieces.SlabRunner.run
    monkeypatch.setattr(pieces.SlabRunner, "run", lambda *given: slabs.append(1) or run(*given))
    for day in range(3):
        write(tmp_path / "run" / f"{day}.nc", history().assign(PHIS=lambda ds, day=day: ds["PHIS"] + day))
    remapgpu.convert(tmp_path / "run", tmp_path / "out", plev=[61_000], jobs=1)
    assert len(slabs) > 50 and len(plans) == 1


def test_calls_on_data_that_is_alike_share_a_plan(plans):
    ds = history()
    other = ds.copy(deep=True)
    other["T"] += 1
    first, second = (each.remap.to_grid(plev=[62_000]) for each in (ds, other))
    assert len(plans) == 1
    np.testing.assert_allclose(second["T"], first["T"] + 1, rtol=1e-6)


CHANGES = {
    "units": lambda ds: ds.assign(PS=(ds["PS"] / 100).assign_attrs(ds["PS"].attrs, units="hPa")),
    "an attribute": lambda ds: ds.assign(U=ds["U"].assign_attrs(cell_methods="time: maximum")),
    "the order of the columns": lambda ds: ds.isel(ncol=slice(None, None, -1)),
    "the order of the levels": lambda ds: ds.isel(lev=[0, 3, 1, 2, 4]),
    "the direction of the levels": lambda ds: ds.isel(lev=slice(None, None, -1)),
    "a fill value": lambda ds: ds.assign(TS=ds["TS"].assign_attrs(missing_value=ds["TS"].values[0, 0])),
    "a type": lambda ds: ds.assign(FLAG=ds["FLAG"].astype("f4")),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_plan_is_not_reused_for_data_that_differs(change, monkeypatch):
    history().remap.to_grid(plev=[63_000])
    changed = CHANGES[change](history())
    result = changed.remap.to_grid(plev=[63_000])
    monkeypatch.setattr(cache, "shared", cache.Cache())
    fresh = changed.remap.to_grid(plev=[63_000])
    assert_same_values(result, fresh)
    assert all(result[name].attrs == fresh[name].attrs for name in fresh.variables)


def test_each_result_has_the_labels_and_attributes_of_its_own_input():
    for name in "ab":
        ds = history()
        ds["TS"].attrs["sources"], ds["TS"].encoding["zlib"] = [name], name == "a"
        lat = xr.DataArray([10.0], {"site": np.array([name], object)})
        result = ds.remap.to_points(lat=lat, lon=lat)
        assert (result["site"].item(), result["TS"].sources) == (name, [name])
        assert result["TS"].encoding["zlib"] == (name == "a")


def test_explain_gives_each_variable_its_steps_or_its_reason():
    table = history().remap.explain(5, plev=[85000], method={"TS": "spectral"})
    assert table["TS"] == ("TS", "time, ncol", "ne3np4:equiangular", "spectral", "")
    assert table["V"].steps == "lev to plev (log); turned as a vector (U, V)"
    assert table["FLAG"].method == "nearest"
    assert table["ntrm"].steps == "copied: it has no horizontal axis"
    assert table["hyam"].steps == "dropped: it describes the old levels"
    assert table["lat"].steps == "dropped: it describes the source grid"
    assert {row.variable for row in table.rows} == set(history().variables)
    assert repr(table).startswith("Grid:   ne3np4:equiangular, 488 columns along ncol\nTarget: 36 x 72 cells\n")
    assert "Target: 1 point" in repr(history().remap.explain(points=True, lat=[0], lon=[0]))


def test_explain_shows_each_reason_once_and_counts_what_was_not_asked_for():
    ds = history()
    ds = ds.assign({f"FIELD{number}": ds["TS"] for number in range(300)})
    table = ds.remap.explain(5, plev=[85000], vars="T")
    unwanted = [row.variable for row in table.rows if row.steps == "dropped: it wasn't asked for"]
    assert {f"FIELD{number}" for number in range(300)} <= set(unwanted)
    assert len(repr(table).splitlines()) < 15
    for shown in repr(table), table._repr_html_():
        assert f"{len(unwanted)} variables" in shown and "FIELD" not in shown
        assert shown.count("it describes the old levels") == 1 and "hyam" in shown


def test_explain_names_every_variable_that_it_copies():
    names = {f"<scalar{number}>": number for number in range(300)}
    table = history().assign(names).remap.explain(5)
    assert all(name in repr(table) for name in names) and repr(table).count("no horizontal axis") == 1
    assert "&lt;scalar299&gt;" in table._repr_html_() and "<scalar" not in table._repr_html_()


def test_explain_reads_no_field(tmp_path, monkeypatch):
    with xr.open_dataset(write(tmp_path / "h.nc")) as ds:
        unreadable = remapgpu.runtime.upstream.lazy_array(ds["PS"].shape, ds["PS"].dtype, pytest.fail)
        assert ds.assign(PS=(ds["PS"].dims, unreadable)).remap.explain(plev=[85000])["PS"].method == "bounded"


def test_names_stay_text_in_a_terminal_and_in_a_notebook():
    table = history().rename(TS="<img src=x>\x1b[2J\n").remap.explain()
    assert r"<img src=x>\x1b[2J\n" in repr(table) and "\x1b" not in repr(table)
    assert "&lt;img src=x&gt;" in table._repr_html_() and "<img" not in table._repr_html_()


def test_the_accessor_names_its_grids_or_says_why_it_has_none():
    assert "ne3np4:equiangular, 488 columns along ncol" in repr(history().remap)
    assert "ne3np4:equiangular" in history().remap._repr_html_()
    assert "none was found" in repr(history()["T"].remap) and "set_coords" in repr(history()["T"].remap)


def test_a_remapper_of_a_grid_checks_its_source():
    assert remapgpu.Remapper("ne4pg2", source="ne4pg2").source.name == "ne4pg2:bilinear"
    with pytest.raises(remapgpu.GridError, match=r"384 columns, but ne30pg2.* has 21,600"):
        remapgpu.Remapper("ne4pg2", source="ne30pg2")


@pytest.mark.parametrize("dim", ["time", "Time", "t", "valid_time", "time_counter", "time2", "ntime"])
def test_axes_of_time(dim):
    assert conventions.is_axis(dim, Axis.TIME)


def test_a_lifetime_is_no_time():
    """A field may gain a time from its pressure, and no other axis."""
    size = cube(3).size
    pressure = np.broadcast_to(np.array([1e4, 9e4])[:, None], (3, 2, size))
    ds = on_grid(cube(3), T=(("lev", "ncol"), noise(2, size)), PMID=(("lifetime_bin", "lev", "ncol"), pressure))
    with pytest.raises(remapgpu.RemapError, match="needs the pressure of 'T'"):
        ds.remap.to_grid(plev=[5e4])


def test_many_small_fields_each_get_their_own_result():
    grid = cube(3)
    fields = {f"f{n}": ("ncol", noise(grid.size, seed=n, dtype="f4" if n % 3 else "f8")) for n in range(40)}
    ds = on_grid(grid, **fields)
    result, remapper = ds.remap.to_grid(), remapgpu.Remapper(grid)
    for name, (_, values) in fields.items():
        assert result[name].dtype == values.dtype
        np.testing.assert_allclose(result[name], remapper.apply(values), rtol=0, atol=1e-6)
