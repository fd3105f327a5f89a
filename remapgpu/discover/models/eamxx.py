"""EAMxx, also called SCREAM."""

from remapgpu.discover.models.table import Axis, Conventions, Role

CONVENTIONS = Conventions(
    model="EAMxx",
    names={
        Role.PRESSURE: ("p_(mid|int)",),
        Role.ALTITUDE: ("z_(mid|int)",),
        Role.GEOPOTENTIAL_ON_LEVELS: ("(phi|geopotential)_(mid|int)",),
        Role.TEMPERATURE: ("t_mid",),
        Role.STACKED_VECTOR: ("(horiz_winds|surf_mom_flux)(_at_.*)?",),
    },
    axes={Axis.COMPONENT: (r"dim\d*", "cmp", "comp(onents?)?"), Axis.AUXILIARY: (r"dim\d",)},
    suffixes=("_at_.*", "_mid"),
)
