"""Means over a few very wide stencils, such as bands of latitude, which read each source value once.

The other kernels take the targets a tile at a time, and fetch the columns that those need. Here it is the source that
is cut into tiles of consecutive columns. A tile is staged for a group of rows, and adds its part to the running sum of
each target that it touches. Sums are in double precision, so a mean over millions of single-precision values is as
exact as its type allows. Their order depends on the weights alone, and not on how the rows are shared out.
"""
