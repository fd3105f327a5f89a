"""Where the source values stand, and where the results are wanted."""
