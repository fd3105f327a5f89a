"""Give the target's cells their areas, in the units and on the radius that the source's have."""

from collections.abc import Hashable, Iterator

import numpy as np
import xarray as xr

from remapgpu.discover.horizontal.axes import Horizontal
from remapgpu.discover.models.table import Role
from remapgpu.discover.schema import Schema
from remapgpu.discover.variables import Variables, host_values
from remapgpu.engines import ops
from remapgpu.formats.units import square_metres_in

# In metres. CESM and E3SM both use it.
_EARTH_RADIUS = 6_371_220.0
_KEPT_ATTRIBUTES = ("long_name", "units")


def in_source_units(schema: Schema, area: xr.Variable, solid_angles: xr.Variable) -> xr.Variable:
    """The result's `area`. It is the target's own, unless the source's is in units of length squared."""
    variables, main = schema.variables, schema.horizontals[0]
    stated = [name for name in variables.with_role(Role.CELL_AREA) if name in main.own_variables]
    stated = [name for name in stated if main.holds(variables[name].dims)]
    name = next((name for name in stated if square_metres_in(variables[name].text("units"))), None)
    if name is None or solid_angles.attrs.get("units") != "steradian":
        return area
    attrs = {"long_name": "area of grid cell", "standard_name": "cell_area", "units": variables[name].text("units")}
    scaled = _scaled(solid_angles, _per_steradian(variables, name, main), attrs)
    # xarray drops a coordinate from a difference unless both sides have the very same values.
    has_same_units = square_metres_in(str(area.attrs.get("units"))) == square_metres_in(attrs["units"])
    return area if has_same_units and np.allclose(area.values, scaled.values, rtol=1e-6, atol=0) else scaled


def weights(schema: Schema, solid_angles: xr.Variable) -> Iterator[tuple[Hashable, xr.Variable]]:
    """Each of the source's other area weights, worked out anew for the target."""
    for name, horizontal in schema.area_weights.items():
        attrs = {key: value for key, value in schema.variables[name].attrs.items() if key in _KEPT_ATTRIBUTES}
        yield name, _scaled(solid_angles, _per_steradian(schema.variables, name, horizontal), attrs)


def _scaled(solid_angles: xr.Variable, factor: float, attrs: dict) -> xr.Variable:
    return xr.Variable(solid_angles.dims, solid_angles.values * factor, attrs, dict(solid_angles.encoding))


def _per_steradian(variables: Variables, name: Hashable, horizontal: Horizontal) -> float:
    """Measured from the values, since models differ in their radius and weights in what they add up to."""
    variable = variables.read(name)
    first = {dim: 0 for dim in variable.dims if dim not in horizontal.dims}
    stated = host_values(variable.isel(first).transpose(*horizontal.dims)).ravel()
    is_known = ~ops.is_missing(stated) & (stated > 0)
    total = float(stated[is_known].sum(dtype=np.float64))
    if is_known.all() and horizontal.source.covers_globe:
        return total / (4 * np.pi)
    if is_known.any() and (own := horizontal.source.areas()) is not None:
        return total / float(own.ravel()[is_known].sum())
    square_metres = square_metres_in(variables[name].text("units"))
    return _EARTH_RADIUS**2 / square_metres if square_metres else 1.0
