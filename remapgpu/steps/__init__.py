"""The operations before and after the horizontal weights, on bare arrays."""
