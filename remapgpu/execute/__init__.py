"""The three executors of a Plan: at once in memory, as a Dask graph, and from file to file in slabs."""
