"""Fast reading and writing of netCDF files, as plain data."""
