"""Find the horizontal axes of some data, and the source on each."""
