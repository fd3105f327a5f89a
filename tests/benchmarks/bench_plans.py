"""What a call costs for each field, apart from the arithmetic: many fields on a grid so small that it takes no time."""

import numpy as np

import remapgpu
from remapgpu.grids import Grid
from tests.benchmarks.harness import random_values, seconds, under
from tests.support import on_grid

FIELDS = 450


def small_fields():
    """With the attributes and the encoding that a field has when it comes from an E3SM file."""
    grid = Grid.from_name("ne4pg2")
    ds = on_grid(grid)
    for n, values in enumerate(random_values(FIELDS, 1, grid.size)):
        attrs = {"units": "K", "long_name": f"field {n}", "cell_methods": "time: mean"}
        ds[f"F{n}"] = ("time", "ncol"), values, attrs
        fill = np.float32(1e20)
        ds[f"F{n}"].encoding = {"dtype": values.dtype, "_FillValue": fill, "missing_value": fill, "source": "h0.nc"}
    return ds


def run():
    ds = small_fields()
    remapper = remapgpu.Remapper(ds)
    reused, once = seconds(lambda: remapper(ds), ds.remap.to_grid, repeats=25)
    under(f"A reused Remapper on {FIELDS} fields of ne4pg2, for each field", reused / FIELDS * 1e6, "us", 15)
    under("The same by the accessor", once / FIELDS * 1e6, "us", 15)
