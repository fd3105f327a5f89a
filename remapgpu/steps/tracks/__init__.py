"""Sample fields at points that each have a level of their own.

The result is that of new levels followed by the horizontal weights. But only the columns in a point's stencil are
searched, and only for that point's level, so the work and the memory are in proportion to the points.
"""
