"""Zarr stores in local folders. `folders.py` needs no library, so that other conversions never import zarr."""
