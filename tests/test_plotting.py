"""The quick look."""

import matplotlib as mpl
import numpy as np
import pytest
from matplotlib import pyplot

import remapgpu
from remapgpu import RemapError, cli
from tests.support import cube, on_grid, y22


@pytest.fixture(autouse=True)
def without_a_screen():
    mpl.use("agg")
    yield
    pyplot.close("all")


def exact_field(grid):
    attrs = {"long_name": r"costs $\nonsense$", "units": "K"}
    return on_grid(grid, f=("ncol", y22(*grid.coordinates()), attrs)).set_coords(["lat", "lon"])["f"]


def test_the_map_has_the_fields_values_at_the_pictures_resolution():
    ax = pyplot.figure(figsize=(3, 2), dpi=100).add_subplot()
    pixels = ax.get_window_extent().width
    mesh = exact_field(cube(8)).remap.plot(ax=ax, cmap="Blues", vmin=0, vmax=4)
    corners = mesh.get_coordinates()
    lon, lat = np.moveaxis((corners[1:, 1:] + corners[:-1, :-1]) / 2, -1, 0)
    np.testing.assert_allclose(mesh.get_array(), y22(lat, lon), atol=0.01)
    assert abs(lon.shape[1] - pixels) <= 1 and mesh.get_clim() == (0, 4) and mesh.cmap.name == "Blues"
    assert ax.get_title() == "f on ne8np4" and "[K]" in mesh.colorbar.ax.get_ylabel()
    ax.figure.canvas.draw()


def test_further_axes_must_be_selected_or_made_panels():
    data = remapgpu.sample_dataset(ne=4)
    with pytest.raises(RemapError, match=r"isel\(time=0, lev=0\)"):
        data.remap.plot("T")
    assert data.remap.plot("TS", col="time", grid=10).axs.shape == (1, 2)
    assert "plev = 50000 Pa" in data.isel(time=[0]).remap.plot("T", plev="500hPa", grid=10).axes.get_title()


@pytest.mark.parametrize("has_data", [False, True])
def test_coastlines_are_drawn_only_from_data_on_disk(has_data, tmp_path, monkeypatch):
    cartopy, shapefile = pytest.importorskip("cartopy"), pytest.importorskip("shapefile")
    from cartopy.mpl.feature_artist import FeatureArtist

    for key in "data_dir", "pre_existing_data_dir":
        monkeypatch.setitem(cartopy.config, key, tmp_path)
    monkeypatch.setattr("cartopy.io.Downloader.acquire_resource", lambda *_: pytest.fail("A download was tried."))
    if has_data:
        with shapefile.Writer(tmp_path / "shapefiles/natural_earth/physical/ne_110m_coastline") as file:
            file.field("name", "C")
            file.line([[[0, 0], [40, 30]]])
            file.record("a coast")
    ax = exact_field(cube(4)).remap.plot(projection=cartopy.crs.Robinson(), grid=10).axes
    ax.figure.canvas.draw()
    assert any(isinstance(each, FeatureArtist) for each in ax.get_children()) == has_data


def test_the_command_writes_a_picture_and_replaces_none(tmp_path, capsys):
    remapgpu.sample_dataset(ne=4).to_netcdf(tmp_path / "in.nc")
    arguments = ["plot", str(tmp_path / "in.nc"), "T", "-o", str(tmp_path / "map.png"), "--grid", "5"]
    for more, code, said in [
        ([], 0, "time=0, lev=11"),
        ([], 1, "exists"),
        (["--overwrite", "--isel", "time=2"], 1, "counting from 0"),
        (["--overwrite", "--isel", "time=-1", "--plev", "500hPa"], 0, "time=-1"),
    ]:
        with pytest.raises(SystemExit) as ended:
            cli.run([*arguments, *more])
        assert ended.value.code == code and said in "".join(capsys.readouterr())
    assert pyplot.imread(tmp_path / "map.png").std() > 0.1


def test_panels_take_a_projection_and_the_axes_may_be_named():
    crs, data = pytest.importorskip("cartopy.crs"), remapgpu.sample_dataset(ne=4)
    panels = data.remap.plot("TS", col="time", grid=10, projection=crs.Robinson(), x="lon", y="lat")
    assert all(isinstance(each.projection, crs.Robinson) for each in panels.axs.flat)
