"""Read the HDF5 checkpoints of ClimaCore.jl: `xr.open_dataset(path, engine="climacore")`."""

from remapgpu.formats.climacore.backend import ClimaCoreBackend, is_checkpoint

__all__ = ["ClimaCoreBackend", "is_checkpoint"]
