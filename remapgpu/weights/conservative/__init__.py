"""Cell means that keep the integral and the range of the data."""
