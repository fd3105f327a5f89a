"""Components are made here from a known wind, by the definitions of the two bases, and must give it back."""

import numpy as np
import pytest

from remapgpu.grids.quadrature import Quadrature
from remapgpu.grids.sphere import to_vectors
from tests.formats.climacore.checkpoints import RADIUS, assert_close, opened
from tests.support import noise

FACES = np.array([0.0, 100, 400, 1000])
NAMES = ("east", "north", "up")


def sloping_box(writer):
    """A grid of one 200 m by 60 m element over a tilted plane, and its Jacobian at the centres."""
    xi, eta = np.meshgrid(*[Quadrature("gll", 4).points] * 2)
    surface = (50 + 20 * xi - 7 * eta)[None]
    grid = writer.extruded(writer.box([0, 200], [0, 60], periodic=""), FACES, surface)
    decay = 1 - (FACES[1:] + FACES[:-1]) / 2000
    jacobian = np.zeros((1, 4, 4, 3, 3, 3))
    jacobian[..., 0, 0], jacobian[..., 1, 1] = 100, 30
    jacobian[..., 2, 0], jacobian[..., 2, 1] = 20 * decay, -7 * decay
    jacobian[..., 2, 2] = np.diff(FACES) * (1 - surface[..., None] / 1000)
    return grid, jacobian


@pytest.mark.parametrize("kind", ["Covariant123", "Contravariant123", "UVW"])
def test_full_vectors_over_terrain(kind, writer):
    grid, jacobian = sloping_box(writer)
    wind = noise(1, 4, 4, 3, 3)
    matrix = {"Covariant123": jacobian.mT, "Contravariant123": np.linalg.inv(jacobian), "UVW": np.eye(3)}[kind]
    writer.field("u", grid, np.einsum("...ab,...b->a...", matrix, wind), f"{kind}Vector{{Float64}}")
    ds = opened(writer.path)
    assert_close(np.stack([ds[f"u.{name}"] for name in NAMES], axis=-1), wind)


def test_a_tensor_is_converted_along_both_axes(writer):
    grid, jacobian = sloping_box(writer)
    local = noise(1, 4, 4, 3, 3, 3)
    stored = np.einsum("...ab->ba...", jacobian.mT @ local @ np.linalg.inv(jacobian).mT).reshape(9, 1, 4, 4, 3)
    axes = "Tuple{CovariantAxis{(1, 2, 3)}, ContravariantAxis{(1, 2, 3)}}"
    writer.field("τ", grid, stored, f"AxisTensor{{Float64, 2, {axes}, SMatrix{{3, 3, Float64, 9}}}}")
    ds = opened(writer.path)
    for a, b in np.ndindex(3, 3):
        assert_close(ds[f"τ.{NAMES[a]}_{NAMES[b]}"], local[..., a, b])
    assert "units" not in ds["τ.up_east"].attrs


@pytest.mark.parametrize(
    ("level", "thickness"), [({"level": 2}, 300), ({"level_half": 1}, 200), ({"level_half": 3}, 600)]
)
def test_a_level_grid_has_its_levels_metric(level, thickness, writer):
    full = writer.extruded(writer.box([0, 1], [0, 1]), FACES)
    grid = writer.put("grids/level", type="LevelGrid", full_grid=full, **level)
    writer.field("w", grid, [noise(1, 4, 4)], "Covariant3Vector{Float64}")
    assert_close(opened(writer.path)["w.up"], noise(1, 4, 4) / thickness)


def test_a_direction_that_the_grid_lacks_has_a_metric_of_one(writer):
    u, v = noise(2, 1, 4, 3)
    writer.field("u", writer.extruded(writer.line([0, 50]), FACES), [u, v], "Covariant12Vector{Float64}", "HIV")
    ds = opened(writer.path)
    assert_close([ds["u.east"], ds["u.north"]], [u / 25, v])


def test_a_column(writer):
    u, w = noise(2, 4)
    writer.field("u", writer.column(FACES), [u, w], "Covariant13Vector{Float64}", "V", "VF", "CellFace")
    ds = opened(writer.path)
    assert_close([ds["u.east"], ds["u.up"]], [u, w / [100, 200, 450, 600]])


@pytest.mark.parametrize(
    ("mesh", "element_map"),
    [
        ("EquiangularCubedSphere", "IntrinsicMap"),
        ("EquidistantCubedSphere", "IntrinsicMap"),
        ("EquidistantCubedSphere", "NormalizedBilinearMap"),
        ("ConformalCubedSphere", "NormalizedBilinearMap"),
    ],
)
def test_a_gradient_on_every_sphere(mesh, element_map, writer):
    """The covariant components of a gradient are the slopes along xi and eta. That of R x is known."""
    grid = writer.sphere(8, 8, mesh, element_map)
    writer.field("shape", grid, [np.zeros((384, 8, 8))])
    with opened(writer.path) as ds:
        lat, lon = ds.lat.values, ds.lon.values
    x = RADIUS * to_vectors(lat.ravel(), lon.ravel())[:, 0].reshape(lat.shape)
    powers = np.vander(Quadrature("gll", 8).points, increasing=True)
    slopes = np.roll(powers, 1, axis=1) * np.arange(8) @ np.linalg.inv(powers)
    writer.field("g", grid, [x @ slopes.T, slopes @ x], "Covariant12Vector{Float64}")
    ds, lat, lon = opened(writer.path), np.radians(lat), np.radians(lon)
    # The tolerance is the error of differentiating a polynomial of degree 7.
    assert_close([ds["g.east"], ds["g.north"]], [-np.sin(lon), -np.sin(lat) * np.cos(lon)], 1e-6)
