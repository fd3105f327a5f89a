"""Cell means between any two grids, from the exact areas in which their cells overlap."""
