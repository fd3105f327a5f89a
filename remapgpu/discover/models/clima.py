"""CliMA's models, and the names that our reader gives to the parts of a ClimaCore checkpoint."""

from remapgpu.discover.models.table import Axis, Conventions, Role

CONVENTIONS = Conventions(
    model="CliMA",
    names={
        Role.PRESSURE: ("pfull", "phalf"),
        Role.ALTITUDE: ("z_[cf]",),
        Role.REFERENCE_HEIGHT: ("zref(_[cf])?",),
        Role.SURFACE_HEIGHT: ("z_surface",),
    },
    axes={
        Axis.LEVEL: ("lev(el)?s?_[cf]",),
        Axis.FACE: (".*_f",),
        Axis.COLUMN: ("elem(ent)?s?",),
        Axis.NODE: ("node", "i", "j"),
    },
    vectors=(".*[._]<east|north>",),
)
