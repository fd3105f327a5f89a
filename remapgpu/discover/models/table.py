"""The form of a model's table, and the roles that it can give to variables and axes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple

Patterns = tuple[str, ...]
"""Regular expressions. One of them must match the whole of a name, in any case."""


class Role(Enum):
    """What a variable can be. The values are the words for it in the manual."""

    LATITUDE = "latitude"
    LONGITUDE = "longitude"
    NOT_A_GRID_COORDINATE = "named like a latitude or a longitude, but not the grid's"
    OUTLINE = "the corners or edges of cells"
    CELL_AREA = "cell area"
    ROW_WEIGHT = "the weight or the length of each row of a lat-lon grid"
    AREA_WEIGHT = "another measure of the cells' areas"
    AREA_FRACTION = "a fraction of each cell's area"
    LAND_FRACTION = "the fraction that a land model's fields stand for"
    LAND_MASK = "1 in the cells that have land"
    LAND_MODEL_MASK = "a mask that only a land model writes"
    ZERO_WHERE_ABSENT = "a surface's temperature, which is 0 K where that surface is absent"
    PRESSURE = "pressure on levels"
    PRESSURE_BY_UNITS = "pressure, if it states the units of one"
    DOUBTFUL_PRESSURE = "pressure, if nothing else is"
    ALTITUDE = "altitude of levels"
    REFERENCE_HEIGHT = "terrain-following height of levels"
    HEIGHT_ABOVE_SURFACE = "height of levels above the surface"
    LEVEL_LABEL = "nominal pressure of levels"
    DRY_SURFACE_PRESSURE = "surface pressure of dry air"
    WATER_VAPOUR = "specific humidity"
    CONDENSATE = "condensed water that counts in the pressure"
    HYBRID_COEFFICIENT = "hybrid coefficient"
    HYBRID_BOUNDS = "bounds of a hybrid coefficient"
    REFERENCE_PRESSURE = "reference pressure"
    SURFACE_PRESSURE = "surface pressure"
    SURFACE_HEIGHT = "surface height or geopotential"
    GEOPOTENTIAL = "geopotential, where no units are stated"
    GEOPOTENTIAL_ON_LEVELS = "geopotential on levels"
    TEMPERATURE = "air temperature"
    STACKED_VECTOR = "both components of a vector"


class Axis(Enum):
    """What an axis can be."""

    TIME = "time"
    LEVEL = "model levels"
    FACE = "the faces between levels"
    OTHER_VERTICAL = "heights or layers of another kind"
    MODEL_COLUMN = "the columns of one of the model's grids"
    COLUMN = "columns, or elements"
    LAND_COLUMN = "a land model's columns, which have no coordinates where they hold no values"
    LAND_HISTORY = "the cells of a land model's history, whose fields are per unit of land"
    LAND_LAYER = "layers or types that only a land model has"
    GRID_SIDE = "one of a grid's two axes, of which one has length 1 if the grid is unstructured"
    OTHER_HORIZONTAL = "places on a grid that are not its columns, or the columns of another model"
    STATION = "stations, or the points of a track"
    NODE = "the nodes in an element"
    COMPONENT = "the components of a vector"
    AUXILIARY = "bounds or spectral bands"


class Members(NamedTuple):
    """An axis that lists the parts of all the cells, and what the names of the variables about it begin with."""

    axis: str
    prefix: str


@dataclass(frozen=True)
class Conventions:
    model: str
    names: Mapping[Role, Patterns] = field(default_factory=dict)
    standard_names: Mapping[Role, Patterns] = field(default_factory=dict)
    units: Mapping[Role, Patterns] = field(default_factory=dict)
    axes: Mapping[Axis, Patterns] = field(default_factory=dict)
    bundles: Patterns = ()
    """The coupler's bundles. The first pattern that matches gives the component on whose grid a bundle lies."""
    members: tuple[Members, ...] = ()
    hybrid_pairs: tuple[tuple[str, str], ...] = ()
    """The names of the coefficients a and b in p = a P0 + b PS."""
    vectors: Patterns = ()
    """Each has one slot such as <U|V>, which holds what differs between the east and the north component."""
    prefixes: Patterns = ()
    suffixes: Patterns = ()
    """What the model may put before or after the name of a vector's component."""
