"""The quick look."""

import matplotlib as mpl
import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.collections import LineCollection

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


def coasts_in(ax):
    return [line for each in ax.collections if isinstance(each, LineCollection) for line in each.get_segments()]


@pytest.mark.parametrize("west", [-180, 0])
def test_coasts_are_drawn_in_the_maps_own_longitudes(west):
    field, lon = exact_field(cube(4)), np.arange(west + 5, west + 360, 10)
    ax = field.remap.plot(lat=np.arange(-85, 90, 10), lon=lon).axes
    cape_horn = np.array([(-67.3 - west) % 360 + west, -56.0])
    assert np.linalg.norm(np.concatenate(coasts_in(ax)) - cape_horn, axis=1).min() < 1
    assert ax.get_xlim() == (west, west + 360)


@pytest.mark.parametrize("keywords", [{"coastlines": False}, {"x": "lat", "y": "lon"}])
def test_coasts_are_left_out_on_request_and_from_a_picture_on_its_side(keywords):
    assert not coasts_in(exact_field(cube(4)).remap.plot(grid=10, **keywords).axes)


def test_a_projected_map_has_coasts_without_a_download(monkeypatch):
    crs = pytest.importorskip("cartopy.crs")
    monkeypatch.setattr("cartopy.io.Downloader.acquire_resource", lambda *_: pytest.fail("A download was tried."))
    ax = exact_field(cube(4)).remap.plot(projection=crs.Robinson(), grid=10).axes
    ax.figure.canvas.draw()
    assert coasts_in(ax)


def test_the_command_writes_a_picture_and_replaces_none(tmp_path, capsys):
    remapgpu.sample_dataset(ne=4).to_netcdf(tmp_path / "in.nc")
    arguments = ["plot", str(tmp_path / "in.nc"), "T", "-o", str(tmp_path / "map.png"), "--grid", "5"]
    for more, code, said in [
        ([], 0, "time=0, lev=11"),
        ([], 1, "exists"),
        (["--overwrite", "--isel", "time=2"], 1, "counting from 0"),
        (["--overwrite", "--isel", "time=-1", "--plev", "500hPa", "--no-coastlines"], 0, "time=-1"),
    ]:
        with pytest.raises(SystemExit) as ended:
            cli.run([*arguments, *more])
        assert ended.value.code == code and said in "".join(capsys.readouterr())
    assert pyplot.imread(tmp_path / "map.png").std() > 0.1


def test_panels_take_a_projection_and_the_axes_may_be_named():
    crs, data = pytest.importorskip("cartopy.crs"), remapgpu.sample_dataset(ne=4)
    panels = data.remap.plot("TS", col="time", grid=10, projection=crs.Robinson(), x="lon", y="lat")
    assert all(isinstance(each.projection, crs.Robinson) for each in panels.axs.flat)


@pytest.mark.parametrize(("projection", "is_labelled"), [("PlateCarree", True), ("LambertConformal", False)])
def test_only_a_rectangular_projection_has_its_graticule_labelled(projection, is_labelled):
    crs = pytest.importorskip("cartopy.crs")
    region = {"lat": np.arange(30, 60, 5), "lon": np.arange(-120, -70, 5), "coastlines": False}
    ax = exact_field(cube(4)).remap.plot(projection=getattr(crs, projection)(), **region).axes
    (graticule,) = ax.artists
    assert graticule.left_labels == is_labelled
