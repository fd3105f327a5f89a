"""Remap spectral-element climate output, with no mesh or map file.

Importing this package adds `.remap` to every xarray Dataset and DataArray. Begin with `ds.remap.to_grid()`, and see
`help(ds.remap.to_grid)` for its keywords.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from remapgpu import grids
from remapgpu.accessor import global_mean, plot, to_grid, to_levels, to_points, zonal_mean
from remapgpu.errors import BackendError, GridError, RemapError, TooLargeError
from remapgpu.version import VERSION

if TYPE_CHECKING:
    from remapgpu import sample
    from remapgpu.batch.run import ConversionError, convert
    from remapgpu.remapper import Remapper
    from remapgpu.sample import sample_dataset

__version__ = VERSION
__all__ = [
    "BackendError",
    "ConversionError",
    "GridError",
    "RemapError",
    "Remapper",
    "TooLargeError",
    "convert",
    "global_mean",
    "grids",
    "plot",
    "sample",
    "sample_dataset",
    "to_grid",
    "to_levels",
    "to_points",
    "zonal_mean",
]

# These import Numba, which takes longer than xarray does.
_ON_DEMAND = {
    "ConversionError": "remapgpu.batch.run",
    "convert": "remapgpu.batch.run",
    "Remapper": "remapgpu.remapper",
    "sample_dataset": "remapgpu.sample",
}


def __getattr__(name: str) -> Any:
    if name == "sample":
        return import_module("remapgpu.sample")
    if name not in _ON_DEMAND:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_ON_DEMAND[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
