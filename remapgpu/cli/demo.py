"""`remapgpu demo`: the whole path, on a file whose exact answer is known."""

import time
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import xarray as xr

from remapgpu.batch.run import convert
from remapgpu.errors import RemapError
from remapgpu.remapper import Remapper
from remapgpu.sample import sample_dataset

_MARK = b"remapgpu.sample_dataset"


def run(folder: Path) -> None:
    source_path, output_path, picture_path = paths = [folder / name for name in ("eam.h0.nc", "latlon.nc", "demo.png")]
    for path in paths:
        _check_ours(path)
    folder.mkdir(parents=True, exist_ok=True)
    source = sample_dataset(ne=30)
    source.to_netcdf(source_path, format="NETCDF3_64BIT", engine="netcdf4")
    print(f"Wrote {source_path}: a made-up E3SM history on {source.sizes['ncol']:,} columns")
    print(f"Running: remapgpu convert {source_path} -o {output_path}", flush=True)
    seconds = []
    for _ in range(2):
        start = time.perf_counter()
        (outcome,) = convert(source_path, output_path, overwrite=True)
        seconds.append(time.perf_counter() - start)
    result = xr.load_dataset(output_path, engine="netcdf4")
    error = result["T"] - sample_dataset(lat=result["lat"], lon=result["lon"])["T"]
    print(f"  Result:  {outcome.message}")
    print(f"  Backend: {Remapper(source).backend}")
    print(f"  Time:    {seconds[1]:.2f} s, after {seconds[0]:.2f} s for the first run, which compiles or loads kernels")
    print(
        f"  Error:   {np.sqrt((error**2).mean()):.1e} K rms and {abs(error).max():.1e} K at most, against the exact T"
    )
    if find_spec("matplotlib") is None:
        print('The picture needs Matplotlib: pip install ".[plot]"')
        return
    _draw(source, result, error, picture_path)
    print(f"Drew {picture_path}")


def _check_ours(path: Path) -> None:
    """The demo replaces its own files, and no others. Each says near its start what made it."""
    if path.exists():
        with path.open("rb") as file:
            head = file.read(4096)
        if head and _MARK not in head:
            raise RemapError(f"{path} exists, and is not the demo's. Give another folder: remapgpu demo FOLDER.")


def _draw(source: xr.Dataset, result: xr.Dataset, error: xr.DataArray, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(13, 7), layout="constrained")
    (before, after), (rain, wrong) = axes = figure.subplots(2, 2, sharex=True, sharey=True)
    lon, lat, error = result["lon"], result["lat"], error[0, -1]
    warm = {"cmap": "RdYlBu_r", "vmin": float(source["TS"].min()), "vmax": float(source["TS"].max())}
    largest = float(abs(error).max())
    panels = {
        "TS on the ne30np4 nodes (K)": before.scatter(
            source["lon"], source["lat"], 1.5, source["TS"][0], linewidths=0, **warm
        ),
        "TS remapped to 1° (K)": after.pcolormesh(lon, lat, result["TS"][0], **warm),
        "PRECT remapped (mm/day)": rain.pcolormesh(lon, lat, result["PRECT"][0] * 8.64e7, cmap="Blues"),
        "T on the lowest level, remapped minus exact (K)": wrong.pcolormesh(
            lon, lat, error, cmap="PuOr", vmin=-largest, vmax=largest
        ),
    }
    for panel, (title, artist) in zip(axes.flat, panels.items(), strict=True):
        panel.contour(lon, lat, result["LANDFRAC"], [0.5], colors="0.2", linewidths=0.6)
        panel.set(title=title, xlim=(0, 360), ylim=(-90, 90), xticks=range(0, 361, 60), yticks=range(-90, 91, 30))
        panel.set(xlabel="longitude", ylabel="latitude")
        panel.label_outer()
        figure.colorbar(artist)
    figure.savefig(path, dpi=110, metadata={"Source": _MARK.decode()})
