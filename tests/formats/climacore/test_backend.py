import pickle
import shutil
import subprocess
import sys
import tomllib
from importlib.metadata import EntryPoint

import h5py
import numpy as np
import pytest
import xarray as xr

from remapgpu.errors import RemapError
from remapgpu.formats.climacore import ClimaCoreBackend, arrays, is_checkpoint
from tests.formats.climacore.checkpoints import BUNDLED, Writer, opened
from tests.support import ROOT, noise

DEEP = BUNDLED / "checkpoint_topo_deep.hdf5"
VARIABLES = {"Y.c.ρ", "Y.c.uₕ.east", "Y.c.uₕ.north", "Y.c.ρe_tot", "Y.f.u₃.up", "surface_random", "rho_level2"}


def test_the_entry_point_names_the_backend():
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"]["xarray.backends"]
    assert EntryPoint("climacore", declared["climacore"], "xarray.backends").load() is ClimaCoreBackend


def test_the_entry_point_is_cheap_to_import():
    code = "import sys, remapgpu.formats.climacore.backend; print(*{'h5py', 'numba', 'netCDF4'} & set(sys.modules))"
    assert not subprocess.check_output([sys.executable, "-c", code], cwd=ROOT).strip()


def test_names_axes_and_units():
    ds = opened(DEEP)
    assert set(ds.data_vars) == VARIABLES
    assert set(ds.coords) == {"lat", "lon", "zref_c", "zref_f", "z_c", "z_f", "z_surface"}
    assert ds["Y.c.uₕ.east"].sizes == {"elem": 54, "j": 4, "i": 4, "level_c": 6}
    assert ds["Y.f.u₃.up"].dims == ("elem", "j", "i", "level_f")
    assert ds["Y.f.u₃.up"].units == ds["Y.c.uₕ.north"].units == "m s-1"
    assert ds.attrs == {"climacore_version": "0.15.3"}
    np.testing.assert_array_equal(ds["rho_level2"], ds["Y.c.ρ"][..., 1])


def test_raw_components_and_dropping():
    raw = opened(DEEP, raw_components=True)
    assert set(raw.data_vars) - VARIABLES == {"Y.c.uₕ.u₁", "Y.c.uₕ.u₂", "Y.f.u₃.u₃"}
    assert "units" not in raw["Y.c.uₕ.u₁"].attrs
    ds = opened(DEEP, drop_variables=["Y.f", "Y.c.uₕ", "z_f", "rho_level2"])
    assert set(ds.data_vars) == {"Y.c.ρ", "Y.c.ρe_tot", "surface_random"}
    assert "z_f" not in ds.coords


def test_opening_reads_no_field(monkeypatch):
    monkeypatch.setattr(arrays.FieldArray, "read", lambda *_: pytest.fail("a field was read"))
    assert opened(DEEP, chunks={})["Y.c.ρ"].chunks == ((54,), (4,), (4,), (6,))
    assert opened(DEEP)["Y.c.uₕ.east"].isel(elem=3).shape == (4, 4, 6)


@pytest.mark.parametrize(
    "key",
    [
        {"elem": 7, "level_c": -1, "level_f": 0},
        {"elem": slice(50, 3, -4), "j": 2, "level_f": slice(1, None, 2)},
        {"elem": [9, 2, 2], "i": [3, 0], "level_c": [4, 1]},
        {"elem": slice(5, 5)},
        {"elem": 1, "j": 2, "i": 3, "level_c": 4, "level_f": 6},
    ],
)
def test_a_selection_equals_that_of_the_whole(key, monkeypatch):
    whole = opened(DEEP).load()
    monkeypatch.setattr(arrays, "_VALUES_A_BLOCK", 500)
    xr.testing.assert_identical(opened(DEEP).isel(key).load(), whole.isel(key))


@pytest.mark.parametrize("chunks", [None, {}, {"elem": 20, "level_c": 4, "level_f": 3}])
def test_pickles_and_outlives_its_handle_and_directory(chunks, monkeypatch, tmp_path):
    monkeypatch.chdir(BUNDLED)
    with opened(DEEP.name, chunks=chunks) as ds:
        pickled = pickle.dumps(ds)
    monkeypatch.chdir(tmp_path)
    xr.testing.assert_identical(pickle.loads(pickled).compute(), opened(DEEP).load())


def test_saves_as_netcdf_that_is_no_checkpoint(tmp_path):
    path = shutil.copyfile(DEEP, tmp_path / "day10.hdf5")
    with h5py.File(path, "a") as file:
        file.attrs["time"] = 864000.0
    opened(path).to_netcdf(tmp_path / "day10.nc")
    saved = xr.load_dataset(tmp_path / "day10.nc")
    xr.testing.assert_identical(saved, opened(path).load())
    assert saved.attrs["time"] == 864000
    assert is_checkpoint(path)
    assert not is_checkpoint(tmp_path / "day10.nc")
    with pytest.raises(RemapError, match=r"day10\.nc.*no attribute 'ClimaCore version'"):
        opened(tmp_path / "day10.nc")


@pytest.mark.parametrize("kept", [2000, 100_000, -1])
def test_a_truncated_file_is_named(kept, tmp_path):
    path = tmp_path / "cut.hdf5"
    path.write_bytes(DEEP.read_bytes()[:kept])
    assert is_checkpoint(path)
    with pytest.raises(RemapError, match=r"cut\.hdf5: the file is truncated"):
        opened(path)


def test_files_that_are_absent_or_not_hdf5(tmp_path):
    path = tmp_path / "notes.hdf5"
    with pytest.raises(FileNotFoundError):
        opened(path)
    path.write_text("ClimaCore version")
    assert not is_checkpoint(path)
    with pytest.raises(RemapError, match="isn't an HDF5 file"):
        opened(path)


@pytest.mark.parametrize("version", ["0.13.4", "0.16.0", "1.0.0-DEV"])
def test_a_checkpoint_is_judged_by_its_contents(version, tmp_path):
    writer, values = Writer(tmp_path / "day1.hdf5", version), np.arange(384.0).reshape(24, 4, 4)
    writer.field("T", writer.sphere(), [values])
    with opened(writer.path) as checkpoint:
        np.testing.assert_array_equal(checkpoint["T"], values)
    writer.put("fields/T", data_layout="VIJKFH")
    with pytest.raises(RemapError, match=f"data_layout 'VIJKFH'.* ClimaCore '{version}' wrote it"):
        opened(writer.path)


def test_the_layout_from_before_grids_is_named(tmp_path):
    writer = Writer(tmp_path / "old.hdf5", "0.10.55")
    writer.put("spaces/horizontal_space", type="SpectralElementSpace2D")
    with pytest.raises(RemapError, match=r"'0\.10\.55' wrote it in the layout from before 0\.11"):
        opened(writer.path)


def test_a_file_without_fields(writer):
    writer.sphere()
    with pytest.raises(RemapError, match="holds no fields"):
        opened(writer.path)


@pytest.mark.parametrize(
    ("path", "attrs", "message"),
    [
        ("fields/Y/c", {"data_layout": "VIJKFH"}, "data_layout 'VIJKFH'"),
        ("fields/Y/c", {"data_layout": "VIJHF"}, r"shape \(54, 4, 4, 4, 6\) in the layout VIJHF"),
        ("fields/Y/c", {"field_eltype": "Thermodynamics.PhaseEquil{Float64}"}, "'Thermodynamics.PhaseEquil'"),
        ("fields/Y/c", {"field_eltype": "NTuple{3, Float64}"}, "its type has 3 components"),
        ("fields/Y/c", {"field_eltype": "NTuple{4, Int64}"}, "packs int64 values into an array of float64"),
        ("fields/Y/c", {"staggering": "CellFace"}, "mislabel"),
        ("fields/Y/c", {"grid": "gone"}, "'grids/gone', which is missing"),
        ("grids/horizontal_grid", {"type": "MultiPointGrid"}, "'MultiPointGrid'"),
        ("grids/horizontal_grid", {"quadrature_type": "ClosedUniform"}, "'ClosedUniform'"),
        ("grids/horizontal_grid", {"quadrature_num_points": 40}, "from 2 to 8 .* not 40"),
        ("grids/extruded_finite_difference_grid", {"hypsography_type": "Hybrid"}, "'Hybrid'"),
        ("grids/extruded_finite_difference_grid", {"hypsography_type": "SLEVEAdaption"}, "no attribute 'hypsography_η"),
        ("grids/extruded_finite_difference_grid: level 2", {"level": 7}, "from 1 to 6 as its level"),
        ("meshes/cubedsphere", {"type": "IcosahedralSphere"}, "'IcosahedralSphere'"),
        ("meshes/cubedsphere", {"type": "ConformalCubedSphere", "localelementmap": "IntrinsicMap"}, "Conformal.*Intr"),
        ("meshes/cubedsphere", {"ne": 4000}, "elemorder"),
        ("meshes/z-interval", {"faces": np.arange(7.0)[::-1]}, "ascending faces"),
        ("meshes/z-interval", {"faces": np.arange(3.0)}, "7 finite numbers"),
        ("domains/z-interval", {"coord_type": "PPoint"}, "'PPoint'"),
        ("domains/sphere", {"radius": "large"}, "a finite number as its radius"),
    ],
)
def test_what_is_unsupported_or_inconsistent_is_named(path, attrs, message, writer):
    shutil.copyfile(DEEP, writer.path)
    writer.put(path, **attrs)
    with pytest.raises(RemapError, match=message):
        opened(writer.path)


def test_an_element_listed_twice(writer):
    grid = writer.sphere(1, order=[(1, 1, panel) for panel in (1, 2, 3, 4, 5, 5)])
    writer.field("a", grid, [noise(6, 4, 4)])
    with pytest.raises(RemapError, match="each of its mesh's 6 elements once"):
        opened(writer.path)


def test_the_cure_for_an_unknown_field_works(writer):
    shutil.copyfile(DEEP, writer.path)
    writer.put("fields/Y/c", field_eltype="Mystery")
    with pytest.raises(RemapError, match=r"drop_variables='Y\.c'"):
        opened(writer.path)
    assert "Y.f.u₃.up" in opened(writer.path, drop_variables="Y.c")


def test_fields_on_different_levels_are_opened_apart(writer):
    for name, faces in (("air", [0, 1, 3]), ("air_too", [0, 1, 3]), ("soil", [-4, -1, 0])):
        writer.field(name, writer.column(faces, name), [noise(2)], axes="V")
    with pytest.raises(RemapError, match="'air_too' and 'soil' have different levels"):
        opened(writer.path)
    np.testing.assert_array_equal(opened(writer.path, drop_variables="soil").zref_c, [0.5, 2])


def test_a_field_with_a_coordinates_name_is_kept(writer):
    writer.field("lat", writer.sphere(1), [noise(6, 4, 4)])
    np.testing.assert_array_equal(opened(writer.path)["fields.lat"], noise(6, 4, 4))


def test_a_checkpoint_that_xarray_took_for_netcdf_names_the_engine():
    path = ROOT / "tests/data/climacore/checkpoint_topo_deep.hdf5"
    assert ClimaCoreBackend().guess_can_open(path) and not ClimaCoreBackend().guess_can_open(path.with_suffix(".nc"))
    with xr.open_dataset(path) as empty, pytest.raises(RemapError, match='engine="climacore"'):
        empty.remap.to_grid()


def test_the_manuals_recipe_for_pressure_levels():
    """In isothermal air with a scale height of 7 km, a pressure p lies at 7 km times log(p0 / p)."""
    section = (ROOT / "docs/reference/climacore.md").read_text("utf-8").split("## Pressure levels")[1]
    with xr.open_dataset(ROOT / "tests/data/climacore/checkpoint_topo_deep.hdf5", engine="climacore") as ds:
        ds = ds.assign({"Y.c.ρ": 1e5 / (9.81 * 7000) * np.exp(-ds["z_c"] / 7000), "height": ds["z_c"].variable})
        exec(section.split("```")[1].removeprefix("python"), names := {"ds": ds})
    height = names["on_pressures"]["height"].sel(plev=5e4)
    assert height.notnull().any() and abs(height - 7000 * np.log(2)).max() < 300
