"""The xarray entry point. xarray imports it to open a file of any kind, so it loads nothing slow by itself."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import xarray as xr
from xarray.backends import BackendEntrypoint

VERSION_ATTRIBUTE = "ClimaCore version"


class ClimaCoreBackend(BackendEntrypoint):
    description = "Open the HDF5 checkpoints of ClimaCore.jl 0.14 and 0.15"

    def guess_can_open(self, filename_or_obj: Any) -> bool:
        """xarray asks its own engines first, and netCDF4 claims every HDF5 file, so this serves only without them."""
        if not isinstance(filename_or_obj, str | os.PathLike) or not os.path.isfile(filename_or_obj):  # noqa: PTH113
            return False
        return is_checkpoint(filename_or_obj)

    def open_dataset(
        self,
        filename_or_obj: Any,
        *,
        drop_variables: str | Iterable[str] | None = None,
        raw_components: bool = False,
        decode_times: Any = None,
        decode_timedelta: Any = None,
        decode_coords: Any = None,
        mask_and_scale: Any = None,
    ) -> xr.Dataset:
        """`raw_components` adds the stored components of covariant and contravariant vectors.

        A checkpoint has nothing to decode. The keywords for it are taken so that one call can open any file.
        """
        from remapgpu.formats.climacore.dataset import open_checkpoint

        dropped = [drop_variables] if isinstance(drop_variables, str) else list(drop_variables or ())
        return open_checkpoint(Path(filename_or_obj).expanduser().absolute(), dropped, raw_components)


def is_checkpoint(path: str | os.PathLike[str]) -> bool:
    """Whether ClimaCore wrote the file. A truncated checkpoint counts, so that opening it names its fault."""
    import h5py

    from remapgpu.formats import opening
    from remapgpu.runtime.upstream.locks import LIBRARY_LOCK

    try:
        with LIBRARY_LOCK:
            if not h5py.is_hdf5(path):
                return False
            with opening.hdf5_file(Path(path)) as file:
                return VERSION_ATTRIBUTE in file.attrs
    except OSError:
        with Path(path).open("rb") as stream:
            return VERSION_ATTRIBUTE.encode() in stream.read(1 << 14)
