"""CAM with the spectral-element core. E3SM's atmosphere grew out of it, and shares most of these names."""

from remapgpu.discover.models.table import Axis, Conventions, Role

# Fields on the dynamics grid end in _d, _dyn or _gll, and those of a region in its box, as in T_10e_to_20e_5n_to_9n.
_ON_ANY_GRID = r"(_(d|dyn|gll|\d.*))?"

CONVENTIONS = Conventions(
    model="CAM-SE",
    names={
        Role.AREA_WEIGHT: ("areawt(_.*)?", "area_weight(_.*)?"),
        Role.AREA_FRACTION: ("(.*_)?(land|ocn|ocean|ice|lake)_?frac(tion)?(_.*)?",),
        Role.ZERO_WHERE_ABSENT: ("sst" + _ON_ANY_GRID,),
        Role.PRESSURE: ("p(mid|int)" + _ON_ANY_GRID,),
        Role.ALTITUDE: ("z3" + _ON_ANY_GRID,),
        Role.HYBRID_COEFFICIENT: ("hy[ab][mi]",),
        Role.HYBRID_BOUNDS: ("hy[ab][mi]_bnds",),
        Role.REFERENCE_PRESSURE: ("p0",),
        Role.SURFACE_PRESSURE: ("ps" + _ON_ANY_GRID,),
        Role.DRY_SURFACE_PRESSURE: ("psdry" + _ON_ANY_GRID,),
        Role.WATER_VAPOUR: ("q" + _ON_ANY_GRID,),
        Role.CONDENSATE: ("(cldliq|cldice|rainqm|snowqm|grauqm)" + _ON_ANY_GRID,),
        Role.SURFACE_HEIGHT: ("phis" + _ON_ANY_GRID,),
        Role.GEOPOTENTIAL: ("phi.*",),
        Role.TEMPERATURE: ("t" + _ON_ANY_GRID,),
    },
    axes={
        Axis.LEVEL: ("ilev(el)?s?", "[in]?lev(el)?s?p1?"),
        Axis.FACE: ("ilev.*", ".*p1?"),
        Axis.MODEL_COLUMN: ("ncol(_.*)?",),
        Axis.COLUMN: ("ncol.*",),
    },
    hybrid_pairs=(("hyam", "hybm"), ("hyai", "hybi")),
    vectors=(
        # The wind before and after the physics, at the bottom, and its fluxes.
        "<U|V>(AP|BP|BOT|OBS|Q|T|FLX|PWP(_CLUBB)?)",
        "OMEGA<U|V>",
        # Forcing and tendencies.
        "F<U|V>",
        "D<U|V>V",
        "<U|V>(GWD|TEND.*|TGW.*|T.*RDG.*)",
        ".*<U|V>T(GWSPEC|END[1-5])",
        "ZM(MT|UPG|DPG|IC[UD])<U|V>",
        # Stresses.
        "TAU.*<X|Y>",
    ),
    suffixes=("_d", "_dyn", "_gll", r"_\d+[ew].*", "_fvm", "&IC"),
)
