"""Bytes in and out, with no remapping: netCDF, ClimaCore checkpoints, grid files and map files."""
