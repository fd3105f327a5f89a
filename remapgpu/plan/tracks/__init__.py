"""Points that come as a table, or that each have their own time and level."""
