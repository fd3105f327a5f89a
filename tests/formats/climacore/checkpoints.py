"""Real checkpoints with ClimaCore's answers, and a writer of made-up ones in the same format."""

import h5py
import numpy as np
import pytest
import xarray as xr

from remapgpu.formats.climacore import ClimaCoreBackend
from tests.support import ROOT, shared_file

BUNDLED = ROOT / "tests" / "data" / "climacore"
RADIUS = 6.371e6
REAL = pytest.mark.parametrize(
    ("case", "bundled"),
    [
        *((case, True) for case in ("topo_deep", "v0_14_topo")),
        *((case, False) for case in ("flat", "float32", "topo_deep", "v0_14_topo")),
    ],
)


def opened(path, **options):
    return xr.open_dataset(path, engine=ClimaCoreBackend, **options)


def real(case, bundled):
    """A checkpoint's path, its answers, and the tolerance of its precision."""
    name = f"checkpoint_{case}.hdf5"
    path = BUNDLED / name if bundled else shared_file(f"climacore/{name}")
    return path, xr.load_dataset(path.with_suffix(".nc")), 1e-5 if case == "float32" else 1e-12


def assert_close(result, expected, tolerance=1e-12):
    expected = np.asarray(expected)
    np.testing.assert_allclose(np.asarray(result), expected, rtol=0, atol=tolerance * np.abs(expected).max())


def _describe(node, attrs):
    for key, value in attrs.items():
        if value is not None:
            node.attrs[key] = np.bytes_(value.encode()) if isinstance(value, str) else value


class Writer:
    """Each method adds an object as ClimaCore's writer would, and returns its name."""

    def __init__(self, path, version="0.15.3"):
        self.path = path
        with h5py.File(path, "w") as file:
            _describe(file, {"ClimaCore version": version})

    def put(self, path, data=None, **attrs):
        with h5py.File(self.path, "a") as file:
            if data is not None:
                file[path] = data
            _describe(file[path] if path in file else file.create_group(path), attrs)
        return path.partition("/")[2]

    def interval(self, axis, faces, periodic=False, name=None):
        name, faces = name or f"{axis}-interval", np.asarray(faces, float)
        ends = {"coord_min": faces[0], "coord_max": faces[-1], "boundary_names": None if periodic else [b"a", b"b"]}
        self.put(f"domains/{name}", type="IntervalDomain", coord_type=f"{axis.upper()}Point", **ends)
        uniform = np.allclose(np.diff(faces, 2), 0)
        spacing = {"faces_type": "Range"} if uniform else {"faces_type": "Array", "faces": faces}
        self.put(f"meshes/{name}", type="IntervalMesh", domain=name, nelements=len(faces) - 1, **spacing)
        return self.put(f"topologies/{name}", type="IntervalTopology", mesh=name)

    def _spectral(self, dimensions, topology, nq, quadrature):
        kind = f"SpectralElementGrid{dimensions}D"
        rule = {"quadrature_type": quadrature, "quadrature_num_points": nq}
        return self.put("grids/horizontal_grid", type=kind, topology=topology, **rule)

    def _surface(self, mesh, order, nq, quadrature):
        self.put("topologies/2d", type="Topology2D", mesh=mesh)
        if order is not None:
            self.put("topologies/2d/elemorder", order)
        return self._spectral(2, "2d", nq, quadrature)

    def sphere(
        self, ne=2, nq=4, mesh="EquiangularCubedSphere", map="NormalizedBilinearMap", quadrature="GLL", order=None
    ):
        self.put("domains/sphere", type="SphereDomain", radius=RADIUS)
        mesh = self.put("meshes/cubedsphere", type=mesh, ne=ne, localelementmap=map, domain="sphere")
        return self._surface(mesh, order, nq, quadrature)

    def box(self, x, y, periodic="xy", nq=4, order=None):
        x, y = self.interval("x", x, "x" in periodic), self.interval("y", y, "y" in periodic)
        mesh = self.put("meshes/rectilinear", type="RectilinearMesh", intervalmesh1=x, intervalmesh2=y)
        return self._surface(mesh, order, nq, "GLL")

    def line(self, x, periodic=True, nq=4):
        return self._spectral(1, self.interval("x", x, periodic), nq, "GLL")

    def column(self, faces, name="z-interval"):
        return self.put(f"grids/{name}", type="FiniteDifferenceGrid", topology=self.interval("z", faces, name=name))

    def extruded(self, horizontal, faces, surface=None, **attrs):
        name = "extruded_finite_difference_grid"
        if surface is not None:
            field = self.field(f"_z_surface/{name}", horizontal, [surface], "ClimaCore.Geometry.ZPoint{Float64}")
            attrs = {"hypsography_type": "LinearAdaption", "hypsography_surface": field} | attrs
        grids = {"horizontal_grid": horizontal, "vertical_grid": self.column(faces)}
        return self.put(f"grids/{name}", type="ExtrudedFiniteDifferenceGrid", **grids, **attrs)

    def field(self, name, grid, components, eltype="Float64", axes=None, layout="VIJFH", staggering="CellCenter"):
        """Each of `components` has the `axes`, by default the first of H, J, I and V."""
        values = np.stack(components)
        axes = "F" + ("HJIV"[: values.ndim - 1] if axes is None else axes)
        stored = layout.removeprefix("Data")[::-1]
        lacking = "".join(axis for axis in stored if axis not in axes)
        values = np.einsum(f"{axes}{lacking}->{stored}", values.reshape(values.shape + (1,) * len(lacking)))
        attrs = {"data_layout": layout, "field_eltype": eltype, "grid": grid}
        return self.put(f"fields/{name}", values, type="Field", staggering=staggering if "V" in axes else None, **attrs)
