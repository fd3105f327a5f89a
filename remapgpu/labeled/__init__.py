"""The only layer that knows variables: their axes, their metadata and the Dask graph."""
