"""Cell means of a limited quadratic in each source cell, which keep the integral and the range of the data.

`shapes` gives each source cell its coordinates, `fit` finds its quadratic from the cells round it, and `moments`
integrates that over overlaps. Those three serve any cells on a sphere. `boxes` measures the overlaps with a
latitude-longitude target, `elements` turns nodes into cells, and `build` puts it all together.
"""
