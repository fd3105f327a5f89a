"""Fields that are too large to hold with all their columns, as one time of a kilometre-scale model's field is.

`cutting.py` turns such a task into ordinary tasks on a few runs of columns. `reading.py` runs those on a file, and
`graph.py` puts them in a Dask graph.
"""
