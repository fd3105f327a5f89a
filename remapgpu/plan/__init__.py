"""Decide what happens to each variable. The result is a `Plan`, which the executors carry out."""
