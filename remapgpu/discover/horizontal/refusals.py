"""Say why no source was found in data that has no coordinates for its columns."""

from collections.abc import Hashable

from remapgpu.discover.conventions import is_axis
from remapgpu.discover.horizontal.coordinates import named
from remapgpu.discover.models.table import Axis, Role
from remapgpu.discover.variables import Variables
from remapgpu.errors import GridError
from remapgpu.grids.detection import detect
from remapgpu.grids.detection.detect import GridHint

# The smallest grid that a model runs on is ne1pg2.
FEWEST_COLUMNS = 24


def may_be_horizontal(dim: Hashable) -> bool:
    return not is_axis(dim, Axis.TIME, Axis.LEVEL, Axis.OTHER_VERTICAL, Axis.AUXILIARY)


def likeliest_axis(variables: Variables) -> Hashable | None:
    """The axis that columns would lie along. None if the data is a single column, or holds no field at all."""
    sizes = variables.sizes
    by_name = [dim for dim in sizes if is_axis(dim, Axis.COLUMN)]
    by_length = [dim for dim in sizes if sizes[dim] >= FEWEST_COLUMNS and may_be_horizontal(dim)]
    return by_name[0] if by_name else max(by_length, key=sizes.__getitem__, default=None)


def no_coordinates(variables: Variables) -> GridError:
    lats, lons = named(variables, Role.LATITUDE), named(variables, Role.LONGITUDE)
    if lats and lons and len(variables[lats[0]].dims) == len(variables[lons[0]].dims) == 1:
        return GridError(
            f"The data is already on a lat-lon grid: {lats[0]!r} and {lons[0]!r} are separate axes. To remap that "
            "grid, drop any axis of a model's columns. To remap those columns, pass source=."
        )
    if (dim := likeliest_axis(variables)) is None:
        return _no_horizontal_axis(variables)
    # Many grids and orders have the same number of columns, so no name is offered.
    by_source = "pass source= its mesh file, a file of the same run that has lat and lon, or the run's grid by name"
    if variables.is_lone:
        return GridError(
            f"This DataArray has no coordinates along {dim!r}: lat and lon may have stayed behind as data "
            'variables of its Dataset. Use ds.remap.to_grid(vars=[name]) or ds.set_coords(["lat", "lon"])[name], '
            f"or {by_source}."
        )
    return GridError(
        f"The data has no coordinates along {dim!r}: no latitude and longitude were found. Keep them when "
        f"you select variables, as vars= does, or {by_source}."
    )


def healpix() -> GridError:
    return GridError(
        "HEALPix is only a target, and can't be a source. Remap the data that it was made from, or pass a map file "
        "from this HEALPix grid as weights=."
    )


def nominal_axes(true_names: tuple[Hashable, ...]) -> GridError:
    lat, lon = true_names
    return GridError(
        f"{lat!r} and {lon!r} disagree with the data's latitude and longitude axes, so the grid is curvilinear, and "
        f"its cells' corners are needed. Add them as '{lat}_bnds' and '{lon}_bnds', or pass the grid's mesh file as "
        f"source=. If the axes are the true positions, drop {lat!r} and {lon!r}."
    )


def no_axis_fits(variables: Variables, hint: GridHint) -> GridError:
    if (dim := likeliest_axis(variables)) is None:
        return _no_horizontal_axis(variables)
    if mismatch := detect.size_mismatch(variables.sizes[dim], hint):
        return mismatch
    return GridError(
        f"Several of the axes {variables.sizes} are as long as source= is. Rename the horizontal one to 'ncol'."
    )


def _no_horizontal_axis(variables: Variables) -> GridError:
    return GridError(
        f"The data has no horizontal axis: its axes are {variables.sizes}. Pass data that has the model's column "
        "axis, such as ncol, with its lat and lon."
    )
