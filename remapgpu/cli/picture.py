"""`remapgpu plot`: one field of a file, drawn into a picture file."""

import re
from collections.abc import Hashable
from pathlib import Path
from typing import Any

import xarray as xr

from remapgpu import plotting
from remapgpu.discover.conventions import is_axis
from remapgpu.discover.models.table import Axis
from remapgpu.errors import RemapError
from remapgpu.formats import atomic
from remapgpu.formats.climacore.backend import ClimaCoreBackend, is_checkpoint
from remapgpu.formats.netcdf import truncation

_DRAWING_KEYWORDS = ("cmap", "vmin", "vmax", "robust", "coastlines")


def draw(file: Path, name: str, output: Path | None, isel: str, overwrite: bool, keywords: dict[str, Any]) -> str:
    """Write the picture, and say what is in it."""
    plotting.require_matplotlib()
    from matplotlib import colormaps
    from matplotlib.figure import Figure

    output = output or Path(re.sub(r"[^\w.-]", "_", name) + ".png")
    figure = Figure(figsize=(10, 4.6), dpi=120, layout="compressed")
    if (kind := output.suffix[1:].lower()) not in figure.canvas.get_supported_filetypes():
        raise RemapError(f"{output} isn't named as a picture is. End it in .png, .pdf or .svg.")
    if output.exists() and (not overwrite or output.samefile(file)):
        raise RemapError(f"The output {output} exists. Pass --overwrite to replace it. An input is never replaced.")
    if keywords["cmap"] is not None and keywords["cmap"] not in colormaps:
        raise RemapError(f"Matplotlib has no colour map {keywords['cmap']!r}. Try viridis, RdBu_r or Blues.")
    truncation.check_file(file)
    with xr.open_dataset(file, engine=ClimaCoreBackend if is_checkpoint(file) else "netcdf4") as data:
        asked = _indices(isel, data)
        remapping = {key: value for key, value in keywords.items() if key not in _DRAWING_KEYWORDS}
        data = data.isel(asked)
        horizontal, others = plotting.axes_of(data, name, remapping | {"vars": [name]})
        is_slice = not horizontal.source.on_sphere and not horizontal.source.coordinates()[0].any()
        chosen = {dim: _usual_index(data, dim) for dim in others if dim in data.dims}
        chosen = {dim: index for dim, index in chosen.items() if not (is_slice and is_axis(dim, Axis.LEVEL))}
        plotting.plot(data.isel(chosen), name, keywords | {"figure": figure})
    with atomic.whole_or_nothing(output, overwrite) as partial:
        figure.savefig(partial, format=kind)
    return f"Drew {output}: {name}" + "".join(f", {dim}={index}" for dim, index in (asked | chosen).items())


def _indices(text: str, data: xr.Dataset) -> dict[Hashable, int]:
    indices: dict[Hashable, int] = {}
    for part in filter(None, map(str.strip, text.split(","))):
        dim, _, number = part.partition("=")
        size = data.sizes.get(dim, 0)
        if not (re.fullmatch(r"-?\d{1,12}", number) and -size <= int(number) < size):
            raise RemapError(f"--isel takes AXIS=N, counting from 0, not {part!r}. The axes are {dict(data.sizes)}.")
        indices[dim] = int(number)
    return indices


def _usual_index(data: xr.Dataset, dim: Hashable) -> int:
    """The lowest level, or the first of anything else."""
    if dim not in data.variables or data[dim].dtype.kind not in "fiu" or not is_axis(dim, Axis.LEVEL):
        return 0
    labels = data[dim].values
    return int(labels.argmin() if data[dim].attrs.get("positive") == "up" else labels.argmax())
