"""Each kind of call through each interface, at sizes not tuned to, in GB/s of input and output.

The command runs in this process, since its start-up would hide every difference.
"""

import shutil
import tempfile
from pathlib import Path

import remapgpu
from remapgpu import cli
from remapgpu.runtime import cache
from tests.benchmarks.harness import row, seconds

# The source's elements along an edge, the HEALPix level and the step in degrees that go with it, and the times.
SIZES = {"small": (11, 4, 4.0, 2), "large": (53, 6, 0.75, 6)}


def features(size, folder):
    """The name of each, its data, the accessor's method and keywords, and the same as flags."""
    ne, level, step, times = SIZES[size]
    air = remapgpu.sample.atmosphere(f"ne{ne}pg2", levels=43, times=times)
    land = remapgpu.sample.land(f"ne{ne}pg2", times=100 * times)
    era5 = remapgpu.sample.reanalysis(step, times=2 * times)
    flight = remapgpu.sample.flight()
    air.to_netcdf(model := folder / "model.nc")
    flight.to_csv(track := folder / "flight.csv", index=False)
    coarser = f"ne{ne // 3}pg2"
    for name, data, keywords in [
        ("Smooth means", air, {}),
        ("First order", air, {"method": "conservative"}),
        ("Pressure levels", air, {"plev": "plev19"}),
        ("Land", land, {}),
        ("A coarser model grid", air, {"grid": coarser}),
        ("HEALPix", air, {"grid": f"healpix:{level}"}),
        ("Gaussian", air, {"grid": f"F{2 * ne}"}),
        ("Lat-lon to the model's grid", era5, {"grid": f"ne{ne}pg2"}),
        ("Nudging data", era5, {"grid": f"ne{ne}pg2", "levels": str(model)}),
    ]:
        yield name, data, "to_grid", keywords, [f"--{key}={value}" for key, value in keywords.items()]
    yield "Zonal mean", air, "zonal_mean", {}, ["--zonal-mean"]
    yield "Global mean", air, "global_mean", {}, ["--global-mean"]
    yield "Levels alone", air, "to_levels", {"plev": "plev19"}, ["--levels-only", "--plev=plev19"]
    yield "A flight", air, "to_points", {"track": flight}, [f"--track={track}"]


def command(source, output, flags):
    try:
        cli.run(["convert", str(source), "-o", str(output), "--quiet", *flags])
    except SystemExit as status:
        assert not status.code
    shutil.rmtree(output) if output.is_dir() else output.unlink()


def report(backend, size, folder):
    for name, data, method, keywords, flags in features(size, folder):
        data.to_netcdf(source := folder / "in.nc", format="NETCDF3_64BIT", engine="netcdf4")
        time = "time" if "time" in data.dims else "valid_time"
        fields = data[[name for name, each in data.data_vars.items() if time in each.dims and each.dtype.kind == "f"]]
        lazy = data.assign(fields.reset_coords(drop=True).chunk({time: -(-data.sizes[time] // 6)}))
        keywords, flags = keywords | {"backend": backend}, [*flags, f"--backend={backend}"]

        def call(given, method=method, keywords=keywords):
            return getattr(given.remap, method)(**keywords)

        calls = {
            "accessor": lambda data=data: call(data),
            "Dask": lambda lazy=lazy: call(lazy).compute(scheduler="threads"),
            "netCDF": lambda flags=flags: command(source, folder / "out.nc", flags),
            "Zarr": lambda flags=flags: command(source, folder / "out.zarr", flags),
        }
        if method == "to_points":
            del calls["Zarr"]
        moved = data.nbytes + call(data).nbytes
        rates = ", ".join(f"{key} {moved / 1e9 / seconds(each, repeats=3):.2f}" for key, each in calls.items())
        row(f"{backend}, {size}, {name}, {moved / 1e6:.0f} MB", rates, "", "", "", True)
    cache.shared.clear()


def run(backend="cpu"):
    with tempfile.TemporaryDirectory() as folder:
        for size in SIZES:
            report(backend, size, Path(folder))
