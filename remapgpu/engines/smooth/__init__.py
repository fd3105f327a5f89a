"""What the engines add for weights with a `Reconstruction`.

Between staging a tile and combining it, they fit and limit the quadratic of each of its cells, and put its mean over
each overlap in a slot of its own. Nothing else leaves the registers. What follows is the plain weighted mean,
with its missing-value rule. `quadratics` and `elements` hold the arithmetic, and both engines compile them as they are.
`walk` and `tiles` lay the weights out. `cpu`, `quads` and the modules that begin with "cuda" serve one engine each.
"""
