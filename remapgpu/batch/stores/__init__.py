"""Many inputs into one Zarr store, joined along time."""
