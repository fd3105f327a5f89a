"""A grid and a target become sparse weights."""
