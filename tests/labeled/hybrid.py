"""A history on hybrid levels whose values on any other levels are known exactly."""

import numpy as np
import xarray as xr

from tests.support import cube, noise, on_grid

PLEV = [20000.0, 85000.0, 50000.0]
GRID = (6, 12)


def history(ne=2, times=3):
    """Fields that are linear in log p, or in z, so that every column has the same exact answer."""
    grid = cube(ne)
    edges = np.linspace(0.02, 1, 8)
    hybi = xr.DataArray(np.clip(edges - 0.2, 0, 1) / 0.8, dims="ilev")
    hyai = edges - hybi
    hyam, hybm = (xr.DataArray((each.values[1:] + each.values[:-1]) / 2, dims="lev") for each in (hyai, hybi))
    ps = xr.DataArray(1e5 + 900 * noise(times, grid.size), dims=("time", "ncol"), attrs={"units": "Pa"})
    mid, interface = ((a * 1e5 + b * ps).transpose("time", ..., "ncol") for a, b in ((hyam, hybm), (hyai, hybi)))
    data = on_grid(grid, PS=ps, hyam=hyam, hybm=hybm, hyai=hyai, hybi=hybi, P0=1e5)
    data = data.assign(T=np.log(mid), FLUX=2 * np.log(interface), Z3=8000 * np.log(ps / mid) + 100)
    data = data.assign(Q=3 * data["Z3"], PHIS=("ncol", np.full(grid.size, 100 * 9.80616)))
    for name in ("T", "FLUX", "Z3", "Q"):
        data[name] = (data[name].transpose("time", ..., "ncol").drop_attrs()).copy()
    return data.assign_coords(lev=1000 * (hyam + hybm).values, ilev=1000 * edges)


def pressures(data, a="hyam", b="hybm"):
    return (data[a] * 1e5 + data[b] * data["PS"]).drop_attrs()


def assert_exact(result, names=("T", "FLUX")):
    for name in names:
        exact = {"T": 1, "FLUX": 2}[name] * np.log(result["plev"])
        np.testing.assert_allclose(result[name], exact.broadcast_like(result[name]), rtol=1e-13)


def as_fields(data, mid="PMID", interface="PINT"):
    return data.assign({mid: pressures(data), interface: pressures(data, "hyai", "hybi")})
