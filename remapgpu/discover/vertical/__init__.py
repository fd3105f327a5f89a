"""Find the level axes of some data, and the pressure or height along them."""
