import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest
import xarray as xr
from scipy.sparse import coo_array

import remapgpu
from remapgpu.grids.grid import Grid
from tests.support import BACKENDS, cube, noise, on_grid, shared_file

GRID = cube(4)
LINEAR = ["spectral", "bilinear", "nearest", "conservative"]
TARGETS = {
    "global": {"grid": 10},
    "descending region": {"lat": np.arange(60.0, 0, -10), "lon": np.arange(-30.0, 40, 10)},
    "poles and seam": {"lat": np.linspace(-90, 90, 19), "lon": np.arange(0.0, 360, 10)},
}


def reference(name):
    return xr.load_dataset(shared_file(f"tempest/{name}.nc"), decode_times=False)


def matrix_in(file):
    return coo_array((file.S, (file.row - 1, file.col - 1)), (file.sizes["n_b"], file.sizes["n_a"])).tocsr()


@pytest.fixture
def data():
    return on_grid(GRID, f=(("lev", "ncol"), noise(3, GRID.size)))


@pytest.fixture(scope="module")
def map_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("maps") / "map.nc"
    remapgpu.Remapper(GRID, 10, method="conservative").to_netcdf(path)
    return path


@pytest.fixture
def changed(map_path, tmp_path):
    def write(change, **options):
        change(xr.load_dataset(map_path)).drop_encoding().to_netcdf(tmp_path / "changed.nc", **options)
        return tmp_path / "changed.nc"

    return write


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("kind", ["highorder", "mono", "intbilin"])
def test_tempests_maps_give_tempests_answers(kind, backend):
    path, expected = shared_file(f"tempest/map_ne4np4_18x36_{kind}.nc"), reference(f"tempest_ne4np4_18x36_{kind}")
    result = reference("ne4np4_fields").remap.to_grid(weights=path, backend=backend)
    for name in expected.variables:
        np.testing.assert_allclose(result[name], expected[name], rtol=0, atol=1e-13)


@pytest.mark.parametrize(
    "source, answer, min_valid",
    [
        ("hist_ne4np4", "ncremap_mono_rnr0", 0),
        ("hist_ne4np4", "ncremap_mono_rnr05", 0.5),
    ],
)
def test_ncremaps_answers(source, answer, min_valid):
    path, expected = shared_file("tempest/map_ne4np4_scrip18x36_mono.nc"), reference(answer)
    result = reference(source).remap.to_grid(weights=path, min_valid=min_valid)
    for name, variable in expected.variables.items():
        if variable.dtype.kind == "f":
            assert result[name].dims == variable.dims
            np.testing.assert_allclose(result[name], variable, rtol=5e-7, err_msg=name)


@pytest.mark.parametrize("dtype, roundings", [("f8", 1), ("f4", 14)])
def test_ncremaps_answer_on_pressure_levels(dtype, roundings):
    """ncremap sums in double precision and rounds once. In single, 49 weights and 49 sums round: 2 sqrt(49)."""
    # That run didn't renormalise, so its masked SST is left out.
    data, expected = (reference(name)[["T", "PS"]] for name in ("ncremap_vrt_native", "ncremap_vrt_mono"))
    result = data.astype(dtype).remap.to_grid(weights=shared_file("tempest/map_ne4np4_scrip18x36_mono.nc"))
    xr.testing.assert_allclose(result[["T", "PS"]], expected.astype(dtype), rtol=roundings * 2.0**-24)


def test_a_map_onto_columns_gives_data_that_can_be_remapped_again():
    path, data = shared_file("models/map_ne4np4_to_ne2np4_mono.nc"), reference("ne4np4_fields")
    result = data.remap.to_grid(weights=path)
    file = xr.load_dataset(path)
    np.testing.assert_allclose(result.noise, matrix_in(file) @ data.noise.values, atol=1e-13)
    np.testing.assert_array_equal(result.area, file.area_b)
    assert remapgpu.Remapper(result).source.name == "ne2np4:bilinear"


@pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)
@pytest.mark.parametrize("method", LINEAR)
def test_a_written_map_gives_our_answer(data, tmp_path, method, target):
    remapper = remapgpu.Remapper(data, method=method, **target)
    remapper.to_netcdf(tmp_path / "map.nc")
    expected, file = remapper(data), xr.load_dataset(tmp_path / "map.nc")
    np.testing.assert_allclose(data.f.values @ matrix_in(file).T, expected.f.values.reshape(3, -1), atol=1e-13)
    xr.testing.assert_allclose(data.remap.to_grid(weights=tmp_path / "map.nc"), expected, atol=1e-13)
    assert [path.name for path in tmp_path.iterdir()] == ["map.nc"]


@pytest.mark.parametrize("shape", [(6,), (2, 3)])
def test_maps_onto_points(data, tmp_path, shape):
    remapper = remapgpu.Remapper.for_points(
        data, lat=20 * noise(*shape), lon=90 * noise(*shape, seed=1), method="bilinear"
    )
    remapper.to_netcdf(tmp_path / "map.nc")
    result, expected = data.remap.to_points(weights=tmp_path / "map.nc"), remapper(data)
    for name in "f", "lat", "lon":
        np.testing.assert_allclose(result[name], expected[name], atol=1e-13)


@pytest.mark.parametrize("method", LINEAR)
def test_a_regional_sources_map_holds_the_missing_value_rule(tmp_path, method):
    inside = GRID.positions()[:, 0] > 0.3
    region = replace(GRID, columns=np.where(inside, np.cumsum(inside) - 1, -1).astype(np.int32))
    values, remapper = noise(region.size), remapgpu.Remapper(region, 10, method=method)
    remapper.to_netcdf(tmp_path / "map.nc")
    expected = remapper.apply(values)
    np.testing.assert_allclose(
        remapgpu.Remapper(region, weights=tmp_path / "map.nc").apply(values), expected, atol=1e-13
    )
    np.testing.assert_array_equal(xr.load_dataset(tmp_path / "map.nc").mask_b, np.isfinite(expected).ravel())


@pytest.mark.skipif(not shutil.which("ncremap"), reason="ncremap is not installed")
@pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)
@pytest.mark.parametrize("name, method", [("ne4np4:bilinear", "spectral"), ("ne4pg2", "conservative")])
def test_ncremap_gives_our_answer(tmp_path, name, method, target):
    grid = Grid.from_name(name)
    data = on_grid(grid, f=(("lev", "ncol"), noise(3, grid.size)))
    data.to_netcdf(tmp_path / "in.nc", encoding={name: {"_FillValue": None} for name in data})
    remapper = remapgpu.Remapper(data, method=method, **target)
    remapper.to_netcdf(tmp_path / "map.nc")
    command = ["ncremap", "--no_stdin", "-m", "map.nc", "-i", "in.nc", "-o", "out.nc"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, stdin=subprocess.DEVNULL)
    result, expected = xr.load_dataset(tmp_path / "out.nc"), remapper(data)
    for each in "f", "lat", "lon", "area":
        np.testing.assert_allclose(result[each], expected[each], atol=1e-13, err_msg=each)


def test_data_in_any_form(data, map_path):
    expected = data.remap.to_grid(10, method="conservative").f
    forms = [
        data.drop_vars(["lat", "lon"]).rename(ncol="cells"),
        data.chunk(lev=1),
        data.assign(lat=np.radians(data.lat), lon=np.radians(data.lon)),
        data.assign(lon=((data.lon + 180) % 360 - 180).astype("f4")),
        on_grid(cube(4, element_map="equiangular"), f=data.f),
    ]
    remapper = remapgpu.Remapper(data, weights=str(map_path))
    for result in [*(form.remap.to_grid(weights=map_path).f for form in forms), remapper(data.f)]:
        np.testing.assert_allclose(result, expected, atol=1e-14)
        assert result.attrs["remap_method"] == "map_file"


def test_dask_tasks_share_one_copy_of_the_map(data, map_path):
    graph = data.assign(g=data.f + 1).chunk(lev=1).remap.to_grid(weights=map_path).__dask_graph__()
    assert sum("remap-recipe" in str(key) for key in graph) == 1


def test_flags_take_the_column_with_the_greatest_weight(map_path):
    result = on_grid(GRID, number=("ncol", np.arange(GRID.size))).remap.to_grid(weights=map_path).number
    assert result.dtype.kind == "i"
    np.testing.assert_array_equal(result.values.ravel(), matrix_in(xr.load_dataset(map_path)).toarray().argmax(axis=1))


def test_a_masked_map_is_missing_data(data, map_path, changed):
    masked = data.lat.values > 20
    path = changed(lambda file: file.isel(n_s=~masked[file.col - 1]))
    expected = data.assign(f=data.f.where(~masked)).remap.to_grid(weights=map_path)
    xr.testing.assert_allclose(data.remap.to_grid(weights=path), expected, atol=1e-13)


def test_rows_that_are_a_little_short_stay_as_they_are(changed):
    path = changed(lambda file: file.assign(S=file.S * 0.999))
    np.testing.assert_allclose(remapgpu.Remapper(GRID, weights=path).apply(np.ones(GRID.size, "f4")), 0.999, rtol=1e-6)


def in_radians(file):
    names = [f"{axis}{part}_{side}" for axis in "xy" for part in "cv" for side in "ab"]
    return file.assign({name: np.radians(file[name]).assign_attrs(units="radians") for name in names})


def in_halves(file):
    return file.isel(n_s=np.tile(np.arange(file.sizes["n_s"])[::-1], 2)).assign(S=lambda twice: twice.S / 2)


@pytest.mark.parametrize(
    "change",
    [
        in_radians,
        in_halves,
        lambda file: file.isel(dst_grid_rank=[1, 0]),
        lambda file: file.assign(area_b=file.area_b * 0, xc_a=file.xc_a * 0, yc_a=file.yc_a * 0),
        lambda file: file.assign(xv_b=file.xv_b % 360),
        lambda file: file[["S", "row", "col", "xc_b", "yc_b", "src_grid_dims", "dst_grid_dims"]],
    ],
)
def test_maps_as_other_programs_write_them(data, map_path, changed, change):
    xr.testing.assert_allclose(data.remap.to_grid(weights=changed(change)), data.remap.to_grid(weights=map_path))


@pytest.mark.parametrize(
    "change, message",
    [
        (lambda file: file.isel(n_s=slice(0)), "matrix is empty"),
        (lambda file: file.assign(S=file.S * 0), "matrix is empty"),
        (lambda file: file.assign(S=file.S.where(file.row != 5)), "NaN"),
        (lambda file: file.assign(row=file.row - 1), "row indices are out of range"),
        (lambda file: file.assign(col=file.col + 1), "col indices are out of range"),
        (lambda file: file.assign(dst_grid_dims=file.dst_grid_dims + 1), "dst_grid_dims"),
        (lambda file: file[["S", "row", "col"]], "weights and no grids.*Pass the target"),
        (lambda file: file.drop_vars(["S", "yc_b"]), "no S, yc_b"),
        (lambda file: file.pad(n_a=(0, 1), mode="edge"), "source of 867 columns"),
        (lambda file: file.roll(n_a=1), "aren't the data's"),
    ],
)
def test_bad_maps_are_refused(data, changed, change, message):
    with pytest.raises(remapgpu.RemapError, match=message):
        data.remap.to_grid(weights=changed(change))


@pytest.mark.parametrize("form, message", [("NETCDF3_64BIT", "truncated"), ("NETCDF4", "can't be read")])
def test_a_map_that_was_cut_short_is_refused(data, changed, form, message):
    path = changed(lambda file: file, format=form)
    path.write_bytes(path.read_bytes()[:-5000])
    with pytest.raises(remapgpu.RemapError, match=message):
        data.remap.to_grid(weights=path)


def test_a_remapper_checks_later_data_too(data, map_path):
    with pytest.raises(remapgpu.GridError, match="aren't the data's"):
        remapgpu.Remapper(data, weights=map_path)(data.roll(ncol=1))


def test_a_map_that_is_written_again_is_read_again(data, tmp_path):
    for resolution in 30, 45:
        remapgpu.Remapper(data, resolution).to_netcdf(tmp_path / "map.nc")
        assert data.remap.to_grid(weights=tmp_path / "map.nc").sizes["lat"] == 180 // resolution


@pytest.mark.parametrize(
    "keywords, message",
    [
        ({"grid": 1}, "or grid="),
        ({"method": "spectral"}, "or method="),
        ({"source": "ne4pg2"}, "or source="),
        ({"weights": "absent.nc"}, "no map file"),
        ({"weights": np.ones(3)}, "path of a map"),
    ],
)
def test_options_that_contradict_a_map(data, map_path, keywords, message):
    with pytest.raises(remapgpu.RemapError, match=message):
        data.remap.to_grid(**{"weights": map_path} | keywords)


@pytest.mark.parametrize(
    "method, name, message",
    [
        ("auto", "map.nc", "spectral, bilinear, nearest, conservative"),
        ({"f": "spectral"}, "map.nc", "one method"),
        ("spectral", "absent/map.nc", "folder that exists"),
    ],
)
def test_what_cant_be_written(data, tmp_path, method, name, message):
    with pytest.raises(remapgpu.RemapError, match=message):
        remapgpu.Remapper(data, method=method).to_netcdf(tmp_path / name)
    assert not list(tmp_path.iterdir())


def test_a_failed_write_keeps_the_old_file(data, tmp_path, monkeypatch):
    def fill_the_disk(path, data_model):
        path.write_text("half")
        raise OSError("No space left on device")

    (tmp_path / "map.nc").write_text("old")
    monkeypatch.setattr("remapgpu.formats.opening.creating", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        remapgpu.Remapper(data, method="nearest").to_netcdf(tmp_path / "map.nc")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
