"""Plan the step to new levels."""
