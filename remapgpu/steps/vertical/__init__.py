"""Interpolation within columns, on bare arrays.

It has two steps. `locate` finds each target's place in each column, as a fractional level number: 3.25 is a
quarter of the way from level 3 to level 4, -0.5 is an extrapolation, and NaN is outside. `sample` reads a field at
those places. Every rule is in the first step, so all the fields on one coordinate share it, and places that don't
vary along an axis are stored once and broadcast.
"""
