"""Batch conversion, fast netCDF reading and writing, and the ClimaCore reader."""
