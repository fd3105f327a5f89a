"""What E3SM's atmosphere (EAM) and its multiscale version add to CAM's names."""

from remapgpu.discover.models.table import Conventions, Role

CONVENTIONS = Conventions(
    model="E3SM",
    names={
        Role.PRESSURE: ("state_p_?(mid|int)",),
        Role.SURFACE_PRESSURE: ("state_ps",),
        Role.TEMPERATURE: ("state_t",),
    },
    vectors=("T<U|V>[QH]", "ws<x|y>"),
    prefixes=("state_", "ptend_", "pbuf_", "cam_in_", "cam_out_"),
)
