"""Apply weights to rows of numbers. Nothing here knows of spheres or of names."""
