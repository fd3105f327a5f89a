"""Finding the grid that a file's coordinates stand on."""
