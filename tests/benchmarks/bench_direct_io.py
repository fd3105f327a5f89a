"""Our own paths into and out of netCDF files, against plain netCDF4 calls. A path is kept only if it gains 1.5 times.

Both sides have two threads, and each thread does a whole file. The library isn't thread-safe, so its calls take turns.
Defining a file is counted, and opening one isn't, since a conversion must open it in the same way whoever reads it.
"""

import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import netCDF4

from remapgpu.formats.netcdf import classic, hdf5
from remapgpu.formats.netcdf.inputs import open_input
from remapgpu.runtime.upstream.locks import LIBRARY_LOCK
from tests.benchmarks.bench_year import month
from tests.benchmarks.harness import faster, seconds

DEFLATE = {"compression": "zlib", "complevel": 1, "shuffle": True}
# The format, its filters, and whether time is unlimited. In netCDF-4 that makes every field chunked.
KINDS = {
    "netCDF-3": ("NETCDF3_64BIT_OFFSET", {}, True),
    "netCDF-4, contiguous": ("NETCDF4", {}, False),
    "netCDF-4, chunked": ("NETCDF4", {}, True),
    "netCDF-4, deflate 1": ("NETCDF4", DEFLATE, True),
}


def whole(shape):
    return tuple(slice(0, length) for length in shape)


def read_directly(path, reads):
    with open_input(path) as opened:
        for variable in opened.groups[0].variables.values() if reads else ():
            variable.read(whole(variable.shape))


def read_by_library(path, reads):
    with LIBRARY_LOCK, netCDF4.Dataset(path) as file:
        file.set_auto_maskandscale(False)
        for variable in file.variables.values() if reads else ():
            variable[...]


def reading_seconds(read, path, pool):
    """Less the time to open the file. A file that stayed open would be read from the library's cache of chunks."""
    calls = [lambda reads=reads: list(pool.map(read, [path] * 2, [reads] * 2)) for reads in (True, False)]
    with_reading, without = seconds(*calls, repeats=3)
    return with_reading - without


def write_directly(path, root, values, data_model):
    path.touch()
    with (classic if data_model in classic.VERSIONS else hdf5).create(path, [root], data_model) as sinks:
        for name, array in values.items():
            sinks["/", name](whole(array.shape), array)
    path.unlink()


def write_by_library(path, root, values, data_model):
    with LIBRARY_LOCK, netCDF4.Dataset(path, "w", format=data_model) as file:
        file.set_fill_off()
        for name, size in root.dims.items():
            file.createDimension(name, None if name in root.unlimited else size)
        for name, each in root.variables.items():
            file.createVariable(name, each.dtype, each.dims, chunksizes=each.chunks, **each.filters).setncatts(
                each.attrs
            )
        file.set_auto_maskandscale(False)
        for name, array in values.items():
            file[name][...] = array
    path.unlink()


def compare(label, kind, folder, history, pool):
    data_model, filters, is_unlimited = kind
    given, outputs = folder / "given.nc", [folder / "one.nc", folder / "two.nc"]
    encoding = {name: filters | history[name].encoding for name in history.data_vars}
    history.to_netcdf(
        given,
        format=data_model.removesuffix("_OFFSET"),
        engine="netcdf4" if data_model == "NETCDF4" else "scipy",
        encoding=encoding,
        unlimited_dims=["time"] * is_unlimited,
    )
    ours, plain = (reading_seconds(read, given, pool) for read in (read_directly, read_by_library))
    faster(f"Reading {label}", ours, "netCDF4", plain, 1.5)

    values = {name: each.values for name, each in history.data_vars.items()}
    with open_input(given) as opened:
        root = opened.groups[0]
    # As in converted output, a chunk is one map.
    chunks = {
        name: (*[1] * (each.ndim - 1), each.shape[-1]) if data_model == "NETCDF4" else None
        for name, each in values.items()
    }
    root.variables = {name: replace(root.variables[name], read=None, chunks=chunks[name]) for name in values}

    def writing(write):
        return lambda: list(pool.map(lambda path: write(path, root, values, data_model), outputs))

    if is_unlimited:
        ours, plain = seconds(writing(write_directly), writing(write_by_library), repeats=1)
        faster(f"Writing {label}", ours, "netCDF4", plain, 1.5)


def run():
    history = month(deep=20, flat=150)
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(2) as pool:
        for label, kind in KINDS.items():
            compare(label, kind, Path(folder), history, pool)
        label = "netCDF-4, chunked"
        compare(f"{label}, 1,000 2-D fields", KINDS[label], Path(folder), month(deep=0, flat=1000), pool)
