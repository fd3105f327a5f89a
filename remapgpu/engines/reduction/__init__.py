"""Means over wide stencils, such as bands of latitude or much coarser cells, which read each source value once.

The other kernels take the targets a tile at a time, and fetch the columns that those need. Here it is the source that
is cut into tiles. A tile is staged for some rows, and gives each target its piece of the sum. The pieces of each
target are then added up in double precision, in an order that depends on the weights alone.

`pieces` lays the weights out for the GPU and `windows` for the CPU. `sums` has the running sums and the missing-value
rule, which both engines compile.
"""
