"""The CF conventions, and the names that CMIP, reanalyses, grid files and common tools use."""

from remapgpu.discover.models.table import Axis, Conventions, Role

CONVENTIONS = Conventions(
    model="CF and common tools",
    names={
        Role.LATITUDE: (r"(.*_)?[cx]?lat(itude)?s?(2d)?(_.*)?",),
        Role.LONGITUDE: (r"(.*_)?[cx]?long?(itude)?s?(2d)?(_.*)?",),
        Role.OUTLINE: (r".*(bnds|bounds|vertices|corner).*",),
        Role.NOT_A_GRID_COORDINATE: ("uxgrid_.*",),
        Role.CELL_AREA: ("area", "grid_area", "cell_area", "areacell[ao]"),
        Role.ROW_WEIGHT: ("gwt?", "w_stag", "nlon", "wnummax", "coslat"),
        Role.AREA_FRACTION: ("sft(l|o|gi)f",),
        Role.PRESSURE: ("plev", "pres", "pressure", "pressure_level"),
        Role.DOUBTFUL_PRESSURE: ("p",),
        Role.PRESSURE_BY_UNITS: ("level", "isobaric.*"),
        Role.ALTITUDE: ("zg?", "altitude"),
        Role.SURFACE_PRESSURE: ("ps", "sp"),
        Role.SURFACE_HEIGHT: ("orog",),
        Role.TEMPERATURE: ("t", "ta", "temp", "temperature"),
    },
    standard_names={
        Role.LATITUDE: ("latitude",),
        Role.LONGITUDE: ("longitude",),
        Role.CELL_AREA: ("cell_area",),
        Role.AREA_FRACTION: ("((land|sea|sea_ice|land_ice)_)?area_fraction",),
        Role.PRESSURE: ("air_pressure",),
        Role.ALTITUDE: ("altitude", "geopotential_height"),
        Role.SURFACE_PRESSURE: ("surface_air_pressure",),
        Role.SURFACE_HEIGHT: ("surface_altitude", "surface_geopotential"),
        Role.GEOPOTENTIAL: (".*geopotential",),
        Role.GEOPOTENTIAL_ON_LEVELS: ("geopotential",),
        Role.TEMPERATURE: ("air_temperature",),
    },
    units={Role.LATITUDE: ("degrees?_?n(orth)?",), Role.LONGITUDE: ("degrees?_?e(ast)?",)},
    axes={
        Axis.TIME: ("t", r"(.*_)?n?time(s|steps?|\d+)?(_.*)?"),
        Axis.LEVEL: (
            "[np]?lev(el)?s?",
            "isobaric.*",
        ),
        Axis.OTHER_VERTICAL: (".*lev.*", "z(_.*)?", "height.*"),
        Axis.COLUMN: ("n_face", "n_node", "grid_size", "num_dof"),
        Axis.OTHER_HORIZONTAL: ("n_edge", "cells?"),
        Axis.STATION: (".*(station|site|point|track|traj|flight|profile|obs|buoy|location|sample).*",),
        Axis.AUXILIARY: (".*(bnds?|bounds|band)",),
    },
    # A number is a height or a pressure, but U2 is a square.
    vectors=(
        r"<u|v>a?s?",
        r"<u|v>a?(?!2(?![\dm]))\d+m?",
        "<u|v>(wnd|wind|ivt)",
        "tau<u|v>",
        "<u_east|v_north>",
        "<u|v>(o|grd|10n)",
        r"\d+<u|v>",
        r"(\d+m_)?<u|v>_component_of_(neutral_)?wind",
        "(i|m|avg_i)?<ew|ns>ss",
        "<lgws|mgws>",
        "viwv<e|n>",
    ),
)
