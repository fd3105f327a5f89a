"""Files that describe a grid: Exodus meshes, ESMF meshes, and anything with its columns' lat and lon."""

import os
import re
from collections.abc import Hashable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

import numpy as np
import xarray as xr

from remapgpu.errors import GridError
from remapgpu.formats import opening, uxgrids
from remapgpu.formats.netcdf import truncation
from remapgpu.grids import sphere
from remapgpu.grids.meshes.mesh import RING
from remapgpu.grids.meshes.quadmesh import QuadMesh

Variables = Mapping[Hashable, xr.Variable]


@contextmanager
def opened(source: xr.Dataset | xr.DataArray | str | os.PathLike[str]) -> Iterator[Variables]:
    """The variables of a Dataset or a file. An ESMF mesh's centres become lat and lon.

    An object from uxarray that has no lat of its own adds the grid that it carries.
    """
    carried = {} if hasattr(source, "lat") else uxgrids.carried_by(source)
    if isinstance(source, xr.DataArray):
        yield {**source.coords.variables, **carried}
    elif isinstance(source, xr.Dataset):
        truncation.check_paths([source.encoding.get("source")])
        centres = source.variables.get("centerCoords")
        lat_and_lon: Variables = {} if centres is None else {"lon": centres[..., 0], "lat": centres[..., 1]}
        yield {**source.variables, **lat_and_lon, **carried}
    else:
        with _open(Path(source).expanduser()) as dataset, opened(dataset) as variables:
            yield variables


def _open(path: Path) -> AbstractContextManager[xr.Dataset]:
    if not os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises on a name that is too long)
        raise GridError(
            f"source={str(path)!r:.200} is neither a file nor a grid's name, such as 'ne30pg2', "
            "'ne30np4:equiangular' or 'ne30np4:bilinear'."
        )
    try:
        return opening.dataset(path, decode_times=False, decode_timedelta=False)
    except OSError as error:
        raise GridError(
            f"source={str(path)!r} can't be read as netCDF ({error.strerror}). Pass an Exodus, SCRIP or ESMF "
            "mesh file, a HOMME template, or a model file with lat and lon."
        ) from None


def exodus_mesh(variables: Variables) -> QuadMesh | None:
    """None if this is no Exodus file."""
    blocks = [each.values for name, each in variables.items() if re.fullmatch(r"connect\d+", str(name))]
    if not blocks:
        return None
    axes = [variables[name].values for name in ("coord", "coordx", "coordy", "coordz") if name in variables]
    vertices = np.vstack(axes or [np.empty(0)]).T.astype(np.float64)
    radii = np.linalg.norm(vertices, axis=1)
    if vertices.shape[1] != 3 or not radii.size or not np.ptp(radii) < 1e-3 * radii.max():
        raise GridError("The Exodus mesh's vertices aren't on a sphere. For a plane, pass source=Plane(x, y).")
    if any(block.shape[1:] != (4,) for block in blocks):
        raise GridError("The Exodus mesh has elements that aren't quadrilaterals. Remap such data with weights=.")
    ring = np.concatenate(blocks)
    if not (ring.size and ring.min() >= 1 and ring.max() <= len(vertices)):
        raise GridError(
            f"The Exodus mesh's elements must name its vertices 1 to {len(vertices):,}, and don't. "
            "Take an undamaged copy of the file."
        )
    return QuadMesh(
        np.ascontiguousarray(sphere.normalised(vertices)), np.ascontiguousarray(ring[:, RING] - 1, np.int32)
    )
