"""The coupler's history. Each bundle of fields has axes of its own, such as a2x_ny and a2x_nx."""

from remapgpu.discover.models.table import Axis, Conventions, Role

_COMPONENT = "(?P<component>[aloirgwz])"

CONVENTIONS = Conventions(
    model="The coupler",
    names={
        Role.CELL_AREA: ("dom_?[a-z]x?_aream?",),
        # Fluxes such as Faxx_lat are latent heat.
        Role.NOT_A_GRID_COORDINATE: ("(.*_)?F[aloirgwx]{3}_lat",),
        Role.AREA_FRACTION: ("(.*_)?[aolig]fra[cd]", ".*_lfrin"),
        Role.ZERO_WHERE_ABSENT: ("(.*_)?S[oil]_t(ref)?",),
    },
    axes={Axis.GRID_SIDE: (".+_n[xy]",)},
    vectors=(".*_tau<x|y>",),
    bundles=(
        # The domain, the fractions and the air-sea fluxes on a component's grid.
        f"(dom|frac|xao)_?{_COMPONENT}x?",
        # One component's fields after the coupler has moved them to another's grid, as in o2xa.
        f"[a-z]2x(acc)?_?{_COMPONENT}x?",
        f"{_COMPONENT}2x.*",
        f"x2{_COMPONENT}.*",
    ),
)
