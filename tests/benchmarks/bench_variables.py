"""How the time to convert a file grows with the number of its variables. Ten times as many should take ten times."""

import tempfile
from functools import partial
from pathlib import Path

import remapgpu
from tests.benchmarks.harness import seconds, within

FORMATS = {
    "netCDF-3": {"format": "NETCDF3_64BIT", "engine": "scipy"},
    "netCDF-4": {"format": "NETCDF4", "engine": "netcdf4"},
    "netCDF-4 classic": {"format": "NETCDF4", "engine": "netcdf4", "convert_to": "netcdf4-classic"},
    "netCDF-4 with Zstandard": {"format": "NETCDF4", "engine": "netcdf4", "compression": "zstd"},
}


def conversion(path, fields, convert_to=None, compression=None, **how):
    """Write tiny fields, and a quarter as many time series that are only copied. Gives the call that converts them."""
    sample = remapgpu.sample_dataset(ne=3, levels=1, times=3)
    if compression:
        sample["TS"].encoding["compression"] = compression
    variables = {f"F{n}": sample["TS"] for n in range(fields)}
    variables |= {f"S{n}": ("time", [1.0, 2.0, 3.0]) for n in range(fields // 4)}
    sample[["lat", "lon"]].assign(variables).to_netcdf(path, unlimited_dims=["time"], **how)
    return partial(remapgpu.convert, path, path.with_suffix(".out.nc"), format=convert_to, overwrite=True)


def run(few=200):
    with tempfile.TemporaryDirectory() as folder:
        for name, how in FORMATS.items():
            calls = (conversion(Path(folder) / f"{count}.nc", count, **how) for count in (few, 10 * few))
            small, large = seconds(*calls, repeats=3)
            # Other filters than deflate go through the netCDF library, whose time grows with the square.
            target = None if "compression" in how else 13
            within(f"{10 * few:,} fields, {name}", large, f"{few} fields", small, at_most=target)
