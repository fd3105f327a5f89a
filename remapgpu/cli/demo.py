"""`remapgpu demo`: the whole path, on a file whose exact answer is known."""

import time
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from remapgpu import plotting, sample
from remapgpu.batch.run import convert
from remapgpu.errors import RemapError
from remapgpu.remapper import Remapper

_MARK = b"remapgpu.sample"


def run(folder: Path) -> None:
    source_path, output_path, picture_path = paths = [folder / name for name in ("eam.h0.nc", "latlon.nc", "demo.png")]
    for path in paths:
        _check_ours(path)
    folder.mkdir(parents=True, exist_ok=True)
    source = sample.atmosphere("ne30pg2", levels=12)
    source.to_netcdf(source_path, format="NETCDF3_64BIT", engine="netcdf4")
    print(f"Wrote {source_path}: a made-up E3SM history on {source.sizes['ncol']:,} columns")
    print(f"Running: remapgpu convert {source_path} -o {output_path}", flush=True)
    seconds = []
    for _ in range(2):
        start = time.perf_counter()
        (outcome,) = convert(source_path, output_path, overwrite=True)
        seconds.append(time.perf_counter() - start)
    result = xr.load_dataset(output_path, engine="netcdf4")
    error = result["T"] - sample.atmosphere(result, levels=12)["T"]
    print(f"  Result:  {outcome.message}")
    print(f"  Backend: {Remapper(source).backend}")
    print(f"  Time:    {seconds[1]:.2f} s, after {seconds[0]:.2f} s for the first run, which compiles or loads kernels")
    lost = abs(_total_rain(result) / _total_rain(source) - 1)
    print(f"  Error:   {lost:.1e} of the total rain, and {np.sqrt((error**2).mean()):.2f} K rms against the exact T")
    if find_spec("matplotlib") is None:
        print('The picture needs Matplotlib: pip install ".[plot]"')
        return
    _draw(source.isel(time=0), picture_path)
    print(f"Drew {picture_path}")


def _total_rain(data: xr.Dataset) -> float:
    return float((data["PRECT"].astype(float) * data["area"]).sum())


def _check_ours(path: Path) -> None:
    """Refuse to replace a file that the demo didn't write. Each of its own says near its start what made it."""
    if path.exists():
        with path.open("rb") as file:
            head = file.read(4096)
        if head and _MARK not in head:
            raise RemapError(f"{path} exists, and is not the demo's. Give another folder: remapgpu demo FOLDER.")


def _draw(source: xr.Dataset, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(12, 6), layout="compressed")
    (before, after), (rain, sea) = figure.subplots(2, 2, sharex=True, sharey=True)
    warm: dict[str, Any] = {"cmap": "RdYlBu_r", "vmin": 240, "vmax": 305}
    before.scatter((source["lon"] + 180) % 360 - 180, source["lat"], s=2, c=source["TS"], linewidths=0, **warm)
    before.set(title="The model's columns", aspect="equal")
    plotting.plot(source, "TS", {"ax": after, "grid": 1, **warm})
    after.set_title("Remapped to 1°")
    source["rain"] = (source["PRECT"] * 8.64e7).assign_attrs(long_name="Rain", units="mm/day")
    plotting.plot(source, "rain", {"ax": rain, "grid": 1, "cmap": "Blues"})
    rain.set_title("Rain, with its total kept")
    plotting.plot(source, "SST", {"ax": sea, "grid": 1, "cmap": "viridis"})
    sea.set_title("The sea, with no fill value leaking in")
    figure.savefig(path, dpi=110, bbox_inches="tight", metadata={"Source": _MARK.decode()})
