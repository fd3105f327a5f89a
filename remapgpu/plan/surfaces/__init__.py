"""Plan what is particular to surfaces: fractions of cells, their areas, and the parts that they consist of."""
