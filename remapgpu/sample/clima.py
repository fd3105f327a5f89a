"""A sample checkpoint, in the HDF5 format of ClimaCore.jl."""

import os
from pathlib import Path

import h5py
import numpy as np
import xarray as xr

from remapgpu.errors import RemapError
from remapgpu.formats.climacore.horizontal import read_horizontal
from remapgpu.formats.climacore.records import Record
from remapgpu.sample.history import GAS_CONSTANT
from remapgpu.sample.weather import Weather

_TOP = 30_000.0
_STATE = "@NamedTuple{ρ::Float32, uₕ::ClimaCore.Geometry.Covariant12Vector{Float32}}"


def checkpoint(path: str | os.PathLike[str], ne: int = 16, *, levels: int = 24) -> Path:
    """Write a checkpoint of a shallow atmosphere over terrain, as ClimaCore would, and return its path.

    Its state holds the density `Y.c.ρ` and the covariant wind `Y.c.uₕ`.

    Parameters
    ----------
    path
        The file to write. It may replace an earlier sample, but no other file.
    ne, levels
        The elements along a cube's edge, and the layers up to 30 km.

    Examples
    --------
    >>> path = remapgpu.sample.checkpoint("day0.0.hdf5", ne=4)
    """
    if min(ne, levels) < 1:
        raise RemapError("A sample checkpoint needs ne and levels of at least 1.")
    if Path(path).exists() and not _is_sample(path):
        raise RemapError(f"{path} exists, and is not a sample. Give another name.")
    faces = (_TOP * np.sinh(2.5 * np.linspace(0, 1, levels + 1)) / np.sinh(2.5)).astype("float32")
    with h5py.File(path, "w") as file:
        _describe(file, {"ClimaCore version": "0.15.3", "source": __name__, "time": 0.0})
        _write_grids(file, ne, faces)
        horizontal = read_horizontal(Record(file["grids/horizontal_grid"]))
        nodes = xr.Dataset(horizontal.coordinates())
        weather = Weather(nodes["lat"], nodes["lon"], day=xr.DataArray(0.0))

        centres = xr.DataArray((faces[1:] + faces[:-1]) / 2, dims="level")
        pressure = weather.pressure(weather.altitude * (1 - centres / _TOP) + centres)
        density = pressure / (GAS_CONSTANT * weather.temperature(pressure))
        wind = np.stack([part.transpose(*density.dims) for part in weather.wind(pressure)], axis=-1)
        # A covariant component is the wind's dot product with the tangent along one of the element's own axes.
        first, second = np.einsum("ejild,ejidk->kejil", wind, horizontal.tangents(slice(None)))

        _describe(file.create_group("fields/Y"), {"type": "FieldVector"})
        state = {"field_eltype": _STATE, "grid": "extruded_grid", "staggering": "CellCenter"}
        _write_field(file, "Y/c", [density.values, first, second], state)
        ground = {"field_eltype": "ClimaCore.Geometry.ZPoint{Float32}", "grid": "horizontal_grid"}
        _write_field(file, "_z_surface/extruded_grid", [weather.altitude.values[..., None]], ground)
    return Path(path)


def _is_sample(path: str | os.PathLike[str]) -> bool:
    if not h5py.is_hdf5(path):
        return False
    with h5py.File(path) as file:
        return "source" in Record(file) and Record(file).text("source") == __name__


def _write_grids(file: h5py.File, ne: int, faces: np.ndarray) -> None:
    records: dict[str, dict[str, object]] = {
        "domains/sphere": {"type": "SphereDomain", "radius": np.float32(6.371e6)},
        "meshes/cubedsphere": {
            "type": "EquiangularCubedSphere",
            "domain": "sphere",
            "ne": ne,
            "localelementmap": "NormalizedBilinearMap",
        },
        "topologies/2d": {"type": "Topology2D", "mesh": "cubedsphere"},
        "grids/horizontal_grid": {
            "type": "SpectralElementGrid2D",
            "topology": "2d",
            "quadrature_type": "GLL",
            "quadrature_num_points": 4,
        },
        "domains/z-interval": {
            "type": "IntervalDomain",
            "coord_type": "ZPoint",
            "coord_min": faces[0],
            "coord_max": faces[-1],
            "boundary_names": [b"bottom", b"top"],
        },
        "meshes/z-interval": {
            "type": "IntervalMesh",
            "domain": "z-interval",
            "nelements": len(faces) - 1,
            "faces_type": "Array",
            "faces": faces,
        },
        "topologies/z-interval": {"type": "IntervalTopology", "mesh": "z-interval"},
        "grids/z-interval": {"type": "FiniteDifferenceGrid", "topology": "z-interval"},
        "grids/extruded_grid": {
            "type": "ExtrudedFiniteDifferenceGrid",
            "horizontal_grid": "horizontal_grid",
            "vertical_grid": "z-interval",
            "hypsography_type": "LinearAdaption",
            "hypsography_surface": "_z_surface/extruded_grid",
        },
    }
    for name, attrs in records.items():
        _describe(file.create_group(name), attrs)


def _write_field(file: h5py.File, name: str, components: list[np.ndarray], attrs: dict[str, str]) -> None:
    """Each component lies along (element, j, i, level)."""
    stored = file.create_dataset(f"fields/{name}", data=np.stack(components, axis=1), dtype="float32")
    _describe(stored, {"type": "Field", "data_layout": "VIJFH", **attrs})


def _describe(node: h5py.HLObject, attrs: dict[str, object]) -> None:
    for key, value in attrs.items():
        node.attrs[key] = np.bytes_(value.encode()) if isinstance(value, str) else value
