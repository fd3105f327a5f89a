"""Makes answers.nc: first-order conservative results from TempestRemap 2.2.0 and CDO 2.5.0.

With both on the PATH, run `python -m tests.data.directions.make`. Each answer is the tool's own map applied to
seeded noise, which tests every weight at once.
"""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
import xarray as xr
from scipy.sparse import csr_array

from remapgpu.grids.kinds.latlon import LatLon
from remapgpu.grids.kinds.native import NativeTarget
from tests.grids.polygons import REFERENCE_PAIRS, reference_grids, scrip
from tests.support import noise


def run(folder, command):
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)


def by_tempest(folder):
    run(folder, "GenerateOverlapMesh --a a.nc --b b.nc --out overlap.g")
    meshes = "--in_mesh a.nc --out_mesh b.nc --ov_mesh overlap.g"
    run(folder, f"GenerateOfflineMap {meshes} --in_type fv --out_type fv --in_np 1 --out_double --out_map map.nc")
    weights = xr.load_dataset(folder / "map.nc")
    return csr_array((weights["S"].values, (weights["row"].values - 1, weights["col"].values - 1)))


def by_cdo(folder):
    run(folder, "cdo gencon,b.nc -const,1,a.nc map.nc")
    weights = xr.load_dataset(folder / "map.nc")
    rows, columns = weights["dst_address"].values - 1, weights["src_address"].values - 1
    return csr_array((weights["remap_matrix"].values[:, 0], (rows, columns)))


def write_grid(grid, path, for_cdo):
    if isinstance(grid, LatLon) and for_cdo:
        # CDO takes latitude circles for edges only on a grid that it knows to be rectilinear.
        lat_bounds = grid.bounds[0][:, ::-1] if grid.cells.lat[0] > 0 else grid.bounds[0]
        lat, lon = (" ".join(map(repr, each.ravel().tolist())) for each in (lat_bounds, grid.bounds[1]))
        centres = [" ".join(map(repr, each.tolist())) for each in (grid.cells.lat, grid.cells.lon)]
        path.write_text(
            f"gridtype = lonlat\nysize = {grid.shape[0]}\nxsize = {grid.shape[1]}\n"
            f"yvals = {centres[0]}\nxvals = {centres[1]}\nybounds = {lat}\nxbounds = {lon}\n"
        )
    else:
        scrip(grid.cells if isinstance(grid, LatLon) else NativeTarget.of(grid)).to_netcdf(path)


if __name__ == "__main__":
    grids, answers = reference_grids(), {}
    for tool, source, target in REFERENCE_PAIRS:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            write_grid(grids[source], folder / "a.nc", tool == "cdo")
            write_grid(grids[target], folder / "b.nc", tool == "cdo")
            matrix = by_cdo(folder) if tool == "cdo" else by_tempest(folder)
        answers[f"{tool}_{source}_to_{target}"] = target, np.asarray(matrix @ noise(grids[source].size))
    xr.Dataset(answers).to_netcdf(Path(__file__).with_name("answers.nc"), format="NETCDF3_CLASSIC", engine="netcdf4")
