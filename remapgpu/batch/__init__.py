"""Many files: paths, scheduling, resuming and outcomes."""
