"""The sources and targets beyond a model's elements going to lat-lon: one module for each kind of grid."""
