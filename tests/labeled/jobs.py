"""One job of each kind that a Dask graph can hold, and data that tells when it is read."""

import dask.array as da
import numpy as np
import xarray as xr

import remapgpu
from remapgpu.grids import Grid
from remapgpu.grids.quadrature import NP4
from tests.grids.meshes import refined
from tests.support import noise, on_grid

KINDS = ("plain", "winds", "levels", "conservative", "map", "refined", "track")


def history(times=4):
    return remapgpu.sample_dataset(4, levels=5, times=times)


def job(kind, folder):
    """A Dataset, and the call that remaps it."""
    ds = history()
    if kind == "refined":
        grid = Grid(refined(), NP4)
        ds = on_grid(grid, T=(("time", "lev", "ncol"), noise(4, 5, grid.size, dtype="f4")))
    if kind == "track":
        return ds, lambda data, **more: data.remap.to_points(
            lat=np.linspace(-90, 90, 50), lon=np.linspace(0, 720, 50), **more
        )
    if kind == "map" and not (folder / "map.nc").exists():
        remapgpu.Remapper(ds, 10, method="bilinear").to_netcdf(folder / "map.nc")
    keywords = {
        "plain": {"vectors": False},
        "levels": {"plev": [100_000, 85_000, 50_000], "extrapolate": "ecmwf"},
        "conservative": {"grid": 30, "method": "conservative"},
        "map": {"weights": folder / "map.nc"},
    }.get(kind, {})
    return ds, lambda data, **more: data.remap.to_grid(**keywords, **more)


class Watched:
    """An array that notes each piece that is taken from it."""

    def __init__(self, values):
        self.values, self.reads = values, []
        self.shape, self.dtype, self.ndim = values.shape, values.dtype, values.ndim

    def __getitem__(self, index):
        self.reads.append(index)
        return self.values[index]

    def variable(self, dims, chunks):
        return xr.Variable(dims, da.from_array(self, chunks, name=False, meta=self.values))
